"""Plain PyMC as a peer: saturated tables, with variable elimination batched over rows."""

import math
from functools import reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def _multiply(first, second):
    """Multiply two (scope, tensor) factors, whose tensors have a leading axis for rows."""
    scope = list(dict.fromkeys([*first[0], *second[0]]))

    def aligned(own, tensor):
        return tensor.dimshuffle(0, *(own.index(v) + 1 if v in own else "x" for v in scope))

    return scope, aligned(*first) * aligned(*second)


def build(network, data):
    sizes, factors = {name: len(network.states(name)) for name in network.names}, []
    with pm.Model() as model:
        for name in network.names:
            scope = [*network.parents[name], name]
            logits = pm.Normal(name, 0, 3, shape=[*(sizes[p] for p in scope[:-1]), sizes[name] - 1])
            padded = pt.concatenate(
                [pt.zeros([*(sizes[p] for p in scope[:-1]), 1]), logits], axis=-1
            )
            codes = data[name].cat.codes.to_numpy()[:, None]
            allowed = ((codes == np.arange(sizes[name])) | (codes < 0)).astype(float)
            factors += [
                (scope, pt.special.softmax(padded, axis=-1)[None]),
                ([name], pt.as_tensor(allowed)),
            ]

        def cost(variable):
            return math.prod(sizes[v] for v in {v for s, _ in factors if variable in s for v in s})

        left = list(network.names)
        while left:
            left.remove(variable := min(left, key=cost))
            touching = sorted((f for f in factors if variable in f[0]), key=lambda f: len(f[0]))
            scope, tensor = reduce(_multiply, touching)
            factors = [f for f in factors if variable not in f[0]]
            factors.append(
                ([v for v in scope if v != variable], tensor.sum(scope.index(variable) + 1))
            )
        pm.Potential("rows", sum(pt.log(tensor).sum() for _, tensor in factors))
    return model


def compiled_gradient(network, data):
    """Give a function of no arguments that evaluates the log-density and its gradient."""
    model = build(network, data)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = np.random.default_rng(0).normal(size=sum(map(np.size, model.initial_point().values())))
    function(point)
    return lambda: function(point)
