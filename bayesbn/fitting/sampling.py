"""Fitting a network to data."""

import secrets
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesbn import limits
from bayesbn.arrays import evenly
from bayesbn.data.source import Data
from bayesbn.engine.coordinates.density import Density
from bayesbn.engine.latent.labelling import Labellings, describe
from bayesbn.engine.latent.mixture import Mixture, Sample
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.mixing import diagnose
from bayesbn.engine.modes import latent_nodes
from bayesbn.engine.nuts import Run, run_nuts
from bayesbn.engine.preparation import check_size, count_iterations, prepare
from bayesbn.engine.resolution import finer_grids, resolved, within_limits
from bayesbn.engine.warmup import Launch, only_tables, warm_up
from bayesbn.errors import ConvergenceWarning, ModelError, require_choice, require_count
from bayesbn.fitting.fit import Fit
from bayesbn.fitting.from_pymc import sample_in_pymc
from bayesbn.fitting.orientation import oriented
from bayesbn.fitting.provenance import provenance
from bayesbn.fitting.refitting import EASY_TARGET, TARGETS
from bayesbn.fitting.verdict import LEAST_ESS
from bayesbn.inference.grids import with_grids
from bayesbn.inference.levels import scores as levels
from bayesbn.inference.sequences.marginal import longer_cuts
from bayesbn.model.labelled import to_dataset
from bayesbn.model.program import Program
from bayesbn.model.signs import orient
from bayesbn.parallel import available_cores, by_row, one_blas_thread
from bayesbn.posterior.draws import Draws
from bayesbn.progress import Advance, heeds_progressbar, progress_bar
from bayesbn.seeds import Seed, make_rng
from bayesbn.spec.network import Network

_ROWS_FOR_NORMAL = 50
_THINNING = 3
_LEAST_TUNING, _MOST_COUPLED = 150, (400, 3000)
# A longer run is not tried where few draws were asked for, or the chains are far apart.
_ENOUGH_DRAWS, _HOPELESS_R_HAT = 2000, 1.2
# A fit that fails by no more than this needs only twice the length.
_NEAR_ESS, _NEAR_R_HAT = LEAST_ESS / 2, 1.02


@heeds_progressbar
def fit(
    network: Network,
    data: Data,
    *,
    draws: int = 1000,
    chains: int = 4,
    tune: int = 300,
    cores: int | None = None,
    target_accept: float | None = None,
    retry: bool = True,
    random_seed: Seed = None,
    progressbar: bool = True,
    engine: str = "bayesbn",
) -> Fit:
    """Sample a network's posterior with NUTS.

    Parameters
    ----------
    network
        The model.
    data
        A DataFrame, the path of a file, or a dictionary with one of these for each group.
    draws, chains, tune
        The draws to keep from each chain, the number of chains, and the tuning steps before.
    cores
        How many chains run at once. By default, as many as there are cores.
    target_accept
        The acceptance rate that the step size is tuned to. By default 0.85, or 0.8 where the
        posterior is nearly normal or all nodes are plain tables.
    retry
        Whether to run again, at most twice, if the checks fail: with smaller steps after
        divergences, unless ``target_accept`` is given, with longer, thinned chains after slow
        mixing, and from a better labelling of a node that is seldom observed.
    random_seed
        Makes the draws repeat, whatever ``cores`` is.
    progressbar
        Whether to show progress, on standard error.
    engine
        ``"pymc"`` samples ``to_pymc(network, data, by_node=True)`` with `pymc.sample`. That is
        the same posterior, more slowly, and without a search for the modes of latent nodes.

    Returns
    -------
    Fit
        The posterior.

    Warns
    -----
    ConvergenceWarning
        If there are divergences, an R-hat above 1.01 or an effective sample size under 400, if
        a node is observed too seldom to tell its states apart, or if the modes of a latent node
        could not all be found and weighed.
    """
    result = fit_rows(
        prepare(network, data, tallied=engine != "pymc"),
        draws=draws,
        chains=chains,
        tune=tune,
        cores=cores,
        target_accept=target_accept,
        retry=retry,
        random_seed=random_seed,
        progressbar=progressbar,
        engine=engine,
    )
    if not result.verdict.ok:
        warnings.warn(result.verdict.text, ConvergenceWarning, stacklevel=3)
    return result


def fit_rows(
    program: Program,
    *,
    draws: int = 1000,
    chains: int = 4,
    tune: int = 300,
    cores: int | None = None,
    target_accept: float | None = None,
    retry: bool = True,
    random_seed: Seed = None,
    progressbar: bool = False,
    engine: str = "bayesbn",
) -> Fit:
    """Do what `fit` does for rows that are already coded, without its warning."""
    cores = available_cores() if cores is None else cores
    iterations = count_iterations(draws, chains, tune)
    require_count("cores", cores)
    require_choice("engine", engine, ("bayesbn", "pymc"))
    if target_accept is not None and not (
        isinstance(target_accept, float) and 0 < target_accept < 1
    ):
        raise ModelError(f"target_accept must lie between 0 and 1, not {target_accept!r}.")
    # A seed that nobody chose is recorded too, so that every fit can be repeated.
    random_seed = secrets.randbits(32) if random_seed is None else random_seed
    rng, record = make_rng(random_seed), provenance(engine, random_seed)
    settings: dict[str, Any] = {
        "draws": int(draws),
        "chains": int(chains),
        "tune": int(tune),
        "thin": 1,
    } | ({"engine": engine} if engine == "pymc" else {})
    with one_blas_thread(), progress_bar(progressbar and engine != "pymc") as advance:
        advance("Preparing")
        nodes, table = program.nodes, program.table
        likelihood = Likelihood(program) if engine == "pymc" else resolved(program, rng)
        check_size(likelihood, iterations)
        labellings = Labellings(likelihood, rng)
        easy = _nearly_normal(likelihood) or only_tables(likelihood)
        first = EASY_TARGET if easy else TARGETS[0]
        targets = [target_accept] if target_accept else [first, *TARGETS[1:]]

        def sampler(launch: Launch, **own: Any) -> Run:
            # Each run needs a seed of its own, and the first takes the one on record.
            own["seed"] = seeds.pop() if seeds else int(rng.integers(2**63))
            own |= {"adaptation": "low_rank"} if _couples_nodes(launch[0], settings) else {}
            return run_nuts(*launch, cores=cores, report=advance(stage), **settings | own)

        def get_ready(guides: Sequence[Likelihood | None]) -> Callable[..., Sample]:
            if engine == "pymc":
                return partial(sample_in_pymc, likelihood, settings, cores, progressbar)
            if latent_nodes(likelihood):
                mixture = Mixture(likelihood, guides, chains * draws, rng, cores, advance)
                return partial(mixture.sample, sampler)
            launch = warm_up(likelihood, rng, cores, guides, advance)
            return partial(_one_run, launch, sampler, cores, advance)

        values = chains * draws * (sum(n.n_parameters for n in nodes) + likelihood.layout.n_unknown)
        sample, retries = get_ready([None, *labellings.first_guess()]), 2 if retry else 0
        earlier: list[Fit] = []
        for attempt in range(retries + 1):
            settings |= {"target_accept": targets[0], "seed": int(rng.integers(2**63))}
            seeds, stage = [settings["seed"]], "Sampling again" if attempt else "Sampling"
            added_to = [(earlier.pop(), settings["thin"])] if earlier else []
            posterior, statistics, diagnostics = oriented(nodes, sample(*added_to), cores)
            # A sum that stopped too soon, or took too long steps, gives a wrong posterior.
            while fuller := _with_fuller_sums(likelihood, posterior):
                likelihood = within_limits(fuller)
                check_size(likelihood, iterations)
                sample, stage = get_ready([None, *labellings.first_guess()]), "Sampling again"
                posterior, statistics, diagnostics = oriented(nodes, sample(), cores)
            coords = {dim: posterior[dim] for dim in ("chain", "draw")}
            sample_stats = xr.Dataset(
                {k: (tuple(coords), v) for k, v in statistics.items()}, coords
            )
            result = Fit(nodes, posterior, sample_stats, table, settings | record, diagnostics)
            verdict = result.verdict
            if rivals := labellings.rivals(result.joint):
                diagnostics = diagnostics.assign_attrs(labelling=describe(rivals))
                result = Fit(nodes, posterior, sample_stats, table, settings | record, diagnostics)
            if attempt == retries:
                break
            if any(rival.better for rival in rivals):
                guide = labellings.guide(rivals, result.joint)
                sample = get_ready([guide, *labellings.first_guess()])
                continue
            smaller = bool(verdict.divergences) and len(targets) > 1
            longer = (
                _longer_may_help(result, retries - attempt)
                and values * settings["thin"] * _THINNING <= limits.DRAW_VALUES
                # Smaller steps may mend the mixing too, so they get one run alone.
                and not (smaller and attempt == 0)
            )
            if not (smaller or longer):
                break
            earlier, targets = [result] * _can_add_to(result, likelihood), targets[smaller:]
            near = not attempt and verdict.ess > _NEAR_ESS and verdict.r_hat < _NEAR_R_HAT
            settings["thin"] *= 2 if earlier and near else _THINNING**longer
    return result


def _with_fuller_sums(likelihood: Likelihood, posterior: xr.Dataset) -> Program | None:
    """Give the program with longer cuts or finer grids, if its draws need those."""
    program, cases = likelihood.program, with_grids(likelihood.cases, {})
    if not likelihood.cases.summed_counts:
        return None
    joint = Draws(program.nodes, posterior, 0).joint
    if cases.summed_counts and (
        cuts := longer_cuts(joint, cases)
        or (
            {}
            if cases.step is not None
            else levels.longer_cuts(program.schema, joint, cases, likelihood.repeats)
        )
    ):
        return replace(program, cuts={**program.cuts, **cuts})
    grids = finer_grids(likelihood, joint)
    return None if grids is None else replace(program, grids=grids)


def _couples_nodes(density: Density, settings: dict[str, Any]) -> bool:
    """Tell whether NUTS should learn the few directions in which many nodes move together.

    The coordinates go node by node, and a continuous latent's location and scale move all its
    children at once. Learning that is slow for many coordinates, which get it only in a longer run.
    """
    longer = settings["thin"] > 1 and not density.layout.n_unknown
    return (
        any(node.response.standard for node in density.layout.nodes)
        and settings["tune"] >= _LEAST_TUNING
        and density.size <= _MOST_COUPLED[longer]
    )


def _nearly_normal(likelihood: Likelihood) -> bool:
    """Tell whether plain regressions have complete rows, and many for each parameter."""
    program = likelihood.program
    return (
        program.table.n_rows >= _ROWS_FOR_NORMAL * likelihood.layout.size
        and not np.isnan(program.table.values[:, program.schema.sizes != 1]).any()
        and not any(node.scales or node.groups or node.variable.level for node in program.nodes)
    )


def _longer_may_help(result: Fit, retries: int) -> bool:
    verdict = result.verdict
    return (
        not verdict.mixed
        and result.joint.n_draws >= _ENOUGH_DRAWS
        and verdict.r_hat < _HOPELESS_R_HAT
        # Several modes would each need the longer run, so it must stand a chance.
        and (verdict.modes == 1 or verdict.ess * _THINNING**retries > LEAST_ESS)
    )


def _can_add_to(result: Fit, likelihood: Likelihood) -> bool:
    """Tell whether a longer run may keep a fit's draws, which takes sound ones of a single mode."""
    hidden = any(node.variable.latent for node in likelihood.layout.nodes)
    return not (hidden or result.verdict.divergences or "engine" in result.settings)


def _one_run(
    launch: Launch,
    sampler: Callable[..., Run],
    cores: int,
    advance: Advance,
    added_to: tuple[Fit, int] | None = None,
) -> Sample:
    """Sample or, given an earlier fit and a larger thinning, sample what that one lacks."""
    own = {}
    if added_to:
        fit, thin = added_to
        draws = fit.settings["draws"]
        kept = evenly(draws, draws * fit.settings["thin"] // thin)
        own["draws"] = draws - len(kept)
    density, run = launch[0], sampler(launch, **own)
    advance("Checking")
    chains, statistics, layout = len(run.draws), run.statistics, density.layout
    packed = by_row(density.parameters, run.draws.reshape(-1, density.size), layout.size, cores)
    # With many groups each form of the draws takes gigabytes, so only two are held at a time.
    del run
    parameters = layout.unpack(packed.T)
    del packed
    orient(layout.nodes, parameters)
    posterior = to_dataset(layout.nodes, parameters, chains)
    del parameters
    if added_to:
        before, their_statistics = (own.isel(draw=kept) for own in fit.run)
        posterior = xr.concat([before, posterior], "draw").assign_coords(draw=np.arange(draws))
        statistics = {k: np.hstack([their_statistics[k], v]) for k, v in statistics.items()}
    return posterior, statistics, diagnose(posterior, cores)
