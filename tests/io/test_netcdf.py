"""The reader of NetCDF files gives what xarray's does."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from bayesbn.io.netcdf import read_groups


def assert_reads_as_xarray(path):
    tree = xr.load_datatree(path, engine="h5netcdf")
    attributes, groups = read_groups(path.read_bytes())
    assert (attributes, list(groups)) == (tree.attrs, list(tree.children))
    for name, found in groups.items():
        expected = tree[name].to_dataset()
        xr.testing.assert_identical(found, expected)
        assert list(found.data_vars) == list(expected.data_vars)
        assert all(found[key].dtype == own.dtype for key, own in expected.variables.items())


def test_a_fit(clinic, tmp_path):
    clinic[0].save(tmp_path / "fit.nc")
    assert_reads_as_xarray(tmp_path / "fit.nc")


def test_a_fit_of_the_first_format():
    assert_reads_as_xarray(Path(__file__).parents[1] / "saved" / "format_1.nc")


@pytest.mark.parametrize("labels", [["é", ""], [False, True], [1, 2**40], [0.5, np.inf]])
def test_any_labels_and_shapes(labels, tmp_path):
    group = xr.Dataset(
        {
            "größe [cm]": (("bare", "k"), [[np.nan, 1.0]], {"note": "text"}),
            "flags": ("k", [True, False]),
            "one": 3,
            "none": ("empty", np.zeros(0)),
        },
        {"k": labels, "along": ("k", labels[::-1]), "unused": [1, 2, 3]},
    )
    xr.DataTree.from_dict({"a": group, "b": xr.Dataset()}).to_netcdf(
        tmp_path / "any.nc", engine="h5netcdf"
    )
    assert_reads_as_xarray(tmp_path / "any.nc")
