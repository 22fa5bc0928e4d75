"""A node's distribution given its parents, in the user's coding and units."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise

from bayesbn.arrays import all_codes
from bayesbn.data.schema import Variable
from bayesbn.families.response import Maths, Tensor
from bayesbn.families.support import LINKS
from bayesbn.model.labelled import absorbs_intercept, parts
from bayesbn.model.regression import Regression
from bayesbn.pymc.laws import Law
from bayesbn.pymc.names import GAP
from bayesbn.pymc.priors import recoding

PYTENSOR = Maths(pt, pt.softplus, partial(pt.special.log_softmax, axis=0))
_FARTHEST = 30.0


class Categorical(Law):
    """States with some (state, row) log-probabilities. PyMC's own would underflow in the tails."""

    label, by_row = "Categorical", True

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw a state for each row."""
        return pm.Categorical.dist(logit_p=inputs[0].T)

    def logp(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Look the states up."""
        n_states, n_rows = inputs[0].type.shape
        codes = pt.clip(value, 0, n_states - 1)
        return inputs[0][codes, np.arange(n_rows)] + pt.switch(pt.eq(codes, value), 0, -np.inf)


def node_variable(
    node: Regression, variables: Mapping[str, Tensor], group: Tensor, parents: Mapping[int, Tensor]
) -> Tensor:
    """Give a node as an unnamed random variable, from its parents' codes or numbers in units."""
    read = {p: _as_parent(node.schema.variables[p], values) for p, values in parents.items()}
    conditional = Conditional(node, variables, group, read)
    if not node.response.discrete:
        return conditional.distribution()
    shape = (node.n_states, group.type.shape[0])
    return Categorical().variable(pt.specify_shape(conditional.log_states(), shape))


def is_gap(values: Tensor, xp: Any = pt) -> Tensor:
    """Mark the gaps in a column."""
    return xp.isnan(values) if "float" in str(values.dtype) else xp.equal(values, GAP)


def _as_parent(parent: Variable, values: Tensor) -> Tensor:
    """Check values, since `pymc.do` can set any, and standardise numbers."""
    if parent.discrete:
        last = len(parent.states) - 1
        rule = (
            f"The states of {parent.name!r} have the codes 0 to {last}, and cannot be set to gaps."
        )
        return CheckAndRaise(ValueError, rule)(values, pt.all((values >= 0) & (values <= last)))
    rule = f"{parent.name!r} cannot be set to gaps. Fill them first, as fit.impute() does."
    values = CheckAndRaise(ValueError, rule)(values, ~pt.any(is_gap(values)))
    return (values - np.float64(parent.centre)) / np.float64(parent.scale)


class Conditional:
    """A node's distribution in some rows.

    Parameters
    ----------
    node, variables
        The node, and its parameters by kind.
    group
        Each row's group, as a tensor of known length.
    parents
        Each parent's codes or standardised numbers.
    """

    def __init__(
        self,
        node: Regression,
        variables: Mapping[str, Tensor],
        group: Tensor,
        parents: Mapping[int, Tensor],
    ) -> None:
        self._node, self._variables, self._parts = node, variables, parts(node)
        self._group, self._parents, self._n_rows = group, parents, group.type.shape[0]

    def log_states(self) -> Tensor:
        """Give a discrete node's (state, row) log-probabilities."""
        node, response = self._node, self._node.response
        if not node.n_predictors:
            return pt.zeros((1, self._n_rows))
        eta, spacings = self._predictor(), None
        if absorbs_intercept(node):
            cutpoints = pt.atleast_2d(self._by_row("cutpoint")).T
            eta, spacings = eta - cutpoints.mean(axis=0, keepdims=True), pt.diff(cutpoints, axis=0)
        else:
            eta = np.linalg.inv(response.readout) @ eta
        return response.log_prob(eta, spacings, None, PYTENSOR)

    def distribution(self) -> Tensor:
        """Give a numeric node's PyMC distribution."""
        family = self._node.response.family
        link, eta = family.parameters[family.regressed].link, self._predictor()
        # A prior draw can reach a mean or a share that NumPy refuses to draw from.
        if link == "logit":
            eta = pt.clip(eta, -_FARTHEST, _FARTHEST)
        elif family.counts:
            eta = pt.minimum(eta, _FARTHEST)
        first = LINKS[link].inverse(eta, pt)
        others = {name: self._by_row(name) for name in family.auxiliaries}
        return family.pymc(**{family.regressed: first}, **others)

    def _by_row(self, kind: str) -> Tensor:
        """Give a variable's entries for each row, if they differ by group or by parents."""
        axes, design, picks = self._parts[kind].axes, self._node.design, []
        if axes.get("group") is not None:
            picks.append(self._group)
        if axes.get("given") is not None:
            strata = pt.as_tensor(np.arange(self._node.n_strata).reshape(design.sizes))
            picks.append(strata[tuple(self._parents[parent] for parent in design.discrete)])
        return self._variables[kind][tuple(picks)]

    def _predictor(self) -> Tensor:
        """Give the linear predictor by row; a nominal node has one for each later state."""
        node, matrix, terms = self._node, self._design(), []
        spans = {
            "coefficient": slice(int(absorbs_intercept(node)), None),
            "group_effect": slice(node.n_random),
        }
        for kind in (kind for kind in spans if kind in self._parts):
            own, columns = self._by_row(kind), matrix[:, spans[kind]]
            if self._parts[kind].axes["group"] is None:
                terms.append(pt.dot(own, columns.T))
            else:
                terms.append((own * (columns[:, None] if own.ndim == 3 else columns)).sum(-1).T)
        return sum(terms[1:], terms[0]) if terms else pt.zeros(self._n_rows)

    def _design(self) -> Tensor:
        """Give the (row, column) design matrix that the user's coefficients multiply."""
        design, sizes, blocks = self._node.design, self._node.schema.sizes, []
        for term in design.terms:
            read = term.parents if term.table is None else design.discrete
            discrete = [parent for parent in read if sizes[parent]]
            table = term.design(dict(zip(discrete, all_codes(sizes[discrete]).T, strict=True)))
            block = pt.as_tensor(table.reshape(*sizes[discrete], term.width))
            block = block[tuple(self._parents[parent] for parent in discrete)]
            for parent in (parent for parent in read if parent not in discrete):
                block = block * self._parents[parent][:, None]
            blocks.append(pt.broadcast_to(block, (self._n_rows, term.width)))
        return pt.concatenate(blocks, axis=1) @ recoding(self._node, inverse=True)
