"""What a model believes of every node at once, given one case."""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.errors import ImpossibleEvidenceError, LimitError, ModelError
from bayesbn.inference import states
from bayesbn.posterior.evidence import Evidence, Settings, read_evidence
from bayesbn.posterior.interventions import check_intervention
from bayesbn.posterior.queries import Queries
from bayesbn.posterior.statistics import Statistic
from bayesbn.progress import counting

# Enough for a density that is an inch or two wide.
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
    """

    draws: Array | None = None
    values: Array | None = None
    refusal: str = ""


@dataclass(frozen=True, eq=False)
class Beliefs:
    """The belief in each written node, and what it rests on."""

    nodes: list[Belief]
    known: Evidence
    group: Any

    @classmethod
    def of(
        cls, model: Queries, evidence: Settings = None, do: Settings = None, group: Any = None
    ) -> "Beliefs":
        """Answer as `query` does for each node. One that is refused keeps the reason."""
        schema, known = model.schema, read_evidence(model.schema, evidence, do)
        model._place(group)
        open_ = [node for node in schema.written if np.isnan(known.values[node])]
        summed = _summed(model, known, group, [node for node in open_ if schema.sizes[node]])
        found = []
        for node in counting(schema.written, "Updating beliefs"):
            try:
                found.append(_belief(model, node, known, group, summed.get(node)))
            except ImpossibleEvidenceError:
                raise
            except (ModelError, LimitError) as error:
                found.append(Belief(refusal=str(error)))
        if not open_ and (seen := [node for node in schema.written if node not in known.cut]):
            _require_possible(model, known, group, seen[0])
        return cls(found, known, group)


def _summed(model: Queries, known: Evidence, group: Any, nodes: list[int]) -> dict[int, Array]:
    """Answer together for the nodes that allow it, which saves most of the time of each query."""
    if nodes:
        inquiry = model._pose(nodes[:1], known, group)[0]
        # One circuit for all can be too large where each node's own is not.
        with suppress(LimitError):
            return states.distributions(inquiry, states.by_sums_alone(inquiry, nodes))
    return {}


def _belief(model: Queries, node: int, known: Evidence, group: Any, summed: Array | None) -> Belief:
    schema, value = model.schema, known.values[node]
    if not np.isnan(value):
        size = schema.sizes[node]
        return Belief((np.arange(size) == value)[:, None] * 1.0 if size else np.array([[value]]))
    if node in schema.events.values():
        return Belief()
    check_intervention(schema, known, [node], model.query)
    if summed is not None:
        return Belief(summed)
    inquiry, statistic = model._pose([node], known, group)[0], Statistic(schema, [node])
    if schema.sizes[node]:
        return Belief(statistic.ask(inquiry)[0][0])
    copies = inquiry.table.take(np.zeros(ceil(_VALUES / model.joint.n_draws), int))
    sampled = model._with_at_most(_VALUES)._pose([node], known, group)[0]
    drawn = replace(sampled, table=copies).sample(np.random.default_rng(node))
    values = statistic.in_units(drawn.ravel())
    try:
        return Belief(statistic.ask(inquiry)[0][0], values)
    except ModelError as error:
        # A distribution can lack a mean.
        return Belief(None, values, str(error))


def _require_possible(model: Queries, known: Evidence, group: Any, node: int) -> None:
    """Check evidence that leaves nothing to ask about, by asking about one of its nodes."""
    if model.schema.sizes[node]:
        values, sure = (
            known.values.copy(),
            np.arange(model.schema.sizes[node]) == known.values[node],
        )
        values[node] = np.nan
        softened = replace(known, values=values, soft={**known.soft, node: 1.0 * sure})
        model._pose([node], softened, group)[0].answer()
