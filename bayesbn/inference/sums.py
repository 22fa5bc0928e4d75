"""The probability of cases that need sums but no integral, under many draws."""

from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import find_cells
from bayesbn.inference.circuit.draws import log_rows
from bayesbn.inference.joint import Joint
from bayesbn.inference.stars import find_stars


class Sums:
    """The circuit and the stars of some cases, and any gridded node whose mean is wanted.

    That is the mean of a ``power`` of it, and 0 in the cases that do not sum over it.
    """

    def __init__(self, cases: Cases, target: int | None = None, power: int = 1) -> None:
        self._n_cases, self._target, self._power = len(cases), target, power
        whole, stars = find_stars(cases)
        self._cells = find_cells(whole)
        self._stars = [(star, star.cells(self._cells)) for star in stars]
        self._circuit = circuit = self._cells.circuit
        if stars:
            own = {k: getattr(circuit, k)[: len(cases)] for k in ("row_cells", "row_roots")}
            self._circuit = replace(circuit, **own)
        self._in_circuit = whole.hidden[: len(cases), target or 0]

    def evaluate(self, joint: Joint) -> tuple[Array, Array | None]:
        """Give the (case, draw) log-probabilities, and the target's means."""
        if not self._stars and self._target is None:
            return joint.log_rows(self._cells), None
        log_prob, mean = np.zeros((2, self._n_cases, joint.n_draws))
        for draws in joint.blocks(self._cells, self._n_cases):
            logs = joint.log_cells(self._cells, draws)
            log_prob[:, draws] = log_rows(self._circuit, logs)
            if self._target is not None and self._in_circuit.any():
                found = self._mean(self._target, logs.copy(), log_prob[:, draws])
                mean[self._in_circuit, draws] = found[self._in_circuit]
            for star, cells in self._stars:
                own, found = star.evaluate(cells, logs, self._power)
                log_prob[star.rows, draws] += own
                if star.node == self._target:
                    mean[star.rows, draws] = found
        return log_prob, None if self._target is None else mean

    def _mean(self, node: int, logs: Array, log_prob: Array) -> Array:
        """Sum again with the node's cells weighed by its values, shifted to be positive."""
        values = self._cells.points[node].values[:, -1:] ** self._power
        shift = 1 - values.min()
        logs[slice(*self._cells.start[node : node + 2])] += np.log(values + shift)
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.exp(log_rows(self._circuit, logs) - log_prob)) - shift
