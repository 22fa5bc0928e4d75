"""A network with values for its parameters, and the questions that it answers."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesbn import limits
from bayesbn.arrays import log_mean
from bayesbn.data.encode import encode
from bayesbn.data.sequences import sequence_labels
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.errors import LimitError, ModelError
from bayesbn.inference import new_rows
from bayesbn.inference import rows as row_likelihood
from bayesbn.inference.levels.values import fitted_values, needs_groups, with_known
from bayesbn.inference.sequences import scores as sequences
from bayesbn.posterior.effects import Effects
from bayesbn.posterior.forecasts import Forecasts
from bayesbn.posterior.tables import Tables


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
        """
        model = self._reaching(data)
        schema, table, fitted = model.schema, model._encode(data), None
        node = row_likelihood.scored_node(schema, table, target)
        if table.step is not None:
            whole = sequences.log_likelihood(schema, model.joint, with_known(schema, table), node)
            n_rows = row_likelihood.scored_rows(schema, table, node).sum()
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
        return -2 * float(scores[row_likelihood.scored_rows(schema, table, node)].mean())

    def _encode(self, data: Data) -> Table:
        return encode(self.schema, data, needs_groups(self.schema, self.joint.structure))

    def __repr__(self) -> str:
        return f"Known parameters for a {self.network!r}".replace("Network of", "network of", 1)
