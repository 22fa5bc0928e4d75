"""The posterior density in coordinates that make it close to standard normal."""

import threading
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbn.arrays import Array, distinct
from bayesbn.engine import positive
from bayesbn.engine.coordinates import density_kernel, leading_kernel, table_kernel
from bayesbn.engine.coordinates.block import Block, Unit, blocks, learned_tails, widening
from bayesbn.engine.coordinates.curvature import Probe, Quadratic, fit_quadratic
from bayesbn.engine.coordinates.parts import PART, store_parts
from bayesbn.engine.coordinates.pooled import kernel as pooled_kernel
from bayesbn.engine.coordinates.pooled.block import PooledBlock
from bayesbn.engine.coordinates.pooled.curvature import (
    SparseQuadratic,
    fit_sparse_quadratic,
    rows_of,
)
from bayesbn.engine.coordinates.scales_kernel import SCALES
from bayesbn.engine.coordinates.table import TableMap, TableMaps
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.pools import Pools
from bayesbn.model.parameters import Parameters, shared
from bayesbn.model.regression import Regression
from bayesbn.priors import Gamma, Positive


class Density:
    """A change of variables, built from quadratics for the likelihood, and the density in it.

    Parameters
    ----------
    likelihood
        The data.
    quadratics
        Each node's quadratic.
    unknown
        The centres and the scales of the unknown continuous values.
    tables
        What replaces the quadratics of large or sparse tables.

    Attributes
    ----------
    size
        The number of coordinates.
    start
        The coordinates of the quadratics' centre.
    is_scale, is_unknown
        Which coordinates shape the priors of others, and which are unknown values.
    is_correlation, is_precision
        Which of the first are correlations or shapes, and the precisions of Student-t terms.
        The latter are not parameters of the model, and integrate out to its prior.
    is_pooled
        Which are the scores of partially pooled nodes' coefficients, auxiliaries and effects.
    climbable
        Which coordinates a search for a mode may move. At the joint mode, unknown values would
        leave no residuals, and so would very many effects.
    stretch
        A linear map, as `fit_stretch` gives it, that only NUTS goes through; at first none.
    log_volume
        The constant part of the log-Jacobian, which the density leaves out. With it, densities
        in different coordinates have the same integral. It does not cover tables.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        quadratics: Sequence[Quadratic | SparseQuadratic],
        unknown: tuple[Array, Array],
        tables: TableMaps,
    ) -> None:
        self.likelihood, self.layout = likelihood, likelihood.layout
        self._pools = pools = Pools(density_kernel.ROOT)
        self._scales: dict[int, float] = {}
        self._correlations: list[int] = []
        self._precisions: list[int] = []
        self._runaway: list[int] = []
        self._pooled_scores: list[int] = []
        self._blocks: list[tuple[Block | PooledBlock, int]] = []
        self._unknown, self.log_volume = unknown, float(np.log(unknown[1]).sum())
        self.size, scales, statics, leading, pooled = 0, [], [], [], []
        tails, mapped = list[dict[str, Any]](), []
        for block in self._all_blocks(quadratics):
            self._blocks.append((block, self.size))
            sds = pools.work(block.node.design.width)
            if isinstance(block, PooledBlock):
                scales.append(self._learned(block, sds))
                pooled.append(self._pooled(block, sds))
            elif table := tables.get((block.node.node, block.unit)):
                mapped.append(self._table(block, table))
            else:
                if block.node.scales or block.n_leading:
                    scales.append(self._learned(block, sds))
                statics.append(self._static(block, sds))
                if block.n_leading:
                    leading.append(self._leading(block, statics[-1]["shift"], sds))
            tails += self._tails(block)
        bounded = list(self._bounded())
        anchors = [self._anchor(*anchor) for anchor in self._anchors()]
        self.is_unknown = np.arange(self.size + self.layout.n_unknown) >= self.size
        self.size += self.layout.n_unknown
        self.start, self.is_scale = np.zeros(self.size), np.zeros(self.size, bool)
        self.start[list(self._scales)] = list(self._scales.values())
        self.is_scale[list(self._scales)] = True
        self.stretch = np.zeros((2, 0, self.size))
        self.is_correlation = np.isin(np.arange(self.size), self._correlations)
        self.is_precision = np.isin(np.arange(self.size), self._precisions)
        self.climbable = ~self.is_unknown & ~np.isin(np.arange(self.size), self._runaway)
        self.is_pooled = np.isin(np.arange(self.size), self._pooled_scores)
        parts = [
            *store_parts(pools, table_kernel, table_kernel.TABLE, mapped),
            *store_parts(pools, leading_kernel, leading_kernel.LEADING, leading),
            *store_parts(pools, pooled_kernel, pooled_kernel.POOLED, pooled),
        ]
        self.ints, self.floats = pools.finish(
            scales=pools.records(SCALES, scales),
            n_scales=len(scales),
            statics=pools.records(density_kernel.STATIC, statics),
            parts=pools.records(PART, parts),
            anchors=pools.records(density_kernel.ANCHOR, anchors),
            tails=pools.records(density_kernel.TAIL, tails),
            bounded=pools.records(density_kernel.BOUNDED, bounded),
            n_tails=len(tails),
            n_bounded=len(bounded),
            unknown_centre=pools.floats(unknown[0]),
            unknown_scale=pools.floats(unknown[1]),
            n_statics=len(statics),
            n_parts=len(parts),
            n_anchors=len(anchors),
            n_unknown=self.layout.n_unknown,
            n_theta=self.layout.size,
            n_work=pools.n_work,
        )
        self.n_work = 2 * self.layout.size + 2 * pools.n_work + likelihood.n_work
        self._by_thread, self._n_own = threading.local(), 2 * pools.n_work
        del self._pools

    @property
    def _work(self) -> Array:
        """Scratch space, of which each thread has its own."""
        if not hasattr(self._by_thread, "work"):
            self._by_thread.work = np.zeros(self.n_work)
        return self._by_thread.work

    def _all_blocks(self, quadratics: Sequence[Any]) -> Iterator[Block | PooledBlock]:
        data = self.likelihood
        cases = replace(data.cases, active=data.counted)
        for node, quadratic in zip(self.layout.nodes, quadratics, strict=True):
            if node.hierarchies and not node.tied:
                yield PooledBlock(node, quadratic, rows_of(node, data.program.table))
            yield from blocks([node], [quadratic], cases)

    def probe(self, points: Array, n_curved: int) -> Probe:
        """Give a probe of the likelihood at some vectors that `parameters` gave."""
        work = self._work[self._n_own :]
        return Probe(self.likelihood, self.likelihood_gradient, work, points, n_curved)

    def function(self) -> Callable[[Array], tuple[float, Array]]:
        """Give the log-density with its gradient, as a function with scratch space of its own."""
        data = self.likelihood
        arguments = self.ints, self.floats, np.zeros(self.n_work), data.ints, data.floats

        def evaluate(x: Array) -> tuple[float, Array]:
            grad = np.empty(len(x))
            return density_kernel.log_density(x, grad, *arguments), grad

        return evaluate

    def parameters(self, x: Array) -> Array:
        """Give the packed parameters at some coordinates, with anchored values as residuals."""
        theta, unused = np.empty(self.layout.size), np.empty(self.size)
        density_kernel.unwhiten(x, self.ints, self.floats, theta, self._work, unused)
        return theta

    def values(self, x: Array) -> Array:
        """Give the packed parameters at some coordinates, as the likelihood takes them."""
        theta = self.parameters(x)
        if self.layout.n_unknown:
            self.likelihood_gradient(theta, in_place=True)
        return theta

    def plain_coordinates(self, theta: Array) -> Array:
        """Invert `values` for a density with flat quadratics.

        Correlations are set to zero, and precisions to what suits the coefficients.
        """
        x, parameters, pooled = np.zeros(self.size), self.layout.unpack(theta), []
        for block, first in self._blocks:
            own = parameters[block.node.node]
            rest = (
                block.raw_hyper(own)[0]
                if isinstance(block, PooledBlock)
                else _plain_scores(block, own)
            )
            found = np.append(_raw_scales(block, own), rest)
            x[first : first + len(found)] = found
            if isinstance(block, PooledBlock):
                pooled.append((block, own, first + len(found)))
        self.parameters(x)
        for block, own, first in pooled:
            x[first : first + block.size - block.n_hyper] = block.plain_scores(own, self._work)
        residuals = theta.copy()
        for at, sigma, shifts, coefficients, row in self._anchors():
            sd = theta[sigma] * np.exp(theta[shifts].sum())
            residuals[at] = (theta[at] - row @ theta[coefficients]) / sd
        for response, slots, floors in self._bounded_slots():
            above = theta[slots] - floors - response.centre / response.scale
            residuals[slots] = response.to_line(above)
        centre, scale = self._unknown
        x[self.is_unknown] = (residuals[self.layout.first_unknown :] - centre) / scale
        return x

    def likelihood_gradient(self, theta: Array, in_place: bool = False) -> Array:
        """Give the likelihood's gradient in the vector that `parameters` returns.

        With ``in_place``, the vector's residuals are left turned into values.
        """
        theta = theta if in_place else theta.copy()
        grad, data = np.empty(len(theta)), self.likelihood
        density_kernel.anchored_likelihood(
            theta, self.ints, self.floats, self._work, grad, data.ints, data.floats
        )
        return grad

    def _learned(self, block: Unit, sds: int) -> dict[str, Any]:
        node, pools, at = block.node, self._pools, self.layout.positions[block.node.node]
        raw, n_learned = _raw_scales(block, block.typical), len(node.scales)
        x, self.size = self.size, self.size + len(raw)
        self._scales.update(enumerate(raw, x))
        self._precisions += range(x + n_learned, self.size)
        factors = [(node.scale_of, 0), (block.precision_of, n_learned)]
        return {
            **{"x": x, "n": len(raw), "n_learned": n_learned, "sds": sds},
            "at": at.scales[block.unit, 0] if n_learned else 0,
            "priors": pools.floats([prior.form for prior in _scale_priors(block)]),
            "width": node.design.width,
            "sd": pools.floats(node.coefficient_prior[1] * block.fixed_widening),
            "factor_of": pools.ints(
                np.transpose([np.where(f < 0, len(raw), f + n) for f, n in factors])
            ),
            "factors": pools.work(len(raw) + 1),
            "slopes": pools.work(len(raw)),
        }

    def _shrunk(self, block: Block, sds: int) -> dict[str, Any]:
        pools, n, (found, loadings) = self._pools, block.n_shrunk, block.shrunk_map()
        return {
            "n_shrunk": n,
            "column": pools.ints(block.static[found.member] % block.node.design.width),
            "n_before": pools.ints(found.n_before),
            "coupling": pools.floats(found.coupling),
            "information": pools.floats(found.information),
            "linear": pools.floats(found.linear),
            "loadings": pools.floats(loadings),
            "follow": pools.floats(block.weight_slope()),
            "sds": sds,
            "scores": pools.work(n),
            "steps": pools.work(4 * n + 1),
        }

    def _table(self, block: Block, table: TableMap) -> dict[str, Any]:
        at = self.layout.positions[block.node.node].coefficients[block.unit]
        self.size += at.size
        return {"x": self.size - at.size, "at": at.flat[0], **table.record(self._pools, block)}

    def _static(self, block: Block, sds: int) -> dict[str, Any]:
        node, pools, at = block.node, self._pools, self.layout.positions[block.node.node]
        positions = np.append(at.coefficients[block.unit], at.aux[block.unit])[block.static]
        n_coefficients = len(positions) - at.aux[0].size
        root = block.static_root()
        precision = block.prior_sd[block.static] ** -2
        precision[: block.n_shrunk] = 0
        self.size += len(positions)
        self.log_volume += float(np.log(np.abs(np.diag(root) if root.ndim == 2 else root)).sum())
        return {
            "x": self.size - len(positions),
            "n": len(positions),
            "n_coefficients": n_coefficients,
            "at": pools.ints(positions),
            "centre": pools.floats(block.centre[block.static]),
            "root": pools.floats(root),
            "dense": root.ndim == 2,
            "mean": pools.floats(block.prior_mean[block.static]),
            "precision": pools.floats(precision),
            "prior": pools.floats([prior.form for prior in node.aux_priors * node.n_strata]),
            "shift": pools.work(len(positions)),
            "slopes": pools.work(len(positions)),
            **self._shrunk(block, sds),
        }

    def _leading(self, block: Block, shift: int, sds: int) -> dict[str, Any]:
        pools, at, n = self._pools, self.layout.positions[block.node.node], block.n_leading
        self.log_volume += float(np.log(block.fixed_widening[:n]).sum())
        self.size += n
        parts, cross = block.leading_quadratic()
        return {
            **{"x": self.size - n, "n": n, "shift": shift, "sds": sds},
            "coefficients": at.coefficients[block.unit, 0, 0],
            "mean": pools.floats(block.prior_mean[:n]),
            "n_static": len(cross),
            "n_parts": len(parts),
            "n_weighted": len(block.weighted),
            "sigmas": pools.ints(at.aux[block.unit, block.weighted, :1]),
            "usual_sigmas": pools.floats(block.typical.aux[block.unit, block.weighted, :1]),
            "parts": pools.floats(parts),
            "cross": pools.floats(cross),
            **{key: pools.work(n * (n + 1)) for key in ("quadratic", "system")},
            "solution": pools.work(n),
        }

    def _pooled(self, block: PooledBlock, sds: int) -> dict[str, Any]:
        (raw, is_sd), x = block.raw_hyper(block.typical), self.size
        self._scales.update(enumerate(raw, x))
        self._correlations += (x + np.flatnonzero(~is_sd)).tolist()
        self.log_volume += block.node.n_predictors * float(np.log(block.fixed_widening).sum())
        self._runaway += (x + np.flatnonzero(block.runaway())).tolist()
        self.size += block.size
        self._pooled_scores += range(x + block.n_hyper, self.size)
        start = self.layout.positions[block.node.node].coefficients.flat[0]
        return block.record(self._pools, x, start, sds)

    def _tails(self, block: Unit) -> Iterator[dict[str, Any]]:
        node, pools, at = block.node, self._pools, self.layout.positions[block.node.node]
        mean, sd = node.coefficient_prior
        for columns, nu in node.heavy_tails:
            if block.precision_of[columns.start] >= 0:
                continue
            yield {
                "n": mean[:, columns].size,
                "at": pools.ints(at.coefficients[block.unit, :, columns]),
                "mean": pools.floats(mean[:, columns]),
                "numbers": pools.floats([nu, sd[columns][0], block.widening[columns][0]]),
            }

    def _bounded_slots(self) -> Iterator[tuple[Any, Array, Array]]:
        """Yield the responses with bounds, and their unknown values' places and floors."""
        columns, floors = np.nonzero(self.likelihood.unknown)[1], self.likelihood.floors
        for index in np.unique(columns):
            response: Any = self.layout.nodes[index].response
            if response.support.bounded:
                own = np.flatnonzero(columns == index)
                yield response, self.layout.first_unknown + own, floors[own]

    def _bounded(self) -> Iterator[dict[str, Any]]:
        for response, at, floors in self._bounded_slots():
            numbers = [*response.line, response.scale, 1 / response.support.high]
            yield {
                "n": len(at),
                "at": self._pools.ints(at),
                "numbers": self._pools.floats(numbers),
                "values": self._pools.work(len(at)),
                "floors": self._pools.floats(floors),
            }

    def _anchor(
        self, at: int, sigma: int, shifts: Array, coefficients: Array, row: Array
    ) -> dict[str, Any]:
        return {
            **{"at": at, "sigma": sigma, "n_shifts": len(shifts), "width": len(row)},
            "shifts": self._pools.ints(shifts),
            "coefficients": self._pools.ints(coefficients),
            "row": self._pools.floats(row),
            "residual": self._pools.work(2),
        }

    def _anchors(self) -> Iterator[tuple[int, int, Array, Array, Array]]:
        """Anchor the values of a column where most are unknown, and its parameters would follow.

        Yields the positions of a value, of its sd, of the effects on that, and of its coefficients
        with their effects; and its design row for those.
        """
        cases = self.likelihood.cases
        rows, columns = np.nonzero(self.likelihood.unknown)
        for index in np.unique(columns):
            node, at = self.layout.nodes[index], self.layout.positions[index]
            if not node.response.scaled:
                continue
            group = distinct([node.schema.restrict(cases.group, node.groups)], len(cases))[1]
            unknown, known = cases.unknown[:, index], ~np.isnan(cases.values[:, index])
            loose = np.bincount(group, unknown) > 2 * np.bincount(group, known)
            slots = np.flatnonzero((columns == index) & loose[group[rows]])
            matrix, strata = node.design_rows(np.nan_to_num(cases.values[rows[slots]]))
            codes = cases.group[rows[slots]]
            unit = node.unit(codes)
            places, designs, shifts = (
                [at.coefficients[unit, 0]],
                [matrix],
                [matrix[:, :0].astype(int)],
            )
            for hierarchy, own in zip(node.hierarchies, at.groups, strict=True):
                level = node.schema.levels(codes, hierarchy.column)
                places.append(own.effects[level, 0])
                designs.append(matrix[:, hierarchy.columns])
                shifts.append(own.aux[level, :1])
            yield from zip(
                self.layout.first_unknown + slots,
                at.aux[unit, strata, 0],
                *map(np.hstack, (shifts, places, designs)),
                strict=True,
            )


def fit_quadratics(probe: Probe, flat: Container[int] = ()) -> list[Quadratic | SparseQuadratic]:
    """Fit each node's quadratic, but leave those of some nodes ``flat``."""

    def fit(node: Regression) -> Quadratic | SparseQuadratic:
        if node.hierarchies:
            return fit_sparse_quadratic(node, probe)
        return fit_quadratic(node, probe, node.node in flat)

    return shared(probe.layout.nodes, fit)


def _plain_scores(block: Block, own: Parameters) -> Array:
    """Invert a block's flat maps."""
    node, unit = block.node, block.unit
    raw = np.append(own.coefficients[unit], positive.unconstrain(own.aux[unit], node.aux_priors)[0])
    sd = node.coefficient_scales(own.scales[..., None])[unit, 0, :, 0]
    sd = sd * np.where(block.precision_of < 0, block.widening, widening(node, own, unit))
    scores = (own.coefficients[unit] - node.coefficient_prior[0]) / sd
    shrunk, fixed = np.split(block.static, [block.n_shrunk])
    static = (raw - block.centre)[fixed] / block.static_root()
    return np.concatenate([scores.ravel()[shrunk], static, scores[0, : block.n_leading]])


def _scale_priors(block: Unit) -> list[Positive]:
    precisions = [Gamma(nu / 2, nu / 2) for _, nu in learned_tails(block.node)]
    return [*(scale.prior for scale in block.node.scales), *precisions]


def _raw_scales(block: Unit, parameters: Parameters) -> Array:
    """Give the coordinates of a block's learned scales, then those of its terms' precisions."""
    first = [tail.columns.start for tail in learned_tails(block.node)]
    precisions = widening(block.node, parameters, block.unit)[first] ** -2
    values = np.append(parameters.scales[block.unit], precisions)
    return positive.unconstrain(values, _scale_priors(block))[0]
