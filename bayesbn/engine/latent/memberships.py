"""Telling modes apart by how they share out the rows among the latent states, labels aside."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from bayesbn.arrays import Array, chunks
from bayesbn.engine.latent.by_state import Spots, hidden_cells, in_rows, in_sequences
from bayesbn.engine.latent.labels import summed_labels
from bayesbn.engine.latent.relabel import assign
from bayesbn.engine.likelihood import Likelihood
from bayesbn.inference.joint import joint_of

_ROWS, _DRAWS_AT_ONCE = 500, 500

# For each latent node and set of groups with labels of its own: P(state | row) as
# (state, row, draw).
type Membership = list[Array]


class Memberships:
    """A sample of the rows, prepared for finding each one's latent states."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._layout, self._probes = likelihood.layout, []
        cases, program = likelihood.cases, likelihood.program
        for labels in summed_labels(likelihood):
            spots = Spots.of(hidden_cells(cases, labels.written), labels.written)
            spots = spots.sample(cases.step, _ROWS)
            by_state = (
                in_rows(cases, spots)
                if cases.step is None
                else in_sequences(program.schema, program.table, spots)
            )
            unit, sets = labels.first.unit(cases.group[spots.rows]), labels.sets
            members = [unit == g.start if len(sets) > 1 else slice(None) for g in sets]
            self._probes.append((by_state, members))

    def of(self, thetas: Array) -> Membership:
        """Give the memberships under (draw, position) parameters."""
        joint, found = joint_of(self._layout.nodes, self._layout.unpack(thetas.T)), []
        for by_state, members in self._probes:
            with np.errstate(all="ignore"):
                chances = np.nan_to_num(softmax(by_state(joint), axis=0))
            found += [chances[:, rows] for rows in members]
        return found

    def locate(self, thetas: Array, modes: Sequence[Membership], home: int) -> tuple[Array, Array]:
        """Give each draw's nearest mode, and whether its labels are those of the mode ``home``."""
        nearest, labelled = [], []
        for part in chunks(len(thetas), _DRAWS_AT_ONCE):
            draws = self.of(thetas[part])
            distances, same = zip(*(compare(mode, draws) for mode in modes), strict=True)
            nearest.append(np.argmin(distances, axis=0))
            labelled.append(same[home])
        return np.concatenate(nearest), np.concatenate(labelled)


def compare(mode: Membership, draws: Membership) -> tuple[Array, Array]:
    """Give each draw's mean squared distance from a mode, and whether their labels agree.

    The distance is that under the order of the states which suits best.
    """
    distance, same = np.zeros(draws[0].shape[-1]), np.ones(draws[0].shape[-1], bool)
    for own, other in zip(mode, draws, strict=True):
        gains = (own[..., 0] @ other).T
        order, states = assign(gains), np.arange(len(own))[:, None]
        distance += np.sum(own**2) + np.einsum("srd,srd->d", other, other)
        distance -= 2 * gains[np.arange(len(gains)), states, order].sum(axis=0)
        same &= (order == states).all(axis=0)
    return distance / sum(own.shape[1] for own in mode), same
