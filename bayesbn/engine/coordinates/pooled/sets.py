"""A partially pooled node's parameters, as sets of normal variables with known priors.

A variable's prior is normal, around a regression on earlier variables of its set. Its sd and those
coefficients are constants times entries of a `Table`, which follow the learned scales.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from bayesbn.arrays import Array
from bayesbn.engine.coordinates.block import Unit
from bayesbn.model.parameters import Parameters, Variation
from bayesbn.terms.hierarchy import Hierarchy
from bayesbn.terms.structures import Field

# The most effects that share an sd, and the most in all, that get a dense map. A structure's sparse
# map costs more, so it has twice the first.
_MOST_IN_SET, _MOST_DENSE = 64, 256
# With fewer rows, a residual sd of their own is uncertain enough to make a funnel.
FEW_ROWS = 20
# So few times trade off with the intercept more than with each other.
_FEW_TIMES = 12


class Table:
    """Ratios ``a * b / (c * d)`` of factors: 1, the columns' sds, and then each hierarchy's.

    A hierarchy's factors are its sds, its structure's, and the Cholesky factor of any correlations.

    Attributes
    ----------
    factors
        Their typical values.
    first
        Where each hierarchy's begin.
    """

    def __init__(self, unit: Unit) -> None:
        parts, self.kinds = [np.ones(1), unit.sd], {(0, 0, 0, 0): 0}
        for h, own in zip(unit.node.hierarchies, unit.typical.groups, strict=True):
            lengths = np.linalg.norm(own.factor, axis=1, keepdims=True)
            factor = own.factor / lengths if lengths.all() else np.eye(len(lengths))
            parts.append(
                np.concatenate([own.sd, h.structure.factors(own.shape[:, None]), factor], None)
            )
        self.factors, self.first = np.concatenate(parts), np.cumsum(list(map(len, parts)))[1:-1]

    def kind(self, *factors: Any) -> Array:
        """Give the entries for some (a, b, c, d) arrays of factors. Those left out are 1."""
        keys = np.stack(np.broadcast_arrays(*factors, *[0] * (4 - len(factors))), axis=-1)
        used, which = np.unique(keys.reshape(-1, 4), axis=0, return_inverse=True)
        found = [self.kinds.setdefault(tuple(key), len(self.kinds)) for key in used.tolist()]
        return np.array(found, np.int64)[which].reshape(keys.shape[:-1])

    @property
    def typical(self) -> Array:
        """Each entry at the typical factors."""
        a, b, c, d = self.factors[np.array(list(self.kinds)).T]
        return a * b / (c * d)


@dataclass(frozen=True, eq=False)
class Links:
    """The entries of a prior's regression: each on an earlier variable, or on its ``residual``."""

    row: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    source: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    residual: Array = field(default_factory=lambda: np.zeros(0, bool))
    value: Array = field(default_factory=lambda: np.zeros(0))
    kind: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def across_levels(self) -> bool:
        """Whether they tie levels together, so that integrating them out would fill the rest in."""
        return not self.residual.all()

    @classmethod
    def joined(cls, parts: list["Links"], offsets: Array) -> "Links":
        """Join those of sets that begin at some offsets."""
        moved = (
            replace(own, row=own.row + offset, source=own.source + offset)
            for own, offset in zip(parts, offsets, strict=False)
        )
        return cls(
            *map(np.concatenate, zip(*(vars(x).values() for x in [cls(), *moved]), strict=True))
        )

    def innovations(self, n: int, table: Array) -> sparse.csr_array:
        """Give the matrix that turns ``n`` variables into their residuals, under a table."""
        values = self.value * table[self.kind]
        direct, through = (
            sparse.csr_array((values[own], (self.row[own], self.source[own])), (n, n))
            for own in (~self.residual, self.residual)
        )
        total = term = sparse.eye_array(n, format="csr") - direct
        while (term := -(through @ term)).nnz:
            total = total + term
        return total


@dataclass(frozen=True, eq=False)
class Set:
    """Variables ``t`` that add ``output @ rotation @ t`` to the node's parameters.

    Attributes
    ----------
    sd, kind
        Each one's constant, and its entry of the table.
    dense
        Whether it comes before the top-level parameters, or is some of those.
    copies
        If not 0, the prior is the same after any one rotation of each of this many equal parts.
    sigmas
        For each one, the place of its level's effect on the residual sd, or -1.
    n_levels
        Those of the column whose effects it holds or, at the top level, of the coarsest.
    overall
        The entry of the table that says how far all of them can move together, if not ``kind``.
    """

    output: sparse.csc_array
    sd: Array
    kind: Array
    links: Links = field(default_factory=Links)
    rotation: Array | None = None
    dense: bool = True
    copies: int = 0
    sigmas: Array | int = -1
    n_levels: int = 0
    overall: Array | None = None

    def __len__(self) -> int:
        return len(self.sd)


class Sets:
    """The sets of one node, whose parameters have the places ``at`` in a vector of some size.

    What each design in ``apart`` reads of the coefficients gets variables of its own.
    """

    def __init__(
        self, unit: Unit, at: Parameters, size: int, curved: bool, apart: list[Array]
    ) -> None:
        self._unit, self._at, self._size, self.table = unit, at, size, Table(unit)
        self._room, self._apart = _MOST_DENSE * curved, apart

    def _placing(self, places: Array) -> sparse.csc_array:
        n = places.size
        return sparse.csc_array((np.ones(n), places.ravel(), np.arange(n + 1)), (self._size, n))

    def _hierarchies(self) -> list[tuple[Hierarchy, Variation, int]]:
        return list(
            zip(self._unit.node.hierarchies, self._at.groups, self.table.first, strict=True)
        )

    def coefficients(self) -> Iterator[Set]:
        """Yield the sets of the coefficients, of their effects and of the between terms."""
        node, top = self._unit.node, self._at.coefficients[0]
        wanted = [
            (term.order, h.n_levels, index, i)
            for i, h in enumerate(node.hierarchies)
            for index, term in enumerate(h.terms[:1] if h.correlated else h.terms)
        ]
        for *_, index, i in sorted(wanted):
            h, own, first = self._hierarchies()[i]
            if h.correlated:
                yield self._correlated(h, own, first)
            else:
                yield from self._effects(
                    h, own.effects[:, :, h.term_of == index], first, index, own
                )
        coarsest = min(h.n_levels for h in node.hierarchies)
        learned, fixed = np.flatnonzero(node.scale_of >= 0), np.flatnonzero(node.scale_of < 0)
        for columns in (learned[own] for own in self._unit.sharing_sd(learned)):
            kind = np.full(top[:, columns].size, self.table.kind(1 + columns[0]))
            yield Set(
                self._placing(top[:, columns]),
                np.ones(len(kind)),
                kind,
                copies=1,
                n_levels=coarsest,
            )
        for h, own, _ in self._hierarchies():
            if h.n_between:
                spread = sparse.kron(sparse.eye_array(len(top)), h.levels)
                output = self._placing(own.between) + self._placing(own.effects[:, :, 0].T) @ spread
                sd = np.tile(h.between_sd, len(top))
                yield Set(sparse.csc_array(output), sd, np.zeros(len(sd), np.int64))
        kind = np.tile(self.table.kind(1 + fixed), len(top))
        last = Set(self._placing(top[:, fixed]), np.ones(len(kind)), kind)
        if self._apart:
            sd = self.table.typical[kind]
            axes = _axes_in_turn([matrix[:, fixed] * sd for matrix in self._apart])
            last = replace(last, kind=0 * kind, rotation=sd[:, None] * axes)
        yield last

    def auxiliaries(self) -> Iterator[Set]:
        """Yield the sets of the auxiliaries' effects, and of the raw auxiliaries, with sd 1."""
        for h, own, first in self._hierarchies():
            for kind in range(len(h.aux_names)):
                yield from self._effects(
                    h, own.aux[:, h.aux_of == kind], first, len(h.terms) + kind
                )
        if n := self._at.aux.size:
            yield Set(self._placing(self._at.aux), np.ones(n), np.zeros(n, np.int64))

    def _has_room(self, h: Hierarchy, n: int) -> bool:
        if fits := n <= min(_MOST_IN_SET * (2 - h.structure.independent), self._room):
            self._room -= n
        return fits

    def _sigmas(self, h: Hierarchy, own: Variation | None) -> Array | int:
        follows = h.n_aux and h.structure.independent and self._unit.node.response.scaled
        return own.aux[:, 0] if own and follows else -1

    def _effects(
        self, h: Hierarchy, places: Array, first: int, index: int, own: Variation | None = None
    ) -> Iterator[Set]:
        """Yield the sets of the (level, ...) effects that have one of a hierarchy's sds."""
        places, shaped = places.reshape(len(places), -1).T, first + len(h.sd_priors)
        for part in h.structure.fields:
            kind = self.table.kind(
                first + index, np.where(part.sd_factor, shaped + part.sd_factor, 0)
            )
            sigmas, fixed = self._sigmas(h, own), not part.mean_factor.any()
            # Only the tail can follow each level's own residual sd, or filter through time.
            long = not fixed and h.n_levels > _FEW_TIMES
            unsteady = (np.max(sigmas) >= 0 or long) and min(h.grouping.sizes) < FEW_ROWS
            small = not unsteady and self._has_room(h, places.size)
            if fixed and (small or isinstance(part.basis, np.ndarray)):
                root = None if h.structure.independent else _root(part)
                for some in [places] if small else places[:, None]:
                    rotation = None if root is None else np.kron(np.eye(len(some)), root)
                    kinds = np.tile(kind, len(some))
                    yield Set(
                        self._placing(some),
                        np.ones(len(kinds)),
                        kinds,
                        Links(),
                        rotation,
                        copies=1,
                        n_levels=h.n_levels,
                    )
                continue
            entries = sparse.coo_array(part.regression)
            factor = part.mean_factor[entries.row]
            kinds = self.table.kind(np.where(factor, shaped + factor, 0))
            links = Links(
                entries.row, entries.col, np.zeros(entries.nnz, bool), entries.data, kinds
            )
            # The intercept comes after a few times, and so their mean is all but left to the prior.
            of_mean = (shaped + 1 + 2 * len(h.structure.powers)) * (small and not long)
            overall = None if fixed else np.full(len(kind), self.table.kind(first + index, of_mean))
            for column in places:
                output = sparse.csc_array(self._placing(column) @ part.basis)
                yield Set(
                    output,
                    part.sd,
                    kind,
                    links,
                    dense=small,
                    sigmas=-1 if small else sigmas,
                    n_levels=h.n_levels,
                    overall=overall,
                )

    def _correlated(self, h: Hierarchy, own: Variation, first: int) -> Set:
        """Give one set, in which each column is a regression on the earlier ones' residuals."""
        places, n = own.effects.transpose(2, 1, 0), own.effects[:, :, 0].size
        sd = first + h.term_of
        factor = first + len(h.sd_priors) + 1 + np.arange(h.width**2).reshape(h.width, -1)
        i, j = np.tril_indices(h.width, -1)
        kinds = self.table.kind(sd[i], factor[i, j], sd[j], factor[j, j]).repeat(n)
        row, source = ((index[:, None] * n + np.arange(n)).ravel() for index in (i, j))
        links = Links(row, source, np.ones(len(row), bool), np.ones(len(row)), kinds)
        kind, small = self.table.kind(sd, factor.diagonal()).repeat(n), self._has_room(h, n)
        return Set(
            self._placing(places),
            np.ones(len(kind)),
            kind,
            links,
            None,
            small,
            h.width * small,
            n_levels=h.n_levels,
        )


def _axes_in_turn(matrices: list[Array]) -> Array:
    """Give orthonormal axes that span each matrix's rows in turn, and then all that is left."""
    axes, left = [], np.eye(matrices[0].shape[1])
    for matrix in matrices:
        _, values, vectors = np.linalg.svd(matrix @ left)
        taken, left = np.hsplit(left @ vectors.T, [int((values > 1e-8).sum())])
        axes.append(taken)
    return np.hstack([*axes, left])


def _root(part: Field) -> Array:
    """Give the matrix that turns independent standard scores into a field's effects."""
    if not part.regression.nnz:
        return (
            part.basis * part.sd
            if isinstance(part.basis, np.ndarray)
            else part.basis @ np.diag(part.sd)
        )
    return part.basis @ spsolve_triangular(-part.regression, np.diag(part.sd), unit_diagonal=True)
