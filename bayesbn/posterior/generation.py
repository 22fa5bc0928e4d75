"""Making up cells and rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.data.encode import encode_present, group_codes, open_new_rows
from bayesbn.data.schema import Table
from bayesbn.data.source import Data
from bayesbn.errors import LimitError, ModelError, require_count
from bayesbn.inference import new_rows
from bayesbn.inference.covariates import draw_given
from bayesbn.inference.levels.values import needs_groups, with_known
from bayesbn.inference.simulation import fill_forwards
from bayesbn.posterior.base import NEW_GROUP
from bayesbn.posterior.evidence import (
    Settings,
    missing_rates,
    read_evidence,
)
from bayesbn.posterior.imputation import fill_column, fill_events
from bayesbn.posterior.interventions import check_intervention
from bayesbn.posterior.queries import Queries
from bayesbn.seeds import Seed, make_rng


class Generation(Queries):
    """Imputation and simulation."""

    def impute(
        self, data: Data | None = None, m: int = 20, *, random_seed: Seed = None
    ) -> list[pd.DataFrame]:
        """Complete a table several times over, for multiple imputation.

        Each row's gaps are drawn jointly given its observed cells, and each table comes from
        a different posterior draw. Impute the rows that were fitted: then the draws reflect them.

        Parameters
        ----------
        data
            Rows with gaps. By default, the fitted rows.
        m
            The number of tables.
        random_seed
            Makes the result repeat.

        Returns
        -------
        list of pandas.DataFrame
            Copies of the data with the nodes' columns filled. Observed cells, other columns,
            the index and dtypes are as they were, so integer columns get rounded values. From
            a file, the nodes' columns come back as understood: as numbers, or as categories.
            A censored time stays as it is, and an imputed one has the event 1.
        """
        require_count("m", m)
        schema, rng = self.schema, make_rng(random_seed)
        grouped = needs_groups(schema, self.joint.structure)
        data = schema.to_frame(self.rows) if data is None else data
        sheet = open_new_rows(schema, data, grouped, expand=True)
        codes = group_codes(schema, sheet) if grouped else 0
        table = encode_present(schema, sheet, codes)
        if table.values.size * m > limits.DRAW_VALUES:
            raise LimitError(f"{m} tables would hold over {limits.DRAW_VALUES:,} cells. Lower m.")
        n_draws = self.joint.n_draws
        joint = self.joint.take(rng.choice(n_draws, m, replace=m > n_draws))
        for node, event in schema.events.items():
            # An imputed time is the true one, whatever its event cell said.
            table.values[np.isnan(table.values[:, node]), event] = np.nan
        completed = new_rows.complete(schema, joint, table, self._donors(table), rng)
        known = with_known(schema, table).values
        frames = []
        for values in np.where(np.isnan(known), schema.in_units(completed), known):
            frame = sheet.frame.copy()
            whole = replace(table, values=np.where(np.isnan(table.values), values, table.values))
            for node, variable in enumerate(schema.variables):
                if variable.name not in frame or variable.latent:
                    continue
                if sheet.typed and node in schema.events.values():
                    frame[variable.name] = fill_events(
                        frame[variable.name], variable, table.values[:, node]
                    )
                elif sheet.typed:
                    before, after = table.values[:, node], values[:, node]
                    frame[variable.name] = fill_column(
                        frame[variable.name], variable, before, after
                    )
                else:
                    frame[variable.name] = schema.to_frame(whole, [node])[variable.name].array
            frames.append(sheet.restore(frame))
        return frames

    def simulate(
        self,
        n: int,
        *,
        missing: float | Mapping[str, float] = 0.0,
        do: Settings = None,
        group: Any = None,
        draw: int | None = None,
        latent: bool = False,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Simulate one data set, from one draw of the parameters.

        Parameters
        ----------
        n
            The number of rows.
        missing
            The chance that a cell is left empty, completely at random; or that chance by node.
        do
            Values set by intervention.
        group
            A label or `NEW_GROUP` for all rows. By default each row's group is drawn by the
            groups' shares of the fitted rows.
        draw
            Which draw to use, counting through the chains. By default one at random.
        latent
            Include the latent nodes' columns.
        random_seed
            Makes the result repeat.

        Returns
        -------
        pandas.DataFrame
            Discrete columns are Categoricals with all their states. Given columns are those of
            fitted rows, drawn with replacement, and no time is censored.
        """
        require_count("n", n)
        schema, rng, known = (
            self.schema,
            make_rng(random_seed),
            read_evidence(self.schema, None, do),
        )
        if n * len(schema.variables) > limits.TABLE_CELLS:
            raise LimitError(f"{n:,} rows would hold over {limits.TABLE_CELLS:,} cells. Lower n.")
        rates, (scope, code) = missing_rates(schema, missing), self._scope(group)
        check_intervention(schema, known, None, self.query)
        scope.refuse_barred(np.isnan(known.values))
        draw = int(rng.integers(self.joint.n_draws)) if draw is None else draw
        require_count("draw", draw, least=0)
        if draw >= self.joint.n_draws:
            raise ModelError(f"There are {self.joint.n_draws:,} draws, so no draw {draw:,}.")
        codes = np.full(n, code)
        if scope.shares is not None:
            codes = rng.choice(len(scope.shares), n, p=scope.shares)
        values = np.tile(schema.standardise(known.values), (n, 1))
        own = draw_given(self.covariates, scope.joint.structure, values, codes, rng)
        codes = codes if scope.shares is None else own
        fill_forwards(scope.joint.take(slice(draw, draw + 1)), values, codes, rng)
        values = np.where(np.isnan(known.values), schema.in_units(values), known.values)
        values[rng.random(values.shape) < rates] = np.nan
        for node, event in schema.events.items():
            values[:, event] = np.where(np.isnan(values[:, node]), np.nan, 1)
        table = Table(values, codes, pd.RangeIndex(n))
        frame = schema.to_frame(table, range(len(schema.variables)) if latent else None)
        label = "new"
        while any(str(own).split(" ")[0] == label for own in self.groups):
            label += "_"
        if group is NEW_GROUP:
            frame[self.network.group] = pd.Categorical([label] * n)
        elif scope.shares is not None and (unnamed := len(scope.shares) - len(self.groups)):
            labels = pd.Index([*self.groups, *(f"{label} {i + 1}" for i in range(unnamed))])
            frame[self.network.group] = pd.Categorical.from_codes(codes, labels)
        return frame
