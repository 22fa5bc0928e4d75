"""A fitted network."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn.arrays import Array
from bayesbn.criticism import arcs, sensitivity
from bayesbn.criticism import checks as criticism
from bayesbn.data.table import Table
from bayesbn.deferred import reports
from bayesbn.display import counted, filled, html_table
from bayesbn.engine.mixing import ess_of_mean
from bayesbn.errors import ConvergenceWarning, FileError, LimitError, ModelError
from bayesbn.files import PathLike
from bayesbn.fitting import for_arviz
from bayesbn.fitting.loo import elpd, smoothing
from bayesbn.fitting.loo import repair as loo
from bayesbn.fitting.loo.by_sequence import BySequence
from bayesbn.fitting.loo.level_values import with_levels
from bayesbn.fitting.loo.segments import BySegment, are_few, longest_lag
from bayesbn.fitting.refitting import Refits, require_repeatable, warn_of
from bayesbn.fitting.verdict import Verdict, judge
from bayesbn.inference.covariates import Covariates
from bayesbn.inference.levels.drawing import draw_missing
from bayesbn.inference.levels.scores import Chunks, row_chunks
from bayesbn.inference.rows import (
    distinct_rows,
    first_rows,
    scored_node,
    scored_rows,
)
from bayesbn.inference.sequences.scores import level_values
from bayesbn.io import fit_file as storage
from bayesbn.io.sharing import for_sharing
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression, regressions
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.arc_effects import arc_effects
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.sequences import require_written
from bayesbn.posterior.summary import CI_PROB
from bayesbn.progress import heeds_progressbar, once_slow

# The largest log-likelihood that `idata` holds: 400 MB.
_STORED_VALUES, _STORED_ROWS = 50_000_000, 1_000_000


class Fit(Draws):
    """A network's posterior. `fit` and `load` make one.

    Attributes
    ----------
    verdict
        The convergence checks, as a `Verdict`.
    settings
        How the sampler was run.
    """

    _diagnostics: xr.Dataset
    fitted = True
    arc_effects = arc_effects
    check_arcs = arcs.check_arcs
    check_nodes = criticism.check_nodes
    apply_advice = criticism.apply_advice
    prior_sensitivity = sensitivity.prior_sensitivity
    to_arviz = for_arviz.to_arviz

    def __init__(
        self,
        nodes: Sequence[Regression],
        posterior: xr.Dataset,
        sample_stats: xr.Dataset,
        rows: Table | None,
        settings: dict[str, Any],
        diagnostics: xr.Dataset,
    ) -> None:
        super().__init__(nodes, posterior, settings["seed"])
        self._sample_stats, self._rows, self.settings = sample_stats, rows, settings
        self._diagnostics = diagnostics
        diverging = sample_stats["diverging"].to_numpy()
        self.verdict: Verdict = judge(nodes, posterior, self._diagnostics, diverging)
        self._pointwise: dict[tuple[str, int | None], elpd.Pointwise] = {}
        self._repaired: dict[int | None, tuple[elpd.Pointwise, list[str]]] = {}

    @cached_property
    def rows(self) -> Table:
        """The coded rows that were fitted."""
        return self.tallied.expanded()

    @property
    def tallied(self) -> Table:
        """The same rows, in which one may stand for many that are equal."""
        if self._rows is None:
            raise ModelError(
                "This fit was saved without its rows (data=False), so it can only work on data "
                "that you pass. Comparing it needs a copy saved with them."
            )
        return self._rows

    @cached_property
    def covariates(self) -> Covariates | None:
        """The fitted rows' given values, with their gaps filled, if the fit has its rows."""
        if self._rows is None or not self.schema.given.any():
            return None
        return Covariates.of(self.schema, self._rows, self.joint, self._seed)

    @cached_property
    def _imputed(self) -> Mapping[int, Array]:
        # A tallied table has no nodes that describe a level.
        if self._rows is None or self._rows.counts is not None:
            return {}
        rows = replace(self._rows, values=self.schema.standardise(self._rows.values))
        draw = draw_missing if rows.step is None else level_values
        return draw(self.schema, self.joint, rows, np.random.default_rng(self._seed))

    @property
    def program(self) -> Program:
        """The model and the rows that were fitted."""
        return Program(self.regressions, self.rows)

    @property
    def run(self) -> tuple[xr.Dataset, xr.Dataset]:
        """The labelled draws, and the sampler's statistics."""
        return self._labelled_draws, self._sample_stats

    @property
    def repeatable(self) -> bool:
        """Whether the draws are known to come from `program`, as repairs and refits assume."""
        return self.settings.get("engine") != "from_pymc"

    @property
    def data(self) -> pd.DataFrame:
        """The fitted rows, as they were understood."""
        return self.schema.to_frame(self.rows)

    @cached_property
    def by_sequence(self) -> BySequence | None:
        """With lags, what scores whole sequences, or segments of a few, in place of rows."""
        if self.tallied.step is None:
            return None
        few = are_few(self.rows.sequence)
        return BySegment(self, longest_lag(self.schema)) if few else BySequence(self)

    @property
    def units(self) -> pd.Index:
        """The labels of what is scored: rows or, with lags, sequences or segments."""
        if self.by_sequence:
            return self.by_sequence.units
        return pd.RangeIndex(self.tallied.n_rows, name="row")

    def counted(self, target: int | None = None, tallied: bool = False) -> Array:
        """Tell which rows have anything to score: any observed cell, or else the target's."""
        if self.by_sequence:
            return self.by_sequence.counted(target)
        return scored_rows(self.schema, self.tallied if tallied else self.rows, target)

    def target_node(self, target: str | None) -> int | None:
        """Give the position of a node to be scored."""
        require_written(self.schema, [] if target is None else [self.schema.node(target)])
        return scored_node(self.schema, self.tallied, target)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ, under the user's labels and units.

        Its ``log_likelihood`` group leaves out rows with nothing observed, and is itself left
        out past 50 million numbers. With lags it is by sequence. Past a million rows, a frequency
        table's ``observed_data`` has a ``row_count`` in ``constant_data`` for each of its rows.
        """
        contents, n_units = self._contents(), np.inf
        if (rows := self._rows) is not None:
            n_units = rows.n_rows if rows.step is None else rows.sequence[-1] + 1
            contents = replace(contents, rows=self.rows) if n_units <= _STORED_ROWS else contents
        tree = storage.to_tree(contents)
        if n_units * self.joint.n_draws <= _STORED_VALUES:
            try:
                values = self.log_likelihood()
            except LimitError as error:
                warnings.warn(f"idata has no log-likelihood. {error}", stacklevel=3)
                return tree
            varies = smoothing.varies(values.to_numpy().reshape(self.joint.n_draws, -1).T)
            tree["log_likelihood"] = values[..., varies].to_dataset(name="observed")
        return tree

    @heeds_progressbar
    def loo(
        self, target: str | None = None, *, repair: bool = True, progressbar: bool = True
    ) -> Any:
        """Estimate how well each row is predicted from the others, by PSIS-LOO.

        A row with a high Pareto k is scored again by moment matching, or else by refits, within
        a budget. The result is the same every time, also after loading. With lags, the unit
        is a whole sequence in place of a row. Under 5 sequences are cut into about 50 segments,
        each predicted from all the steps before it.

        Parameters
        ----------
        target
            Score this node given the rest of its row, in place of the whole row.
        repair
            Pass False for plain PSIS, as `arviz.loo` gives it.
        progressbar
            Whether to show progress.

        Returns
        -------
        arviz.ELPDData
            Pointwise, in input order. A row with nothing to score counts 0, with Pareto k 0.
            ``influence_pareto_k`` holds each row's k before any repair.

        Warns
        -----
        AccuracyWarning
            If some rows could not be repaired.
        """
        node, n_draws = self.target_node(target), self.joint.n_draws
        if repair:
            rows, problems = self.repaired_loo(node, Refits(progressbar=progressbar))
            warn_of(problems, elpd.unrepaired(rows, n_draws, self.units))
        else:
            rows = self.pointwise("loo", node, progressbar)
        return elpd.to_arviz("loo", rows, self.counted(node, tallied=True), n_draws, self.units)

    @heeds_progressbar
    def waic(self, target: str | None = None, *, progressbar: bool = True) -> Any:
        """Compute WAIC on the scale of elpd, where higher is better.

        Parameters
        ----------
        target, progressbar
            As for `loo`.

        Returns
        -------
        arviz.ELPDData
            Pointwise, in input order.
        """
        node = self.target_node(target)
        rows = self.pointwise("waic", node, progressbar)
        return elpd.to_arviz(
            "waic", rows, self.counted(node, tallied=True), self.joint.n_draws, self.units
        )

    def repaired_loo(self, target: int | None, refits: Refits) -> tuple[elpd.Pointwise, list[str]]:
        """Give each `tallied` row's LOO after repairs, and what went wrong in any refit."""
        if self.by_sequence:
            return self.by_sequence.repaired_loo(target, refits)
        if refits.effort == 1 and not self.repeatable:
            return self.pointwise("loo", target, refits.progressbar), []
        require_repeatable(self)
        first, which = first_rows(self.tallied)
        refits, found = refits.seeded(self), self._repaired if refits.usual else {}
        if target not in found:
            with one_blas_thread():
                raw = self._of_rows("loo", target, refits.progressbar)
                rows, problems = loo.repair(self, first, raw, target, refits)
            rows = replace(rows.take(which), counts=self.tallied.counts)
            if target is None:
                rows = with_levels(self, rows, "loo", refits.most_matches)
            found[target] = rows, problems
        rows, problems = found[target]
        # A copy, so that what callers do to it does not change the next answer.
        return rows.take(np.arange(len(which))), problems

    @heeds_progressbar
    def pointwise(
        self, criterion: str, target: int | None = None, progressbar: bool = False
    ) -> elpd.Pointwise:
        """Give each `tallied` row's ``"waic"``, or its ``"loo"`` without repairs."""
        if self.by_sequence:
            return self.by_sequence.pointwise(criterion, target)
        rows = self._of_rows(criterion, target, progressbar).take(first_rows(self.tallied)[1])
        rows = replace(rows, counts=self.tallied.counts)
        return with_levels(self, rows, criterion) if target is None else rows

    def _of_rows(self, criterion: str, target: int | None, progressbar: bool) -> elpd.Pointwise:
        """Score the distinct rows, given their levels' values."""
        if (criterion, target) not in self._pointwise:
            table, which = distinct_rows(self.tallied)
            chunks = row_chunks(self.schema, self.joint, table, np.bincount(which), target)
            if progressbar:
                chunks = _with_progress(chunks, len(table))
            with one_blas_thread():
                if criterion == "loo":
                    result = elpd.psis(chunks, len(table), self.relative_ess)
                else:
                    result = elpd.waic(chunks, len(table))
            self._pointwise[criterion, target] = result
        return self._pointwise[criterion, target]

    @cached_property
    def relative_ess(self) -> float:
        """The parameters' mean effective sample size per draw, as `arviz.loo` takes it."""
        if self._chains == 1:
            return 1.0
        variables = (variable.to_numpy() for variable in self._labelled_draws.values())
        return float(np.hstack([*map(ess_of_mean, variables)]).mean()) / self.joint.n_draws

    def save(self, path: PathLike, *, data: bool = True) -> None:
        """Write the fit to one NetCDF file. A failure leaves any earlier file as it was.

        Parameters
        ----------
        path
            The file to write.
        data
            Whether to include the fitted rows, which LOO and comparisons need. Pass False for
            a file to share, which also leaves out every group of under 5 rows.
        """
        storage.write(path, self._contents() if data else for_sharing(self._contents()))

    def report(
        self,
        path: PathLike = "report.html",
        *,
        effects: Answer | Sequence[Any] | Mapping[str, Any] = (),
        title: str | None = None,
        ci_prob: float = CI_PROB,
    ) -> None:
        """Write what was found, the checks and a methods paragraph as one HTML file.

        Parameters
        ----------
        path
            The file to write. It holds no rows, and names no group of under 5 rows.
        effects
            Answers to open with, from `effect`, `mediation` or `query`. A dictionary gives each
            a heading.
        title
            The report's heading.
        ci_prob
            The probability inside the intervals.
        """
        reports.write_fit_report(self, path, effects=effects, title=title, ci_prob=ci_prob)

    def _contents(self) -> storage.Contents:
        return storage.Contents(
            self.schema,
            self._labelled_draws,
            self._sample_stats,
            self._rows,
            self.settings,
            self._diagnostics,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_contents, (self._contents(),)

    def _heading(self) -> str:
        rows = (
            "" if self._rows is None else f" to {self._rows.tally[self._rows.passed].sum():,} rows"
        )
        if self._rows is not None and self._rows.step is not None:
            count = int(self._rows.sequence[-1]) + 1
            rows += f" of {count:,} sequence{'s' * (count > 1)}"
        several, counts = len(self.schema.groupings) > 1, []
        for own in self.schema.groupings:
            withheld = f" (and {own.withheld[0]:,} too small to share)" * bool(own.withheld[0])
            counts.append(f"{len(own):,} groups{f' of {own.column}' * several}{withheld}")
        groups = f" in {' and '.join(counts)}" * bool(counts)
        draws = f"{self._chains} chains of {self.joint.n_draws // self._chains:,} draws"
        return f"Fit of {counted(len(self.schema.written), 'node')}{rows}{groups}, with {draws}"

    def __repr__(self) -> str:
        return filled(f"{self._heading()}.", self.verdict.text, *self._notes)

    def _repr_html_(self) -> str:
        notes = "\n".join([self.verdict.text, *self._notes])
        return html_table(self._heading(), self.summary(), notes, most=60)


def _with_progress(chunks: Chunks, n_rows: int) -> Chunks:
    sizes = list[int]()
    for chunk in once_slow(chunks, "Scoring rows", lambda _: sum(sizes) / n_rows):
        sizes.append(len(chunk[0]))
        yield chunk


def _from_contents(c: storage.Contents) -> Fit:
    return Fit(
        regressions(c.schema), c.posterior, c.sample_stats, c.rows, c.settings, c.diagnostics
    )


def load(path: PathLike) -> Fit:
    """Open a fit that `Fit.save` wrote. No code in the file is run, and no model is compiled.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    Fit
        It gives the same answers as the fit that was saved.
    """
    contents = storage.read(path)
    try:
        fit = _from_contents(contents)
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise FileError(
            f"{path} is damaged: its draws do not match its network ({error})."
        ) from None
    if not fit.verdict.ok:
        warnings.warn(fit.verdict.text, ConvergenceWarning, stacklevel=2)
    return fit
