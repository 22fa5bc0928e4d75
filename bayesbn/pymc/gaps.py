"""The log-density of the nodes that have gaps, or whose parents have.

Such a node is drawn like any other, and scores the rows that have it and its parents. One more
variable scores the rest of each row. Its sums depend on which cells are missing, so they are
planned when a log-density is asked for, after any `pymc.do` or `pymc.observe`. To a child, a
censored time is a gap.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.abstract import ValuedRV
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import Constant
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.raise_op import CheckAndRaise

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError, listing
from bayesbn.families.response import Tensor
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.cells import plan_cases
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.pymc.conditional import Conditional, checked, is_gap
from bayesbn.pymc.laws import Law, observe
from bayesbn.pymc.names import INCOMPLETE, entries
from bayesbn.pymc.sums import as_sampled, log_cases, references_of
from bayesbn.pymc.unknowns import Reference, censored_at

_UNCOMPILED = pytensor.compile.Mode(linker="py", optimizer=None)


def read_times(schema: Schema) -> dict[int, int]:
    """Give the event column of each time that has children."""
    return {n: e for n, e in schema.events.items() if any(n in above for above in schema.parents)}


class WhereComplete(Law):
    """A node, given its groups, its parameters of some kinds, and the columns that it ``reads``.

    Gaps score 0. A given ``column`` keeps its values in a draw, which only fills its gaps.
    """

    by_row = True

    def __init__(self, node: Regression, kinds: Sequence[str], column: Array) -> None:
        self._node, self._kinds, self._column = node, kinds, column
        self._parents = node.schema.parents[node.node]
        times = read_times(node.schema)
        self._events = {n: times[n] for n in (*self._parents, node.node) if n in times}
        self.reads = list(dict.fromkeys([*self._parents, *self._events.values()]))

    def _conditional(self, inputs: Sequence[Tensor], read: Mapping[int, Tensor]) -> Conditional:
        levels = dict(zip(self._node.groups, inputs, strict=False))
        parameters = dict(zip(self._kinds, inputs[len(levels) :], strict=False))
        parents = checked(self._node, {parent: read[parent] for parent in self._parents})
        return Conditional(self._node, parameters, levels, len(self._column), parents)

    def _read(self, inputs: Sequence[Tensor]) -> dict[int, Tensor]:
        return dict(
            zip(self.reads, inputs[len(self._node.groups) + len(self._kinds) :], strict=True)
        )

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw the node."""
        draw = self._conditional(inputs, self._read(inputs)).variable()
        self.label = getattr(draw.owner.op, "_print_name", ["Unknown"])[0]
        return draw

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Put a share on its own scale, and a given column's values back."""
        variable, draw = self._node.variable, noise.copy()
        if variable.bounds:
            draw = np.float64(variable.bounds[0]) + np.diff(variable.bounds)[0] * draw
        return pt.switch(is_gap(self._column, np), draw, self._column) if variable.given else draw

    def logp(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Score the rows that have the node and its parents."""
        node, variables = self._node.node, self._node.schema.variables
        read, lacking = self._read(inputs) | {node: value}, []
        for member in (*(p for p in self._parents if _is_observed(read[p])), node):
            lacking.append(is_gap(own := read[member]))
            # A gap is scored at a usual value and then masked, which keeps NaN out of the gradient.
            usual = variables[member].in_units(np.zeros(1)).astype(own.dtype)
            read[member] = pt.switch(lacking[-1], usual, own)
            if member in self._events:
                lacking.append(pt.eq(read[self._events[member]], 0))
        logp = self._conditional(inputs, read).log_prob(read[node])
        return pt.switch(pt.any(lacking, axis=0), 0.0, logp)


def add_incomplete(
    program: Program,
    parameters: Mapping[int, Mapping[str, Tensor]],
    variables: Mapping[int, Tensor],
    levels: Mapping[str, Tensor],
) -> None:
    """Add the variable that scores the rest of each row, given the nodes that gaps touch."""
    plan_cases(cases := _incomplete_cases(program))
    references = references_of(program.nodes, cases)
    missing = {n: reference.add_values() for n, reference in references.items()}
    read = {n: variables[n] for node in parameters for n in (*cases.structure.parents[node], node)}
    groups: list[Mapping[Any, Tensor]] = [levels, read, missing, *parameters.values()]
    law = _Incomplete(program, references, list(parameters), [list(own) for own in groups])
    variable = law.variable(*(tensor for own in groups for tensor in own.values()))
    observe(INCOMPLETE, variable, pt.constant(np.zeros(len(cases))))


def _incomplete_cases(program: Program, fixed: Sequence[int] = ()) -> Cases:
    """Give the rows with only their factors that hold a gap, less those of ``fixed`` nodes."""
    schema, values = program.schema, program.table.values
    cases = as_sampled(program, cases_of(schema, program.table, cut=fixed))
    gaps = np.isnan(cases.values)
    for node, event in read_times(schema).items():
        gaps[:, node] |= (values[:, event] == 0) & (node not in fixed)
    held = [gaps[:, [node, *above]].any(axis=1) for node, above in enumerate(schema.parents)]
    return replace(cases, active=cases.active & np.transpose(held))


class _Incomplete(Law):
    """The factors that hold a gap, with hidden states and counts summed out. It draws zeros.

    Its inputs are what ``keys`` names: the grouping columns, the nodes that it reads, the values
    that have the ``references`` as priors, and the parameters of each of ``nodes``.
    """

    label, by_row = "SummedOut", True

    def __init__(
        self,
        program: Program,
        references: Mapping[int, Reference],
        nodes: Sequence[int],
        keys: Sequence[list[Any]],
    ) -> None:
        self._program, self._references, self._nodes, self._keys = program, references, nodes, keys

    def noise(self, *inputs: Tensor) -> Tensor:
        return pt.zeros(len(self._program.table))

    def logp(self, value: Tensor, *inputs: Tensor) -> Tensor:
        rest = iter(inputs)
        levels, read, missing, *by_node = ({key: next(rest) for key in keys} for keys in self._keys)
        cases, unchanged = self._cases(levels, read)
        parameters = dict(zip(self._nodes, by_node, strict=True))
        logp = log_cases(self._program.nodes, cases, parameters, self._references, missing)
        check = CheckAndRaise(ValueError, "Data that gaps touch were changed after compiling.")
        return check(logp, *unchanged) if unchanged else logp

    def _cases(
        self, levels: Mapping[str, Tensor], read: Mapping[int, Tensor]
    ) -> tuple[Cases, list[Tensor]]:
        """Give the cases for the nodes' present values, and checks that those stay as they are."""
        program, names = self._program, self._program.schema.network.names
        values, unchanged = program.table.values.copy(), list[Tensor]()
        codes = {name: _numbers(own, name, unchanged) for name, own in levels.items()}
        for node, found in read.items():
            column = _numbers(found, names[node], unchanged)
            if (place := entries(program, program.nodes[node])[1]) is not None:
                column = column[place[codes[str(program.nodes[node].variable.level)]]]
            values[:, node] = np.where(is_gap(column, np), np.nan, column)
        group = program.schema.combine(list(codes.values())) + 0 * program.table.group
        fixed = [node for node, found in read.items() if not _is_observed(found)]
        table = replace(program.table, values=values, group=group)
        cases = _incomplete_cases(replace(program, table=table), fixed)
        placed = np.zeros_like(cases.unknown)
        for node, reference in self._references.items():
            times = censored_at(program.nodes[node], cases)[reference.rows]
            placed[reference.rows, node] = times == reference.times
        new = (cases.unknown & ~placed).any(axis=0)
        new[fixed] |= np.isnan(cases.values[:, fixed]).any(axis=0)
        for node in set(np.flatnonzero(cases.active.any(axis=0)).tolist()) - set(self._nodes):
            family = [node, *program.schema.parents[node]]
            new[family] |= np.isnan(cases.values[:, family]).any(axis=0)
        if misplaced := [names[node] for node in np.flatnonzero(new).tolist()]:
            raise ModelError(
                f"With these values, {listing(misplaced)} has gaps that the model has no place "
                "for. Pass the new data to to_pymc."
            )
        return cases, unchanged


def _is_observed(found: Tensor) -> bool:
    return found.owner is not None and isinstance(found.owner.op, ValuedRV)


def _numbers(found: Tensor, name: str, unchanged: list[Tensor]) -> Array:
    """Give the values that a column has now. If they can change, add a check that they have not."""
    while _is_observed(found):
        found = found.owner.inputs[1]
    if rvs_in_graph(found) or list(explicit_graph_inputs(found)):
        raise ModelError(
            f"{name!r} was set to an expression of other variables, but summing out the missing "
            "values needs its numbers. Predictive draws are still right."
        )
    if isinstance(found, Constant):
        return found.data
    column = found.eval(mode=_UNCOMPILED)
    unchanged.append(pt.isclose(found, column, 0, 0, equal_nan=True).all())
    return column
