"""Time the waits that a user meets besides sampling, and print each beside its target.

Each measurement runs alone in a new process. Needs Linux and an idle machine; takes about 8 minutes
on two cores.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
from common import alone, checked_fit, example, peak_bytes, row, run_parts, short_fit, timed
from workloads import alarm, load_kernels

import bayesbn as bbn
from bayesbn.datasets import opt_networks


def _first_draw(name):
    load_kernels()
    truth = example(name)
    data = truth.simulate(500, random_seed=1)
    fit, seconds = timed(short_fit, truth.network, data, 1, draws=1, tune=1, chains=1, cores=2)
    return seconds, sum(node.n_parameters for node in fit.regressions)


def first_draw():
    for name in ("munin1", "pathfinder"):
        seconds, size = alone(_first_draw, name)
        measure = f"Seconds to the first draw: `{name}`, 500 rows, {size:,} parameters"
        row(measure, f"{1e6 * seconds / size:.0f} µs a parameter", "", seconds, ("at most", 30))


def _hepar2():
    truth = example("hepar2")
    data = truth.simulate(500, missing=0.2, random_seed=1)
    return sorted(checked_fit(truth.network, data, seed)[1] for seed in range(1, 6))


def hepar2():
    times, measure = (
        alone(_hepar2),
        "Seconds to fit `hepar2`, 500 rows with gaps; median of 5 seeds",
    )
    row(measure, f"{times[0]:.1f} to {times[-1]:.1f} s", "", times[2], ("at most", 10))


def _counted(most):
    """Fit and score a table of five yes-or-no columns, with up to so many people in a line."""
    load_kernels()
    table = pd.DataFrame(product(["no", "yes"], repeat=5), columns=list("abcde"))
    table["n"] = np.random.default_rng(1).integers(most // 2, most, 32, endpoint=True).clip(min=1)
    network = bbn.Network("[a][b|a][c|a:b][d|c][e|b:d]", frequency="n")
    runs = (timed(lambda s: checked_fit(network, table, s)[0].loo(), seed) for seed in range(1, 6))
    return np.median([seconds for _, seconds in runs]), peak_bytes(), table["n"].sum()


def frequencies():
    many, few = alone(_counted, 800_000), alone(_counted, 1)
    shown = (f"{seconds:.2f} s, {size / 1e6:.0f} MB" for seconds, size, _ in (many, few))
    measure = f"Fit and LOO of 32 lines for {many[2] / 1e6:.0f} million people, over 32 rows"
    row(measure, *shown, max(many[0] / few[0], many[1] / few[1]), ("at most", 1.5))


def _steep(n_parents):
    """Give the slowest of three questions about a binary node with slopes of 10 for each sd."""
    rng, names = np.random.default_rng(1), [f"x{i}" for i in range(n_parents)]
    data = pd.DataFrame(rng.normal(size=(3000, n_parents)), columns=names)
    data["y"] = 10 * data.sum(axis=1) + rng.logistic(size=len(data)) > 0
    fit = checked_fit(bbn.Network([(name, "y") for name in names]), data)[0]
    questions = (
        lambda: fit.query("y"),
        lambda: fit.query("x0", {"y": True}),
        lambda: fit.query("x0", {"y": True}, above=1),
    )
    return max(timed(question)[1] for question in questions)


def steep():
    for n_parents in (2, 5):
        measure = f"Seconds for a question with {n_parents} unobserved parents of a steep node"
        row(measure, "", "", alone(_steep, n_parents), ("at most", 2))


def _cold(folder, *arguments):
    """Run a command with a cache of its own. Give its seconds, and its longest silence."""
    command, times = [sys.executable, "-m", "bayesbn", *arguments], [time.perf_counter()]
    settings = {"cwd": folder, "env": os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "cache"))}}
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **settings, **pipes) as process:
        times += [time.perf_counter() for _ in process.stderr]
    if process.returncode:
        raise RuntimeError(f"bayesbn {arguments[0]} failed.")
    times.append(time.perf_counter())
    return times[-1] - times[0], max(after - before for before, after in pairwise(times))


def _write(folder, name, network, data):
    network.to_toml(Path(folder, f"{name}.toml"))
    data[[*network.names, *network.groups]].to_csv(Path(folder, f"{name}.csv"), index=False)
    return f"{name}.toml", f"{name}.csv"


def first_use():
    with tempfile.TemporaryDirectory() as folder:
        model, data = _write(folder, "opt", opt_networks()["opt_plain"], bbn.load_opt())
        steps = {
            "fit": (["fit", model, data, "-o", "fit.nc", "--seed", "1"], 46),
            "search": (["learn", data, "--group", "clinic", "--seed", "1"], 33),
        }
        for name, (arguments, most) in steps.items():
            seconds, silence = _cold(folder, *arguments)
            measure = f"Seconds for the first {name} on a machine"
            row(measure, f"a line at least every {silence:.0f} s", "", seconds, ("at most", most))


def _compiled(folder, name):
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder}"
    nutpie = import_module("nutpie")
    model = bbn.to_pymc(opt_networks()[name], bbn.load_opt(), by_node=True)
    return timed(nutpie.compile_pymc_model, model)[1]


def pymc():
    for name in ("opt_plain", "opt_pooled"):
        with tempfile.TemporaryDirectory() as folder:
            measure = f"Seconds to compile `{name}` by node for nutpie, with an empty cache"
            row(measure, "", "", alone(_compiled, folder, name), ("at most", 20))


def _least_time(folder, *arguments):
    settings = {"cwd": folder, "capture_output": True, "check": True}
    return min(timed(subprocess.run, [sys.executable, *arguments], **settings)[1] for _ in range(7))


def _saved(path, network, data):
    checked_fit(network, data)[0].save(path)


def commands():
    # An installed package has its bytecode.
    compileall.compile_dir(Path(bbn.__file__).parent, quiet=1)
    works = {
        "OPT": (opt_networks()["opt_partial"], bbn.load_opt(), "birthweight -e tobacco=yes"),
        "ALARM": (*alarm(), "HYPOVOLEMIA -e BP=LOW -e CVP=HIGH"),
    }
    for name, (network, data, question) in works.items():
        with tempfile.TemporaryDirectory() as folder:
            alone(_saved, Path(folder, "fit.nc"), network, data)
            lines = ["check", *_write(folder, name, network, data)], ["query", "fit.nc"]
            for line in (lines[0], lines[1] + question.split()):
                ours = _least_time(folder, "-m", "bayesbn", *line)
                base = _least_time(folder, "-c", "import pandas")
                measure = f"`bayesbn {line[0]}` on {name}, over an import of pandas"
                row(measure, f"{ours:.2f} s", f"{base:.2f} s", ours / base, ("at most", 3))


def _large():
    load_kernels()
    fit, seconds = checked_fit(*alarm(rows=100_000))
    return seconds, timed(fit.loo, progressbar=False)[1], peak_bytes() / 1e9


def large():
    fitting, loo, peak = alone(_large)
    measure = "LOO of 100,000 ALARM rows with gaps, over their fit"
    row(measure, f"{loo:.0f} s", f"{fitting:.0f} s", loo / fitting, ("at most", 1))
    row("Peak GB of those two", "", "", peak, ("at most", 2))


if __name__ == "__main__":
    alone(load_kernels)
    run_parts(__doc__, first_draw, hepar2, frequencies, steep, first_use, pymc, commands, large)
