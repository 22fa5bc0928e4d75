"""Compiled code is made once, says so, runs where nothing can be written, and stops at Ctrl-C."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bayesbn

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Needs POSIX signals and limits.")

KERNELS = """
import ctypes, os, signal, threading
import numpy as np
from numba import types
from bayesbn import linking, progress
from bayesbn.jit import callback, inner, kernel

progress._PATIENCE = 1e3

@kernel
def arrays(n):
    total = 0.0
    for i in range(n):
        total += np.sin(i)
    return np.full(2, total), np.arange(3), np.ones(1)

@callback(types.int64(types.int64))
def twice(n):
    return 2 * n

@inner
def square(x):
    return x * x

@kernel
def fourth(x):
    return square(square(x))

@kernel
def above(x):
    return fourth(x) + 1

@kernel
def beside(x):
    return square(2) + square(np.int32(x))

@callback(types.float64(types.float64))
def outer(x):
    return fourth(x)

def use():
    call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(twice())
    print(arrays(1)[1].sum(), call(21), sum(arrays.stats.cache_hits.values()))
"""


@pytest.fixture
def run(tmp_path):
    """Run code beside a copy of the package, where a file blocks each ``__pycache__``."""
    install = tmp_path / "install"
    source = Path(bayesbn.__file__).parent
    shutil.copytree(source, install / "bayesbn", ignore=shutil.ignore_patterns("__pycache__"))
    (install / "kernels.py").write_text(KERNELS)
    for folder in {path.parent for path in install.rglob("*.py")}:
        (folder / "__pycache__").touch()

    def run(code, home=tmp_path / "home"):
        env = {"HOME": str(home), "PYTHONPATH": str(install)}
        command = [sys.executable, "-c", f"from kernels import *\n{code}"]
        done = subprocess.run(command, env=env, cwd=install, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split(), done.stderr

    return run


def test_the_second_run_reads_the_cache(run):
    assert [run("use()")[0] for _ in range(2)] == [["3", "42", "0"], ["3", "42", "1"]]


def test_it_runs_where_no_folder_can_be_made(run):
    code = "import bayesbn; bayesbn.fit, bayesbn.learn_structure; use()"
    assert run(code, home=f"{os.devnull}/home")[0] == ["3", "42", "0"]


def test_pytensor_gets_a_folder_where_home_has_none(run):
    code = """
import bayesbn as bbn, pandas as pd
print(len(bbn.to_pymc(bbn.Network("[x]"), pd.DataFrame({"x": [0.5, 1, 3]})).free_RVs))
"""
    assert run(code, home=f"{os.devnull}/home")[0] == ["2"]


def test_it_runs_when_the_disk_is_full(run):
    code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50)); use()"
    assert run(code)[0] == ["3", "42", "0"]


def test_ctrl_c_during_a_kernel_is_a_keyboard_interrupt(run):
    code = """
signal.signal(signal.SIGINT, signal.default_int_handler)
arrays(1)
threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    while True:
        arrays(20_000_000)
except KeyboardInterrupt:
    print("stopped")
"""
    assert run(code) == (["stopped"], "")


def test_ctrl_c_while_llvm_compiles_is_a_keyboard_interrupt(run):
    code = """
import sys
signal.signal(signal.SIGINT, signal.default_int_handler)

def press(frame, event, _):
    if event == "call" and frame.f_code.co_name == "_raw_object_cache_notify":
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)

sys.setprofile(press)
try:
    arrays(1)
except KeyboardInterrupt:
    print("stopped")
use()
"""
    assert run(code) == (["stopped", "3", "42", "0"], "")


def test_a_large_callee_is_called_by_its_symbol_and_travels_with_its_callers(run, tmp_path):
    code = """
linking._LARGE = 0
print(above(2.0), len(square.overloads))
bodies = above.overloads[above.signatures[0]].library.get_defined_functions()
print(any("fourth" in body.name for body in bodies))
"""
    assert run(code)[0] == ["17.0", "1", "False"]
    for callee in ("square", "fourth"):
        for entry in (tmp_path / "home").rglob(f"*{callee}*"):
            entry.unlink()
    assert run("print(above(2.0), len(square.overloads), fourth(3.0))")[0] == ["17.0", "0", "81.0"]


def test_a_c_function_carries_its_callees_too(run, tmp_path):
    call = "print(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(outer())(2.0))"
    assert run(f"linking._LARGE = 0\n{call}")[0] == ["16.0"]
    for path in (tmp_path / "home").rglob("kernels.fourth-*"):
        path.unlink()
    assert run(call)[0] == ["16.0"]


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
def test_a_cache_file_that_is_cut_short_costs_only_a_compile(run, tmp_path, suffix):
    first = run("use()")[0]
    for path in (tmp_path / "home").rglob(f"*.{suffix}"):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert run("use()")[0] == first


def test_callers_in_another_cache_outlast_a_new_compile_of_their_kernel(run, tmp_path):
    """PyTensor caches each operation, and then each graph of operations that it has loaded."""
    (tmp_path / "install" / "plain.py").write_text(
        """
import numba, kernels
from bayesbn.jit import by_name
call = by_name(kernels.above, (numba.float64,))
@numba.njit(cache=True)
def operation(x): return call((x,))
@numba.njit(cache=True)
def graph(x): return 2 * operation(x)
"""
    )
    start = "linking._LARGE = 0; from plain import *\n"
    assert run(f"{start}print(operation(2.0))")[0] == ["17.0"]
    assert run(f"{start}print(graph(2.0), len(operation.stats.cache_hits))")[0] == ["34.0", "1"]
    for entry in (tmp_path / "home").rglob("kernels.*"):
        entry.unlink()
    # Compiling something else first gives the kernels other symbols.
    code = f"beside(3); {start}print(graph(2.0), len(graph.stats.cache_hits))"
    assert run(code)[0] == ["34.0", "1"]


def test_a_cache_file_of_another_signature_costs_only_a_compile(run, tmp_path):
    assert run("print(fourth(2), fourth(0.5))")[0] == ["16", "0.0625"]
    first, second = sorted((tmp_path / "home").rglob("kernels.fourth-*.nbc"))
    second.write_bytes(first.read_bytes())
    assert run("print(fourth(0.5))")[0] == ["0.0625"]


def test_constants_and_narrow_integers_share_a_kernel(run):
    assert run("print(beside(3), len(square.overloads))")[0] == ["13", "1"]


def test_compiling_is_announced_and_loading_is_not(run):
    code = "progress._PATIENCE = 0; use()"
    assert "Compiling once for this machine" in run(code)[1]
    assert run(code)[1] == ""
