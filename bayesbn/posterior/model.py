"""A network with values for its parameters, and the questions that it answers."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesbn import limits
from bayesbn.arrays import Array, log_mean
from bayesbn.data.encode import encode
from bayesbn.data.sequences import sequence_labels
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.deferred import widgets
from bayesbn.display import counted
from bayesbn.errors import AccuracyWarning, LimitError, ModelError
from bayesbn.inference import new_rows
from bayesbn.inference import rows as row_likelihood
from bayesbn.inference.levels.values import fitted_values, needs_groups, of_levels, with_known
from bayesbn.inference.sequences import scores as sequences
from bayesbn.posterior.effects import Effects
from bayesbn.posterior.evidence import Settings
from bayesbn.posterior.forecasts import Forecasts
from bayesbn.posterior.summary import CI_PROB
from bayesbn.posterior.tables import Tables

# Only the rows that score worst are looked at draw by draw, and only if there are many draws.
_WORST_ROWS, _MANY_DRAWS = 20, 100
# A change in the deviance per row that is too small to warn of.
_SLIGHT = 0.01


def _warn_of_single_draws(log_likelihood: Array, n_rows: int, unit: str) -> None:
    """Warn if the deviance depends on single draws of a (unit, draw) log-likelihood."""
    if log_likelihood.shape[1] < _MANY_DRAWS:
        return
    ordered = np.sort(log_likelihood[np.isfinite(log_likelihood).all(axis=1)], axis=1)
    drops = log_mean(ordered) - log_mean(ordered[:, :-1])
    # Such a unit's best draw outweighs all its others together.
    drops = drops[drops > np.log(2)]
    if (change := 2 * drops.sum() / n_rows) > _SLIGHT:
        warnings.warn(
            f"This deviance may change with the seed, and is probably too high. For "
            f"{counted(len(drops), unit)}, one draw gives most of the predictive density, and "
            f"without it the deviance would rise by {change:.2g}. Look for values far from the "
            "fitted data, or take more draws.",
            AccuracyWarning,
            stacklevel=3,
        )


class Model(Forecasts, Effects, Tables):
    """A network with draws of its parameters. Known parameters are one chain of one draw.

    `read_network` and `known` return one; `Fit` and what `prior` returns are kinds of it.
    """

    def log_likelihood(self, data: Data | None = None) -> xr.DataArray:
        """Compute log P(observed cells | given cells, group) by row and draw, in the data's units.

        The rows of a level share equally the score of any node that describes it, so that all rows
        add up to the log-likelihood of the table.

        Parameters
        ----------
        data
            Rows with a column for each observed node. By default, the fitted rows.

        Returns
        -------
        xarray.DataArray
            Dimensions ``(chain, draw, row)``, with rows in the order given. With lags, the last is
            ``sequence``, in the order of their labels.
        """
        model = self._reaching(data)
        table = self.rows if data is None else model._encode(data)
        if table.step is not None:
            values = sequences.log_likelihood(
                model.schema, model.joint, with_known(model.schema, table)
            )
            labels = sequence_labels(model.schema, table)
            return self._labelled(values, sequence=labels).rename("log_likelihood")
        if len(table) * self.joint.n_draws > limits.DRAW_VALUES:
            raise LimitError(
                f"The log-likelihood of {len(table):,} rows under {self.joint.n_draws:,} draws is "
                f"more than {limits.DRAW_VALUES:,} numbers. Pass the rows in parts; loo() and "
                "waic() do so by themselves."
            )
        values = new_rows.log_likelihood(model.schema, model.joint, table, self._donors(table))
        return self._labelled(values, row=np.arange(len(table))).rename("log_likelihood")

    def deviance(self, data: Data, target: str | None = None) -> float:
        """Compute the held-out deviance per row: -2 times the mean log predictive density.

        Rows with nothing to score are left out of the mean. A node that describes a level is
        scored only in levels where the fit had not seen it, and once in each. With lags, whole
        sequences are predicted, and their total is shared among their rows.

        Parameters
        ----------
        data
            Rows that were not fitted.
        target
            Score this node given the rest of its row, in place of the whole row.

        Warns
        -----
        AccuracyWarning
            If a row is so unlike the fitted ones that a single draw decides its score.
        """
        model = self._reaching(data)
        schema, table, fitted = model.schema, model._encode(data), None
        node = row_likelihood.scored_node(schema, table, target)
        if table.step is not None:
            whole = sequences.log_likelihood(schema, model.joint, with_known(schema, table), node)
            n_rows = row_likelihood.scored_rows(schema, table, node).sum()
            _warn_of_single_draws(whole, n_rows, "sequence")
            return -2 * float(log_mean(whole).sum() / n_rows)
        with suppress(ModelError):
            levels = [self.schema.levels(self.tallied.group, c) for c in self.network.groups]
            fitted = replace(self.tallied, group=schema.combine(levels) + 0 * self.tallied.group)
        scores = new_rows.log_predictive(
            schema, model.joint, table, node, self._donors(table), fitted
        )
        # A level's value that was fitted is no prediction.
        new = np.where(np.isnan(fitted_values(schema, table.group)), table.values, np.nan)
        table = replace(table, values=new)
        row_likelihood.scored_node(schema, table, target)
        scored = np.arange(len(table))[row_likelihood.scored_rows(schema, table, node)]
        if self.joint.n_draws >= _MANY_DRAWS and not of_levels(schema).any():
            worst = table.take(scored[np.argsort(scores[scored])[:_WORST_ROWS]])
            score = partial(new_rows.log_likelihood, schema, model.joint)
            by_draw = score(worst, self._donors(table))
            if node is not None:
                by_draw -= score(row_likelihood.without(worst, node), self._donors(table))
            _warn_of_single_draws(by_draw, len(scored), "row")
        return -2 * float(scores[scored].mean())

    def explore(
        self,
        evidence: Settings = None,
        do: Settings = None,
        group: Any = None,
        *,
        draws: int = 500,
        ci_prob: float = CI_PROB,
    ) -> Any:
        """Show the graph with its beliefs in a Jupyter notebook, to click or type evidence into.

        Parameters
        ----------
        evidence, do, group
            Where to start, as for `query`.
        draws
            About how many of the draws to answer with. More are steadier and slower.
        ci_prob
            The probability inside the intervals.

        Returns
        -------
        anywidget.AnyWidget
            Its ``arguments`` are the ``evidence``, ``do`` and ``group`` on show, as in
            ``fit.query("y", **view.arguments)``.
        """
        return widgets.Explorer(self, evidence, do, group, draws, ci_prob)

    def _encode(self, data: Data) -> Table:
        return encode(self.schema, data, needs_groups(self.schema, self.joint.structure))

    def __repr__(self) -> str:
        return f"Known parameters for a {self.network!r}".replace("Network of", "network of", 1)
