"""The parameters of one local fit, and those of them that vary by group."""

from collections.abc import Sequence

import numpy as np

from bayesbn.arrays import Array
from bayesbn.model.regression import Regression
from bayesbn.priors import Positive
from bayesbn.terms.hierarchy import Hierarchy

# A fit's cost grows with the cube of what varies. Past this many effects, interactions do not.
_MOST_EFFECTS = 40


class Layout:
    """A regression with the effects of at most one grouping column, taken as independent.

    Of the interactions, only those of two parents vary, and they share one sd.

    Attributes
    ----------
    n_groups
        The sets of coefficients that the likelihood sees: levels, units or just one.
    between_sd
        The prior sds of any between-group columns, which follow those of the design.
    width, n_free
        The columns of both kinds, and with them one group's parameters.
    columns
        The columns of the design that vary by level.
    sd_of, sd_priors
        The sd of each of those and then of each auxiliary that varies, and each sd's prior.
    spread_prior
        For a linear node, whose residual sd is not among those, the prior of how much that varies.
    """

    def __init__(
        self, node: Regression, hierarchy: Hierarchy | None, between: Sequence[Hierarchy] = ()
    ) -> None:
        self.node, self.hierarchy = node, hierarchy
        self.n_groups = hierarchy.n_levels if hierarchy else node.n_units
        self.between_sd = np.concatenate([np.zeros(0), *(own.between_sd for own in between)])
        self.width = node.design.width + len(self.between_sd)
        self.n_free = node.n_free + node.n_predictors * len(self.between_sd)
        self.columns, self.sd_of = np.zeros((2, 0), int)
        self.sd_priors: list[Positive] = []
        self.spread_prior: Positive | None = None
        if hierarchy is None:
            return
        order = np.array([term.order for term in hierarchy.terms])[hierarchy.term_of]
        kept = order <= (2 if (order <= 2).sum() * node.n_predictors <= _MOST_EFFECTS else 1)
        sds = np.where(order < 2, hierarchy.term_of, hierarchy.term_of[np.argmax(order == 2)])[kept]
        if node.response.linear and hierarchy.n_aux:
            self.spread_prior = hierarchy.sd_priors[-1]
        else:
            sds = np.append(sds, len(hierarchy.terms) + hierarchy.aux_of)
        used, self.sd_of = np.unique(sds, return_inverse=True)
        self.columns, self.sd_priors = (
            hierarchy.columns[kept],
            [hierarchy.sd_priors[i] for i in used],
        )

    @property
    def correlated(self) -> bool:
        """Whether the effects of one level are."""
        return self.hierarchy is not None and self.hierarchy.correlated

    @property
    def aux_vary(self) -> bool:
        """Whether the auxiliaries have effects as the coefficients do."""
        return len(self.sd_of) > len(self.columns)

    def entries(self) -> Array:
        """List the loading's entries that need not be zero.

        Each is a parameter, one of a level's standard scores, and their positions in `sd_of`.
        """
        node, k, q = self.node, self.node.n_predictors, len(self.columns)
        pairs = [(i, j) for i in range(q) for j in range(0 if self.correlated else i, i + 1)]
        found = [(self.columns[i] * k + p, j * k + p, i, j) for i, j in pairs for p in range(k)]
        found += [
            (k * self.width + stratum * node.n_aux + a, k * q + a, q + a, q + a)
            for stratum in range(node.n_strata)
            for a in range(len(self.sd_of) - q)
        ]
        return np.array(found, np.int64).reshape(-1, 4)
