"""The PyMC model with all nodes packed into a few vectors."""

from collections import defaultdict
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesbn.arrays import Array
from bayesbn.engine.likelihood import Likelihood
from bayesbn.inference.cases import cases_of
from bayesbn.model.parameters import Layout
from bayesbn.model.prior import positives
from bayesbn.model.program import Program
from bayesbn.model.regression import response_arguments
from bayesbn.priors import Prior
from bayesbn.pymc.ops import CorrelationFactors, LogLikelihood
from bayesbn.pymc.priors import Blocks, tail_blocks


def _shared(values: Any, dtype: type = np.int64) -> Any:
    """Enter an array as data. A constant would make the compile cache miss for each network."""
    parts = [np.ravel(part) for part in values] if isinstance(values, list) else [np.ravel(values)]
    return pytensor.shared(np.concatenate(parts).astype(dtype))


def add_packed(program: Program) -> None:
    """Add the parameters and the likelihood to the current model."""
    likelihood, nodes, table = Likelihood(program), program.nodes, program.table
    layout, schema = likelihood.layout, program.schema
    # The last entry is the constant 1, for whatever has no scale or no correlation.
    theta = pt.zeros(pytensor.shared(np.int64(layout.size + 1)))[-1].set(1.0)
    theta = _set_positives(theta, layout)
    if any(node.hierarchy.correlated for node in nodes):
        theta = _set_correlations(theta, layout)
    theta = _set_coefficients(theta, layout)
    if layout.n_unknown:
        where = _shared(np.arange(layout.first_unknown, layout.size))
        theta = theta[where].set(_add_missing(likelihood))
    data = _shared(likelihood.ints, np.int32), _shared(likelihood.floats, float)
    jacobian = pytensor.shared(-schema.log_units(cases_of(schema, table).values).sum())
    responses = {
        n.response.kernel: response_arguments(schema, n.variable)
        for n in nodes
        if n.variable.modelled
    }
    pm.Potential("likelihood", LogLikelihood(list(responses.values()))(theta, *data)[0] + jacobian)


class _Within(Transform):
    """Hold each value above its floor and below its ceiling, where those are finite.

    PyMC's own interval has no gradient where some ceilings are finite and others are not.
    """

    name = "interval"

    def __init__(self, low: Array, high: Array) -> None:
        self._at = np.flatnonzero(np.isfinite(low))
        self._low, self._room = low[self._at], 1 / (high - low)[self._at]

    def _above(self, value: Any) -> Any:
        return 1 / (self._room + pt.exp(-value[self._at]))

    def backward(self, value: Any, *inputs: Any) -> Any:
        """Give the values."""
        return value[self._at].set(self._low + self._above(value))

    def forward(self, value: Any, *inputs: Any) -> Any:
        """Invert `backward`."""
        return value[self._at].set(-pt.log(1 / (value[self._at] - self._low) - self._room))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """Give the log-Jacobian of `backward`."""
        return pt.zeros_like(value)[self._at].set(2 * pt.log(self._above(value)) - value[self._at])


def _add_missing(likelihood: Likelihood) -> Any:
    """Add the unknown values, standardised and held within their supports."""
    columns = likelihood.cases.unknown.nonzero()[1].tolist()
    responses: list[Any] = [likelihood.layout.nodes[column].response for column in columns]
    high = np.array([(own.support.high - own.centre) / own.scale for own in responses])
    low = likelihood.floors
    transform = _Within(low, high) if np.isfinite(low).any() else None
    size = pytensor.shared(np.int64(len(columns)))
    return pm.Flat("missing", shape=size, default_transform=transform)


def _set_positives(theta: Any, layout: Layout) -> Any:
    """Add one vector for each kind of positive parameter and form of prior."""
    entries: dict[tuple[str, str], list[tuple[Array, Prior]]] = defaultdict(list)
    for node, at in zip(layout.nodes, layout.positions, strict=True):
        for slot, prior, where in positives(node, at):
            if where.size:
                entries[slot, type(prior).__name__].append((where, prior))
    for (slot, form), members in sorted(entries.items()):
        arguments = {
            key: _shared([np.full(where.size, vars(prior)[key]) for where, prior in members], float)
            for key in vars(members[0][1])
        }
        name = slot if sum(slot == other for other, _ in entries) == 1 else f"{slot}_{form}"
        where = _shared([where for where, _ in members])
        theta = theta[where].set(getattr(pm, form)(name, **arguments))
    return theta


def _set_correlations(theta: Any, layout: Layout) -> Any:
    nodes = [node for node in layout.nodes if node.hierarchy.correlated]
    shapes = _shared([node.hierarchy.shapes for node in nodes], float)
    partial = 2 * pm.Beta("partial_correlation", shapes, shapes) - 1
    where = _shared([layout.positions[node.node].factor for node in nodes])
    first = _shared([node.hierarchy.first for node in nodes])
    return theta[where].set(CorrelationFactors()(partial, first, pt.zeros(where.shape[0])))


def _set_coefficients(theta: Any, layout: Layout) -> Any:
    """Add ``coefficient * learned scale`` and ``group sd * correlation factor * z`` in place."""
    one, n_fixed, n_z = layout.size, 0, 0
    means, sds, fixed, random = [], [], [], []
    for node, at in zip(layout.nodes, layout.positions, strict=True):
        shape = (node.n_units, *at.coefficients.shape[1:])
        mean, sd = (np.broadcast_to(array, shape) for array in node.coefficient_prior)
        means.append(mean)
        sds.append(sd)
        scale = np.column_stack([at.scales, np.full(node.n_units, one)])[:, node.scale_of]
        source = n_fixed + np.arange(mean.size).reshape(shape)
        fixed.append(np.broadcast_arrays(at.coefficients, source, scale[:, None]))
        n_fixed += mean.size
        if node.n_random:
            shape = (node.n_groups, node.n_predictors, node.n_random)
            z = n_z + np.arange(np.prod(shape)).reshape(shape)
            i, j = np.nonzero((np.tri if node.hierarchy.correlated else np.eye)(node.n_random))
            factor = at.factor[i, j] if node.hierarchy.correlated else one
            scale = at.group_sd[node.design.term_of[i]]
            random.append(np.broadcast_arrays(at.coefficients[..., i], z[..., j], scale, factor))
            n_z += z.size
    mean, (blocks, nu) = _shared(means, float), tail_blocks(layout.nodes)
    if len(nu):
        sd, block = (np.concatenate(arrays, axis=None) for arrays in (sds, blocks))
        coefficient = Blocks(sd, block, nu, pytensor.shared).add("coefficient", mean)
    else:
        coefficient = pm.Normal("coefficient", mean, _shared(sds, float))
    where, source, scale = (_shared(list(arrays)) for arrays in zip(*fixed, strict=True))
    result = theta[where].set(mean[source] + (coefficient - mean)[source] * theta[scale])
    if random:
        z = pm.Normal("group_z", shape=pytensor.shared(np.int64(n_z)))
        where, source, scale, factor = (_shared(list(a)) for a in zip(*random, strict=True))
        result = result[where].inc(z[source] * theta[scale] * theta[factor])
    return result
