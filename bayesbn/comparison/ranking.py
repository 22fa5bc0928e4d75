"""Ranking fits by a predictive score, and saying what the ranking is worth."""

import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from bayesbn.arrays import Array
from bayesbn.comparison import refits as refitting
from bayesbn.comparison import sequences
from bayesbn.comparison.alignment import align, align_tallies
from bayesbn.comparison.breakdown import loo_by_node
from bayesbn.comparison.tallies import FEW_ROWS, SMALL_DIFFERENCE, with_counts
from bayesbn.data.source import Data
from bayesbn.display import Estimates
from bayesbn.errors import ModelError, require_choice
from bayesbn.fitting.fit import Fit
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.refitting import THOROUGH, Refits
from bayesbn.posterior.answer import Answer, with_index
from bayesbn.posterior.evidence import Settings, read_targets, state_index
from bayesbn.seeds import Seed, make_rng
from bayesbn.spec.labels import Lookup

CRITERIA = {"loo": "LOO", "waic": "WAIC", "kfold": "K-fold", "logo": "leave-one-group-out"}


def distinguishable(difference: float, error: float) -> bool:
    """Tell whether a difference in elpd is both large enough to matter and beyond its noise."""
    return abs(difference) >= max(SMALL_DIFFERENCE, 2 * error)


def check_criterion(criterion: str, refit: bool, group: str | None = None) -> None:
    """Refuse a criterion that is unknown, or that has no use for an option."""
    require_choice("criterion", criterion, tuple(CRITERIA))
    if refit and criterion != "loo":
        raise ModelError("Refitting mends LOO's high Pareto k, so it needs the criterion 'loo'.")
    if group is not None and criterion != "logo":
        raise ModelError("group names the column to leave out, so it needs the criterion 'logo'.")


class Ranking:
    """Fits of the same cells, ranked by how well they predict.

    `compare` describes the arguments, and `Comparison` the attributes.
    """

    def __init__(
        self,
        fits: Mapping[str, Fit],
        criterion: str = "loo",
        target: str | None = None,
        folds: int = 10,
        refit: bool = False,
        refits: Refits | None = None,
        group: str | None = None,
    ) -> None:
        check_criterion(criterion, refit, group)
        if not (
            isinstance(fits, Mapping) and fits and all(isinstance(f, Fit) for f in fits.values())
        ):
            raise ModelError("Pass the fits by name, as in compare({'main': fit, 'full': other}).")
        self.fits, self.criterion, self.target = dict(fits), criterion, target
        self._column = group
        self._sequences = sequences.by_sequences(fits)
        self._scored: dict[str, refitting.Scored] = {**fits, **self._sequences}
        first_name, first = next(iter(self._scored.items()))
        index = self._units = first.units
        tallies = align_tallies(fits) if criterion in ("loo", "waic") else None
        self._tallied = tallies is not None
        if self._sequences:
            self._positions = dict.fromkeys(fits, np.arange(len(index)))
        else:
            self._positions = tallies or align(fits)
        node = fits[first_name].target_node(target)
        counted = fits[first_name].counted(node, tallied=True) if tallies else first.counted(node)
        self.cautions = [
            f"{name!r}: {fit.verdict.text}" for name, fit in fits.items() if not fit.verdict.ok
        ]
        self._refits, self._errors = refits or Refits(), dict[str, float]()
        scores = dict(self._scores(folds, refit))
        self._loo = scores if criterion == "loo" and target is None else None
        if criterion == "logo":
            fold, index = self._grouping()
            scores = {name: refitting.by_group(rows, fold) for name, rows in scores.items()}
            counted = np.ones(len(index), bool)
        self.scores, self.units = scores, index
        self.table = self._rank({name: rows.take(counted) for name, rows in scores.items()})
        if self._errors:
            self.table["mcse"] = pd.Series(self._errors)
        self.cautions += self._doubts(scores, int(scores[first_name].total(counted)))
        self.findings = list(self._findings())

    @cached_property
    def pointwise(self) -> pd.DataFrame:
        """Each model's elpd in each row."""
        return self._by_row("elpd")

    @cached_property
    def pareto_k(self) -> pd.DataFrame | None:
        """For LOO, each model's Pareto k in each row."""
        return self._by_row("pareto_k") if self.criterion == "loo" else None

    @cached_property
    def influence(self) -> pd.DataFrame | None:
        """The same before repairs."""
        return self._by_row("raw_k") if self.criterion == "loo" else None

    def _by_row(self, field: str) -> pd.DataFrame:
        columns = {n: getattr(rows, field).repeat(rows.tally) for n, rows in self.scores.items()}
        return pd.DataFrame(columns, self.units)

    def _as_paired(self, rows: elpd.Pointwise) -> elpd.Pointwise:
        return rows if self._tallied else rows.expanded()

    def _grouping(self) -> tuple[Array, pd.Index]:
        """Give each row's group, which a fit without groups borrows from the others."""
        groupings = refitting.left_out((fit.schema for fit in self.fits.values()), self._column)
        found = []
        for (name, fit), grouping in zip(self.fits.items(), groupings, strict=True):
            if grouping is not None:
                refitting.check_new_groups(fit.schema, grouping)
                fold, index = refitting.levels_with_rows(self._scored[name], grouping)
                found.append((fold[self._positions[name]], index))
        if any((pd.factorize(own)[0] != pd.factorize(found[0][0])[0]).any() for own, _ in found):
            raise ModelError("Leave-one-group-out needs all fits to have the same groups.")
        return found[0]

    def _scores(self, folds: int, refit: bool) -> Iterator[tuple[str, elpd.Pointwise]]:
        rng, fold = make_rng(self._refits.random_seed), None
        refits = replace(self._refits, random_seed=rng, effort=THOROUGH if refit else 1)
        if self.criterion == "logo":
            fold = self._grouping()[0]
        elif self.criterion == "kfold":
            each = (refitting.strata_of(own)[self._positions[n]] for n, own in self._scored.items())
            fold = refitting.assign_folds(max(each, key=np.max), folds, rng, self._units.name)
        for name, fit in self._scored.items():
            target, positions = self.fits[name].target_node(self.target), self._positions[name]
            if fold is not None:
                own = fold[np.argsort(positions)]
                found = refitting.cross_validate(fit, own, target, refits)
                rows, problems = found.rows, found.failed + found.unreached
                self._errors[name] = found.error
            elif self.criterion == "loo":
                rows, problems = fit.repaired_loo(target, refits)
            elif isinstance(fit, Fit):
                rows, problems = fit.pointwise(self.criterion, target, refits.progressbar), []
            else:
                rows, problems = fit.pointwise(self.criterion, target), []
            self.cautions += [f"{name!r}: {problem}" for problem in problems]
            yield name, self._as_paired(rows).take(positions)

    def _rank(self, scores: Mapping[str, elpd.Pointwise]) -> pd.DataFrame:
        import arviz_stats

        best, results = np.max([rows.elpd for rows in scores.values()], axis=0), {}
        for name, rows in scores.items():
            n_draws = self.fits[name].joint.n_draws
            once = replace(rows, counts=None)
            result = elpd.to_arviz(self.criterion, once, np.ones(len(best), bool), n_draws)
            # ArviZ's stacking exponentiates these. A shift common to a row changes no weight
            # or difference, and keeps it from underflowing.
            result.elpd_i = result.elpd_i - best
            results[name] = result
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", UserWarning)
            table = arviz_stats.compare(results, round_to="none")
        if self._tallied:
            return with_counts(table, scores, {n: own.good_k for n, own in results.items()})
        # ArviZ takes rows as independent, but those of a level share one score of its values.
        for name in table.index[1:] if scores[table.index[0]].of_levels is not None else ():
            error = scores[name].minus(scores[table.index[0]]).standard_error(ddof=0)
            gap = table.loc[name, "elpd_diff"]
            table.loc[name, ["dse", "p_worse"]] = error, ndtr(-gap / error) if error else np.nan
        return table

    def _doubts(self, scores: Mapping[str, elpd.Pointwise], n_units: int) -> Iterator[str]:
        units = "groups" if self.criterion == "logo" else f"{self._units.name}s"
        for name, rows in scores.items():
            for text in elpd.unrepaired(rows, self.fits[name].joint.n_draws, self._units):
                yield f"{name!r}: {text}"
            if self.criterion == "waic" and (
                count := rows.tally @ (rows.p > elpd.MOST_WAIC_VARIANCE)
            ):
                yield (
                    f"{name!r}: the log-likelihood of {count:,} of {n_units:,} {units} has a "
                    f"variance above {elpd.MOST_WAIC_VARIANCE}, so WAIC is unreliable. Use LOO."
                )
        for name in self.table.index[1:] if self._errors else ():
            noise = np.hypot(self._errors[name], self._errors[self.best])
            gap, error = self.table.loc[name, ["elpd_diff", "dse"]].abs()
            if distinguishable(gap + 2 * noise, error) != distinguishable(
                max(gap - 2 * noise, 0), error
            ):
                yield (
                    f"The gap to {name!r} has a Monte Carlo error of {noise:.1f}, which could "
                    "change whether it is told apart. Fit with more draws."
                )
        if n_units < FEW_ROWS and len(scores) > 1:
            yield f"With only {n_units} {units}, the standard errors are rough and often too small."

    def _findings(self) -> Iterator[str]:
        best, *others = self.table.index
        what = "" if self.target is None else f" {self.target!r}"
        if not others:
            yield f"{best!r} is the only model."
            return
        close = [n for n in others if not distinguishable(*self.table.loc[n, ["elpd_diff", "dse"]])]
        verb = (
            "scores highest" + (f" on{what}" if what else "") if close else f"predicts{what} best"
        )
        yield f"By {CRITERIA[self.criterion]}, {best!r} {verb}."
        for name in others:
            gap, error = -self.table.loc[name, "elpd_diff"], self.table.loc[name, "dse"]
            size = f"{gap:,.1f} in elpd (standard error {error:,.1f})"
            if name in close:
                why = "within noise" if gap < 2 * error else "too small to matter"
                yield f"{name!r} cannot be told apart from it: a gap of {size} is {why}."
            else:
                yield f"{name!r} is worse by {size}."

    @property
    def best(self) -> str:
        """The name of the model with the highest score."""
        return self.table.index[0]

    @property
    def verdict(self) -> str:
        """The findings and the cautions, one to a line."""
        return "\n".join([*self.findings, *(f"Caution: {text}" for text in self.cautions)])

    @cached_property
    def by_node(self) -> pd.DataFrame:
        """Where the models differ: each node's share of each model's whole-row LOO.

        A node's share is its score given the observed nodes before it, in the best model's
        order, and with lags given all earlier steps. Indexed by node and model, with ``elpd``, and
        ``elpd_diff`` and its standard error ``dse`` against the best model.
        """
        schema = self.fits[self.best].schema
        variables = (schema.variables[node] for node in schema.order if node in schema.written)
        order = [v.name for v in variables if not (v.latent or v.given)]
        shares = np.stack([self._shares(name, order) for name in self.table.index], axis=-1)
        gaps = shares - shares[..., :1]
        tally = self.scores[self.best].tally if self._tallied else np.ones(len(gaps))
        total = partial(np.tensordot, tally, axes=1)
        columns = {
            "elpd": total(shares),
            "elpd_diff": total(gaps),
            "dse": np.sqrt(total((gaps - total(gaps) / tally.sum()) ** 2)),
        }
        for place, name in enumerate(() if self._sequences else order):
            if column := schema.variables[schema.node(name)].level:
                level = schema.levels(self.fits[self.best].rows.group, column)
                sums = pd.DataFrame(gaps[:, place]).groupby(level[self._positions[self.best]]).sum()
                columns["dse"][place] = np.sqrt(len(sums) * sums.var(ddof=0))
        index = pd.MultiIndex.from_product([order, self.table.index], names=["node", "model"])
        return Estimates({name: values.ravel() for name, values in columns.items()}, index)

    def _shares(self, name: str, order: list[str]) -> Array:
        if self._sequences:
            return sequences.by_node(self._sequences[name], order, self._whole_rows(name))
        return loo_by_node(self.fits[name], order, self._whole_rows(name))[self._positions[name]]

    def _whole_rows(self, name: str) -> elpd.Pointwise:
        """Give a model's LOO of whole rows, in its own order."""
        if self._loo is None:
            return self._as_paired(self._scored[name].repaired_loo(None, self._refits)[0])
        return self._loo[name].take(np.argsort(self._positions[name]))

    @property
    def _weights(self) -> pd.Series:
        weights = self.table["weight"][self.table["weight"] > 1e-6]
        return weights / weights.sum()

    def predict(
        self, data: Data, target: str | Sequence[str], *, group: Any = None
    ) -> pd.DataFrame:
        """Average the fits' predictions by their stacking weights.

        Parameters
        ----------
        data, target, group
            As for `Model.predict`. The weights suit the target best if it was also the
            comparison's.

        Returns
        -------
        pandas.DataFrame
            Each state's probability, or a continuous target's ``mean``.
        """
        parts = []
        for name, weight in self._weights.items():
            fit = self.fits[name]
            part: pd.DataFrame = fit.predict(data, target, group=self._own(fit, group))
            states = self._states(fit, target)
            parts.append(
                weight * (part[["mean"]] if states is None else part.set_axis(states, axis=1))
            )
        columns = reduce(lambda a, b: a.union(b, sort=False), (part.columns for part in parts))
        total = sum(part.reindex(columns=columns, fill_value=0).to_numpy() for part in parts)
        return pd.DataFrame(total, parts[0].index, columns)

    def _own(self, fit: Fit, group: Any) -> Any:
        """Give a ``group`` argument without the columns that only other fits have."""
        if not isinstance(group, Mapping):
            return group if fit.network.groups else None
        others = {c for own in self.fits.values() for c in own.network.groups} - {
            *fit.network.groups
        }
        return {column: own for column, own in group.items() if column not in others} or None

    def _states(self, fit: Fit, target: str | Sequence[str]) -> pd.Index | None:
        """Give a fit's states of a target, spelt as the best model spells them."""
        nodes, best = read_targets(fit.schema, target), self.fits[self.best].schema
        variables = list(fit.schema.variables)
        for node in nodes:
            own = variables[node]
            if own.latent:
                raise ModelError(f"{own.name!r} is latent, so its states differ between models.")
            theirs = best.variables[best.node(own.name)].states
            codes = map(Lookup(theirs).find, own.states)
            spelt = (s if c is None else theirs[c] for s, c in zip(own.states, codes, strict=True))
            variables[node] = replace(own, states=tuple(spelt))
        schema = replace(fit.schema, variables=tuple(variables))
        return state_index(schema, nodes) if variables[nodes[0]].discrete else None

    def query(
        self,
        target: str | Sequence[str],
        evidence: Settings = None,
        do: Settings = None,
        group: Any = None,
        *,
        random_seed: Seed = 0,
    ) -> Answer:
        """Answer a query with draws taken from the fits in proportion to their stacking weights.

        Parameters
        ----------
        target, evidence, do, group
            As for `Model.query`.
        random_seed
            Chooses the draws. Answers with the same seed pair up.
        """
        rng, weights = make_rng(random_seed), self._weights
        n_draws = min(self.fits[name].joint.n_draws for name in weights.index)
        counts = np.diff(np.rint(n_draws * np.append(0, weights.cumsum())).astype(int))
        answers, taken = [], []
        for name, count in zip(weights.index, counts, strict=True):
            fit = self.fits[name]
            answers.append(fit.query(target, evidence, do, self._own(fit, group)))
            draws = answers[-1].draws
            if (states := self._states(fit, target)) is not None:
                draws = draws.drop_vars(set(draws.xindexes.get_all_coords("state")))
                draws = with_index(draws, "state", states)
            chain, draw = np.divmod(
                rng.choice(fit.joint.n_draws, count, replace=False), draws.sizes["draw"]
            )
            picks = {"chain": xr.Variable("pick", chain), "draw": xr.Variable("pick", draw)}
            taken.append(draws.drop_vars(["chain", "draw"]).isel(picks))
        draws = xr.concat(taken, "pick", join="outer", fill_value=0.0).rename(pick="draw")
        draws = draws.assign_coords(draw=np.arange(n_draws)).expand_dims(chain=[0])
        source = hash((tuple(answer.source for answer in answers), tuple(counts), rng.random()))
        error, groups = max(own.error for own in answers), [own.groups for own in answers]
        notes = tuple(dict.fromkeys(note for own in answers for note in own.notes))
        return Answer(
            draws, answers[0].label, error, source, notes, groups=reduce(operator.or_, groups)
        )
