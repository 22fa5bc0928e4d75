"""Running nutpie's NUTS on a density."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bayesbn.arrays import Array
from bayesbn.compiler.density import Density

# ArviZ knows these by PyMC's names.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
}


@dataclass(frozen=True, eq=False)
class Run:
    """The (chain, draw, coordinate) draws of a run, and its (chain, draw) statistics."""

    draws: Array
    statistics: dict[str, Array]


def available_cores() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_nuts(
    density: Density, start: Callable[[int], Array], *, draws: int, tune: int, **settings: Any
) -> Run:
    """Sample. ``start`` maps a seed to a first point; ``settings`` go to `nutpie.sample`."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    model = from_pyfunc(
        density.size,
        density.function,
        lambda *seeds: lambda x: {"x": x},
        [np.dtype(float)],
        [(density.size,)],
        ["x"],
        make_initial_point_fn=start,
    )
    sampler = nutpie.sample(
        model, draws=draws, tune=tune, blocking=False, return_raw_trace=True, **settings
    )
    # A blocking call would answer Ctrl-C with a short trace that looks like a whole one.
    try:
        trace = sampler.wait().get_arrow_trace()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    positions, statistics = ([pa.record_batch(chain) for chain in part] for part in trace)
    if any(chain.num_rows != tune + draws for chain in positions):
        raise KeyboardInterrupt("Sampling stopped before it was complete.")
    flat = [chain["x"][tune:].flatten().to_numpy() for chain in positions]
    return Run(
        np.stack(flat).reshape(len(flat), draws, density.size),
        {
            name: np.array([np.asarray(chain[theirs][tune:]) for chain in statistics])
            for theirs, name in _STATISTICS.items()
        },
    )
