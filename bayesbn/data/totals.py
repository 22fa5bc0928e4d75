"""Noticing a row of totals at the foot of a table."""

from collections.abc import Mapping

import numpy as np

from bayesbn.arrays import Array, members_of
from bayesbn.data.sheet import Sheet, header_key
from bayesbn.errors import DataError

_WORDS = frozenset(["total", "totals", "grand total", "sum"])
# Without such a word, a sum must span so many cells that it is no coincidence.
_LEAST_CELLS = 10


def refuse_totals(sheet: Sheet, numbers: Mapping[str, Array], source: Array) -> None:
    """Refuse a table, one of those that ``source`` tells apart, that ends in a column's sum."""
    for rows in members_of(source):
        said = any(header_key(cell).rstrip(":") in _WORDS for cell in sheet.frame.iloc[rows[-1]])
        for name, values in numbers.items():
            last, above = values[rows[-1]], np.nan_to_num(values[rows[:-1]])
            apart = np.count_nonzero(above) >= _LEAST_CELLS and abs(last) > 3 * np.abs(above).max()
            if last and (said or apart) and abs(last - above.sum()) <= 1e-3 * abs(last):
                raise DataError(
                    f"{name!r} in {sheet.name_rows([rows[-1]])} is the sum of the cells above it, "
                    "as in a row of totals. Remove that row or, if it is data, move it up."
                )
