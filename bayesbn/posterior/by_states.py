"""Numbers that a user gives for each combination of states, by label or by position."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn.arrays import Array
from bayesbn.data.schema import Variable
from bayesbn.errors import ModelError, listing
from bayesbn.spec.labels import Lookup

_LABELLED = Mapping | pd.Series | pd.DataFrame | xr.DataArray


def finite_numbers(name: str, what: str, values: Any, shape: Sequence[int]) -> Array:
    """Give a node's values as an array of some shape, which they have already unless flat."""
    try:
        array = np.array(values, float)
        if np.isfinite(array).all() and (array.shape == tuple(shape) or array.ndim <= 1):
            return array.reshape(shape)
    except (TypeError, ValueError):
        pass
    size = " by ".join(map(str, shape)) or "1"
    raise ModelError(f"Node {name!r} needs {size} finite numbers for {what}, not {values!r}.")


def by_states(name: str, what: str, values: Any, axes: Sequence[Variable]) -> Array:
    """Give a node's values with an axis for each variable, obeying any labels that they carry."""
    array = _arrange(name, what, values, axes)
    for gap in np.argwhere(np.isnan(array)):
        states = [axis.states[code] for axis, code in zip(axes, gap, strict=True)]
        raise ModelError(
            f"Node {name!r} has no number in {what} for ({listing(states)}) of "
            f"({listing(axis.name for axis in axes)}). Give one for every combination."
        )
    return array


def _shape(axes: Sequence[Variable]) -> list[int]:
    return [len(axis.states) for axis in axes]


def _has_labels(values: Any) -> bool:
    nested = isinstance(values, list | tuple)
    return any(map(_has_labels, values)) if nested else isinstance(values, _LABELLED)


def _arrange(name: str, what: str, values: Any, axes: Sequence[Variable]) -> Array:
    """Arrange the values, with NaN where they give none."""
    if not axes or not _has_labels(values):
        return _by_position(name, what, values, axes)
    if isinstance(values, Mapping):
        return _from_mapping(name, what, values, axes)
    if isinstance(values, list | tuple):
        if len(values) != len(axes[0].states):
            raise ModelError(
                f"Node {name!r} needs an item in {what} for each state of {axes[0].name!r}."
            )
        return np.stack([_arrange(name, what, item, axes[1:]) for item in values])
    if isinstance(values, xr.DataArray):
        values = values.to_series() if values.ndim else pd.Series([values.item()])
    return _from_pandas(name, what, values, axes)


def _by_position(name: str, what: str, values: Any, axes: Sequence[Variable]) -> Array:
    """Arrange unlabelled values: with an axis for each variable, or in rows along the last."""
    shape = _shape(axes)
    if len(axes) < 3:
        return finite_numbers(name, what, values, shape)
    rows = math.prod(shape[:-1])
    for form in (shape, [rows, shape[-1]]):
        with suppress(ModelError):
            return finite_numbers(name, what, values, form).reshape(shape)
    raise ModelError(
        f"Node {name!r} needs {' by '.join(map(str, shape))} finite numbers for {what}, with an "
        f"axis for each of {listing(axis.name for axis in axes)}, or else {rows} rows of "
        f"{shape[-1]}, in which {axes[-2].name!r} changes fastest. It was given {values!r}."
    )


def _from_mapping(
    name: str, what: str, values: Mapping[Any, Any], axes: Sequence[Variable]
) -> Array:
    array = np.full(_shape(axes), np.nan)
    for key, part in values.items():
        states = key if isinstance(key, tuple) else (key,)
        if len(states) > len(axes):
            raise ModelError(f"A row of {name!r} needs a state for each parent, unlike {key!r}.")
        at = tuple(axis.code(state) for axis, state in zip(axes, states, strict=False))
        if not np.isnan(array[at]).all():
            raise ModelError(f"Node {name!r} has {key!r} twice in {what}.")
        array[at] = _arrange(name, f"the row {key!r}", part, axes[len(states) :])
    return array


def _from_pandas(
    name: str, what: str, values: pd.Series | pd.DataFrame, axes: Sequence[Variable]
) -> Array:
    array = np.full(_shape(axes), np.nan)
    numbers = finite_numbers(name, what, values, values.shape)
    # Each level of the index and of the columns, with the side that it lies along.
    levels = [
        (along, side.get_level_values(level))
        for along, side in enumerate(map(_split, values.axes))
        for level in range(side.nlevels)
    ]
    if len(levels) > len(axes):
        # A table without parents may come as one row, or as one column.
        names = {axis.name for axis in axes}
        levels = [(a, level) for a, level in levels if len(level) > 1 or level.name in names]
    if len(levels) != len(axes):
        if all(isinstance(side, pd.RangeIndex) for side in values.axes):
            return _by_position(name, what, numbers, axes)
        raise ModelError(
            f"Node {name!r} needs a level of labels in {what} for each of "
            f"{listing(axis.name for axis in axes)}, but there are {len(levels)}."
        )
    # A level that is named for a variable is that one's. The others keep their order.
    named = {level.name: place for place, (_, level) in enumerate(levels)}
    places = [named.get(axis.name) for axis in axes]
    rest = (place for place in range(len(levels)) if place not in places)
    grid, codes = np.indices(values.shape), []
    for axis, place in zip(axes, places, strict=True):
        along, level = levels[next(rest) if place is None else place]
        codes.append(_codes(level, axis)[grid[along]])
    array[tuple(codes)] = numbers
    if np.isfinite(array).sum() < numbers.size:
        raise ModelError(f"Node {name!r} has the same labels twice in {what}.")
    return array


def _split(side: pd.Index) -> pd.Index:
    tuples = side.nlevels == 1 and len(side) and all(isinstance(label, tuple) for label in side)
    return pd.MultiIndex.from_tuples(side) if tuples else side


def _codes(level: pd.Index, axis: Variable) -> Array:
    positions, labels = level.factorize(use_na_sentinel=False)
    # pandas numbers what has no labels. Such numbers are positions, unless they are the states.
    counting = labels.dtype.kind == "i" and labels.tolist() == list(range(len(axis.states)))
    if counting and None in map(Lookup(axis.states).find, labels):
        return positions
    return np.array([axis.code(label) for label in labels], int)[positions]
