"""Coordinates for sparse tables, whose posteriors no linear map makes normal.

The log-odds of a state that a row has seldom seen are bounded by the data on one side and only by
the prior on the other. So each is written as a bent normal score, and the bends and the scores'
correlations are learned by natural-gradient variational inference.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from bayesbn.arrays import Array, all_codes
from bayesbn.engine.coordinates.block import Block
from bayesbn.engine.coordinates.warp_kernel import WIDTH
from bayesbn.model.parameters import Layout
from bayesbn.model.regression import Regression

_MOST_PARAMETERS = 400
# Log-odds that are known better than this are close enough to normal.
_LEAST_SD = 0.5
_RATES, _PAIRS = (0.7, 0.7, 0.7, 0.7, 0.7, 0.7, 0.5, 0.4, 0.3, 0.2), 64
_MOST_SKEW = 0.8


@dataclass(frozen=True, eq=False)
class Warp:
    """The coefficients ``centre + basis @ bend(root @ z, skew)`` of one table, or of a stack.

    Attributes
    ----------
    root
        The Cholesky factor of the scores' correlations.
    """

    centre: Array
    basis: Array
    skew: Array
    root: Array


# By node and unit.
type Warps = dict[tuple[int, int], Warp]


def is_table(node: Regression) -> bool:
    """Tell whether a node has as many coefficients as free probabilities, and no learned scale."""
    design = node.design
    return (
        node.n_predictors == node.n_states - 1
        and not (design.continuous or design.steps or node.hierarchies or node.scales)
        and design.width == prod(design.sizes.tolist())
        and node.n_predictors * design.width <= _MOST_PARAMETERS
    )


def _unbent(block: Block) -> Warp | None:
    """Restate a block's linear map in log-odds against each row's likeliest state, if it pays."""
    node = block.node
    if not is_table(node):
        return None
    rows, root = node.design.rows(all_codes(node.design.sizes)), block.static_root()
    # The curvature of very many groups is not measured, and a user's design may be singular.
    if root.ndim < 2 or np.linalg.cond(rows) > 1e6:
        return None
    readout = np.vstack([np.zeros(node.n_predictors), node.response.readout])
    logits = np.einsum("sk,rc->rskc", readout, rows).reshape(len(rows), node.n_states, -1)
    likeliest = (logits @ block.centre).argmax(axis=1)
    odds = logits - logits[np.arange(len(rows)), likeliest][:, None]
    odds = odds[np.arange(node.n_states) != likeliest[:, None]]
    sd, root = _standardise(odds @ root)
    if sd.max() < _LEAST_SD:
        return None
    return Warp(block.centre, np.linalg.inv(odds) * sd, 0 * sd, root)


def _standardise(root: Array) -> tuple[Array, Array]:
    """Split any root of a covariance into sds and the Cholesky factor of the correlations."""
    sd = np.linalg.norm(root, axis=-1)
    return sd, np.linalg.qr((root / sd[..., None]).mT, mode="r").mT


class _Stack:
    """Tables of one size, learned side by side. Arrays are (table, point, parameter)."""

    def __init__(self, layout: Layout, tables: Mapping[Block, Warp]) -> None:
        self._keys = [(block.node.node, block.unit) for block in tables]
        at = [layout.positions[node].coefficients[unit].ravel() for node, unit in self._keys]
        self.positions = np.array(at)
        parts = zip(*(vars(warp).values() for warp in tables.values()), strict=True)
        self.warp = Warp(*map(np.array, parts))
        self._prior_mean = np.array([[block.prior_mean] for block in tables])
        self._prior_precision = np.array([[block.prior_sd**-2] for block in tables])

    def unstack(self) -> Warps:
        """Give each table's warp."""
        return dict(zip(self._keys, map(Warp, *vars(self.warp).values()), strict=True))

    def draw(self, rng: np.random.Generator) -> Array:
        """Draw coefficients, in opposite pairs so that skew and spread do not blur each other."""
        w = self.warp
        half = rng.standard_normal((len(w.skew), _PAIRS, w.skew.shape[1]))
        self._z = np.hstack([half, -half])
        self._scores = self._z @ w.root.mT
        self._radius = np.sqrt(self._scores**2 + WIDTH**2)
        bent = self._scores + w.skew[:, None] * (self._radius - WIDTH)
        self._drawn: Array = w.centre[:, None] + bent @ w.basis.mT
        return self._drawn

    def learn(self, gradient: Array, rate: float) -> None:
        """Take one step, from the likelihood's gradient at the last draws."""
        w, z, radius, skew = self.warp, self._z, self._radius, self.warp.skew[:, None]
        gradient = gradient - (self._drawn - self._prior_mean) * self._prior_precision
        slopes, whitener = 1 + skew * self._scores / radius, np.linalg.inv(w.root)
        # The gradient of log(posterior / quadratic) in the scores: all zero where the fit is exact.
        misfit = (gradient @ w.basis) * slopes + skew * WIDTH**2 / (radius**3 * slopes)
        misfit += z @ whitener

        # Each step is clipped, since one draw beyond the data's bound can have any gradient.
        curvature = -(misfit @ w.root).mT @ z / z.shape[1]
        values, vectors = np.linalg.eigh(curvature + curvature.mT)
        root = w.root @ vectors / np.sqrt(np.clip(1 + rate * values / 2, 0.5, 2))[:, None]
        move = np.clip(rate * misfit.mean(axis=1, keepdims=True) @ root @ root.mT, -0.5, 0.5)[:, 0]

        # A change of skew moves the scores along this, once the mean is held still.
        lift = radius.mean(axis=1)
        along = (radius - lift[:, None]) / slopes
        stiffness = (whitener**2).sum(axis=1) * (along**2).mean(axis=1) + 0.25
        step = np.clip(rate * (misfit * along).mean(axis=1) / stiffness, -0.2, 0.2)
        new_skew = np.clip(w.skew + step, -_MOST_SKEW, _MOST_SKEW)

        sd, root = _standardise(root)
        move += (lift - WIDTH) * (w.skew - new_skew * sd)
        centre = w.centre + (w.basis @ move[..., None])[..., 0]
        self.warp = Warp(centre, w.basis * sd[:, None], new_skew, root)


def fit_warps(
    layout: Layout,
    blocks: Iterable[Block],
    gradient: Callable[[Array], Array],
    points: Array,
    rng: np.random.Generator,
) -> Warps:
    """Learn a warp for each sparse table, with all other parameters taken from some points."""
    by_size: dict[int, dict[Block, Warp]] = defaultdict(dict)
    for block in blocks:
        if warp := _unbent(block):
            by_size[len(warp.skew)][block] = warp
    stacks = [_Stack(layout, tables) for tables in by_size.values()]
    for rate in _RATES if stacks else ():
        thetas = np.tile(rng.choice(points, _PAIRS), (2, 1))
        for stack in stacks:
            thetas[:, stack.positions] = stack.draw(rng).swapaxes(0, 1)
        gradients = np.nan_to_num([gradient(theta) for theta in thetas], posinf=0, neginf=0)
        for stack in stacks:
            stack.learn(gradients[:, stack.positions].swapaxes(0, 1), rate)
    return {key: warp for stack in stacks for key, warp in stack.unstack().items()}
