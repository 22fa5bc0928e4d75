"""The generative PyMC model, in which each node is a variable that is drawn given its parents."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesbn.families.response import Tensor
from bayesbn.model.program import Program
from bayesbn.pymc.conditional import Conditional, checked
from bayesbn.pymc.gaps import WhereComplete, add_incomplete, read_times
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
    parameters = {node.node: add_priors(node) for node in program.nodes if node.variable.modelled}
    variables, touched = dict[int, Tensor](), []
    has_gaps = np.isnan(program.table.values).any(axis=0) & (schema.sizes != 1) & schema.modelled
    has_gaps[list(read_times(schema))] = True
    for index in schema.order:
        node, name, column = program.nodes[index], names[index], columns[index]
        if not node.variable.modelled:
            # `pymc.Data` would narrow its integers.
            variables[index] = pytensor.shared(column, name, shape=column.shape)
            model.register_data_var(variables[index], dims=("row",))
            continue
        own, parents = parameters[index], {p: variables[p] for p in schema.parents[index]}
        if gaps := has_gaps[[index, *parents]].any():
            touched.append(index)
        if gaps or node.variable.bounds or index in schema.events:
            law = WhereComplete(node, list(own), column)
            draw = law.variable(group, *own.values(), *(variables[n] for n in law.reads))
        else:
            draw = Conditional(node, own, group, checked(node, parents)).variable()
        variables[index] = observe(name, draw, pt.constant(column, dtype=draw.dtype))
    if any(has_gaps[list(above)].any() for above in schema.parents):
        add_incomplete(program, {index: parameters[index] for index in touched}, variables, group)
