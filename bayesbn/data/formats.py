"""Reading the file formats that people keep tables in."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from bayesbn.data.column import MOST_CODES
from bayesbn.data.sheet import Sheet, header_key
from bayesbn.errors import BayesBNError, DataError, FileError, listing
from bayesbn.files import PathLike, decode, read_bytes
from bayesbn.spec.labels import to_label

_DELIMITERS = ",;\t|"
_HEADER_SEARCH = 50
_GUARDED = re.compile(r"'[=+\-@]")

type Grid = Sequence[Sequence[Any]]


def read_file(path: PathLike, wanted: Collection[str]) -> Sheet:
    """Read a table, finding its header by the column names that are wanted."""
    raw, suffix = read_bytes(path), Path(path).suffix.lower()
    try:
        if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            return _read_workbook(raw, path, wanted)
        if suffix in (".parquet", ".pq"):
            return Sheet(pd.read_parquet(io.BytesIO(raw)))
        if suffix in (".dta", ".sav", ".zsav"):
            return _read_labelled(path, suffix)
    except BayesBNError:
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise FileError(f"Cannot read {path} as a {suffix} file: {error}") from None
    try:
        return _read_text(decode(raw, path), path, wanted)
    except csv.Error as error:
        raise FileError(f"Cannot read {path} as a table: {error}. Check its quotes.") from None


def _width(row: Sequence[Any]) -> int:
    return next((i + 1 for i in reversed(range(len(row))) if str(row[i]).strip()), 0)


def _find_header(rows: Grid, wanted: Collection[str]) -> tuple[tuple[int, int], int]:
    """Return how well the best header row matches, and its position."""
    keys, top = {header_key(name) for name in wanted}, rows[:_HEADER_SEARCH]
    widths = [_width(row) for row in top]
    usual = max(Counter(filter(None, widths)).items(), key=lambda w: w[::-1], default=(0, 0))[0]
    scores = [
        (len(keys.intersection(header_key(_unguard(str(cell))) for cell in row)), min(width, usual))
        for row, width in zip(top, widths, strict=True)
    ]
    best = max(scores, default=(0, 0))
    return best, scores.index(best) if scores else 0


def _read_text(text: str, path: PathLike, wanted: Collection[str]) -> Sheet:
    def reader(delimiter: str, strict: bool = False) -> Any:
        stream = io.StringIO(text.rstrip("\x1a"), newline="")
        return csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)

    found = {d: _find_header(list(islice(reader(d), _HEADER_SEARCH)), wanted) for d in _DELIMITERS}
    delimiter = max(found, key=lambda d: found[d][0])
    rows, lines, parser, start = [], [], reader(delimiter), 1
    for row in parser:
        if parser.line_num > start and any(field.count(delimiter) >= len(row) for field in row):
            # A field that runs over lines may be a quote left open, which swallows rows.
            list(reader(delimiter, strict=True))
        rows.append(row)
        lines.append(start)
        start = parser.line_num + 1
    sheet = _from_grid(rows, lines, found[delimiter][1], path, "line")
    sheet.delimiter = delimiter
    if _GUARDED.search(text):
        sheet.frame = sheet.frame.map(_unguard).rename(columns=_unguard)
    return sheet


def _unguard(cell: str) -> str:
    """Drop the apostrophe that keeps a spreadsheet from taking text for a formula."""
    return cell[1:] if _GUARDED.match(cell) else cell


def _read_workbook(raw: bytes, path: PathLike, wanted: Collection[str]) -> Sheet:
    book = pd.read_excel(
        io.BytesIO(raw), None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    grids = {name: page.to_numpy().tolist() for name, page in book.items() if page.size}
    found = {name: _find_header(grid, wanted) for name, grid in grids.items()}
    most = max((score[0] for score, _ in found.values()), default=0)
    best = [name for name, (score, _) in found.items() if score[0] == most]
    if len(best) > 1 and (most or not wanted):
        raise DataError(
            f"{path} has several sheets that could hold the data: {listing(best)}. Save one alone, "
            "or in Python pass pandas.read_excel(path, sheet_name=None) to use each as a data set."
        )
    grid, header = (grids[best[0]], found[best[0]][1]) if best else ([], 0)
    return _from_grid(grid, range(1, len(grid) + 1), header, path, "row")


def _repeats_header(header: Sequence[Any], body: Grid) -> bool:
    """Tell whether rows like the header are copies of it, and not data with such labels."""
    others = (zip(row, header, strict=False) for row in body if row != header)
    return header in body and not any(a == b != "" for pairs in others for a, b in pairs)


def _from_grid(rows: Grid, lines: Sequence[int], top: int, path: PathLike, word: str) -> Sheet:
    if not any(map(_width, rows)):
        raise DataError(f"{path} is empty.")
    width = _width(rows[top])
    header = [str(to_label(cell)) if not isinstance(cell, str) else cell for cell in rows[top]]
    kept: dict[int, Sequence[Any]] = {}
    body = rows[top + 1 :]
    repeats = _repeats_header(rows[top], body)
    skipped = Counter({"above the header": top})
    for row, line in zip(body, lines[top + 1 :], strict=True):
        if len(row) < max(width, 2) and not _width(row):
            skipped["as empty"] += 1
        elif repeats and row == rows[top]:
            skipped["as a repeat of the header"] += 1
        elif len(row) < width or (len(row) > len(header) and _width(row) > len(header)):
            raise DataError(
                f"{path}, {word} {line}, has {len(row)} fields where the header has {width}: "
                f"{listing(row, 4)}. Remove it if it is a note, keep the separators of empty "
                "cells, and put quotes around values that hold the separator."
            )
        else:
            kept[line] = row[: len(header)]
    # A last column without a header is kept if it has cells.
    width = max(width, *(_width(row) for row in kept.values() if len(row) > width), 0)
    cells = [[*row[:width], *[""] * (width - len(row))] for row in kept.values()]
    frame = pd.DataFrame(cells, list(kept), header[:width], dtype=object)
    notes = [f"Skipped {n:,} {word}{'s' * (n > 1)} {why}." for why, n in skipped.items() if n]
    return Sheet(frame, word, typed=False, notes=notes)


def _read_labelled(path: PathLike, suffix: str) -> Sheet:
    import pyreadstat

    read = pyreadstat.read_dta if suffix == ".dta" else pyreadstat.read_sav
    source = str(Path(path).expanduser())
    frame, meta = read(source)
    missing = read(source, metadataonly=True, user_missing=True)[1].missing_ranges
    for name, labels in meta.variable_value_labels.items():
        present = set(frame[name].dropna())
        unlabelled = [code for code in present - labels.keys() if not isinstance(code, str)]
        if (
            len(unlabelled) > MOST_CODES
            or any(code % 1 for code in unlabelled)
            or not present & labels.keys()
        ):
            # A measurement, with labels only for codes such as "refused".
            frame[name] = frame[name].map(lambda code, labels=labels: labels.get(code, code))
            continue
        # Labels of codes that stand for "missing" are not states.
        codes = present | {
            code
            for code in labels
            if isinstance(code, str) == pd.api.types.is_string_dtype(frame[name])
            and not any(span["lo"] <= code <= span["hi"] for span in missing.get(name, []))
        }
        text = {code: labels.get(code, to_label(code)) for code in sorted(codes)}
        frame[name] = pd.Categorical(
            frame[name].map(text),
            categories=list(dict.fromkeys(text.values())),
            ordered=meta.variable_measure.get(name) == "ordinal",
        )
    frame.index += 1
    return Sheet(frame, coded=frozenset(meta.variable_value_labels))
