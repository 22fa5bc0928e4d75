"""A network's distribution under many draws of its parameters.

This is all that code after sampling sees, whether the numbers came from a fit or from tables.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Protocol

import numpy as np

from bayesbn.arrays import Array, as_slice, chunks, members_of
from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError, listing
from bayesbn.families.response import NUMPY, Maths, Response, Tensor
from bayesbn.inference.cells import Cells
from bayesbn.inference.circuit.draws import log_rows
from bayesbn.inference.folding import fold, unknown_part
from bayesbn.inference.structure import Structure
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.terms.inputs import Inputs

# Arrays of about this many numbers amortise Python's overhead and still fit in cache.
BLOCK = 2**19
# Published tables are rounded, so 0.333, 0.333, 0.333 must pass; 0.5, 0.4 must not.
_ROUNDING = 0.011
_ROWS_A_PRODUCT = 4


class Conditional(Protocol):
    """One node's distribution given its parents."""

    @property
    def response(self) -> Response:
        """What turns predictors into probabilities."""

    @property
    def inputs(self) -> Inputs:
        """What it reads of its numeric parents."""

    @property
    def breadth(self) -> int:
        """How many times the usual memory one cell takes to compute."""

    def at(self, group: Array, codes: Array) -> tuple[Array, Array]:
        """Give the parameters for some combinations of a group and discrete parents' states.

        Returns
        -------
        slopes
            Shape (feature, predictor, combination, draw).
        aux
            Shape (aux, combination or 1, draw).
        """

    def take(self, draws: Array | slice) -> "Conditional":
        """Select draws."""


@dataclass(frozen=True, eq=False)
class Deviations:
    """What some levels add to a regression's parameters, as `Variation` holds it.

    ``columns`` are those of the design, and ``level_of`` turns group codes into levels.
    """

    columns: Array
    effects: Array
    aux: Array
    level_of: Callable[[Array], Array]

    def take(self, draws: Array | slice) -> "Deviations":
        """Select draws."""
        return replace(self, effects=self.effects[..., draws], aux=self.aux[..., draws])


@dataclass(frozen=True, eq=False)
class Regressed:
    """A regression, with (unit, predictor, column, draw) coefficients and any groups' deviations.

    Its auxiliaries are shaped (unit, stratum, aux, draw). ``unit_of`` turns group codes into units,
    if not as the regression does. ``renumbered`` are its inputs, if its parents have moved.
    """

    regression: Regression
    coefficients: Array
    aux: Array
    deviations: tuple[Deviations, ...] = ()
    unit_of: Callable[[Array], Array] | None = None
    renumbered: Inputs | None = None
    breadth = 1

    @classmethod
    def of(cls, node: Regression, draws: Parameters) -> "Regressed":
        """Give a node's distribution in the fitted groups."""
        deviations = tuple(
            Deviations(
                h.columns, own.effects, own.aux, partial(node.schema.levels, column=h.column)
            )
            for h, own in zip(node.hierarchies, draws.groups, strict=True)
        )
        return cls(node, draws.coefficients, draws.aux, deviations)

    @property
    def response(self) -> Response:
        """The regression's response."""
        return self.regression.response

    @property
    def inputs(self) -> Inputs:
        """The design's inputs."""
        return self.renumbered or self.regression.design.inputs

    def _units(self, group: Array) -> Array:
        return (self.unit_of or self.regression.unit)(group)

    def coefficients_at(self, group: Array) -> Array:
        """Give the (group code, predictor, column, draw) coefficients, with all deviations."""
        found = self.coefficients[self._units(group) * (len(self.coefficients) > 1)]
        for own in self.deviations:
            found[:, :, own.columns] += own.effects[own.level_of(group)]
        return found

    def at(self, group: Array, codes: Array) -> tuple[Array, Array]:
        """Multiply design rows by each group's coefficients."""
        design = self.regression.design
        return self.slopes(group, design.rows(codes), design.feature_of), self.aux_at(group, codes)

    def slopes(self, group: Array, rows: Array, feature_of: Array) -> Array:
        """Multiply (row, column) values by the coefficients, and add up each feature's columns."""
        design, (n_units, n_predictors, _, n_draws) = (
            self.regression.design,
            self.coefficients.shape,
        )
        slopes = np.empty((feature_of.max() + 1, n_predictors, len(rows), n_draws))
        by_feature = [as_slice(np.flatnonzero(feature_of == k)) for k in range(len(slopes))]
        sets = members_of(group if self.deviations else self._units(group) * (n_units > 1))
        # With few rows for each group, a product for each would be all overhead.
        gathered = n_units == 1 and not design.steps and len(rows) < _ROWS_A_PRODUCT * len(sets)
        plain = gathered or (n_units == 1 and not self.deviations)
        for members in [slice(None)] if plain else sets:
            own = self.coefficients if plain else self.coefficients_at(group[members][:1])
            own = design.effective(own[0])
            for feature, columns in zip(slopes, by_feature, strict=True):
                feature[:, members] = rows[members][:, columns] @ own[:, columns]
        for deviations in self.deviations if gathered else ():
            level = deviations.level_of(group)
            for j, column in enumerate(deviations.columns):
                effects = deviations.effects[level, :, j].swapaxes(0, 1)
                slopes[feature_of[column]] += effects * rows[:, column, None]
        return slopes

    def aux_at(self, group: Array, codes: Array) -> Array:
        """Give the auxiliaries alone."""
        varying = [own for own in self.deviations if own.aux.shape[1]]
        if self.aux.shape[:2] == (1, 1) and not varying:
            return self.aux[0, 0][:, None]
        aux = self.aux[self._units(group) * (len(self.aux) > 1), self.regression.stratum(codes)]
        for own in varying:
            aux[:, : own.aux.shape[1]] *= np.exp(own.aux[own.level_of(group)])
        return aux.swapaxes(0, 1)

    def take(self, draws: Array | slice) -> "Regressed":
        """Select draws."""
        return replace(
            self,
            coefficients=self.coefficients[..., draws],
            aux=self.aux[..., draws],
            deviations=tuple(own.take(draws) for own in self.deviations),
        )


class _Given(Response):
    """The predictors are the log-probabilities themselves."""

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        return eta


@dataclass(frozen=True, eq=False)
class Tabled:
    """A fixed table of log-probabilities, with an axis for each parent and last the node's own."""

    log_table: Array
    n_draws: int = 1
    response = _Given()
    inputs = Inputs()
    breadth = 1

    def at(self, group: Array, codes: Array) -> tuple[Array, Array]:
        """Look up rows of the table."""
        shape = (1, self.log_table.shape[-1], len(codes), self.n_draws)
        rows = self.log_table[tuple(codes.T)].reshape(-1, shape[1])
        return np.broadcast_to(rows.T[:, :, None], shape), np.zeros((0, 1, 1))

    def take(self, draws: Array | slice) -> "Tabled":
        """Select draws, which are all alike."""
        return Tabled(self.log_table, len(np.arange(self.n_draws)[draws]))


def from_table(schema: Schema, node: int, table: Array, where: str = "") -> Tabled:
    """Check a table with an axis for each parent and last the node's own, and rescale its rows."""
    totals = table.sum(axis=-1, keepdims=True)
    bad = ~((np.abs(totals[..., 0] - 1) <= _ROUNDING) & (table >= 0).all(axis=-1))
    if bad.any():
        row = tuple(np.argwhere(bad)[0])
        states = [
            schema.variables[p].states[c] for p, c in zip(schema.parents[node], row, strict=True)
        ]
        raise ModelError(
            f"{where}The row {f'for ({listing(states)}) ' * bool(states)}of node "
            f"{schema.variables[node].name!r} is {listing(table[row].tolist())}. Probabilities "
            "must not be negative, and must sum to 1."
        )
    with np.errstate(divide="ignore"):
        return Tabled(np.log(table / totals))


@dataclass(frozen=True, eq=False)
class Joint:
    """The product of all nodes' conditionals. Draws run along the last axis of every result."""

    structure: Structure
    conditionals: tuple[Conditional, ...]
    n_draws: int

    @property
    def curved(self) -> Array:
        """Whether each node is numeric and has no integral in closed form."""
        return np.array([not (c.response.discrete or c.response.linear) for c in self.conditionals])

    def take(self, draws: Array | slice) -> "Joint":
        """Select draws."""
        taken = tuple(conditional.take(draws) for conditional in self.conditionals)
        return Joint(self.structure, taken, len(np.arange(self.n_draws)[draws]))

    def with_child(self, parent: int, likelihood: Array) -> "Joint":
        """Add a last node whose state 0 has the given probability in each of a node's states."""
        old = self.structure
        with np.errstate(divide="ignore"):
            child = Tabled(np.log(np.column_stack([likelihood, 1 - likelihood])), self.n_draws)
        structure = replace(
            old,
            names=(*old.names, f"evidence on {old.names[parent]}"),
            sizes=np.append(old.sizes, 2),
            parents=(*old.parents, (parent,)),
            order=(*old.order, len(old.order)),
            grouped=(*old.grouped, False),
        )
        return replace(self, structure=structure, conditionals=(*self.conditionals, child))

    def log_cells(
        self,
        cells: Cells,
        draws: slice = slice(None),
        unknown: Array | None = None,
        every: bool = True,
    ) -> Array:
        """Give the (cell, draw) log-probabilities, with any ``unknown`` values by (slot, draw).

        Unless ``every`` cell is wanted, those that the circuit does not read may be left unset.
        """
        result = np.empty((cells.start[-1], len(range(self.n_draws)[draws])))
        for node, points in cells.points.items():
            conditional = self.conditionals[node].take(draws)
            slopes, aux = conditional.at(points.group, points.codes)
            numeric, inputs = self.structure.numeric(node), conditional.inputs
            response, first, apart = conditional.response, cells.start[node], False
            if len(points) > len(points.group):
                apart = not every and response.cells_apart
                open_ = list(compress(numeric, points.slots.max(axis=0, initial=-1) >= 0))
                known = dict(zip(numeric, points.values.T, strict=True))
                slopes = fold(inputs, slopes, points.config, known, open_)
                inputs = unknown_part(inputs, open_)
                aux = aux[:, points.config] if aux.shape[1] > 1 and not apart else aux
            numbers = points.values.T[:, :, None]
            if unknown is not None and (slots := points.slots.T).max(initial=-1) >= 0:
                numbers = np.where(slots[:, :, None] < 0, numbers, unknown[:, draws][slots])
            values = dict(zip(numeric, numbers, strict=True))
            eta, aux = inputs.arguments(slopes, aux, values)
            own = result[first : cells.start[node + 1]]
            if apart:
                used = np.flatnonzero(cells.used[first : cells.start[node + 1]])
                aux = np.broadcast_to(aux, (*aux.shape[:2], own.shape[1]))
                response.fill_cells(eta[0], aux, points.config * (aux.shape[1] > 1), used, own)
            else:
                own[:] = response.log_prob(eta, aux, values.get(node)).reshape(-1, eta.shape[-1])
        return result

    def log_rows(self, cells: Cells) -> Array:
        """Give the (case, draw) log-probabilities of cases with no unknown continuous value."""
        result = np.empty((cells.circuit.row_cells.shape[0], self.n_draws))
        for draws in self.blocks(cells, len(cells.circuit.roots)):
            result[:, draws] = log_rows(cells.circuit, self.log_cells(cells, draws, every=False))
        return result

    def blocks(self, cells: Cells, others: int) -> Iterator[slice]:
        """Cut the draws into blocks for which the cells, or some other numbers, fit in cache."""
        breadths = [conditional.breadth for conditional in self.conditionals]
        size = max(int(np.diff(cells.start) @ breadths), others, 1)
        return chunks(self.n_draws, max(BLOCK / size, min(64, 32 * BLOCK / size)))


def joint_of(nodes: Sequence[Regression], parameters: Sequence[Parameters]) -> Joint:
    """Give the joint distribution under draws of each node's parameters."""
    conditionals = tuple(Regressed.of(*pair) for pair in zip(nodes, parameters, strict=True))
    return Joint(Structure.of(nodes[0].schema), conditionals, parameters[0].coefficients.shape[-1])
