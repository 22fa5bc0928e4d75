"""Finding a network's columns in whatever the user passes as data."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.data.formats import read_file
from bayesbn.data.sheet import Sheet, find_column
from bayesbn.errors import DataError, suggestion
from bayesbn.files import PathLike

type Data = pd.DataFrame | PathLike | Mapping[Any, pd.DataFrame | PathLike]


def open_sheet(
    data: Data,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    group: str | None = None,
    keep_blank: bool = False,
) -> Sheet:
    """Gather data in one sheet, in which the wanted columns bear the network's names.

    Rows that are blank throughout are skipped in files, unless ``keep_blank``, and wherever
    a group is required, since they have none.
    """
    if isinstance(data, Mapping) and all(map(_is_table, data.values())):
        return _stack(data, required, optional, group)
    wanted = [*required, *optional]
    if isinstance(data, pd.DataFrame):
        sheet, keep_blank = Sheet(data), True
    elif isinstance(data, str | os.PathLike):
        sheet = read_file(data, wanted)
    else:
        raise DataError(
            "The data must be a pandas DataFrame, the path of a file, or a dictionary with one "
            f"of these for each data set, not a {type(data).__name__}."
        )
    _rename(sheet, required, wanted)
    if not keep_blank or group in required:
        skip_blank_rows(sheet)
    return sheet


def _is_table(value: object) -> bool:
    return isinstance(value, pd.DataFrame | str | os.PathLike)


def _rename(sheet: Sheet, required: Collection[str], wanted: Sequence[str]) -> None:
    levels = [n for n in sheet.frame.index.names if n in wanted and n not in sheet.frame.columns]
    frame = sheet.frame.assign(**{n: sheet.frame.index.get_level_values(n) for n in levels})
    headers, names = list(frame.columns), set(wanted)
    for name in wanted:
        position = find_column(name, frame.columns, names)
        if position is not None and headers[position] not in names - {name}:
            if headers[position] in sheet.coded:
                sheet.coded |= {name}
            headers[position] = name
        elif name in required:
            raise DataError(
                f"The data have no column {name!r}. "
                f"{suggestion(name, [h for h in headers if h not in names] or headers)} "
                "A node that is never observed must be declared latent."
            )
    sheet.headers = sheet.frame.columns
    sheet.frame = frame.set_axis(headers, axis="columns")


def skip_blank_rows(sheet: Sheet) -> None:
    """Drop the rows that are blank in every column, and note how many there were."""
    blank = np.arange(len(sheet.frame))
    for position in range(sheet.frame.shape[1]):
        cells = sheet.frame.iloc[blank, position]
        blank = blank[(cells.isna() | (cells.astype(str).str.strip() == "")).to_numpy()]
        if not len(blank):
            return
    sheet.frame = sheet.frame.iloc[np.setdiff1d(np.arange(len(sheet.frame)), blank)]
    sheet.notes.append(f"Skipped {len(blank):,} empty row{'s' * (len(blank) > 1)}.")


def _stack(
    data: Mapping[Any, Data], required: Sequence[str], optional: Sequence[str], group: str | None
) -> Sheet:
    if group is None or not data:
        raise DataError(
            "Several data sets need at least one table, and a network with a name for their "
            "labels, such as group='site'. Add pooling='complete' to treat them as one."
        )
    wanted = [name for name in (*required, *optional) if name != group]
    sheets = {label: open_sheet(table, [], wanted) for label, table in data.items()}
    notes = [f"{label}: {note}" for label, sheet in sheets.items() for note in sheet.notes]
    parts = []
    for label, sheet in sheets.items():
        if sheet.frame.empty:
            raise DataError(f"Data set {label!r} has no rows.")
        frame = sheet.frame
        frame = frame[[name for name in wanted if name in frame]] if required else frame
        if absent := [name for name in required if name != group and name not in frame]:
            notes.append(f"{label}: no column for {', '.join(absent)}, so all missing there.")
        parts.append(frame.assign(**{group: [label] * len(frame)}))
    stacked = replace(
        next(iter(sheets.values())),
        frame=pd.concat(parts, keys=list(sheets)),
        typed=all(sheet.typed for sheet in sheets.values()),
        notes=notes,
        headers=None,
    )
    for name in stacked.frame.columns:
        kinds = [part[name].dtype for part in parts if name in part]
        if isinstance(kinds[0], pd.CategoricalDtype) and all(kind == kinds[0] for kind in kinds):
            stacked.frame[name] = stacked.frame[name].astype(kinds[0])
    for name in required:
        if name not in stacked.frame:
            headers = {h: None for sheet in sheets.values() for h in sheet.frame.columns}
            raise DataError(f"No data set has a column {name!r}. {suggestion(name, headers)}")
    return stacked
