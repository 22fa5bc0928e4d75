"""Each node's distribution given its parents, as a table."""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import Array, all_codes
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.display import Estimates
from bayesbn.errors import LimitError, ModelError, listing
from bayesbn.files import PathLike
from bayesbn.inference.mix import sizes_within
from bayesbn.io.networks.writing import write_bif, write_xmlbif
from bayesbn.posterior.base import Base
from bayesbn.posterior.evidence import (
    Settings,
    read_evidence,
)
from bayesbn.posterior.groups import by_column, read_group
from bayesbn.posterior.summary import CI_PROB, describe_draws


def _are_trials(schema: Schema) -> Array:
    return np.array([schema.network.role(name) == "trials" for name in schema.network.names])


class Tables(Base):
    """Tables to read, and to write for other programs."""

    def table(
        self,
        node: str,
        *,
        group: Any = None,
        by_group: bool | str = False,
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
            Give every fitted group's table. With several grouping columns, name one; ``group``
            may then name levels of the others.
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
            return self._tables(
                node,
                self.network.group if by_group is True else by_group,
                group,
                at=at,
                ci_prob=ci_prob,
            )
        schema, index = self.schema, self.schema.node(node)
        given, (numeric, discrete) = read_evidence(schema, at, None).values, self._parents(index)
        if set(np.flatnonzero(~np.isnan(given))) - set(numeric):
            raise ModelError(f"at takes values for the continuous parents of {node!r} only.")
        centres = np.where(_are_trials(schema), schema.centres.round(), schema.centres)
        given = np.where(np.isnan(given), centres, given)

        def keep(result: Array) -> Array:
            result = result * schema.scales[index] + schema.centres[index]
            return np.stack(list(describe_draws(result, ci_prob).values()), axis=-1)

        result = self._local(index, group, given, keep)
        shown = [
            schema.variables[p] for p in [*numeric, *discrete, *[index] * bool(schema.sizes[index])]
        ]
        levels = [list(v.states) or [given[schema.node(v.name)]] for v in shown]
        rows = (
            pd.MultiIndex.from_product(levels, names=[v.name for v in shown]) if shown else [node]
        )
        return Estimates(result.reshape(-1, 4), rows, list(describe_draws(np.zeros(1), ci_prob)))

    def _tables(self, node: str, column: Any, group: Any, **options: Any) -> pd.DataFrame:
        """Join the tables of a column's levels, within those that ``group`` names."""
        if isinstance(column, tuple):
            raise ModelError(f"Name one of {listing(column)}, as in by_group={column[0]!r}.")
        named = by_column(self.schema, group)
        if column is None or column in named or not len(grouping := self.schema.grouping(column)):
            raise ModelError("by_group needs a network with groups, and no single group.")
        within = sizes_within(grouping, read_group(self.schema, group)[0].levels)
        labels = list(compress(grouping.labels, within == grouping.sizes))
        tables = [self.table(node, group=named | {column: own}, **options) for own in labels]
        return pd.concat(tables, keys=labels, names=[column])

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
        if schema.network.lags:
            raise ModelError(
                "The file has no place for lags. Use save() to keep the fit, or table() for each "
                "node's table."
            )
        if continuous := [v.name for v in schema.variables if not v.discrete]:
            raise ModelError(
                f"The file holds discrete nodes only, and {listing(continuous)} is not."
            )
        for column in read_group(schema, group)[0].mixed(schema):
            if any(self.joint.structure.grouped) and column in self._used:
                which = f" of {column!r}" * (len(schema.groupings) > 1)
                labels = listing(schema.grouping(column).labels)
                raise ModelError(f"Choose the group{which} whose tables to write: {labels}.")
        return [
            self._local(node, group, schema.centres, lambda result: result.mean(axis=-1))
            for node in range(len(schema.variables))
        ]

    def _parents(self, node: int) -> tuple[list[int], list[int]]:
        """Give a node's numeric and discrete parents in the graph, less any event column."""
        schema = self.schema
        parents = () if schema.given[node] else schema.parents[node]
        numeric = [p for p in parents if not schema.sizes[p] and p != schema.events.get(node)]
        return numeric, [parent for parent in parents if schema.sizes[parent]]

    def _local(self, node: int, group: Any, continuous: Array, keep: Any) -> Array:
        """Ask for a node given each combination of its parents."""
        structure, (model, place) = self.joint.structure, self._place(group)
        numeric, discrete = self._parents(node)
        parents = numeric + discrete
        if (
            size := np.prod(structure.sizes[[*discrete, node]].clip(min=1), dtype=float)
        ) > limits.CELLS / 10:
            name = structure.names[node]
            raise LimitError(f"The table of {name!r} has {size:.3g} entries. Use query() instead.")
        codes = all_codes(structure.sizes[discrete])
        values = np.full((len(codes), len(structure.names)), np.nan)
        values[:, parents], values[:, discrete] = continuous[parents], codes
        table = Table(
            self.schema.standardise(values),
            np.full(len(codes), place.code(model.schema)),
            pd.RangeIndex(len(codes), name="row"),
        )
        # In a mix, the parents are evidence about the group. Otherwise their own factors cancel.
        mixed = structure.grouped[node] and self._used.intersection(place.mixed(model.schema))
        cut = [] if mixed else parents
        scope = model._scope(place, [node], cut, free=[node])
        return self._ask(self._inquiry(scope, table, [node], cut), keep)[0]
