"""Between the coefficients that are sampled and those that a user reads.

The sampler's have sum-to-zero contrasts and standardised columns, so that priors treat states
and units alike. A user's are coded as in R: differences from each parent's first state, slopes
in the data's units, and lower-order terms where the other parents are at their first state or
at zero. The two describe the same linear predictor.
"""

import math

import numpy as np
from scipy.linalg import block_diag

from bayesbn.arrays import Array, starts
from bayesbn.families.response import contrasts, differences
from bayesbn.model.regression import Regression
from bayesbn.terms.hierarchy import Hierarchy

# Further from zero than this many scales, an intercept at zero would lose digits.
_FAR = 1e4


def centred_parents(node: Regression) -> list[int]:
    """List the parents that stay at their centre: a mean over states, or the column's centre.

    A parent can only be moved from there if every term that has it also appears without it.
    """
    terms, variables = {term.parents for term in node.design.terms}, node.schema.variables
    return [
        parent
        for parent in node.schema.parents[node.node]
        if abs(variables[parent].centre) > _FAR * variables[parent].scale
        or any(tuple(p for p in term if p != parent) not in terms for term in terms)
    ]


def to_user(node: Regression, coefficients: Array, of: Hierarchy | None = None) -> Array:
    """Recode (predictor, column, ...) coefficients, or the effects ``of`` a hierarchy."""
    shown = np.tensordot(node.response.readout * node.response.unit, coefficients, axes=1)
    shown = recode(node, shown, inverse=False, of=of)
    shown[:, 0] += node.response.offset * (of is None)
    return shown


def from_user(node: Regression, shown: Array, of: Hierarchy | None = None) -> Array:
    """Invert `to_user`."""
    shown = np.array(shown)
    shown[:, 0] -= node.response.offset * (of is None)
    across = np.linalg.inv(node.response.readout) / node.response.unit
    return np.tensordot(across, recode(node, shown, inverse=True, of=of), axes=1)


def recode(
    node: Regression, values: Array, inverse: bool, units: bool = True, of: Hierarchy | None = None
) -> Array:
    """Recode the column axis of (any, column, ...) values, for discrete parents and ``units``."""
    design, variables, centred = node.design, node.schema.variables, centred_parents(node)
    shape = values.shape
    flat = np.array(values.swapaxes(0, 1), order="C").reshape(shape[1], -1)
    terms = of.terms if of else design.terms
    placed = list(zip(terms, starts(np.array([term.width for term in terms])), strict=False))
    blocks = {term.parents: flat[at : at + term.width] for term, at in placed if term.coded}
    for term, column in placed:
        if not term.coded:
            flat[0] += flat[column] * term.centre * (1 if inverse else -1 / term.scale)
            flat[column : column + term.width] *= term.scale if inverse else 1 / term.scale
    for parent in node.schema.parents[node.node] if units else design.discrete:
        variable, size = variables[parent], len(variables[parent].states)
        if variable.discrete:
            within, base = differences(size), contrasts(size)[:1]
        else:
            within, base = np.eye(1) / variable.scale, -np.eye(1) * variable.centre / variable.scale
        if inverse:
            within = np.linalg.inv(within)
            base = -base @ within
        for parents in (parents for parents in blocks if parent in parents):
            before = parents[: parents.index(parent)]
            lead = math.prod(max(len(variables[p].states) - 1, 1) for p in before)
            block = blocks[parents].reshape(lead, len(within), -1)
            if parent not in centred:
                lower = blocks[tuple(p for p in parents if p != parent)]
                lower += (base @ block).reshape(lower.shape)
            block[:] = within @ block
    return flat.reshape(shape[1], shape[0], *shape[2:]).swapaxes(0, 1)


def sd_units(node: Regression, hierarchy: Hierarchy) -> Array:
    """Give what turns each of a hierarchy's sds into the user's units."""
    scales, unit = node.schema.scales, node.response.unit
    of_terms = [unit / term.scale / scales[list(term.parents)].prod() for term in hierarchy.terms]
    return hierarchy.structure.unit * np.append(of_terms, np.ones(len(hierarchy.aux_names)))


def between_readout(node: Regression, hierarchy: Hierarchy) -> Array:
    """Give the matrix that turns one predictor's between coefficients into a user's."""
    own = (term.readout / node.schema.scales[term.parents[0]] for term in hierarchy.between)
    return node.response.unit * block_diag(np.zeros((0, 0)), *own)
