"""Telling the columns that name or number the rows from those that describe them."""

import re

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, members_of
from bayesbn.data.column import MOST_CODES, Column
from bayesbn.data.sheet import Sheet
from bayesbn.errors import DataError
from bayesbn.spec.network import Network

# A label with fewer rows than this can point to a person.
FEW_ROWS = 5
# Past this many, states that were read from the data may be names.
MANY_STATES = 10
_LEAST_COUNTED, _LEAST_RECOUNTED = 10, 32
# Countries or diagnoses may be this many, and yet have only a few rows each.
_MOST_CATEGORIES = 50
_ID_HEADER = re.compile(r"(?i:(^|[\W_])(id|identifier))$|[a-z]I[dD]$")


def find_identifiers(network: Network, sheet: Sheet) -> list[str]:
    """List the nodes whose columns look like IDs, among those whose states are not declared."""
    frame = sheet.frame
    weights, parts = np.ones(len(frame)), [np.arange(len(frame))]
    if network.frequency is not None:
        weights = pd.to_numeric(frame[network.frequency], errors="coerce").fillna(1).to_numpy(float)
    if sheet.groups:
        # Data sets that came apart may each count their own rows.
        parts = members_of(pd.factorize(frame[str(sheet.keyed)])[0])
    columns = (
        Column(sheet, name, (), network.missing_codes(name))
        for name in network.names
        if network.family(name) in (None, "nominal") and network.states(name) is None
    )
    return [
        column.name
        for column in columns
        if _numbers_rows(column, parts) or _names_rows(column, weights, network.family(column.name))
    ]


def _numbers_rows(column: Column, parts: list[Array]) -> bool:
    """Tell whether a column holds serial numbers, or many whole numbers under a header like ID."""
    numbers = column.numbers
    if len(numbers) < _LEAST_COUNTED or any(n is None or n % 1 for n in numbers):
        return False
    if len(numbers) > MOST_CODES and _ID_HEADER.search(column.name):
        return True
    values = np.array([*numbers, np.nan], float)[column.codes]
    runs = [values[rows][~np.isnan(values[rows])] for rows in parts]
    steps = np.concatenate([np.diff(np.sort(run)) for run in runs])
    # Measurements that lay this close would often tie. Rows may have been dropped or repeated.
    close = 0.7 if len(steps) < 30 else 0.45
    if len(steps) and np.mean(steps == 1) >= close and np.mean(steps == 0) <= 0.05:
        return True
    counts = column.counts()
    # Days of the month and years come back too, once for each place.
    years = np.nanmin(values) >= 1800 and np.nanmax(values) <= 2100
    if len(numbers) < _LEAST_RECOUNTED or years or counts.max() >= FEW_ROWS or not len(steps):
        return False
    # A count that starts again, where a few tables were joined: still in order, or else complete.
    onward = np.concatenate([np.diff(run) for run in runs])
    in_order = np.mean(onward == 1) >= close and np.mean(onward > 0) >= 0.9
    return bool(in_order or (_even(counts) and np.sum(steps == 1) > 0.9 * np.sum(steps > 0)))


def _even(counts: Array) -> bool:
    """Tell whether nearly all labels have the same number of rows, as chance would not give."""
    return bool(np.mean(counts == np.median(counts)) >= 0.8)


def one_row_each(counts: Array) -> bool:
    """Tell whether nearly each row has a label of its own, given the labels' counts."""
    return len(counts) >= FEW_ROWS and bool(np.sum(counts == 1) >= 0.8 * counts.sum() > 0)


def _names_rows(column: Column, weights: Array, declared: str | None) -> bool:
    """Tell whether a column of labels has one for nearly each row, or for every few rows."""
    seen = column.codes >= 0
    counts = np.bincount(column.codes[seen], weights[seen])
    if len(counts) > MOST_CODES:
        rare = bool(counts[counts < FEW_ROWS].sum() > counts.sum() / 2)
        many = len(counts) > min(_MOST_CATEGORIES, counts.sum() / 2)
        named = _ID_HEADER.search(column.name) or "name" in column.name.casefold()
        rare &= bool(declared or many or named or _even(counts))
    else:
        rare = one_row_each(counts)
    try:
        return rare and (declared or column.family()) == "nominal"
    except DataError:
        # Dates and the like, which get their own message when the column is read.
        return False
