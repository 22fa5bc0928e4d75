"""Making up cells and rows."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import Array, distinct
from bayesbn.data.encode import encode_present, open_new_rows
from bayesbn.data.group_columns import group_codes
from bayesbn.data.level_nodes import fill_level_nodes
from bayesbn.data.schema import Table
from bayesbn.data.source import Data
from bayesbn.errors import LimitError, ModelError, require_count
from bayesbn.inference import new_rows
from bayesbn.inference.added import new_label
from bayesbn.inference.cases import Cases
from bayesbn.inference.covariates import draw_given
from bayesbn.inference.levels.values import fitted_values, levels_of, needs_groups, with_known
from bayesbn.inference.mix import choose_levels
from bayesbn.inference.pinned import Pinned
from bayesbn.inference.simulation import fill_forwards
from bayesbn.posterior.evidence import (
    Evidence,
    Settings,
    missing_rates,
    read_evidence,
)
from bayesbn.posterior.groups import Place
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
        model, rng = self._reaching(data), make_rng(random_seed)
        schema, grouped = model.schema, needs_groups(model.schema, self.joint.structure)
        data = schema.to_frame(self.rows) if data is None else data
        sheet = open_new_rows(schema, data, grouped, expand=True)
        codes = group_codes(schema, sheet) if grouped else 0
        table = encode_present(schema, sheet, codes)
        if grouped:
            # Only to refuse a level whose rows disagree.
            fill_level_nodes(schema, table)
        if table.values.size * m > limits.DRAW_VALUES:
            raise LimitError(f"{m} tables would hold over {limits.DRAW_VALUES:,} cells. Lower m.")
        n_draws = self.joint.n_draws
        joint = model.joint.take(rng.choice(n_draws, m, replace=m > n_draws))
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
                        frame[variable.name], variable, table.values[:, node], known[:, node]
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
            As for `query`, for all rows. In a column that it does not name, each row's level is
            drawn by the levels' shares of the fitted rows. A new level lies in just one of those.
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
        rates, (model, place) = missing_rates(schema, missing), self._place(group)
        check_intervention(schema, known, None, self.query)
        draw = int(rng.integers(self.joint.n_draws)) if draw is None else draw
        require_count("draw", draw, least=0)
        if draw >= self.joint.n_draws:
            raise ModelError(f"There are {self.joint.n_draws:,} draws, so no draw {draw:,}.")
        values, codes = model._new_rows(n, known, place, draw, rng)
        values[rng.random(values.shape) < rates] = np.nan
        for node, event in schema.events.items():
            values[:, event] = np.where(np.isnan(values[:, node]), np.nan, 1)
        table = Table(values, codes, pd.RangeIndex(n))
        frame = model.schema.to_frame(table, range(len(schema.variables)) if latent else None)
        for column in place.new:
            frame[column] = pd.Categorical([new_label(schema.grouping(column))] * n)
        return frame

    def _new_rows(
        self, n: int, known: Evidence, place: Place, draw: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw rows in the data's units, and give their group codes."""
        schema, rowless = self.schema, place.new | place.rowless(self.schema)

        def choose(columns: list[str], size: int) -> Array:
            return choose_levels(schema, columns, place.levels, (rng.random(size) for _ in count()))

        outer = [
            c for c in place.mixed(schema) if any(c in schema.grouping(o).outer for o in rowless)
        ]
        chosen = choose(outer, 1)
        place = replace(
            place, levels={**place.levels, **{c: schema.levels(chosen, c)[0] for c in outer}}
        )
        scope = self._scope(place, forced=known.cut)
        scope.refuse_barred(np.isnan(known.values))
        codes = place.code(schema) + choose(place.mixed(schema), n) + np.zeros(n, np.int64)
        values, structure = np.tile(schema.standardise(known.values), (n, 1)), scope.joint.structure
        covariates, population = self.covariates, scope.population
        # New levels take their given values from one fitted row, and their rows from its like.
        shared = [node for node in structure.given if schema.variables[node].level]
        anchor, borrows = values[:1].copy(), population and population.between.borrowed
        if shared or borrows:
            draw_given(covariates, structure, anchor, codes, rng)
            values[:, shared] = anchor[:, shared]
        if population and borrows and covariates:
            covariates = covariates.like(population, anchor[0], codes[0], draw)
        own = draw_given(covariates, structure, values, codes, rng)
        codes = codes if place.levels or place.new else own
        joint, group = scope.joint.take(slice(draw, draw + 1)), codes
        if population:
            first, which = distinct([codes], n)
            table = Table(np.repeat(anchor, len(first), axis=0), codes[first], pd.Index(first))
            cases = Cases.of(structure, table, range(len(structure.names)))
            joint, group, _ = population.given(cases, np.isnan(known.values))
            joint, group = joint.take(population.kept[draw : draw + 1]), group[which]
        exact = np.tile(known.values, (n, 1))
        for node, held in enumerate(joint.conditionals):
            if isinstance(held, Pinned):
                values[:, node] = held.values[held.level_of(group), 0]
                if schema.variables[node].level not in rowless:
                    exact[:, node] = fitted_values(schema, codes)[:, node]
        fill_forwards(joint, values, group, rng, levels=levels_of(schema, codes))
        return np.where(np.isnan(exact), schema.in_units(values), exact), codes
