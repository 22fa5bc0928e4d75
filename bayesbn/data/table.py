"""Rows, coded as a schema says."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array


@dataclass(frozen=True, eq=False)
class Table:
    """Coded rows.

    Attributes
    ----------
    values
        Shape (row, node): a state's position, or a number in the user's units. NaN is missing.
    group
        Each row's levels as one code, which `Schema.levels` decodes; 0 without groups.
    names
        What messages call each row.
    notes
        What was skipped or assumed in reading.
    weights
        The power of each row's likelihood in a fit, if not 1.
    step
        With lags, each row's position in its sequence. Sequences are whole and in order of time.
    source
        Then also each row's position in the data as they were passed, or -1 for a skipped time.
    keys
        Then also the sequence and time columns, as Categoricals.
    """

    values: Array
    group: Array
    names: pd.Index
    notes: tuple[str, ...] = ()
    weights: Array | None = None
    step: Array | None = None
    source: Array | None = None
    keys: pd.DataFrame | None = None

    def __len__(self) -> int:
        return len(self.group)

    def take(self, rows: Array | slice) -> "Table":
        """Select rows."""
        arrays = {
            n: getattr(self, n) for n in ("values", "group", "names", "weights", "step", "source")
        }
        taken: dict[str, Any] = {n: own[rows] for n, own in arrays.items() if own is not None}
        return replace(self, keys=None if self.keys is None else self.keys.iloc[rows], **taken)

    @property
    def passed(self) -> Array:
        """The rows that the data had, in the order in which they had them."""
        if self.source is None:
            return np.arange(len(self))
        return np.argsort(self.source, kind="stable")[np.count_nonzero(self.source < 0) :]

    @property
    def sequence(self) -> Array:
        """The number of each row's sequence, where rows without lags are sequences of one."""
        return np.arange(len(self)) if self.step is None else np.cumsum(self.step == 0) - 1
