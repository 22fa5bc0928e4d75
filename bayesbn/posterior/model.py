"""A network with values for its parameters, and the questions that it answers."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn import limits
from bayesbn.arrays import Array, all_codes, chunks
from bayesbn.data.encode import encode, encode_present, group_codes, open_new_rows
from bayesbn.data.schema import Schema, Table
from bayesbn.data.source import Data
from bayesbn.errors import LimitError, ModelError, listing, require_count
from bayesbn.files import PathLike
from bayesbn.inference import rows as row_likelihood
from bayesbn.inference.joint import Joint
from bayesbn.inference.question import Question, Scope
from bayesbn.inference.simulation import complete_rows, fill_forwards
from bayesbn.io.networks.writing import write_bif, write_xmlbif
from bayesbn.posterior.answer import Answer, with_index
from bayesbn.posterior.evidence import (
    Settings,
    missing_rates,
    read_evidence,
    read_targets,
    state_index,
)
from bayesbn.posterior.imputation import fill_column
from bayesbn.posterior.interventions import check_intervention
from bayesbn.posterior.summary import CI_PROB, describe_draws
from bayesbn.seeds import Seed, make_rng
from bayesbn.spec.network import Network


class _Group(enum.Enum):
    NEW = "new"

    def __repr__(self) -> str:
        return "NEW_GROUP"


NEW_GROUP = _Group.NEW
"""Stands for a data set that was not fitted, with effects drawn from the population."""


class Model:
    """A network with draws of its parameters. Known parameters are one chain of one draw.

    `read_network` and `known` return one; `Fit` and what `prior` returns are kinds of it.
    """

    def __init__(self, schema: Schema, joint: Joint, chains: int = 1, source: int = 0) -> None:
        self.schema, self.joint, self._chains, self._source = schema, joint, chains, source

    @property
    def network(self) -> Network:
        """The network."""
        return self.schema.network

    @property
    def groups(self) -> tuple[Any, ...]:
        """The labels of the groups."""
        return self.schema.groups

    def log_likelihood(self, data: Data | None = None) -> xr.DataArray:
        """Compute log P(observed cells | group) for each row and draw, in the data's units.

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
        values = row_likelihood.log_likelihood(self.schema, self.joint, table)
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
        scores = row_likelihood.log_predictive(self.schema, self.joint, table, node)
        return -2 * float(scores[row_likelihood.scored_rows(table, node)].mean())

    @property
    def rows(self) -> Table:
        """The coded rows that were fitted."""
        raise ModelError("This network was not fitted to rows, so it needs data to be passed.")

    def query(
        self,
        target: str | Sequence[str],
        evidence: Settings = None,
        do: Settings = None,
        group: Any = None,
        *,
        predictive: bool = False,
        random_seed: Seed = None,
    ) -> Answer:
        """Compute P(target | do, evidence, parameters), once for each draw.

        Parameters
        ----------
        target
            A node, or a list of discrete nodes for their joint distribution.
        evidence
            Observed values by node. For soft evidence, give a dictionary of the likelihood of
            each state; states left out have likelihood zero.
        do
            Values set by intervention, which cuts the nodes' incoming arcs.
        group
            A group's label, `NEW_GROUP`, or None for the fitted groups mixed by their shares
            of the rows. The evidence updates a new group, and the mix.
        predictive
            For a continuous target, draw a value for each draw in place of its mean.
        random_seed
            For predictive draws.

        Returns
        -------
        Answer
            Its draws have dimensions ``(chain, draw, state)``, or ``(chain, draw)`` for a
            continuous target.
        """
        schema, known = self.schema, read_evidence(self.schema, evidence, do)
        targets, (scope, code) = read_targets(schema, target), self._scope(group)
        names = [schema.variables[node].name for node in targets]
        if fixed := [
            n for n, node in zip(names, targets, strict=True) if not np.isnan(known.values[node])
        ]:
            raise ModelError(f"{listing(fixed)} is the target, so it cannot also be given a value.")
        if predictive and schema.sizes[targets[0]]:
            raise ModelError(
                "predictive=True is for continuous targets. Use simulate() for states."
            )
        check_intervention(schema, known, targets, self.query)
        for node, likelihood in known.soft.items():
            scope = scope.with_child(node, likelihood)
        values = np.append(schema.standardise(known.values), np.zeros(len(known.soft)))
        case = pd.Index([f"the query with {', '.join(known.words) or 'no evidence'}"])
        table = Table(values[None], np.array([code]), case)
        question = Question(scope, table, targets, known.cut)
        if predictive:
            result, error = question.sample(make_rng(random_seed)), 0.0
        else:
            result, error = question.answer()

        words = list(known.words)
        if group is not None:
            words.append(
                f"{self.network.group}={'new' if group is NEW_GROUP else self.groups[code]}"
            )
        letter = "P" if schema.sizes[targets[0]] else "" if predictive else "E"
        label = f"{letter}({', '.join(names)}{' | ' * bool(words)}{', '.join(words)})"
        answer = self._answer(result[0], targets, label, error)
        whole = predictive and schema.counts[targets[0]]
        return replace(answer, draws=answer.draws.round()) if whole else answer

    def predict(
        self,
        data: Data,
        target: str | Sequence[str],
        *,
        group: Any = None,
        draws: bool = False,
        ci_prob: float = CI_PROB,
    ) -> pd.DataFrame | Answer:
        """Infer a target from the rest of each of some rows.

        Parameters
        ----------
        data
            Rows, which may have gaps and may lack columns. The target's own column is ignored.
        target
            A node, or a list of discrete nodes.
        group
            A label or `NEW_GROUP` for all rows. By default each row's own, or the fitted mix if
            the data have no group column.
        draws
            Return every draw's answer, with a ``row`` dimension, in place of a table.
        ci_prob
            The probability inside a continuous target's interval.

        Returns
        -------
        pandas.DataFrame
            Indexed like the data. For a discrete target, each state's posterior predictive
            probability; for a continuous one, the posterior of its conditional mean.
        """
        schema, targets = self.schema, read_targets(self.schema, target)
        by_group = group is None and any(self.joint.structure.grouped)
        sheet = open_new_rows(schema, data, by_group, ignore=targets)
        scope, code = self._scope(group)
        codes: Array | int = code
        if by_group and self.network.group in sheet.frame:
            scope, codes = Scope(self.joint), group_codes(schema, sheet)
        table, which = row_likelihood.distinct_rows(encode_present(schema, sheet, codes, targets))
        n_states = int(np.prod(schema.sizes[targets], dtype=float)) or 1
        if draws and len(which) * n_states * self.joint.n_draws > limits.DRAW_VALUES:
            raise LimitError(
                f"The draws would be over {limits.DRAW_VALUES:,} numbers. Pass fewer rows."
            )

        def keep(result: Array) -> Array:
            if draws or schema.sizes[targets[0]]:
                return result if draws else result.mean(axis=-1)
            means = result[:, 0] * schema.scales[targets[0]] + schema.centres[targets[0]]
            return np.column_stack(list(describe_draws(means, ci_prob).values()))

        result, error = self._ask(scope, table, targets, keep=keep)
        index = sheet.frame.index if isinstance(data, pd.DataFrame | Mapping) else None
        kept = np.ones(len(which), bool) if sheet.kept is None else sheet.kept
        if draws:
            label = f"{'P' if schema.sizes[targets[0]] else 'E'}({target} | row)"
            return self._answer(result[which], targets, label, error, row=np.flatnonzero(kept))
        summary = list(describe_draws(np.zeros(1), ci_prob))
        columns = state_index(schema, targets) if schema.sizes[targets[0]] else summary
        lined_up = np.full((len(kept), len(columns)), np.nan)
        lined_up[kept] = result[which]
        return pd.DataFrame(lined_up, index, columns)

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
        """
        require_count("m", m)
        schema, rng = self.schema, make_rng(random_seed)
        grouped = any(self.joint.structure.grouped)
        data = schema.to_frame(self.rows) if data is None else data
        sheet = open_new_rows(schema, data, grouped, expand=True)
        codes = group_codes(schema, sheet) if grouped else 0
        table = encode_present(schema, sheet, codes)
        if table.values.size * m > limits.DRAW_VALUES:
            raise LimitError(f"{m} tables would hold over {limits.DRAW_VALUES:,} cells. Lower m.")
        n_draws = self.joint.n_draws
        joint = self.joint.take(rng.choice(n_draws, m, replace=m > n_draws))
        completed = complete_rows(
            joint, replace(table, values=schema.standardise(table.values)), rng
        )
        frames = []
        for values in schema.in_units(completed):
            frame = sheet.frame.copy()
            whole = replace(table, values=np.where(np.isnan(table.values), values, table.values))
            for node, variable in enumerate(schema.variables):
                if variable.name not in frame or variable.latent:
                    continue
                if sheet.typed:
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
            Discrete columns are Categoricals with all their states.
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
        fill_forwards(scope.joint.take(slice(draw, draw + 1)), values, codes, rng)
        values = np.where(np.isnan(known.values), schema.in_units(values), known.values)
        values[rng.random(values.shape) < rates] = np.nan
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

    def table(
        self,
        node: str,
        *,
        group: Any = None,
        by_group: bool = False,
        at: Settings = None,
        ci_prob: float = CI_PROB,
    ) -> pd.DataFrame:
        """Tabulate a node's probabilities, or its mean, for each combination of parents' states.

        Parameters
        ----------
        node
            The node.
        group
            As for `query`.
        by_group
            Give every fitted group's table.
        at
            Values for continuous parents, which are otherwise at their centres.
        ci_prob
            The probability inside the interval.

        Returns
        -------
        pandas.DataFrame
            The mean, sd and interval, indexed by the parents and then the node's own state.
        """
        if by_group:
            if not self.groups or group is not None:
                raise ModelError("by_group needs a network with groups, and no single group.")
            tables = [self.table(node, group=g, at=at, ci_prob=ci_prob) for g in self.groups]
            return pd.concat(tables, keys=list(self.groups), names=[self.network.group])
        schema, index = self.schema, self.schema.node(node)
        given, structure = read_evidence(schema, at, None).values, self.joint.structure
        if set(np.flatnonzero(~np.isnan(given))) - set(structure.continuous[index]):
            raise ModelError(f"at takes values for the continuous parents of {node!r} only.")
        given = np.where(np.isnan(given), schema.centres, given)

        def keep(result: Array) -> Array:
            result = result * schema.scales[index] + schema.centres[index]
            return np.stack(list(describe_draws(result, ci_prob).values()), axis=-1)

        result = self._local(index, group, given, keep)
        shown = [
            schema.variables[p] for p in [*structure.continuous[index], *structure.scope(index)]
        ]
        levels = [list(v.states) or [given[schema.node(v.name)]] for v in shown]
        rows = (
            pd.MultiIndex.from_product(levels, names=[v.name for v in shown]) if shown else [node]
        )
        return pd.DataFrame(result.reshape(-1, 4), rows, list(describe_draws(np.zeros(1), ci_prob)))

    def to_bif(self, path: PathLike, *, group: Any = None) -> None:
        """Write the posterior-mean tables of a discrete network as a BIF file.

        Parameters
        ----------
        path
            The file to write.
        group
            The group whose tables to write, or `NEW_GROUP`. A mix of groups is not a Bayesian
            network on the same graph, so one is needed wherever the groups differ.
        """
        write_bif(path, self.schema, self._mean_tables(group))

    def to_xmlbif(self, path: PathLike, *, group: Any = None) -> None:
        """Write the same tables as `to_bif` in XMLBIF, which can hold any label.

        Parameters
        ----------
        path, group
            As for `to_bif`.
        """
        write_xmlbif(path, self.schema, self._mean_tables(group))

    def _mean_tables(self, group: Any) -> list[Array]:
        schema = self.schema
        if continuous := [v.name for v in schema.variables if not v.discrete]:
            raise ModelError(
                f"The file holds discrete nodes only, and {listing(continuous)} is not."
            )
        if group is None and any(self.joint.structure.grouped):
            raise ModelError(f"Choose the group whose tables to write: {listing(self.groups)}.")
        return [
            self._local(node, group, schema.centres, lambda result: result.mean(axis=-1))
            for node in range(len(schema.variables))
        ]

    def _local(self, node: int, group: Any, continuous: Array, keep: Any) -> Array:
        """Ask for a node given each combination of its parents."""
        structure, (scope, code) = self.joint.structure, self._scope(group)
        discrete, parents = structure.discrete[node], list(structure.parents[node])
        if (
            size := np.prod(structure.sizes[structure.scope(node)], dtype=float)
        ) > limits.CELLS / 10:
            name = structure.names[node]
            raise LimitError(f"The table of {name!r} has {size:.3g} entries. Use query() instead.")
        codes = all_codes(structure.sizes[discrete])
        values = np.full((len(codes), len(structure.names)), np.nan)
        values[:, parents], values[:, discrete] = continuous[parents], codes
        table = Table(values, np.full(len(codes), code), pd.RangeIndex(len(codes), name="row"))
        # In a mix, the parents are evidence about the group. Otherwise their own factors cancel.
        mixed = scope.shares is not None and structure.grouped[node]
        return self._ask(scope, table, [node], () if mixed else parents, keep)[0]

    def _ask(
        self,
        scope: Scope,
        table: Table,
        targets: list[int],
        cut: Sequence[int] = (),
        keep: Any = None,
    ) -> tuple[Array, float]:
        """Answer for many rows, a chunk at a time, keeping a digest of each chunk."""
        table = replace(table, values=self.schema.standardise(table.values))
        width = max(np.prod(self.schema.sizes[targets], dtype=float), 1)
        width *= max(self.joint.n_draws, 200) * scope.breadth
        results, worst = [], 0.0
        for rows in chunks(len(table), row_likelihood.CHUNK / width):
            result, error = Question(scope, table.take(rows), targets, cut).answer()
            results.append(keep(result))
            worst = max(worst, error)
        return np.concatenate(results), worst

    def _scope(self, group: Any) -> tuple[Scope, int]:
        """Give the scope that a ``group`` argument means, and the code that its rows carry."""
        if group is NEW_GROUP:
            if self.network.group is None:
                raise ModelError("The network has no groups, so NEW_GROUP means nothing.")
            return self._new_group(), 0
        if group is not None:
            return Scope(self.joint), self.schema.group_code(group)
        return self._mix(), 0

    def _mix(self) -> Scope:
        sizes = np.array(self.schema.group_sizes, float)
        return Scope(self.joint, sizes / sizes.sum() if len(sizes) else None)

    def _new_group(self) -> Scope:
        return Scope(self.joint, barred=tuple(np.flatnonzero(self.joint.structure.grouped)))

    def _labelled(self, values: Array, **coords: Any) -> xr.DataArray:
        """Label an array whose last axis runs over draws."""
        values = np.moveaxis(values, -1, 0).reshape(self._chains, -1, *values.shape[:-1])
        axes = {"chain": np.arange(self._chains), "draw": np.arange(values.shape[1]), **coords}
        array = xr.DataArray(values, dims=list(axes))
        for dim, labels in axes.items():
            array = with_index(array, dim, labels)
        return array

    def _answer(
        self, result: Array, targets: list[int], label: str, error: float, **rows: Array
    ) -> Answer:
        variable = self.schema.variables[targets[0]]
        if variable.discrete:
            draws = self._labelled(result, **rows, state=state_index(self.schema, targets))
        else:
            draws = self._labelled(result[..., 0, :] * variable.scale + variable.centre, **rows)
        return Answer(draws, label, error * variable.scale, self._source)

    def __repr__(self) -> str:
        return f"Known parameters for a {self.network!r}".replace("Network of", "network of", 1)
