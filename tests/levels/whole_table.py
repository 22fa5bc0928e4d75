"""The probability of a whole table, from the definition of a node that describes a level.

Such a node is one variable in each level, and any other node is one in each row. Every missing
variable runs over its states or a fine grid, and `numpy.einsum` adds up the product of all factors.
"""

from itertools import product

import numpy as np
import pandas as pd
from oracle import Oracle, grid


class WholeTable:
    def __init__(self, model, draw, size=161):
        self.oracle, self.size, self.groups = Oracle(model, draw), size, list(model.network.groups)
        self.levels = {name: node.level for name, node in model.network.nodes.items()}

    def key(self, name, row):
        level = self.levels.get(name)
        return name, row[level] if level else row.name

    def axis(self, name):
        variable = self.oracle.variables[name]
        if variable.states:
            return np.array(variable.states, object), np.ones(len(variable.states))
        return grid(variable, self.size)

    def joint(self, frame, keep=(), fixed=None):
        """Give P(observed cells), with an axis for each variable in ``keep``.

        ``fixed`` gives some missing variables their own points and weights.
        """
        known, factors, axes, names = {}, {}, dict(fixed or {}), self.oracle.variables
        for _, row in frame.iterrows():
            known |= {self.key(n, row): row[n] for n in names if pd.notna(row.get(n))}
        for _, row in frame.iterrows():
            wanted = [n for n in names if self.key(n, row) in {*known, *keep}]
            factors |= {self.key(name, row): row for name in self.oracle.needed(wanted)}
        operands, numbers = [1.0, []], {}
        for (name, _), row in factors.items():
            keys = {n: self.key(n, row) for n in (*self.oracle.parents[name], name)}
            free = [n for n in keys if keys[n] not in known]
            for n in free:
                axes.setdefault(keys[n], self.axis(n))
            values = {n: known.get(keys[n]) for n in keys}
            table = self._factor(name, row, values, {n: axes[keys[n]][0] for n in free})
            if free:
                operands += [table, [numbers.setdefault(keys[n], len(numbers)) for n in free]]
            else:
                operands[0] *= table
        for key, number in numbers.items():
            operands += [axes[key][1], [number]]
        return np.einsum(*operands, [numbers[key] for key in keep], optimize=("greedy", 10**8))

    def _factor(self, name, row, values, free):
        discrete = [n for n in free if self.oracle.variables[n].states]
        numeric = [n for n in free if n not in discrete]
        mesh = np.meshgrid(*(free[n] for n in numeric), indexing="ij")
        values, group = values | dict(zip(numeric, mesh, strict=True)), self.group(row)
        table = [
            self.oracle.factor(name, values | dict(zip(discrete, states, strict=True)), group)
            for states in product(*(free[n] for n in discrete))
        ]
        order = discrete + numeric
        table = np.reshape(table, [len(free[n]) for n in order])
        return table.transpose([order.index(n) for n in free])

    def group(self, row):
        return tuple(row[self.groups])

    def log_prob(self, frame, fixed=None):
        return np.log(self.joint(frame, fixed=fixed))

    def log_ratio(self, frame, rows, names):
        """Give the log-probability of some cells, given all the others."""
        rest = frame.copy()
        rest.loc[rows, [name for name in names if name in frame]] = np.nan
        return self.log_prob(frame) - self.log_prob(rest)
