"""The log-density of cases in PyTensor, with their hidden states and counts summed out."""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt

from bayesbn.families.response import Tensor
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import Points, find_cells
from bayesbn.inference.counts import cuts_from_rows, with_cuts
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.pymc.conditional import Conditional
from bayesbn.pymc.ops import SumOut
from bayesbn.pymc.unknowns import Reference


def as_sampled(program: Program, cases: Cases) -> Cases:
    """Give cases with the sums that the engine takes."""
    cases = cases.for_sampling()
    return with_cuts(cases, cuts_from_rows(cases) | dict(program.cuts))


def references_of(nodes: Sequence[Regression], cases: Cases) -> dict[int, Reference]:
    """Give a prior for the unknown values of each node that has any."""
    unknown = np.flatnonzero(cases.unknown.any(axis=0)).tolist()
    return {node: Reference(nodes[node], cases) for node in unknown}


def log_cases(
    nodes: Sequence[Regression],
    cases: Cases,
    parameters: Mapping[int, Mapping[str, Tensor]],
    references: Mapping[int, Reference],
    missing: Mapping[int, Tensor],
) -> Tensor:
    """Score each row, or each sequence, given by node its parameters and its unknown values."""
    unit = cases.sequence
    logp, owners = pt.zeros(unit[-1] + 1), cases.unknown.nonzero()[1]
    unknowns = pt.zeros(len(owners))
    for node, values in missing.items():
        # The cells hold these values' true density, so their reference prior is divided out.
        reference = references[node]
        used = np.flatnonzero(cases.unknown[reference.rows, node])
        unknowns = unknowns[np.flatnonzero(owners == node)].set(values[used])
        logp = logp[unit[reference.rows[used]]].inc(-reference.logp(values)[used])
    if not cases.active.any():
        return logp
    found = find_cells(cases)
    cells = pt.concatenate(
        [
            _log_cells(nodes[node], parameters[node], points, cases, unknowns)
            for node, points in found.points.items()
        ]
    )
    circuit, taken = found.circuit, found.circuit.row_cells.tocoo()
    logp = logp[taken.row].inc(cells[taken.col] * taken.data.astype(float))
    if len(circuit.roots):
        terms, taken = (
            np.array([circuit.left, circuit.right, circuit.out]),
            circuit.row_roots.tocoo(),
        )
        roots = SumOut()(cells[circuit.leaves], terms, circuit.roots)
        logp = logp[taken.row].inc(roots[taken.col] * taken.data.astype(float))
    return logp


def _log_cells(
    node: Regression,
    parameters: Mapping[str, Tensor],
    points: Points,
    cases: Cases,
    unknowns: Tensor,
) -> Tensor:
    """Give a node's log-probability of each state at each point, or its log-density there."""
    schema, given = node.schema, dict[int, Tensor]()
    numeric = cases.structure.numeric(node.node)
    for member, values, slots in zip(numeric, points.values.T, points.slots.T, strict=True):
        given[member] = pt.as_tensor(schema.variables[member].in_units(values))
        if len(rows := np.flatnonzero(slots >= 0)):
            given[member] = given[member][rows].set(unknowns[slots[rows]])
    codes = map(pt.as_tensor, points.codes[points.config].T.astype(np.int64))
    given |= zip(node.design.discrete, codes, strict=True)
    group = points.group[points.config]
    levels = {column: pt.constant(schema.levels(group, column)) for column in node.groups}
    conditional = Conditional(node, parameters, levels, len(group), given)
    if node.response.discrete:
        return conditional.log_states().ravel()
    logp = conditional.log_prob(given[node.node])
    if not points.spare.any():
        return logp
    # These points have the chance of a zero, where the spare value was scored as not being one.
    zeros = conditional.auxiliary("zeros")
    return logp + points.spare * (pt.log(zeros) - pt.log(1 - zeros))
