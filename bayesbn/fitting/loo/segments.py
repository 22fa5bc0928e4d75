"""LOO and WAIC for a few long sequences, which are cut into segments.

A segment's term is its probability given all earlier steps, so the terms multiply to the
likelihood. LOO leaves out one term: the later ones still read the segment's values.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, members_of, starts
from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import ModelError
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.loo.by_sequence import BySequence
from bayesbn.fitting.refitting import Refits
from bayesbn.inference.rows import scored_rows
from bayesbn.progress import once_slow

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit

# With hidden states, each segment costs a pass over all the steps before it.
_SEGMENTS = 50


def are_few(sequence: Array) -> bool:
    """Tell whether some rows' sequences are too few to leave one out."""
    return bool(sequence.max() + 1 < FEW_ROWS)


def longest_lag(schema: Schema) -> int:
    """Count the steps of a sequence that have start regressions."""
    return max((lag.steps for lag in schema.network.lags), default=0)


def refuse_refits(table: Table) -> None:
    """Refuse to hold out some of very few sequences."""
    if table.step is not None and are_few(table.sequence):
        raise ModelError(
            f"With lags, refits leave out whole sequences, and that needs at least {FEW_ROWS} of "
            f"them, not {table.sequence[-1] + 1}. Use LOO, which then scores segments of each."
        )


class BySegment(BySequence):
    """A fit's scores by segment. The first steps are not scored, up to some ``skipped``."""

    def __init__(
        self, fit: "Fit", skipped: int, sequence: Array | None = None, step: Array | None = None
    ) -> None:
        super().__init__(fit, sequence, step)
        sequence = self.sequences.table.sequence
        lengths = (pd.Series(self.steps).groupby(sequence).max().to_numpy() + 1 - skipped).clip(0)
        if lengths.sum() < FEW_ROWS:
            raise ModelError(
                f"With lags, scores need {FEW_ROWS} sequences, or as many steps past their starts."
            )
        size = ceil(lengths.sum() / _SEGMENTS)
        first = starts(-(-lengths // size))
        within = (self.steps - skipped) // size
        self._segment = np.where(within < 0, -1, first[sequence] + within)
        self.units = pd.RangeIndex(first[-1], name="segment")

    def counted(self, target: int | None = None) -> Array:
        """Tell which segments have anything to score."""
        seen = scored_rows(self.fit.schema, self.sequences.table, target)
        return np.bincount(self._segment + 1, seen, len(self.units) + 1)[1:] > 0

    def repaired_loo(self, target: int | None, refits: Refits) -> tuple[elpd.Pointwise, list[str]]:
        """Give plain LOO, since no refit can leave out one term."""
        return self.pointwise("loo", target), []

    def chunks(self, target: int | None, factors: Array | None = None) -> tuple[elpd.Chunks, Array]:
        """Give the (segment, draw) terms in pieces, and each segment's place among them."""
        return self._terms(target, factors), np.arange(len(self.units))

    def _terms(self, target: int | None, factors: Array | None) -> Iterator[tuple[Array, Array]]:
        sequences, table = self.sequences, self.sequences.table
        segments = [own for own in members_of(self._segment) if self._segment[own[0]] >= 0]
        known: dict[tuple[int, bytes], Array] = {}
        for rows in once_slow(segments, "Scoring", lambda rows: rows[-1] / len(table)):
            first = rows[0] - np.asarray(table.step)[rows[0]]
            whole, start = table.take(slice(first, rows[-1] + 1)), rows[0] - first
            before = whole.take(slice(start))
            if target is not None:
                before = replace(whole, values=whole.values.copy())
                before.values[start:, target] = np.nan
            # What no missing value ties to the segment cancels.
            cells = np.arange(whole.values[:start].size, whole.values.size)
            tied = sequences.cases(whole).tied_to_cells(cells)
            tied |= target is not None and sequences.cases(before).tied_to_cells(cells)
            tied &= factors is None or factors
            earlier = tied[: len(before)]
            bottom = known.get((first, earlier.tobytes())) if target is None else None
            if bottom is None and earlier.any():
                bottom = sequences.log_prob(self.joint, before, None, earlier)
            top = sequences.log_prob(self.joint, whole, None, tied)
            known = {(first, tied.tobytes()): top}
            yield self._segment[rows[:1]], top if bottom is None else top - bottom
