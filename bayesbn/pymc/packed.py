"""The PyMC model with all nodes packed into a few vectors."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesbn.arrays import Array
from bayesbn.engine.likelihood import Likelihood
from bayesbn.inference.levels.units import log_units
from bayesbn.model.parameters import Layout, Variation
from bayesbn.model.prior import positives
from bayesbn.model.program import Program
from bayesbn.model.regression import response_arguments
from bayesbn.priors import Prior
from bayesbn.pymc.ops import CorrelationFactors, LogLikelihood
from bayesbn.pymc.priors import Blocks, tail_blocks
from bayesbn.pymc.structures import across
from bayesbn.terms.hierarchy import Hierarchy

# Each with the positions of its parameters.
type Hierarchies = list[tuple[Hierarchy, Variation]]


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
    theta = _set_coefficients(theta, layout)
    if hierarchies := [
        pair for node, at in layout.own for pair in zip(node.hierarchies, at.groups, strict=True)
    ]:
        theta = _set_hierarchies(theta, hierarchies, layout.size)
    if layout.n_unknown:
        where = _shared(np.arange(layout.first_unknown, layout.size))
        theta = theta[where].set(_add_missing(likelihood))
    data = _shared(likelihood.ints, np.int32), _shared(likelihood.floats, float)
    jacobian = pytensor.shared(np.float64(-log_units(schema, table)))
    responses = {
        n.response.varying(count).kernel: (response_arguments(schema, n.variable), count)
        for n in nodes
        if n.variable.modelled
        for count in {0, n.n_varying}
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
    columns = likelihood.unknown.nonzero()[1].tolist()
    responses: list[Any] = [likelihood.layout.nodes[column].response for column in columns]
    high = np.array([(own.support.high - own.centre) / own.scale for own in responses])
    low = likelihood.floors
    transform = _Within(low, high) if np.isfinite(low).any() else None
    size = pytensor.shared(np.int64(len(columns)))
    return pm.Flat("missing", shape=size, default_transform=transform)


def _set_positives(theta: Any, layout: Layout) -> Any:
    """Add one vector for each kind of positive parameter and form of prior."""
    entries: dict[tuple[str, str], list[tuple[Array, Prior]]] = defaultdict(list)
    for node, at in layout.own:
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


def _set_coefficients(theta: Any, layout: Layout) -> Any:
    """Add the coefficients, and put them in place times any learned scales."""
    means, sds, scales = list[Array](), list[Array](), list[Array]()
    for node, at in layout.own:
        scale = np.column_stack([at.scales, np.full(node.n_units, layout.size)])[:, node.scale_of]
        found = (*node.coefficient_prior, scale[:, None])
        for arrays, own in zip((means, sds, scales), found, strict=True):
            arrays.append(np.broadcast_to(own, at.coefficients.shape))
    (blocks, nu), places = tail_blocks([node for node, _ in layout.own]), []
    for index, (node, at) in enumerate(layout.own):
        places.append(at.coefficients)
        # The intercept of a continuous latent node stays at zero.
        for arrays in (means, sds, scales, blocks, places):
            arrays[index] = arrays[index][:, :, int(node.response.standard) :]
    mean = _shared(means, float)
    if len(nu):
        sd, block = (np.concatenate(arrays, axis=None) for arrays in (sds, blocks))
        coefficient = Blocks(sd, block, nu, pytensor.shared).add("coefficient", mean)
    else:
        coefficient = pm.Normal("coefficient", mean, _shared(sds, float))
    where = _shared(places)
    return theta[where].set(mean + (coefficient - mean) * theta[_shared(scales)])


def _set_hierarchies(theta: Any, hierarchies: Hierarchies, one: int) -> Any:
    """Add the grouping columns' parameters, but for their sds, and put their effects in place."""
    if correlated := [(own, at) for own, at in hierarchies if own.correlated]:
        theta = _set_correlations(theta, correlated)
    for name in sorted({own.structure.shape_name or "" for own, _ in hierarchies} - {""}):
        chosen: Any = [pair for pair in hierarchies if pair[0].structure.shape_name == name]
        numbers = [(*vars(own.shape_prior).values(), own.structure.shape_low) for own, _ in chosen]
        alpha, beta, low = (_shared(own, float) for own in np.transpose(numbers))
        shape = low + (1 - low) * pm.Beta(name, alpha, beta)
        theta = theta[_shared([at.shape for _, at in chosen])].set(shape)
    theta = _set_effects(theta, hierarchies, one)
    if explained := [(own, at) for own, at in hierarchies if own.n_between]:
        theta = _add_between(theta, explained)
    return theta


def _set_correlations(theta: Any, hierarchies: Hierarchies) -> Any:
    shapes = _shared([own.shapes for own, _ in hierarchies], float)
    partial = 2 * pm.Beta("partial_correlation", shapes, shapes) - 1
    where = _shared([at.factor for _, at in hierarchies])
    first = _shared([own.first for own, _ in hierarchies])
    return theta[where].set(CorrelationFactors()(partial, first, pt.zeros(where.shape[0])))


def _set_effects(theta: Any, hierarchies: Hierarchies, one: int) -> Any:
    """Add standard scores, and put ``sd * correlation factor * structured score`` in place."""
    by_column = defaultdict(list)
    for own, at in hierarchies:
        by_column[own.column].append((own, at))
    widths = {column: [_n_series(at) for _, at in own] for column, own in by_column.items()}
    size = sum(own.structure.rank * _n_series(at) for own, at in hierarchies)
    z, used, filled = pm.Normal("group_z", shape=pytensor.shared(np.int64(size))), 0, 0
    scores, products = [], list[Any]()
    for column, members in by_column.items():
        structure, width = members[0][0].structure, sum(widths[column])
        own = z[_shared(used + np.arange(structure.rank * width))]
        if not structure.independent:
            shapes = np.repeat([np.append(at.shape, one)[0] for _, at in members], widths[column])
            own = own.reshape((structure.rank, -1))
            own = across(structure).effects(own, theta[_shared(shapes)]).ravel()
        scores.append(own)
        sources = filled + np.arange(structure.n_levels * width).reshape(-1, width)
        used, filled = used + structure.rank * width, filled + sources.size
        each = np.split(sources, np.cumsum(widths[column])[:-1], axis=1)
        for (hierarchy, at), source in zip(members, each, strict=True):
            products += _products(hierarchy, at, source, one)
    where, source, sd, factor = (_shared(list(own)) for own in zip(*products, strict=True))
    return theta[where].inc(pt.concatenate(scores)[source] * theta[sd] * theta[factor])


def _n_series(at: Variation) -> int:
    return at.effects[0].size + at.aux[0].size


def _products(hierarchy: Hierarchy, at: Variation, source: Array, one: int) -> Iterator[Any]:
    """Yield the positions of effects, and of the score, the sd and the factor that each sums."""
    z, aux = np.split(source, [at.effects[0].size], axis=1)
    i, j = np.nonzero((np.tri if hierarchy.correlated else np.eye)(hierarchy.width))
    factor, z = at.factor[i, j] if hierarchy.correlated else one, z.reshape(at.effects.shape)
    yield np.broadcast_arrays(at.effects[..., i], z[..., j], at.sd[hierarchy.term_of[i]], factor)
    yield np.broadcast_arrays(at.aux, aux, hierarchy.aux_sd(at.sd), one)


def _add_between(theta: Any, hierarchies: Hierarchies) -> Any:
    sds = [np.broadcast_to(own.between_sd, at.between.shape) for own, at in hierarchies]
    between = pm.Normal("between", 0, _shared(sds, float))
    theta = theta[_shared([at.between for _, at in hierarchies])].set(between)
    products = [
        np.broadcast_arrays(at.effects[:, :, :1], at.between, own.levels[:, None])
        for own, at in hierarchies
    ]
    where, source, levels = map(list, zip(*products, strict=True))
    return theta[_shared(where)].inc(theta[_shared(source)] * _shared(levels, float))
