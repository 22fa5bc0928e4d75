"""Score tests of whether a node's parameters depend on something that its design leaves out."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, special

from bayesbn.arrays import Array
from bayesbn.criticism.residuals import replicas
from bayesbn.families.numeric import Numeric
from bayesbn.families.response import Response

_STEP, _REPLICAS = 1e-5, 64
# Information worth about one surprising row. Added to every variance, it keeps a few rare events
# from passing for evidence where the chi-squared approximation fails.
_DAMPING = 1.0
_MOST_COLUMNS, _MOST_ENTRIES = 600, 10_000_000


def affordable(n_rows: int, n_states: int, n_columns: int) -> bool:
    """Tell whether a test with this many parameters is small enough to run."""
    return n_columns <= _MOST_COLUMNS and n_rows * max(n_states, 2) * n_columns <= _MOST_ENTRIES


def slopes(log_prob: Callable[[Array, Array], Array], eta: Array, aux: Array, n_aux: int) -> Array:
    """Differentiate in the predictors and then ``n_aux`` log auxiliaries, along a new last axis."""

    def shifted(shift: Array) -> Array:
        return log_prob((eta.T + shift[: len(eta)]).T, (aux.T * np.exp(shift[len(eta) :])).T)

    with np.errstate(invalid="ignore"):
        rises = [
            shifted(step) - shifted(-step)
            for step in _STEP * np.eye(len(eta) + n_aux, len(eta) + len(aux))
        ]
    return np.nan_to_num(np.stack(rises, axis=-1), posinf=0, neginf=0) / (2 * _STEP)


class Scores:
    """Each row's score and information under one draw, in its predictors and log auxiliaries.

    The information is kept as a square root, so that every test is a least-squares problem.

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
    rng
        For a family whose information is found by simulation.
    """

    def __init__(
        self,
        response: Response,
        eta: Array,
        aux: Array,
        value: Array,
        design: Array,
        rng: np.random.Generator,
    ) -> None:
        self._scores = slopes(partial(response.log_observed, value=value), eta, aux, response.n_aux)
        if isinstance(response, Numeric):
            root = _numeric_root(response, eta, aux, rng)
            # Koenker's correction, and the quasi-likelihood's: heavy tails or overdispersion
            # alone must not look like a term that is left out.
            excess = (self._scores**2).sum(axis=0) / np.maximum(
                (root**2).sum(axis=(0, 1)), _DAMPING
            )
            self._root = root * np.sqrt(np.maximum(excess, 1))
        else:
            log_prob = partial(response.log_prob, value=None)
            root = np.exp(log_prob(eta, aux) / 2)[..., None] * slopes(
                log_prob, eta, aux, response.n_aux
            )
            self._root = root.swapaxes(0, 1)
        own = self._expand(design, slice(len(eta)))
        others = self._expand(np.ones((len(value), 1)), slice(len(eta), None))
        self._fitted, self._fitted_score = map(np.hstack, zip(own, others, strict=True))
        gram = self._fitted.T @ self._fitted
        self._factor = linalg.cho_factor(gram + np.diag(0.01 + 1e-10 * np.diag(gram)))

    def _expand(self, columns: Array, parameters: slice) -> tuple[Array, Array]:
        """Give the root of the information, and the score, of some columns' coefficients."""
        root = self._root[:, :, parameters, None] * columns[:, None, None]
        score = self._scores[:, parameters].T @ columns
        return root.reshape(len(root) * root.shape[1], score.size), score.ravel()

    def test(self, columns: Array, parameters: slice) -> float:
        """Give the p-value for letting some parameters depend on (row, column) terms."""
        added, score = self._expand(columns, parameters)
        explained = linalg.cho_solve(self._factor, self._fitted.T @ added)
        added, score = added - self._fitted @ explained, score - self._fitted_score @ explained
        information, directions = np.linalg.eigh(added.T @ added)
        if not (kept := information > _DAMPING / 2).any():
            return 1.0
        statistic = np.sum((score @ directions)[kept] ** 2 / (information[kept] + _DAMPING))
        return special.chdtrc(kept.sum(), statistic)

    def likeness(self, level: Array, parameters: slice) -> float:
        """Give the p-value for scores being alike within levels, however many those are.

        The statistic sums the products of the scores of each pair of rows that share a level.
        """
        return _likeness(self._scores[:, parameters], level)

    def varying_slopes(self, level: Array, columns: Array, parameters: slice) -> float:
        """Give the p-value for the slopes of (row, column) terms differing between levels.

        It is the `likeness` of the slopes' scores, within levels and less what all rows share.
        """
        columns = columns - (_sums(level, columns)[level] / np.bincount(level)[level, None])
        scores = self._scores[:, parameters, None] * columns[:, None]
        information = (self._root[:, :, parameters] ** 2).sum(axis=1)[..., None]
        information = information * columns[:, None] ** 2
        # A slope within levels that differs from the fitted one is not a slope that varies.
        scores -= information * scores.sum(axis=0) / (information.sum(axis=0) + 1e-12)
        return _likeness(scores.reshape(len(level), -1), level)


def _likeness(scores: Array, level: Array) -> float:
    sums = partial(_sums, level)
    own = (scores**2).sum(axis=1)
    products = (sums(scores) ** 2).sum() - own.sum()
    squares = (sums(scores[:, :, None] * scores[:, None]) ** 2).sum(axis=(1, 2)) - sums(own**2)
    # Each level adds about a multiple of a centred chi-squared, and one of those fits the sum.
    squares = np.append(squares.clip(min=0), _DAMPING)
    freedom = squares.sum() ** 3 / (squares**1.5).sum() ** 2
    return special.chdtrc(freedom, max(0, freedom + products * np.sqrt(freedom / squares.sum())))


def _sums(level: Array, values: Array) -> Array:
    found = np.zeros((level.max() + 1, *values.shape[1:]))
    np.add.at(found, level, values)
    return found


def _numeric_root(response: Numeric, eta: Array, aux: Array, rng: np.random.Generator) -> Array:
    """Give a (row, any, parameter) root of the information: the covariance of replicas' scores."""
    if response.linear:
        roots = np.column_stack([1 / response.sd(aux), *np.full(aux.shape, np.sqrt(2))])
        return np.eye(1 + len(aux)) * roots[:, None]
    log_prob = partial(response.log_observed, value=replicas(response, eta, aux, _REPLICAS, rng))
    scores = slopes(log_prob, eta[:, None], aux[:, None], response.n_aux)
    return np.linalg.qr(scores.swapaxes(0, 1) / np.sqrt(_REPLICAS), mode="r")
