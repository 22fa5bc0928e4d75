"""The log-density of the nodes that have gaps, or whose parents have.

Such a node is drawn like any other, and scores the rows that have it and its parents. One more
variable scores the rest of each row. Its sums depend on which cells are missing, so they are
planned when a log-density is asked for, after any `pymc.do` or `pymc.observe`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.abstract import ValuedRV
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import Constant
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.raise_op import CheckAndRaise

from bayesbn.arrays import Array
from bayesbn.errors import ModelError, listing
from bayesbn.families.response import Tensor
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.cells import Points, find_cells, plan_cases
from bayesbn.inference.counts import cuts_from_rows, with_cuts
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.pymc.conditional import Conditional, is_gap, node_variable
from bayesbn.pymc.laws import Law, observe
from bayesbn.pymc.names import INCOMPLETE, missing_names
from bayesbn.pymc.ops import SumOut
from bayesbn.pymc.priors import NORMAL_ON, TRANSFORMS, Standardise

_UNCOMPILED = pytensor.compile.Mode(linker="py", optimizer=None)


class WhereComplete(Law):
    """A node, given the groups, its parameters of some kinds, and its parents. Gaps score 0."""

    by_row = True

    def __init__(self, node: Regression, kinds: Sequence[str], columns: Sequence[Array]) -> None:
        self._node, self._kinds = node, kinds
        self._parents = node.schema.parents[node.node]
        # A gap is scored at a usual value and then masked, which keeps NaN out of the gradient.
        seen = (columns[n][~is_gap(columns[n], np)] for n in (*self._parents, node.node))
        self._usual = [np.sort(own)[len(own) // 2] if len(own) else 0 for own in seen]

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw the node."""
        parameters = dict(zip(self._kinds, inputs[1:], strict=False))
        parents = dict(zip(self._parents, inputs[1 + len(parameters) :], strict=True))
        draw = node_variable(self._node, parameters, inputs[0], parents)
        self.label = getattr(draw.owner.op, "_print_name", ["Unknown"])[0]
        return draw

    def logp(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Score the rows that have the node and its parents."""
        rest, family = inputs[: 1 + len(self._kinds)], (*inputs[1 + len(self._kinds) :], value)
        gaps = [is_gap(values) for values in family]
        *parents, own = map(pt.switch, gaps, self._usual, family)
        logp = pm.logp(self.noise(*rest, *parents), own, warn_rvs=False)
        return pt.switch(pt.any(gaps, axis=0), 0.0, logp)


def add_incomplete(
    program: Program,
    parameters: Mapping[int, Mapping[str, Tensor]],
    variables: Mapping[int, Tensor],
    group: Tensor,
) -> None:
    """Add the variable that scores the rest of each row, given the nodes that gaps touch."""
    plan_cases(cases := _incomplete_cases(program))
    unknown = np.flatnonzero(cases.unknown.any(axis=0)).tolist()
    missing = {n: _add_missing(program.nodes[n], cases.unknown[:, n]) for n in unknown}
    read = {n: variables[n] for node in parameters for n in (*cases.structure.parents[node], node)}
    groups: list[Mapping[Any, Tensor]] = [read, missing, *parameters.values()]
    law = _Incomplete(program, cases.unknown, list(parameters), [list(own) for own in groups])
    variable = law.variable(group, *(tensor for own in groups for tensor in own.values()))
    observe(INCOMPLETE, variable, pt.constant(np.zeros(len(cases))))


def _incomplete_cases(program: Program, fixed: Sequence[int] = ()) -> Cases:
    """Give the rows with only their factors that hold a gap, less those of ``fixed`` nodes."""
    cases = cases_of(program.schema, program.table, cut=fixed)
    cases, gaps = (
        with_cuts(cases, cuts_from_rows(cases) | dict(program.cuts)),
        np.isnan(cases.values),
    )
    held = [
        gaps[:, [node, *above]].any(axis=1) for node, above in enumerate(program.schema.parents)
    ]
    return replace(cases, active=cases.active & np.transpose(held))


def _add_missing(node: Regression, rows: Array) -> Tensor:
    """Add a node's unknown values, under a reference prior that roughly covers its column."""
    response: Any = node.response
    (name, dim), link = missing_names(node), response.support.link
    pm.modelcontext(None).add_coord(dim, np.flatnonzero(rows).tolist())
    transforms = {"default_transform": TRANSFORMS[link], "transform": Standardise(*response.line)}
    return NORMAL_ON[link](name, *response.line, dims=dim, shape=int(rows.sum()), **transforms)


class _Incomplete(Law):
    """The factors that hold a gap, with hidden states and counts summed out. It draws zeros.

    Its inputs are the groups, and then what ``keys`` names: the nodes that it reads, the values
    that stand for the ``unknown`` cells, and the parameters of each of ``nodes``.
    """

    label, by_row = "SummedOut", True

    def __init__(
        self, program: Program, unknown: Array, nodes: Sequence[int], keys: Sequence[list[Any]]
    ) -> None:
        self._program, self._unknown, self._nodes, self._keys = program, unknown, nodes, keys

    def noise(self, *inputs: Tensor) -> Tensor:
        return pt.zeros(len(self._unknown))

    def logp(self, value: Tensor, *inputs: Tensor) -> Tensor:
        rest = iter(inputs[1:])
        read, missing, *by_node = ({key: next(rest) for key in keys} for keys in self._keys)
        cases, unchanged = self._cases(inputs[0], read)
        logp, unknowns = pt.zeros(len(cases)), []
        for node, values in missing.items():
            # The cells hold these values' true density, so their reference prior is divided out.
            response: Any = self._program.nodes[node].response
            reference, rows = (
                NORMAL_ON[response.support.link].dist(*response.line),
                cases.unknown[:, node],
            )
            unknowns.append(values[np.flatnonzero(rows[self._unknown[:, node]])])
            logp = logp[rows.nonzero()].inc(-pm.logp(reference, unknowns[-1]))
        if cases.active.any():
            found, parameters = find_cells(cases), dict(zip(self._nodes, by_node, strict=True))
            given = dict(zip(missing, unknowns, strict=True))
            cells = pt.concatenate(
                [
                    _log_cells(self._program.nodes[node], parameters[node], points, cases, given)
                    for node, points in found.points.items()
                ]
            )
            circuit = found.circuit
            rows, taken = circuit.row_cells.nonzero()
            logp = logp[rows].inc(cells[taken])
            if len(circuit.roots):
                terms = np.array([circuit.left, circuit.right, circuit.out])
                rows, roots = circuit.row_roots.nonzero()
                logp = logp[rows].inc(SumOut()(cells[circuit.leaves], terms, circuit.roots)[roots])
        check = CheckAndRaise(ValueError, "Data that gaps touch were changed after compiling.")
        return check(logp, *unchanged) if unchanged else logp

    def _cases(self, group: Tensor, read: Mapping[int, Tensor]) -> tuple[Cases, list[Tensor]]:
        """Give the cases for the nodes' present values, and checks that those stay as they are."""
        program, names = self._program, self._program.schema.network.names
        values, unchanged = program.table.values.copy(), list[Tensor]()
        for node, found in read.items():
            column = _numbers(found, names[node], unchanged)
            values[:, node] = np.where(is_gap(column, np), np.nan, column)
        codes = _numbers(group, str(program.schema.network.group), unchanged)
        fixed = [node for node, found in read.items() if not _is_observed(found)]
        table = replace(program.table, values=values, group=codes)
        cases = _incomplete_cases(replace(program, table=table), fixed)
        new = (cases.unknown & ~self._unknown).any(axis=0)
        new[fixed] |= np.isnan(values[:, fixed]).any(axis=0)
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


def _log_cells(
    node: Regression,
    parameters: Mapping[str, Tensor],
    points: Points,
    cases: Cases,
    unknowns: Mapping[int, Tensor],
) -> Tensor:
    """Give a node's log-probability of each state at each point, or its log-density there."""
    schema, owners, given = node.schema, cases.unknown.nonzero()[1], dict[int, Tensor]()
    numeric = cases.structure.numeric(node.node)
    for member, values, slots in zip(numeric, points.values.T, points.slots.T, strict=True):
        centre, scale = schema.centres[member], schema.scales[member]
        if member == node.node:
            values, centre, scale = centre + scale * values, 0.0, 1.0
            values = np.rint(values) if schema.counts[member] else values
        given[member] = pt.as_tensor(values)
        if len(rows := np.flatnonzero(slots >= 0)):
            own = unknowns[member][np.cumsum(owners == member)[slots[rows]] - 1]
            given[member] = given[member][rows].set((own - centre) / scale)
    codes = map(pt.as_tensor, points.codes[points.config].T.astype(np.int64))
    given |= zip(node.design.discrete, codes, strict=True)
    conditional = Conditional(node, parameters, pt.constant(points.group[points.config]), given)
    if node.response.discrete:
        return conditional.log_states().ravel()
    return pm.logp(conditional.distribution(), given[node.node], warn_rvs=False)
