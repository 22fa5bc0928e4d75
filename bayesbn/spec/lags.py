"""Arcs from earlier times, and the nodes that they add to one time's graph.

A lagged parent is a **copy** such as ``y[t-1]``, which is conditioned on. Early in a sequence some
copies do not exist yet, and there a node has a **start** regression such as ``y[start]``.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from itertools import pairwise
from math import inf
from numbers import Integral
from typing import Any, NamedTuple

from bayesbn import limits
from bayesbn.errors import LimitError, ModelError, suggestion
from bayesbn.spec.node import SIDES, Node
from bayesbn.spec.sides import Parents


class Lag(NamedTuple):
    """An arc from a parent's value so many ``steps`` earlier."""

    parent: str
    child: str
    steps: int = 1

    @property
    def copy(self) -> str:
        """The name of that earlier value."""
        return f"{self.parent}[t-{self.steps}]"


class Timing(NamedTuple):
    """The written node whose value some node is, ``lag`` steps earlier, and where it is in use.

    That is from step ``first`` of a sequence, counting from 0, to just before step ``end``.
    """

    source: str
    lag: int = 0
    first: int = 0
    end: float = inf

    @property
    def is_start(self) -> bool:
        """Whether the node is a start regression."""
        return self.end < inf

    @property
    def once(self) -> bool:
        """Whether it is in use at only one step of a sequence."""
        return self.end == self.first + 1


def read_lags(lags: object, parents: Parents) -> tuple[Lag, ...]:
    """Read the ``lags`` setting."""
    if lags is None:
        return ()
    if isinstance(lags, str | Mapping) or not isinstance(lags, Iterable):
        raise ModelError(f"lags must be a list such as [('state', 'state')], not {lags!r}.")
    return tuple(dict.fromkeys(_read_lag(lag, parents) for lag in lags))


def _read_lag(lag: object, parents: Parents) -> Lag:
    listed = isinstance(lag, Iterable) and not isinstance(lag, str | Set | Mapping)
    parts: list[Any] = list(lag) if listed and isinstance(lag, Iterable) else []
    if len(parts) not in (2, 3):
        raise ModelError(
            "Each of lags must be (parent, child) or (parent, child, steps), as in "
            f"lags=[('state', 'state')], not {lag!r}."
        )
    parent, child, steps = (*parts, 1)[:3]
    for name in (parent, child):
        if not isinstance(name, str) or name not in parents:
            raise ModelError(
                f"lags names {name!r}, which is not a node of the graph. "
                f"{suggestion(name, parents)}"
            )
    if isinstance(steps, bool) or not isinstance(steps, Integral) or int(steps) < 1:
        raise ModelError(
            f"The lag from {parent!r} to {child!r} must be a whole number of steps, 1 or more, not "
            f"{steps!r}. An arc within one time belongs in the graph."
        )
    if int(steps) > limits.LAG:
        raise LimitError(f"A lag of {int(steps):,} steps is past the limit of {limits.LAG:,}.")
    return Lag(str(parent), str(child), int(steps))


def with_copies(parents: Parents, lags: Iterable[Lag]) -> tuple[Parents, dict[str, Timing]]:
    """Add the copies, each after its child's other parents."""
    found, timings = dict(parents), dict[str, Timing]()
    for lag in lags:
        _require_free(lag.copy, parents)
        found[lag.copy], found[lag.child] = (), (*found[lag.child], lag.copy)
        timings[lag.copy] = Timing(lag.parent, lag.steps, lag.steps)
    return found, timings


def with_starts(
    parents: Parents, nodes: Mapping[str, Node], copies: Mapping[str, Timing]
) -> tuple[Parents, dict[str, Node], dict[str, Timing]]:
    """Add a start regression for each set of a node's copies that some early step has.

    It takes the node's settings, less the terms of the absent copies, unless it has its own.
    """
    found, settings, timings = dict(parents), dict(nodes), dict(copies)
    for name, above in parents.items():
        lag_of = {parent: copies[parent].lag if parent in copies else 0 for parent in above}
        edges, node = sorted({0, *lag_of.values()}), nodes.get(name, Node())
        if node.same_as and _lags(above, copies) != _lags(parents[node.same_as], copies):
            raise ModelError(
                f"{name!r} is the same as {node.same_as!r}, so their lags must be of the same "
                "lengths, in the same order."
            )
        for first, end in pairwise(edges):
            start = start_name(name, first)
            _require_free(start, parents)
            found[start] = tuple(parent for parent in above if lag_of[parent] <= first)
            timings[start] = Timing(name, 0, first, end)
            usual = node.reading(above, {parent: parent for parent in found[start]})
            usual = replace(usual, same_as=node.same_as and start_name(node.same_as, first))
            settings[start] = _over(start, nodes[start], usual) if start in nodes else usual
        if edges[-1]:
            timings[name] = Timing(name, 0, edges[-1])
    return found, settings, timings


def start_name(node: str, first: int) -> str:
    """Name the regression that a node has from some early step on."""
    return f"{node}[start{f'+{first}' * bool(first)}]"


def _over(name: str, own: Node, usual: Node) -> Node:
    for setting in ("family", "zeros", "bounds", *SIDES, "level", "same_as"):
        if getattr(own, setting) not in (None, getattr(usual, setting)):
            raise ModelError(f"{name!r} is a start regression, so it has its node's {setting}.")
    return own.over(usual)


def _lags(parents: Iterable[str], copies: Mapping[str, Timing]) -> list[int]:
    return [copies[parent].lag for parent in parents if parent in copies]


def _require_free(name: str, parents: Parents) -> None:
    if name in parents:
        raise ModelError(f"The lags need the name {name!r}, which a node has. Rename that node.")
