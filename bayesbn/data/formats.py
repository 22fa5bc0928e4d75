"""Reading the file formats that people keep tables in."""

import io
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from bayesbn.data.delimited import read_delimited
from bayesbn.data.labelled import read_labelled
from bayesbn.data.sheet import Sheet
from bayesbn.errors import BayesBNError, FileError
from bayesbn.files import PathLike, decode, read_bytes


def read_file(path: PathLike, wanted: Collection[str]) -> Sheet:
    """Read a table, finding its header by the column names that are wanted."""
    raw, suffix = read_bytes(path), Path(path).suffix.lower()
    try:
        if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            from bayesbn.data.workbook import read_workbook

            return read_workbook(raw, path, wanted)
        if suffix in (".parquet", ".pq"):
            return Sheet(_read_parquet(raw))
        if suffix in (".dta", ".sav", ".zsav"):
            return read_labelled(path, suffix)
    except BayesBNError:
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise FileError(f"Cannot read {path} as a {suffix} file: {error}") from None
    return read_delimited(decode(raw, path), path, wanted)


def _read_parquet(raw: bytes) -> pd.DataFrame:
    import pyarrow.parquet as pq

    columns = (pq.read_schema(io.BytesIO(raw)).pandas_metadata or {}).get("columns", [])
    # pandas cannot read back its own name for the dtype of an Arrow dictionary.
    arrow = any(str(column["numpy_type"]).startswith("dictionary<") for column in columns)
    return pd.read_parquet(io.BytesIO(raw), to_pandas_kwargs={"ignore_metadata": arrow})
