"""Writing imputed values into a copy of the user's own table."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesbn.arrays import Array
from bayesbn.data.schema import Variable
from bayesbn.data.sheet import from_arrow
from bayesbn.spec.labels import Label, Lookup, to_label, to_number


def fill_column(series: pd.Series, variable: Variable, before: Array, after: Array) -> pd.Series:
    """Put values where ``before`` is NaN, keeping the other cells and, if it can be, the dtype."""
    gaps = np.isnan(before)
    if not gaps.any():
        return series
    if (categorical := from_arrow(series)) is not series:
        return _to_arrow(fill_column(categorical, variable, before, after), series)
    values: Any = after[gaps]
    if variable.discrete:
        values = np.array(_spellings(series, variable, before), dtype=object)[values.astype(int)]
    elif series.dtype.kind in "iub":
        values = _whole_numbers(values, series)
    elif isinstance(series.dtype, pd.StringDtype):
        values = values.astype(str)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.cat.add_categories(
            pd.Index(values).unique().difference(series.cat.categories)
        )
    cells = series.to_numpy(dtype=object, copy=True)
    cells[gaps] = values
    filled = pd.Series(cells, series.index, name=series.name, dtype=object)
    # A column without any value, or a narrow one, can have a dtype that its values do not fit.
    with contextlib.suppress(ValueError, TypeError, OverflowError, NotImplementedError):
        kept = filled.astype(series.dtype)
        each = np.flatnonzero(gaps)[np.unique(after[gaps], return_index=True)[1]]
        if not variable.discrete or _labels(kept.iloc[each]) == _labels(filled.iloc[each]):
            return kept
    return filled.infer_objects()


def fill_events(series: pd.Series, variable: Variable, before: Array, known: Array) -> pd.Series:
    """Mark a column's empty events as seen, unless they are ``known``, in its words for that."""
    found = ((code, series[before == code]) for code in (0, 1))
    words = tuple(to_label(own.iloc[0]) if len(own) else code for code, own in found)
    codes = np.where(known == 0, 0.0, 1.0)
    return fill_column(series, replace(variable, states=words), before, codes)


def _labels(series: pd.Series) -> list[Label]:
    return [to_label(cell) for cell in np.asarray(series)]


def _whole_numbers(values: Array, series: pd.Series) -> list[int]:
    """Round to the nearest numbers that a column's dtype can hold."""
    if series.dtype.kind == "b":
        return [bool(value > 0.5) for value in values]
    held = np.iinfo(series.iloc[:0].to_numpy().dtype)
    # Clipped as Python integers, since a float cannot hold the ends of 64 bits.
    return [min(max(round(value), held.min), held.max) for value in values.tolist()]


def _to_arrow(filled: pd.Series, original: pd.Series) -> pd.Series:
    cells = pa.array(filled)
    with contextlib.suppress(pa.ArrowException):
        cells = cells.cast(pa.array(original).type)
    return pd.Series(pd.arrays.ArrowExtensionArray(cells), original.index, name=original.name)


def _spellings(series: pd.Series, variable: Variable, codes: Array) -> Sequence[Any]:
    """Give each state as this column spells it."""
    spelt: list[Any] = list(variable.states)
    if isinstance(series.dtype, pd.CategoricalDtype):
        lookup = Lookup(variable.states)
        for category in series.cat.categories:
            if (code := lookup.find(category)) is not None:
                spelt[code] = category
    elif isinstance(series.dtype, pd.StringDtype):
        spelt = list(map(str, spelt))
    elif series.dtype.kind in "iuf":
        spelt = [state if (number := to_number(state)) is None else number for state in spelt]
    # Taken from an Arrow column, a single-precision 0.1 would come out as 0.10000000149.
    narrow = series.dtype.kind == "f"
    present, first = np.unique(codes, return_index=True)
    for code, row in zip(present, first, strict=True):
        if not np.isnan(code):
            spelt[int(code)] = np.asarray(series.iloc[[row]])[0] if narrow else series.iloc[row]
    return spelt
