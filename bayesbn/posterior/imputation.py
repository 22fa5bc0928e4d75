"""Writing imputed values into a copy of the user's own table."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.schema import Variable
from bayesbn.spec.labels import Lookup, to_label, to_number


def fill_column(series: pd.Series, variable: Variable, before: Array, after: Array) -> pd.Series:
    """Put values where ``before`` is NaN, keeping the other cells and, if it can be, the dtype."""
    gaps = np.isnan(before)
    if not gaps.any():
        return series
    values: Any = after[gaps]
    if variable.discrete:
        values = np.array(_spellings(series, variable, before), dtype=object)[values.astype(int)]
    elif pd.api.types.is_integer_dtype(series.dtype):
        values = np.rint(values)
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
        if (
            not variable.discrete
            or (kept.astype(object).map(to_label) == filled.map(to_label)).all()
        ):
            return kept
    return filled.infer_objects()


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
    present, first = np.unique(codes, return_index=True)
    for code, row in zip(present, first, strict=True):
        if not np.isnan(code):
            spelt[int(code)] = series.iloc[row]
    return spelt
