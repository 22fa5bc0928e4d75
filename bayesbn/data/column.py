"""What one column's cells mean: missing markers, its kind, its states."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.markers import is_marker
from bayesbn.data.notation import holds_dates, with_unit
from bayesbn.data.numbers import MOST_CODES, joined_codes, read_numbers
from bayesbn.data.sheet import Sheet, from_arrow
from bayesbn.errors import DataError, listing
from bayesbn.spec.labels import Label, Lookup, in_order, loose, narrow, number_labels, to_label

_PADDED = re.compile(r"[+-]?0\d+")


class Column:
    """A column as its distinct labels, and each row's position among them (-1 if missing).

    Parameters
    ----------
    sheet, name
        Where the column is.
    states
        Known states. One that looks like a missing marker is taken as the state.
    missing
        The user's codes for a missing value.
    """

    def __init__(
        self,
        sheet: Sheet,
        name: str,
        states: Sequence[Label] = (),
        missing: Sequence[Label] | None = None,
    ) -> None:
        self.sheet, self.name, self.series = sheet, name, from_arrow(sheet.frame[name])
        self.value_codes = sheet.value_codes.get(name, {})
        self._states, self._missing = frozenset(states), missing or ()
        try:
            codes, values = pd.factorize(self.series)
        except TypeError:
            raise DataError(f"Column {name!r} holds lists or the like, not plain values.") from None
        self._values = np.asarray(values)
        self.markers: dict[str, int] = defaultdict(int)
        # Distinct numbers are distinct labels, and none is a marker unless the user says so.
        self._plain = self._values.dtype in (np.float64, np.int64) and not (
            self.value_codes or missing
        )
        self.codes: Array
        self.labels, self.codes = (
            (number_labels(self._values), codes) if self._plain else self._sort_out(codes)
        )

    def _sort_out(self, codes: Array) -> tuple[list[Label], Array]:
        """Count the markers, and merge the values that make one label."""
        labels = [to_label(value) for value in self._values]
        counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
        markers = self._markers_among(labels)
        positions: dict[Label, int] = {}
        recode = np.full(len(labels) + 1, -1)
        for code, label in enumerate(labels):
            if label in markers:
                self.markers[str(label)] += int(counts[code])
            else:
                recode[code] = positions.setdefault(label, len(positions))
        return list(positions), recode[codes]

    def _markers_among(self, labels: Sequence[Label]) -> set[Label]:
        """Find the labels that mean missing: the usual markers, and the user's codes."""
        markers = {label for label in labels if is_marker(label, self._states)}
        if codes := set(map(loose, self._missing)) - set(map(loose, self._states)):
            for label, number in zip(labels, self._read(labels), strict=True):
                coded = label in self.value_codes and loose(self.value_codes[label]) in codes
                if (
                    number in codes or loose(label) in codes or coded
                ) and label not in self._states:
                    markers.add(label)
        return markers

    def _read(self, labels: Sequence[Label]) -> list[int | float | None]:
        if self.value_codes:
            labels = [self.value_codes.get(label, label) for label in labels]
        return read_numbers(labels, self.name, self.sheet)

    @cached_property
    def numbers(self) -> list[int | float | None]:
        """The number that each label spells or, if it is a value label, stands for."""
        return cast(Any, self.labels) if self._plain else self._read(self.labels)

    def counts(self, weights: Array | None = None) -> Array:
        """Count each label's rows."""
        return np.bincount(self.codes + 1, weights, len(self.labels) + 1)[1:]

    @property
    def categorical(self) -> bool:
        """Whether the column brings its own list of states."""
        return isinstance(self.series.dtype, pd.CategoricalDtype)

    @property
    def _padded(self) -> bool:
        return any(isinstance(label, str) and _PADDED.fullmatch(label) for label in self.labels)

    def where(self, position: int) -> str:
        """Name the rows that hold one of the labels."""
        return self.sheet.name_rows(np.flatnonzero(self.codes == position).tolist())

    def family(self) -> str:
        """Work out the family of a column that is not declared."""
        if self.categorical:
            return "ordinal" if self.series.cat.ordered else "nominal"
        if self.series.dtype.kind in "Mm" or holds_dates(self._values, self.labels):
            raise DataError(
                f"Column {self.name!r} holds dates or times. "
                "Turn them into numbers or labels, or declare the column's kind to use them as "
                "they are."
            )
        if len(self.labels) <= 2:
            return "nominal"
        numbers = [number for number in self.numbers if number is not None]
        if 2 * len(numbers) <= len(self.labels):
            if cell := with_unit(self.labels, int(self.counts().sum())):
                raise DataError(
                    f"Column {self.name!r} holds measurements with a unit, such as {cell!r}. Keep "
                    f"only the numbers, or declare nominal=[{self.name!r}] if they are labels."
                )
            return "nominal"
        measured = len(set(numbers)) > MOST_CODES or any(type(n) is float for n in numbers)
        mixed = len(numbers) < len(self.labels)
        written = self.sheet.typed and all(isinstance(label, str) for label in self.labels)
        # Numbers become text by accident beside a marker or a stray word, or else as codes.
        if written and not (mixed or self.markers) and len(set(numbers)) <= MOST_CODES:
            return "nominal"
        if labelled := [label for label in self.labels if label in self.value_codes]:
            codes = listing(self.value_codes[label] for label in labelled)
            raise DataError(
                f"Column {self.name!r} holds {labelled[0]!r} in "
                f"{self.where(self.labels.index(labelled[0]))}, a label among numbers. List those "
                f"of the labelled codes that mean unknown, as in missing=[{codes}], and declare "
                f"continuous=[{self.name!r}] to read any others as their numbers."
            )
        if measured and (cell := joined_codes(self.labels, self.sheet.delimiter == ";")):
            raise DataError(
                f"Column {self.name!r} holds cells such as {cell!r}, which could be lists of codes "
                f"or decimals. Declare nominal=[{self.name!r}] to make each list a state, or "
                f"continuous=[{self.name!r}]; or give each code a yes/no column."
            )
        if measured and not (self._padded and all(type(n) is int for n in numbers)):
            return "gaussian"
        if len(set(numbers)) <= 2 or ((mixed or written or self._padded) and not measured):
            return "nominal"
        levels = sorted(set(numbers))
        shown = f"[{listing(levels, MOST_CODES)}]"
        count = f", count=[{self.name!r}]" if levels[0] >= 0 else ""
        raise DataError(
            f"Column {self.name!r} holds the whole numbers {shown}, which could be codes, levels "
            f"or measurements. Declare one of: nominal=[{self.name!r}], "
            f"ordinal={{{self.name!r}: {shown}}}, continuous=[{self.name!r}]{count}. If it "
            "identifies rows, leave it out."
        )

    def states(self, ordered: bool, apart: bool = False) -> tuple[Label, ...]:
        """Work out the states of a column that has none declared.

        With ``apart``, categories that may or may not be one state stay apart, and are no error.
        """
        if pd.api.types.is_bool_dtype(self.series.dtype) and not self.categorical:
            return (False, True)
        numeric = None not in self.numbers
        if self.categorical:
            categories = [to_label(c) for c in np.asarray(self.series.cat.categories)]
            markers = self._markers_among(categories)
            states = self._merge([label for label in categories if label not in markers], apart)
            if not ordered or self.series.cat.ordered or self.name in self.sheet.coded:
                return states
        elif self.value_codes and numeric:
            number = dict(zip(self.labels, self.numbers, strict=True))
            return tuple(sorted(self._merge(self.labels), key=lambda label: number[label] or 0))
        elif not ordered and joined_codes(self.labels, decimal_commas=False):
            states = self._merge([str(label) for label in self.labels])
        elif numeric and not self.sheet.typed and not self._padded:
            self._merge(self.labels)
            states = tuple({number for number in self.numbers if number is not None})
        else:
            states = self._merge(self.labels)
        if ordered and not numeric:
            raise DataError(
                f"Ordinal column {self.name!r} holds text, whose order is never guessed. List "
                f"its levels from low to high: ordinal={{{self.name!r}: [{listing(states)}]}}."
            )
        return in_order(states)

    def _merge(self, labels: Sequence[Label], apart: bool = False) -> tuple[Label, ...]:
        """Keep one spelling of each state, the commonest."""
        count = dict(zip(self.labels, self.counts(), strict=True))
        spellings: dict[object, list[Label]] = defaultdict(list)
        for label in dict.fromkeys(labels):
            spellings[(label,) if _PADDED.fullmatch(str(label)) else loose(label)].append(label)
        states: list[Label] = []
        for key, forms in spellings.items():
            # "No" and "NO" are one answer, but "Aa" and "AA" may be two genotypes, and "1.1" and
            # "1.10" two sites.
            usual = {str(key), f"{key}.0"}
            if isinstance(key, str):
                cases = {key, key.upper(), key.title(), key.capitalize()}
                usual = cases if len(key) > 2 or key == "no" else set()
            if len(forms) == 1 or usual.issuperset(narrow(str(form)) for form in forms):
                states.append(max(in_order(forms), key=lambda form: count.get(form, 0)))
            elif apart:
                states += forms
            else:
                raise DataError(
                    f"Column {self.name!r} holds {listing(forms)}, which differ only in "
                    f"{'letter case' if isinstance(key, str) else 'spelling'}. Make them the same "
                    "or clearly different. For a node, you can instead declare its states: one "
                    "spelling to merge them, or all to keep them apart. A grouping column keeps "
                    "them apart if it is a pandas Categorical."
                )
        return tuple(states)

    def match(self, states: Sequence[Label], advice: str, what: str = "states") -> Array:
        """Give each row's position among the states, or -1 where it is missing."""
        lookup, found = Lookup(states), []
        for position, label in enumerate(self.labels):
            code = lookup.find(label)
            if code is None and (number := self.numbers[position]) is not None:
                code = lookup.find(number)
            if code is None:
                raise DataError(
                    f"Column {self.name!r} holds {label!r} in {self.where(position)}, but its "
                    f"{what} are {listing(states, 30) or 'all withheld'}. {advice}"
                )
            found.append(code)
        for code in (code for code, count in Counter(found).items() if count > 1):
            forms = (label for label, own in zip(self.labels, found, strict=True) if own == code)
            self.sheet.notes.append(f"Merged the spellings {listing(forms)} in {self.name!r}.")
        return np.array([*found, -1])[self.codes]

    def measure(self) -> Array:
        """Give each row's number, or NaN where it is missing."""
        pairs = zip(self.labels, self.numbers, strict=True)
        values = np.array(
            self._values if self._plain else [x if type(x) is bool else n for x, n in pairs], float
        )
        if len(odd := np.flatnonzero(~(np.abs(values) <= 1e150))):
            raise DataError(
                f"Numeric column {self.name!r} holds {self.labels[odd[0]]!r} in "
                f"{self.where(odd[0])}, which is not a finite number of ordinary size. Correct it, "
                "list it in missing=[...] if it means unknown, or declare the column nominal."
            )
        return np.append(values, np.nan)[self.codes]
