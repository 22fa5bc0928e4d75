"""Running nutpie's NUTS on a density."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from bayesbn.arrays import Array
from bayesbn.engine.coordinates import density_kernel
from bayesbn.engine.coordinates.density import Density
from bayesbn.errors import BayesBNError, DataError, listing
from bayesbn.progress import Report

# ArviZ knows these by PyMC's names.
PYMC_NAMES = {
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
}
# A residual sd below this share of its column's has collapsed.
_NO_SPREAD = 1e-6
# Leapfrog's steps must shrink as coordinates are added. The maps make those nearly standard normal,
# so an integrator that is exact for that part keeps them long. Three or seven steps of these sizes
# make just over half a turn. Three leave squares more correlated, so that with many coordinates
# or few draws some R-hat would fail by chance.
_LONGEST_STEPS, _MANY_COORDINATES, _ENOUGH_DRAWS = (1.15, 0.55), 100, 4000


@dataclass(frozen=True, eq=False)
class Run:
    """The (chain, draw, coordinate) draws of a run, and its (chain, draw) statistics."""

    draws: Array
    statistics: dict[str, Array]


def _nutpie_model(density: Density, start: Callable[[int], Array]) -> Any:
    """Hand nutpie the kernel's address, as its own PyMC front end does.

    Its public route, a Python function, takes the GIL for each gradient, and the chains then
    spend about a third of their time waiting for each other.
    """
    from nutpie import _lib

    data = density.likelihood
    arrays = density.ints, density.floats, data.ints, data.floats, np.ravel(density.stretch)
    table = np.array([density.n_work, *(n for a in arrays for n in (a.ctypes.data, a.size))])
    size, address, keep_alive = density.size, table.ctypes.data, (table, arrays)
    sizes: dict[str, int] = {}
    model = _lib.PyMcModel(
        _lib.LogpFunc(density_kernel.log_density_callback(), address, keep_alive),
        _lib.ExpandFunc(size, size, density_kernel.keep_callback(), address, keep_alive),
        _lib.PyVariable.new_variables(["x"], ["float64"], [(size,)], sizes, {}),
        *(size, sizes, {}, start, None),
    )

    def make_sampler(settings: Any, _: Array, cores: int, *rest: Any) -> Any:
        return _lib.PySampler.from_pymc(settings, cores, model, *rest)

    return SimpleNamespace(n_dim=size, _make_sampler=make_sampler)


def _explain(density: Density, error: RuntimeError) -> BayesBNError:
    """Say why nutpie stopped, in its own words unless the model is to blame."""
    said = " ".join(str(error).partition("Stack backtrace")[0].split())
    if not said.startswith("All initialization points failed"):
        return BayesBNError(f"The sampler stopped. nutpie reports: {said}")
    layout = density.layout
    centre = zip(layout.nodes, layout.unpack(density.parameters(density.start)), strict=True)
    if flat := [
        n.name for n, p in centre if n.response.scaled and p.aux[..., 0].min() < _NO_SPREAD
    ]:
        return DataError(
            f"The sampler could not start, since the posterior is degenerate: the residual sd of "
            f"{listing(flat)} goes to zero, as when a continuous column has few distinct values "
            "and a latent or unobserved parent. Declare such a column ordinal, or give its sigma "
            "a prior that keeps away from zero."
        )
    return BayesBNError(
        "The sampler could not start: the log-density or its gradient was not finite at any "
        "point that it tried. Look for extreme values in the data, the priors and any declared "
        "centres and scales."
    )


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

    ``start`` maps a seed to a first point, before any stretch; ``settings`` go to `nutpie.sample`.
    """
    import nutpie

    def on_progress(chains: list[Any]) -> None:
        done = sum(chain.finished_draws for chain in chains) / sum(c.total_draws for c in chains)
        if report is not None:
            report(done, f"{sum(chain.divergences for chain in chains)} divergences")

    size, model = density.size, _nutpie_model(density, start)
    cautious = size >= _MANY_COORDINATES or draws * thin * settings["chains"] < _ENOUGH_DRAWS
    try:
        sampler = nutpie.sample(
            model,
            draws=draws * thin,
            tune=tune,
            exact_normal_trajectory=True,
            max_step_size=_LONGEST_STEPS[cautious],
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
    except RuntimeError as error:
        raise _explain(density, error) from error
    positions, statistics = ([pa.record_batch(chain)[tune:] for chain in part] for part in trace)
    if any(chain.num_rows != draws * thin for chain in positions):
        raise KeyboardInterrupt("Sampling stopped before it was complete.")
    kept = [
        chain["x"].flatten().to_numpy().reshape(draws, thin, size)[:, -1] for chain in positions
    ]
    every = {
        name: np.array([np.asarray(chain[theirs]) for chain in statistics]).reshape(-1, draws, thin)
        for theirs, name in PYMC_NAMES.items()
    }
    return Run(np.stack(kept), thinned(every))


def thinned(statistics: dict[str, Array]) -> dict[str, Array]:
    """Keep the last of (chain, draw, transition) statistics, and any divergence on the way."""
    return {k: v.any(-1) if v.dtype == bool else v[..., -1] for k, v in statistics.items()}
