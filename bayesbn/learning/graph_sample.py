"""Graphs drawn from their posterior, and the posterior of the parameters under each.

Given complete rows, a node's posterior depends only on its own parents. So each **family**, a node
with one set of parents, is sampled once, when a question first needs it, for all the graphs that
have it. With gaps, each graph goes with one of the search's completions.
"""

import warnings
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.derived import with_derivations
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import ConvergenceWarning, listing
from bayesbn.fitting.sampling import fit_rows
from bayesbn.inference.covariates import Covariates
from bayesbn.inference.rows import scored_rows
from bayesbn.learning.layers import exact_graphs, tabulate
from bayesbn.learning.models import Graph
from bayesbn.learning.problem import Problem
from bayesbn.learning.scores import Scorer
from bayesbn.model.labelled import to_dataset
from bayesbn.model.parameters import Parameters
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression, regressions
from bayesbn.posterior.draws import Draws
from bayesbn.progress import counting
from bayesbn.spec.columns import KINDS
from bayesbn.spec.network import Network
from bayesbn.spec.node import Node

GRAPHS, DRAWS_EACH = 200, 20
# The graphs are picked evenly from this many times more, in order, which evens out their luck.
_OVERSAMPLING = 10
_CHAINS, _LEAST_DRAWS, _TUNE, _MOST_R_HAT = 2, 200, 200, 1.05
# So many short runs will fail now and then. This share of the graphs may rest on one that did.
_TOLERATED = 0.1


class _Family(NamedTuple):
    """A node's regression. Its completion is 0 if none of its columns has gaps."""

    node: int
    parents: tuple[int, ...]
    pooling: str
    completion: int


class _Part(Draws):
    """The part of some graphs that a question needs, on one completion of the rows."""

    fitted = True

    def __init__(
        self, nodes: Sequence[Regression], draws: list[Parameters], seed: int, *rows: Table
    ) -> None:
        super().__init__(nodes, to_dataset(nodes, draws, chains=1), seed)
        self._seen, self._filled = rows

    @property
    def rows(self) -> Table:
        return self._seen

    @property
    def _averaged_rows(self) -> Table:
        return self._filled

    @cached_property
    def covariates(self) -> Covariates | None:
        return Covariates.of(self.schema, self._filled, None) if self.schema.given.any() else None


class GraphSample:
    """A fixed sample of graphs, so that all answers pair up draw by draw.

    Parameters
    ----------
    scorers, sampled
        For each completion, its scorer, and its log-weights of parent sets if the method was
        ``exact``, or else the graphs that its chains kept.
    candidates
        Shape (node, candidate): what the bits of a set stand for.
    """

    def __init__(
        self,
        problem: Problem,
        scorers: Sequence[Scorer],
        candidates: Array,
        sampled: Sequence[Array],
        exact: bool,
        seed: int,
    ) -> None:
        self.problem, self.seed, self._scorers = problem, seed, scorers
        self._candidates, self._sampled, self._exact = candidates, sampled, exact
        self._posteriors: dict[_Family, Parameters] = {}

    @cached_property
    def graphs(self) -> list[tuple[int, Graph]]:
        """Each graph with its completion."""
        rng, found = np.random.default_rng(self.seed), []
        shares = np.array_split(np.arange(GRAPHS), len(self._scorers))
        bits = 1 << np.arange(self._candidates.shape[1])
        for completion, count in enumerate(map(len, shares)):
            own = self._sampled[completion]
            if self._exact and len(bits):
                own = exact_graphs(tabulate(self._candidates, own), _OVERSAMPLING * count, rng)
            own = own[np.lexsort(own.T)].astype(np.int64)
            picks = (np.arange(count) + rng.random()) * len(own) / max(count, 1)
            for sets in own[picks.astype(int)]:
                pairs = zip(self._candidates, sets, strict=True)
                graph = tuple(tuple(pool[chosen & bits > 0].tolist()) for pool, chosen in pairs)
                found.append((completion, graph))
        return found

    @cached_property
    def _families(self) -> list[list[_Family]]:
        """Those of each graph."""
        gaps, found = np.isnan(self.problem.rows.values).any(axis=0), list[list[_Family]]()
        gaps[self.problem.drawn] = True
        for completion, graph in self.graphs:
            scorer = self._scorers[completion]
            found.append([])
            for node, pooling in enumerate(scorer.poolings(graph)):
                parents = (*graph[node], *scorer.models.adjustments[node])
                own = completion if gaps[[node, *parents]].any() else 0
                found[-1].append(_Family(node, parents, pooling, own))
        return found

    @cached_property
    def _users(self) -> dict[_Family, list[int]]:
        """The graphs that have each family."""
        found: dict[_Family, list[int]] = {}
        for at, families in enumerate(self._families):
            for family in families:
                found.setdefault(family, []).append(at)
        return found

    @cached_property
    def schema(self) -> Schema:
        """The columns of the search."""
        return with_derivations(self.problem.schema, self.problem.table)

    def _schema_of(
        self, families: Sequence[_Family], others: Collection[int]
    ) -> tuple[Schema, list[int]]:
        """Give a schema in which only some families are modelled, and the nodes that it keeps."""
        whole, modelled = self.schema, {own.node: own for own in families}
        declared, names = whole.declared, whole.network.names
        kept = sorted({*modelled, *others, *(p for own in families for p in own.parents)})
        nodes = {names[n]: Node(level=whole.variables[n].level) for n in kept if n not in modelled}
        graph: list[object] = [names[node] for node in kept]
        for node, parents, pooling, _ in families:
            name = names[node]
            own = nodes[name] = replace(declared.nodes.get(name, Node()), pooling=pooling)
            graph += [(names[p], name) for p in parents if names[p] not in own.sides.values()]
        settings = declared.to_dict() | {"graph": graph, "nodes": nodes, "missing": None}
        for kind in KINDS:
            settings[kind] = {n: own for n, own in getattr(declared, kind).items() if n in nodes}
        settings["given"] = [names[node] for node in kept if node not in modelled]
        variables = (
            replace(whole.variables[node], given=node not in modelled, imputed_from=None)
            for node in kept
        )
        derived = tuple(d for d in whole.derivations or () if nodes.keys() >= {*d.members})
        groupings = tuple(
            replace(own, constant=tuple(name for name in own.constant if name in nodes))
            for own in whole.groupings
        )
        return Schema(Network.from_dict(settings), tuple(variables), groupings, derived), kept

    def _rows(self, completion: int | None, kept: list[int]) -> Table:
        """Give some columns in the data's units, as they were seen or as they were completed."""
        if completion is None:
            return replace(self._seen, values=self._seen.values[:, kept])
        values = self._scorers[completion].completions[0]
        columns = [self.schema.variables[node].in_units(values[:, node]) for node in kept]
        return replace(self._seen, values=np.column_stack(columns))

    @cached_property
    def _seen(self) -> Table:
        return self.problem.table.take(scored_rows(self.schema, self.problem.table))

    def _sample(self, family: _Family) -> bool:
        """Sample a family's posterior, and tell whether that went badly."""
        schema, kept = self._schema_of([family], ())
        draws = max(-(-DRAWS_EACH * len(self._users[family]) // _CHAINS), _LEAST_DRAWS)
        program = Program.of(schema, self._rows(family.completion, kept))
        seed = zlib.crc32(repr(family).encode(), self.seed % 2**32)
        fit = fit_rows(program, draws=draws, chains=_CHAINS, tune=_TUNE, random_seed=seed)
        self._posteriors[family] = fit.parameters[kept.index(family.node)]
        return bool(fit.verdict.divergences or fit.verdict.r_hat > _MOST_R_HAT)

    def parts(
        self, needs: Sequence[Collection[int]], others: Collection[int]
    ) -> Iterator[tuple[list[int], Draws]]:
        """Yield sets of graphs, each with a model of the nodes that it ``needs``.

        The ``others`` are given in it.
        """
        alike: dict[tuple[int, tuple[_Family, ...]], list[int]] = {}
        for at, nodes in enumerate(needs):
            families = tuple(self._families[at][node] for node in sorted(nodes))
            alike.setdefault((self.graphs[at][0], families), []).append(at)
        wanted = dict.fromkeys(own for _, families in alike for own in families)
        new = [own for own in wanted if own not in self._posteriors]
        failed = [own for own in counting(new, "Sampling under each graph") if self._sample(own)]
        if (share := len({at for own in failed for at in self._users[own]}) / GRAPHS) > _TOLERATED:
            names = dict.fromkeys(self.schema.variables[own.node].name for own in failed)
            warnings.warn(
                f"Under {share:.0%} of the graphs, the regression of {listing(names)} did not "
                "converge. Fit the consensus graph, and see what its verdict advises.",
                ConvergenceWarning,
                stacklevel=4,
            )
        for key, members in counting(alike.items(), "Averaging"):
            yield members, self._part(*key, members, others)

    def _part(
        self,
        completion: int,
        families: Sequence[_Family],
        members: list[int],
        others: Collection[int],
    ) -> Draws:
        schema, kept = self._schema_of(families, others)
        nodes = regressions(schema)
        draws = [Parameters.zeros(node, DRAWS_EACH * len(members)) for node in nodes]
        for family in families:
            # Each graph that has a family has draws of its own, spread over both chains.
            users = self._users[family]
            picks = np.searchsorted(users, members)[:, None] + len(users) * np.arange(DRAWS_EACH)
            posterior = self._posteriors[family]
            picks = picks.ravel() * posterior.coefficients.shape[-1] // (DRAWS_EACH * len(users))
            draws[kept.index(family.node)] = posterior.draws(picks)
        rows = self._rows(None, kept), self._rows(completion, kept)
        return _Part(nodes, draws, self.seed + members[0], *rows)
