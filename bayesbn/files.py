"""Reading text, and writing files so that a failure never harms an earlier one."""

import gzip
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from bayesbn import limits
from bayesbn.errors import FileError, LimitError

type PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike) -> bytes:
    """Read a whole file, unpacking it if its name ends in ``.gz``."""
    source = Path(path).expanduser()
    try:
        if source.suffix.lower() != ".gz":
            return source.read_bytes()
        with gzip.open(source) as file:
            raw = file.read(limits.UNPACKED_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}.") from None
    if len(raw) > limits.UNPACKED_BYTES:
        raise LimitError(f"{path} unpacks to more than {limits.UNPACKED_BYTES:,} bytes.")
    return raw


def decode(raw: bytes, path: PathLike) -> str:
    """Turn a file's bytes into text."""
    match = charset_normalizer.from_bytes(
        raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if match is None:
        raise FileError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)


def _scratch_beside(target: Path) -> Path:
    scratch = target.parent / f".{secrets.token_hex(6)}.part"
    try:
        if target.is_dir():
            raise FileError(f"Cannot write {target}: it is a folder. Give a file name.")
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise FileError(f"Cannot write {target}: it is read-only, or not an ordinary file.")
        scratch.touch(exist_ok=False)
    except OSError as error:
        raise FileError(f"Cannot write {target}: {error.strerror}.") from None
    return scratch


def check_writable(path: PathLike) -> None:
    """Refuse an output path now, rather than after the work is done."""
    _scratch_beside(Path(path).expanduser().resolve()).unlink()


def write_bytes(path: PathLike, content: bytes) -> None:
    """Write a file whole, or leave what was there untouched. A ``.gz`` file is compressed."""
    if Path(path).suffix.lower() == ".gz":
        content = gzip.compress(content, compresslevel=6, mtime=0)
    with _replacing(Path(path).expanduser().resolve()) as scratch, scratch.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    scratch = _scratch_beside(target)
    try:
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise FileError(f"Cannot write {target}: {error.strerror or error}.") from None
    finally:
        scratch.unlink(missing_ok=True)
