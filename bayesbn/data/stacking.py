"""Joining one table for each data set, so that each column means what it meant alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.data.column import Column
from bayesbn.data.numbers import joined_codes
from bayesbn.data.sheet import Sheet, find_columns, from_arrow
from bayesbn.errors import DataError, listing
from bayesbn.spec.labels import Label, Lookup, declared_states, to_number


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
        value_codes=_value_codes(sheets.values()),
        notes=notes,
        groups=labels,
        keyed=group,
    )


def _value_codes(sheets: Iterable[Sheet]) -> dict[str, dict[Label, Label]]:
    """Join the sheets' value labels. One that they give different codes has none."""
    found: dict[tuple[str, Label], set[Label]] = defaultdict(set)
    for sheet in sheets:
        for name, codes in sheet.value_codes.items():
            for label, code in codes.items():
                found[name, label].add(code)
    joined: dict[str, dict[Label, Label]] = defaultdict(dict)
    for (name, label), (code, *others) in found.items():
        if not others:
            joined[name][label] = code
    return dict(joined)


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
        return from_arrow(sheet.frame[name])
    column = Column(sheet, name)
    if joined_codes(column.labels, sheet.delimiter == ";"):
        return column.series
    pairs = zip(column.labels, column.numbers, strict=True)
    plain = np.array([*("" if n == to_number(label) else str(n) for label, n in pairs), ""], object)
    cells = np.where((plain != "")[column.codes], plain[column.codes], column.series.to_numpy())
    return pd.Series(cells, column.series.index, dtype=object)


def _harmonise(frames: list[pd.DataFrame], name: str) -> None:
    """Give a column one dtype in all frames, where joining them would lose its meaning."""
    dtypes = [frame[name].dtype for frame in frames]
    if len(set(map(str, dtypes))) > 1:
        # Widening a single-precision 0.1 would make it 0.10000000149.
        for frame in frames:
            if frame[name].dtype.kind == "f" and getattr(frame[name].dtype, "itemsize", 8) < 8:
                narrow = frame[name].to_numpy(np.float32, na_value=np.nan)
                frame[name] = narrow.astype(str).astype(float)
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
