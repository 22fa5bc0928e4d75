"""Checks on the declarations of columns' kinds."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real

from bayesbn import limits
from bayesbn.errors import LimitError, ModelError, require_count
from bayesbn.spec.labels import Label, declared_states

type States = dict[str, tuple[Label, ...] | None]
type Scales = dict[str, tuple[float, float] | None]

KINDS = ("nominal", "ordinal", "continuous", "count", "latent")
CONTINUOUS = "continuous"


def _by_name(setting: str, value: object) -> dict[str, object]:
    if value is None:
        return {}
    if isinstance(value, Mapping):
        # TOML has no null, so `true` there declares a kind and leaves the rest to the data.
        return {name: None if detail is True else detail for name, detail in value.items()}
    names = [value] if isinstance(value, str) else value
    if isinstance(names, Iterable):
        names = list(names)
        if all(isinstance(name, str) for name in names):
            return dict.fromkeys(names)
    raise ModelError(f"{setting} must be a list of nodes or a dictionary, not {value!r}.")


def check_state_count(node: str, count: int) -> None:
    """Refuse a node with too many states."""
    if count > limits.STATES:
        raise LimitError(
            f"Node {node!r} has {count:,} states; the limit is {limits.STATES}. If it identifies "
            "rows, leave it out; if it names data sets, make it the group; if it is a "
            "measurement, declare it continuous."
        )


def discrete_columns(setting: str, value: object) -> States:
    """Read the ``nominal`` or ``ordinal`` setting."""
    columns: States = {}
    for name, states in _by_name(setting, value).items():
        columns[name] = None if states is None else declared_states(name, states)
        check_state_count(name, len(columns[name] or ()))
    return columns


def latent_columns(value: object) -> States:
    """Read the ``latent`` setting. A continuous latent has no states."""
    columns: States = {}
    for name, states in _by_name("latent", value).items():
        if isinstance(states, str):
            if states != CONTINUOUS:
                raise ModelError(
                    f"Latent node {name!r} takes a number of states, a list of states or "
                    f"'continuous', not {states!r}."
                )
            columns[name] = ()
            continue
        if states is None or isinstance(states, Integral | float):
            require_count(f"The number of states of latent node {name!r}", states)
            check_state_count(name, int(str(states)))
            states = range(int(str(states)))
        columns[name] = declared_states(name, states)
    return columns


def given_columns(value: object) -> tuple[str, ...]:
    """Read the ``given`` setting."""
    if isinstance(value, Mapping):
        raise ModelError(f"given must be a list of nodes, not {value!r}.")
    return tuple(sorted(_by_name("given", value)))


def numeric_columns(setting: str, value: object) -> Scales:
    """Read the ``continuous`` or ``count`` setting."""
    return {
        name: None if pair is None else _centre_and_scale(name, pair)
        for name, pair in _by_name(setting, value).items()
    }


def _centre_and_scale(name: str, pair: object) -> tuple[float, float]:
    parts = [pair.get("centre"), pair.get("scale")] if isinstance(pair, Mapping) else pair
    numbers = list(parts) if isinstance(parts, Iterable) else []
    if len(numbers) == 2 and all(isinstance(n, Real) and math.isfinite(n) for n in numbers):
        centre, scale = map(float, numbers)
        if scale > 0:
            return centre, scale
    raise ModelError(
        f"Numeric node {name!r} takes (centre, scale) with a positive scale, not {pair!r}."
    )
