"""The posterior probability of each arc."""

import math
import warnings
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.source import Data
from bayesbn.display import counted, filled, html_table
from bayesbn.errors import ConvergenceWarning, LimitError, ModelError, require_choice, require_count
from bayesbn.learning.augmentation import augment
from bayesbn.learning.averaging import Averaging
from bayesbn.learning.climbing import Climber, perturb, to_arcs, toggled
from bayesbn.learning.constraints import Constraints
from bayesbn.learning.equivalence import side_arcs
from bayesbn.learning.graph_sample import GraphSample
from bayesbn.learning.layers import COOLING, exact_arcs, sample_arcs, tabulate
from bayesbn.learning.missing import explore
from bayesbn.learning.models import Graph
from bayesbn.learning.panel import split_arcs
from bayesbn.learning.problem import Problem, read_problem
from bayesbn.learning.scores import Scorer
from bayesbn.learning.structure import IMPUTATIONS, RESTARTS, TABU
from bayesbn.parallel import one_blas_thread, run_all
from bayesbn.progress import heeds_progressbar, progress_bar
from bayesbn.seeds import Seed, make_rng
from bayesbn.spec.lags import Timing
from bayesbn.spec.network import Network

_MOST_EXACT, _MOST_TABLE_ENTRIES, _MOST_SCORES = 11, 50_000_000, 1_000_000
_MOST_ERROR = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class ArcProbabilities(Averaging):
    """A posterior over graphs: summarised by arc, and answering questions averaged over them.

    Attributes
    ----------
    probabilities
        The probability of each arc, with parents as rows and children as columns. The arc from a
        node's exposure, trials or event is no finding, and has 0. Earlier values, such as
        ``"x[t-1]"``, have further rows.
    method
        ``"exact"`` or ``"mcmc"``.
    error
        The largest Monte Carlo standard error of a probability, from how much the chains
        disagree. It is 0 for the exact method.
    imputation_error
        The same from how much the completions of missing values disagree; 0 without any.
    prior
        The prior over graphs, in words.
    empty
        The nodes and their settings, without arcs.
    notes
        What was skipped or assumed in reading the data.
    """

    probabilities: pd.DataFrame
    method: str
    error: float
    imputation_error: float
    prior: str
    empty: Network
    notes: tuple[str, ...] = ()
    _copies: dict[str, Timing] = field(default_factory=dict)
    _sample: GraphSample | None = None

    def consensus(self, threshold: float = 0.5) -> Network:
        """Join the pairs of nodes that are probably joined, each in its likelier direction.

        Parameters
        ----------
        threshold
            What the probabilities of a pair's two directions must together exceed. The likeliest
            arcs go in first. One that would close a cycle is reversed, or left out if the
            posterior rules the reverse out.
        """
        if not isinstance(threshold, Real) or not 0 <= threshold < 1:
            raise ModelError(f"threshold must be at least 0 and below 1, not {threshold!r}.")
        graph = self.empty.graph
        graph.add_nodes_from(self._copies)
        for parent, child, _, reverse in self._pairs(threshold).to_numpy():
            if not nx.has_path(graph, child, parent):
                graph.add_edge(parent, child)
            elif reverse > 0:
                graph.add_edge(child, parent)
        graph.remove_edges_from(side_arcs(self.empty))
        arcs, lags = split_arcs(sorted(graph.edges), self._copies)
        return self.empty.replace(graph=[*self.empty.names, *arcs], lags=lags)

    def _pairs(self, threshold: float) -> pd.DataFrame:
        names = self.probabilities.index
        p = self.probabilities.reindex(columns=names, fill_value=0).to_numpy().round(9)
        ahead = (p > p.T) | np.triu(p == p.T)
        pairs = np.argwhere(ahead & (p + p.T > threshold))
        rows = [(names[a], names[b], p[a, b], p[b, a]) for a, b in pairs]
        table = pd.DataFrame(rows, columns=["parent", "child", "probability", "reversed"])
        return table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)

    def _heading(self) -> str:
        how = "exact" if self.method == "exact" else f"MCMC, error up to {self.error:.3f}"
        if self.imputation_error:
            how += f"; error from imputation up to {self.imputation_error:.3f}"
        return f"Arc probabilities for {counted(len(self.empty.names), 'node')} ({how})"

    def _notes(self) -> str:
        hidden = "Pairs joined with probability under 0.1 are not shown."
        return "\n".join([hidden, f"Prior: {self.prior}.", *self.notes])

    def __repr__(self) -> str:
        table = self._pairs(0.1)
        body = table.to_string(index=False, float_format="{:.3f}".format) if len(table) else ""
        return "\n".join(filter(None, [self._heading(), body, filled(self._notes())]))

    def _repr_html_(self) -> str:
        return html_table(self._heading(), self._pairs(0.1), self._notes())


@heeds_progressbar
def arc_probabilities(
    data: Data,
    *,
    max_parents: int | None = 4,
    candidates: int = 10,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 4,
    temperatures: int = 12,
    imputations: int = IMPUTATIONS,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    **settings: Any,
) -> ArcProbabilities:
    """Compute each arc's posterior probability, under a uniform prior over the allowed graphs.

    Parameters
    ----------
    data
        A DataFrame, the path of a file, or a dictionary with one of these for each group.
    max_parents
        The most parents that a node may have.
    candidates
        Under MCMC, how many other nodes each node can take its parents from. They are those
        nearest to it in the best graph that a search finds, and then those that help it most.
    method
        ``"exact"`` for up to 11 nodes, ``"mcmc"`` over partitions of the nodes, or ``"auto"``
        for the first where it applies.
    draws, chains
        The graphs to keep from each chain, and the number of chains.
    temperatures
        How many ever flatter copies of the posterior each chain moves through, so that it can
        cross between modes.
    imputations
        Over how many completions of rows with gaps the probabilities are averaged.
    executor
        Any `concurrent.futures.Executor` on which to compute scores and run chains.
    random_seed
        Makes the result repeat, on any executor.
    progressbar
        Whether to show progress, on standard error.
    **settings
        The arguments of `learn_structure` from ``columns`` to ``max_lag``.

    Returns
    -------
    ArcProbabilities
        The probabilities, their Monte Carlo error and a consensus graph. Its ``effect`` and
        ``query`` average over the graphs.

    Warns
    -----
    ConvergenceWarning
        If the chains leave some probability with a standard error above 0.05.
    """
    require_choice("method", method, ("auto", "exact", "mcmc"))
    require_count("candidates", candidates)
    require_count("draws", draws)
    require_count("temperatures", temperatures)
    require_count("chains", chains, least=2)
    require_count("imputations", imputations, least=2)
    problem, rng = read_problem(data, max_parents=max_parents, **settings), make_rng(random_seed)
    constraints, names = problem.constraints, problem.names
    exact = method == "exact" or (method == "auto" and len(names) <= _MOST_EXACT)
    width = len(names) - 1 if exact else min(candidates, len(names) - 1)
    gaps = problem.incomplete
    _check_size(problem, exact, width, imputations if gaps else 1, 1 if exact else temperatures)

    climber = Climber(constraints, TABU, RESTARTS if gaps or not exact else 0, executor)
    with one_blas_thread():
        with progress_bar(progressbar) as advance:
            *_, found = explore(problem, climber, imputations, rng, advance("Searching"))
        scorer, best = found.scorer, found.summits[0]
        chosen, scorers = _candidates(scorer, constraints, best, width), [scorer]
        if gaps:
            among = to_arcs(tuple(map(tuple, chosen.tolist())))
            narrow = replace(constraints, allowed=constraints.allowed & among)
            seeds = rng.integers(2**63, size=imputations)
            tasks = [
                partial(augment, problem, scorer.models, narrow, best, values, seed)
                for values, seed in zip(scorer.completions, seeds, strict=True)
            ]
            completions = run_all(tasks, executor, progressbar, "Completing")
            scorers = [problem.scorer(scorer.models, values[None]) for values in completions]
        runs, sampled = list[Any](), list[Array]()
        for index, own in enumerate(scorers):
            problem.start(own)
            stage = f" ({index + 1} of {len(scorers)})" * gaps
            tasks = [partial(_weights, own, constraints, *pair) for pair in enumerate(chosen)]
            weights = np.array(run_all(tasks, executor, progressbar, f"Scoring{stage}"))
            if exact:
                runs.append([exact_arcs(tabulate(chosen, weights)) if width else np.zeros((1, 1))])
                sampled.append(weights)
                continue
            starts = [to_arcs(perturb(own, constraints, best, rng)) for _ in range(chains)]
            walks = [
                partial(
                    _chain, chosen, weights, constraints.required, start, draws, temperatures, seed
                )
                for start, seed in zip(starts, rng.integers(2**63, size=chains), strict=True)
            ]
            arcs, graphs = zip(
                *run_all(walks, executor, progressbar, f"Sampling{stage}"), strict=True
            )
            runs.append(arcs)
            sampled.append(np.concatenate(graphs))

    shares = np.where(constraints.required, 1, np.clip(runs, 0, 1) * constraints.allowed)
    shares *= ~constraints.sides
    error = 0.0 if exact else _standard_error(shares.mean(axis=0))
    if error > _MOST_ERROR:
        warnings.warn(
            f"The chains disagree: some arc's probability has a standard error of {error:.2f}. "
            "Raise temperatures or draws, or narrow the graphs with tiers or max_parents.",
            ConvergenceWarning,
            stacklevel=3,
        )
    prior = "uniform over the graphs that meet the constraints"
    if constraints.max_parents < width:
        prior += f", with at most {constraints.max_parents} parents a node"
    if width < len(names) - 1:
        prior += f", and with each node's parents among its {width} candidates"
    return ArcProbabilities(
        pd.DataFrame(
            shares.mean(axis=(0, 1)), pd.Index(names, name="parent"), pd.Index(names, name="child")
        ).drop(columns=list(problem.copies)),
        "exact" if exact else "mcmc",
        error,
        _standard_error(shares.mean(axis=1)) if gaps else 0.0,
        prior,
        problem.network(((),) * len(names), scorer.poolings(best)),
        problem.notes,
        problem.copies,
        GraphSample(problem, scorers, chosen, sampled, exact, int(rng.integers(2**63))),
    )


def _standard_error(repeats: Array) -> float:
    return float(repeats.std(axis=0, ddof=1).max() / math.sqrt(len(repeats)))


def _check_size(problem: Problem, exact: bool, width: int, repeats: int, rungs: int) -> None:
    n, constraints = len(problem.names), problem.constraints
    if exact and n > _MOST_EXACT:
        raise LimitError(f"The exact method takes {_MOST_EXACT} nodes, not {n}. Use method='mcmc'.")
    if (most := constraints.required.sum(axis=0).max()) > width:
        raise ModelError(
            f"A node has {most} required parents, so candidates must be at least that."
        )
    n_sets = n * sum(math.comb(width, k) for k in range(min(width, constraints.max_parents) + 1))
    entries = rungs * n * width * 2**width
    if n_sets * repeats > _MOST_SCORES or entries > _MOST_TABLE_ENTRIES:
        raise LimitError(
            f"{width} candidates for each of {n} nodes need {n_sets * repeats:,} scores and tables "
            f"of {entries:,} entries; the limits are {_MOST_SCORES:,} and "
            f"{_MOST_TABLE_ENTRIES:,}. Lower candidates, max_parents, imputations or temperatures."
        )


def _candidates(scorer: Scorer, constraints: Constraints, best: Graph, width: int) -> Array:
    """Choose each node's candidate parents, ascending."""
    n, arcs, chosen = len(best), to_arcs(best), []
    spouses, free = arcs @ arcs.T, constraints.allowed & ~constraints.required
    for node, parents in enumerate(best):
        others = [other for other in range(n) if other != node]
        if width < len(others):
            ranks = {
                other: (
                    constraints.required[other, node],
                    constraints.allowed[other, node],
                    arcs[other, node],
                    arcs[node, other],
                    spouses[node, other],
                    scorer.local(node, toggled(parents, other)) if free[other, node] else 0.0,
                )
                for other in others
            }
            others = sorted(others, key=ranks.__getitem__)[-width:]
        chosen.append(sorted(others))
    return np.array(chosen, np.int64).reshape(n, width)


def _weights(scorer: Scorer, constraints: Constraints, node: int, candidates: Array) -> Array:
    """Score every allowed set of candidates, averaging over the poolings that the node may have."""
    weights = np.full(1 << len(candidates), -np.inf)
    needed = np.flatnonzero(constraints.required[candidates, node]).tolist()
    free = np.flatnonzero((constraints.allowed & ~constraints.required)[candidates, node]).tolist()
    with one_blas_thread():
        for size in range(min(len(free), constraints.most[node] - len(needed)) + 1):
            for more in combinations(free, size):
                bits = sorted([*needed, *more])
                options = scorer.options(node, tuple(candidates[bits].tolist()))
                weights[sum(1 << bit for bit in bits)] = np.logaddexp.reduce(options)[0]
    return weights - weights.max()


def _chain(
    candidates: Array,
    weights: Array,
    required: Array,
    start: Array,
    draws: int,
    rungs: int,
    seed: int,
) -> tuple[Array, Array]:
    (n, width), nodes = candidates.shape, np.arange(len(candidates))[:, None]
    if not width:
        return np.zeros((1, 1)), np.zeros((1, 1), np.int64)
    ladder = [tabulate(candidates, weights * COOLING**rung) for rung in range(rungs)]
    first, fallback = (
        arcs[candidates, nodes] @ (1 << np.arange(width)) for arcs in (start, required)
    )
    first = np.where(np.isfinite(weights[np.arange(n), first]), first, fallback)
    # Pairs are redrawn the more often, the more one of them gains from the other as a parent.
    gains, near = np.zeros((n, n)), np.zeros((n, n), int)
    gains[candidates, nodes], near[candidates, nodes] = np.exp(ladder[0].within[:, -1]) > 0.05, 1
    times = np.maximum(near, near.T) + 4 * np.maximum(gains, gains.T).astype(int)
    pairs = np.repeat(np.argwhere(times), times[times > 0], axis=0)
    rng = np.random.default_rng(seed)
    return sample_arcs(ladder, np.ascontiguousarray(pairs), first, draws, rng)
