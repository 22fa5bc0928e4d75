"""Moving the arrays of a schema out of its JSON, and into NetCDF variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesbn.spec.relations import Relation

# No name of a column is empty, so no other table has this key.
_REFERENCE = ""


def pack(plain: Any) -> tuple[Any, xr.Dataset]:
    """Replace each array within plain data by the name of a variable that holds it."""
    arrays: dict[str, Any] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = f"array_{len(arrays)}"
            if value.size:
                arrays[name] = ([f"{name}_{axis}" for axis in range(value.ndim)], value)
            return {_REFERENCE: name if value.size else [value.shape, value.dtype.name]}
        if isinstance(value, Relation):
            return visit(value.to_dict())
        if isinstance(value, Mapping):
            return {key: visit(own) for key, own in value.items()}
        return [visit(own) for own in value] if isinstance(value, list) else value

    return visit(plain), xr.Dataset(arrays)


def unpack(plain: Any, arrays: Any) -> Any:
    """Invert `pack`."""
    if isinstance(plain, dict) and plain.keys() == {_REFERENCE}:
        name = plain[_REFERENCE]
        return arrays[name].to_numpy() if isinstance(name, str) else np.zeros(*name)
    if isinstance(plain, dict):
        return {key: unpack(own, arrays) for key, own in plain.items()}
    return [unpack(own, arrays) for own in plain] if isinstance(plain, list) else plain
