"""Reading the NetCDF-4 files that xarray writes.

xarray's own reader searches all of a group's dimensions for each axis of each variable, and a fit
has hundreds of both.
"""

import io
from typing import Any

import h5py
import numpy as np
import xarray as xr

_NO_VARIABLE = b"This is a netCDF dimension but not a netCDF variable"
_STRUCTURE = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"}


def read_groups(raw: bytes) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    """Give a file's own attributes, and the groups at its top."""
    with h5py.File(io.BytesIO(raw)) as file:
        groups = {name: own for name, own in file.items() if isinstance(own, h5py.Group)}
        return _attributes(file), {name: _dataset(own) for name, own in groups.items()}


def _attributes(item: Any) -> dict[str, Any]:
    names = (name for name in item.attrs if name[0] != "_" and name not in _STRUCTURE)
    found = {name: item.attrs[name] for name in names}
    found = {k: v[0] if np.shape(v) == (1,) else v for k, v in found.items()}
    return {k: v.decode() if isinstance(v, bytes) else v for k, v in found.items()}


def _dataset(group: Any) -> xr.Dataset:
    arrays = {name: own for name, own in group.items() if isinstance(own, h5py.Dataset)}
    scales = {own.id: name for name, own in arrays.items() if own.is_scale}
    variables = {}
    for name, own in arrays.items():
        if own.id not in scales:
            lists = own.attrs["DIMENSION_LIST"] if own.ndim else ()
            dims = [scales[h5py.h5r.dereference(axis[0], own.id)] for axis in lists]
        elif h5py.h5ds.get_scale_name(own.id).startswith(_NO_VARIABLE):
            continue
        else:
            dims = [name]
        attributes = _attributes(own)
        values = np.array(own.asstr()[()], str) if own.dtype == object else own[()]
        values = values.astype(attributes.pop("dtype", values.dtype), copy=False)
        variables[name] = xr.Variable(dims, values, attributes)
    attributes = _attributes(group)
    # These name the coordinates that are not dimensions.
    holders = (attributes, *(own.attrs for own in variables.values()))
    named = {name for own in holders for name in own.pop("coordinates", "").split()}
    return xr.Dataset(variables, attrs=attributes).set_coords(named & variables.keys())
