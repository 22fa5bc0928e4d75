"""Noticing lines at the head or foot of a table that describe it: a second header, or a note."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from bayesbn.arrays import members_of
from bayesbn.data.markers import is_marker
from bayesbn.data.sheet import Sheet, from_arrow
from bayesbn.errors import DataError, listing
from bayesbn.spec.labels import Label, Lookup, to_label
from bayesbn.spec.network import Network

# How many lines at each end may be descriptions, and how many others they are judged by.
_LINES, _LEAST_ROWS, _MOST_ROWS = 4, 10, 300
_MOST_COLUMNS = 30
# In a table this short, not even wording stands out.
_TOO_SHORT = 5
_NUMBER = re.compile(r"[-+\u2212]?[\d.,' ]*\d([eE][-+]?\d+)?")
_WORDING = re.compile(r"\{.*\}|\[[^\d]*\]|\([^\d]*\)|.*\w.*[?:]|\w+: .+")
# What exports write under a header.
_TYPE = re.compile(
    r"(open-ended )?response|string|str|text|char(acter)?|factor|categor(y|ical)|nominal|ordinal"
    r"|discrete|continuous|numeric|number|integer|int|float|double|bool(ean)?|logical|object",
    re.I,
)
# What people answer, however seldom.
_ANSWER = re.compile(
    r"(other|maybe|perhaps|unsure|uncertain|undecided|unknown|neutral|neither|both|none|not|no|yes"
    r"|never|rarely|seldom|sometimes|often|always|very|somewhat|strongly|refused|declined|i"
    r"|it depends|(would )?(prefer|rather) not"
    r"|(do not|don.?t|can.?t|cannot) (know|say|remember))\b[^?]*",
    re.I,
)


def refuse_descriptions(sheet: Sheet, network: Network) -> None:
    """Refuse a first or last row that has nothing in common with the rows of its data set."""
    frame = sheet.frame
    wanted = frame.columns.isin([*network.names, *network.groups, network.frequency])
    if sheet.groups:
        wanted &= frame.columns != sheet.keyed
    others = np.flatnonzero(~wanted & ~frame.columns.isin(list(network.groups)))[:_MOST_COLUMNS]
    columns = [*np.flatnonzero(wanted), *others]
    source = pd.factorize(frame[str(sheet.keyed)])[0] if sheet.groups else np.zeros(len(frame), int)
    for rows in members_of(source):
        if len(rows) <= _TOO_SHORT:
            continue
        for ordered, head in ((rows, True), (rows[::-1], False)):
            if cells := _description(frame, ordered, columns, network, head):
                what = "describes the columns, as a second header does" if head else "is a note"
                raise DataError(
                    f"It looks as if {sheet.name_rows([ordered[0]])} {what}: it holds "
                    f"{listing(cells, 3)}, unlike any other. Remove it and any more like it or, if "
                    "it is data, declare the states."
                )


def _description(
    frame: pd.DataFrame, rows: np.ndarray, columns: list[int], network: Network, head: bool
) -> list[Label]:
    """Give the cells of the first of the rows, if they stand out from their columns."""
    # The rows just inside, and a spread of the rest, since the table may be sorted.
    inner = rows[min(_LINES, len(rows) // 3) :]
    sample = np.union1d(inner[:_MOST_ROWS], inner[:: len(inner) // _MOST_ROWS + 1])
    forms = (_WORDING, _TYPE) if head else (_WORDING,)
    line = _labels(frame.iloc[rows[0]].iloc[columns])
    most_marked = sum(any(form.fullmatch(str(cell)) for form in forms) for cell in line)
    lone: list[Label] = []
    marked = ordinary = 0
    wordy = in_node = ordinary_node = unjudged = blank = False
    for position in columns:
        name, series = frame.columns[position], from_arrow(frame.iloc[:, position])
        node = name in network.parents or name in network.groups
        if not (first := _labels(series.iloc[rows[:1]])):
            blank = True
            continue
        cell = str(first[0])
        declared = [*(network.states(name) or ()), *(network.missing_codes(name) or ())]
        if Lookup(declared).find(cell) is not None:
            return []
        # A small group's rows may share labels that no other row has.
        own = name in network.groups and series.iloc[rows].duplicated(keep=False).iloc[0]
        if own and cell != name and not any(form.fullmatch(cell) for form in forms):
            return []
        rest = Counter(str(label).casefold() for label in _labels(series.iloc[sample]))
        # An index or a constant may have been added to every line, whatever it holds.
        if rest.keys() == {cell.casefold()} or _counts_on(series.iloc[rows[:_LEAST_ROWS]]):
            continue
        if (
            not isinstance(first[0], str)
            or _NUMBER.fullmatch(cell)
            or series.dtype == "category"
            or cell.casefold() in rest
            or series.iloc[rows].astype(str).eq(str(series.iloc[rows[0]])).sum() > _LINES
        ):
            if most_marked < 2:
                return []
            ordinary, ordinary_node = ordinary + 1, ordinary_node or node
            continue
        numeric = bool(rest) and all(map(_NUMBER.fullmatch, rest))
        telling = any(form.fullmatch(cell) and not any(map(form.fullmatch, rest)) for form in forms)
        singles = sum(n == 1 for n in rest.values())
        free = not rest or (2 if telling else 20) * singles > rest.total()
        if not numeric and (free or _ANSWER.fullmatch(cell)):
            unjudged = True  # Names, remarks or a rare answer.
            continue
        lone.append(cell)
        in_node |= node
        marked += telling
        wordy |= numeric or (len(cell) > 2 * max(map(len, rest)) and cell.count(" ") > 1)
    if ordinary:
        found = marked > 1 and (marked > ordinary or not ordinary_node)
    else:
        # One rare answer, even if it is given to several questions, is no description.
        several = len(set(lone)) > 1 and (head or wordy)
        alone = len(lone) == 1 and wordy and blank and not unjudged
        worded = marked > 1 or (marked > 0 and not any(_TYPE.fullmatch(str(c)) for c in lone))
        found = worded or (len(inner) >= _LEAST_ROWS and (several or alone))
    return lone if in_node and found else []


def _counts_on(cells: pd.Series) -> bool:
    steps = pd.to_numeric(cells.astype(str), errors="coerce").astype(float).diff().iloc[1:]
    return bool(steps.eq(1).all() or steps.eq(-1).all())


def _labels(cells: pd.Series) -> list[Label]:
    return [label for label in map(to_label, cells.dropna()) if not is_marker(label)]
