"""Quadratic approximations to the likelihood, one for each node and group."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesbn.arrays import Array, evenly
from bayesbn.engine import positive
from bayesbn.model.parameters import Layout, Parameters
from bayesbn.model.regression import Regression

# A log-density with kinks has no curvature between them, so a step must pass over many.
_STEP, _ACROSS_KINKS = 1e-6, 0.3
# Past these sizes, a node's curvature would cost more than it saves.
_MOST_PARAMETERS, _MOST_ENTRIES = 1500, 20_000_000


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``linear @ w - w @ curvature @ w / 2`` in each group's coefficients, then raw auxiliaries.

    Attributes
    ----------
    centre
        Shape (group, parameter): the mean of the points it was fitted at.
    curvature
        Shape (group, parameter, parameter), or None where nothing is known.
    typical
        The mean of the node's parameters at those points.
    """

    centre: Array
    curvature: Array | None
    linear: Array
    typical: Parameters


def is_measured(node: Regression) -> bool:
    """Tell whether a node's curvature is worth measuring."""
    return 0 < node.n_free <= _MOST_PARAMETERS and node.n_groups * node.n_free**2 <= _MOST_ENTRIES


def _to_raw(node: Regression, at: Parameters, theta: Array) -> tuple[Array, Array, Array]:
    """Give (group, parameter) positions, the values there, unconstrained, and d value / d raw."""
    aux = np.broadcast_to(at.aux.reshape(node.n_units, -1), (node.n_groups, at.aux[0].size))
    positions = np.hstack([at.coefficients.reshape(node.n_groups, -1), aux])
    raw, slope = theta[..., positions], np.ones((*theta.shape[:-1], *positions.shape))
    if node.n_aux:
        tail = ..., slice(-aux.shape[1], None)
        raw[tail], slope[tail] = positive.unconstrain(raw[tail], node.aux_priors * node.n_strata)
    return positions, raw, slope


def unknown_curvature(layout: Layout, theta: Array) -> list[Quadratic]:
    """Give flat quadratics, centred on one packed vector."""
    centres = [
        _to_raw(n, at, theta)[1] for n, at in zip(layout.nodes, layout.positions, strict=True)
    ]
    typical = layout.unpack(theta)
    return [Quadratic(c, None, 0 * c, t) for c, t in zip(centres, typical, strict=True)]


def fit_quadratics(
    layout: Layout, gradient: Callable[[Array], Array], points: Array, n_curved: int
) -> list[Quadratic]:
    """Fit quadratics to the mean gradient at (point, position) vectors.

    The curvature is the observed information at ``n_curved`` of the points, by differences of
    gradients. Counting expected rows instead would overstate what a column with gaps can tell.
    """
    gradients = np.array([gradient(point) for point in points])
    curved = evenly(len(points), n_curved)
    fitted, typical = [], layout.unpack(_typical(layout, points, curved))
    for node, at in zip(layout.nodes, layout.positions, strict=True):
        positions, raw, slope = _to_raw(node, at, points)
        (n_groups, size), centre = positions.shape, raw.mean(axis=0)
        if not is_measured(node):
            fitted.append(Quadratic(centre, None, 0 * centre, typical[node.node]))
            continue
        curvature, moments = np.zeros((n_groups, size, size)), np.zeros((n_groups, size))
        for i in curved:
            step = _STEP if node.response.smooth else _ACROSS_KINKS * _spread(node, at, points[i])
            # Groups share no rows, so one step probes all of them.
            for j in range(size):
                stepped = points[i].copy()
                stepped[positions[:, j]] += step * slope[i, :, j]
                change = (gradient(stepped) - gradients[i])[positions] * slope[i]
                curvature[:, j] -= change / (step * len(curved))
                if j < at.coefficients[0].size:
                    moments -= change / step * (raw[i] - centre)[:, j, None]
        score = (gradients[:, positions] * slope).mean(axis=0)
        if node.response.scaled:
            # The gradient swings with the sd just as the curvature does, so both must come from
            # the same points. Each point's is carried to the centre by its own curvature.
            score = (gradients[:, positions] * slope)[curved].mean(axis=0) + moments / len(curved)
        curvature, score = _tidy(node, np.nan_to_num(curvature, posinf=0, neginf=0), score)
        linear = np.nan_to_num(score) + np.einsum("gij,gj->gi", curvature, centre)
        fitted.append(Quadratic(centre, curvature, linear, typical[node.node]))
    return fitted


def _spread(node: Regression, at: Parameters, theta: Array) -> float:
    return float(theta[at.aux[..., 0]].min()) if node.response.scaled else 1.0


def _typical(layout: Layout, points: Array, curved: Array) -> Array:
    """Average points, residual sds as precisions: that is how they enter the mean curvature."""
    mean = points.mean(axis=0)
    for node, at in zip(layout.nodes, layout.positions, strict=True):
        if node.response.scaled:
            mean[at.aux[..., 0]] = (points[curved][:, at.aux[..., 0]] ** -2).mean(axis=0) ** -0.5
    return mean


def _tidy(node: Regression, curvature: Array, score: Array) -> tuple[Array, Array]:
    """Make each group's curvature symmetric and positive semi-definite."""
    n = node.n_predictors * node.design.width
    if node.n_units < node.n_groups:
        # The gradient in auxiliaries that groups share is a total, but a step in them is felt in
        # each group's coefficients. What is left of their own curvature is spread evenly.
        curvature[:, :n, n:] = curvature[:, n:, :n].swapaxes(1, 2)
        score[:, n:] /= node.n_groups
    if node.response.scaled:
        # A residual sd scales the curvature, which is not a correlation with the coefficients.
        curvature[:, :n, n:] = curvature[:, n:, :n] = 0
    curvature = (curvature + curvature.swapaxes(1, 2)) / 2
    if node.n_units < node.n_groups and node.n_aux:
        curvature[:, :n, :n] = clip(curvature[:, :n, :n])
        ridged = curvature[:, :n, :n] + 1e-3 * np.eye(n)
        explained = curvature[:, n:, :n] @ np.linalg.solve(ridged, curvature[:, :n, n:])
        left = clip(curvature[0, n:, n:] - explained.sum(axis=0))
        curvature[:, n:, n:] = explained + left / node.n_groups
    return clip(curvature), score


def clip(matrices: Array) -> Array:
    """Give the nearest positive semi-definite matrices."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.maximum(values, 0)[..., None, :]) @ vectors.swapaxes(-1, -2)
