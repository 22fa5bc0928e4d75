"""The labels of a grouping column in time: numbers, dates or periods, counted in steps."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.errors import DataError
from bayesbn.spec.labels import Label, to_number

_YEAR, _MONTH = r"(?P<year>\d{4})", r"(?P<month>0?[1-9]|1[0-2])"
_COMPACT = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?")
_PERIODS = [
    re.compile(form, re.I)
    for form in (
        rf"{_YEAR}[-/m]{_MONTH}",
        rf"{_MONTH}[-/]{_YEAR}",
        rf"{_YEAR}[- ]?Q(?P<quarter>[1-4])",
        rf"Q(?P<quarter>[1-4])[-/ ]{_YEAR}",
        rf"{_YEAR}-?W(?P<week>\d\d)",
        rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)/\d{{4}}-\d\d-\d\d",
    )
]
_SEASON = re.compile(r"(\d{4})[-/\u2013](\d\d)?(\d\d)")
# As numbers, these would jump at each new year.
_RUN_TOGETHER = {
    re.compile(r"((?:19|20)\d\d)(0[1-9]|[1-4]\d|5[0-3])"): "weeks, write them as 2024-W05",
    re.compile(r"((?:19|20)\d\d)\.?[1-4]"): "quarters, write them as 2024Q1",
    re.compile(r"((?:19|20)\d\d)\.(0?[1-9]|1[0-2])"): "months, write them as 2024-01",
}
_EITHER_WAY = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})(.*)")
_SURE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?\b.*|\d{4}-\d\d-\d\dT.*|(?=.*[^\W\d]{3}).*\b\d{4}\b.*"
)


@dataclass(frozen=True)
class Clock:
    """Turns a column's labels into times, which count steps from the first fitted one.

    Attributes
    ----------
    unit
        ``"number"``, or for dates ``"month"``, ``"day"`` or, with times of day, ``"hour"``.
    origin, step
        The first fitted time and the median gap between those, in that unit.
    day
        With months, the day of each on which the dates fall.
    """

    unit: str = "number"
    origin: float = 0.0
    step: float = 1.0
    day: int = 1

    @classmethod
    def learn(cls, column: str, labels: Sequence[Label]) -> "Clock":
        """Find the unit and the step of a column's labels."""
        clock = cls()
        compact = all(_COMPACT.fullmatch(str(label)) for label in labels)
        if not compact:
            _refuse_run_together(column, labels)
        # 2001-02 alone could be a month.
        seasons = len(labels) > 1 and None not in map(_season, labels)
        if not seasons and (compact or any(to_number(label) is None for label in labels)):
            dates = _dates(column, labels)
            day = max(date.day for date in dates)
            if any(date != date.normalize() for date in dates):
                clock = cls("hour")
            elif all(date.day == min(day, date.days_in_month) for date in dates):
                clock = cls("month", day=31 if all(date.is_month_end for date in dates) else day)
            else:
                clock = cls("day")
        times = np.unique(clock.times(column, labels))
        if len(times) < 2:
            raise DataError(f"Column {column!r} has only one time, so it can have no time effect.")
        gaps = np.sort(np.diff(times))
        return replace(clock, origin=float(times[0]), step=float(gaps[(len(gaps) - 1) // 2]))

    def times(self, column: str, labels: Sequence[Label]) -> Array:
        """Give the time of each label, fitted or not."""
        if self.unit != "number":
            found = [self._count(date) for date in _dates(column, labels)]
        elif odd := [x for x in labels if to_number(x) is None and _season(x) is None]:
            raise DataError(f"The times of {column!r} are numbers, unlike {odd[0]!r}.")
        else:
            found = [float(to_number(label) or _season(label) or 0) for label in labels]
        if not np.isfinite(found).all():
            raise DataError(f"The times of {column!r} must be finite.")
        # Rounded, so that steps of 0.1 are as even as steps of 1.
        return np.round((np.array(found) - self.origin) / self.step, 7) + 0.0

    def labels(self, times: Array) -> list[Label]:
        """Invert `times`, with dates written in the ISO way."""
        counts, which = np.unique(np.round(self.origin + self.step * times, 6), return_inverse=True)
        if self.unit == "number":
            found: list[Label] = [int(n) if n.is_integer() else n for n in counts.tolist()]
        elif self.unit == "month":
            firsts = (pd.Timestamp((n - 1) // 12, (n - 1) % 12 + 1, 1) for n in map(round, counts))
            found = [str(d.replace(day=min(self.day, d.days_in_month)).date()) for d in firsts]
        else:
            dates = pd.to_datetime(
                np.rint(counts * (3600 if self.unit == "hour" else 86400)), unit="s"
            )
            found = [str(date if self.unit == "hour" else date.date()) for date in dates]
        return [found[code] for code in which]

    def _count(self, date: pd.Timestamp) -> float:
        # A day lasts one day, even if the clocks change in it.
        date = date if self.unit == "hour" else date.tz_localize(None)
        if self.unit != "month":
            return date.timestamp() / (3600 if self.unit == "hour" else 86400)
        past = date.day - min(self.day, date.days_in_month)
        return 12 * date.year + date.month + past / date.days_in_month

    def tidy(self, column: str, labels: Sequence[Label]) -> list[Label]:
        """Write dates in the ISO way. Numbers and periods stay as they are."""
        if self.unit == "number":
            return list(labels)
        return [
            label
            if _period(str(label)) is not None
            else str(date if self.unit == "hour" else date.date())
            for label, date in zip(labels, _dates(column, labels), strict=True)
        ]

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.step:.6g}"
        return f"{self.step:.6g} {self.unit}{'s' * (self.step != 1)}"


def _season(label: Label) -> int | None:
    """Give the year in which a season or a school year such as 2023/24 starts."""
    match = _SEASON.fullmatch(str(label))
    return int(match[1]) if match and int(match[3]) == (int(match[1]) + 1) % 100 else None


def _refuse_run_together(column: str, labels: Sequence[Label]) -> None:
    for form, advice in _RUN_TOGETHER.items():
        years = [match[1] for label in labels if (match := form.fullmatch(str(label)))]
        if len(years) == len(labels) > len(set(years)) > 1:
            raise DataError(
                f"Time column {column!r} holds numbers such as {labels[0]!r}, which look like a "
                f"year and a part of it. If they are {advice}. If they are plain numbers, count "
                "them from another origin."
            )


def _period(text: str) -> pd.Timestamp | None:
    """Give the start of a month, quarter or week, or a date that is written as one number."""
    with suppress(ValueError):
        if match := _COMPACT.fullmatch(text):
            return pd.Timestamp(int(match[1]), int(match[2]), int(match[3] or 1))
        for match in filter(None, (form.fullmatch(text) for form in _PERIODS)):
            part = {key: int(value) for key, value in match.groupdict().items()}
            if "week" in part:
                return pd.Timestamp(datetime.date.fromisocalendar(part["year"], part["week"], 1))
            month = part.get("month") or 3 * part["quarter"] - 2
            return pd.Timestamp(part["year"], month, part.get("day", 1))
    return None


def _dates(column: str, labels: Sequence[Label]) -> list[pd.Timestamp]:
    texts = [str(label) for label in labels]
    either = [match for text in texts if (match := _EITHER_WAY.fullmatch(text))]
    day_first, month_first = (any(int(match[i]) > 12 for match in either) for i in (1, 2))
    if day_first == month_first and (odd := [m.string for m in either if int(m[1]) != int(m[2])]):
        raise DataError(
            f"Time column {column!r} holds dates such as {odd[0]!r}, in which either the day or "
            "the month could come first. Write them as 2024-01-31."
        )
    dates = []
    for text in texts:
        date, iso = _period(text), text
        if match := _EITHER_WAY.fullmatch(text):
            iso = match.expand(r"\3-\2-\1\4" if day_first else r"\3-\1-\2\4")
        if date is None and _SURE.fullmatch(iso):
            with suppress(ValueError, OverflowError):
                date = pd.Timestamp(iso)
        if date is None:
            raise DataError(
                f"Time column {column!r} holds {text!r}. Its labels must all be numbers, or all be "
                "dates or periods such as 2024-01-31, 2024-01 or 2024Q1."
            )
        dates.append(date)
    return dates
