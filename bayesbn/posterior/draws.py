"""A network with many draws of its regressions' parameters, from a prior or a posterior."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn.errors import require_count
from bayesbn.inference.joint import Regressed, joint_of
from bayesbn.inference.new_group import Population
from bayesbn.inference.question import Scope
from bayesbn.model.labelled import GROUP_EFFECTS, GROUP_SCALES, from_dataset
from bayesbn.model.regression import Regression
from bayesbn.posterior.model import Model
from bayesbn.posterior.summary import CI_PROB, summarise

_MOST_IN_PLACE = 30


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
        self.parameters = [from_dataset(node, labelled) for node in regressions]
        chains, draws = labelled.sizes["chain"], labelled.sizes["draw"]
        joint = joint_of(regressions, self.parameters)
        firsts = np.concatenate([p.coefficients[..., 0].ravel() for p in self.parameters])
        super().__init__(schema, joint, chains, source=zlib.crc32(firsts.tobytes(), draws))
        self._seed = seed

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
        kept = self.population.kept.reshape(self._chains, -1)[:, ::every].ravel()
        thinned.population = replace(self.population, kept=kept)
        thinned.covariates = self.covariates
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
            The nodes to show. By default, all.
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
            self.network.names if nodes is None else [nodes] if isinstance(nodes, str) else nodes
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

    def _summarise(
        self,
        names: Sequence[str],
        wanted: Callable[[str], bool],
        ci_prob: float,
        exponentiate: bool = False,
        column: str | None = None,
    ) -> pd.DataFrame:
        nodes = [self.regressions[self.schema.node(name)] for name in names]
        return summarise(
            nodes, self._labelled_draws, self._diagnostics, wanted, ci_prob, exponentiate, column
        )

    def __repr__(self) -> str:
        nodes = len(self.regressions)
        return f"{self.joint.n_draws:,} draws from the {self._idata_group} of {nodes} nodes."

    def _mix(self) -> Scope:
        if self.schema.withheld[0] and all(node.pooling != "none" for node in self.regressions):
            return self._mix_with_withheld
        return super()._mix()

    @cached_property
    def _mix_with_withheld(self) -> Scope:
        """Mix the groups that a shared file has with new ones in place of those that it lacks."""
        count, population = min(self.schema.withheld[0], _MOST_IN_PLACE), self.population
        conditionals, rng = list(self.joint.conditionals), np.random.default_rng(self._seed)
        for node, effects in population.effects.items():
            drawn = effects.coefficients(rng.standard_normal((count, *effects.z.shape)))
            own = self.parameters[node]
            coefficients = np.concatenate([own.coefficients, drawn[..., population.kept]])
            conditionals[node] = Regressed(effects.regression, coefficients, own.aux)
        sizes = np.append(self.schema.group_sizes, [self.schema.withheld[1] / count] * count)
        return Scope(replace(self.joint, conditionals=tuple(conditionals)), sizes / sizes.sum())

    def _new_group(self) -> Scope:
        return self._new_scope

    @cached_property
    def population(self) -> Population:
        """What `NEW_GROUP` is drawn from."""
        return Population.of(self.joint, self.regressions, self.parameters, self._seed)

    @cached_property
    def _new_scope(self) -> Scope:
        joint, kept = self.population.joint, self.population.kept
        barred = tuple(node.node for node in self.regressions if node.pooling == "none")
        joint = joint if len(kept) == joint.n_draws else joint.take(kept)
        return Scope(joint, barred=barred, population=self.population)
