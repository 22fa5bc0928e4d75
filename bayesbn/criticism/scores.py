"""Score tests of whether a node's parameters depend on something that its design leaves out."""

import numpy as np
from scipy import linalg, special

from bayesbn.arrays import Array
from bayesbn.families.response import Response

_STEP = 1e-5
# Information worth about one surprising row. Added to every variance, it keeps a few rare events
# from passing for evidence where the chi-squared approximation fails.
_DAMPING = 1.0
_MOST_COLUMNS, _MOST_ENTRIES = 600, 10_000_000


def affordable(n_rows: int, n_states: int, n_columns: int) -> bool:
    """Tell whether a test with this many parameters is small enough to run."""
    return n_columns <= _MOST_COLUMNS and n_rows * max(n_states, 2) * n_columns <= _MOST_ENTRIES


class Scores:
    """One node's residuals under one draw, and how its parameters would move them.

    With ``root[i]`` a square root of row ``i``'s information in its predictors and log auxiliaries,
    its score is ``root[i].T @ residual[i]``, so every test is a least-squares problem.

    Parameters
    ----------
    response
        The node's family.
    eta, aux
        Shapes (predictor, row) and (aux, row).
    value
        Each row's state or standardised value.
    design
        The (row, column) design, which is projected out of whatever is tested.
    """

    def __init__(
        self, response: Response, eta: Array, aux: Array, value: Array, design: Array
    ) -> None:
        parts = _discrete if response.discrete else _continuous
        self._root, self._residual = parts(response, eta, aux, value)
        self._n_predictors = len(eta)
        constant = np.ones((len(value), 1))
        self._fitted = np.hstack([self._spread(design, False), self._spread(constant, True)])
        gram = self._fitted.T @ self._fitted
        self._factor = linalg.cho_factor(gram + np.diag(0.01 + 1e-10 * np.diag(gram)))

    def _spread(self, columns: Array, aux: bool) -> Array:
        split = self._n_predictors
        root = self._root[:, :, split:] if aux else self._root[:, :, :split]
        return (root[..., None] * columns[:, None, None]).reshape(self._residual.size, -1)

    def test(self, columns: Array, aux: bool) -> float:
        """Give the p-value for adding (row, column) terms to the predictors or the auxiliaries."""
        added = self._spread(columns, aux)
        added -= self._fitted @ linalg.cho_solve(self._factor, self._fitted.T @ added)
        information, directions = np.linalg.eigh(added.T @ added)
        scores, kept = self._residual.ravel() @ added @ directions, information > _DAMPING / 2
        if not kept.any():
            return 1.0
        return special.chdtrc(
            kept.sum(), np.sum(scores[kept] ** 2 / (information[kept] + _DAMPING))
        )


def _discrete(response: Response, eta: Array, aux: Array, value: Array) -> tuple[Array, Array]:
    def log_prob(shift: Array) -> Array:
        moved = aux * np.exp(shift[len(eta) :, None])
        return response.log_prob(eta + shift[: len(eta), None], moved, None).T

    steps = _STEP * np.eye(len(eta) + len(aux))
    centre = log_prob(0 * steps[0])
    slopes = np.stack([log_prob(step) - centre for step in steps], axis=-1) / _STEP
    root_p = np.exp(np.maximum(centre, -200) / 2)
    seen = value[:, None] == np.arange(centre.shape[1])
    return root_p[..., None] * slopes, seen / root_p - root_p


def _continuous(response: Response, eta: Array, aux: Array, value: Array) -> tuple[Array, Array]:
    z = (value - eta[0]) / aux[0]
    # Koenker's correction: heavy tails alone must not look like a spread that varies.
    spread = np.sqrt(max(2.0, np.var(z**2)))
    root = np.zeros((len(z), 2, 2))
    root[:, 0, 0], root[:, 1, 1] = 1 / aux[0], spread
    return root, np.column_stack([z, (z**2 - 1) / spread])
