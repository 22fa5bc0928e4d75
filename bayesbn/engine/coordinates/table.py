"""Coordinates for tables that are large or sparse.

The sampler holds scores for the log-odds in each row of the table. Where the data reach only some
of the rows, the directions that move none of those keep their prior, and need no map.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from bayesbn.arrays import Array, all_codes
from bayesbn.engine.coordinates.block import Unit
from bayesbn.engine.coordinates.curvature import MOST_ENTRIES, Probe
from bayesbn.engine.coordinates.tallies import Tally, logit_curvature, logits
from bayesbn.engine.pools import Pools
from bayesbn.model.regression import Regression

# A table with fewer parameters, all of whose log-odds are known better, is like any regression.
_SMALL, _LEAST_SD = 64, 0.5
# The most log-odds that get scores, and the rows of data that earn them.
_MOST_SCORES, _LEAST_ROWS = 1200, 0.02
_MOST_CONDITION = 1e6


@dataclass(frozen=True, eq=False)
class TableMap:
    """The coefficients of one table, or of a stack, from its coordinates ``z``.

    The scores ``root @ (z @ axes)`` are bent by ``skew``, and ``mix`` turns each row's into its
    predictors. ``spread`` turns those into what replaces ``z`` along the axes. The coefficients are
    ``centre + sd * z``.

    Attributes
    ----------
    centre, sd
        Shapes (predictor, column) and (column,). The latter is the prior's.
    axes
        Shape (column, row), orthonormal. If it is square, it is the identity.
    spread
        Shape (row, row): the axes by the rows of the table.
    mix
        Shape (predictor, score, row).
    skew, root
        For the scores, row fastest: their bends, and the Cholesky factor of their correlations.
    """

    centre: Array
    sd: Array
    axes: Array
    spread: Array
    mix: Array
    skew: Array
    root: Array

    def record(self, pools: Pools, prior: Unit) -> dict[str, Any]:
        """Store it for `table_kernel`."""
        (k, width), n_rows, n = self.centre.shape, len(self.spread), len(self.skew)
        return {
            **{"n_predictors": k, "width": width, "n_rows": n_rows},
            **{key: pools.floats(getattr(self, key)) for key in ("centre", "sd", "mix", "skew")},
            "spread": pools.floats(self.spread),
            "axes": pools.floats(self.axes.T if n_rows < width else ()),
            # Reading it takes most of the map's time, and any invertible matrix is a valid one.
            "root": pools.singles(self.root),
            "mean": pools.floats(prior.node.coefficient_prior[0]),
            "precision": pools.floats(prior.sd**-2),
            **{key: pools.work(n) for key in ("along", "scores", "eta", "slopes", "d_jacobian")},
            "moved": pools.work(n),
            "whitened": pools.work(k * width),
        }


# By node and unit.
type TableMaps = dict[tuple[int, int], TableMap]


def is_table(node: Regression) -> bool:
    """Tell whether a node has as many coefficients as free probabilities, and no learned scale."""
    design = node.design
    return node.tallied and not node.scales and design.width == prod(design.sizes.tolist())


def table_maps(probe: Probe) -> TableMaps:
    """Give maps without bends, at the mean of the probe's points, to the tables that need them."""
    found: TableMaps = {}
    for node, _ in probe.layout.own:
        n_scores = min(node.n_free, _MOST_SCORES)
        if not (node.n_free and is_table(node)) or node.n_units * n_scores**2 > MOST_ENTRIES:
            continue
        units = [Unit(node, unit, probe.typical[node.node]) for unit in range(node.n_units)]
        try:
            maps = list(map(_linear_map, units, probe.tally(node)))
        except np.linalg.LinAlgError:
            continue
        if node.n_free > _SMALL or max(sd for _, sd in maps) > _LEAST_SD:
            found |= {(node.node, unit): own for unit, (own, _) in enumerate(maps)}
    return found


def _mapped_rows(node: Regression, tally: Tally) -> Tally:
    """Choose the rows of a table that get scores: all of them, unless few would do."""
    sizes, most = node.design.sizes, _MOST_SCORES // node.n_predictors
    n = int(np.clip((tally.rows > _LEAST_ROWS).sum(), 1, most))
    rows = np.zeros(node.design.width)
    rows[tally.codes @ (len(rows) // sizes.cumprod())] = tally.rows
    whole = node.n_free <= _SMALL or len(rows) <= min(most, 1.5 * n)
    chosen = slice(None) if whole else np.argsort(-rows, kind="stable")[:n]
    return Tally(all_codes(sizes)[chosen], rows[chosen])


def _linear_map(unit: Unit, tally: Tally) -> tuple[TableMap, float]:
    """Map log-odds against each row's likeliest state. Give also the largest of their sds."""
    node, centre = unit.node, unit.typical.coefficients[unit.unit]
    tally = _mapped_rows(node, tally)
    design, across = node.design.rows(tally.codes), logits(node)
    (n, width), k, eta = design.shape, node.n_predictors, design @ centre.T
    axes, triangle = np.linalg.qr((design * unit.sd).T)
    if (pivots := np.abs(triangle.diagonal())).max() > _MOST_CONDITION * pivots.min():
        raise np.linalg.LinAlgError("A design of the user's own is singular.")
    spread = solve_triangular(triangle, np.eye(n)).T
    if n == width:
        axes, spread = np.eye(n), axes @ spread

    likeliest = (eta @ across.T).argmax(axis=1)
    others = np.arange(k) + (np.arange(k) >= likeliest[:, None])
    mix = np.linalg.inv(across[others] - across[likeliest][:, None]).transpose(1, 2, 0)
    pairs = mix.reshape(k, -1).T @ mix.reshape(k, -1)
    precision, row = pairs.reshape(k, n, k, n) * (spread.T @ spread)[:, None], np.arange(n)
    curvature = logit_curvature(node, eta, tally.rows)
    precision[:, row, :, row] += curvature[row[:, None, None], others[..., None], others[:, None]]
    sd, root = standardise(precision.reshape(k * n, -1))
    return TableMap(centre, unit.sd, axes, spread, mix * sd.reshape(k, n), 0 * sd, root), sd.max()


def standardise(precision: Array) -> tuple[Array, Array]:
    """Give the sds, and the Cholesky factor of the correlations, that some precisions imply."""
    upper = np.linalg.cholesky(precision[::-1, ::-1])[::-1, ::-1]
    root = solve_triangular(upper, np.eye(len(upper))).T
    sd = np.linalg.norm(root, axis=1)
    return sd, root / sd[:, None]
