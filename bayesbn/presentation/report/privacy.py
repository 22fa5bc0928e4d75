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
from bayesbn.spec.labels import Lookup

# A caution may list the labels of sequences, which are IDs.
_NAMED_SEQUENCES = re.compile(r"sequences \(.*?\)(?= after| lie)", re.DOTALL)


def has_rows(fit: Fit) -> bool:
    """Tell whether a fit was saved with its rows."""
    return fit._rows is not None


class Privacy:
    """What must not be shown of some fits. It refuses those whose states would reveal rows."""

    def __init__(self, fits: Iterable[Fit]) -> None:
        self._small: dict[Draws, dict[str, Array]] = {}
        self._secret: dict[str, set[str]] = {}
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

    def small(self, fit: Draws, column: str) -> Array:
        """Mark the levels of a column that have too few rows to be shown."""
        return self._small[fit][column].copy()

    def shareable(self, text: object) -> str:
        """Take such labels out of a message."""
        for fit, small in self._small.items():
            text = redact(str(text), fit.schema, small)
        for column in (column for column, labels in self._secret.items() if labels):
            named = rf" where {re.escape(column)} is .*?(?=; |\. No fitted row)"
            text = re.sub(named, " in some groups", str(text), flags=re.DOTALL)
        return _NAMED_SEQUENCES.sub("sequences", str(text))

    def in_parameter(self, name: str) -> bool:
        """Tell whether a parameter's name ends in such a label."""
        _, found, rest = name.partition(" in ")
        endings = [rest[at + 1 :] for at, sign in enumerate(rest) if sign in " ="] + [rest]
        return bool(found) and any(not own.isdisjoint(endings) for own in self._secret.values())

    def answer(self, answer: Answer) -> Answer | None:
        """Give an answer without such groups, or None if it is about one."""
        for column, labels in self._secret.items():
            split = f", by {column}" in answer.label
            # After a split, ``answer[3.0]`` picks the group "3", and is labelled as it was typed.
            picks = re.findall(r"\[([^\[\]]*)\]", answer.label) if split else []
            if any(_names(answer.label, column, label, split) for label in labels) or any(
                Lookup(list(labels)).find(pick) is not None for pick in picks
            ):
                return None
            if "subgroup" in answer.draws.dims and (split or ", by " not in answer.label):
                kept = [str(own) not in labels for own in answer.draws.indexes["subgroup"]]
                if not any(kept):
                    return None
                answer = replace(answer, draws=answer.draws.isel(subgroup=kept))
        return answer


def _names(text: str, column: str, label: str, split: bool) -> bool:
    """Tell whether an answer's label picks a group: ``column=a or b``, or ``[a]`` after a split."""
    if label not in text:
        return False
    picked = rf"{re.escape(column)}=(.* or )?{re.escape(label)}($|[,)\[]| (or|[-+*/<>]+) )"
    return bool(re.search(picked, text, re.DOTALL)) or (split and f"[{label}]" in text)
