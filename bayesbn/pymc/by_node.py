"""The readable PyMC model, with variables named by node."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesbn.arrays import Array
from bayesbn.families.response import Maths, Tensor
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.cells import Points, find_cells
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.pymc.ops import CorrelationFactors, SumOut
from bayesbn.spec.labels import safe_name

PYTENSOR = Maths(pt, pt.softplus, partial(pt.special.log_softmax, axis=0))
_RESERVED = ("chain", "draw", "row", "group", "missing", "incomplete")


@dataclass(frozen=True, eq=False)
class _Node:
    """A regression with its (group, predictor, column) and (unit, stratum, aux) tensors."""

    regression: Regression
    coefficients: Tensor
    aux: Tensor

    def local(self, group: Array, codes: Array, values: Tensor) -> tuple[Tensor, Tensor]:
        """Give the (predictor, row) linear predictors and the (aux, row) auxiliaries."""
        node, design = self.regression, self.regression.design
        columns = [[design.continuous.index(p) for p in monomial] for monomial in design.monomials]
        matrix = design.rows(codes)
        if design.continuous:
            features = pt.stack([pt.prod(values[:, np.array(c, int)], axis=1) for c in columns], 1)
            matrix = matrix * features[:, design.monomial_of]
        if node.n_groups == 1:
            eta = self.coefficients[0] @ matrix.T
        else:
            eta = (self.coefficients[group] * matrix[:, None, :]).sum(axis=-1).T
        aux = self.aux[group * (node.n_units > 1), node.stratum(codes)].T
        return pt.specify_shape(eta, (node.n_predictors, len(group))), pt.specify_shape(
            aux, (node.n_aux, len(group))
        )


def _variable_name(node: Regression) -> str:
    name = safe_name(node.name).replace(".", "%2E").replace(":", "%3A")
    return f"{name}.observed" if name in _RESERVED else name


def add_nodes(program: Program) -> None:
    """Add every node's priors and likelihood to the current model."""
    schema, nodes, table = program.schema, program.nodes, program.table
    pm.modelcontext(None).add_coord("row", np.arange(len(table)))
    if schema.groups:
        pm.modelcontext(None).add_coord("group", list(map(str, schema.groups)))
    cases = cases_of(schema, table)
    active, built = cases.active.copy(), {}
    for node in (nodes[index] for index in schema.order):
        if node.n_predictors:
            built[node.node] = _add_priors(node)
        if not node.n_predictors:
            active[:, node.node] = False
        elif not np.isnan(cases.values[:, [node.node, *schema.parents[node.node]]]).any():
            _observe(built[node.node], cases, table.values[:, node.node])
            active[:, node.node] = False
    if active.any():
        jacobian = (active & ~np.isnan(table.values)) @ schema.log_units
        log_prob = _incomplete_rows(built, replace(cases, active=active)) - jacobian
        observed = np.zeros(len(table))
        pm.CustomDist("incomplete", log_prob, logp=_given_logp, observed=observed, dims="row")


def _given_logp(value: Tensor, log_prob: Tensor) -> Tensor:
    return log_prob


def _add_priors(node: Regression) -> _Node:
    prefix, design = _variable_name(node).removesuffix(".observed"), node.design

    def dim(name: str, labels: Sequence[Any]) -> str:
        pm.modelcontext(None).add_coord(f"{prefix}.{name}", list(labels))
        return f"{prefix}.{name}"

    def positive(slot: str, *dims: str) -> Tensor:
        prior = getattr(node.priors, slot)
        return getattr(pm, type(prior).__name__)(
            f"{prefix}.{slot}", **vars(prior), dims=dims or None
        )

    unit = ["group"] * (node.pooling == "none")
    contrast = [dim("contrast", range(node.n_predictors))] if node.n_predictors > 1 else []
    column_names = design.contrast_labels
    mean, sd = node.coefficient_prior
    dims = (*unit, *contrast, dim("column", column_names))
    coefficients = pm.Normal(f"{prefix}.coefficient", mean if contrast else mean[0], sd, dims=dims)
    coefficients = coefficients.reshape((node.n_units, node.n_predictors, design.width))
    if node.orders:
        scales = positive("interaction_sd", *unit, dim("order", node.orders))
        scales = pt.concatenate([scales.reshape((node.n_units, -1)), pt.ones((node.n_units, 1))], 1)
        coefficients = coefficients * scales[:, node.order_of][:, None, :]
    if n := node.n_random:
        terms = dim("term", [term.name for term in node.hierarchy.terms])
        scales = positive("group_sd", terms)[design.term_of[:n]]
        dims = ("group", *contrast, dim("random_column", column_names[:n]))
        z = pm.Normal(f"{prefix}.group_z", dims=dims).reshape((node.n_groups, node.n_predictors, n))
        if node.hierarchy.correlated:
            shapes = node.hierarchy.shapes
            share = pm.Beta(f"{prefix}.partial_correlation", shapes, shapes)
            factor = CorrelationFactors()(2 * share - 1, node.hierarchy.first, np.zeros(n * n))
            z = z @ factor.reshape((n, n)).T
        coefficients = coefficients + (z * scales) @ np.eye(n, design.width)
    shape = (node.n_units, node.n_strata, node.n_aux)
    aux = pt.zeros(shape)
    if node.n_aux:
        count = node.n_strata * node.n_aux
        own = [dim("index", range(count))] if count > 1 else []
        aux = positive(node.response.aux_names[0], *unit, *own).reshape(shape)
    return _Node(node, coefficients, aux)


def _observe(built: _Node, cases: Cases, observed: Array) -> None:
    node, variable = built.regression, built.regression.variable
    codes = cases.codes(slice(None), list(node.design.discrete))
    values = pt.as_tensor(cases.values[:, list(node.design.continuous)])
    eta, aux = built.local(cases.group * (node.n_groups > 1), codes, values)
    if variable.discrete:
        observed = observed.astype(int)
    else:
        eta, aux = variable.centre + variable.scale * eta, variable.scale * aux
    name, settings = _variable_name(node), {"observed": observed, "dims": "row"}
    if variable.discrete:
        pm.Categorical(name, logit_p=node.response.log_prob(eta, aux, None, PYTENSOR).T, **settings)
    else:
        pm.Normal(name, eta[0], aux[0], **settings)


def _incomplete_rows(built: dict[int, _Node], cases: Cases) -> Tensor:
    """Give each row's log-probability of the incomplete families, given its missing numbers."""
    found, n_unknown = find_cells(cases), int(cases.unknown.sum())
    missing = pm.Flat("missing", shape=n_unknown) if n_unknown else None
    cells = pt.concatenate(
        [_cells(built[n], points, missing) for n, points in found.points.items()]
    )
    circuit, total = found.circuit, pt.zeros(len(cases))
    rows, columns = circuit.row_cells.nonzero()
    total = total[rows].inc(cells[columns])
    if len(circuit.roots):
        terms = np.array([circuit.left, circuit.right, circuit.out])
        rows, columns = circuit.row_roots.nonzero()
        total = total[rows].inc(SumOut()(cells[circuit.leaves], terms, circuit.roots)[columns])
    return total


def _cells(built: _Node, points: Points, missing: Tensor) -> Tensor:
    values = pt.as_tensor(np.nan_to_num(points.values))
    if (points.slots >= 0).any():
        values = pt.where(points.slots >= 0, missing[points.slots], values)
    eta, aux = built.local(points.group[points.config], points.codes[points.config], values)
    family = built.regression.response
    own = None if family.discrete else values[:, -1]
    return family.log_prob(eta, aux, own, PYTENSOR).ravel()
