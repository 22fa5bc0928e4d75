"""Short commands import only what they use."""

import subprocess
import sys
from pathlib import Path

import pytest

import bayesbn as bbn

PACKAGE = Path(bbn.__file__).parent
UNUSED = """arviz arviz_base arviz_stats h5netcdf jinja2 lark lxml matplotlib networkx
numba.np.arraymath nutpie pyarrow.parquet pymc pytensor python_calamine rich scipy.interpolate
scipy.optimize scipy.stats spellchecker"""
SCRIPT = """
import atexit, sys
from bayesbn import progress
from bayesbn.presentation.cli import main
progress._PATIENCE = 1e3
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def imported(script, *arguments):
    """Give the slow libraries that a script loads, once its kernels are in the cache."""
    for _ in range(2):
        command = [sys.executable, "-c", script, *map(str, arguments)]
        done = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        modules = set(done.stderr.split())
        if "numba.np.arraymath" not in modules:
            break
    assert "bayesbn" in modules
    return modules & {*UNUSED.split(), "h5py", "numba", "pandas", "xarray"}


def test_help_needs_no_numerical_library():
    assert imported(SCRIPT, "--help") == set()


@pytest.mark.parametrize("model", ["opt_partial", "opt_pooled"])
def test_check(model):
    files = PACKAGE.parent / "models" / f"{model}.toml", PACKAGE / "datasets" / "opt.csv"
    assert imported(SCRIPT, "check", *files) == {"numba", "pandas"}


def test_query(clinic, tmp_path):
    fit, (first, *_, last) = clinic[0], clinic[0].network.names
    fit.save(path := tmp_path / "fit.nc")
    evidence = f"{last}={clinic[1][last].dropna().iloc[0]}"
    found = imported(SCRIPT, "query", path, first, "-e", evidence)
    assert found == {"h5py", "numba", "pandas", "xarray"}


def test_naming_fit():
    script = "import bayesbn, sys; bayesbn.fit; print(*sys.modules, file=sys.stderr)"
    assert imported(script) == {"h5py", "numba", "pandas", "xarray"}
