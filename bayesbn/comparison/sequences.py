"""Comparing by whole sequences: pairing them, holding them out, and splitting their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.comparison.alignment import align, check_same_nodes, same_steps
from bayesbn.comparison.held_out import HeldOut, mean_error
from bayesbn.deferred import nx
from bayesbn.errors import LimitError
from bayesbn.fitting.fit import Fit
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.loo.by_sequence import BySequence, held_out
from bayesbn.fitting.loo.segments import BySegment, longest_lag
from bayesbn.fitting.loo.sequences import Own, Sequences
from bayesbn.fitting.refitting import refit
from bayesbn.parallel import one_blas_thread
from bayesbn.progress import counting

# A split that goes step by step takes so many draws, and at most so many passes over the rows.
_DRAWS, _MOST_PASSES = 100, 1000


def by_sequences(fits: Mapping[str, Fit]) -> dict[str, BySequence]:
    """Give all fits the sequences of those that have lags; nothing if none has."""
    lagged = {name: own for name, fit in fits.items() if (own := fit.by_sequence)}
    if not lagged:
        return {}
    check_same_nodes({name: fit.schema for name, fit in fits.items()})
    same_steps({name: fits[name] for name in lagged})
    (first_name, first), *_ = lagged.items()
    others = {name: fit for name, fit in fits.items() if name not in lagged}
    positions, table = align({first_name: first.fit} | others), first.fit.rows
    rows = {name: table.passed[np.argsort(positions[name])] for name in others}
    places = {name: (table.sequence[own], first.steps[own]) for name, own in rows.items()}
    if isinstance(first, BySegment):
        # All must score the same steps, so the longest start decides.
        skipped = max(longest_lag(fit.schema) for fit in fits.values())
        return {n: BySegment(fit, skipped, *places.get(n, ())) for n, fit in fits.items()}
    lagged |= {name: BySequence(fits[name], *own, first.units) for name, own in places.items()}
    return {name: lagged[name] for name in fits}


def leave_out(
    sequences: Sequences, fold: Array, target: int | None, own: Own | None, **settings: Any
) -> tuple[HeldOut, Array, tuple[str, ...]]:
    """Refit without some sequences, and score them. No level is scored apart from them."""
    fit = refit(sequences.schema, sequences.without(fold), **settings)
    with one_blas_thread():
        scores, reached, sway = held_out(sequences, fit, fold, target, own)
    error = mean_error(sway.reshape(settings["chains"], -1))
    found = HeldOut(scores.sum(axis=1), error, ~reached.all(axis=1))
    return found, np.zeros((1, 0)), fit.verdict.problems


def by_node(scored: BySequence, order: Sequence[str], loo: elpd.Pointwise) -> Array:
    """Give (sequence, node) scores that add up to each sequence's LOO.

    A node's is that of its values, each given the earlier steps and the nodes before it in its own.
    """
    sequences, schema = scored.sequences, scored.fit.schema
    nodes, source = np.array([schema.node(name) for name in order]), sequences.timeline.source
    parts, shares = sequences.parts(None), np.zeros((len(scored.units), len(nodes)))
    totals = np.zeros((len(scored.units), len(parts)))
    for part, factors in enumerate(parts):
        pieces, which = scored.chunks(None, factors)
        totals[:, part] = elpd.psis(pieces, which.max() + 1, scored.fit.relative_ess).elpd[which]
    if loo.parts is not None:
        totals = np.where(np.isnan(loo.parts[:, :1]), totals, loo.parts[:, parts.argmax(axis=1)])
    # The parts' scores differ from the whole's by Monte Carlo error alone.
    totals += (loo.elpd - totals.sum(axis=1))[:, None] / len(parts)
    for members in _joined(scored, parts, nodes):
        factors = parts[members].any(axis=0)
        own = np.flatnonzero(np.isin(nodes, source[factors & ~sequences.given]))
        if len(own) > 1:
            shares[:, own] += _step_by_step(
                scored, factors, nodes.tolist(), nodes[own], totals[:, members].sum(1)
            )
        else:
            shares[:, own] += totals[:, members].sum(axis=1, keepdims=True)
    return shares


def _joined(scored: BySequence, parts: Array, nodes: Array) -> list[list[int]]:
    """Join the parts between which an arc runs against the order of the nodes."""
    schema, source = scored.fit.schema, scored.sequences.timeline.source
    place = {node: index for index, node in enumerate(nodes.tolist())}
    graph, within = nx.empty_graph(len(parts)), schema.network.written.graph
    for child in (node for node in place if not scored.sequences.given[node]):
        for above in map(schema.node, nx.ancestors(within, schema.variables[child].name)):
            if place.get(above, -1) > place[child] and not scored.sequences.given[above]:
                both = np.isin(source, [above, child]) & ~scored.sequences.given
                nx.add_path(graph, np.flatnonzero(parts[:, both].any(axis=1)).tolist())
    return [sorted(members) for members in nx.connected_components(graph)]


def _step_by_step(
    scored: BySequence, factors: Array, order: list[int], nodes: Array, total: Array
) -> Array:
    """Split by the chain rule. What leaving out costs goes to the nodes that are least certain."""
    sequences, table = scored.sequences, scored.sequences.table
    joint = scored.joint.take(slice(None, None, max(1, scored.joint.n_draws // _DRAWS)))
    step = scored.steps
    n_steps = int(step.max()) + 1
    if n_steps * len(nodes) > _MOST_PASSES or isinstance(scored, BySegment):
        raise LimitError(
            f"Missing values or reversed arcs join {len(nodes)} nodes, whose scores can be split "
            f"only in 5 or more sequences of up to {_MOST_PASSES // len(nodes)} steps. Compare "
            "with target= instead."
        )
    terms, before = np.zeros((len(nodes), len(sequences), joint.n_draws)), np.zeros(1)
    for now in counting(range(n_steps), "Splitting scores"):
        for place in range(len(nodes)):
            later = np.isin(sequences.timeline.source, order[order.index(nodes[place]) + 1 :])
            blank = np.where(step[:, None] == now, later, step[:, None] > now) & ~sequences.given
            seen = replace(table, values=np.where(blank, np.nan, table.values))
            after = sequences.log_prob(joint, seen, None, factors)
            terms[place], before = terms[place] + after - before, after
    means, doubt = terms.mean(axis=2).T, terms.var(axis=2).T + 1e-12
    return means + (total - means.sum(axis=1))[:, None] * doubt / doubt.sum(axis=1, keepdims=True)
