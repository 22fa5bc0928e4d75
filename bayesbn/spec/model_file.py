"""Model files: TOML with the arguments of `Network`. ``docs/files.md`` describes them."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import tomli_w

from bayesbn.errors import FileError
from bayesbn.files import PathLike, decode, read_bytes, write_bytes
from bayesbn.spec.relations import Relation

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
        "levels": "declared",
        "many_parents": 0,
        "cutpoint_span": 6.0,
        "auto_sd": 3.0,
        "priors": {"nominal": _LOGIT_1, "ordinal": _LOGIT_1, "gaussian": _GAUSSIAN_1},
    },
}


def from_format_1(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Spell out the defaults that a network of format 1 was written under."""
    settings = {**_UNSAID_1, **settings}
    if isinstance(group := settings.get("group"), str) and "/" in group:
        settings["group"] = {group: {"within": False}}
    return settings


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
    settings = from_format_1(settings) if version == 1 else settings
    for _, table, key in _relations(settings):
        if isinstance(table[key], str):
            table[key] = Path(path).expanduser().parent / Path(table[key]).expanduser()
    return settings


def write_settings(path: PathLike, settings: dict[str, Any]) -> None:
    """Write a file. It holds no IDs, so a matrix or a map that has no file gets one beside it."""
    target = Path(path).expanduser().absolute()
    for column, table, key in _relations(settings):
        relation: Relation = table[key]
        source = relation.path
        if source is None:
            source = target.with_name(f"{target.stem}.{quote(column, safe='')}.{key}.csv")
            write_bytes(source, relation.to_frame().to_csv(index=False).encode())
        # On Windows, no relative path leads to another drive.
        with suppress(ValueError):
            source = Path(os.path.relpath(source.resolve(), target.parent.resolve()))
        table[key] = source.as_posix()
    write_bytes(path, tomli_w.dumps({"format": FORMAT, **settings}).encode())


def _relations(settings: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield the column, the table and the key of each covariance or map."""
    groups = settings.get("group")
    for column, table in groups.items() if isinstance(groups, dict) else ():
        for key in ("covariance", "neighbours"):
            if isinstance(table, dict) and key in table:
                yield column, table, key
