"""Writing result tables."""

import re
import sys
from pathlib import Path

import pandas as pd

from bayesbn.errors import FileError
from bayesbn.files import check_writable, write_bytes
from bayesbn.spec.labels import to_number

_SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"\s*[=+\-@].*\w", re.DOTALL)


def check_table_path(path: Path | None) -> None:
    """Refuse a path that `write_table` could not write."""
    if path is not None:
        if path.suffix.lower() not in (*_SEPARATORS, ".parquet"):
            raise FileError(f"Cannot write {path}: tables are written as .csv, .tsv or .parquet.")
        check_writable(path)


def _guard(cell: object) -> object:
    """Keep a spreadsheet from running text as a formula. Our reader drops the apostrophe."""
    if isinstance(cell, str) and _FORMULA.match(cell) and to_number(cell.replace(",", "")) is None:
        return f"'{cell}"
    return cell


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """Write a table without its index, as CSV on standard output if there is no path."""
    table = table.rename(columns=str)
    if path is not None and path.suffix.lower() == ".parquet":
        table.columns = [
            f"{name}.{i}" if taken else name
            for i, (name, taken) in enumerate(zip(table, table.columns.duplicated(), strict=True))
        ]
        # Parquet holds one type in a column, so labels of several types become text.
        mixed = [
            name
            for name in table
            if "mixed" in pd.api.types.infer_dtype(table[name].astype(object))
        ]
        write_bytes(path, table.astype(dict.fromkeys(mixed, "str")).to_parquet(index=False))
        return
    separator = _SEPARATORS[path.suffix.lower()] if path is not None else ","
    guarded = table.astype(object).map(_guard).rename(columns=_guard)
    text = guarded.to_csv(sep=separator, index=False, lineterminator="\n")
    if path is None:
        sys.stdout.buffer.write(text.encode())
    else:
        write_bytes(path, text.encode())
