"""The memory and the processor time that a fit takes, estimated before it starts.

The constants were measured on one core of an AMD EPYC.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import psutil

from bayesbn import limits
from bayesbn.engine.coordinates.block import leading_columns
from bayesbn.engine.coordinates.curvature import MOST_DIFFERENCES, MOST_ENTRIES, is_measured
from bayesbn.engine.likelihood import Likelihood
from bayesbn.errors import LimitError
from bayesbn.model.regression import Regression

# What a default run has: the share of its iterations that is kept, and the chains at work at once.
_KEPT, _CHAINS = 1000 / 1300, 4
# Gradients in an iteration, and in the climbs and the pilot before the first.
_STEPS, _WARM_UP = 15, 4000
# The pilot holds as much as this many draws.
_PILOT_DRAWS = 150


@dataclass(frozen=True)
class Cost:
    """Memory in bytes, at the peak, and seconds summed over the chains."""

    memory: float
    seconds: float

    def __str__(self) -> str:
        return f"{_bytes(self.memory)} of memory and {_duration(self.seconds)} of processor time"


def _bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{10 * math.ceil(size / 1e7)} MB"


def _duration(seconds: float) -> str:
    units = {"years": 365 * 86400, "days": 86400, "hours": 3600, "minutes": 60}
    unit = next((unit for unit, length in units.items() if seconds >= 2 * length), "seconds")
    return f"{max(seconds / units.get(unit, 1), 2):,.0f} {unit}"


def _kept(iterations: int) -> float:
    return max(_KEPT * iterations, _PILOT_DRAWS)


def _gradients(iterations: int) -> int:
    return _STEPS * iterations + _WARM_UP


def _node_cost(node: Regression, n_rows: int, iterations: int) -> Cost:
    """Give the cost of a node's draws and of its change of variables."""
    if node.tied:
        return Cost(0, 0)
    k, measured = node.n_predictors, is_measured(node)
    p = 0 if node.hierarchies else leading_columns(node, n_rows * len(node.sharers) / node.n_units)
    # The effects of one level are coupled to each other, and to the population's coefficients.
    coupled = measured * sum(h.n_levels * (k * h.width + h.n_aux) ** 2 for h in node.hierarchies)
    coupled = min(coupled, MOST_ENTRIES) + sum(
        k * h.width * h.n_levels**2 for h in node.hierarchies if h.grouping.covariance is not None
    )
    curvature = node.n_units * (node.n_free**2 * measured + (_CHAINS + 1) * 2 * p**2) + 4 * coupled
    numbers = 3 * _kept(iterations) * node.n_parameters + 2 * curvature

    static, shrunk = (node.n_free - k * p) * measured, k * int((node.scale_of[p:] >= 0).sum())
    nanoseconds = (
        node.n_units * (2 * p**3 + 0.3 * static * (static + 2 * shrunk + 2 * p))
        + coupled
        + 40 * node.n_parameters
    )
    return Cost(8 * numbers, 1e-9 * nanoseconds * _gradients(iterations))


def _data_cost(likelihood: Likelihood, iterations: int) -> Cost:
    """Give the cost of the likelihood, and of the missing values that are sampled."""
    ints, floats, layout = likelihood.ints.size, likelihood.floats.size, likelihood.layout
    draws = 5 * _kept(iterations) * layout.n_unknown
    numbers = draws + ints / 2 + floats + (_CHAINS + 1) * likelihood.n_work
    nanoseconds = 3 * ints + 0.3 * floats + 1.5 * likelihood.n_work + 40 * layout.n_unknown
    nanoseconds += 0.5 * likelihood.n_operations
    measured = [node for node in layout.nodes if is_measured(node)]
    tallied = sum(node.n_free for node in measured if node.tallied)
    probes = 9 * (sum(node.n_free for node in measured) - tallied * (tallied > MOST_DIFFERENCES))
    return Cost(8 * numbers, 1e-9 * nanoseconds * (_gradients(iterations) + probes))


def affordable_cost(
    nodes: Sequence[Regression], n_rows: int, iterations: int, likelihood: Likelihood | None = None
) -> Cost:
    """Estimate the cost of so many iterations over all chains, and refuse it past a limit.

    Without the likelihood, this is a lower bound that takes no time to work out.
    """
    costs = [_node_cost(node, n_rows, iterations) for node in nodes]
    costs.append(Cost(0, 0) if likelihood is None else _data_cost(likelihood, iterations))
    # Nodes are recoded one at a time, which takes three more copies of the node's draws.
    recoding = 8 * 3 * _kept(iterations) * max(node.n_parameters for node in nodes)
    total = Cost(recoding + sum(c.memory for c in costs), sum(c.seconds for c in costs))
    # In a container, the machine's memory is the host's, so the fixed limit is needed too.
    room = min(limits.FIT_BYTES, 0.8 * psutil.virtual_memory().total)
    if total.memory <= room and total.seconds <= limits.FIT_SECONDS:
        return total
    slow = total.seconds / limits.FIT_SECONDS > total.memory / room
    worst = int(np.argmax([cost.seconds if slow else cost.memory for cost in costs]))
    cause, advice = _blame(nodes[worst]) if worst < len(nodes) else _BLAME_ROWS
    run = f"A fit of {iterations:,} iterations" if iterations else "Even the shortest fit"
    raise LimitError(
        f"{run} would take about {total}, most of all for {cause}. The limits are "
        f"{_bytes(room)}{' (80% of what this machine has)' * (room < limits.FIT_BYTES)} and "
        f"{_duration(limits.FIT_SECONDS)}. "
        + (f"Take fewer draws or chains, or {advice}." if iterations else f"To fit it, {advice}.")
    )


_BLAME_ROWS = "the rows and their missing values", "use fewer rows, or fewer columns with gaps"


def _blame(node: Regression) -> tuple[str, str]:
    """Describe a costly node, and say how to make it cheaper."""
    cause = f"{node.name!r}, with {node.n_parameters:,} parameters in {node.design.width:,} columns"
    if node.schema.resolved.settings(node.name).interactions == "auto":
        return cause, "replace its interactions='auto' by a fixed order, such as interactions=2"
    if any(len(hierarchy.terms) > 1 for hierarchy in node.hierarchies):
        return cause, "let less vary by group with random='intercept'"
    if node.groups:
        return cause, "give nodes that need no group effects Node(pooling='complete')"
    return cause, "give it fewer parents or a lower order of interactions"
