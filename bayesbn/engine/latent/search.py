"""Finding the modes of a network with latent nodes.

An *ascent* climbs from a random start, and then tries `Moves` until none leads higher. Ascents
are independent, so the search goes on until many of them have ended at the top.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
from scipy.special import softmax

from bayesbn.arrays import Array
from bayesbn.data.table import Table
from bayesbn.engine.coordinates.density import Density
from bayesbn.engine.latent.labels import Labels, summed_labels
from bayesbn.engine.latent.mass import MOST_COORDINATES, laplace_width
from bayesbn.engine.latent.memberships import Membership, Memberships, compare
from bayesbn.engine.latent.moves import Moves
from bayesbn.engine.latent.ordering import has_order, principal_axis
from bayesbn.engine.latent.relabel import sizes
from bayesbn.engine.latent.shrinkage import with_scales_charged
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import climb, latent_nodes, maximise, plain_density
from bayesbn.errors import LimitError
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.joint import Joint, joint_of
from bayesbn.inference.levels.scores import WholeLikelihood
from bayesbn.inference.levels.units import log_units
from bayesbn.inference.levels.values import of_levels
from bayesbn.inference.marginal import Marginal
from bayesbn.inference.sequences.marginal import SequenceMarginal
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.progress import Report

# How many ascents must end at the top, which is this many nats deep.
ASCENTS, TOP = 8, 3.0
# The share of the mass that may lie in modes found only once, which estimates the share not found.
UNSEEN = 0.02
# The distance between memberships within which two climbs have reached one mode.
_SAME = 0.002
# The most modes that a new one is compared with, and the most whose mass is estimated.
_COMPARED = 60
# How many of the heaviest modes get a round of moves, however light they are.
_EXPLORED = 12
# How far Laplace's estimate may be out, in nats, and how far a mode's width may make up for height.
_LAPLACE_ERROR, _WIDTH = 9.0, 20.0
# What an ordinal node's parents must gain, in nats, to overrule its children's order.
_OUT_OF_ORDER = 5.0
# A state that holds only tied values has no residuals, and a spike for a mode. That is taken to be
# so where its sd is under this share of the column's sd, or of the step to which it is rounded.
_OF_SD, _OF_STEP = 1e-4, 0.1
# The error in a height, in nats.
_NOISE = 1e-3
_STEPS, _TOLERANCE, _BARRED = 600, 0.05, 1e7


@dataclass(eq=False)
class Mode:
    """A mode, under the best order of its states that is known.

    Attributes
    ----------
    theta
        The packed parameters, without unknown values.
    finds
        How often it was reached from elsewhere.
    ascents
        How many ascents ended here.
    rounds
        How many rounds of moves from here led no higher.
    log_mass
        Laplace's estimate, up to a constant, once it is needed.
    """

    theta: Array
    height: float
    membership: Membership
    finds: int = 0
    ascents: int = 0
    rounds: int = 0
    log_mass: float | None = None


class Search:
    """The search of one likelihood's modes, within a budget of climbs.

    Attributes
    ----------
    modes
        All that were found.
    climbs
        How many it took.
    """

    def __init__(self, likelihood: Likelihood, rng: np.random.Generator, budget: int) -> None:
        self._whole, self._rng, self._budget = likelihood, rng, budget
        self._nodes = nodes = likelihood.layout.nodes
        self._likelihood, self._integrated = likelihood, None
        if likelihood.layout.n_unknown:
            program = likelihood.program
            self._integrated = cases = cases_of(program.schema, program.table)
            self._likelihood = Likelihood(program.on(_without_unknowns(likelihood, cases)))
        self._density = plain_density(self._likelihood)
        self._function = with_scales_charged(self._density, self._scatter(self._density))
        self._moves, self.memberships = Moves(likelihood, rng), Memberships(self._likelihood)
        self._latents = summed_labels(likelihood)
        # What calls for another round of moves. A weak prior parts labellings by very little.
        alike = all(labels.alike for labels in self._latents)
        self._gain = _TOLERANCE if alike else _NOISE
        self._least_sds = [
            (likelihood.layout.positions[node.node].aux[..., 0], _least_sd(likelihood, node))
            for node in nodes
            if any(node in labels.children for labels in self._latents) and node.response.scaled
        ]
        self.modes, self.climbs = list[Mode](), 0

    def run(self, guides: Sequence[Likelihood | None], report: Report) -> None:
        """Search, starting from each guide in turn."""
        self._report = report
        densities = [plain_density(guide) if guide else self._density for guide in guides]
        # Every other start of a chain has states that last.
        starts = cycle([(own, lasting) for lasting in (True, False) for own in densities])
        spare = self._budget // 4
        while self.climbs < self._budget:
            before = self.climbs
            if self._at_top() < ASCENTS * len(guides):
                density, lasting = next(starts)
                theta = density.parameters(self._scatter(density, lasting))
                self._ascend(self._reach(theta[: density.layout.first_unknown], None)).ascents += 1
            elif spare > 0 and (mode := self._unexplored()):
                # The modes next to the heaviest may be nearly as heavy, or heavier.
                self._try_moves(mode, to_the_end=True)
                spare -= self.climbs - before
            else:
                break

    def candidates(self) -> list[Mode]:
        """Give the modes that may hold a share of the posterior, heaviest first."""
        rough = self._integrated is not None or self._density.is_scale.any()
        margin, top = _LAPLACE_ERROR * (1 + rough), self._best().height
        near = [mode for mode in self.modes if mode.height > top - margin - _WIDTH]
        near = sorted(near, key=lambda mode: -mode.height)[:_COMPARED]
        if len(near) == 1:
            return near
        masses = np.array([self.log_mass(mode) for mode in near])
        return [near[i] for i in np.argsort(-masses) if masses[i] > masses.max() - margin]

    def log_mass(self, mode: Mode) -> float:
        """Estimate a mode's mass by Laplace's method."""
        if mode.log_mass is None:
            density, mode.log_mass = self._density, mode.height + self._density.log_volume
            if density.size <= MOST_COORDINATES:
                x = density.plain_coordinates(mode.theta)
                mode.log_mass += density.function()(x)[0] - self._function(x)[0]
                mode.log_mass += laplace_width(density, x, ~density.is_scale)
            if self._integrated is not None:
                # Rows too tangled to score can still be fitted.
                with suppress(LimitError):
                    whole = self._log_whole(mode, self._integrated)
                    mode.log_mass += whole - self._likelihood(mode.theta)[0]
        return mode.log_mass

    def _log_whole(self, mode: Mode, cases: Cases) -> float:
        """Give the log-likelihood of all rows, with their unknown values integrated out."""
        program = self._whole.program
        if cases.step is not None:
            return SequenceMarginal(self._joint(mode), cases).infer().log_prob.sum()
        if of_levels(program.schema).any():
            found = WholeLikelihood(program.schema, program.table)(
                self._joint(mode), program.schema.order
            )
            return found.item() + log_units(program.schema, program.table)
        return Marginal(self._joint(mode), cases, _TOLERANCE).log_prob().sum()

    def complete(self, mode: Mode) -> Array:
        """Give a mode's packed parameters, with unknown values that suit them."""
        cases = self._whole.cases
        values = self._rng.standard_normal(cases.values.shape)
        if self._integrated is not None:
            with suppress(LimitError):
                joint = self._joint(mode)
                if cases.step is not None:
                    values = SequenceMarginal(joint, cases, drawing=True).sample(self._rng)[0]
                else:
                    for node, drawn in Marginal(joint, cases, _TOLERANCE).sample(self._rng).items():
                        values[:, node] = drawn[:, 0]
        return np.append(mode.theta, values[self._whole.unknown])

    def _joint(self, mode: Mode) -> Joint:
        return joint_of(self._nodes, self._unpack(mode.theta))

    def _best(self) -> Mode:
        return max(self.modes, key=lambda mode: mode.height)

    def _at_top(self) -> int:
        floor = self._best().height - TOP if self.modes else 0
        return sum(mode.ascents for mode in self.modes if mode.height > floor)

    def _unexplored(self) -> Mode | None:
        """Give the mode whose neighbours most need trying, if the search is not yet complete."""
        modes = self.candidates()
        shares = softmax([self.log_mass(mode) for mode in modes]) if modes[1:] else np.ones(1)
        rounds = np.array([mode.rounds for mode in modes])
        unseen = shares @ [mode.finds < 2 for mode in modes]
        wanted = (np.arange(len(modes)) < _EXPLORED) * 1 + (shares > UNSEEN)
        if unseen > UNSEEN or (rounds < wanted).any():
            return modes[np.argmax((rounds < wanted) + np.sqrt(shares) / (2 + 2 * rounds))]
        return None

    def _ascend(self, mode: Mode) -> Mode:
        while not (mode.rounds and mode.height > self._best().height - TOP):
            if (higher := self._try_moves(mode, to_the_end=False)) is None:
                break
            mode = higher
        return mode

    def _try_moves(self, mode: Mode, to_the_end: bool) -> Mode | None:
        """Make a round of moves, and unless ``to_the_end`` stop at the first that leads higher."""
        height = mode.height
        for move in self._moves.round():
            if self.climbs >= self._budget:
                return None
            found = self._reach(move(mode.theta), mode)
            if found.height > height + _TOLERANCE and not to_the_end:
                return found
        mode.rounds += mode.height < height + self._gain
        return None

    def _reach(self, theta: Array, origin: Mode | None) -> Mode:
        """Climb, and give the record of the mode that was reached."""
        height, theta = self._settle(theta)
        membership = self.memberships.of(theta[None])
        mode = self._recognise(membership, height)
        if mode is None:
            self.modes.append(mode := Mode(theta, height, membership))
        elif height > mode.height + _NOISE:
            mode.rounds *= height < mode.height + self._gain
            mode.theta, mode.height, mode.membership, mode.log_mass = (
                theta,
                height,
                membership,
                None,
            )
        mode.finds += mode is not origin
        self.climbs += 1
        done = max(self.climbs / self._budget, min(self._at_top(), ASCENTS) / (ASCENTS + 1))
        self._report(done, f"{len(self.modes)} found in {self.climbs} climbs")
        return mode

    def _recognise(self, membership: Membership, height: float) -> Mode | None:
        known = sorted(self.modes, key=lambda mode: abs(mode.height - height))[:_COMPARED]
        if not known:
            return None
        each = zip(*(mode.membership for mode in known), strict=True)
        distances = compare(membership, [np.concatenate(own, axis=-1) for own in each])[0]
        return known[distances.argmin()] if distances.min() < _SAME else None

    def _scatter(self, density: Density, lasting: bool = False) -> Array:
        """Climb from a random start, with scales and unknown values held."""
        x = density.start + ~density.is_scale * self._rng.normal(0, 0.5, density.size)
        free = ~density.is_scale & density.climbable
        if lasting and any(labels.transition for labels in self._latents):
            theta, lags = self._moves.lasting(density.values(x))
            x = density.plain_coordinates(theta)
            theta[lags] = 1
            held = ~np.isclose(density.plain_coordinates(theta), x)
            x = climb(density, x, free & ~held)[1]
        return climb(density, x, free)[1]

    def _climb(self, theta: Array) -> tuple[float, Array]:
        density = self._density
        start = np.nan_to_num(density.plain_coordinates(theta))
        height, x = maximise(self._function, start, ~density.is_correlation, _STEPS)
        theta = density.parameters(x)
        collapsed = any(theta[at].min() < least for at, least in self._least_sds)
        return height - _BARRED * collapsed, theta

    def _settle(self, theta: Array) -> tuple[float, Array]:
        """Climb, with interchangeable nodes and ordinal levels in their stated order."""
        height, theta = self._climb(theta)
        for _ in self._latents[1:] * 2:
            if (exchanged := self._moves.sort_twins(theta)) is not None:
                height, theta = self._climb(exchanged)
        found = []
        for _ in range(3):
            preference, ordered = self._in_order(theta := self._turn(theta))
            found.append((height + preference, theta))
            if ordered is theta:
                break
            # A climb may slide out of order again, if the best ordered point is on the boundary.
            there = self._function(self._density.plain_coordinates(ordered))[0]
            found.append((min(there, height) + self._in_order(ordered)[0], ordered))
            height, theta = self._climb(ordered)
        return max(found, key=lambda pair: pair[0])

    def _label_sets(self) -> Iterator[tuple[Labels, slice]]:
        return ((labels, groups) for labels in self._latents for groups in labels.sets)

    def _unpack(self, theta: Array) -> list[Parameters]:
        return self._likelihood.layout.unpack(theta[:, None])

    def _turn(self, theta: Array) -> Array:
        """Reverse the ordinal nodes that run the wrong way, where the model is blind to that."""
        for labels, groups in self._label_sets():
            free = has_order(labels) and labels.alike
            if free and not principal_axis(labels, self._unpack(theta), groups).rises:
                theta = self._moves.remap(labels, np.arange(labels.n_states)[::-1], theta, groups)
        return theta

    def _in_order(self, theta: Array) -> tuple[float, Array]:
        """Give what to add to a mode's height for its labels, and the mode with ordered levels."""
        preference = 0.0
        for labels, groups in self._label_sets():
            levels = np.arange(labels.n_states)
            if has_order(labels):
                axis = principal_axis(labels, self._unpack(theta), groups)
                # A prior may prefer the other direction, so there the usual one only wins a tie.
                preference -= 2 * _TOLERANCE * (not axis.rises)
                if (axis.order != levels).any():
                    loose = not axis.straight and labels.has_parents
                    preference -= _OUT_OF_ORDER if loose else _BARRED
                    theta = self._moves.remap(labels, axis.order, theta, groups)
            elif labels.latent and not labels.alike:
                # This only breaks ties, between labellings that a prior leaves equal.
                shares = sizes(labels, self._unpack(theta), groups)[:, 0]
                preference -= 0.5 * float(shares @ levels)
        return preference, theta


def _least_sd(likelihood: Likelihood, node: Regression) -> float:
    values = likelihood.cases.values[:, list(node.sharers)]
    steps = np.diff(np.unique(values[~np.isnan(values)]))
    return max(_OF_SD, _OF_STEP * steps.min()) if len(steps) > 1 else _OF_SD


def _without_unknowns(likelihood: Likelihood, cases: Cases) -> Table:
    """Give rows with no unknown continuous value, each of which would have modes of its own.

    They are the complete ones if those are enough. `Search.log_mass` makes up for the rest.
    """
    table, whole = likelihood.program.table, ~cases.unknown.any(axis=1)
    if cases.step is not None:
        whole = ~np.isin(table.sequence, table.sequence[~whole])
    latents = [latent.node for latent in latent_nodes(likelihood)]
    seen = (~np.isnan(table.values[whole])).sum(axis=0) >= (~np.isnan(table.values)).sum(axis=0) / 4
    if seen.all() and cases.hidden[whole][:, latents].any(axis=0).all():
        return table.take(np.flatnonzero(whole))
    centres = likelihood.program.schema.centres
    return replace(table, values=np.where(cases.everywhere(cases.unknown), centres, table.values))
