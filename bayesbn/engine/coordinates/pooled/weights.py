"""How the data's weight in a `Sequencing` follows the scales, from 1 at their typical values.

The first weight is common, and follows the rows' mean log residual sd. Then come those of levels
with a residual sd of their own. The last are for the head's variables and a field's, whose variance
is in part that of the effects which were integrated out, or of a cell of parents with few rows.
"""

from typing import Any

import numpy as np
from scipy import sparse

from bayesbn.arrays import Array, members_of
from bayesbn.data.table import Table
from bayesbn.engine.coordinates.pooled.curvature import SparseQuadratic
from bayesbn.engine.coordinates.pooled.sequence import Sequencing
from bayesbn.engine.coordinates.pooled.sets import FEW_ROWS
from bayesbn.engine.pools import Pools
from bayesbn.model.regression import Regression

# A smaller share of a variance is left with the rows'.
_LEAST_SHARE = 0.002


class Weights:
    """The weights of one node.

    Attributes
    ----------
    designs
        Those of the complete rows in each combination of parents that has few.
    """

    def __init__(self, node: Regression, quadratic: SparseQuadratic, rows: Table) -> None:
        self._node, self._quadratic = node, quadratic
        self._follows = node.response.scaled and quadratic.curvature is not None
        self._rows = rows = rows.take(~np.isnan(rows.values[:, node.node]))
        self._strata, self._design = np.zeros(0, int), sparse.csr_array((0, len(quadratic.centre)))
        self.designs: list[Array] = []
        if self._follows and node.n_strata > 1:
            complete, matrix, strata = node.complete_rows(node.schema.standardise(rows.values))
            few = np.bincount(strata)[strata] < FEW_ROWS
            self._strata, sds = strata[few], quadratic.typical.aux[0, strata[few], :1]
            self.designs = [matrix[few][own] for own in members_of(self._strata)]
            self._design = self._with_effects(matrix[few] / sds, rows.group[complete[few]])

    def _with_effects(self, matrix: Array, group: Array) -> sparse.csr_array:
        """Widen some rows of the design to all the node's parameters."""
        node, at = self._node, self._quadratic.at
        values, places = [matrix], [np.broadcast_to(at.coefficients[0, 0], matrix.shape)]
        for h, own in zip(node.hierarchies, at.groups, strict=True):
            values.append(matrix[:, h.columns])
            places.append(own.effects[node.schema.levels(group, h.column), 0])
        entries, shape = np.hstack(values), (len(matrix), len(self._quadratic.centre))
        first = np.arange(len(matrix) + 1) * entries.shape[1]
        return sparse.csr_array((entries.ravel(), np.hstack(places).ravel(), first), shape)

    def record(
        self, pools: Pools, start: int, sequence: Sequencing, table: Array
    ) -> tuple[dict[str, Any], Array]:
        """Store them for a node whose parameters begin at ``start``; give each variable's too."""
        sigmas = np.concatenate([np.broadcast_to(own.sigmas, len(own)) for own in sequence.sets])
        levels, n_mixed = np.unique(np.append(sigmas, -1)), len(sequence.mixed)
        used, mixing = np.searchsorted(levels, sigmas), self._mixing(sequence, table)
        used[sequence.mixed] = len(levels) + np.arange(n_mixed)
        return {
            **self._residual_sds(pools, start, levels),
            **{"n_mixed": n_mixed, "mixed_first": pools.ints(mixing.indptr)},
            **{
                "mixed_source": pools.ints(mixing.indices),
                "mixed_value": pools.floats(mixing.data),
            },
            **{
                "weights": pools.work(len(levels) + n_mixed),
                "variances": pools.work(mixing.shape[1]),
            },
        }, used

    def _mixing(self, sequence: Sequencing, table: Array) -> sparse.csr_array:
        """Give the last variances in terms of the common one, the table's and the strata's."""
        kinds, by_kind, by_row = sequence.sources_of_information(self._design)
        typical = np.append(
            table, self._quadratic.typical.aux[0, :, :1][: self._node.n_strata * self._follows]
        )
        shares = np.zeros((len(typical), len(sequence.mixed)))
        shares[kinds] = by_kind
        np.add.at(shares, len(table) + self._strata, by_row)
        shares[shares < _LEAST_SHARE] = 0
        rest = np.maximum(1 - shares.sum(axis=0), 1e-6)
        # An entry that is zero is a correlation's, and no variable's sd.
        shares /= np.where(typical, typical, 1)[:, None] ** 2
        return sparse.csr_array(np.vstack([rest, shares]).T)

    def _residual_sds(self, pools: Pools, start: int, levels: Array) -> dict[str, Any]:
        node, rows, at, curved = self._node, self._rows, self._quadratic.at, self._quadratic.curved
        places, shares, usual = [np.zeros(0, np.int64)] * 2, [np.zeros(0)], np.zeros(len(levels))
        if self._follows:
            codes = np.nan_to_num(rows.values[:, list(node.design.discrete)]).astype(int)
            places, members = [at.aux[0, :, 0], places[1]], [(node.stratum(codes), node.n_strata)]
            for h, own in zip(node.hierarchies, at.groups, strict=True):
                if h.n_aux:
                    places.append(own.aux[:, 0])
                    members.append((node.schema.levels(rows.group, h.column), h.n_levels))
            shares = [np.bincount(own, rows.tally, n) / max(rows.n_rows, 1) for own, n in members]
            logs = np.hstack([np.log(curved[:, places[0]]), curved[:, np.concatenate(places[1:])]])
            each = (logs @ np.concatenate(shares))[:, None] + curved[:, levels] * (levels >= 0)
            usual = -np.log(np.exp(-2 * each).mean(axis=0))
        return {
            **{"n_sigmas": len(places[0]), "n_shifts": sum(map(len, places[1:]))},
            "averaged": pools.ints(start + np.concatenate(places)),
            "shares": pools.floats(np.concatenate(shares)),
            **{"n_weights": len(levels), "levels": pools.ints(start + levels)},
            "usual": pools.floats(usual),
        }
