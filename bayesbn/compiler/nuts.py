"""Running nutpie's NUTS on a density."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bayesbn.arrays import Array
from bayesbn.compiler.density import Density
from bayesbn.progress import Report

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
    density: Density,
    start: Callable[[int], Array],
    *,
    draws: int,
    tune: int,
    thin: int = 1,
    report: Report | None = None,
    **settings: Any,
) -> Run:
    """Sample, keeping one transition in ``thin``.

    ``start`` maps a seed to a first point; ``settings`` go to `nutpie.sample`.
    """
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def make_keeper(*seeds: int) -> Callable[[Array], dict[str, Array]]:
        return lambda x: {"x": x}

    def on_progress(chains: list[Any]) -> None:
        done = sum(chain.finished_draws for chain in chains) / sum(c.total_draws for c in chains)
        if report is not None:
            report(done, f"{sum(chain.divergences for chain in chains)} divergences")

    size = density.size
    model = from_pyfunc(
        size,
        density.function,
        make_keeper,
        [np.dtype(float)],
        [(size,)],
        ["x"],
        make_initial_point_fn=start,
    )
    sampler = nutpie.sample(
        model,
        draws=draws * thin,
        tune=tune,
        progress_bar=False,
        progress_callback=on_progress,
        return_raw_trace=True,
        # A blocking call would answer Ctrl-C with a short trace that looks like a whole one.
        blocking=False,
        **settings,
    )
    try:
        trace = sampler.wait().get_arrow_trace()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    positions, statistics = ([pa.record_batch(chain)[tune:] for chain in part] for part in trace)
    if any(chain.num_rows != draws * thin for chain in positions):
        raise KeyboardInterrupt("Sampling stopped before it was complete.")
    kept = [
        chain["x"].flatten().to_numpy().reshape(draws, thin, size)[:, -1] for chain in positions
    ]
    every = {
        name: np.array([np.asarray(chain[theirs]) for chain in statistics]).reshape(-1, draws, thin)
        for theirs, name in _STATISTICS.items()
    }
    # A divergence counts also where thinning drops its draw.
    return Run(
        np.stack(kept), {k: v.any(-1) if v.dtype == bool else v[..., -1] for k, v in every.items()}
    )
