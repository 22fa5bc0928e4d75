"""What every question needs: the draws, and the groups that it is about."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bayesbn.arrays import Array, chunks
from bayesbn.data.schema import Schema, Table
from bayesbn.errors import ModelError
from bayesbn.inference import rows as row_likelihood
from bayesbn.inference.covariates import Covariates
from bayesbn.inference.inquiry import Inquiry
from bayesbn.inference.joint import Joint
from bayesbn.inference.question import Scope
from bayesbn.posterior.answer import with_index
from bayesbn.progress import once_slow
from bayesbn.spec.network import Network


class _Group(enum.Enum):
    NEW = "new"

    def __repr__(self) -> str:
        return "NEW_GROUP"


NEW_GROUP = _Group.NEW
"""Stands for a data set that was not fitted, with effects drawn from the population."""


class Base:
    """A network with draws of its parameters."""

    def __init__(self, schema: Schema, joint: Joint, chains: int = 1, source: int = 0) -> None:
        self.schema, self.joint, self._chains, self._source = schema, joint, chains, source

    @property
    def network(self) -> Network:
        """The network."""
        return self.schema.network

    @property
    def groups(self) -> Any:
        """The labels of the groups: a tuple or, with several columns, a dictionary of those."""
        labels = {own.column: own.labels for own in self.schema.groupings}
        return labels if len(labels) > 1 else next(iter(labels.values()), ())

    @property
    def rows(self) -> Table:
        """The coded rows that were fitted."""
        raise ModelError("This network was not fitted to rows, so it needs data to be passed.")

    @cached_property
    def covariates(self) -> Covariates | None:
        """The rows over which given columns are averaged, if there are any."""
        return None

    def _donors(self, table: Table) -> Covariates | None:
        """Give `covariates`, which take some work, only if some rows could need them."""
        gaps = np.isnan(table.values[:, : len(self.schema.given)]).any(axis=0) & self.schema.given
        gaps[list(self.schema.events.values())] = False
        return self.covariates if gaps.any() else None

    def _inquiry(
        self,
        scope: Scope,
        table: Table,
        targets: list[int],
        cut: Sequence[int] = (),
        imputed: Sequence[int] = (),
    ) -> Inquiry:
        """Pose a question about standardised rows, whose ``imputed`` given nodes have models."""
        averaged = [node for node in self.joint.structure.given if node not in imputed]
        return Inquiry(scope, table, targets, cut, self._donors(table), averaged, {}, len(table))

    def _ask(
        self,
        inquiry: Inquiry,
        keep: Callable[[Array], Array],
        ask: Callable[[Inquiry], tuple[Array, float]] = Inquiry.answer,
        n_states: float = 1,
    ) -> tuple[Array, float]:
        """Answer for many rows, a chunk at a time, keeping a digest of each chunk."""
        width = max(np.prod(self.schema.sizes[list(inquiry.targets)], dtype=float), n_states)
        width *= max(self.joint.n_draws, 200) * inquiry.scope.breadth
        results, worst = [], 0.0
        n_rows = len(inquiry.table)
        parts = chunks(n_rows, row_likelihood.CHUNK / width)
        for rows in once_slow(parts, "Answering", lambda rows: rows.stop / n_rows):
            result, error = ask(replace(inquiry, table=inquiry.table.take(rows)))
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
