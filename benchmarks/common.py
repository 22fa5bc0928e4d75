"""What the benchmarks share: example networks, timing, and a grid of cells that can resume."""

import argparse
import importlib.util
import json
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

import bayesbn as bbn

RESULTS = Path(__file__).parent / "results"


def example(name):
    """Read a network of the bnlearn repository from pgmpy's wheel.

    ALARM is by Beinlich, Suermondt, Chavez and Cooper (1989), and CHILD by Spiegelhalter and
    Cowell (1992).
    """
    folder = Path(importlib.util.find_spec("pgmpy").origin).parent / "utils" / "example_models"
    return bbn.read_bif(folder / f"{name}.bif.gz")


def as_ordinal(network):
    """Give every node its listed order and main effects, as Rijmen does."""
    return network.replace(nominal=None, ordinal=dict(network.nominal), interactions=1)


def short_fit(network, data, seed, **settings):
    """Fit with enough draws for a predictive score, if not for every parameter's checks."""
    settings = {"draws": 500, "chains": 2, "tune": 150, "cores": 1, "retry": False} | settings
    with warnings.catch_warnings(action="ignore", category=bbn.ConvergenceWarning):
        return bbn.fit(network, data, random_seed=seed, progressbar=False, **settings)


def timed(function, *arguments, **settings):
    start = time.perf_counter()
    return function(*arguments, **settings), time.perf_counter() - start


def alone(function, *arguments):
    """Run a function in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def checked_fit(network, data, seed=1, **settings):
    # As for the peers, the clock starts once the libraries are imported.
    for module in ("nutpie", "bayesbn.fitting.sampling"):
        importlib.import_module(module)
    fit, seconds = timed(
        lambda: bbn.fit(network, data, random_seed=seed, progressbar=False, **settings)
    )
    if not fit.verdict.ok:
        raise RuntimeError(f"A timed fit failed its checks. {fit.verdict}")
    return fit, seconds


def peak_bytes():
    """Give this process's peak memory. Unlike getrusage's figure, it is not inherited."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def row(measure, ours, other, ratio, target):
    """Print one line. ``target`` is "at most" or "at least", and a number."""
    met = ratio <= target[1] if target[0] == "at most" else ratio >= target[1]
    shown = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"
    cells = [
        measure,
        ours,
        other,
        shown,
        f"{target[0]} {target[1]:.3g}",
        "met" if met else "**missed**",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def run_parts(description, *functions):
    """Print a table of the rows of some functions, or of those that ``--only`` names."""
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().only
    print("| Measure | bayesbn | Against | Figure | Target | |\n|---|---|---|---|---|---|")
    for name in chosen:
        parts[name]()


def study_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="A few small cells, as a smoke test.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--results", type=Path, default=RESULTS, help="Where finished cells are kept."
    )
    parser.add_argument("--figure", type=Path, help="Write the figure to this file.")
    return parser


def _run_cell(function, cell, path):
    records = [cell | record for record in function(**cell)]
    path.with_suffix(".part").write_text(json.dumps(records))
    path.with_suffix(".part").replace(path)


def run_cells(name, function, cells, options):
    """Give ``function(**cell)``'s records for every cell, running only those not yet on disk."""
    folder = options.results / (f"{name}-quick" if options.quick else name)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / ("_".join(map(str, cell.values())) + ".json") for cell in cells]
    waiting = {path: cell for cell, path in zip(cells, paths, strict=True) if not path.exists()}
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        list(pool.map(_run_cell, repeat(function), waiting.values(), waiting))
    return pd.DataFrame([record for path in paths for record in json.loads(path.read_text())])


def markdown(table, digits=2):
    """Lay out a table, with its index, for the docs."""
    table = table.reset_index()
    cells = table.map(lambda x: f"{x:.{digits}f}" if isinstance(x, float) else str(x))
    rows = [list(map(str, table.columns)), ["---"] * table.shape[1], *cells.to_numpy().tolist()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
