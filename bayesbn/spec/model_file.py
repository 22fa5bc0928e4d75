"""Model files: TOML with the arguments of `Network`. ``docs/files.md`` describes them."""

import tomllib
from collections.abc import Mapping
from typing import Any

import tomli_w

from bayesbn.errors import FileError
from bayesbn.files import PathLike, decode, read_bytes, write_bytes

FORMAT = 2

# What format 1 left unsaid. These never change, whatever becomes of today's defaults.
_SHARED_1 = {"slopes": "Normal(0, 2.5)", "group_sd": "HalfNormal(1)", "correlation": "LKJ(2)"}
_LOGIT_1 = _SHARED_1 | {
    "intercept": "Normal(0, 3)",
    "effects": "Normal(0, 4)",
    "interactions": "Normal(0, 6)",
}
_GAUSSIAN_1 = _SHARED_1 | {
    **dict.fromkeys(["intercept", "effects", "interactions"], "Normal(0, 2.5)"),
    "sigma": "LogNormal(-0.5, 1)",
}
_UNSAID_1 = {
    "interactions": 1,
    "pooling": "partial",
    "random": "slopes",
    "defaults": {
        "continuous": "gaussian",
        "undeclared": "continuous",
        "many_parents": 0,
        "cutpoint_span": 6.0,
        "auto_sd": 3.0,
        "priors": {"nominal": _LOGIT_1, "ordinal": _LOGIT_1, "gaussian": _GAUSSIAN_1},
    },
}


def from_format_1(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Spell out the defaults that a network of format 1 was written under."""
    return {**_UNSAID_1, **settings}


def read_settings(path: PathLike) -> dict[str, Any]:
    """Read a file's settings. One that names no format takes today's defaults."""
    text = decode(read_bytes(path), path)
    try:
        settings = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FileError(f"{path} is not a valid TOML model file: {error}.") from None
    if (version := settings.pop("format", FORMAT)) not in (1, FORMAT):
        newer = isinstance(version, int) and version > FORMAT
        advice = "Upgrade bayesbn to read it" if newer else f"Write format = {FORMAT}"
        raise FileError(f"{path} has model format {version!r}. {advice}.")
    return from_format_1(settings) if version == 1 else settings


def write_settings(path: PathLike, settings: Mapping[str, Any]) -> None:
    """Write a file."""
    write_bytes(path, tomli_w.dumps({"format": FORMAT, **settings}).encode())
