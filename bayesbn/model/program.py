"""A network and its data, resolved."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.derived import with_derivations
from bayesbn.data.encode import learn
from bayesbn.data.schema import Schema
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.model.regression import Regression, regressions
from bayesbn.spec.network import Network


class Grid(NamedTuple):
    """The multiples of a step, out to some reach on both sides of zero."""

    reach: float
    step: float

    @property
    def size(self) -> int:
        """The number of points."""
        return 2 * math.ceil(self.reach / self.step - 1e-9) + 1

    @property
    def points(self) -> Array:
        """The points, ascending."""
        return self.step * (np.arange(self.size) - self.size // 2)


class Omissions(NamedTuple):
    """A mixture of likelihoods, each component of which lacks a part of one row.

    Attributes
    ----------
    rows, values, active
        Copies of some rows: their positions, standardised values and (copy, node) factors.
    powers
        Shape (component, copy): the powers of the copies' likelihoods that multiply the whole one.
    log_shares, mixture
        Each component's weight, and the number of its mixture. Several mixtures are multiplied.
    """

    rows: Array
    values: Array
    active: Array
    powers: Array
    log_shares: Array
    mixture: Array


@dataclass(frozen=True, eq=False)
class Program:
    """The one description of a model that the engine, PyMC and all later steps read.

    It says nothing of how it is evaluated.

    Attributes
    ----------
    nodes
        For each node, its family, terms and priors.
    table
        The coded rows.
    cuts
        By node, where the sum over a missing count stops, if not where the rows suggest.
    grids
        The continuous latent nodes to sum over some points. The likelihood then lacks a constant,
        the log of the step for each row.
    omissions
        What LOO leaves out in turn. Only the engine reads it.
    """

    nodes: Sequence[Regression]
    table: Table
    cuts: Mapping[int, int] = field(default_factory=dict)
    grids: Mapping[int, Grid] = field(default_factory=dict)
    omissions: Omissions | None = None

    @classmethod
    def of(cls, schema: Schema, table: Table) -> "Program":
        """Resolve the nodes of rows that are already coded."""
        return cls(regressions(schema), table)

    @classmethod
    def read(cls, network: Network, data: Data, tallied: bool = False) -> "Program":
        """Read a network's data, and resolve its nodes."""
        schema, table = learn(network, data, tallied)
        return cls.of(with_derivations(schema, table), table)

    @property
    def schema(self) -> Schema:
        """The states, scales and groups."""
        return self.nodes[0].schema

    def on(self, table: Table) -> "Program":
        """Give the same model for other rows."""
        return replace(self, table=table)
