"""The log-likelihood of all the fitted rows, at draws in which some nodes have moved."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from bayesbn.arrays import Array, chunks, starts
from bayesbn.engine.likelihood import Likelihood
from bayesbn.inference.cases import cases_of
from bayesbn.inference.cells import Cells, find_cells
from bayesbn.inference.circuit.draws import log_rows
from bayesbn.inference.circuit.totals import total_of
from bayesbn.inference.joint import BLOCK, joint_of
from bayesbn.inference.levels.scores import WholeLikelihood
from bayesbn.inference.levels.values import of_levels
from bayesbn.inference.rows import distinct_rows, log_cases
from bayesbn.inference.sequences.scores import total_log_likelihood
from bayesbn.model.parameters import Parameters
from bayesbn.model.program import Program
from bayesbn.parallel import streamed

# What a draw costs, in the kernel's cells or terms: for its call, and for one cell outside it.
_CALL, _CELL = 1000, 4
_DRAWS_A_TASK, _DRAWS_A_SWEEP = 256, 64


class RowsLikelihood:
    """The log-likelihood of all the fitted rows, for many draws."""

    def __init__(self, program: Program) -> None:
        self._nodes, schema, table = program.nodes, program.schema, program.table
        cases, self._whole, self._sequences = cases_of(schema, table), None, None
        integrated = cases.unknown.any(axis=1) | cases.hidden[:, cases.summed_counts].any(axis=1)
        self._plain: _Kernel | None = None
        if not (integrated.any() or table.step is not None or of_levels(schema).any()):
            self._plain = _Summed(program)
        # The kernel is far faster, but it would need values for what it does not integrate out.
        elif not (cases.summed_counts or (kernel := _Kernel(program)).likelihood.layout.n_unknown):
            self._plain, integrated[:] = kernel, False
        elif table.step is not None:
            self._sequences, self._block, integrated[:] = table, cases.independent_blocks(), False
        elif of_levels(schema).any():
            # Rows that share a level's values cannot be split between the two.
            self._whole = WholeLikelihood(schema, table)
        elif not integrated.all():
            self._plain = _Summed(program.on(table.take(~integrated)))
        others, which = distinct_rows(rest := replace(table.take(integrated), step=None))
        self._others, self._counts = cases_of(schema, others), np.bincount(which, rest.powers)

    def __call__(self, draws: Sequence[Parameters], moved: Collection[int]) -> Array:
        """Give it up to terms that do not depend on the ``moved`` nodes' parameters."""
        schema, joint = self._nodes[0].schema, joint_of(self._nodes, draws)
        if self._whole is not None:
            return self._whole(joint, moved)
        if self._sequences is not None:
            factors = np.isin(self._block, self._block[[*moved]])
            return total_log_likelihood(schema, joint, self._sequences, factors)
        total = np.zeros(joint.n_draws) if self._plain is None else self._plain(draws, moved)
        if len(self._others):
            active = self._others.active & self._others.tied_to(list(moved))
            cases = replace(self._others, active=active)
            for rows, log_prob in log_cases(schema, joint, cases, False):
                total += self._counts[rows] @ log_prob
        return total


class _Kernel:
    """Rows that go through the sampler's kernel, a draw at a time."""

    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self._program)

    def __call__(self, draws: Sequence[Parameters], moved: Collection[int]) -> Array:
        kernel = self.likelihood
        packed = np.zeros((draws[0].aux.shape[-1], kernel.layout.size))
        for at, own in zip(kernel.layout.positions, draws, strict=True):
            at.put(own, packed.T)
        # Threads would only wait for each other between short calls.
        size = _DRAWS_A_TASK if kernel.n_cells + kernel.n_terms > 10 * _CALL else len(packed)
        tasks = chunks(len(packed), size)
        return np.hstack([*streamed(lambda own: [kernel(x)[0] for x in packed[own]], tasks)])


class _Summed(_Kernel):
    """Independent rows with no integrals, of whose circuit only a part reads the moved nodes.

    That part takes many draws at once. The kernel serves where it has far fewer cells, as it does
    for Gaussian nodes.
    """

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        table, which = distinct_rows(program.table)
        self._cells = find_cells(cases_of(program.schema, table))
        self._counts = np.bincount(which, program.table.powers)
        self._part = lru_cache(maxsize=8)(self._find_part)

    def _find_part(self, moved: tuple[int, ...]) -> Cells | None:
        cells = self._cells
        node_of = np.repeat(np.arange(len(cells.start) - 1), sizes := np.diff(cells.start))
        circuit = total_of(cells.circuit, self._counts, np.isin(node_of, moved))
        read = np.isin(np.arange(len(sizes)), moved)
        read[node_of[circuit.leaves]] = True
        extra = _CELL * sizes[read].sum() - _CALL - len(cells.circuit.out)
        if extra > 0 and extra > self.likelihood.n_cells:
            return None
        # The other nodes' cells are left out, and those after them move up.
        start, kept = starts(sizes * read), read[node_of]
        number = np.cumsum(kept) - 1
        circuit = replace(
            circuit, leaves=number[circuit.leaves], row_cells=circuit.row_cells[:, kept]
        )
        return Cells({n: own for n, own in cells.points.items() if read[n]}, start, circuit)

    def __call__(self, draws: Sequence[Parameters], moved: Collection[int]) -> Array:
        if (cells := self._part(tuple(moved))) is None:
            return super().__call__(draws, moved)
        joint = joint_of(self._program.nodes, draws)
        circuit, blocks = cells.circuit, joint.blocks(cells, 0)
        size = max(_DRAWS_A_SWEEP, BLOCK / (1 + circuit.n_values))
        logs = (joint.log_cells(cells, own) for own in blocks)
        tasks = (own[:, some] for own in logs for some in chunks(own.shape[1], size))
        return np.hstack([*streamed(lambda own: log_rows(circuit, own)[0], tasks)])
