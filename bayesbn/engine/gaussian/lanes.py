"""A few numbers that a kernel handles as one, in a vector register.

The compiler vectorises only long loops. Code written with these functions serves plain floats too:
what it is given as ``like`` decides.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bayesbn.jit import source_stamp

WIDTH = 4
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _Lanes(types.Type):
    """The Numba type of `WIDTH` floats."""


_LANES = _Lanes("lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _widen(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _define(function: Any, instruction: str) -> None:
    """Let an operator take lanes, with lanes or a float on its right."""

    def typer(left: Any, right: Any) -> Any:
        return _LANES if left == _LANES and right in (_LANES, types.float64) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (_widen(builder, value) for value in values)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    type_callable(function)(lambda context: typer)
    for right in (_Lanes, types.float64):
        lower_builtin(function, _Lanes, right)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pool, at, like = signature.args
    data = context.make_array(pool)(context, builder, values[0]).data
    entry = builder.gep(data, [context.cast(builder, values[1], at, types.intp)])
    return builder.bitcast(entry, context.get_value_type(like).as_pointer())


@intrinsic
def zeros(typing: Any) -> Any:
    """Give lanes of zeros."""
    return _LANES(), lambda *_: _VECTOR(None)


@intrinsic
def load(typing: Any, pool: Any, at: Any, like: Any) -> Any:
    """Read from some place in a flat array."""
    return like(pool, at, like), lambda *given: given[1].load(_address(*given), align=8)


@intrinsic
def store(typing: Any, pool: Any, at: Any, value: Any) -> Any:
    """Write at some place in a flat array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.none(pool, at, value), emit


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """Add up lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if value != _LANES:
            return values[0]
        a, b, c, d = (builder.extract_element(values[0], ir.IntType(32)(i)) for i in range(WIDTH))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(value), emit


# Kernels that use these are compiled again when this file changes.
source_stamp(__name__)
