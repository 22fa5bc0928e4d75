"""The generative PyMC model, in which each node is a variable that is drawn given its parents."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesbn.errors import ModelError, listing
from bayesbn.families.response import Tensor
from bayesbn.inference.levels.shared_gaps import shared_gaps
from bayesbn.model.labelled import coordinate
from bayesbn.model.parameters import shared
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.pymc.conditional import Conditional, checked
from bayesbn.pymc.gaps import WhereComplete, add_incomplete, read_times
from bayesbn.pymc.hierarchy import add_hierarchy
from bayesbn.pymc.laws import observe
from bayesbn.pymc.names import entries, level_dim, observations, variable_names
from bayesbn.pymc.priors import add_priors
from bayesbn.pymc.sequences import Sequences


def add_nodes(program: Program) -> None:
    """Add every node and its parameters to the current model."""
    if program.schema.network.lags:
        Sequences(program).observe(shared(program.nodes, _add_parameters))
        return
    schema, names, columns = program.schema, variable_names(program), observations(program)
    has_gaps = np.isnan(program.table.values).any(axis=0) & (schema.sizes != 1) & schema.modelled
    has_gaps[list(read_times(schema))] = True
    _require_no_shared_gaps(program)
    model, levels, n = pm.modelcontext(None), dict[str, Tensor](), len(program.nodes)
    model.add_coord("row", range(len(program.table)))
    for grouping, name, codes in zip(schema.network.groups, names[n:], columns[n:], strict=True):
        levels[grouping] = pt.constant(codes, name)
        model.register_data_var(levels[grouping], dims=("row",))
    parameters = shared(program.nodes, _add_parameters)
    variables, touched = dict[int, Tensor](), []
    for index in schema.order:
        node, name, column = program.nodes[index], names[index], columns[index]
        if not node.variable.modelled:
            # `pymc.Data` would narrow its integers.
            variables[index] = pytensor.shared(column, name, shape=column.shape)
            model.register_data_var(variables[index], dims=("row",))
            continue
        own, rows = parameters[index], _Rows(program, node, levels, variables)
        if (gaps := has_gaps[[index, *schema.parents[index]]].any()) and not node.variable.level:
            touched.append(index)
        if gaps or node.variable.bounds or index in schema.events:
            law = WhereComplete(node, list(own), column)
            groups = (rows.levels[grouping] for grouping in node.groups)
            draw = law.variable(*groups, *own.values(), *map(rows.values, law.reads))
        else:
            parents = checked(node, {p: rows.values(p) for p in schema.parents[index]})
            draw = Conditional(node, own, rows.levels, len(column), parents).variable()
        variables[index] = observe(name, draw, pt.constant(column, dtype=draw.dtype), rows.dim)
    if any(has_gaps[list(above)].any() for above in schema.parents):
        add_incomplete(program, {index: parameters[index] for index in touched}, variables, levels)


def _add_parameters(node: Regression) -> dict[str, Tensor]:
    found = add_priors(node) if node.variable.modelled else {}
    for hierarchy in node.hierarchies:
        found |= add_hierarchy(node, hierarchy)
    return found


def _require_no_shared_gaps(program: Program) -> None:
    """Refuse a gap that a level's rows share, since the sums here take one row at a time."""
    if lacking := shared_gaps(program.schema, program.table):
        raise ModelError(
            f"{listing(lacking)} describes a group, has children, and is missing in some groups. "
            "The PyMC model by node cannot sum out a value that several rows share. Fill it in, or "
            "use the default engine or to_pymc(..., by_node=False)."
        )


class _Rows:
    """What a node's entries read. It has one for each row, or for each level that it describes.

    Attributes
    ----------
    dim, levels
        Its dimension, and each entry's level in each grouping column.
    """

    def __init__(
        self,
        program: Program,
        node: Regression,
        levels: Mapping[str, Tensor],
        variables: Mapping[int, Tensor],
    ) -> None:
        self._program, self._variables = program, variables
        self._first, self.dim, self.levels = entries(program, node)[0], "row", levels
        if column := node.variable.level:
            schema, group = program.schema, program.table.group[self._first]
            self.dim = level_dim(node, column)
            self.levels = {own: pt.constant(schema.levels(group, own)) for own in levels}
            labels = coordinate(schema.grouping(column).labels)[schema.levels(group, column)]
            pm.modelcontext(None).add_coord(self.dim, labels.tolist())

    def values(self, index: int) -> Tensor:
        """Give another node's value for each entry."""
        node, variable = self._program.nodes[index], self._variables[index]
        if (place := entries(self._program, node)[1]) is not None:
            return variable[pt.as_tensor(place)[self.levels[str(node.variable.level)]]]
        return variable if self.dim == "row" else variable[self._first]
