"""Draws from a network's prior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesbn import limits
from bayesbn.data.encode import declared_schema, learn
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.errors import LimitError, ModelError, require_count
from bayesbn.inference.covariates import Covariates
from bayesbn.model.labelled import to_dataset
from bayesbn.model.prior import draw_all
from bayesbn.model.regression import Regression, regressions
from bayesbn.posterior.draws import Draws
from bayesbn.seeds import Seed, make_rng
from bayesbn.spec.network import Network


class PriorDraws(Draws):
    """A network with draws from its prior. It answers the same questions as a fit."""

    _idata_group = "prior"

    def _with_draws(self, labelled: xr.Dataset) -> "PriorDraws":
        return PriorDraws(self.regressions, labelled, self._seed)


def prior(
    network: Network,
    data: Data | None = None,
    *,
    groups: Sequence[Any] | Mapping[Any, int] | None = None,
    draws: int = 1000,
    random_seed: Seed = None,
) -> PriorDraws:
    """Draw a network's parameters from their prior.

    Parameters
    ----------
    network
        The model.
    data
        Rows from which to take the states, centres, scales, groups and given values.
        Without them, the network must declare its states, and a continuous node has centre 0
        and scale 1 unless it declares others.
    groups
        Without data, the groups' labels, or a dictionary of their relative sizes.
    draws
        The number of draws.
    random_seed
        Makes the draws repeat.

    Returns
    -------
    PriorDraws
        Its ``query``, ``table``, ``summary`` and ``simulate`` work as on a fit.
    """
    if data is not None and groups is not None:
        raise ModelError("Give either data or groups: the data name their own groups.")
    schema, table = (
        (declared_schema(network, groups), None) if data is None else learn(network, data)
    )
    return draw_prior(regressions(schema), draws, make_rng(random_seed), table)


def draw_prior(
    nodes: Sequence[Regression], draws: int, rng: np.random.Generator, table: Table | None = None
) -> PriorDraws:
    """Draw from the prior of resolved nodes, whose given values some rows may supply."""
    require_count("draws", draws)
    if draws * sum(node.n_parameters for node in nodes) > limits.DRAW_VALUES:
        raise LimitError(f"The draws would be over {limits.DRAW_VALUES:,} numbers. Take fewer.")
    labelled = to_dataset(nodes, draw_all(nodes, draws, rng), chains=1)
    found = PriorDraws(nodes, labelled, int(rng.integers(2**63)))
    if table is not None and found.schema.given.any():
        found.covariates = Covariates.of(found.schema, table, None)
    return found
