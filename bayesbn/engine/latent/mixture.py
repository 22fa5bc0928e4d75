"""Joining the runs of a latent model's basins, and of its unpooled groups, into one posterior."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesbn.arrays import Array, evenly, members_of
from bayesbn.data.grouping import Grouping
from bayesbn.engine.latent.labelling import name_group
from bayesbn.engine.latent.labels import mean_length, unpooled_by
from bayesbn.engine.latent.relabel import Runs, relabel_together
from bayesbn.engine.latent.weighing import Modes, Part, Sampler, spread_over
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.mixing import diagnose
from bayesbn.engine.modes import latent_nodes
from bayesbn.model.labelled import part_key, to_dataset
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression, regressions
from bayesbn.model.signs import orient
from bayesbn.progress import Advance

# The posterior, the sampler's (chain, draw) statistics, and the diagnostics.
type Sample = tuple[xr.Dataset, dict[str, Array], xr.Dataset]

_CLIMBS_A_DRAW, _FEWEST_CLIMBS = 0.5, 100


class Mixture:
    """A network with latent nodes, ready to be sampled.

    Groups that share no parameter are searched and sampled one by one, since the modes of the
    whole would be every combination of theirs.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        guides: Sequence[Likelihood | None],
        n_draws: int,
        rng: np.random.Generator,
        cores: int,
        advance: Advance,
    ) -> None:
        program, self._rng, self._cores = likelihood.program, rng, cores
        self._advance, budget = advance, max(_FEWEST_CLIMBS, int(_CLIMBS_A_DRAW * n_draws))
        pieces, self._length = [likelihood], mean_length(likelihood)
        self._first = latent_nodes(likelihood)[0]
        if list(guides) == [None] and _separable(likelihood):
            units = members_of(self._first.unit(program.table.group))
            pieces = [_one_group(program, self._first.groups[0], rows) for rows in units]
        self._pieces = [
            (own.layout.nodes, Modes(own, guides, budget, rng, cores, advance)) for own in pieces
        ]

    def sample(self, sampler: Sampler) -> Sample:
        """Give draws in which each basin has its share. The diagnostics say what is unsettled."""
        parts, problems = zip(*(modes.sample(sampler) for _, modes in self._pieces), strict=True)
        self._advance("Checking")
        # The profile of a state in a continuous latent child depends on that one's sign.
        for (nodes, _), own in zip(self._pieces, parts, strict=True):
            for part in own:
                orient(nodes, part.parameters)
        relabel_together(
            [
                Runs(nodes, [part.parameters for part in own], [part.share for part in own])
                for (nodes, _), own in zip(self._pieces, parts, strict=True)
            ],
            self._length,
        )
        samples = [self._mix(n, own) for (n, _), own in zip(self._pieces, parts, strict=True)]
        posterior, statistics, diagnostics = (
            _join(samples, self._first) if samples[1:] else samples[0]
        )
        attributes: dict[str, object] = {"modes": max(map(len, parts))}
        for group, problem in enumerate(problems):
            if problem:
                where = f" This is so in {name_group(self._first, group)}." if parts[1:] else ""
                attributes.setdefault("unsettled", problem + where)
        return posterior, statistics, diagnostics.assign_attrs(attributes)

    def _mix(self, nodes: Sequence[Regression], parts: Sequence[Part]) -> Sample:
        shape, runs = parts[0].statistics["diverging"].shape, []
        for part in parts:
            draws = [p.draws(slice(1, None)) for p in part.parameters]
            runs.append(to_dataset(nodes, draws, shape[0]))
        if len(parts) == 1:
            return runs[0], parts[0].statistics, diagnose(runs[0], self._cores)
        n, shares = shape[0] * shape[1], np.array([part.share for part in parts])
        source, picks = self._rng.permutation(spread_over(shares, n)), np.zeros(n, int)
        for index in range(len(parts)):
            picks[source == index] = index * n + evenly(n, int(np.sum(source == index)))

        def take(arrays: Sequence[Array]) -> Array:
            stack = np.concatenate(arrays)
            return stack.reshape(-1, *stack.shape[2:])[picks].reshape(arrays[0].shape)

        posterior = runs[0].copy(
            data={v: take([run[v].to_numpy() for run in runs]) for v in runs[0]}
        )
        statistics = {s: take([part.statistics[s] for part in parts]) for s in parts[0].statistics}
        return posterior, statistics, self._diagnose(posterior, runs, parts)

    def _diagnose(
        self, posterior: xr.Dataset, runs: Sequence[xr.Dataset], parts: Sequence[Part]
    ) -> xr.Dataset:
        """Judge mixed draws by their runs: shuffled into every chain, they would always agree."""
        diagnostics, each = (
            diagnose(posterior, self._cores),
            [diagnose(r, self._cores) for r in runs],
        )
        shares = np.array([part.share for part in parts])
        errors = shares * np.minimum([part.error for part in parts], 10)
        for name, draws in posterior.items():
            found, values = diagnostics[name].to_numpy(), draws.to_numpy()
            own = np.stack([checks[name].to_numpy() for checks in each], axis=-1)
            means = np.stack([run[name].to_numpy().mean(axis=(0, 1)) for run in runs], axis=-1)
            spread = np.maximum(values.var(axis=(0, 1)), 1e-300)
            # The error in the shares moves a mean as far as the basins differ in it.
            from_shares = (means - (means @ shares)[..., None]) ** 2 @ errors**2 / spread
            found[:2] = np.minimum(found[:2], 1 / (1 / own[:2] @ shares**2 + from_shares))
            found[2] = own[2] @ shares
        return diagnostics


def _separable(likelihood: Likelihood) -> bool:
    """Tell whether groups share no parameter, and each has rows for every latent node."""
    cases, latents = likelihood.cases, latent_nodes(likelihood)
    column = unpooled_by([node for node in likelihood.layout.nodes if node.n_predictors])
    if column is not None and cases.step is not None:
        moves = np.diff(likelihood.program.schema.levels(cases.group, column)) != 0
        column = None if (moves & (cases.step[1:] > 0)).any() else column
    return column is not None and all(
        1 < len(np.unique(own.unit(cases.group[cases.hidden[:, own.node]]))) == own.n_units
        for own in latents
    )


def _one_group(program: Program, column: str, members: Array) -> Likelihood:
    schema, rows = program.schema, program.table.take(members)
    levels = {name: schema.levels(rows.group, name) for name in schema.network.groups}
    label = schema.grouping(column).labels[levels[column][0]]
    one, levels[column] = Grouping(column, (label,), (rows.n_rows,)), 0 * rows.group
    groupings = tuple(one if own.column == column else own for own in schema.groupings)
    schema = replace(schema, groupings=groupings)
    rows = replace(rows, group=schema.combine(list(levels.values())))
    return Likelihood(replace(program, nodes=regressions(schema), table=rows))


def _join(samples: Sequence[Sample], unpooled: Regression) -> Sample:
    """Put the groups' samples side by side."""
    posteriors, statistics, diagnostics = zip(*samples, strict=True)
    joined = {}
    for name in statistics[0]:
        stack = np.array([own[name] for own in statistics])
        if name in ("lp", "energy", "n_steps"):
            joined[name] = stack.sum(axis=0)
        else:
            joined[name] = stack.mean(axis=0) if stack.dtype == float else stack.max(axis=0)
    dim = part_key(unpooled, "group", unpooled.groups[0])
    return xr.concat(posteriors, dim), joined, xr.concat(diagnostics, dim)
