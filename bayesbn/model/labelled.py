"""Draws under the user's labels and units: the form that `idata` and files hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import block_diag

from bayesbn.arrays import Array
from bayesbn.model.coding import from_user, term_units, to_user
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.spec.labels import Label, safe_name


@dataclass(frozen=True)
class Part:
    """One posterior variable of a node.

    Attributes
    ----------
    axes
        The name and the labels of each axis. One whose labels are None has length 1, and is
        left out of the posterior.
    """

    node: str
    kind: str
    axes: dict[str, Sequence[Label] | None]

    @property
    def name(self) -> str:
        """The variable's name."""
        return f"{safe_name(self.node)}.{self.kind}"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one draw, with every axis."""
        return tuple(1 if labels is None else len(labels) for labels in self.axes.values())

    @property
    def coords(self) -> dict[str, Array]:
        """The dimensions and their labels."""
        return {
            axis if axis == "group" else f"{safe_name(self.node)}.{axis}": coordinate(labels)
            for axis, labels in self.axes.items()
            if labels is not None
        }


def coordinate(labels: Sequence[Label]) -> Array:
    """Make labels an array that a file can hold: of their own type if they share one, else text."""
    kinds = {type(label) for label in labels}
    array = np.array(labels)
    plain = kinds in ({bool}, {int}, {float}, {int, float}) and array.dtype != object
    return array if plain else np.array([str(label) for label in labels], dtype=object)


def absorbs_intercept(node: Regression) -> bool:
    """Tell whether the auxiliaries that a user reads hold the intercept, as cutpoints do."""
    return bool(node.response.aux_labels(node.variable.states))


def _scale_axis(node: Regression, slot: str) -> dict[str, Any]:
    labels = [scale.label for scale in node.scales if scale.slot == slot]
    return {"curve" if slot == "smooth_sd" else "order": None if labels == [None] else labels}


def parts(node: Regression) -> dict[str, Part]:
    """List a node's posterior variables by kind."""
    schema, design, states = node.schema, node.design, node.variable.states
    unit = {"group": schema.groups if node.pooling == "none" else None}
    state = {"state": node.response.predictor_labels(states)}
    parents = [schema.variables[parent] for parent in design.discrete]
    strata = product(*([f"{v.name}[{s}]" for s in v.states] for v in parents))
    given = list(map(":".join, strata)) if node.n_strata > 1 else None
    layouts: dict[str, dict[str, Any]] = {
        "coefficient": {**unit, **state, "term": design.labels[absorbs_intercept(node) :]},
        **{
            kind: {**unit, "given": given, "cut": node.response.aux_labels(states) or None}
            for kind in node.response.aux_kinds
        },
        **{
            kind: {**unit, "given": given, "parent": schema.resolved.settings(node.name).spread}
            for kind in node.response.slope_kinds
        },
        "group_sd": {"random": [term.name for term in node.hierarchy.terms]},
        "correlation": {
            "pair": [f"{design.labels[j]} ~ {design.labels[i]}" for i, j in node.hierarchy.pairs]
        },
        **{slot: unit | _scale_axis(node, slot) for slot in node.scale_slots},
        "group_effect": {"group": schema.groups, **state, "effect": design.labels[: node.n_random]},
    }
    found = {kind: Part(node.name, kind, axes) for kind, axes in layouts.items()}
    return {kind: part for kind, part in found.items() if 0 not in part.shape}


def _readout(node: Regression) -> Array:
    return block_diag(*(term.readout for term in node.hierarchy.terms))


def _show(node: Regression, draws: Parameters) -> Iterator[tuple[str, Array]]:
    def recode(coefficients: Array, deviation: bool = False) -> Array:
        return np.moveaxis(to_user(node, np.moveaxis(coefficients, 0, 2), deviation), 2, 0)

    shown = recode(draws.top)
    yield "coefficient", shown[:, :, absorbs_intercept(node) :]
    aux = np.moveaxis(node.response.show_aux(np.moveaxis(draws.aux, 2, 0), shown[:, :1, 0]), 0, 2)
    yield from ((kind, aux[:, :, own]) for kind, own in node.response.aux_kinds.items())
    yield from ((slot, draws.scales[:, own]) for slot, own in node.scale_slots.items())
    if node.n_random:
        yield "group_sd", draws.group_sd * term_units(node)[:, None]
        yield "group_effect", recode(draws.effects(node), deviation=True)
    if node.hierarchy.correlated:
        rows, columns = np.array(node.hierarchy.pairs).T
        factor = np.tensordot(_readout(node), draws.factor, axes=1)
        yield "correlation", (factor[rows] * factor[columns]).sum(axis=1)


def to_dataset(nodes: Sequence[Regression], draws: Sequence[Parameters], chains: int) -> xr.Dataset:
    """Label draws, which run chain after chain."""
    variables, coords = {}, dict[str, Array]()
    for node, parameters in zip(nodes, draws, strict=True):
        layout = parts(node)
        for kind, values in _show(node, parameters) if layout else ():
            if kind in layout:
                part = layout[kind]
                shape = (chains, -1, *map(len, part.coords.values()))
                values = np.ascontiguousarray(np.moveaxis(values, -1, 0)).reshape(shape)
                variables[part.name] = (("chain", "draw", *part.coords), values)
                coords |= part.coords
    n_draws = draws[0].coefficients.shape[-1] // chains
    return xr.Dataset(variables, {"chain": np.arange(chains), "draw": np.arange(n_draws), **coords})


def from_dataset(node: Regression, posterior: xr.Dataset) -> Parameters:
    """Invert `to_dataset` for one node."""
    n_draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    shown = {
        kind: np.moveaxis(posterior[part.name].to_numpy().reshape(n_draws, *part.shape), 0, -1)
        for kind, part in parts(node).items()
    }
    return from_shown(node, shown, n_draws)


def from_shown(node: Regression, shown: dict[str, Array], n_draws: int) -> Parameters:
    """Turn a node's variables, each shaped like its `Part` with draws last, into parameters."""
    draws = Parameters.zeros(node, n_draws)
    if not shown:
        return draws

    def recode(values: Array, deviation: bool = False) -> Array:
        return np.moveaxis(from_user(node, np.moveaxis(values, 0, 2), deviation), 2, 0)

    coefficients = np.zeros((node.n_units, *draws.coefficients.shape[1:]))
    coefficients[:, :, absorbs_intercept(node) :] = shown.get("coefficient", 0)
    if node.response.aux_kinds:
        aux = np.concatenate([shown[kind] for kind in node.response.aux_kinds], axis=2)
        if absorbs_intercept(node):
            coefficients[:, :, 0] = -aux.mean(axis=2)
        draws.aux[:] = np.moveaxis(node.response.read_aux(np.moveaxis(aux, 2, 0)), 0, 2)
    draws.coefficients[:] = coefficients = recode(coefficients)
    for slot, own in node.scale_slots.items():
        draws.scales[:, own] = shown.get(slot, 0)
    if node.n_random:
        draws.shared[:] = coefficients
        if node.n_groups:
            effects = recode(shown["group_effect"], deviation=True)
            draws.coefficients[:, :, : node.n_random] += effects
        draws.group_sd[:] = shown["group_sd"] / term_units(node)[:, None]
    if node.hierarchy.correlated:
        readout, (rows, columns) = _readout(node), np.array(node.hierarchy.pairs).T
        matrix = np.tile(readout @ readout.T, (n_draws, 1, 1))
        matrix[:, rows, columns] = matrix[:, columns, rows] = shown["correlation"].T
        inverse = np.linalg.inv(readout)
        matrix = inverse @ matrix @ inverse.T + 1e-12 * np.eye(node.n_random)
        draws.factor[:] = np.moveaxis(np.linalg.cholesky(matrix), 0, -1)
    return draws
