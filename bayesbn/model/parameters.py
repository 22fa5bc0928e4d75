"""Where each parameter lies in the packed vector."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayesbn.arrays import Array
from bayesbn.model.regression import Regression
from bayesbn.terms.hierarchy import Hierarchy


@dataclass(eq=False)
class Variation:
    """How one node's parameters vary by one grouping column. Draws, if any, are a last axis.

    Attributes
    ----------
    effects
        Shape (level, predictor, random column): what each level adds to the coefficients.
    aux
        Shape (level, varying aux): what it adds to the logs of the leading auxiliaries.
    sd
        Shape (term + kind of aux,).
    factor
        The Cholesky factor of the correlations between random columns, if they are correlated.
    between
        Shape (predictor, between column): the slopes of the intercept's effects in parents' levels.
    shape
        Shape (0 or 1,): the structure's parameter.
    """

    effects: Array
    aux: Array
    sd: Array
    factor: Array
    between: Array
    shape: Array

    def deviations(self, hierarchy: Hierarchy) -> Array:
        """Give the effects, less what the between terms explain."""
        if not hierarchy.n_between:
            return self.effects
        found = self.effects.copy()
        found[:, :, 0] -= hierarchy.expected(self.between)
        return found


@dataclass(eq=False)
class Parameters:
    """One node's parameters on the standardised scale. Draws, if any, are a last axis.

    Attributes
    ----------
    coefficients
        Shape (unit, predictor, column): the population's, or each unpooled group's.
    aux
        Shape (unit, stratum, aux): spacings of cutpoints, residual scales and the like.
    scales
        Shape (unit, scale): the node's learned scales.
    groups
        One for each of the node's hierarchies.
    """

    coefficients: Array
    aux: Array
    scales: Array
    groups: list[Variation]

    @classmethod
    def of(cls, node: Regression, make: Callable[[tuple[int, ...]], Array]) -> "Parameters":
        """Make each array, in the order of `arrays`, from its shape for one draw."""
        k = node.n_predictors
        return cls(
            make((node.n_units, k, node.design.width)),
            make((node.n_units, node.n_strata, node.n_aux)),
            make((node.n_units, len(node.scales))),
            [
                Variation(
                    make((h.n_levels, k, h.width)),
                    make((h.n_levels, h.n_aux)),
                    make((len(h.sd_priors),)),
                    make((h.width * h.correlated,) * 2),
                    make((k, h.n_between)),
                    make((int(h.shape_prior is not None),)),
                )
                for h in node.hierarchies
            ],
        )

    @classmethod
    def zeros(cls, node: Regression, n_draws: int) -> "Parameters":
        """Make room for some draws."""
        return cls.of(node, lambda shape: np.zeros((*shape, n_draws)))

    def arrays(self) -> Iterator[Array]:
        """Yield every array."""
        yield from (self.coefficients, self.aux, self.scales)
        for variation in self.groups:
            yield from vars(variation).values()

    def map(self, change: Callable[[Array], Array]) -> "Parameters":
        """Apply a function to every array."""
        own = change(self.coefficients), change(self.aux), change(self.scales)
        return Parameters(*own, [Variation(*map(change, vars(v).values())) for v in self.groups])

    def draws(self, picks: Array | slice) -> "Parameters":
        """Select draws."""
        return self.map(lambda values: values[..., picks])

    def take(self, positions: Array) -> "Parameters":
        """Use the attributes as positions in the first axis of an array."""
        return self.map(positions.__getitem__)

    def put(self, values: "Parameters", packed: Array) -> None:
        """Invert `take`, in place."""
        for positions, own in zip(self.arrays(), values.arrays(), strict=True):
            packed[positions] = own


class Layout:
    """The packed vector: every node's `Parameters`, then the unknown continuous values.

    Attributes
    ----------
    positions
        For each node, the positions of its parameters. A tied node has its source's.
    own
        The nodes that are not tied, each with those positions.
    first_unknown
        Where the unknown values begin.
    """

    def __init__(self, nodes: Sequence[Regression], n_unknown: int = 0) -> None:
        self.nodes, self.size = nodes, 0
        self.own = [(node, Parameters.of(node, self._reserve)) for node in nodes if not node.tied]
        by_owner = {node.node: positions for node, positions in self.own}
        self.positions = [by_owner[node.owner] for node in nodes]
        self.first_unknown, self.n_unknown = self.size, n_unknown
        self.size += n_unknown

    def _reserve(self, shape: tuple[int, ...]) -> Array:
        self.size += math.prod(shape)
        return np.arange(self.size - math.prod(shape), self.size).reshape(shape)

    def unpack(self, packed: Array) -> list[Parameters]:
        """Split a packed (position, ...) array by node. Tied nodes get one object."""
        return shared(self.nodes, lambda node: self.positions[node.node].take(packed))


def shared[T](nodes: Sequence[Regression], make: Callable[[Regression], T]) -> list[T]:
    """Make something for each node, once for all those that have one regression."""
    made = {node.node: make(node) for node in nodes if not node.tied}
    return [made[node.owner] for node in nodes]
