"""A ranking that can show itself."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from bayesbn.comparison.ranking import CRITERIA, Ranking
from bayesbn.deferred import reports
from bayesbn.display import filled, html_table
from bayesbn.files import PathLike
from bayesbn.fitting.fit import Fit
from bayesbn.fitting.refitting import Refits
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.summary import CI_PROB
from bayesbn.progress import heeds_progressbar
from bayesbn.seeds import Seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = ["elpd", "se", "elpd_diff", "dse", "p", "weight", "mcse"]


class Comparison(Ranking):
    """Fits ranked by how well they predict. `compare` makes one.

    Attributes
    ----------
    table
        The columns of `arviz.compare`, unrounded, best model first. After refits, ``mcse`` is
        the Monte Carlo error of ``elpd``.
    pointwise
        Each model's elpd in each of the first fit's rows, or in each group for ``"logo"``.
    pareto_k, influence
        Likewise Pareto k after and before repairs, for ``"loo"``; otherwise None.
    findings, cautions
        The result in words, and why it may not be reliable.
    """

    def plot(self) -> "Figure":
        """Plot each model's distance from the best, with its uncertainty."""
        from bayesbn.presentation.ranking_plots import plot_ranking

        return plot_ranking(self)

    def report(
        self,
        path: PathLike = "report.html",
        *,
        effects: Answer | Sequence[Any] | Mapping[str, Any] = (),
        title: str | None = None,
        ci_prob: float = CI_PROB,
    ) -> None:
        """Write the best model's findings, the ranking and all models' checks as one HTML file.

        Parameters
        ----------
        path
            The file to write. It holds no rows, and names no group of under 5 rows.
        effects, title, ci_prob
            As for `Fit.report`.
        """
        reports.write_report(self, path, effects=effects, title=title, ci_prob=ci_prob)

    def __repr__(self) -> str:
        shown = self.table.filter(_SHOWN).to_string(
            float_format="{:,.1f}".format, formatters={"weight": "{:.2f}".format}
        )
        return f"{shown}\n\n{filled(self.verdict)}"

    def _repr_html_(self) -> str:
        digits = dict.fromkeys(_SHOWN, 1) | {"weight": 2}
        shown = self.table.filter(_SHOWN).round(digits).astype(str)
        return html_table(f"Comparison by {CRITERIA[self.criterion]}", shown, self.verdict)


@heeds_progressbar
def compare(
    fits: Mapping[str, Fit],
    criterion: str = "loo",
    *,
    target: str | None = None,
    group: str | None = None,
    folds: int = 10,
    refit: bool = False,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Comparison:
    """Rank fits by how well they predict rows that they have not seen.

    Parameters
    ----------
    fits
        Fits by name. They must have the same observed nodes and cells, in any order of rows.
    criterion
        ``"loo"``, ``"waic"``, ``"kfold"``, or ``"logo"`` for leave-one-group-out. The last two
        refit every model.
    target
        Score this node given the rest of its row, in place of the whole row.
    group
        For ``"logo"``, the grouping column whose levels are left out, if there are several.
    folds
        The number of folds for ``"kfold"``. All models get the same ones.
    refit
        With ``"loo"``, allow ten times the usual budget to repair rows with a high Pareto k.
    executor
        Any `concurrent.futures.Executor` on which to run refits.
    random_seed
        Makes folds and refits repeat, on any executor.
    progressbar
        Whether to show the progress of repairs and refits.

    Returns
    -------
    Comparison
        The table, the verdict in words, a plot and a report.
    """
    refits = Refits(executor, random_seed, progressbar)
    return Comparison(fits, criterion, target, folds, refit, refits, group)
