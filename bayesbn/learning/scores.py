"""Cached scores of a node given its parents, on rows without gaps."""

import math

import numpy as np

from bayesbn.arrays import Array, log_mean
from bayesbn.data.schema import Schema, Variable
from bayesbn.errors import LimitError
from bayesbn.inference.joint import Joint, Regressed
from bayesbn.inference.structure import Structure
from bayesbn.learning.backfitting import Backfit, backfit
from bayesbn.learning.between import Between
from bayesbn.learning.models import Graph, Models
from bayesbn.learning.scopes import Scope
from bayesbn.learning.units import Adjustment, Units
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression

SCORES = ("marginal", "bic")
_NO_SCORE = (-math.inf, -math.inf)


class Scorer:
    """Local scores on completed rows, in the data's units, and standardised log-likelihoods.

    Parameters
    ----------
    completions
        Shape (completion, row, node), standardised. Their log-likelihoods are averaged.
    log_units
        What standardising adds to the log-density of each node's observed cells.
    """

    def __init__(self, models: Models, completions: Array, log_units: Array) -> None:
        self.models, self.completions, self._log_units = models, completions, log_units
        self.cache: dict[tuple[int, tuple[int, ...]], tuple[tuple[float, float], ...]] = {}
        self._units: dict[tuple[Scope, str | None], Units] = {}
        self._adjustments: dict[tuple[int, str | None], tuple[Adjustment, float]] = {}
        self._between: dict[tuple[int, str], Between | None] = {}
        self._poolings: dict[tuple[int, tuple[int, ...]], str] = {}
        self._alone: dict[tuple[int, str | None], Backfit | None] = {}

    def __getstate__(self) -> dict[str, object]:
        # Another process makes its own local models and factorisations.
        return vars(self) | {"_alone": {}, "_units": {}, "_adjustments": {}}

    def options(self, node: int, parents: tuple[int, ...]) -> tuple[tuple[float, float], ...]:
        """Give the score and the log-likelihood under each pooling that the node is scored in."""
        if (node, parents) not in self.cache:
            scopes = self.models.scopes[node]
            if self.models.schema.given[node]:
                found = [(0.0, 0.0)] * len(scopes)
            else:
                own, extra = self._split(node, self.models.arranged(node, parents))
                fits = (self._score(node, own, scope) for scope in scopes)
                found = [(score + extra - self._log_units[node], fit) for score, fit in fits]
            self.cache[node, parents] = tuple(
                own if math.isfinite(own[0]) else _NO_SCORE for own in found
            )
        return self.cache[node, parents]

    def local(self, node: int, parents: tuple[int, ...]) -> float:
        """Give a node's score under its best pooling."""
        return max(self.options(node, parents))[0]

    def total(self, graph: Graph) -> float:
        """Give a graph's score."""
        return math.fsum(self.local(node, parents) for node, parents in enumerate(graph))

    def poolings(self, graph: Graph) -> list[str]:
        """Give each node's best pooling."""
        for key in (key for key in enumerate(graph) if key not in self._poolings):
            node, choices = key[0], self.models.poolings[key[0]]
            scores = [score for score, _ in self.options(*key)]
            if len(scores) < len(choices):
                # Scores within groups cannot be held against others, so whole models are.
                made = (self.models.regressions(graph, [own] * len(graph)) for own in choices)
                fits = (self._whole(regression_of(node)) for regression_of in made)
                scores = [fit.score if fit else -math.inf for fit in fits]
            self._poolings[key] = choices[scores.index(max(scores))]
        return [self._poolings[key] for key in enumerate(graph)]

    def mode(self, graph: Graph) -> tuple[Schema, Joint, float]:
        """Give a graph's posterior mode as one draw, and the scored log-likelihood under it."""
        regression_of = self.models.regressions(graph, self.poolings(graph))
        schema, conditionals, total = regression_of(0).schema, [], 0.0
        for node, variable in enumerate(schema.variables):
            regression = regression_of(node)
            if not regression.n_predictors:
                conditionals.append(Regressed.of(regression, Parameters.zeros(regression, 1)))
                continue
            if (fit := self._whole(regression)) is None:
                raise _too_large(variable)
            conditionals.append(Regressed.of(regression, fit.parameters()))
            total += 0.0 if variable.given else fit.estimate.log_likelihood
        return schema, Joint(Structure.of(schema), tuple(conditionals), 1), total

    def _units_of(self, scope: Scope, lead: str | None) -> Units:
        if (scope, lead) not in self._units:
            self._units[scope, lead] = Units(scope, lead, self.completions)
        return self._units[scope, lead]

    def _whole(self, node: Regression) -> Backfit | None:
        scope = self.models.scope_of(node)
        model = self.models.whole(node, scope.leads[0])
        return backfit(model, self._units_of(scope, scope.leads[0])) if model else None

    def _fit_alone(self, node: int, lead: str | None) -> Backfit | None:
        """Fit a node to no parents but those that it cannot do without."""
        if (node, lead) not in self._alone:
            models, scope = self.models, self.models.scopes[node][-1]
            model = models.whole(models.alone(node), lead)
            self._alone[node, lead] = backfit(model, self._units_of(scope, lead)) if model else None
        return self._alone[node, lead]

    def _score(self, node: int, parents: tuple[int, ...], scope: Scope) -> tuple[float, float]:
        if self.models.schema.sizes[node] == 1:
            # A constant is certain whatever its parents, and must not collect them.
            return float(len(self.models.adjustments[node]) - len(parents)), 0.0
        found = []
        for lead in scope.leads:
            how, shift = self._adjustment(node, scope, lead)
            score, log_likelihood = self._fit(node, parents, scope, lead, how)
            found.append(
                (score + shift, log_likelihood) if math.isfinite(score + shift) else _NO_SCORE
            )
        if len(found) == 1:
            return found[0]
        # Each lead stands for a model in which all but the intercept vary by that column alone.
        return float(log_mean(np.array(found)[:, 0])), max(found)[1]

    def _fit(
        self, node: int, parents: tuple[int, ...], scope: Scope, lead: str | None, how: Adjustment
    ) -> tuple[float, float]:
        models = self.models.get(node, parents, scope, lead)
        fit = self._units_of(scope, lead).best(models, node, parents, how) if models else None
        return _NO_SCORE if fit is None else (fit.score, fit.log_likelihood)

    def _adjustment(self, node: int, scope: Scope, lead: str | None) -> tuple[Adjustment, float]:
        """Say how to allow for other columns, and what then turns a score into the whole one."""
        if not scope.has_others(lead):
            return Adjustment(scope.centred), 0.0
        if (node, lead) not in self._adjustments:
            if (alone := self._fit_alone(node, lead)) is None:
                return Adjustment(True), -math.inf
            how, models = alone.adjustment(), self.models
            least = models.arranged(node, models.schema.parents[node])
            shift = alone.score - self._fit(node, least, scope, lead, how)[0]
            self._adjustments[node, lead] = how, shift
        return self._adjustments[node, lead]

    def _split(self, node: int, parents: tuple[int, ...]) -> tuple[tuple[int, ...], float]:
        """Give the parents that are no coarser than a node, and the score from the others."""
        models, extra = self.models, 0.0
        if not (coarser := models.coarser(node)):
            return parents, extra
        others = [parent for parent in parents if parent not in models.sides[node]]
        for column, nodes in coarser.items():
            chosen = [parent for parent in others if parent in nodes]
            room = int(models.constraints.max_parents) - len(others) + len(chosen)
            room += len(models.adjustments[node])
            if (node, column) not in self._between:
                self._between[node, column] = self._fit_between(node, column, nodes)
            between = self._between[node, column]
            extra += between.score(set(others) - nodes, chosen, room) if between else -len(chosen)
        apart = set().union(*coarser.values())
        return tuple(parent for parent in parents if parent not in apart), extra

    def _fit_between(self, node: int, column: str, nodes: set[int]) -> Between | None:
        models, constraints = self.models, self.models.constraints
        lead = models.scopes[node][-1].leads[0]
        if models.schema.sizes[node] == 1 or (alone := self._fit_alone(node, lead)) is None:
            return None
        return Between(
            alone,
            column,
            models.scope_between(column),
            alone.model.regression.priors.slopes.sigma**2 if models.bayes else 1.0,
            nodes.intersection(np.flatnonzero(constraints.allowed[:, node]).tolist()),
            nodes.intersection(np.flatnonzero(constraints.required[:, node]).tolist()),
        )


def _too_large(variable: Variable) -> LimitError:
    if variable.given:
        return LimitError(
            f"The model for the gaps of {variable.name!r} has too many parameters for a search. "
            "Fill those gaps, or take fewer columns as given."
        )
    return LimitError(
        f"The parents that describe its groups give {variable.name!r} too many parameters for a "
        "search. Lower max_parents, or the order of interactions."
    )
