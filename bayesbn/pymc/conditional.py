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
from bayesbn.families.builtin.weibull import WEIBULL
from bayesbn.families.response import Maths, Tensor
from bayesbn.families.support import LINKS
from bayesbn.model.labelled import absorbs_intercept, hides_intercept, part_key, parts
from bayesbn.model.regression import Regression
from bayesbn.pymc.laws import Law
from bayesbn.pymc.names import GAP
from bayesbn.pymc.priors import recoding
from bayesbn.terms.curve import Curve, Spline
from bayesbn.terms.hierarchy import Hierarchy
from bayesbn.terms.monotonic import Steps
from bayesbn.terms.term import Term

PYTENSOR = Maths(pt, pt.softplus, partial(pt.special.log_softmax, axis=0))
# A prior draw can reach a count or a share that NumPy refuses to draw, or a size that overflows.
_FARTHEST, _LARGEST = 30.0, 200.0
FORWARD = {"identity": pt.as_tensor, "log": pt.log, "logit": pm.math.logit}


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


def is_gap(values: Tensor, xp: Any = pt) -> Tensor:
    """Mark the gaps in a column."""
    return xp.isnan(values) if "float" in str(values.dtype) else xp.equal(values, GAP)


def checked(node: Regression, parents: Mapping[int, Tensor]) -> dict[int, Tensor]:
    """Check the values of a node's parents, since `pymc.do` can set any."""
    variables, event = node.schema.variables, node.schema.events.get(node.node)
    return {p: own if p == event else _checked(variables[p], own) for p, own in parents.items()}


def _checked(parent: Variable, values: Tensor) -> Tensor:
    if parent.discrete:
        last = len(parent.states) - 1
        rule = (
            f"The states of {parent.name!r} have the codes 0 to {last}, and cannot be set to gaps."
        )
        return CheckAndRaise(ValueError, rule)(values, pt.all((values >= 0) & (values <= last)))
    rule = f"{parent.name!r} cannot be set to gaps. Fill them first, as fit.impute() does."
    return CheckAndRaise(ValueError, rule)(values, ~pt.any(is_gap(values)))


class Conditional:
    """A node's distribution in some rows.

    Parameters
    ----------
    node, variables
        The node, and its parameters by `Part.key`.
    levels, n_rows
        Each row's level in each of the node's grouping columns, and the number of rows.
    parents
        Each parent's codes, or its numbers in the data's units.
    """

    def __init__(
        self,
        node: Regression,
        variables: Mapping[str, Tensor],
        levels: Mapping[str, Tensor],
        n_rows: int,
        parents: Mapping[int, Tensor],
    ) -> None:
        self._node, self._variables, self._parts = node, variables, parts(node)
        self._levels, self._parents, self._n_rows = levels, parents, n_rows
        sides = node.schema.resolved.settings(node.name).sides
        self._sides = {role: parents[node.schema.node(name)] for role, name in sides.items()}

    def variable(self) -> Tensor:
        """Give the node as an unnamed random variable. A share is not yet on its own scale."""
        node = self._node
        if node.response.discrete:
            shape = (node.n_states, self._n_rows)
            return Categorical().variable(pt.specify_shape(self.log_states(), shape))
        return node.response.family.pymc(**self._arguments())

    def _arguments(self) -> dict[str, Tensor]:
        """Give a numeric node's parameters, and any trials."""
        family, eta = self._node.response.family, self._predictor()
        if "exposure" in self._sides:
            eta = eta + pt.log(pt.cast(self._sides["exposure"], "float64"))
        if family.link == "logit":
            eta = pt.clip(eta, -_FARTHEST, _FARTHEST)
        elif family.counts:
            eta = pt.minimum(eta, _FARTHEST)
        elif family.link == "log":
            eta = pt.clip(eta, -_LARGEST, _LARGEST)
        if self._node.response.standard:
            return {"mu": eta, "sigma": np.float64(1)}
        arguments = {name: self.auxiliary(name) for name in family.auxiliaries}
        if family.trials:
            arguments[family.trials] = self._trials()
        first = LINKS[family.parameters[family.regressed].link].inverse(eta, pt)
        return {family.regressed: first, **arguments}

    def log_prob(self, value: Tensor) -> Tensor:
        """Give each row's log-density in the data's units, or its log-survival if censored."""
        family, variable, stretch = self._node.response.family, self.variable(), 0.0
        if bounds := self._node.variable.bounds:
            value = (value - np.float64(bounds[0])) / np.diff(bounds)[0]
            stretch = np.log(np.diff(bounds)[0]) * (pt.neq(value, 0) if family.hurdle else 1)
        if family.trials:
            # A sum runs past the trials, where the gradient would be NaN.
            possible = value <= self._trials()
            return pt.switch(possible, pm.logp(variable, value * possible, warn_rvs=False), -np.inf)
        logp = pm.logp(variable, value, warn_rvs=False) - stretch
        if "event" not in self._sides:
            return logp
        if family is WEIBULL:
            # PyMC goes by way of the cdf, which rounds to 1 in the far tail.
            survival = family.function("log_survival")(value, **self._arguments())
        else:
            survival = pm.logccdf(variable, value, warn_rvs=False)
        return pt.switch(pt.eq(self._sides["event"], 0), survival, logp)

    def log_states(self) -> Tensor:
        """Give a discrete node's (state, row) log-probabilities."""
        node, response = self._node, self._node.response
        if not node.n_predictors:
            return pt.zeros((1, self._n_rows))
        eta, spacings = self._predictor(), None
        if absorbs_intercept(node):
            cutpoints = pt.atleast_2d(self._by_row("cutpoint")).T
            eta, spacings = eta - cutpoints.mean(axis=0, keepdims=True), pt.diff(cutpoints, axis=0)
            if effects := self._aux_effects():
                spacings = spacings * pt.exp(pt.clip(pt.add(*effects).T, -_FARTHEST, _FARTHEST))
        else:
            eta = np.linalg.inv(response.readout) @ eta
        return response.log_prob(eta, spacings, None, PYTENSOR)

    def auxiliary(self, name: str) -> Tensor:
        """Give one of a numeric node's other parameters, moved by any groups and slopes."""
        node, value = self._node, self._by_row(name)
        shifts = [own[:, node.response.aux_names.index(name)] for own in self._aux_effects()]
        if (kind := f"{name}_slope") in node.response.slope_kinds:
            parents = map(node.schema.node, self._parts[kind].axes["parent"] or ())
            centred = pt.stack([self._parents[p] - node.schema.centres[p] for p in parents], axis=1)
            shifts.append((self._by_row(kind) * centred).sum(axis=1))
        if not shifts:
            return value
        link, shift = node.response.family.parameters[name].link, sum(shifts[1:], shifts[0])
        return LINKS[link].inverse(FORWARD[link](value) + pt.clip(shift, -_FARTHEST, _FARTHEST), pt)

    def _aux_effects(self) -> list[Tensor]:
        """Give the (row, auxiliary) effects of each column that has any."""
        varying = (own.column for own in self._node.hierarchies if own.n_aux)
        return [self._by_row(part_key(self._node, "group_aux_effect", own)) for own in varying]

    def _effects(self, hierarchy: Hierarchy) -> str:
        return part_key(self._node, "group_effect", hierarchy.column)

    def _by_row(self, kind: str) -> Tensor:
        """Give a variable's entries for each row, if they differ by group or by parents."""
        axes, design, picks = self._parts[kind].axes, self._node.design, []
        if axes.get("group") is not None:
            picks.append(self._levels[str(self._parts[kind].column)])
        if axes.get("given") is not None:
            strata = pt.as_tensor(np.arange(self._node.n_strata).reshape(design.sizes))
            picks.append(strata[tuple(self._parents[parent] for parent in design.discrete)])
        return self._variables[kind][tuple(picks)]

    def _trials(self) -> Tensor:
        trials = self._node.schema.resolved.settings(self._node.name).trials
        return np.int64(trials) if isinstance(trials, int) else self._sides["trials"]

    def _predictor(self) -> Tensor:
        """Give the linear predictor by row; a nominal node has one for each later state."""
        node, matrix, terms = self._node, self._design(), []
        # Each of these matrices gives the columns that the user's coding multiplies.
        recodings = {"coefficient": recoding(node, inverse=True)[:, hides_intercept(node) :]}
        # A continuous latent node is centred where its parents are.
        recodings["coefficient"][0] *= not node.response.standard
        for hierarchy in node.hierarchies:
            chosen = np.eye(node.design.width)[:, hierarchy.columns]
            recodings[self._effects(hierarchy)] = chosen @ recoding(node, True, hierarchy)
        for kind in (kind for kind in recodings if kind in self._parts):
            own, columns = self._by_row(kind), matrix @ recodings[kind]
            if self._parts[kind].axes["group"] is None:
                terms.append(pt.dot(own, columns.T))
            else:
                terms.append((own * (columns[:, None] if own.ndim == 3 else columns)).sum(-1).T)
        terms += [self._departures(*own) for own in node.design.steps]
        return sum(terms[1:], terms[0]) if terms else pt.zeros(self._n_rows)

    def _departures(self, whole: int, steps: Steps, columns: slice) -> Tensor:
        """Give what a monotonic effect adds to the line through its ends."""

        def entries(kind: str, first: int, width: int) -> Tensor:
            own = self._by_row(kind)[..., first : first + width]
            return pt.atleast_2d(own if self._parts[kind].axes["state"] is None else own[..., 0, :])

        shift = int(hides_intercept(self._node))
        effect = entries("coefficient", whole - shift, 1)
        for own in (own for own in self._node.hierarchies if whole in own.columns):
            effect = effect + entries(self._effects(own), own.columns.tolist().index(whole), 1)
        shares = steps.departures(
            entries("coefficient", columns.start - shift, steps.width).T, PYTENSOR
        )
        return (effect * shares.T * self._columns(steps)).sum(-1)

    def _design(self) -> Tensor:
        """Give the (row, column) design matrix on the standardised scale."""
        blocks = [
            pt.broadcast_to(
                np.float64(0) if isinstance(term, Steps) else self._columns(term),
                (self._n_rows, term.width),
            )
            for term in self._node.design.terms
        ]
        return pt.concatenate(blocks, axis=1)

    def _columns(self, term: Term) -> Tensor:
        """Give a term's columns on the standardised scale."""
        if isinstance(term, Curve):
            return _piecewise(term.spline, self._standardised(term.parents[0]))
        sizes = self._node.schema.sizes
        read = term.parents if term.table is None else self._node.design.discrete
        discrete = [parent for parent in read if sizes[parent]]
        table = term.design(dict(zip(discrete, all_codes(sizes[discrete]).T, strict=True)))
        block = pt.as_tensor(table.reshape(*sizes[discrete], term.width))
        block = block[tuple(self._parents[parent] for parent in discrete)]
        for parent in (parent for parent in read if parent not in discrete):
            block = block * self._standardised(parent)[:, None]
        return block

    def _standardised(self, parent: int) -> Tensor:
        schema = self._node.schema
        return (self._parents[parent] - schema.centres[parent]) / schema.scales[parent]


def _piecewise(spline: Spline, x: Tensor) -> Tensor:
    """Evaluate a `Spline`."""
    piece = (x[:, None] >= spline.x[1:-1]).sum(axis=1)
    distance, found = (x - pt.as_tensor(spline.x)[piece])[:, None], 0.0
    for coefficients in spline.c:
        found = found * distance + pt.as_tensor(coefficients)[piece]
    return found
