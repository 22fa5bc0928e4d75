"""Learning a network's graph."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.data.derived import with_derivations
from bayesbn.data.source import Data
from bayesbn.display import counted, filled, html_table
from bayesbn.errors import ModelError, require_count
from bayesbn.learning.climbing import Climber, Position, to_arcs
from bayesbn.learning.constraints import Arcs, Constraints, Tiers
from bayesbn.learning.equivalence import CPDAG, arcs_of, class_of, side_arcs
from bayesbn.learning.missing import explore, prune
from bayesbn.learning.models import Graph
from bayesbn.learning.problem import SETTINGS, Problem, read_problem
from bayesbn.learning.scores import Scorer
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.model import Model
from bayesbn.progress import heeds_progressbar, progress_bar
from bayesbn.seeds import Seed, make_rng
from bayesbn.spec.missing import MissingLike
from bayesbn.spec.network import INTERACTIONS, Network
from bayesbn.spec.node import Node
from bayesbn.spec.priors import Priors

type Kinds = Mapping[str, Any] | Iterable[str] | None

RESTARTS, TABU, IMPUTATIONS = 20, 10, 10
_RUNNERS_UP = 4
_SCORE_NAMES = {"marginal": "log marginal likelihood", "bic": "BIC"}


@dataclass(frozen=True, eq=False, repr=False)
class LearnedStructure:
    """The best graph that a search found.

    Attributes
    ----------
    network
        The graph with the search's settings, ready for `fit` and ``to_toml``.
    score
        Its score in the data's units; higher is better.
    score_name
        ``"marginal"`` or ``"bic"``.
    cpdag
        Its class: the graphs that have the same independences and meet the constraints. Their
        scores can differ.
    runners_up
        The next best networks that the search met, by name, each from another class.
    table
        For the best network and each runner-up, its score and how it differs.
    notes
        What was skipped or assumed in reading the data.
    """

    network: Network
    score: float
    score_name: str
    cpdag: CPDAG
    runners_up: dict[str, Network]
    table: pd.DataFrame
    _estimate: Model | None
    notes: tuple[str, ...]

    @property
    def estimate(self) -> Model:
        """The network with its parameters at their posterior mode, without uncertainty."""
        if self._estimate is None:
            raise ModelError(
                "A search for lags leaves out how sequences start, so it has no estimate of the "
                "whole network. Use fit(learned.network, data)."
            )
        return self._estimate

    def _heading(self) -> str:
        return (
            f"Learned network of {counted(len(self.network.names), 'node')} and "
            f"{counted(len(self._arcs()), 'arc')}; "
            f"{_SCORE_NAMES[self.score_name]} {self.score:,.2f}"
        )

    def _arcs(self) -> pd.DataFrame:
        rows = [
            (*arc, "decided" if arc in self.cpdag.directed else "undecided")
            for arc in arcs_of(self.network)
            if arc not in side_arcs(self.network)
        ]
        return pd.DataFrame(rows, columns=["parent", "child", "direction"])

    def _remarks(self) -> list[str]:
        network, remarks = self.network, []
        joined = {*self._arcs().parent, *self._arcs().child}
        joined |= {lag.parent for lag in network.lags}
        if alone := [n for n in network.names if n not in joined and not network.role(n)]:
            remarks.append(f"Without arcs: {', '.join(alone)}.")
        if given := [name for name in network.given if not network.role(name)]:
            remarks.append(f"Given: {', '.join(given)}.")
        for side, name in side_arcs(network):
            remarks.append(f"The {network.role(side)} of {name}: {side}.")
        if alike := [name for name, node in network.nodes.items() if node.pooling == "complete"]:
            remarks.append(f"Alike in all groups: {', '.join(alike)}.")
        remarks += [
            "An undecided arc points the other way in some allowed graph with the same "
            "independences.",
            "Such graphs share their independences only, and can differ in score.",
        ] * bool(self.cpdag.undirected)
        for name, row in self.table.iloc[1:].iterrows():
            remarks.append(f"{name}: {row['difference']:+.2f} ({row['change']})")
        return [*remarks, *self.notes]

    def __repr__(self) -> str:
        arcs = [
            f"  {parent} -> {child}{' (direction undecided)' * (direction == 'undecided')}"
            for parent, child, direction in self._arcs().to_numpy()
        ]
        return filled(self._heading(), *arcs, *self._remarks())

    def _repr_html_(self) -> str:
        return html_table(self._heading(), self._arcs(), "\n".join(self._remarks()))


@heeds_progressbar
def learn_structure(
    data: Data,
    *,
    columns: Iterable[str] | None = None,
    ordinal: Kinds = None,
    continuous: Kinds = None,
    count: Kinds = None,
    nominal: Kinds = None,
    given: Iterable[str] | None = None,
    group: str | Iterable[str] | Mapping[str, Any] | None = None,
    pooling: str | None = None,
    random: str = "all",
    interactions: int | str = INTERACTIONS,
    priors: Priors | Mapping[str, Any] | None = None,
    nodes: Mapping[str, Node | Mapping[str, Any]] | None = None,
    frequency: str | None = None,
    missing: MissingLike = None,
    sequence: str | None = None,
    time: str | None = None,
    defaults: Mapping[str, Any] | None = None,
    score: str = "marginal",
    required: Arcs = (),
    forbidden: Arcs = (),
    tiers: Tiers = (),
    max_parents: int | None = None,
    max_lag: int | None = None,
    restarts: int = RESTARTS,
    tabu: int = TABU,
    imputations: int = IMPUTATIONS,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> LearnedStructure:
    """Search for the graph with the highest score, by hill climbing.

    Parameters
    ----------
    data
        A DataFrame, the path of a file, or a dictionary with one of these for each group.
    columns
        The nodes. By default, all columns but the group, the frequency, the sequence, the time and
        those that look like IDs, which are named in the result's notes.
    ordinal, continuous, count, nominal, group, random, priors, frequency, missing, defaults
        As for `Network`.
    sequence, time
        As for `Network`. With either, the search also tries arcs from earlier times.
    given
        Columns that may be parents, but get none and add nothing to the score.
    nodes
        A `Node` for each node that departs from these settings, as in its family. It cannot have
        a setting that names parents, such as ``terms``, ``smooth`` or a prior for a single term.
        Its exposure, trials or event is given, unless an arc to that column is required.
    pooling
        As for `Network`, or ``"auto"`` to choose between partial and complete for each node.
    interactions
        ``"discrete"``, the highest order of interaction between parents, or ``"saturated"``.
    score
        ``"marginal"`` for Laplace's approximation to the log marginal likelihood under the
        network's priors, or ``"bic"``. Both integrate out partially pooled group effects.
    required, forbidden
        ``(parent, child)`` arcs that the graph must have, and must not have. A parent such
        as ``"x[t-1]"`` names a lag.
    tiers
        Lists of nodes, earliest first. No arc points to an earlier tier. Other nodes are free.
    max_parents
        The most parents that a node may have, earlier values included.
    max_lag
        The longest lag to try, in steps. By default 1 with a ``sequence`` or a ``time``, or else 0.
    restarts
        How often to disturb the best graph and climb again.
    tabu
        How many moves a climb makes without improving, and how many graphs it will not revisit.
    imputations
        How many times each round of structural EM completes rows that have gaps, or censored times
        that may be parents.
    executor
        Any `concurrent.futures.Executor` on which to run the restarts.
    random_seed
        Makes the result repeat, on any executor.
    progressbar
        Whether to show progress, on standard error.

    Returns
    -------
    LearnedStructure
        The network, its score, its CPDAG and the runners-up.
    """
    problem = read_problem(data, **{k: v for k, v in locals().items() if k in SETTINGS})
    check_effort(restarts, tabu, imputations)
    climber = Climber(problem.constraints, tabu, restarts, executor)
    return search(problem, climber, imputations, make_rng(random_seed), progressbar)


def check_effort(restarts: int, tabu: int, imputations: int) -> None:
    """Refuse settings that are not counts."""
    require_count("restarts", restarts, least=0)
    require_count("tabu", tabu, least=0)
    require_count("imputations", imputations)


def search(
    problem: Problem,
    climber: Climber,
    imputations: int,
    rng: np.random.Generator,
    progressbar: bool = False,
) -> LearnedStructure:
    """Do what `learn_structure` does for a problem that is already read."""
    with one_blas_thread(), progress_bar(progressbar) as advance:
        found, *later = explore(problem, climber, imputations, rng, advance("Searching"))
        pruning = advance("Pruning")
        scorer, best, score = prune(found, pruning)
        for other in later:
            rival = prune(other, pruning)
            # The first search is the sharper one for graphs in which no such time has a child.
            if rival[2] > score and (to_arcs(rival[1]) & ~found.constraints.allowed).any():
                found, (scorer, best, score) = other, rival
        estimate = None
        if problem.panel is None:
            schema, joint, _ = scorer.mode(best)
            estimate = Model(with_derivations(schema, problem.table), joint)
        networks, gains = _ranking(problem, found.constraints, scorer, best, found.summits)
    names = ["best", *(f"runner-up {rank}" for rank in range(1, len(networks)))]
    table = pd.DataFrame(
        {
            "score": score + np.array(gains),
            "difference": gains,
            "change": [_change(networks[0], network) for network in networks],
        },
        names,
    )
    return LearnedStructure(
        networks[0],
        score,
        problem.score,
        class_of(networks[0], problem.constraints.fixed(problem.names, to_arcs(best))),
        dict(zip(names[1:], networks[1:], strict=True)),
        table,
        estimate,
        problem.notes,
    )


def _ranking(
    problem: Problem, constraints: Constraints, scorer: Scorer, best: Graph, summits: list[Graph]
) -> tuple[list[Network], list[float]]:
    """Give the best network, then the best of each other class among neighbours and summits."""
    near = Position(scorer, constraints, best).neighbours()
    others = [*summits, *(graph for _, graph in islice(near, len(best) + 4 * _RUNNERS_UP))]
    others = [graph for graph in dict.fromkeys(others) if np.isfinite(scorer.total(graph))]
    classes: dict[CPDAG, tuple[Network, float]] = {}
    for graph in [best, *sorted(others, key=lambda graph: -round(scorer.total(graph), 6))]:
        network = problem.network(graph, scorer.poolings(graph))
        classes.setdefault(class_of(network), (network, scorer.total(graph) - scorer.total(best)))
        if len(classes) > _RUNNERS_UP:
            break
    return [network for network, _ in classes.values()], [gain for _, gain in classes.values()]


def _change(best: Network, other: Network) -> str:
    old, new = set(arcs_of(best)), set(arcs_of(other))
    words = [
        f"{'reverse' if (b, a) in new else 'drop'} {a} -> {b}" for a, b in sorted(old - new)
    ] + [f"add {a} -> {b}" for a, b in sorted(new - old) if (b, a) not in old]
    return ", ".join(words[:4]) + (f" and {len(words) - 4} more" if len(words) > 4 else "")
