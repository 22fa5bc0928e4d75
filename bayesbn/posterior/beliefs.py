"""What a model believes of every node at once, given one case."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.errors import ImpossibleEvidenceError, LimitError, ModelError
from bayesbn.inference import states
from bayesbn.inference.every_node import Simulated, simulate_nodes
from bayesbn.inference.inquiry import Inquiry
from bayesbn.posterior.cautions import cautions
from bayesbn.posterior.evidence import Evidence, Settings, read_evidence
from bayesbn.posterior.interventions import check_intervention
from bayesbn.posterior.queries import Queries
from bayesbn.posterior.statistics import Statistic
from bayesbn.progress import counting

# In the terms of `Inquiry.terms`: what all nodes may take together if particles would do, what
# they may take if not, and what a query takes to set up.
_QUICK, _BEARABLE, _A_QUERY = 2e7, 1e9, 5e5
# Sums over states alone are about this many times cheaper for each term.
_SUMS_SAVE = 15
_VALUES = 1000


@dataclass(frozen=True, eq=False)
class Belief:
    """One node's posterior.

    Attributes
    ----------
    draws
        Shape (state, draw): the probabilities or, as one state, the mean or the value that is set.
    values
        For a number that is not known, a sample from its posterior predictive distribution.
    refusal
        Why any of those could not be computed.
    exact
        Whether the draws are those of `query`, and not estimates from particles.
    """

    draws: Array | None = None
    values: Array | None = None
    refusal: str = ""
    exact: bool = True


@dataclass(frozen=True, eq=False)
class Beliefs:
    """The belief in each written node, and what it rests on."""

    nodes: list[Belief]
    known: Evidence
    cautions: list[str]

    @classmethod
    def of(
        cls, model: Queries, evidence: Settings = None, do: Settings = None, group: Any = None
    ) -> "Beliefs":
        """Answer for each node what `query` would. One that is refused keeps the reason."""
        case, found = _Case(model, read_evidence(model.schema, evidence, do), group), []
        for node in counting(model.schema.written, "Updating beliefs"):
            try:
                # Draws from a prior can overflow. Each way of answering checks its own results.
                with np.errstate(over="ignore", invalid="ignore"):
                    found.append(case.belief(node))
            except ImpossibleEvidenceError:
                raise
            except (ModelError, LimitError) as error:
                found.append(Belief(refusal=str(error)))
        return cls(found, case.known, case.cautions())

    def refusals(self, names: Sequence[str]) -> list[str]:
        """Give each reason why some nodes have no answer, after their names."""
        found = defaultdict(list)
        for name, belief in zip(names, self.nodes, strict=True):
            found[belief.refusal].append(name)
        return [f"{', '.join(own)}: {reason}" for reason, own in found.items() if reason]


class _Case:
    """Chooses for each node between shared sums, a query of its own, and shared particles."""

    def __init__(self, model: Queries, known: Evidence, group: Any) -> None:
        self._model, self.known = model, known
        self._placed, self._place = model._under(known.cut)._place(group)
        schema = model.schema
        unset = (node for node in schema.written if np.isnan(known.values[node]))
        self._open = [node for node in unset if node not in schema.events.values()]
        self._inquiry = self._pose([], known)
        self._summed: dict[int, Array] = {}
        nodes = states.by_sums_alone(self._inquiry, [n for n in self._open if schema.sizes[n]])
        together = replace(self._inquiry, targets=nodes)
        cost = len(nodes) * together.terms if nodes and together.scope.mix else 0
        # One circuit for all can be too large where each node's own is not.
        with suppress(LimitError):
            if cost < _QUICK * _SUMS_SAVE:
                self._summed = states.distributions(self._inquiry, nodes)
        self._others = [node for node in self._open if node not in self._summed]
        if not self._open:
            self._require_possible()

    def belief(self, node: int) -> Belief:
        schema, value = self._model.schema, self.known.values[node]
        if not np.isnan(value):
            size = schema.sizes[node]
            return Belief(
                1.0 * (np.arange(size) == value)[:, None] if size else np.array([[value]])
            )
        if node not in self._open:
            return Belief()
        check_intervention(schema, self.known, [node], self._model.query)
        if node in self._summed:
            return Belief(self._summed[node])
        variable, inquiry = schema.variables[node], self._about(node)
        cost = (inquiry.terms + _A_QUERY) * len(self._others)
        simulated = None if cost < _QUICK and variable.discrete else self._simulated
        if simulated is None and cost > _BEARABLE:
            raise LimitError(
                "This evidence is too unusual to simulate, and an exact answer would be slow. "
                "Check its values, or ask about one node with a query."
            )
        if variable.discrete:
            values = None
        else:
            values = variable.in_units(simulated.values[node] if simulated else _sample(inquiry))
        if simulated is None or cost < _QUICK:
            try:
                return Belief(Statistic(schema, [node]).ask(inquiry)[0][0], values)
            except ImpossibleEvidenceError:
                raise
            except ModelError as error:
                # A distribution can lack a mean.
                return Belief(None, values, str(error))
        if node not in simulated.draws:
            return Belief(None, values, "The mean is infinite, or rests on a far tail.")
        return Belief(simulated.draws[node] * variable.scale + variable.centre, values, exact=False)

    def cautions(self) -> list[str]:
        inquiry = replace(self._inquiry, targets=self._open)
        return list(cautions(self._model.schema, self.known, inquiry, self._place.levels))

    def _pose(self, targets: list[int], known: Evidence) -> Inquiry:
        return self._model._pose(targets, known, self._placed, self._place)

    def _about(self, node: int) -> Inquiry:
        if self._inquiry.scope.mix or self._inquiry.scope.population:
            return self._pose([node], self.known)
        return replace(self._inquiry, targets=[node])

    @cached_property
    def _simulated(self) -> Simulated | None:
        # What is refused for all nodes together may be possible for some.
        with suppress(ModelError):
            return simulate_nodes(self._pose(self._others, self.known))
        return None

    def _require_possible(self) -> None:
        """Check evidence that leaves nothing to ask about, by asking about one of its states."""
        known, sizes = self.known, self._model.schema.sizes
        for node in [n for n in self._model.schema.written if sizes[n] and n not in known.cut][:1]:
            values, sure = known.values.copy(), 1.0 * (np.arange(sizes[node]) == known.values[node])
            values[node] = np.nan
            softened = replace(known, values=values, soft={**known.soft, node: sure})
            with suppress(LimitError):
                self._pose([node], softened).answer()


def _sample(inquiry: Inquiry) -> Array:
    """Draw a numeric target's values as a predictive query does, but enough for a density."""
    copies = np.zeros(ceil(_VALUES / inquiry.scope.joint.n_draws), int)
    return (
        replace(inquiry, table=inquiry.table.take(copies)).sample(np.random.default_rng(0)).ravel()
    )
