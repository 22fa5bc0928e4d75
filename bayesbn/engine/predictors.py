"""Laying out how the likelihood kernel turns a node's parameters into its linear predictors.

The population's coefficients multiply the design of each configuration, in blocks. So may the
effects of one grouping column, if its levels are few, and configurations then tell its levels
apart. Any other effects are gathered point by point.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesbn.arrays import Array, distinct, runs
from bayesbn.engine.pools import Pools
from bayesbn.families.response import contrasts
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression

# Rough nanoseconds for a gathered effect, a block, an entry of the design, and a run of points.
_GATHER, _BLOCK, _ENTRY, _RUN = 2.0, 25.0, 0.5, 6.0


class Multiples(NamedTuple):
    """The (unit or level, predictor, column) places of what multiplies some design columns."""

    positions: Array
    columns: Array


@dataclass(frozen=True, eq=False)
class Readout:
    """Where the kernel leaves the gradient in some points' predictors, and what those points are.

    ``features`` and ``d_eta`` are offsets: the first in the scratch space if it is ``filled``.
    """

    group: Array
    config: Array
    design: Array
    features: int
    filled: bool
    d_eta: int


class Predictors:
    """What multiplies one node's design: its coefficients, then each hierarchy's effects.

    The steps of a monotonic effect multiply products, which are kept from ``end`` on, past the
    packed vector.

    Attributes
    ----------
    steps
        The records that make those products.
    """

    def __init__(self, node: Regression, at: Parameters, pools: Pools, end: int) -> None:
        self._node, self._at, self._pools, self.end = node, at, pools, end
        self._multiples = [Multiples(at.coefficients.copy(), np.arange(node.design.width))]
        self._multiples += [
            Multiples(own.effects, hierarchy.columns)
            for hierarchy, own in zip(node.hierarchies, at.groups, strict=True)
        ]
        self.steps = list(self._steps()) if node.n_predictors else []

    def _steps(self) -> Iterator[dict[str, Any]]:
        for whole, steps, columns in self._node.design.steps:
            matrix = self._pools.floats(contrasts(steps.width + 1))
            for top in self._multiples[0].positions[:, 0]:
                first, start, wholes = top[columns.start], self.end, [top[[whole]]]
                top[columns] = self._reserve(1, steps.width).ravel()
                for index, (positions, own) in enumerate(self._multiples[1:], 1):
                    if whole in own:
                        wholes.append(positions[:, 0, own.tolist().index(whole)])
                        products = self._reserve(len(positions), steps.width)
                        self._multiples[index] = Multiples(
                            np.concatenate([positions, products], axis=2), np.r_[own, columns]
                        )
                yield {
                    **{"first": first, "width": steps.width, "contrasts": matrix},
                    "shares": self._pools.work(2 * steps.width + 2),
                    "wholes": self._pools.ints(np.concatenate(wholes)),
                    "n_wholes": sum(map(len, wholes)),
                    "products": start,
                }

    def _reserve(self, n: int, width: int) -> Array:
        self.end += n * width
        return np.arange(self.end - n * width, self.end).reshape(n, 1, width)

    def arrange(self, group: Array, codes: Array, scatter: bool = True) -> tuple[Array, Array, int]:
        """Order points for the kernel, by their group codes and their discrete parents' states.

        Without ``scatter``, those of one configuration keep their order.

        Returns
        -------
        order, config
            The points, and in that order the configuration of each.
        blocked
            Which of the coefficients and effects tell configurations apart.
        """
        node, n, levels = self._node, len(group), self._levels(group)
        states = distinct(codes.T, n)[1]
        options = [distinct([own, states], n)[1] for own in levels]
        n_levels = [len(distinct([own], n)[0]) for own in levels]
        blocked = int(np.argmin(list(map(self._cost, range(len(options)), options, n_levels))))
        level = levels[blocked]
        # Neighbours that add to the same level's gradient would have to wait for each other.
        scattered = np.arange(n) * 0.6180339887 % 1 * (scatter and bool(node.hierarchies))
        order = np.lexsort((scattered, options[blocked], level))
        return order, distinct([options[blocked][order]], n)[1], blocked

    def _levels(self, group: Array) -> list[Array]:
        node = self._node
        return [node.unit(group), *(node.schema.levels(group, h.column) for h in node.hierarchies)]

    def lone(self, config: Array) -> bool:
        """Tell whether each configuration has one point, whose predictors are then its slopes."""
        node = self._node
        return (
            config.max() + 1 == len(config)
            and node.response.discrete
            and not node.design.continuous
        )

    def _cost(self, blocked: int, config: Array, n_levels: int) -> float:
        design, n_configs, own = self._node.design, config.max() + 1, self._multiples[blocked]
        widths = [len(columns) for _, columns in self._multiples]
        return (
            _GATHER * len(config) * (sum(widths[1:]) - widths[blocked] * bool(blocked))
            + _BLOCK * n_levels * runs(design.feature_of[own.columns]).shape[1]
            + _ENTRY * n_configs * (widths[0] + widths[blocked] * bool(blocked))
            + _RUN * n_configs * len(design.inputs) * (not self.lone(config))
        )

    def blocks(self, group: Array, blocked: int) -> Array:
        """Cut the design of configurations, with those group codes, into the kernel's blocks."""
        node, n_configs, levels = self._node, len(group), self._levels(group)
        found = [np.zeros((0, 6), np.int64)]
        for index in sorted({0, blocked}) if node.n_predictors else ():
            positions, columns = self._multiples[index]
            feature, (low, n) = node.design.feature_of[columns], runs(levels[index])[:, :, None]
            apart = np.diff([positions[0, 0], columns]) != 1
            cuts = apart.any(axis=0) | (np.diff(feature) != 0)
            first, width = runs(np.append(0, cuts.cumsum()))
            fields = np.broadcast_arrays(
                positions[levels[index][low], 0, first],
                (positions[0, -1, 0] - positions[0, 0, 0]) // max(node.n_predictors - 1, 1),
                width,
                columns[first] * n_configs + low,
                feature[first] * node.n_predictors * n_configs + low,
                n,
            )
            found.append(np.stack(fields, axis=-1).reshape(-1, 6))
        return np.concatenate(found)

    def gathers(
        self, group: Array, config: Array, design: Array, blocked: int, plain: bool
    ) -> Iterator[dict[str, Any]]:
        """Yield a record for each row of the predictors and each effect that is gathered into it.

        ``design`` is shaped (configuration, column). The constant feature is 1 if it is ``plain``.
        """
        node, pools, levels = self._node, self._pools, self._levels(group)
        values, offsets = dict[int, int](), dict[tuple[int, int], int]()

        def record(index: int, positions: Array, row: int, column: int | None) -> dict[str, Any]:
            stride = int(positions[-1] - positions[0]) // max(len(positions) - 1, 1)
            if (index, stride) not in offsets:
                offsets[index, stride] = pools.ints(levels[index] * stride)
            if column is not None and column not in values:
                values[column] = pools.floats(design[config, column])
            return {
                **{"row": row, "at": positions[0], "offsets": offsets[index, stride]},
                "feature": -1 if column is None else node.design.feature_of[column],
                "design": 0 if column is None else values[column],
            }

        for index, (positions, columns) in enumerate(self._multiples[1:], 1):
            for k, j in np.ndindex(positions.shape[1:]) if index != blocked else ():
                yield record(
                    index, positions[:, k, j], k, None if plain and not j else int(columns[j])
                )
            for j, own in enumerate(self._at.groups[index - 1].aux.T):
                yield record(index, own, node.n_predictors + j, None)
