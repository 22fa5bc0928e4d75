"""The generative PyMC model, in which each node is a variable that is drawn given its parents."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesbn.families.response import Tensor
from bayesbn.model.program import Program
from bayesbn.pymc.conditional import node_variable
from bayesbn.pymc.gaps import WhereComplete, add_incomplete
from bayesbn.pymc.laws import observe
from bayesbn.pymc.names import observations, variable_names
from bayesbn.pymc.priors import add_priors


def add_nodes(program: Program) -> None:
    """Add every node and its parameters to the current model."""
    schema, names, columns = program.schema, variable_names(program), observations(program)
    model, group = pm.modelcontext(None), pt.constant(program.table.group.astype(np.int64))
    model.add_coord("row", range(len(program.table)))
    if schema.network.group:
        group.name = names[-1]
        model.register_data_var(group, dims=("row",))
    parameters = [add_priors(node) for node in program.nodes]
    variables, touched = dict[int, Tensor](), []
    has_gaps = np.isnan(program.table.values).any(axis=0) & (schema.sizes != 1)
    for index in schema.order:
        node, own = program.nodes[index], parameters[index]
        parents = {parent: variables[parent] for parent in schema.parents[index]}
        if has_gaps[[index, *parents]].any():
            touched.append(index)
            law = WhereComplete(node, list(own), columns)
            draw = law.variable(group, *own.values(), *parents.values())
        else:
            draw = node_variable(node, own, group, parents)
        variables[index] = observe(
            names[index], draw, pt.constant(columns[index], dtype=draw.dtype)
        )
    if any(has_gaps[list(above)].any() for above in schema.parents):
        add_incomplete(program, {index: parameters[index] for index in touched}, variables, group)
