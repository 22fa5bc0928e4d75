"""Leaving out many rows in one refit, by mixture importance sampling (Silva and Zanella, 2024).

The refit samples a mixture of the posteriors that each lack one row. As a sample of the fit's own
posterior, its draws then have weights under which no such row's inverse likelihood has a tail.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp, softmax

from bayesbn.arrays import Array, members_of
from bayesbn.engine.bridging import bridge_ratio
from bayesbn.fitting.loo.tempering import serious_problems, short_run
from bayesbn.fitting.refitting import refit
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.values import of_levels
from bayesbn.inference.rows import log_cases, log_standard, stack, without
from bayesbn.model.program import Omissions

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit

# The draws that each row is given, and the fewest that it must turn out to have had.
_DRAWS_A_ROW, _LEAST_DRAWS = 80, 20
# A score's Monte Carlo error is judged from runs of so many draws.
_MOST_ERROR, _RUN = 0.15, 25


class RowMixture:
    """Some factors of some of a fit's rows, of which a mixture leaves out one at a time.

    Parameters
    ----------
    rows, factors
        Positions among the `tallied` rows, and (row, node) marks.
    target
        The node whose value alone is left out, if any.
    """

    def __init__(self, fit: "Fit", rows: Array, factors: Array, target: int | None) -> None:
        self._fit, self._rows, table = fit, rows, fit.tallied.take(rows)
        tables = [table] if target is None else [table, without(table, target)]
        both = (cases_of(fit.schema, own) for own in tables)
        self._cases: list[Cases] = [replace(own, active=own.active & factors) for own in both]
        # Sets of nodes with independent posteriors can each lack a row at the same time.
        self._set = np.unique(factors.argmax(axis=1) * (target is None), return_inverse=True)[1]

    @property
    def possible(self) -> Array:
        """Mark the rows whose likelihood the sampler has exactly, and on their own."""
        schema = self._fit.schema
        plain = not (of_levels(schema).any() or any(own.latent for own in schema.variables))
        found = np.full(len(self._rows), plain)
        for cases in self._cases:
            found &= ~(cases.unknown | cases.hidden & (schema.sizes == 0)).any(axis=1)
        return found

    def _logs(self, joint: Joint) -> Array:
        """Stack the (row, draw) logs of what is left out, as the sampler and as LOO count it."""
        whole, *rest = self._cases
        top, *below = (log_standard(joint, cases, False)[0] for cases in self._cases)
        scored = log_cases(self._fit.schema, joint, whole, over=rest[0] if rest else None)
        return np.array([top - sum(below), stack(scored)])

    @cached_property
    def _fitted_logs(self) -> Array:
        return self._logs(self._fit.joint)

    def omissions(self, guesses: Array) -> Omissions:
        """Describe the mixture, in which rows have equal shares if their scores are as guessed."""
        (log_prob, scores), n = self._fitted_logs, len(self._rows)
        return Omissions(
            np.tile(self._rows, len(self._cases)),
            np.vstack([cases.values for cases in self._cases]),
            np.vstack([cases.active for cases in self._cases]),
            np.kron([-1, 1][: len(self._cases)], np.eye(n)),
            guesses + (log_prob - scores).mean(axis=1),
            self._set,
        )

    def scores(self, guesses: Array, settings: dict[str, Any]) -> Array:
        """Refit, and give each row's LOO score, or NaN where the draws do not settle it."""
        fit, omissions = self._fit, self.omissions(guesses)
        settings = short_run(fit, settings, 4)
        wanted = _DRAWS_A_ROW * int(np.bincount(self._set).max()) // settings["chains"]
        settings |= {"draws": max(settings["draws"], wanted), "retry": False}
        mixed = refit(fit.schema, fit.tallied, omissions, **settings)
        found = np.full(len(self._rows), np.nan)
        if serious_problems(mixed):
            return found
        log_prob, scores = np.concatenate([self._fitted_logs, self._logs(mixed.joint)], axis=2)
        terms = omissions.log_shares[:, None] - log_prob
        n_draws = fit.joint.n_draws, mixed.joint.n_draws
        for own in members_of(self._set):
            found[own] = pooled_scores(terms[own], scores[own], n_draws)
        return found


def pooled_scores(terms: Array, log_prob: Array, n_draws: Sequence[int]) -> Array:
    """Give LOO scores from (row, draw) log-likelihoods, or NaN for those that are unsure.

    The draws are so many from the posterior, and then from the mixture: the posterior times the
    sum over rows of ``exp(terms)``.
    """
    n_own, n_mixed = n_draws
    tilt = logsumexp(terms, axis=0)
    tilt -= bridge_ratio(tilt[n_own:], tilt[:n_own])[0]
    log_weights = -np.logaddexp(np.log(n_own), np.log(n_mixed) + tilt)
    scores = logsumexp(log_weights) - logsumexp(log_weights - log_prob, axis=1)
    influence = softmax(log_weights - log_prob, axis=1) - softmax(log_weights)
    runs = np.add.reduceat(influence, np.arange(0, len(tilt), _RUN), axis=1)
    # A row that the chains seldom left out still has its tail, whatever the error seems to be.
    visited = softmax(terms[:, n_own:], axis=0).sum(axis=1) >= _LEAST_DRAWS
    return np.where(visited & (np.linalg.norm(runs, axis=1) <= _MOST_ERROR), scores, np.nan)
