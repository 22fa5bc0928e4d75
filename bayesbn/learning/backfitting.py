"""Fitting one of a network's own regressions, with the effects of all its grouping columns.

A local model has the effects of one column. Those that any other column has on the intercept are an
offset to it, and the two are fitted in turn.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesbn.arrays import Array, log_mean
from bayesbn.learning.local import Estimate, LocalModel
from bayesbn.learning.spreads import Spreads
from bayesbn.learning.units import Adjustment, Units
from bayesbn.learning.within import Patterns, sums_by
from bayesbn.model.parameters import Parameters
from bayesbn.priors import Positive, log_positive

_MOST_ROUNDS, _GAIN_LEFT, _LONGEST_STEP, _NUDGE = 12, 0.1, 2.0, 0.02
_WEIGHINGS = 3
_LOG_SDS = np.linspace(-7, 3, 201)


class Effects:
    """One column's effects on the intercepts: those of each level, or of its smooth patterns.

    Attributes
    ----------
    values
        Shape (level, predictor).
    gain, freedom
        By predictor, what turns the likelihood at those into its integral over them and their sd,
        and their effective number.
    """

    def __init__(
        self, column: str, shape: tuple[int, int], prior: Positive, patterns: Patterns | None
    ) -> None:
        self.column, self.values = column, np.zeros(shape)
        self._basis = None if patterns is None else patterns.vectors * np.sqrt(patterns.variances)
        self._prior = log_positive(np.exp(_LOG_SDS), _LOG_SDS, prior.form)[0]
        self.gain, self.freedom = np.zeros((2, shape[1]))

    def step(self, predictor: int, slope: Array, weight: Array) -> Array:
        """Take a Newton step, from each level's slope and curvature, and give it."""
        old = self.values[:, predictor]
        linear, curvature, axes = slope + weight * old, weight, self._basis
        if axes is not None:
            curvature, turn = np.linalg.eigh(axes.T * weight @ axes)
            curvature, axes = curvature.clip(min=0), axes @ turn
            linear = linear @ axes
        variances = np.exp(2 * _LOG_SDS)[:, None]
        room = 1 + variances * curvature
        heights = self._prior + 0.5 * (linear**2 * variances / room - np.log(room)).sum(axis=1)
        best = np.argmax(heights)
        mode = linear * variances[best] / room[best]
        area = log_mean(heights) + np.log(len(heights) * (_LOG_SDS[1] - _LOG_SDS[0]))
        self.gain[predictor] = area - mode @ (linear - 0.5 * curvature * mode)
        self.freedom[predictor] = (1 - 1 / room[best]).sum()
        step = ((mode if axes is None else axes @ mode) - old).clip(-_LONGEST_STEP, _LONGEST_STEP)
        self.values[:, predictor] += step
        return step


@dataclass(frozen=True, eq=False)
class Backfit:
    """A regression's estimate, and the effects of the columns that its local model lacks."""

    model: LocalModel
    units: Units
    estimate: Estimate
    others: list[Effects]

    @property
    def score(self) -> float:
        """The local model's score, with those effects integrated out."""
        return self.estimate.score + sum(own.gain.sum() for own in self.others)

    @property
    def offset(self) -> Array:
        """Their (cell, predictor) sum."""
        scope = self.units.scope
        none = np.zeros((len(scope.sizes), self.model.regression.n_predictors))
        return sum((own.values[scope.levels[own.column]] for own in self.others), none)

    def predictors(self, pooled: bool = False) -> Array:
        """Give the (predictor, unit) predictors; if ``pooled``, without the lead's effects."""
        units, coefficients = self.units, self.estimate.coefficients
        if pooled:
            coefficients = np.broadcast_to(coefficients.mean(axis=0), coefficients.shape)
        design = np.hstack([self._rows[0], _between(self.model, units)[units.cell]])
        own = np.einsum("ij,ipj->pi", design, coefficients[units.group])
        return own + self.offset[units.cell].T

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        return self.model.regression.design_rows(self.units.values)

    def derivatives(self, eta: Array, predictor: int) -> tuple[Array, Array]:
        """Give each unit's weighted slope and curvature in one of some predictors."""
        node, units = self.model.regression, self.units
        response, aux = node.response, self.estimate.aux[units.group, self._rows[1]].T
        aux = np.vstack([aux, units.values[:, list(node.design.inputs.sides)].T])
        step = _NUDGE * (aux[0] if response.scaled else 1.0)
        own = step * np.eye(len(eta))[predictor, :, None]
        below, at, above = (
            response.log_observed(eta + sign * own, aux, units.values[:, node.node])
            for sign in (-1, 0, 1)
        )
        with np.errstate(invalid="ignore"):
            slope = (above - below) / (2 * step)
            bend = np.abs(2 * at - above - below) / step**2 if response.smooth else slope**2
        slope, bend = (np.where(np.isfinite(slope + bend), own, 0) for own in (slope, bend))
        return units.weight * slope, units.weight * (bend + 1e-9)

    def adjustment(self) -> Adjustment:
        """Say how the scores of this node allow for the columns that are not the lead."""
        units, response = self.units, self.model.regression.response
        scope, n = units.scope, len(units.scope.rows)
        if response.linear:
            taken = scope.within.rank - (scope.present[units.lead] if units.lead else 1)
            return self._spreads(max(n - taken, 1) / n)
        # Effects fit some of the noise, so a family that learns its amount would find too little.
        learns = bool(response.n_aux) and not response.discrete
        fitted = float(sum(own.freedom.sum() for own in self.others)) * learns
        return Adjustment(True, offset=self.offset, share=max(n - fitted, 1) / n)

    def _spreads(self, share: float) -> Adjustment:
        """Weigh a linear node's cells by the residual sds of their levels."""
        units, node, scope = self.units, self.model.regression, self.units.scope
        varying = [own for own in node.hierarchies if own.n_aux and own.column in scope.repeated]
        how = Adjustment(True, share=share)
        freedom = scope.sizes * (1 - scope.within.rank / len(scope.rows))
        log_sds = {own.column: np.zeros(len(freedom)) for own in varying}
        for _ in range(_WEIGHINGS * bool(varying)):
            residuals = units.centre(units.values[:, [node.node]], units.cell, units.weight, how)
            squares = units.weight * np.bincount(units.cell, residuals[:, 0] ** 2)
            for own in varying:
                level, rest = scope.levels[own.column], sum(log_sds.values()) - log_sds[own.column]
                sums = (np.bincount(level, part) for part in (squares * np.exp(-2 * rest), freedom))
                log_sds[own.column] = Spreads(own.sd_priors[-1], True, *sums).log_sds[level]
            # Unweighted, a wide level's noise would pass to all that share its other levels.
            weights = np.exp(-2 * sum(log_sds.values()))
            within = weights, scope.weighted_within(weights * scope.sizes)
            precision = weights * np.exp(2 * log_sds.get(units.lead or "", 0.0))
            how = how._replace(within=within, precision=precision)
        return how

    def parameters(self) -> Parameters:
        """Give the coefficients, auxiliaries and effects as one draw. The scales are left at 0."""
        node, units = self.model.regression, self.units
        found, width = Parameters.zeros(node, 1), node.design.width
        coefficients, log_aux = self.estimate.coefficients[..., None], np.log(self.estimate.aux)
        shape = (node.n_units, len(coefficients) // node.n_units)
        usual, usual_aux = (
            own.reshape(*shape, *own.shape[1:]).mean(axis=1)
            for own in (coefficients, log_aux[..., None])
        )
        found.coefficients[:], found.aux[:] = usual[:, :, :width], np.exp(usual_aux)
        for hierarchy, own in zip(node.hierarchies, found.groups, strict=True):
            own.between[:] = usual[0, :, width : (width := width + hierarchy.n_between)]
            if hierarchy.column == units.lead:
                own.effects[:] = (coefficients - usual)[:, :, hierarchy.columns]
                own.aux[:] = (log_aux[..., None] - usual_aux)[:, 0, : hierarchy.n_aux]
            own.effects[:, :, 0] += hierarchy.expected(own.between)
            for other in (other for other in self.others if other.column == hierarchy.column):
                own.effects[:, :, 0, 0] += other.values
        return found


def _between(model: LocalModel, units: Units) -> Array:
    """Give each cell's values of the between-group terms."""
    scope, hierarchies = units.scope, model.regression.hierarchies
    found = (own.levels[scope.levels[own.column]] for own in hierarchies)
    return np.hstack([np.zeros((len(scope.sizes), 0)), *found])


def backfit(model: LocalModel, units: Units) -> Backfit | None:
    """Fit a regression, if it has a score."""
    node, scope, between = model.regression, units.scope, _between(model, units)
    if (estimate := units.fit(model, Adjustment(between=between))) is None:
        return None
    others = [
        Effects(own.column, (own.n_levels, node.n_predictors), own.sd_priors[0], patterns)
        for own in sorted(node.hierarchies, key=lambda own: own.n_levels)
        for patterns in (
            *[None] * (own.column in scope.plain and own.column != units.lead),
            *(scope.patterns[own.column] for _ in range(own.column in scope.smooth)),
        )
    ]
    fit = Backfit(model, units, estimate, others)
    for done in range(_MOST_ROUNDS * bool(others)):
        # The lead would otherwise keep what belongs to a column that it is nested in.
        eta, gain = fit.predictors(pooled=not done), 0.0
        for own in others:
            level = scope.levels[own.column][units.cell]
            for predictor in range(len(eta)):
                both = np.transpose(fit.derivatives(eta, predictor))
                slope, weight = sums_by(level, both, len(own.values)).T
                step = own.step(predictor, slope, weight)
                eta[predictor] += step[level]
                gain += 0.5 * weight @ step**2
        if (estimate := units.fit(model, Adjustment(between=between, offset=fit.offset))) is None:
            return None
        fit = replace(fit, estimate=estimate)
        if gain < _GAIN_LEFT:
            break
    return fit
