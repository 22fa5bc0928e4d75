"""The fit file: NetCDF with one JSON attribute and no code. ``docs/files.md`` describes it."""

import io
import json
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn.data.derived import with_derivations
from bayesbn.data.schema import Schema
from bayesbn.data.sequences import with_earlier
from bayesbn.data.table import Table
from bayesbn.errors import FileError, ModelError
from bayesbn.families.family import Family, find_family
from bayesbn.families.numeric import Numeric
from bayesbn.files import PathLike, read_bytes, write_bytes
from bayesbn.io.netcdf import read_groups
from bayesbn.io.packing import pack, unpack
from bayesbn.model.labelled import coordinate
from bayesbn.spec.labels import safe_name
from bayesbn.spec.model_file import from_format_1

FORMAT = 2
_KEYS = ("sequence", "time")
_HDF5 = b"\x89HDF\r\n\x1a\n"


@dataclass(frozen=True, eq=False)
class Contents:
    """All that a fit is made from."""

    schema: Schema
    posterior: xr.Dataset
    sample_stats: xr.Dataset
    rows: Table | None
    settings: dict[str, Any]
    diagnostics: xr.Dataset


def _column_name(node: str) -> str:
    return f"{safe_name(node)}.observed"


def to_tree(contents: Contents) -> xr.DataTree:
    """Arrange a fit as ArviZ does."""
    groups = {
        "posterior": contents.posterior,
        "sample_stats": contents.sample_stats,
        "diagnostics": contents.diagnostics,
    }
    if contents.rows is not None:
        row, columns, states = {"row": np.arange(len(contents.rows))}, {}, {}
        written = contents.schema.variables[: len(contents.schema.written)]
        for values, variable in zip(contents.rows.values.T, written, strict=False):
            if not variable.latent:
                columns[_column_name(variable.name)] = ("row", values)
            if variable.discrete:
                states[f"{safe_name(variable.name)}.states"] = coordinate(variable.states)
        groups["observed_data"] = xr.Dataset(columns, row | states)
        groups["constant_data"] = xr.Dataset({"group_code": ("row", contents.rows.group)}, row)
        if contents.rows.counts is not None:
            groups["constant_data"]["row_count"] = "row", contents.rows.counts
        if contents.rows.step is not None:
            groups["constant_data"].update(_steps(contents.schema, contents.rows))
    plain, arrays = pack(contents.schema.to_dict())
    groups |= {"groupings": arrays} if arrays else {}
    description = {
        "schema": plain,
        "families": {
            v.family.name: _signature(v.family) for v in contents.schema.variables if not v.discrete
        },
        "settings": contents.settings,
    }
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {
        "bayesbn_format": FORMAT,
        "bayesbn_version": version("bayesbn"),
        "bayesbn": json.dumps(description),
    }
    return tree


def _steps(schema: Schema, rows: Table) -> xr.Dataset:
    """Hold each row's place in its sequence and in the data, and its labels."""
    found = xr.Dataset({"step": ("row", rows.step), "position": ("row", rows.source)})
    for role in _KEYS:
        if rows.keys is not None and (column := getattr(schema.network, role)) in rows.keys:
            own = rows.keys[column].cat
            found[f"{role}_code"] = "row", own.codes.to_numpy(np.int64)
            found.coords[f"{role}_labels"] = coordinate(tuple(own.categories.tolist()))
    return found


def write(path: PathLike, contents: Contents) -> None:
    """Write a fit file."""
    tree = to_tree(contents)
    checksums = {
        group.path: {name: {"fletcher32": True} for name in group.data_vars}
        for group in tree.children.values()
    }
    # Made in memory, because HDF5 does not recover from a disk that fills under it.
    tree.to_netcdf(buffer := io.BytesIO(), engine="h5netcdf", encoding=checksums)
    write_bytes(path, buffer.getvalue())


def read(path: PathLike) -> Contents:
    """Read a fit file."""
    raw = read_bytes(path)
    if not raw.startswith(_HDF5):
        raise FileError(f"{path} is not a fit: it is not a NetCDF-4 file.")
    try:
        attributes, tree = read_groups(raw)
    except Exception as error:  # HDF5 and xarray raise many kinds for a damaged file.
        raise FileError(f"{path} is cut short or damaged: {error}") from None
    found = attributes.get("bayesbn_format")
    if found is None:
        raise FileError(f"{path} is a NetCDF file, but not a fit that bayesbn saved.")
    if not any(np.array_equal(found, known) for known in (1, FORMAT)):
        raise FileError(
            f"{path} has format {found}, from bayesbn {attributes.get('bayesbn_version')}. "
            f"This version reads up to format {FORMAT}. Upgrade bayesbn."
        )
    try:
        description = json.loads(attributes["bayesbn"])
        description = _from_format_1(description) if found == 1 else description
        _require_families(path, description["families"])
        schema = Schema.from_dict(unpack(description["schema"], tree.get("groupings")))
        rows = _rows(schema, tree) if "observed_data" in tree else None
        if schema.derivations is None and rows is not None:
            schema = with_derivations(schema, rows)
        return Contents(
            schema,
            tree["posterior"],
            tree["sample_stats"],
            rows,
            description["settings"],
            tree["diagnostics"],
        )
    except FileError:
        raise
    except (AttributeError, KeyError, ValueError, TypeError) as error:
        raise FileError(f"{path} is damaged: a part is missing or wrong ({error}).") from None


def _from_format_1(description: dict[str, Any]) -> dict[str, Any]:
    schema, column = description["schema"], description["schema"]["network"].get("group")
    grouping = {"column": column, "labels": schema["groups"], "sizes": schema["group_sizes"]}
    changes = {"network": from_format_1(schema["network"]), "groupings": [grouping] * bool(column)}
    return description | {"schema": schema | changes, "families": {}}


def _signature(family: Family) -> dict[str, Any]:
    """Give what tells a family from another of its name: its shape, and some of its values."""
    response = Numeric(family, 0.5, 0.25)
    aux, values = (
        1.1 + 0.3 * np.arange(response.n_aux),
        np.array([-2.0, 2, 6] if family.counts else [-1.2, 0.3, 1.5]),
    )
    with np.errstate(all="ignore"):
        mean = response.mean(np.array([0.2]), aux) if family.mean else 0.0
    return {
        "support": family.support,
        "parameters": [[name, own.link, own.scale] for name, own in family.parameters.items()],
        "values": np.nan_to_num([*response.log_prob(np.array(0.2), aux, values), mean]).tolist(),
    }


def _require_families(path: PathLike, signatures: dict[str, Any]) -> None:
    """Refuse draws whose family this process lacks, or defines in another way."""
    for name, saved in signatures.items():
        try:
            family = find_family(name)
        except ModelError:
            raise FileError(
                f"{path} has a node of the family {name!r}, which is not built in. A file holds no "
                "code, so define that bayesbn.Family in Python before you load it."
            ) from None
        here = _signature(family)
        if not np.allclose(here.pop("values"), saved.pop("values")) or here != saved:
            raise FileError(
                f"{path} was fitted with another definition of the family {name!r}. Define it as "
                "it was then, or fit again."
            )


def _rows(schema: Schema, tree: dict[str, xr.Dataset]) -> Table:
    group = tree["constant_data"]["group_code"].to_numpy()
    values = np.full((len(group), len(schema.variables)), np.nan)
    for node in schema.written:
        if not (variable := schema.variables[node]).latent:
            values[:, node] = tree["observed_data"][_column_name(variable.name)]
    table = Table(values, group, pd.RangeIndex(len(group), name="row"))
    held = {name: own.to_numpy() for name, own in tree["constant_data"].variables.items()}
    if not schema.network.lags:
        return replace(table, counts=held.get("row_count"))
    keys = {
        getattr(schema.network, role): pd.Categorical.from_codes(
            held[f"{role}_code"], pd.Index(held[f"{role}_labels"].tolist()), ordered=role == "time"
        )
        for role in _KEYS
        if f"{role}_code" in held
    }
    frame = pd.DataFrame(keys, range(len(group)))
    return with_earlier(
        schema, replace(table, step=held["step"], source=held["position"], keys=frame)
    )
