"""Finding a network's columns in whatever the user passes as data."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.data.formats import read_file
from bayesbn.data.sheet import Sheet, find_columns
from bayesbn.data.stacking import stack
from bayesbn.errors import BayesBNError, DataError, suggestion
from bayesbn.files import PathLike

type Data = pd.DataFrame | PathLike | Mapping[Any, pd.DataFrame | PathLike]


def open_sheet(
    data: Data,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    group: str | Iterable[str] | None = None,
    nodes: Collection[str] = (),
    keep_blank: bool = False,
) -> Sheet:
    """Gather data in one sheet, in which the wanted columns bear the network's names.

    The keys of a dictionary of tables fill the first ``group`` column that no table has.
    ``nodes`` are all of the network's nodes, wanted or not. A file's rows that are blank
    throughout are skipped, unless ``keep_blank``.
    """
    wanted = [*required, *optional]
    if isinstance(data, Mapping) and data and all(map(_is_table, data.values())):
        groups = [group] if isinstance(group, str) else list(group or ())
        sheet = _open_several(data, wanted, groups, nodes)
    elif isinstance(data, pd.DataFrame):
        sheet = Sheet(data)
    elif isinstance(data, str | os.PathLike):
        sheet = read_file(data, wanted)
        if not keep_blank:
            skip_blank_rows(sheet)
    else:
        found = "no tables" if isinstance(data, Mapping) else f"a {type(data).__name__}"
        raise DataError(
            "The data must be a pandas DataFrame, the path of a file, or a dictionary with one "
            f"of these for each data set, but these are {found}."
        )
    _rename(sheet, required, wanted, nodes)
    return sheet


def _is_table(value: object) -> bool:
    return isinstance(value, pd.DataFrame | str | os.PathLike)


def _open_several(
    data: Mapping[Any, Data], wanted: Sequence[str], groups: list[str], nodes: Collection[str]
) -> Sheet:
    if not groups:
        raise DataError(
            "Several data sets need a network with a name for their labels, such as "
            "group='site'. Add pooling='complete' to treat them as one."
        )
    sheets, columns = {}, [name for name in wanted if [name] != groups]
    for label, table in data.items():
        try:
            sheets[label] = open_sheet(table, [], columns, nodes=[*nodes, *groups])
        except BayesBNError as error:
            raise type(error)(f"Data set {label!r}: {error}") from None
    absent = (name for name in groups if all(name not in own.frame for own in sheets.values()))
    keyed = next(absent, groups[0])
    return stack(sheets, [name for name in columns if name != keyed], keyed)


def _rename(
    sheet: Sheet, required: Collection[str], wanted: Sequence[str], nodes: Collection[str]
) -> None:
    levels = [n for n in sheet.frame.index.names if n in wanted and n not in sheet.frame.columns]
    frame = sheet.frame.assign(**{n: sheet.frame.index.get_level_values(n) for n in levels})
    headers, names = list(frame.columns), {*wanted, *nodes}
    for name, position in find_columns(wanted, frame.columns, names).items():
        if headers[position] == name or headers[position] not in names:
            if headers[position] in sheet.coded:
                sheet.coded |= {name}
                sheet.value_codes[name] = sheet.value_codes.get(headers[position], {})
            headers[position] = name
    strangers = [str(header) for header in headers if header not in names]
    for name in (name for name in wanted if name not in headers):
        if name in required:
            if name not in nodes and (both := [part for part in name.split("/") if part in nodes]):
                raise DataError(
                    f"The data have no column {name!r}, and {both[0]!r} is a node, so it cannot be "
                    "a grouping column too. Group by a copy of it under another name."
                )
            raise DataError(
                f"The data have no column {name!r}. {suggestion(name, strangers or headers)}"
                + " A node that is never observed must be declared latent." * (name in nodes)
            )
        # Taking a misspelt column as absent would give a wrong answer without a word.
        if close := get_close_matches(name, strangers, n=1, cutoff=0.85):
            raise DataError(
                f"The data have no column {name!r}, but have {close[0]!r}. Rename it if it is "
                "the same, or remove it if it is not."
            )
    sheet.headers = sheet.frame.columns
    sheet.frame = frame.set_axis(headers, axis="columns")


def skip_blank_rows(sheet: Sheet) -> None:
    """Drop the rows that are blank in every column, and note how many there were."""
    blank = np.arange(len(sheet.frame))
    for position in range(sheet.frame.shape[1]):
        cells = sheet.frame.iloc[blank, position]
        blank = blank[(cells.isna() | cells.astype(str).str.strip().eq("")).to_numpy()]
        if not len(blank):
            return
    sheet.kept = ~np.isin(np.arange(len(sheet.frame)), blank)
    sheet.frame = sheet.frame[sheet.kept]
    sheet.notes.append(f"Skipped {len(blank):,} empty row{'s' * (len(blank) > 1)}.")
