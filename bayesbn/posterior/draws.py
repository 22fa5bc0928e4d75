"""A network with many draws of its regressions' parameters, from a prior or a posterior."""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn.arrays import Array
from bayesbn.causal.clusters import with_whole_effects
from bayesbn.data.schema import Schema
from bayesbn.display import Estimates, counted
from bayesbn.errors import require_count
from bayesbn.inference.added import unpooled, with_predicted, with_withheld
from bayesbn.inference.joint import Joint, joint_of
from bayesbn.inference.new_group import Population
from bayesbn.inference.pinned import Pinned, pin_fitted
from bayesbn.model.labelled import GROUP_EFFECTS, GROUP_SCALES, from_dataset
from bayesbn.model.parameters import Parameters, shared
from bayesbn.model.regression import Regression
from bayesbn.posterior.groups import Place, Unfitted
from bayesbn.posterior.model import Model
from bayesbn.posterior.summary import CI_PROB, describe_draws, summarise
from bayesbn.posterior.variance import variance_shares
from bayesbn.spec.description import described


class Draws(Model):
    """A network with labelled draws of its parameters.

    Attributes
    ----------
    regressions, parameters
        For each node, the shape of its parameters and their draws on the standardised scale.
    """

    _diagnostics: xr.Dataset | None = None
    _idata_group = "posterior"

    def __init__(self, regressions: Sequence[Regression], labelled: xr.Dataset, seed: int) -> None:
        schema, self.regressions, self._labelled_draws = (
            regressions[0].schema,
            regressions,
            labelled,
        )
        # Always from the labelled form, so that a saved and loaded fit agrees to the last digit.
        self.parameters = shared(regressions, lambda node: from_dataset(node, labelled))
        chains, draws = labelled.sizes["chain"], labelled.sizes["draw"]
        joint = joint_of(regressions, self.parameters)
        firsts = np.concatenate([p.coefficients[..., 0].ravel() for p in self.parameters])
        super().__init__(schema, joint, chains, source=zlib.crc32(firsts.tobytes(), draws))
        self._seed = seed
        self._populations: dict[tuple[frozenset[str], ...], Population] = {}
        self._completed: dict[tuple[str, ...], Self] = {}

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ, under the user's labels and units."""
        return xr.DataTree.from_dict({self._idata_group: self._labelled_draws})

    def thin(self, every: int) -> "Draws":
        """Keep some of the draws, to answer a costly question sooner.

        Parameters
        ----------
        every
            Keep one draw in this many.

        Returns
        -------
        Model
            It answers questions as this does, but holds no rows and no diagnostics.
        """
        require_count("every", every)
        thinned = self._with_draws(self._labelled_draws.thin(draw=every))
        thinned._kept = self._kept.reshape(self._chains, -1)[:, ::every].ravel()
        thinned._thinned_from, thinned.covariates = self._whole, self.covariates
        return thinned

    def _with_draws(self, labelled: xr.Dataset) -> "Draws":
        return Draws(self.regressions, labelled, self._seed)

    def summary(
        self,
        nodes: str | Sequence[str] | None = None,
        *,
        group_effects: bool = False,
        exponentiate: bool = False,
        ci_prob: float = CI_PROB,
    ) -> pd.DataFrame:
        """Tabulate the parameters in the user's labels and units.

        Coefficients are coded as in R: ``sex[male]`` is a difference from the first state,
        slopes are per unit, and a nominal node's are log-odds against its own first state.
        A curve shows only its slope and its scale; ask `query` for its values.

        Parameters
        ----------
        nodes
            The nodes to show. By default, all. A tied node's parameters are its source's rows.
        group_effects
            Also show each partially pooled group's deviations.
        exponentiate
            Show coefficients under a logit or log link as odds ratios, rate ratios and the like.
            A column ``scale`` then says which.
        ci_prob
            The probability inside the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            Indexed by node and parameter.
        """
        names = (
            described(self.network)
            if nodes is None
            else [nodes]
            if isinstance(nodes, str)
            else nodes
        )
        return self._summarise(
            names, lambda kind: group_effects or kind not in GROUP_EFFECTS, ci_prob, exponentiate
        )

    def coefficients(
        self, node: str, *, exponentiate: bool = False, ci_prob: float = CI_PROB
    ) -> pd.DataFrame:
        """Tabulate one node's coefficients, with its cutpoints or its family's other parameters.

        Parameters
        ----------
        node
            The node.
        exponentiate
            As for `summary`.
        ci_prob
            The probability inside the interval.
        """
        return self._summarise(
            [node], lambda kind: kind not in GROUP_SCALES + GROUP_EFFECTS, ci_prob, exponentiate
        ).droplevel("node")

    def group_scales(
        self, node: str, *, group: str | None = None, ci_prob: float = CI_PROB
    ) -> pd.DataFrame:
        """Tabulate how much each of a node's terms varies between partially pooled groups.

        Parameters
        ----------
        node
            The node.
        group
            The grouping column. By default all, and if there are several each row names its own.
        ci_prob
            The probability inside the interval.

        Returns
        -------
        pandas.DataFrame
            Standard deviations in the user's units, and any correlations, autocorrelation or
            spatial share. The intercept's are at the centre of the parents, and leave out what
            between-group terms explain. Empty unless the node is partially pooled.
        """
        column = None if group is None else self.schema.grouping(group).column
        found = self._summarise([node], GROUP_SCALES.__contains__, ci_prob, column=column)
        return found.droplevel("node")

    def variance_shares(self, node: str, *, ci_prob: float = CI_PROB) -> pd.DataFrame:
        """Share out among the grouping columns the variance that a node's parents leave.

        A column's share is an intraclass correlation: that of two rows that have only its level in
        common. Variances are on the scale of the link, at the centre of the parents.

        Parameters
        ----------
        node
            A partially pooled node.
        ci_prob
            The probability inside the interval.

        Returns
        -------
        pandas.DataFrame
            A row for each column, and a last one for the ``residual``.
        """
        index = self.schema.node(node)
        shares = variance_shares(self.regressions[index], self.parameters[index])
        columns = describe_draws(np.array(list(shares.values())), ci_prob)
        return Estimates(columns, pd.Index(list(shares), name="group"))

    def _summarise(
        self,
        names: Sequence[str],
        wanted: Callable[[str], bool],
        ci_prob: float,
        exponentiate: bool = False,
        column: str | None = None,
    ) -> pd.DataFrame:
        owners = dict.fromkeys(self.regressions[self.schema.node(name)].owner for name in names)
        nodes = [self.regressions[owner] for owner in owners]
        return summarise(
            nodes, self._labelled_draws, self._diagnostics, wanted, ci_prob, exponentiate, column
        )

    def __repr__(self) -> str:
        nodes = counted(len(self.schema.written), "node")
        return f"{self.joint.n_draws:,} draws from the {self._idata_group} of {nodes}."

    def _with_levels(self, unfitted: Unfitted, mixed: Collection[str] = ()) -> Self:
        withheld = [own for own in self.schema.groupings if own.column in mixed and own.withheld[0]]
        withheld.sort(key=lambda own: len(own.outer))
        columns = tuple(own.column for own in withheld if not unpooled(self.joint, [own.column]))
        if not (unfitted or columns):
            return self
        if self._thinned_from is not None:
            whole = self._thinned_from._with_levels(unfitted, mixed)
            thinned = self._as(whole.schema, whole.joint.take(self._kept))
            thinned._thinned_from = whole
            return thinned
        if not unfitted and columns in self._completed:
            return self._completed[columns]
        schema, joint, draws = self.schema, self.joint, self.parameters
        for column, labels in unfitted.items():
            schema, joint = with_predicted(schema, joint, draws, column, labels, self._seed)
        for column in columns:
            schema, joint = with_withheld(schema, joint, draws, column, self._seed)
        found = self._as(schema, joint)
        return found if unfitted else self._completed.setdefault(columns, found)

    def _as(self, schema: Schema, joint: Joint) -> Self:
        """Copy this model for questions about more levels."""
        shared = {"covariates": self.covariates, "_imputed": self._whole._imputed}
        found = object.__new__(type(self))
        vars(found).update(vars(self), schema=schema, joint=joint, _populations={}, **shared)
        vars(found).pop("_fitted_values", None)
        return found

    def _under(self, forced: Collection[int]) -> Self:
        names = {self.schema.variables[node].name for node in forced}
        shared = any(names.intersection(own.constant) for own in self.schema.groupings)
        return self._with_whole_effects if shared and self._whole.fitted else self

    @cached_property
    def _with_whole_effects(self) -> Self:
        if self._thinned_from is None:
            whole = None
            parameters = with_whole_effects(self.regressions, self.parameters, self._seed)
        else:
            whole = self._thinned_from._with_whole_effects
            parameters = [own.draws(self._kept) for own in whole.parameters]
        found = self._as(self.schema, joint_of(self.regressions, parameters))
        vars(found).update(parameters=parameters, _thinned_from=whole, _completed={})
        found._with_whole_effects = found
        return found

    @cached_property
    def _imputed(self) -> Mapping[int, Array]:
        """The (level, draw) values of levels' nodes that rows tell of but do not hold."""
        return {}

    @cached_property
    def _fitted_values(self) -> Mapping[int, Pinned]:
        return pin_fitted(self.schema, self.joint, self._seed, self._imputed)

    @property
    def _pinned(self) -> Mapping[int, Pinned]:
        return self._whole._fitted_values

    def _shrunk_parents(self, node: int) -> set[int]:
        return self.regressions[node].shrunk_parents

    def _population_draws(self) -> tuple[Sequence[Parameters], int]:
        return self.parameters, self._seed

    def _population(self, place: Place) -> tuple[Population, tuple[int, ...]]:
        whole, key = self._whole, (place.new, place.rowless(self.schema))
        if key not in whole._populations:
            arguments = whole.schema, whole.joint, whole.parameters, self._seed
            whole._populations[key] = Population.of(*arguments, *key, self._pinned)
        return replace(whole._populations[key], kept=self._kept), unpooled(
            self.joint, key[0] | key[1]
        )
