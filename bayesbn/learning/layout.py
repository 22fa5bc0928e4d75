"""The parameters of one local fit, and those of them that vary by group."""

import numpy as np

from bayesbn.model.regression import Regression
from bayesbn.terms.hierarchy import Hierarchy


class Layout:
    """A regression with the effects of at most one grouping column.

    Attributes
    ----------
    n_groups
        The sets of coefficients that the likelihood sees: levels, units or just one.
    columns, term_of
        The columns of the design that vary by level, and each one's sd.
    """

    def __init__(self, node: Regression, hierarchy: Hierarchy | None) -> None:
        self.node, self.hierarchy = node, hierarchy
        self.n_groups = hierarchy.n_levels if hierarchy else node.n_units
        self.columns = hierarchy.columns if hierarchy else np.zeros(0, int)
        self.term_of = hierarchy.term_of if hierarchy else np.zeros(0, int)
