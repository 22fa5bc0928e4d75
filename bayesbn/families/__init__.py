"""The distributions that a node can have. Every module in ``builtin`` defines one."""

from importlib import import_module
from pkgutil import iter_modules

from bayesbn.families import builtin, zeros
from bayesbn.families.family import BUILT_IN, DEFINED

for _module in iter_modules(builtin.__path__):
    import_module(f"{builtin.__name__}.{_module.name}")
BUILT_IN.update(DEFINED)

__all__ = ["zeros"]
