"""Draws under the user's labels and units: the form that `idata` and files hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import block_diag

from bayesbn.arrays import Array
from bayesbn.model.coding import between_readout, from_user, sd_units, to_user
from bayesbn.model.parameters import Parameters, Variation
from bayesbn.model.regression import Regression
from bayesbn.spec.labels import Label, safe_name
from bayesbn.terms.hierarchy import Hierarchy

# The kinds of variable that each partially pooled grouping column has of its own.
GROUP_SCALES = ("group_sd", "correlation", "autocorrelation", "spatial_share")
GROUP_EFFECTS = ("group_effect", "group_aux_effect")
GROUP_KINDS = (*GROUP_SCALES, "between", *GROUP_EFFECTS)


@dataclass(frozen=True)
class Part:
    """One posterior variable of a node.

    Attributes
    ----------
    axes
        The name and the labels of each axis. One whose labels are None has length 1, and is
        left out of the posterior.
    column, suffix
        The grouping column whose effects or groups it holds, if any, and what ends the names of
        that column's variables and dimensions: nothing, unless the network has several.
    """

    node: str
    kind: str
    axes: dict[str, Sequence[Label] | None]
    column: str | None = None
    suffix: str = ""

    @property
    def key(self) -> str:
        """What `parts` lists it under."""
        return self.kind + self.suffix * (self.kind in GROUP_KINDS)

    @property
    def name(self) -> str:
        """The variable's name."""
        return f"{safe_name(self.node)}.{self.key}"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one draw, with every axis."""
        return tuple(1 if labels is None else len(labels) for labels in self.axes.values())

    @property
    def coords(self) -> dict[str, Array]:
        """The dimensions and their labels."""
        shown = ((axis, labels) for axis, labels in self.axes.items() if labels is not None)
        return {self.dim(axis): coordinate(labels) for axis, labels in shown}

    def dim(self, axis: str) -> str:
        """Name the dimension of an axis."""
        if axis == "group":
            return axis + self.suffix
        own = self.kind in GROUP_KINDS and axis != "state"
        return f"{safe_name(self.node)}.{axis}{self.suffix * own}"


def coordinate(labels: Sequence[Label]) -> Array:
    """Make labels an array that a file can hold: of their own type if they share one, else text."""
    kinds = {type(label) for label in labels}
    array = np.array(labels)
    plain = kinds in ({bool}, {int}, {float}, {int, float}) and array.dtype != object
    return array if plain else np.array([str(label) for label in labels], dtype=object)


def absorbs_intercept(node: Regression) -> bool:
    """Tell whether the auxiliaries that a user reads hold the intercept, as cutpoints do."""
    return bool(node.response.aux_labels(node.variable.states))


def hides_intercept(node: Regression) -> bool:
    """Tell whether the coefficients that a user reads lack the intercept, for that or any cause."""
    return absorbs_intercept(node) or node.response.standard


def _scale_axis(node: Regression, slot: str) -> dict[str, Any]:
    labels = [scale.label for scale in node.scales if scale.slot == slot]
    return {"curve" if slot == "smooth_sd" else "order": None if labels == [None] else labels}


def parts(node: Regression) -> dict[str, Part]:
    """List a node's posterior variables by `Part.key`: with one grouping column, by kind.

    Those of a tied node are its source's.
    """
    node = node.source
    schema, design, states = node.schema, node.design, node.variable.states
    apart = node.groups[0] if node.pooling == "none" else None
    unit = {"group": schema.grouping(apart).labels if apart else None}
    state = {"state": node.response.predictor_labels(states)}
    parents = [schema.variables[parent] for parent in design.discrete]
    strata = product(*([f"{v.name}[{s}]" for s in v.states] for v in parents))
    given = list(map(":".join, strata)) if node.n_strata > 1 else None
    layouts: dict[str, dict[str, Any]] = {
        "coefficient": {**unit, **state, "term": design.labels[hides_intercept(node) :]},
        **{
            kind: {**unit, "given": given, "cut": node.response.aux_labels(states) or None}
            for kind in node.response.aux_kinds
        },
        **{
            kind: {**unit, "given": given, "parent": schema.resolved.settings(node.name).spread}
            for kind in node.response.slope_kinds
        },
        **{slot: unit | _scale_axis(node, slot) for slot in node.scale_slots},
    }
    sets = [(apart, layouts), *((h.column, _hierarchy_parts(node, h)) for h in node.hierarchies)]
    found = (
        Part(node.name, kind, axes, column, _suffix(node, column) if column else "")
        for column, own in sets
        for kind, axes in own.items()
    )
    return {part.key: part for part in found if 0 not in part.shape}


def _hierarchy_parts(node: Regression, hierarchy: Hierarchy) -> dict[str, dict[str, Any]]:
    response, states = node.response, node.variable.states
    level, state = (
        {"group": hierarchy.grouping.labels},
        {"state": response.predictor_labels(states)},
    )
    columns = [label for term in hierarchy.terms for label in term.labels]
    kinds = [f"{response.parameter(name).link} {name}" for name in hierarchy.aux_names]
    kinds = [kind.removeprefix("identity ") for kind in kinds]
    each = [f"log gap {s}" for s in states[1:-1]] if absorbs_intercept(node) else kinds
    shape = hierarchy.structure.shape_name
    return {
        "group_sd": {"random": [*(term.name for term in hierarchy.terms), *kinds]},
        "correlation": {"pair": [f"{columns[j]} ~ {columns[i]}" for i, j in hierarchy.pairs]},
        **({shape: {"shape": None}} if shape else {}),
        "between": {**state, "level": [name for own in hierarchy.between for name in own.labels]},
        "group_effect": {**level, **state, "effect": columns},
        "group_aux_effect": {**level, "auxiliary": each[: hierarchy.n_aux]},
    }


def part_key(node: Regression, kind: str, column: str) -> str:
    """Give the key in `parts` of one kind of a grouping column's variables."""
    return kind + _suffix(node, column)


def _suffix(node: Regression, column: str) -> str:
    return f".{safe_name(column)}" * (len(node.schema.groupings) > 1)


def _readout(hierarchy: Hierarchy) -> Array:
    return block_diag(*(term.readout for term in hierarchy.terms))


def _recoded(change: Any, node: Regression, values: Array, of: Hierarchy | None = None) -> Array:
    """Apply `to_user` or `from_user` to (unit or level, predictor, column, draw) values."""
    return np.moveaxis(change(node, np.moveaxis(values, 0, 2), of), 2, 0)


def _show(node: Regression, draws: Parameters) -> Iterator[tuple[str, Array]]:
    shown = _recoded(to_user, node, draws.coefficients)
    yield "coefficient", shown[:, :, hides_intercept(node) :]
    aux = np.moveaxis(node.response.show_aux(np.moveaxis(draws.aux, 2, 0), shown[:, :1, 0]), 0, 2)
    yield from ((kind, aux[:, :, own]) for kind, own in node.response.aux_kinds.items())
    yield from ((slot, draws.scales[:, own]) for slot, own in node.scale_slots.items())
    for hierarchy, variation in zip(node.hierarchies, draws.groups, strict=True):
        for kind, values in _show_variation(node, hierarchy, variation):
            yield part_key(node, kind, hierarchy.column), values


def _show_variation(
    node: Regression, hierarchy: Hierarchy, own: Variation
) -> Iterator[tuple[str, Array]]:
    yield "group_sd", own.sd * sd_units(node, hierarchy)[:, None]
    yield "group_effect", _recoded(to_user, node, own.effects, hierarchy)
    yield "group_aux_effect", own.aux
    between = np.tensordot(node.response.readout, own.between, axes=1)
    yield "between", between_readout(node, hierarchy) @ between
    if hierarchy.structure.shape_name:
        yield hierarchy.structure.shape_name, own.shape
    if hierarchy.correlated:
        rows, columns = np.array(hierarchy.pairs).T
        factor = np.tensordot(_readout(hierarchy), own.factor, axes=1)
        yield "correlation", (factor[rows] * factor[columns]).sum(axis=1)


def to_dataset(nodes: Sequence[Regression], draws: Sequence[Parameters], chains: int) -> xr.Dataset:
    """Label draws, which run chain after chain."""
    variables, coords = {}, dict[str, Array]()
    for node, parameters in zip(nodes, draws, strict=True):
        layout = {} if node.tied else parts(node)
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

    coefficients = draws.coefficients
    coefficients[:, :, hides_intercept(node) :] = shown.get("coefficient", 0)
    if node.response.aux_kinds:
        aux = np.concatenate([shown[kind] for kind in node.response.aux_kinds], axis=2)
        if absorbs_intercept(node):
            coefficients[:, :, 0] = -aux.mean(axis=2)
        draws.aux[:] = np.moveaxis(node.response.read_aux(np.moveaxis(aux, 2, 0)), 0, 2)
    coefficients[:] = _recoded(from_user, node, coefficients)
    if node.response.standard:
        coefficients[:, :, 0] = 0
    for slot, own in node.scale_slots.items():
        draws.scales[:, own] = shown.get(slot, 0)
    for hierarchy, variation in zip(node.hierarchies, draws.groups, strict=True):
        mine = {key: part for key, part in parts(node).items() if part.column == hierarchy.column}
        _read_variation(node, hierarchy, {mine[key].kind: shown[key] for key in mine}, variation)
    return draws


def _read_variation(
    node: Regression, hierarchy: Hierarchy, shown: dict[str, Array], own: Variation
) -> None:
    own.sd[:] = shown["group_sd"] / sd_units(node, hierarchy)[:, None]
    own.aux[:] = shown.get("group_aux_effect", 0)
    own.shape[:] = shown.get(hierarchy.structure.shape_name or "", 0)
    if hierarchy.n_levels:
        own.effects[:] = _recoded(from_user, node, shown["group_effect"], hierarchy)
    if hierarchy.n_between:
        between = np.linalg.inv(between_readout(node, hierarchy)) @ shown["between"]
        own.between[:] = np.tensordot(np.linalg.inv(node.response.readout), between, axes=1)
    if hierarchy.correlated:
        readout, (rows, columns) = _readout(hierarchy), np.array(hierarchy.pairs).T
        matrix = np.tile(readout @ readout.T, (own.sd.shape[-1], 1, 1))
        matrix[:, rows, columns] = matrix[:, columns, rows] = shown["correlation"].T
        inverse = np.linalg.inv(readout)
        matrix = inverse @ matrix @ inverse.T + 1e-12 * np.eye(hierarchy.width)
        own.factor[:] = np.moveaxis(np.linalg.cholesky(matrix), 0, -1)
