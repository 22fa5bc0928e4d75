"""Learning scales while climbing.

At the joint mode of non-centred effects, a scale grows until the groups share almost nothing, and
each then has modes of its own. Integrating the effects out would cost ``log(1 + c sd²) / 2`` for
each, where ``c`` is what the data tell of it. Charging that gives scales near their posterior's.
"""

from collections.abc import Iterator

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine import positive
from bayesbn.engine.coordinates.curvature import Quadratic
from bayesbn.engine.coordinates.density import Density, fit_quadratics
from bayesbn.engine.coordinates.pooled.curvature import SparseQuadratic
from bayesbn.engine.modes import Function
from bayesbn.model.regression import Regression
from bayesbn.priors import Positive

# What a row tells of an effect, where the curvature is too large to measure.
_USUAL_INFORMATION = 0.05


def with_scales_charged(density: Density, x: Array) -> Function:
    """Give a plain density less that charge, with the information measured at ``x``."""
    function = density.function()
    at = np.flatnonzero(density.is_scale & ~density.is_correlation & ~density.is_precision)
    if not len(at):
        return function
    layout, rows = density.layout, len(density.likelihood.cases)
    quadratics = fit_quadratics(density.probe(density.parameters(x)[None], 1))
    scales = [own for node, _ in layout.own for own in _scales(node, quadratics[node.node], rows)]
    forms = [np.array(prior.form) for prior, _ in scales]
    # Effects of one group and term are averaged, so that the charge does not depend on labels.
    owner = np.repeat(np.arange(len(at)), [len(c) for _, c in scales])
    counts = np.concatenate([np.full(len(c), c[0].size) for _, c in scales])
    information = np.concatenate([c.mean(axis=(1, 2)) for _, c in scales])

    def charged(x: Array) -> tuple[float, Array]:
        value, gradient = function(x)
        sd, slope = np.array(list(map(positive.constrain, np.clip(x[at], -100, 100), forms))).T[:2]
        inflation = 1 + information * sd[owner] ** 2
        derivative = np.bincount(owner, counts * information / inflation)
        gradient[at] -= derivative * sd * slope
        return value - counts @ np.log(inflation) / 2, gradient

    return charged


def _scales(
    node: Regression, quadratic: Quadratic | SparseQuadratic, rows: int
) -> Iterator[tuple[Positive, Array]]:
    """Yield each scale's prior, and the (group, predictor, column) information on its effects."""
    usual = _USUAL_INFORMATION * rows
    told = quadratic.information() or quadratic.typical.map(
        lambda own: np.full(own.shape, usual / max(len(own), 1))
    )
    for unit in told.coefficients:
        for index, scale in enumerate(node.scales):
            yield scale.prior, unit[None][:, :, node.scale_of == index]
    for h, own in zip(node.hierarchies, told.groups, strict=True):
        parts = [own.effects[:, :, h.term_of == term] for term in range(len(h.terms))]
        parts += [own.aux[:, None, h.aux_of == kind] for kind in range(len(h.aux_names))]
        yield from zip(h.sd_priors, parts, strict=True)
