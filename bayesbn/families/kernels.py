"""The compiled pair through which a family gives the sampler its density and gradient.

``forward`` fills (state, point) ``cells`` with log-probabilities, and keeps what ``backward`` needs
to turn the cells' expected counts into a gradient. Its ``value`` has a row for the node's own
values, and then one for each side column. Where auxiliaries differ by group, ``eta`` has further
rows, which are added to their logs. The engine finds a pair by its key and calls it by address. So
the engine is compiled once for all families, and only those in use are compiled.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from bayesbn.arrays import Array
from bayesbn.errors import LimitError
from bayesbn.families.formula import OPERATIONS, Symbol, derivative, evaluate, needed, text
from bayesbn.jit import address_of, caller, from_source, inner, shared_table
from bayesbn.vector_math import add_logs, digamma, exp, gammaln, log, log1p

_VECTOR, _MATRIX = types.float64[::1], types.float64[:, ::1]
_FORWARD = (_MATRIX, _VECTOR, _VECTOR, _MATRIX, _MATRIX, _MATRIX)
_BACKWARD = (_MATRIX, _VECTOR, _MATRIX, _MATRIX, _VECTOR)
_call_forward, _call_backward = caller(_FORWARD), caller(_BACKWARD)

# Each row is a key and its pair's addresses. Keys, unlike addresses, are the same in every process.
_PAIRS = np.zeros((1024, 3), np.int64)
_pairs = shared_table("bayesbn_families", _PAIRS)

# What a numeric family keeps, by row: its derivatives in the predictor, the value, each auxiliary
# and last each side column.
D_PREDICTOR, D_VALUE, D_AUX = range(3)


def register(name: str, forward: Any, backward: Any) -> int:
    """Compile a pair if this process has not, and give its key."""
    key = 1 + zlib.crc32(name.encode()) % (2**31 - 1)
    with global_compiler_lock:
        if key not in _PAIRS[:, 0]:
            if (row := np.count_nonzero(_PAIRS[:, 0])) == len(_PAIRS) - 1:
                raise LimitError(f"One process can use {row:,} families. Start another.")
            _PAIRS[row, 1:] = address_of(forward, _FORWARD), address_of(backward, _BACKWARD)
            _PAIRS[row, 0] = key
    return key


@inner
def _addresses(key: int) -> tuple[int, int]:
    pairs, at = _pairs(), 0
    while pairs[at] != key and pairs[at] != 0:
        at += 3
    return pairs[at + 1], pairs[at + 2]


@inner
def forward(
    key: int, eta: Array, aux: Array, constants: Array, value: Array, cells: Array, kept: Array
) -> None:
    """Compute a family's cells, which are NaN if this process has not registered it."""
    address = _addresses(key)[0]
    if address:
        _call_forward(address, (eta, aux, constants, value, cells, kept))
    else:
        cells[0, 0] = np.nan


@inner
def backward(key: int, counts: Array, aux: Array, kept: Array, d_eta: Array, d_aux: Array) -> None:
    """Set the gradient in a family's predictors, and add that in its auxiliary parameters."""
    address = _addresses(key)[1]
    if address:
        _call_backward(address, (counts, aux, kept, d_eta, d_aux))


@inner
def _weigh_derivatives(counts: Array, aux: Array, kept: Array, d_eta: Array, d_aux: Array) -> None:
    # A value that a sum tries may be impossible, and then has no count and no derivative.
    for i in range(counts.shape[1]):
        d_eta[0, i] = counts[0, i] * kept[D_PREDICTOR, i] if counts[0, i] else 0.0
    for j in range(len(d_aux)):
        total = 0.0
        for i in range(counts.shape[1]):
            total += counts[0, i] * kept[D_AUX + j, i] if counts[0, i] else 0.0
        d_aux[j] += total
    for j in range(len(d_eta) - 1):
        for i in range(counts.shape[1]):
            d_eta[1 + j, i] = counts[0, i] * kept[D_AUX + j, i] * aux[j] if counts[0, i] else 0.0


def trace(
    formula: Callable[..., Any], n_aux: int, n_sides: int, n_constants: int, n_varying: int = 0
) -> list[Any]:
    """Record ``formula(eta, aux, value, constants)``, and give it and then its derivatives."""
    steps: dict[Any, Symbol] = {}
    eta, value = Symbol(steps, "eta[0, i]"), Symbol(steps, "value[0, i]")
    aux = [Symbol(steps, f"aux[{j}]") for j in range(n_aux)]
    aux += [Symbol(steps, f"value[{1 + j}, i]") for j in range(n_sides)]
    moved: list[Any] = list(aux)
    for j in range(n_varying):
        moved[j] = np.exp(np.log(moved[j]) + Symbol(steps, f"eta[{1 + j}, i]"))
    result = formula(
        eta, moved, value, [Symbol(steps, f"constants[{j}]") for j in range(n_constants)]
    )
    return [result, *(derivative(result, of) for of in (eta, value, *aux))]


def is_smooth(results: Sequence[Any]) -> bool:
    """Tell whether a traced log-density has no kink in its predictor."""
    # A branch makes one if it compares the predictor with the value.
    both = {"eta[0, i]", "value[0, i]"}
    causes = {"absolute": {"eta[0, i]"}, "greater": both, "greater_equal": both}
    steps = (step for step in needed([results[0]]) if step.operation in causes)
    return not any(causes[step.operation] <= step.inputs for step in steps)


def of_values(results: Sequence[Any]) -> list[Symbol]:
    """List the last steps that read a point's values but no parameter, as ``gammaln(y + 1)``."""

    def is_fixed(step: Any) -> bool:
        kinds = {name.partition("[")[0] for name in getattr(step, "inputs", ())}
        return "value" in kinds and kinds <= {"value", "constants"}

    others = (step for step in needed(list(results)) if not is_fixed(step))
    read = [*results, *(argument for step in others for argument in step.arguments)]
    return list({step.name: step for step in read if is_fixed(step)}.values())


def prepare(steps: list[Symbol], values: Array, constants: Sequence[float]) -> Array:
    """Compute `of_values` for (row, point) values, as the rows that a kernel then reads."""
    inputs: dict[str, Any] = {f"value[{j}, i]": row for j, row in enumerate(values)}
    inputs |= {f"constants[{j}]": constant for j, constant in enumerate(constants)}
    with np.errstate(all="ignore"):
        return np.array(evaluate(steps, inputs), float)


def source(results: Sequence[Any], prepared: Sequence[Symbol] = ()) -> str:
    """Write the ``forward`` of a traced formula. What all points share stays outside its loop.

    If some steps are ``prepared``, it reads those in place of the values. A result that is None
    is not wanted.
    """
    before, inside = list[str](), list[str]()
    ready = {step.name: f"value[{j}, i]" for j, step in enumerate(prepared)}
    for step in needed(list(results), ready):
        code = ready.get(step.name, step.operation)
        if step.arguments and step.name not in ready:
            code = OPERATIONS[step.operation].source.format(*map(text, step.arguments))
        varies = any(name.endswith("i]") for name in step.inputs)
        (inside if varies else before).append(f"{step.name} = {code}")
    targets = ["cells[0, i]", *(f"kept[{row}, i]" for row in range(len(results) - 1))]
    pairs = zip(targets, results, strict=True)
    inside += [f"{target} = {text(result)}" for target, result in pairs if result is not None]
    body = [*before, "for i in range(cells.shape[1]):", *(f"    {line}" for line in inside)]
    return "\n    ".join(["def generated(eta, aux, constants, value, cells, kept):", *body])


@cache
def register_source(code: str) -> int:
    """Compile what `source` wrote, and give its key."""
    functions = {f.__name__: f for f in (add_logs, digamma, exp, gammaln, log, log1p)}
    names = {"math": math, "np": np, "inf": math.inf, "nan": math.nan, **functions}
    return register(code, from_source(code, "generated", __name__, names), _weigh_derivatives)
