"""Telling modes apart by how they share out the rows among the latent states, labels aside."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayesbn.arrays import Array, chunks, evenly
from bayesbn.engine.latent.relabel import assign, children_of, label_sets
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import latent_nodes
from bayesbn.inference.cells import find_cells
from bayesbn.inference.joint import joint_of

_ROWS, _DRAWS_AT_ONCE = 500, 500

# For each latent node and set of groups with labels of its own: P(state | row) as
# (state, row, draw).
type Membership = list[Array]


class Memberships:
    """A sample of the rows, prepared for finding each one's latent states."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._layout, self._probes = likelihood.layout, []
        for latent in latent_nodes(likelihood):
            rows = np.flatnonzero(likelihood.cases.hidden[:, latent.node])
            cases = likelihood.cases.take(rows[evenly(len(rows), _ROWS)])
            copies = cases.take(np.tile(np.arange(len(cases)), latent.n_states))
            values = copies.values.copy()
            values[:, latent.node] = np.repeat(np.arange(latent.n_states), len(cases))
            sets = label_sets(latent, children_of(self._layout.nodes, latent))
            unit = latent.unit(cases.group)
            members = [unit == g.start if len(sets) > 1 else slice(None) for g in sets]
            self._probes.append((latent, find_cells(replace(copies, values=values)), members))

    def of(self, thetas: Array) -> Membership:
        """Give the memberships under (draw, position) parameters."""
        joint, found = joint_of(self._layout.nodes, self._layout.unpack(thetas.T)), []
        for latent, cells, members in self._probes:
            with np.errstate(all="ignore"):
                log_prob = joint.log_rows(cells).reshape(latent.n_states, -1, len(thetas))
                chances = np.nan_to_num(softmax(log_prob, axis=0))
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
