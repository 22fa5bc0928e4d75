"""Telling dates, and numbers with units, from labels."""

import datetime
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.numbers import MOST_CODES
from bayesbn.spec.labels import Label

_SAMPLE = 500
_DATE_TYPES = (datetime.date, datetime.time, datetime.timedelta, pd.Period)
_DAY, _MONTH, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"(1[6-9]|2[01])\d\d"
_GAP = r"([-/.] ?|[_ ])"
_NTH = rf"{_DAY}(st|nd|rd|th|er|\.)?"
_NAME = (
    r"(jan(uary?|vier|eiro|uari)?|feb(ruary?|ruari|rero|braio)?|mar(ch|s|ts|zo|ço)?|apr(ile?)?|mayo?"
    r"|jun(e|i|io|ho)?|jul(y|i|io|ho)?|aug(usti?|ustus)?|sep(t|tember|ti?embre)?"
    r"|oct(ober|[ou]bre)?|nov(ember|i?embr[eo])?|dec(ember|embre)?)\.?"
)
_TIME = r"\d\d?:[0-5]\d(:[0-5]\d([.,]\d+)?)? ?([ap]\.?m\.?)? ?([a-z]{1,4})? ?([+-]\d\d:?(\d\d)?)?"
# After a date, the start of a time is enough, whatever zone or wording follows.
_THEN_TIME = r"(T|,? |[:_]| at | - )\d\d?([:.h_-]?[0-5]\d| ?[ap]\.?m\b).*"
_DAYS = [
    rf"{_YEAR}{_GAP}{_MONTH}{_GAP}{_DAY}\.?",
    rf"({_DAY}{_GAP}{_MONTH}|{_MONTH}{_GAP}{_DAY}){_GAP}{_YEAR}\.?",
    rf"{_DAY}\. ?{_MONTH}\.",
    rf"({_DAY}/{_MONTH}|{_MONTH}/{_DAY})/\d\d",
    rf"({_NTH}[-/ ]?(of )?{_NAME}|{_NAME}[-/ ]{_NTH})[-/, ]*(\d\d)?\d\d",
    rf"{_NTH} (de )?[^\W\d]{{3,10}}\.? (de )?{_YEAR}",
    rf"{_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}",
    rf"{_NAME} {_DAY} {_TIME} {_YEAR}",
    rf"{_YEAR}[年년] ?{_MONTH}[月월] ?{_DAY}[日일]",
    r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){1,2})?",
]
# These could as well be labels: seasons, versions, ratios.
_LIKE_DAYS = [
    rf"({_DAY}[-._ ]{_MONTH}|{_MONTH}[-._ ]{_DAY})[-._ ]\d\d|\d\d[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_DAY}/{_MONTH}|{_MONTH}/{_DAY}",
    rf"{_YEAR}[-/m]{_MONTH}|{_MONTH}[-/]{_YEAR}|{_YEAR}[- ]?(Q[1-4])|{_YEAR}-?W\d\d(-\d)?",
    rf"{_NAME}[-/ ](\d\d)?\d?\d|{_NTH}[-/ ]{_NAME}|{_YEAR}[-/ ]{_NAME}",
    _TIME,
]
# These are slow to compile, so `re` does that when a label with a digit first needs one.
_DATE, _MAYBE_DATE = (
    rf"(?i)([^\W\d]{{2,10}}\.?,? )??({'|'.join(forms)})({_THEN_TIME})?"
    for forms in (_DAYS, _DAYS + _LIKE_DAYS)
)
# Versions and ratios are not padded with zeros, as 01.02.24 and 01/03 are.
_PAIRS = re.compile(r"(\d\d)/(\d\d)|\d\d([-./_ ]\d\d){2}( .*)?")
_PADDED = re.compile(r"(?<![\d:])0\d")

_CURRENCY = (
    r"[A-Z]{0,2}[$£¥¢\u20a0-\u20bf%]|[Kk]r\.?|R[sp]\.?|RM|R(?= ?[\d, ]+\.\d\d$| )"
    r"|[A-Z]{3}(?= .*\.\d\d$)"
    r"|AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KES|KRW"
    r"|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_MEASUREMENT = re.compile(
    rf"[-+\u2212(]?(?P<before>{_CURRENCY})? ?[-+\u2212]?(?P<number>[.,]?\d([\d.,' ]*\d)?) ?"
    r"(?P<after>(?!(st|nd|rd|th)\b|[-_/]?\d|[-_\u2013])(\(\D|[^\d\s.,:+()]).{0,40}?)?\)?"
)


def holds_dates(values: Array, labels: Sequence[Label]) -> bool:
    """Tell whether most of a column's distinct values are dates or times, as objects or text."""
    values, sample = values[:_SAMPLE], labels[:_SAMPLE]
    if 2 * sum(isinstance(value, _DATE_TYPES) for value in values) > len(sample):
        return True
    pattern = _MAYBE_DATE if len(labels) > MOST_CODES or _padded_days(sample) else _DATE
    texts = (text for text in map(str, sample) if any(map(str.isdigit, text)))
    dates = sum(re.fullmatch(pattern, text) is not None for text in texts)
    # Some whole numbers read as 20240207 by chance, so it takes them all.
    numbers = all(str(label).isdigit() for label in sample)
    return dates > 2 and (dates == len(sample) if numbers else 2 * dates > len(sample))


def _padded_days(labels: Sequence[Label]) -> bool:
    cells = [match for label in labels if (match := _PAIRS.fullmatch(str(label)))]
    seasons = all(cell[1] and int(cell[2]) == (int(cell[1]) + 1) % 100 for cell in cells)
    return not seasons and any(_PADDED.search(cell.string) for cell in cells)


def with_unit(labels: Sequence[Label], n_cells: int) -> str | None:
    """Find a cell such as ``54.2%``, if the column is a measurement written that way."""
    sample = [str(label) for label in labels[:_SAMPLE]]
    cells = [m for m in map(_MEASUREMENT.fullmatch, sample) if m and (m["before"] or m["after"])]
    units = Counter((cell["before"], cell["after"]) for cell in cells)
    if len(units) > 1 and all(cell["number"].isdigit() for cell in cells):
        # One letter throughout is a unit, but 12A beside 12B is a code.
        letters = [unit for unit in units if re.fullmatch("[A-Za-f]", unit[1] or "")]
        for unit in (unit for unit in letters if units[unit] < 0.9 * len(cells)):
            del units[unit]
    if 2 * sum(count for _, count in units.most_common(2)) <= len(sample):
        return None
    # Labels such as doses are few and far apart, and each comes back many times.
    n = len(labels)
    varied = n > MOST_CODES or (n > 8 and 2 * n > n_cells) or (n > 4 and n >= 0.8 * n_cells)
    return cells[0].string if varied or _crowded([cell["number"] for cell in cells]) else None


def _crowded(numbers: Sequence[str]) -> bool:
    """Tell whether numbers lie about as close as their last digit allows, as readings do."""
    parts = [m for number in numbers if (m := re.fullmatch(r"(\d{0,9})[.,]?(\d{0,9})", number))]
    places = max((len(part[2]) for part in parts), default=0)
    steps = np.diff(np.unique([int(part[1] + part[2].ljust(places, "0")) for part in parts]))
    least, widest = (6, 3) if places else (10, 1)
    return len(steps) >= least and bool(np.median(steps) <= widest)
