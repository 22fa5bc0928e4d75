"""A network with values for its parameters, and the questions that it answers."""

import numpy as np
import xarray as xr

from bayesbn import limits
from bayesbn.data.encode import encode
from bayesbn.data.source import Data
from bayesbn.errors import LimitError
from bayesbn.inference import new_rows
from bayesbn.inference import rows as row_likelihood
from bayesbn.posterior.generation import Generation
from bayesbn.posterior.tables import Tables


class Model(Generation, Tables):
    """A network with draws of its parameters. Known parameters are one chain of one draw.

    `read_network` and `known` return one; `Fit` and what `prior` returns are kinds of it.
    """

    def log_likelihood(self, data: Data | None = None) -> xr.DataArray:
        """Compute log P(observed cells | given cells, group) by row and draw, in the data's units.

        Parameters
        ----------
        data
            Rows with a column for each observed node. By default, the fitted rows.

        Returns
        -------
        xarray.DataArray
            Dimensions ``(chain, draw, row)``, with rows in the order given.
        """
        grouped = any(self.joint.structure.grouped)
        table = self.rows if data is None else encode(self.schema, data, grouped)
        if len(table) * self.joint.n_draws > limits.DRAW_VALUES:
            raise LimitError(
                f"The log-likelihood of {len(table):,} rows under {self.joint.n_draws:,} draws is "
                f"more than {limits.DRAW_VALUES:,} numbers. Pass the rows in parts; loo() and "
                "waic() do so by themselves."
            )
        values = new_rows.log_likelihood(self.schema, self.joint, table, self._donors(table))
        return self._labelled(values, row=np.arange(len(table))).rename("log_likelihood")

    def deviance(self, data: Data, target: str | None = None) -> float:
        """Compute the held-out deviance per row: -2 times the mean log predictive density.

        Rows with nothing to score are left out of the mean.

        Parameters
        ----------
        data
            Rows that were not fitted.
        target
            Score this node given the rest of its row, in place of the whole row.
        """
        table = encode(self.schema, data, any(self.joint.structure.grouped))
        node = row_likelihood.scored_node(self.schema, table, target)
        scores = new_rows.log_predictive(self.schema, self.joint, table, node, self._donors(table))
        return -2 * float(scores[row_likelihood.scored_rows(self.schema, table, node)].mean())

    def __repr__(self) -> str:
        return f"Known parameters for a {self.network!r}".replace("Network of", "network of", 1)
