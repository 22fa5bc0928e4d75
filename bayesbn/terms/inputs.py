"""What a node reads of its numeric parents."""

import math
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.terms.curve import Curve


@dataclass(frozen=True)
class Inputs:
    """The features that a node's predictors are linear in, and its side columns.

    Attributes
    ----------
    monomials
        The first features: products of numeric parents, the empty one first.
    curves
        The columns of these are the other features.
    sides
        The parents that the distribution reads for itself, such as an exposure.
    """

    monomials: tuple[tuple[int, ...], ...] = ((),)
    curves: tuple[Curve, ...] = ()
    sides: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.monomials) + sum(curve.width for curve in self.curves)

    @property
    def parents(self) -> tuple[tuple[int, ...], ...]:
        """The parents behind each feature."""
        return (*self.monomials, *(c.parents for c in self.curves for _ in range(c.width)))

    def renumbered(self, number: Mapping[int, int]) -> "Inputs":
        """Give the same inputs in a network where the parents have other positions."""
        curves = tuple(map(copy, self.curves))
        for curve in curves:
            curve.parents = (number[curve.parents[0]],)
        monomials = tuple(tuple(number[parent] for parent in own) for own in self.monomials)
        return Inputs(monomials, curves, tuple(number[side] for side in self.sides))

    def features(self, values: Mapping[int, Any]) -> Iterator[Any]:
        """Yield each feature, from the parents' standardised values by node."""
        for monomial in self.monomials:
            yield math.prod(values[parent] for parent in monomial)
        for curve in self.curves:
            yield from np.moveaxis(curve.spline(values[curve.parents[0]]), -1, 0)

    def arguments(
        self, slopes: Array, aux: Array, values: Mapping[int, Any]
    ) -> tuple[Array, Array]:
        """Give what a response takes: the predictors, and the auxiliaries with any sides."""
        eta, features = slopes[0], self.features(values)
        next(features)
        for slope, feature in zip(slopes[1:], features, strict=True):
            eta = eta + slope * feature
        if self.sides:
            aux = self.with_sides(aux, values)
            eta = np.broadcast_to(
                eta, (len(eta), *np.broadcast_shapes(eta.shape[1:], aux.shape[1:]))
            )
        return eta, aux

    def with_sides(self, aux: Array, values: Mapping[int, Any]) -> Array:
        """Put the side columns' values after some auxiliaries, with which they must broadcast."""
        if not self.sides:
            return aux
        sides = (values[side] for side in self.sides)
        return np.stack(np.broadcast_arrays(np.zeros(aux.shape[1:]), *aux, *sides)[1:])
