"""Keeping IDs, and the labels and parameters of small groups, out of a report."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.fitting.fit import Fit
from bayesbn.io.sharing import redact, refuse_identifiers, small_groups
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.meaning import Levels

# A caution may list the labels of sequences, which are IDs.
_NAMED_SEQUENCES = re.compile(r"sequences \(.*?\)(?= after| lie)", re.DOTALL)
_NO_OVERLAP = (
    "The data have no overlap in some of the groups. No fitted row like theirs had one of the "
    "levels, so the answer for them is extrapolated."
)


def has_rows(fit: Fit) -> bool:
    """Tell whether a fit was saved with its rows."""
    return fit._rows is not None


class Privacy:
    """What must not be shown of some fits. It refuses those whose states would reveal rows."""

    def __init__(self, fits: Iterable[Fit]) -> None:
        self._small: dict[Draws, dict[str, Array]] = {}
        self._secret: dict[str, set[str]] = {}
        self._fitted: set[tuple[str, str]] = set()
        self._times: set[str] = set()
        for fit in fits:
            groupings = fit.schema.groupings
            # A file of the first format kept its small groups, even without its rows.
            small = {own.column: np.array(own.sizes) < FEW_ROWS for own in groupings}
            if has_rows(fit):
                refuse_identifiers(fit.schema, fit.tallied)
                small = small_groups(fit.schema, fit.tallied)
            self._small[fit] = small
            for own in groupings:
                hidden = small[own.column] | (own.column == fit.network.sequence)
                labels = (str(own.labels[code]) for code in np.flatnonzero(hidden))
                self._secret.setdefault(own.column, set()).update(labels)
                self._fitted.update((own.column, str(label)) for label in own.labels)
                if own.times is not None:
                    self._times.add(own.column)

    def small(self, fit: Draws, column: str) -> Array:
        """Mark the levels of a column that have too few rows to be shown."""
        return self._small[fit][column].copy()

    def shareable(self, text: object) -> str:
        """Take such labels out of a message."""
        for fit, small in self._small.items():
            text = redact(str(text), fit.schema, small)
        return _NAMED_SEQUENCES.sub("sequences", str(text))

    def in_parameter(self, name: str) -> bool:
        """Tell whether a parameter's name ends in such a label."""
        _, found, rest = name.partition(" in ")
        endings = [rest[at + 1 :] for at, sign in enumerate(rest) if sign in " ="] + [rest]
        return bool(found) and any(not own.isdisjoint(endings) for own in self._secret.values())

    def answer(self, answer: Answer) -> Answer | None:
        """Give an answer without such groups, or None if it is about one, or about single rows."""
        if "row" in answer.draws.dims:
            return None
        if (groups := answer.groups) is None:
            return None if any(self._secret.values()) else answer
        if self._hides(groups.whole):
            return None
        if "subgroup" not in answer.draws.dims:
            return answer
        kept = [not self._hides(groups.by_subgroup[k]) for k in answer.draws.indexes["subgroup"]]
        return replace(answer, draws=answer.draws.isel(subgroup=kept)) if any(kept) else None

    def notes(self, answer: Answer) -> list[str]:
        """Give an answer's notes, in words that name no such group."""
        naming = answer.groups.by_note if answer.groups else {}
        notes = answer.effect.cautions if answer.effect else answer.notes
        return [_NO_OVERLAP if self._hides(naming.get(own, frozenset())) else own for own in notes]

    def _hides(self, levels: Levels) -> bool:
        """Tell whether any is secret. A label that was not fitted may be an ID, but for a time."""
        return any(
            str(label) in self._secret.get(column, ())
            or not ((column, str(label)) in self._fitted or column in self._times)
            for column, label in levels
        )
