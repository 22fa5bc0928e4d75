"""Joining one table for each data set, so that each column means what it meant alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.data.column import Column
from bayesbn.data.sheet import Sheet, find_columns
from bayesbn.errors import DataError, listing
from bayesbn.spec.labels import Lookup, declared_states, to_number


def stack(sheets: Mapping[Any, Sheet], wanted: Sequence[str], group: str) -> Sheet:
    """Put sheets one below the other, with their keys in a group column."""
    labels, frames, notes = declared_states(group, sheets), [], []
    for label, sheet in zip(labels, sheets.values(), strict=True):
        if sheet.frame.empty:
            raise DataError(f"Data set {label!r} has no rows.")
        frame = _without_group(sheet, group, label)
        frame = frame.loc[:, ~frame.columns.duplicated(keep=False) | frame.columns.isin(wanted)]
        for name in frame.columns.intersection(wanted) if wanted else frame.columns:
            frame[name] = _plain_numbers(sheet, name)
        notes += [f"{label}: {note}" for note in sheet.notes]
        if absent := [name for name in wanted if name not in frame]:
            notes.append(f"{label}: no column for {', '.join(absent)}, so all missing there.")
        frames.append(frame.assign(**{group: [label] * len(frame)}))
    for name in wanted or dict.fromkeys(name for frame in frames for name in frame):
        _harmonise([frame for frame in frames if name in frame], name)
    flat = [frame.set_axis(frame.index.to_flat_index().astype(object)) for frame in frames]
    return Sheet(
        pd.concat(flat, keys=list(labels)),
        typed=all(sheet.typed for sheet in sheets.values()),
        coded=frozenset.intersection(*(sheet.coded for sheet in sheets.values())),
        notes=notes,
        groups=labels,
    )


def _without_group(sheet: Sheet, group: str, label: Any) -> pd.DataFrame:
    if (position := find_columns([group], sheet.frame.columns).get(group)) is None:
        return sheet.frame.copy()
    header = sheet.frame.columns[position]
    if len(found := Column(sheet, header).labels) > 1:
        raise DataError(
            f"Data set {label!r} has its own column {header!r} with several groups: "
            f"{listing(found)}. Join the tables into one, or remove that column."
        )
    return sheet.frame.drop(columns=header)


def _plain_numbers(sheet: Sheet, name: str) -> pd.Series:
    """Respell a file's numbers with decimal points, since the next file's marks may differ."""
    if sheet.typed:
        return sheet.frame[name]
    column = Column(sheet, name)
    cells = column.series.to_numpy(dtype=object, copy=True)
    for position, (label, number) in enumerate(zip(column.labels, column.numbers, strict=True)):
        if number != to_number(label):
            cells[column.codes == position] = str(number)
    return pd.Series(cells, column.series.index, dtype=object)


def _harmonise(frames: list[pd.DataFrame], name: str) -> None:
    """Give a column one dtype in all frames, where joining them would lose its meaning."""
    dtypes = [frame[name].dtype for frame in frames]
    if categoricals := [dtype for dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)]:
        fullest = max(categoricals, key=lambda dtype: (dtype.ordered, len(dtype.categories)))
        orders = [fullest.categories.get_indexer(d.categories) for d in categoricals if d.ordered]
        known = all(frame[name].dropna().isin(fullest.categories).all() for frame in frames)
        if known and all((np.diff(order, prepend=-1) > 0).all() for order in orders):
            for frame in frames:
                frame[name] = frame[name].astype(object).astype(fullest)
        elif fullest.ordered:
            raise DataError(
                f"The data sets disagree on the levels of {name!r}, or on their order. Give them "
                "all the same ordered categories, or make it text and declare its levels."
            )
    elif any(map(pd.api.types.is_bool_dtype, dtypes)):
        lookup = Lookup((False, True))
        for frame in (f for f in frames if not pd.api.types.is_bool_dtype(f[name].dtype)):
            codes = {cell: lookup.find(cell) for cell in frame[name].dropna().unique()}
            truths = {cell: bool(code) for cell, code in codes.items() if code is not None}
            frame[name] = frame[name].astype(object).map(lambda c, t=truths: t.get(c, c))
