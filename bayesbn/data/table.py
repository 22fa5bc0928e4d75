"""Rows, coded as a schema says."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import Array, starts
from bayesbn.errors import LimitError

# A repeated row is written out this often, so that whatever looks for a few rows needs no counts.
_COPIES = 32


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
    counts
        In a *tallied* table, how many equal rows each stands for. Only code that asks for one
        gets one.
    """

    values: Array
    group: Array
    names: pd.Index
    notes: tuple[str, ...] = ()
    weights: Array | None = None
    step: Array | None = None
    source: Array | None = None
    keys: pd.DataFrame | None = None
    counts: Array | None = None

    def __len__(self) -> int:
        return len(self.group)

    def take(self, rows: Array | slice) -> "Table":
        """Select rows."""
        by_row = "values", "group", "names", "weights", "step", "source", "counts"
        arrays = {name: getattr(self, name) for name in by_row}
        taken: dict[str, Any] = {n: own[rows] for n, own in arrays.items() if own is not None}
        return replace(self, keys=None if self.keys is None else self.keys.iloc[rows], **taken)

    @property
    def tally(self) -> Array:
        """How many rows each stands for."""
        return np.ones(len(self), np.int64) if self.counts is None else self.counts

    @property
    def powers(self) -> Array:
        """The power of each row's likelihood in a fit, with its count."""
        return self.tally * (1.0 if self.weights is None else self.weights)

    @property
    def n_rows(self) -> int:
        """The number of rows that the table stands for."""
        return len(self) if self.counts is None else int(self.counts.sum())

    def repeated(self, repeats: Array) -> "Table":
        """Repeat each row. If some occur often the table is tallied: a last copy has the rest."""
        if (repeats == 1).all():
            return self
        copies = np.minimum(repeats, _COPIES)
        require_room(int(copies.sum()), self.values.shape[1])
        table = self.take(np.repeat(np.arange(len(self)), copies))
        counts, often = np.ones(len(table), np.int64), repeats > copies
        counts[copies.cumsum()[often] - 1] += (repeats - copies)[often]
        return replace(table, counts=counts) if often.any() else table

    def expanded(self, most: int | None = None) -> "Table":
        """Write out the rows that a tallied table stands for, or at ``most`` so many for each."""
        if self.counts is None:
            return self
        counts = self.counts if most is None else self.counts.clip(max=most)
        require_room(int(counts.sum()), self.values.shape[1])
        return replace(self, counts=None).take(np.repeat(np.arange(len(self)), counts))

    def among_all(self, rows: Array) -> "Table":
        """Select rows by their positions in the `expanded` table."""
        if self.counts is None:
            return self.take(rows)
        return replace(self, counts=None).take(starts(self.counts).searchsorted(rows, "right") - 1)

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


def require_room(n_rows: int, n_nodes: int) -> None:
    """Refuse to write out too many rows."""
    if n_rows * n_nodes > limits.TABLE_CELLS:
        raise LimitError(
            f"This needs {n_rows:,} rows of {n_nodes} nodes one by one; the limit is "
            f"{limits.TABLE_CELLS:,} cells. Use a sample of the rows."
        )
