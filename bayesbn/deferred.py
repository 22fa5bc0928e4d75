"""Libraries that are slow to import and that most commands never use. Each loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["etree", "ftfy", "nx"]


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
else:
    etree, ftfy, nx = map(_Module, ("lxml.etree", "ftfy", "networkx"))
