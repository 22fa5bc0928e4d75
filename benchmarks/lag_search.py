"""How well a search recovers lags from simulated panels, and how many false ones it adds."""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesbn as bbn

NAMES = ("a", "b", "c", "d")
WITHIN = {("a", "b"), ("b", "c")}
LAGS = {("a", "a"), ("b", "b"), ("c", "a"), ("c", "d")}
_COUNTED = ("true lags", "false lags", "true arcs", "false arcs")


def panel(
    binary: bool, gaps: str, persons: str, rng: np.random.Generator, n: int = 300, steps: int = 6
) -> pd.DataFrame:
    """Simulate sequences that have run for a while before they are seen."""
    shared = 0.7 * (persons == "correlated")
    effects = np.sqrt(shared) * rng.normal(size=n) + np.sqrt(1 - shared) * rng.normal(size=(4, n))
    own = dict(zip(NAMES, effects * (persons != "alike"), strict=True))
    last, frames = dict.fromkeys(NAMES, np.zeros(n)), []
    for step in range(-20, steps):
        now: dict[str, Any] = {}
        for name in NAMES:
            total = sum(now[p] for p, child in WITHIN if child == name) + np.zeros(n)
            total += sum(last[p] for p, child in LAGS if child == name)
            drawn = 2.0 * (rng.random(n) < expit(own[name] + 0.6 * total)) - 1
            now[name] = drawn if binary else rng.normal(0.7 * own[name] + 0.35 * total)
        last = now
        frames += [pd.DataFrame(now).assign(person=range(n), wave=step)] * (step >= 0)
    for before, frame in zip([None, *frames], frames, strict=False):
        chance = np.full((n, 4), 0.2 * (gaps == "at random"))
        if gaps == "by the last value" and before is not None:
            chance += 0.4 * (before[list(NAMES)].to_numpy() > 0)
        frame[list(NAMES)] = frame[list(NAMES)].mask(rng.random((n, 4)) < chance)
    return pd.concat(frames, ignore_index=True)


def study(repeats: int, designs: list[tuple[str, str]]) -> Iterator[dict[str, Any]]:
    """Count the arcs that the default search finds, misses and invents."""
    for binary, (gaps, persons) in ((b, design) for b in (False, True) for design in designs):
        counts, start = np.zeros(4, int), time.process_time()
        for seed in range(repeats):
            network = bbn.learn_structure(
                panel(binary, gaps, persons, np.random.default_rng(seed)),
                sequence="person",
                time="wave",
                group=None if persons == "alike" else "person",
                nominal=NAMES if binary else None,
                random_seed=seed,
                progressbar=False,
            ).network
            lags, pairs = {lag[:2] for lag in network.lags}, set(map(frozenset, network.arcs))
            true = set(map(frozenset, WITHIN))
            counts += [len(lags & LAGS), len(lags - LAGS), len(pairs & true), len(pairs - true)]
        yield {
            "nodes": "binary" if binary else "Gaussian",
            "gaps": gaps,
            "persons": persons,
            **dict(zip(_COUNTED, counts, strict=True)),
            "CPU s": (time.process_time() - start) / repeats,
        }


def main() -> None:
    """Print the totals over some data sets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    designs = [(gaps, "alike") for gaps in ("none", "at random", "by the last value")]
    designs += [("none", "differ"), ("none", "correlated"), ("at random", "differ")]
    for row in study(parser.parse_args().repeats, designs):
        print(", ".join(f"{k} {v:.1f}" if k == "CPU s" else f"{k} {v}" for k, v in row.items()))


if __name__ == "__main__":
    main()
