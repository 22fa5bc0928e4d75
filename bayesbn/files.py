"""Reading text, and writing files so that a failure never harms an earlier one."""

import gzip
import os
import secrets
import shutil
import signal
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesbn import limits
from bayesbn.deferred import ftfy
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
    try:
        text = ftfy.guess_bytes(raw)[0].removeprefix("\ufeff")
    except UnicodeError:
        raise FileError(f"{path} is damaged or cut short. Save it again, as UTF-8.") from None
    if "\0" in text:
        raise FileError(
            f"Cannot read {path} as text: it holds NUL bytes, as does a binary file or UTF-16 "
            "without a byte-order mark. Save it again, as UTF-8."
        )
    return text


def check_writable(path: PathLike) -> None:
    """Refuse an output path now, rather than after the work is done."""
    _with_scratch(path, lambda scratch, _: scratch.unlink())


def write_bytes(path: PathLike, content: bytes) -> None:
    """Write a file whole, or leave what was there untouched. A ``.gz`` file is compressed."""
    if Path(path).suffix.lower() == ".gz":
        content = gzip.compress(content, compresslevel=6, mtime=0)

    def write(scratch: Path, target: Path) -> None:
        if target.exists():
            shutil.copymode(target, scratch)
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)

    _with_scratch(path, write)


def _with_scratch(path: PathLike, use: Callable[[Path, Path], None]) -> None:
    """Make an empty file beside a target for ``use`` to move or remove; remove it if that fails.

    This is no context manager, since Ctrl-C could land between its entry and its block.
    """
    target = Path(path).expanduser().resolve()
    scratch = target.parent / f".{secrets.token_hex(6)}.part"
    with _removed_if_terminated(scratch):
        try:
            if target.is_dir():
                raise FileError(f"Cannot write {target}: it is a folder. Give a file name.")
            if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
                raise FileError(f"Cannot write {target}: it is read-only, or not an ordinary file.")
            scratch.touch(exist_ok=False)
            use(scratch, target)
        except OSError as error:
            raise FileError(f"Cannot write {target}: {error.strerror or error}.") from None
        finally:
            with suppress(OSError):
                scratch.unlink()


@contextmanager
def _removed_if_terminated(scratch: Path) -> Iterator[None]:
    """Remove a file on SIGTERM, which by default ends Python without any ``finally``."""

    def end(number: int, _: object) -> None:
        with suppress(OSError):
            scratch.unlink()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    try:
        signal.signal(signal.SIGTERM, end)
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
