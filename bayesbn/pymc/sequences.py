"""The labelled PyMC model of a network with lags.

Its nodes depend on each other's earlier values, so they cannot be variables of one graph. One
variable scores each whole sequence instead.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise

from bayesbn.errors import ModelError
from bayesbn.families.response import Tensor
from bayesbn.inference.cases import cases_of
from bayesbn.model.program import Program
from bayesbn.pymc.laws import Law, observe
from bayesbn.pymc.names import SEQUENCES, checksums
from bayesbn.pymc.sums import as_sampled, log_cases, references_of

_NO_DRAWS = (
    f"PyMC cannot draw {SEQUENCES!r}, since the network has lags. Use the simulate method of a fit "
    "or of bayesbn.prior(), or name only parameters in var_names."
)


class Sequences(Law):
    """Whole sequences, given their unknown values and each node's parameters."""

    label, by_row = "Sequences", True

    def __init__(self, program: Program) -> None:
        self._nodes, self._checksums = program.nodes, checksums(program)
        self._cases = as_sampled(program, cases_of(program.schema, program.table))
        self._references = references_of(program.nodes, self._cases)
        self._keys: list[list[Any]] = []

    def observe(self, parameters: Sequence[Mapping[str, Tensor]]) -> None:
        """Add the unknown values, and the variable that scores the rest, to the current model."""
        missing = {node: own.add_values() for node, own in self._references.items()}
        self._keys = [list(missing), *map(list, parameters)]
        inputs = [*missing.values(), *(tensor for own in parameters for tensor in own.values())]
        pm.modelcontext(None).add_coord("sequence", range(len(self._checksums)))
        observe(SEQUENCES, self.variable(*inputs), pt.constant(self._checksums), "sequence")

    def noise(self, *inputs: Tensor) -> Tensor:
        """Give a draw's shape."""
        return pt.zeros(len(self._checksums))

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Refuse to be drawn."""
        return CheckAndRaise(ModelError, _NO_DRAWS)(noise, noise.sum() > 0)

    def logp(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Give each sequence's log-density."""
        rest = iter(inputs)
        missing, *by_node = ({key: next(rest) for key in keys} for keys in self._keys)
        parameters = dict(enumerate(by_node))
        return log_cases(self._nodes, self._cases, parameters, self._references, missing)
