"""Answers averaged over the posterior of the graph."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import xarray as xr

from bayesbn.display import counted
from bayesbn.errors import AccuracyWarning, ModelError
from bayesbn.learning.graph_sample import DRAWS_EACH, GraphSample
from bayesbn.learning.models import Graph
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.evidence import Settings

# A warning that fewer of the graphs raise than this is left out.
_OFTEN = 0.2


class Averaging:
    """What a posterior over graphs can be asked."""

    _sample: GraphSample | None

    def query(
        self,
        target: str | Sequence[str],
        evidence: Settings = None,
        do: Settings = None,
        group: Any = None,
        **options: Any,
    ) -> Answer:
        """Do what `Model.query` does, with a graph and its parameters for each draw.

        The regressions that a question needs are sampled when it is first asked, and kept.

        Parameters
        ----------
        target, evidence, do, group, **options
            As for `Model.query`.

        Returns
        -------
        Answer
            With one chain: 20 draws under each of 200 graphs.
        """
        sample = self._graphs()
        forced, seen = _nodes(sample, do), _nodes(sample, target) | _nodes(sample, evidence)
        # A new group's mean of a parent follows from that parent's own regression.
        cut = set() if sample.schema.groupings else forced
        needs = [_above(_digraph(graph, cut), seen | forced) - cut for _, graph in sample.graphs]
        return _averaged(
            sample, needs, seen | forced, lambda m: m.query(target, evidence, do, group, **options)
        )

    def effect(
        self,
        outcome: str,
        treatment: str | Sequence[str],
        levels: Sequence[Any] | None = None,
        state: Any = None,
        *,
        among: Settings = None,
        by: Any = None,
        do: Settings = None,
        **options: Any,
    ) -> Answer:
        """Do what `Model.effect` does, with a graph and its parameters for each draw.

        Under a graph in which no path leads from the treatment to the outcome, there is no effect.
        So the posterior often has a spike there. Its size is among the answer's notes.

        Parameters
        ----------
        outcome, treatment, levels, state, among, by, do, **options
            As for `Model.effect`. No graph may have the treatment cause a column in ``among`` or
            ``by``, which ``tiers`` or ``given`` can see to.

        Returns
        -------
        Answer
            With one chain: 20 draws under each of 200 graphs.
        """
        sample, names = self._graphs(), self._graphs().schema.network.names
        treated, (target, *_) = _nodes(sample, treatment), _nodes(sample, [outcome])
        forced = treated | _nodes(sample, do)
        conditions = _nodes(sample, among) | _nodes(sample, by)
        for name in (names[node] for node in forced if names[node] in sample.problem.copies):
            raise ModelError(
                f"An average over graphs takes treatments at the present step, unlike {name!r}. "
                "Fit the consensus graph for that."
            )
        graphs = [_digraph(graph, forced) for _, graph in sample.graphs]
        for node in sorted(conditions):
            causes = {*forced, target} - {node}
            later = np.mean(
                [bool(causes & nx.ancestors(_digraph(g, ()), node)) for _, g in sample.graphs]
            )
            if later:
                raise ModelError(
                    f"In {later:.0%} of the graphs, {names[node]!r} follows from the treatment "
                    "or the outcome, so it cannot define a subgroup. If it comes first, say so in "
                    "tiers."
                )
        needs = [
            (_above(own, {target}) & _above(own.reverse(), forced)) - forced | {target}
            for own in graphs
        ]
        found = _averaged(
            sample,
            needs,
            {target, *forced, *conditions},
            lambda m: m.effect(
                outcome, treatment, levels, state, among=among, by=by, do=do, **options
            ),
        )
        none = np.mean([treated.isdisjoint(nx.ancestors(own, target)) for own in graphs])
        note = f"In {none:.0%} of them no path leads to {outcome!r}, so that there is no effect."
        return replace(found, notes=(found.notes[0] + f" {note}" * bool(none), *found.notes[1:]))

    def _graphs(self) -> GraphSample:
        if self._sample is None:
            raise ModelError("These probabilities hold no graphs. Use arc_probabilities(data).")
        return self._sample


def _nodes(sample: GraphSample, named: Any) -> set[int]:
    """Give the positions of the nodes that an argument names."""
    if named is None:
        return set()
    names = named.keys() if hasattr(named, "keys") else named
    names = names if isinstance(names, Collection) and not isinstance(names, str) else [names]
    groups = list(sample.schema.network.groups)
    return {sample.schema.node(name) for name in names if name not in groups}


def _digraph(graph: Graph, cut: Collection[int]) -> nx.DiGraph:
    children_to_parents = {n: () if n in cut else parents for n, parents in enumerate(graph)}
    return nx.DiGraph(children_to_parents).reverse()


def _above(graph: nx.DiGraph, nodes: set[int]) -> set[int]:
    return nodes.union(*(nx.ancestors(graph, node) for node in nodes))


def _averaged(
    sample: GraphSample,
    needs: Sequence[set[int]],
    named: set[int],
    ask: Callable[[Draws], Answer],
) -> Answer:
    """Ask each graph's model, and put the draws in the order of the graphs."""
    given = set(np.flatnonzero(sample.schema.given).tolist())
    answers, order, raised = [], list[int](), list[tuple[int, str]]()
    for members, model in sample.parts([own - given for own in needs], named):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", AccuracyWarning)
            answers.append(ask(model))
        raised += [(len(members), str(own.message)) for own in caught[:1]]
        order += members
    notes = [f"Averaged over {counted(len(order), 'draw')} of the graph."]
    if sum(count for count, _ in raised) > _OFTEN * len(order):
        notes.append(max(raised)[1])
        warnings.warn(notes[-1], AccuracyWarning, stacklevel=3)
    draws = xr.concat([own.draws.drop_vars("draw") for own in answers], "draw", join="inner")
    positions = (DRAWS_EACH * np.argsort(order)[:, None] + np.arange(DRAWS_EACH)).ravel()
    draws = draws.isel(draw=positions).assign_coords(draw=np.arange(len(positions)))
    sizes = [own.draws.sizes["draw"] for own in answers]
    error = float(np.average([own.error for own in answers], weights=sizes))
    return Answer(
        draws, answers[0].label, error, sample.seed, tuple(notes), groups=answers[0].groups
    )
