"""Laying out a partially pooled node's map for its kernel."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import logit

from bayesbn.arrays import Array, run_edges, starts
from bayesbn.data.table import Table
from bayesbn.engine import positive
from bayesbn.engine.coordinates.block import Unit
from bayesbn.engine.coordinates.pooled.curvature import SparseQuadratic, logged_aux, raw_aux
from bayesbn.engine.coordinates.pooled.kernel import HIERARCHY
from bayesbn.engine.coordinates.pooled.sequence import Sequencing
from bayesbn.engine.coordinates.pooled.sequence_kernel import SEQUENCE
from bayesbn.engine.coordinates.pooled.sets import Sets
from bayesbn.engine.coordinates.pooled.weights import Weights
from bayesbn.engine.pools import Pools
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.priors import log_positive
from bayesbn.terms.hierarchy import Hierarchy

_NUDGE = 1e-4


class PooledBlock(Unit):
    """The coordinates of a node: each hierarchy's own parameters, then the sequences' scores.

    Attributes
    ----------
    n_hyper, size
        The number of the former, and of all.
    """

    def __init__(self, node: Regression, quadratic: SparseQuadratic, rows: Table) -> None:
        super().__init__(node, 0, quadratic.typical)
        self._quadratic, self._rows, at = quadratic, rows, quadratic.at
        self._logged = logged_aux(node)
        self._offset = np.zeros(len(quadratic.centre))
        self._offset[at.coefficients], self._offset[at.aux] = (
            node.coefficient_prior[0],
            quadratic.centre[at.aux],
        )
        self._weights, curved = Weights(node, quadratic, rows), quadratic.curvature is not None
        sets = Sets(self, at, len(self._offset), curved, self._weights.designs)
        coefficients, aux = list(sets.coefficients()), list(sets.auxiliaries())
        self._table, (curvature, linear) = sets.table, self._with_aux_priors()
        self._sequences = [
            Sequencing(own, sets.table.typical, curvature, linear)
            for own in ([aux, coefficients] if node.response.scaled else [coefficients + aux])
        ]
        # One point, such as a mode, does not tell how far an sd's posterior reaches.
        self._stretches = [
            _stretch(node, h, own.sd * (len(quadratic.curved) > 1))
            for h, own in zip(node.hierarchies, self.typical.groups, strict=True)
        ]
        self.n_hyper = sum(hierarchy.n_hyper for hierarchy in node.hierarchies)
        self.size = self.n_hyper + sum(sequence.n for sequence in self._sequences)

    def _with_aux_priors(self) -> tuple[sparse.csr_array, Array]:
        """Give the quadratic around the offset, with what the auxiliaries' priors add to sd 1."""
        q, more, at = self._quadratic, np.zeros(len(self._offset)), self._quadratic.at
        if q.curvature is None:
            # A climb must not start in steps as wide as a vague prior.
            more[at.coefficients] = np.maximum(1 - self.sd**-2, 0) * (self.node.scale_of < 0)
            return sparse.diags_array(more, format="csr"), (q.centre - self._offset) * (more > 0)
        linear = q.score + q.curvature @ (q.centre - self._offset)
        priors = self.node.aux_priors * self.node.n_strata
        for place, prior, logged in zip(at.aux.ravel(), priors, self._logged, strict=True):
            form, near = np.array(prior.form), q.centre[place] + np.array([0, _NUDGE])
            slopes = [
                log_positive(np.exp(raw), raw, form)[1]
                if logged
                else positive.constrain(raw, form)[3]
                for raw in near
            ]
            linear[place] += slopes[0] * (not self.node.response.scaled)
            more[place] = max((slopes[0] - slopes[1]) / _NUDGE - 1, 0)
        return q.curvature + sparse.diags_array(more, format="csr"), linear

    def raw_hyper(self, parameters: Parameters) -> tuple[Array, Array]:
        """Give the first coordinates, with correlations at zero, and mark those that are sds."""
        raw, is_sd = [], []
        hierarchies = zip(self.node.hierarchies, self._stretches, strict=True)
        for (h, stretch), own in zip(hierarchies, parameters.groups, strict=True):
            low = h.structure.shape_low
            shape = logit((own.shape - low) / (1 - low))
            sds = (
                positive.unstretch(own.sd, stretch)
                if stretch.all()
                else positive.unconstrain(own.sd, h.sd_priors)[0]
            )
            raw += [sds, np.zeros(len(h.pairs)), shape]
            is_sd.append(np.arange(h.n_hyper) < len(own.sd))
        return np.concatenate(raw), np.concatenate(is_sd)

    def runaway(self) -> Array:
        """Mark the coordinates that have no useful joint mode, since effects can fit rows exactly.

        They are the sds of the auxiliaries' effects and, where a flat map does not make up for
        it, the auxiliaries of a node with nearly as many effects as rows.
        """
        node, at = self.node, self._quadratic.at
        hyper = [
            (np.arange(h.n_hyper) >= len(h.terms)) & (np.arange(h.n_hyper) < len(h.sd_priors))
            for h in node.hierarchies
        ]
        n_rows = np.isfinite(self._rows.values[:, node.node]) @ self._rows.tally
        crowded = 2 * sum(own.effects.size for own in at.groups) > n_rows
        followed = node.response.scaled and self._quadratic.curvature is not None
        held = crowded and not (followed or node.response.discrete)
        sets = (own for sequence in self._sequences for own in sequence.sets)
        scores = [np.full(len(s), held and np.isin(s.output.indices, at.aux).all()) for s in sets]
        return np.concatenate(hyper + scores)

    def plain_scores(self, parameters: Parameters, work: Array) -> Array:
        """Invert a flat map, from the scratch space of an evaluation at the same scales."""
        values, at, found = np.zeros(len(self._offset)), self._quadratic.at, []
        at.put(parameters, values)
        values[at.aux.ravel()] = raw_aux(self.node, parameters.aux.ravel())[0]
        table = work[self._record["table"] :][: len(self._table.kinds)]
        for own, record in zip(self._sequences, self._headers, strict=True):
            rotated = lsqr(own.output, values - self._offset, atol=1e-14, btol=1e-14)[0]
            parts = np.split(rotated, starts(np.array([s.output.shape[1] for s in own.sets]))[1:-1])
            t = np.concatenate(
                [
                    part if s.rotation is None else part @ s.rotation / (s.rotation**2).sum(axis=0)
                    for s, part in zip(own.sets, parts, strict=True)
                ]
            )
            precision, weight, spread, _ = work[record["steps"] :][: 4 * own.n].reshape(4, -1)
            mean = t - own.links.innovations(own.n, table) @ t
            found.append(t / spread - spread * (weight * own.linear + precision * mean))
        return np.concatenate(found)

    def record(self, pools: Pools, x: int, start: int, sds: int) -> dict[str, Any]:
        """Store the map, given where its coordinates, its parameters and the columns' sds begin."""
        node, at, table = self.node, self._quadratic.at, self._table
        factors = pools.work(len(table.factors))
        first = x + self.n_hyper + starts(np.array([own.n for own in self._sequences]))
        weights = self._weights.record(pools, start, self._sequences[-1], table.typical)
        used = [np.zeros(own.n, np.int64) for own in self._sequences[:-1]] + [weights[1]]
        self._headers = [
            _sequence(own, pools, int(low), start, self._offset, weight)
            for own, low, weight in zip(self._sequences, first, used, strict=False)
        ]
        self._record = {
            **{"sds": sds, "width": node.design.width, "factors": factors},
            "hierarchies": pools.records(
                HIERARCHY, list(self._hierarchies(pools, x, start, factors))
            ),
            "n_hierarchies": len(node.hierarchies),
            "sequences": pools.records(SEQUENCE, self._headers),
            "n_sequences": len(self._sequences),
            "kinds": pools.ints(list(table.kinds)),
            "n_kinds": len(table.kinds),
            "n_factors": len(table.factors),
            "aux": start + at.coefficients.size,
            "n_aux": at.aux.size,
            "forms": pools.floats([prior.form for prior in node.aux_priors * node.n_strata]),
            "logged": pools.ints(self._logged),
            "aux_centre": pools.floats(self._offset[at.aux]),
            "table": pools.work(len(table.kinds)),
            "aux_slopes": pools.work(2 * at.aux.size),
            **weights[0],
        }
        return self._record

    def _hierarchies(
        self, pools: Pools, x: int, start: int, factors: int
    ) -> Iterator[dict[str, Any]]:
        places = zip(self._quadratic.at.groups, self._table.first, self._stretches, strict=True)
        for h, (at, first, stretch) in zip(self.node.hierarchies, places, strict=True):
            prior, structure = h.shape_prior, h.structure
            yield {
                **{"x": x, "n_sds": len(at.sd), "sd": start + at.sd[0], "factors": factors + first},
                "forms": pools.floats([own.form for own in h.sd_priors]),
                "stretches": pools.floats(stretch),
                **{"n_pairs": len(h.pairs), "n_random": h.width, "factor": start + at.sd[-1] + 1},
                **{"first": pools.ints(h.first), "shapes": pools.floats(h.shapes)},
                **{"n_powers": len(structure.powers), "powers": pools.floats(structure.powers)},
                **{"has_shape": len(at.shape), "shape": start + at.shape.sum()},
                "numbers": pools.floats(
                    [structure.shape_low, prior.alpha, prior.beta, h.n_levels - 1] if prior else []
                ),
                "slopes": pools.work(h.n_hyper),
                "scratch": pools.work(3 * at.factor.size),
            }
            x += h.n_hyper


def _stretch(node: Regression, hierarchy: Hierarchy, typical: Array) -> Array:
    """Give what `positive.stretch` takes for each sd. More effects leave its upper tail lighter."""
    widths = [node.n_predictors * term.width for term in hierarchy.terms]
    counts = hierarchy.n_levels * np.append(widths, np.bincount(hierarchy.aux_of))
    straight = np.sqrt(counts).clip(3, 8)
    return np.column_stack([typical * straight / 2, straight])


def _sequence(
    own: Sequencing, pools: Pools, x: int, start: int, offset: Array, weight: Array
) -> dict[str, Any]:
    """Store a sequence, whose variables have some places among the weights."""
    n, n_head, links = own.n, own.n_head, own.links
    n_values, stride = own.output.shape[1], weight > 0
    cuts = (np.diff(own.kind) != 0) | (np.diff(weight) != stride[1:]) | np.diff(stride)
    edges = run_edges(np.append(0, cuts.cumsum()))
    turns = [
        (len(s), s.output.shape[1], -1 if s.rotation is None else pools.floats(s.rotation))
        for s in own.sets
        if s.dense
    ]
    direct = links.source + own.n_rotated * (links.source >= n_head)
    read = np.where(links.residual, n_head + n_values + links.source, direct)
    order = np.argsort(links.row, kind="stable")
    by_name = {"fixed": order[links.kind[order] == 0], "link": order[links.kind[order] > 0]}
    stored = {"link_kind": pools.ints(links.kind[by_name["link"]])}
    for name, chosen in by_name.items():
        stored[f"{name}_first"] = pools.ints(starts(np.bincount(links.row[chosen], minlength=n)))
        stored[f"{name}_source"] = pools.ints(read[chosen])
        stored[f"{name}_value"] = pools.floats(links.value[chosen])
    written = np.flatnonzero(np.diff(own.output.indptr))
    output, coupling = own.output.tocoo(), own.sparse_coupling
    # Neighbours that add to the same place would have to wait for each other.
    entries = np.argsort(output.col - output.row, kind="stable")
    stages = [
        (low, high, own.stage(low, high)) for low, high in pairwise(own.edges) if low >= n_head
    ]
    return {
        **{"x": x, "n": n, "n_head": n_head, "n_rotated": own.n_rotated},
        **{key: pools.floats(getattr(own, key)) for key in ("information", "linear", "coupling")},
        **{"constant": pools.floats(own.sd**-2.0), "n_before": pools.ints(own.n_before)},
        "runs": pools.ints(
            np.column_stack([edges[1:], *(v[edges[:-1]] for v in (own.kind, weight, stride))])
        ),
        **{"n_runs": len(edges) - 1, "turns": pools.ints(turns), "n_turns": len(turns)},
        **{"sources": pools.ints(own.sources), "n_sources": len(own.sources)},
        "dense": pools.floats(own.dense_coupling),
        "sparse_first": pools.ints(np.append(np.zeros(n_head), coupling.indptr)),
        "sparse_source": pools.ints(n_head + coupling.indices),
        "sparse_value": pools.floats(coupling.data),
        **stored,
        **{"n_outputs": len(written), "at": pools.ints(start + written)},
        **{"offset": pools.floats(offset[written]), "n_entries": output.nnz},
        "output_target": pools.ints(start + output.row[entries]),
        "output_source": pools.ints(output.col[entries]),
        "output_value": pools.floats(output.data[entries]),
        **{"stages": pools.ints(stages), "n_stages": len(stages)},
        "state": pools.work(n_head + n_values + n),
        **{"steps": pools.work(4 * n), "picked": pools.work(len(own.sources))},
    }
