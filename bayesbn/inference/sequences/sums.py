"""Choosing where a sequence's sums over counts stop, and the grids of its other numbers."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from bayesbn.arrays import Array
from bayesbn.errors import LimitError
from bayesbn.inference.cases import Cases
from bayesbn.inference.counts import cut_counts
from bayesbn.inference.grids import Grids, settle
from bayesbn.inference.joint import Joint
from bayesbn.inference.sequences.lines import FIRST, chained, lines_of, with_lines

# In nats, for each value on a grid.
_TOLERANCE = 5e-4


def with_sums(
    joint: Joint,
    cases: Cases,
    asked: Array | None,
    scores: Callable[[Cases], tuple[Array, float]],
    results: Callable[[Cases], Array],
    open_ended: bool,
    finer: int,
) -> Cases:
    """Give cases whose cuts hold the ``results`` still, and whose grids the sequences' ``scores``.

    The grids are then made so many times ``finer``. If none will do, there are none.
    """
    first = np.flatnonzero(cases.step == 0)

    def cut(own: Cases) -> Cases:
        counts = [node for node in own.summed_counts if not own.structure.counts[node].cut]
        return cut_counts(joint, own, results, open_ended, counts) if counts else own

    def per_value(grids: Grids) -> tuple[Array, Array]:
        own = with_lines(joint, rough, grids)
        sizes = np.add.reduceat(own.read[:, list(lines_of(own))].sum(axis=1), first)
        log_prob, error = scores(own)
        return log_prob / np.maximum(sizes, 1)[:, None], np.array(error)

    if nodes := chained(joint, cases, asked):
        with suppress(LimitError):
            rough = cut(with_lines(joint, cases, dict.fromkeys(nodes, FIRST)))
            if grids := settle(dict.fromkeys(nodes, FIRST), per_value, _TOLERANCE):
                grids = {node: own._replace(step=own.step / finer) for node, own in grids.items()}
                return with_lines(joint, rough, grids)
    return cut(cases)
