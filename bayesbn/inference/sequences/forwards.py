"""Drawing the values of sequences that have no observed descendant."""

import numpy as np

from bayesbn.arrays import Array, members_of
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint
from bayesbn.inference.simulation import draw_node
from bayesbn.progress import counting


def fill_steps(joint: Joint, cases: Cases, values: Array, rng: np.random.Generator) -> None:
    """Fill, in place and under one draw, (case, node) values that only their owners need hold.

    All that wait for equally many others are drawn together. Then each value is put wherever it
    stands.
    """
    structure, owner = joint.structure, cases.owner
    assert structure.timeline is not None
    assert owner is not None
    lacking = np.isnan(values) & (owner.ravel() == np.arange(owner.size)).reshape(owner.shape)
    lacking[:, structure.timeline.lag > 0] = False
    waits = structure.timeline.waits(structure, owner, lacking)
    cells = np.flatnonzero(lacking & np.isfinite(waits))
    row, node = np.divmod(cells, owner.shape[1])
    rounds = members_of(waits.flat[cells].astype(np.int64) * owner.shape[1] + node)
    for own in counting(rounds, "Simulating"):
        known, group = values.flat[owner[row[own]]], cases.group[row[own]]
        values.flat[cells[own]] = draw_node(joint, node[own[0]], known, group, rng)[:, 0]
    values[:] = values.flat[owner]
