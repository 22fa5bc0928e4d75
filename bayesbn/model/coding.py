"""Between the coefficients that are sampled and those that a user reads.

The sampler's have sum-to-zero contrasts and standardised columns, so that priors treat states
and units alike. A user's are coded as in R: differences from each parent's first state, slopes
in the data's units, and lower-order terms where the other parents are at their first state or
at zero. The two describe the same linear predictor.
"""

import math

import numpy as np

from bayesbn.arrays import Array
from bayesbn.families.response import contrasts, differences
from bayesbn.model.regression import Regression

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


def to_user(node: Regression, coefficients: Array, deviation: bool = False) -> Array:
    """Recode (predictor, leading columns, ...) coefficients, or a group's deviations in them."""
    shown = np.tensordot(node.response.readout, coefficients, axes=1)
    shown = recode(node, shown, inverse=False) * node.response.unit
    shown[:, 0] += node.response.offset * (not deviation)
    return shown


def from_user(node: Regression, shown: Array, deviation: bool = False) -> Array:
    """Invert `to_user`."""
    shown = np.array(shown)
    shown[:, 0] -= node.response.offset * (not deviation)
    coefficients = recode(node, shown / node.response.unit, inverse=True)
    return np.tensordot(np.linalg.inv(node.response.readout), coefficients, axes=1)


def recode(node: Regression, values: Array, inverse: bool, units: bool = True) -> Array:
    """Recode the column axis of (any, column, ...) values, for discrete parents and ``units``."""
    design, variables, centred = node.design, node.schema.variables, centred_parents(node)
    shape = values.shape
    flat = np.array(values.swapaxes(0, 1), order="C").reshape(shape[1], -1)
    blocks = {
        term.parents: flat[design.columns(index)]
        for index, term in enumerate(design.terms)
        if term.coded and design.offsets[index] < shape[1]
    }
    for term, column in zip(design.terms, design.offsets, strict=False):
        if not term.coded and column < shape[1]:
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


def term_units(node: Regression) -> Array:
    """Give, for each random term, what turns its standardised scale into the user's units."""
    scales = node.schema.scales
    terms = node.hierarchy.terms
    return np.array(
        [node.response.unit / term.scale / scales[list(term.parents)].prod() for term in terms]
    )
