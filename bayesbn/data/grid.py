"""Finding the header and the rows in a grid of cells, from a text file or a workbook."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from bayesbn.data.sheet import Sheet, header_key
from bayesbn.display import counted
from bayesbn.errors import DataError, listing
from bayesbn.files import PathLike
from bayesbn.spec.labels import to_label

HEADER_SEARCH = 50
GUARDED = re.compile(r"'[=+\-@]")

type Grid = Sequence[Sequence[Any]]


def row_width(row: Sequence[Any]) -> int:
    """Count a row's cells, up to the last that holds anything."""
    return next((i + 1 for i in reversed(range(len(row))) if str(row[i]).strip()), 0)


def find_header(rows: Grid, wanted: Collection[str]) -> tuple[tuple[int, int], int]:
    """Return how well the best header row matches, and its position."""
    keys, top = {header_key(name) for name in wanted}, rows[:HEADER_SEARCH]
    widths = [row_width(row) for row in top]
    usual = max(Counter(filter(None, widths)).items(), key=lambda w: w[::-1], default=(0, 0))[0]
    scores = [
        (len(keys.intersection(header_key(unguard(str(cell))) for cell in row)), min(width, usual))
        for row, width in zip(top, widths, strict=True)
    ]
    best = max(scores, default=(0, 0))
    return best, scores.index(best) if scores else 0


def unguard(cell: str) -> str:
    """Drop the apostrophe that keeps a spreadsheet from taking text for a formula."""
    return cell[1:] if GUARDED.match(cell) else cell


def _repeats_header(header: Sequence[Any], body: Grid) -> bool:
    """Tell whether rows like the header are copies of it, and not data with such labels."""
    others = (zip(row, header, strict=False) for row in body if row != header)
    return header in body and not any(a == b != "" for pairs in others for a, b in pairs)


def from_grid(rows: Grid, lines: Sequence[int], top: int, path: PathLike, word: str) -> Sheet:
    """Make a sheet of the rows below the header, which is at position ``top``."""
    if not any(map(row_width, rows)):
        raise DataError(f"{path} is empty.")
    width = row_width(rows[top])
    header = [str(to_label(cell)) if not isinstance(cell, str) else cell for cell in rows[top]]
    kept: dict[int, Sequence[Any]] = {}
    body = rows[top + 1 :]
    repeats = _repeats_header(rows[top], body)
    skipped = Counter({"above the header": top})
    for row, line in zip(body, lines[top + 1 :], strict=True):
        if len(row) < max(width, 2) and not row_width(row):
            skipped["as empty"] += 1
        elif repeats and row == rows[top]:
            skipped["as a repeat of the header"] += 1
        elif len(row) < width or (len(row) > len(header) and row_width(row) > len(header)):
            raise DataError(
                f"{path}, {word} {line}, has {counted(len(row), 'field')} "
                f"where the header has {width}: "
                f"{listing(row, 4)}. Remove it if it is a note, keep the separators of empty "
                "cells, and put quotes around values that hold the separator."
            )
        else:
            kept[line] = row if len(row) <= len(header) else row[: len(header)]
    # A last column without a header is kept if it has cells.
    width = max(width, *(row_width(row) for row in kept.values() if len(row) > width), 0)
    cells = [r if len(r) == width else [*r, *[""] * width][:width] for r in kept.values()]
    frame = pd.DataFrame(cells, list(kept), header[:width], dtype=object)
    notes = [f"Skipped {n:,} {word}{'s' * (n > 1)} {why}." for why, n in skipped.items() if n]
    return Sheet(frame, word, typed=False, notes=notes)
