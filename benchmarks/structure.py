"""Structure learning beside R's bnlearn: mixed-effects scores, and rows with gaps.

    python benchmarks/structure.py [--only mixed|unequal|missing] [--repeats N] [DATA.csv ...]
    python benchmarks/structure.py --only networks [--repeats N] [NETWORK.bif ...]
    python benchmarks/structure.py --only groups [--repeats N]

Needs R with bnlearn and lme4, as ``Rscript`` on PATH or in the RSCRIPT environment variable.
Complete CSV files take the place of the simulated data in the comparison with gaps. Their truth
is ``true_arcs`` in a ``case.json`` beside them, or else the graph learned from all their cells.
The other forms need no R. The second compares settings on rows from known networks, and on numbers.
The third counts false and true arcs where groups drive both nodes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesbn as bbn

type Arcs = list[tuple[str, str]]
type Run = tuple[Arcs, float, float]


def random_arcs(n_nodes: int, n_arcs: int, rng: np.random.Generator) -> tuple[list[str], Arcs]:
    """Draw a graph. Its nodes are listed parents first, and their names say nothing of that."""
    names = [f"x{i:02}" for i in rng.permutation(n_nodes)]
    pairs = [(a, b) for i, b in enumerate(names) for a in names[:i]]
    return names, [pairs[i] for i in rng.choice(len(pairs), n_arcs, replace=False)]


def related_data_sets(
    n_nodes: int, n_groups: int, size: int, rng: np.random.Generator, unequal: bool = False
) -> tuple[pd.DataFrame, Arcs]:
    """Simulate after Scutari, Marquis and Azzimonti (2022), with one parent a node on average.

    Coefficients are 2 plus a group's deviation, and the parents explain 85% of the variance
    within groups. That holds on average, with one residual sd as the mixed model assumes, or
    with ``unequal`` in each group, which makes the sds differ widely.
    """
    names, arcs = random_arcs(n_nodes, n_nodes, rng)
    group, columns = np.repeat(np.arange(n_groups), size), dict[str, np.ndarray]()
    for name in names:
        design = np.column_stack([np.ones(len(group)), *(columns[a] for a, b in arcs if b == name)])
        shape = (n_groups, design.shape[1])
        coefficients = rng.normal(
            2 + rng.normal(size=shape), rng.chisquare(1, (n_groups, 1)) ** 0.5
        )
        mean = (design * coefficients[group]).sum(axis=1)
        explained = mean.reshape(n_groups, size).var(axis=1)
        explained = explained if unequal else np.full(n_groups, explained.mean())
        sd = np.sqrt(explained * 0.15 / 0.85) if shape[1] > 1 else np.ones(n_groups)
        columns[name] = rng.normal(mean, sd[group])
    frame = pd.DataFrame(columns).sort_index(axis="columns")
    return ((frame - frame.mean()) / frame.std()).assign(group=[f"g{g}" for g in group]), arcs


def one_data_set(discrete: bool, rng: np.random.Generator) -> tuple[pd.DataFrame, Arcs]:
    """Simulate 2,000 rows of 8 nodes with three states each, or of 8 Gaussian nodes."""
    (names, arcs), n, columns = random_arcs(8, 8, rng), 2000, dict[str, np.ndarray]()
    for name in names:
        parents = [columns[a] for a, b in arcs if b == name]
        if discrete:
            table = rng.dirichlet(np.ones(3), (3,) * len(parents))
            columns[name] = (rng.random((n, 1)) > table[*parents].cumsum(axis=-1)).sum(axis=1)
        else:
            slopes = rng.uniform(0.3, 1, len(parents)) * rng.choice([-1, 1], len(parents))
            columns[name] = rng.normal(size=n) + sum(map(np.multiply, slopes, parents))
    frame = pd.DataFrame(columns).sort_index(axis="columns")
    return frame.map("abc".__getitem__) if discrete else frame, arcs


def run_r(rscript: str, mode: str, frame: pd.DataFrame) -> Run:
    """Give R's arcs, and the CPU and wall seconds of its search alone."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "data.csv", index=False)
        done = subprocess.run(
            [rscript, Path(__file__).with_suffix(".R"), mode, path],
            capture_output=True,
            text=True,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )
    if done.returncode:
        sys.exit(f"R failed:\n{done.stderr}")
    times, *lines = done.stdout.splitlines()
    cpu, wall = map(float, times.split())
    return [(a, b) for a, b in (line.split("\t") for line in lines)], cpu, wall


def run_ours(frame: pd.DataFrame, **settings: Any) -> Run:
    """Give our arcs, and the CPU and wall seconds of the whole call."""
    cpu, wall = time.process_time(), time.perf_counter()
    learned = bbn.learn_structure(frame, random_seed=1, progressbar=False, **settings)
    return list(learned.network.arcs), time.process_time() - cpu, time.perf_counter() - wall


def rows(label: str, frame: pd.DataFrame, truth: Arcs, runs: dict[str, Run]) -> Iterator[dict]:
    """Yield a row for each run. The first is R's."""
    names, (_, r_cpu, r_wall) = [n for n in frame if n != "group"], next(iter(runs.values()))
    for program, (arcs, cpu, wall) in runs.items():
        yield {
            "data": label,
            "program": program,
            "SHD": bbn.shd([*names, *arcs], [*names, *truth]),
            "CPU s": cpu,
            "wall s": wall,
            "CPU ratio": r_cpu / cpu,
            "wall ratio": r_wall / wall,
        }


def mixed(rscript: str, repeats: int, unequal: bool) -> Iterator[dict]:
    """Compare on 20 Gaussian nodes and 10 groups of 50 rows."""
    model = {"group": "group", "random": "correlated"}
    # Loading the compiled kernels is left out, as loading R's libraries is.
    run_ours(related_data_sets(4, 3, 10, np.random.default_rng(0))[0], **model)
    for seed in range(repeats):
        frame, truth = related_data_sets(20, 10, 50, np.random.default_rng(seed), unequal)
        runs = {
            "hc with lme4": run_r(rscript, "mixed", frame),
            "BIC, plain climb": run_ours(frame, **model, score="bic", restarts=0, tabu=0),
            "BIC": run_ours(frame, **model, score="bic"),
            "marginal": run_ours(frame, **model),
        }
        if unequal:
            runs["BIC, no pooling"] = run_ours(frame, group="group", pooling="none", score="bic")
        yield from rows(f"{'unequal' if unequal else 'mixed'} {seed}", frame, truth, runs)


def complete_data(files: list[Path], seed: int) -> Iterator[tuple[str, pd.DataFrame, Arcs]]:
    """Yield complete data sets with their true arcs."""
    for path in files:
        frame = pd.read_csv(path, keep_default_na=False)
        if (case := path.with_name("case.json")).exists():
            truth = json.loads(case.read_text())["true_arcs"]
        else:
            truth = run_ours(frame, interactions="saturated", score="bic")[0]
        yield str(Path(*path.parts[-2:])), frame, truth
    for kind in () if files else ("discrete", "Gaussian"):
        yield kind, *one_data_set(kind == "discrete", np.random.default_rng(seed))


def missing(rscript: str, repeats: int, files: list[Path]) -> Iterator[dict]:
    """Compare with a fifth of the cells blanked at random."""
    for seed in range(repeats):
        for label, frame, truth in complete_data(files, seed):
            gappy = frame.mask(np.random.default_rng([seed, 1]).random(frame.shape) < 0.2)
            runs = {
                "structural.em": run_r(rscript, "missing", gappy),
                "BIC": run_ours(gappy, interactions="saturated", score="bic"),
            }
            yield from rows(f"{label} {seed}", frame, truth, runs)


def numbers(skewed: bool, rng: np.random.Generator) -> tuple[pd.DataFrame, Arcs]:
    """Simulate 2,000 rows of 15 Gaussian nodes, or of gamma and lognormal ones."""
    (names, arcs), n, columns = random_arcs(15, 19, rng), 2000, dict[str, np.ndarray]()
    for index, name in enumerate(names):
        eta = np.zeros(n)
        for parent in (columns[a] for a, b in arcs if b == name):
            eta += rng.uniform(0.2, 0.4) * rng.choice([-1, 1]) * (parent / parent.std())
        eta = np.clip(eta - eta.mean(), -3, 3)
        positive = rng.gamma(2, np.exp(eta)) if index % 2 else rng.lognormal(eta, 0.7)
        columns[name] = positive if skewed else rng.normal(eta, 0.7)
    return pd.DataFrame(columns), arcs


def networks(repeats: int, files: list[Path]) -> Iterator[dict]:
    """Compare the defaults with main effects, and with Gaussians for skewed columns."""
    for kind in (False, True):
        run_ours(numbers(kind, np.random.default_rng(0))[0][:200], max_parents=1, restarts=0)
    for seed in range(1, repeats + 1):
        cases: list[tuple[str, pd.DataFrame, Arcs, dict[str, Any]]] = []
        for path in files:
            truth = bbn.read_network(path)
            frame = truth.simulate(2000, random_seed=seed)
            cases.append((path.stem, frame, list(truth.network.arcs), {"interactions": 1}))
        for label in ("Gaussian", "skewed"):
            frame, arcs = numbers(label == "skewed", np.random.default_rng(seed))
            cases.append((label, frame, arcs, {"continuous": list(frame)}))
        for label, frame, arcs, other in cases:
            for settings in ({}, other):
                found, cpu, _ = run_ours(frame, **settings)
                distance = bbn.shd([*frame, *found], [*frame, *arcs])
                setting = next(iter(settings), "defaults")
                yield {"data": f"{label} {seed}", "setting": setting, "SHD": distance, "CPU s": cpu}


def grouped(design: str, rng: np.random.Generator) -> tuple[dict[str, Any], np.ndarray, Any]:
    """Give 256 rows' grouping columns, the sum of their effects, and the network's setting."""
    row = np.arange(256)
    if design == "sites":
        return {"a": row // 4}, rng.normal(0, 2, 64)[row // 4], "a"
    if design in ("crossed", "nested"):
        a, b = rng.integers(32, size=256), rng.integers(8, size=256)
        b = a // 4 if design == "nested" else b
        return {"a": a, "b": b}, rng.normal(0, 1, 32)[a] + rng.normal(0, 1.5, 8)[b], ["a", "b"]
    if design == "time":
        effects, group = np.cumsum(rng.normal(0, 0.25, 256)), bbn.Group(time="random_walk")
    elif design == "map":
        pairs = [(i, i + 1) for i in range(256) if i % 16 < 15] + [(i, i + 16) for i in range(240)]
        effects = 1.5 * np.sin(np.array(divmod(row, 16)) / 3 + rng.uniform(0, 6, (2, 1))).sum(0)
        group = bbn.Group(neighbours=pairs)
    else:
        markers = rng.normal(size=(256, 400)) + rng.normal(size=(16, 400))[row // 16]
        effects = markers @ rng.normal(size=400) / 800**0.5
        group = bbn.Group(covariance=pd.DataFrame(markers @ markers.T / 800, list(row), list(row)))
    return {"a": row}, effects - effects.mean(), {"a": group}


def confounded(repeats: int) -> Iterator[dict]:
    """Count the data sets that give an arc, where x and y have the same group effects."""
    for design in ("sites", "crossed", "nested", "time", "map", "kinship"):
        found: dict[str, Any] = {"design": design}
        for kind, slope, seed in product(("Gaussian", "binary"), (0, 0.6), range(repeats)):
            rng = np.random.default_rng(seed)
            columns, shared, group = grouped(design, rng)
            own, noise = rng.normal(size=256), rng.normal if kind == "Gaussian" else rng.logistic
            y = noise(shared + slope * own)
            frame = pd.DataFrame(
                columns | {"x": shared + own, "y": y > 0 if kind == "binary" else y}
            )
            label = f"{kind}, {'true' if slope else 'false'}"
            found[label] = found.get(label, 0) + len(run_ours(frame, group=group, restarts=0)[0])
        yield found


def spreads() -> Iterator[dict]:
    """Compare what varies by group, on the data of `mixed`."""
    for unequal, seed in product((False, True), range(3)):
        frame, truth = related_data_sets(20, 10, 50, np.random.default_rng(seed), unequal)
        names = [name for name in frame if name != "group"]
        for random, score in product(("all", "slopes"), ("marginal", "bic")):
            arcs, cpu, _ = run_ours(frame, group="group", random=random, score=score)
            distance = bbn.shd([*names, *arcs], [*names, *truth])
            yield {
                "unequal": unequal,
                "random": random,
                "score": score,
                "SHD": distance,
                "CPU s": cpu,
            }


def main() -> None:
    """Run the comparisons and print their tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--only", choices=["mixed", "unequal", "missing", "networks", "groups"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.only == "groups":
        for results in (confounded(options.repeats), spreads()):
            print(pd.DataFrame(results).round(2).to_string(index=False), end="\n\n", flush=True)
        return
    if options.only == "networks":
        print(
            pd.DataFrame(networks(options.repeats, options.files)).round(2).to_string(index=False)
        )
        return
    if not (rscript := shutil.which(os.environ.get("RSCRIPT", "Rscript"))):
        sys.exit("Rscript was not found. Put it on PATH, or give its path in RSCRIPT.")
    comparisons = {
        "mixed": mixed(rscript, options.repeats, unequal=False),
        "unequal": mixed(rscript, options.repeats, unequal=True),
        "missing": missing(rscript, options.repeats, options.files),
    }
    for name, results in comparisons.items():
        if options.only in (None, name):
            print(pd.DataFrame(results).round(2).to_string(index=False), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
