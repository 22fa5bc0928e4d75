"""Modules that load on first use.

They are libraries that are slow to import and that most commands never use, and the two views
that a model offers as methods, although they are built on top of it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["etree", "ftfy", "nx", "reports", "widgets"]


class _Module:
    """Stands for a module. Unlike those of `importlib.util.LazyLoader`, threads can share it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import ftfy
    import networkx as nx
    from lxml import etree

    reports: Any
    widgets: Any
else:
    etree, ftfy, nx = map(_Module, ("lxml.etree", "ftfy", "networkx"))
    reports = _Module("bayesbn.presentation.report")
    widgets = _Module("bayesbn.presentation.explorer.widget")
