"""Making up cells and rows."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import Array, distinct
from bayesbn.data.encode import as_sequences, encode_present, open_new_rows
from bayesbn.data.group_columns import group_codes
from bayesbn.data.level_nodes import fill_level_nodes
from bayesbn.data.sheet import Sheet
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.errors import LimitError, ModelError, require_count
from bayesbn.inference import new_rows
from bayesbn.inference.added import new_label
from bayesbn.inference.cases import Cases
from bayesbn.inference.covariates import draw_given
from bayesbn.inference.levels.values import fitted_values, levels_of, needs_groups, with_known
from bayesbn.inference.mix import choose_levels
from bayesbn.inference.pinned import Pinned
from bayesbn.inference.sequences.scores import complete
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
from bayesbn.posterior.paths import label_sequences, simulate_sequences
from bayesbn.posterior.queries import Queries
from bayesbn.posterior.sequences import require_written
from bayesbn.seeds import Seed, make_rng


class Generation(Queries):
    """Imputation and simulation."""

    def impute(
        self,
        data: Data | None = None,
        m: int = 20,
        *,
        latent: bool = False,
        random_seed: Seed = None,
    ) -> list[pd.DataFrame]:
        """Complete a table several times over, for multiple imputation.

        Each row's gaps are drawn jointly given its observed cells or, with lags, given its whole
        sequence. Each table comes from a different posterior draw. Impute the rows that were
        fitted: then the draws reflect them.

        Parameters
        ----------
        data
            Rows with gaps. By default, the fitted rows.
        m
            The number of tables.
        latent
            Add a column for each latent node, such as a sequence's path of hidden states.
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
        rng = make_rng(random_seed)
        model, sheet, table = self._read_rows(data)
        schema = model.schema
        if table.values.size * m > limits.DRAW_VALUES:
            raise LimitError(f"{m} tables would hold over {limits.DRAW_VALUES:,} cells. Lower m.")
        n_draws = self.joint.n_draws
        joint = model.joint.take(rng.choice(n_draws, m, replace=m > n_draws))
        known = with_known(schema, table).values
        if self.network.lags:
            steps = with_known(schema, as_sequences(schema, sheet, table))
            steps = replace(steps, values=schema.standardise(steps.values))
            completed = complete(joint, steps, rng)[:, steps.passed]
        else:
            completed = new_rows.complete(schema, joint, table, self._donors(table), rng)
        hidden = [node for node in schema.written if schema.variables[node].latent and latent]
        frames = []
        for values in np.where(np.isnan(known), schema.in_units(completed), known):
            frame = sheet.frame.copy()
            whole = replace(table, values=np.where(np.isnan(table.values), values, table.values))
            for node, variable in enumerate(schema.variables[: len(schema.written)]):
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
            frame, found = sheet.restore(frame), schema.to_frame(whole, hidden)
            names = (schema.variables[node].name for node in hidden)
            frames.append(frame.assign(**{name: found[name].array for name in names}))
        return frames

    def _read_rows(self, data: Data | None) -> tuple[Self, Sheet, Table]:
        """Read rows that may lack columns, and give the model that has all their levels."""
        model = self._reaching(data)
        schema, grouped = model.schema, needs_groups(model.schema, self.joint.structure)
        data = schema.to_frame(self.rows) if data is None else data
        sheet = open_new_rows(schema, data, grouped, expand=True)
        table = encode_present(schema, sheet, group_codes(schema, sheet) if grouped else 0)
        if grouped:
            # Only to refuse a level whose rows disagree.
            fill_level_nodes(schema, table)
        for node, event in schema.events.items():
            # An imputed time is the true one, whatever its event cell said.
            table.values[np.isnan(table.values[:, node]), event] = np.nan
        return model, sheet, table

    def simulate(
        self,
        n: int,
        *,
        steps: int | None = None,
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
        steps
            With lags, the length of each sequence. By default they are as long as the fitted ones,
            whose times, groups and given values they also take. The last one may be cut short.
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
        rates, (model, place) = missing_rates(schema, missing), self._under(known.cut)._place(group)
        check_intervention(schema, known, None, self.query)
        draw = int(rng.integers(self.joint.n_draws)) if draw is None else draw
        require_count("draw", draw, least=0)
        if draw >= self.joint.n_draws:
            raise ModelError(f"There are {self.joint.n_draws:,} draws, so no draw {draw:,}.")
        if self.network.lags:
            require_count("steps", 1 if steps is None else steps)
            require_written(schema, known.cut)
            table = simulate_sequences(model, n, steps, known, place, draw, rng)
        elif steps is not None:
            raise ModelError("The network has no lags, so its rows form no sequences of steps.")
        else:
            table = Table(*model._new_rows(n, known, place, draw, rng), pd.RangeIndex(n))
        values = table.values
        values[rng.random(values.shape) < rates] = np.nan
        for node, event in schema.events.items():
            values[:, event] = np.where(np.isnan(values[:, node]), np.nan, 1)
        frame = model.schema.to_frame(table, schema.written if latent else None)
        for column in place.new:
            frame[column] = pd.Categorical([new_label(schema.grouping(column))] * n)
        if table.step is not None:
            label_sequences(model.schema, table, frame, place)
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
