"""Telling the formats apart."""

import re
from pathlib import Path

from bayesbn.files import PathLike, read_bytes

_SUFFIXES = {
    ".bif": "BIF",
    ".xml": "XMLBIF",
    ".xmlbif": "XMLBIF",
    ".bifxml": "XMLBIF",
    ".xdsl": "XDSL",
    ".net": "NET",
    ".hugin": "NET",
    ".oobn": "NET",
    ".dne": "DNE",
    ".dnet": "DNE",
    ".neta": "NETA",
}
_NETCDF = b"\x89HDF"
# What follows any byte-order mark and comments. XMLBIF and XDSL differ in their root element.
_OPENING = re.compile(
    rb"(?:[\s\x80-\xff]|(?:%|//)[^\r\n]*|/\*.*?\*/)*+(?:(?P<XML><)|(?P<DNE>bnet\s)"
    rb"|(?P<BIF>(?:network|variable|probability)[\s({\"])"
    rb"|(?P<NET>(?:net|class|node|discrete|continuous|decision|utility|potential)[\s({%]))",
    re.DOTALL | re.IGNORECASE,
)


def format_by_name(path: PathLike) -> str | None:
    """Give the format that a file's suffix stands for, looking past ``.gz``."""
    return _SUFFIXES.get(Path(Path(path).name.lower().removesuffix(".gz")).suffix)


def format_of(raw: bytes, path: PathLike) -> str | None:
    """Give a file's format by its opening or, failing that, by its name. A saved fit has none."""
    if raw.startswith(_NETCDF):
        return None
    # The openings are ASCII, which UTF-16 pads with zeros.
    opening = _OPENING.match(raw[:1_000_000].replace(b"\0", b""))
    return opening.lastgroup if opening else format_by_name(path)


def is_network_file(path: PathLike) -> bool:
    """Tell whether a file is one for `read_network`, rather than a saved fit."""
    return format_of(read_bytes(path), path) is not None
