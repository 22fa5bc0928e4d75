"""Sampling the modes that a search found, and weighing them by their mass.

Every point belongs to its nearest mode. A *basin* is a set of modes between which the chains
move freely, so that one run samples them all in the right proportions. Each basin has a run of
its own, and bridge sampling gives its share of the posterior.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from bayesbn import limits
from bayesbn.arrays import Array
from bayesbn.engine.coordinates.density import Density
from bayesbn.engine.latent.labels import summed_labels
from bayesbn.engine.latent.mass import BATCHES, bridge
from bayesbn.engine.latent.ordering import put_in_order
from bayesbn.engine.latent.search import ASCENTS, TOP, UNSEEN, Search
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import plain_density
from bayesbn.engine.nuts import Run, run_nuts
from bayesbn.engine.warmup import Launch, warm_up_at
from bayesbn.errors import listing
from bayesbn.model.parameters import Parameters
from bayesbn.progress import Advance

# Makes a full run.
type Sampler = Callable[[Launch], Run]

_TRIAL: dict[str, Any] = {"tune": 100, "draws": 200, "chains": 2}
_DRAWS_A_TRIAL, _MOST_TRIALS, _MOST_BASINS = 100, 24, 10
# The share of the posterior that is not worth a run, and the error that a share may have.
_NEGLIGIBLE, _SHARE_ERROR = 0.002, 0.025
# Chains move freely if their visits to a mode are worth this share of independent draws.
_FREELY = 0.1
# Chains that spend less than this share of their draws at new modes have left them.
_STAYED = 0.2


@dataclass(frozen=True, eq=False)
class Part:
    """One basin's draws, chain after chain, with its mode put before them.

    Attributes
    ----------
    share, error
        Its share of the posterior, and the standard error of the log of its mass.
    """

    parameters: list[Parameters]
    statistics: dict[str, Array]
    share: float
    error: float


@dataclass(eq=False)
class _Basin:
    """A run from the mode ``home``: each draw's nearest mode, and whether it kept its labels."""

    home: int
    density: Density
    run: Run
    thetas: Array
    nearest: Array
    labelled: Array
    modes: set[int]
    log_mass: float = 0.0
    error: float = 0.0

    @property
    def inside(self) -> Array:
        return np.isin(self.nearest, list(self.modes))


class Modes:
    """The posterior of a network with latent nodes. Making one runs the search."""

    def __init__(
        self,
        likelihood: Likelihood,
        guides: Sequence[Likelihood | None],
        budget: int,
        rng: np.random.Generator,
        cores: int,
        advance: Advance,
    ) -> None:
        self._likelihood, self._rng, self._cores, self._advance = likelihood, rng, cores, advance
        self._search = search = Search(likelihood, rng, budget)
        search.run(guides, advance("Finding modes"))
        self._modes = modes = search.candidates()
        self._rough = softmax([search.log_mass(m) for m in modes]) if modes[1:] else np.ones(1)
        self._launches: dict[int, tuple[Array, Launch]] = {}

    def sample(self, sampler: Sampler) -> tuple[list[Part], str]:
        """Give each basin's draws, heaviest first, and what is wrong if they are not settled."""
        basins, placed = self._find_basins(sampler)
        for basin in basins:
            visited = set(np.unique(basin.nearest).tolist())
            # With nothing to weigh a run against, R-hat judges all that it has seen.
            basin.modes |= visited - placed if basins[1:] else visited
            placed |= visited
            if basins[1:]:
                self._weigh(basin)
        shares = softmax([basin.log_mass for basin in basins])
        kept = [i for i in np.argsort(-shares) if shares[i] >= _NEGLIGIBLE]
        parts = [self._part(basins[i], shares[i] / shares[kept].sum()) for i in kept]
        return parts, self._problem(basins, shares, placed)

    def _find_basins(self, sampler: Sampler) -> tuple[list[_Basin], set[int]]:
        """Give the basins that matter, and all modes that are in one or are known to be light."""
        basins = [first := self._visit(0, sampler, set())]
        placed = set(first.modes)
        n_trials = int(np.clip(len(first.thetas) // _DRAWS_A_TRIAL, 3, _MOST_TRIALS))
        for done in range(n_trials):
            waiting = set(range(len(self._modes))) - placed
            if not waiting or len(basins) >= min(
                _MOST_BASINS, limits.DRAW_VALUES // first.thetas.size
            ):
                break
            mode = min(waiting)
            self._advance("Weighing modes")(done / n_trials, f"{len(waiting)} to go")
            if found := self._try(mode, self._trial, basins, placed):
                if not first.error:
                    self._weigh(first)
                least = logsumexp([basin.log_mass for basin in basins]) + np.log(_NEGLIGIBLE)
                heavy = found.log_mass + 3 * found.error > least
                if heavy and (found := self._try(mode, sampler, basins, placed)):
                    basins.append(found)
            placed |= found.modes if found else {mode}
        return basins, placed

    def _try(
        self, mode: int, sampler: Sampler, basins: Sequence[_Basin], placed: set[int]
    ) -> _Basin | None:
        """Sample and weigh a mode, unless the chains leave it: then it joins where they went."""
        found = self._visit(mode, sampler, placed)
        visits = [np.isin(found.nearest, list(basin.modes)).mean() for basin in basins]
        if found.inside.mean() >= _STAYED:
            self._weigh(found)
            return found
        if max(visits):
            basins[int(np.argmax(visits))].modes.add(mode)
        return None

    def _trial(self, launch: Launch) -> Run:
        return run_nuts(*launch, seed=int(self._rng.integers(2**63)), cores=self._cores, **_TRIAL)

    def _visit(self, mode: int, sampler: Sampler, placed: set[int]) -> _Basin:
        """Sample from a mode, and find the others, not yet placed, that the chains move among."""
        if mode not in self._launches:
            plain, theta = plain_density(self._likelihood), self._search.complete(self._modes[mode])
            launch = warm_up_at(plain, plain.plain_coordinates(theta), self._rng, self._cores)
            self._launches[mode] = theta, launch
        density, run = self._launches[mode][1][0], sampler(self._launches[mode][1])
        thetas = np.array([density.values(x) for x in run.draws.reshape(-1, density.size)])
        nearest, labelled = self._locate(thetas, mode)
        visits = nearest.reshape(len(run.draws), -1) == np.arange(len(self._modes))[:, None, None]
        seen, entries = (
            visits.mean(axis=(1, 2)),
            (visits[..., 1:] > visits[..., :-1]).sum(axis=(1, 2)),
        )
        free = entries > 2 * _FREELY * len(thetas) * seen * (1 - seen)
        # The edge of a wide mode can be nearest to a narrow one that the chains never enter.
        free &= seen * self._rough[mode] > seen[mode] * self._rough / 3
        modes = {mode} | set(np.flatnonzero(free).tolist()) - placed
        return _Basin(mode, density, run, thetas, nearest, labelled, modes)

    def _locate(self, thetas: Array, home: int) -> tuple[Array, Array]:
        if len(self._modes) == 1:
            return np.zeros(len(thetas), int), np.ones(len(thetas), bool)
        return self._search.memberships.locate(thetas, [m.membership for m in self._modes], home)

    def _weigh(self, basin: _Basin) -> None:
        """Estimate the mass of a basin under one labelling; every basin has equally many."""

        def inside(points: Array) -> Array:
            thetas = np.array([basin.density.parameters(x) for x in points])
            nearest, labelled = self._locate(thetas, basin.home)
            return labelled & np.isin(nearest, list(basin.modes))

        draws = basin.run.draws.reshape(len(basin.thetas), -1)[basin.inside & basin.labelled]
        if len(draws) < 2 * BATCHES:
            basin.log_mass, basin.error = self._search.log_mass(self._modes[basin.home]), np.inf
        else:
            basin.log_mass, basin.error = bridge(basin.density, draws, inside, self._rng)

    def _part(self, basin: _Basin, share: float) -> Part:
        mode, n = self._launches[basin.home][0], len(basin.thetas)
        thetas, weights = put_in_order(self._likelihood, np.vstack([mode, basin.thetas]))
        weights = weights[1:] * basin.inside if basin.inside.any() else weights[1:]
        # Repeats lie side by side, where the effective sample size sees them for what they are.
        picks = spread_over(weights, n)
        statistics = {
            name: values if values.dtype == bool else values.ravel()[picks].reshape(values.shape)
            for name, values in basin.run.statistics.items()
        }
        parameters = self._likelihood.layout.unpack(thetas[np.append(0, 1 + picks)].T)
        return Part(parameters, statistics, share, basin.error)

    def _problem(self, basins: Sequence[_Basin], shares: Array, placed: set[int]) -> str:
        search, modes = self._search, self._modes
        top = max(mode.height for mode in search.modes) - TOP
        heavy = {
            modes[i] for b, s in zip(basins, shares, strict=True) if s > UNSEEN for i in b.modes
        }
        ascents = sum(m.ascents for m in search.modes if m.height > top or m in heavy)
        unseen = shares @ [sum(modes[i].finds for i in basin.modes) < 2 for basin in basins]
        left = 1 - self._rough[list(placed)].sum()
        errors = np.minimum([basin.error for basin in basins], 1e3)
        # A mode that seems light counts if its error could make it heavy.
        high = shares / (shares + (1 - shares) * np.exp(-np.minimum(2 * errors, 50)) + 1e-300)
        if ascents < ASCENTS or unseen > 2.5 * UNSEEN:
            why = (
                f"a search of {search.climbs:,} climbs found the best too seldom to be sure that "
                "there is none better"
            )
        elif left > UNSEEN:
            why = f"too many of them ({len(modes):,}) are about equally good to sample them all"
        elif len(basins) > 1 and np.max(high - shares) > 2 * _SHARE_ERROR:
            why = "the probabilities of the best could not be measured well enough"
        else:
            return ""
        names = [name for labels in summed_labels(self._likelihood)[::-1] for name in labels.names]
        return (
            f"The states of {listing(names)} fit the data in more than one way, and {why}. Another "
            "seed may give other answers. Try another number of states or tighter priors, or take "
            "more draws, which also lengthens the search."
        )


def spread_over(weights: Array, n: int) -> Array:
    """Pick ``n`` positions in rising order, each as often as its weight deserves."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, (np.arange(n) + 0.5) * totals[-1] / n)
