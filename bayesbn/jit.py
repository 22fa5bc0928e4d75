"""What compiled kernels are made with: decorators, and views of shared arrays."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from bayesbn.dispatch import c_function, lazy_function

_STAMPS: dict[str, str] = {}
_OWN_SOURCE = b"".join(
    Path(__file__).with_stem(name).read_bytes() for name in ("jit", "dispatch", "linking")
)

# Reordered sums let loops vectorise. Infinities and NaN keep their meaning.
_FASTMATH = {"reassoc", "contract", "nsz", "arcp"}
# Without reference counts, taking a view of an array costs no atomic operation.
_INNER: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True}


def source_stamp(module_name: str) -> str:
    """Hash a module's source together with that of every kernel module that it uses.

    Numba's cache notices a change to a function's own file but not to the files of the functions
    that it calls, so the cache folder is named after all of them.
    """
    if module_name not in _STAMPS:
        module = sys.modules[module_name]
        used = {
            value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
            for value in vars(module).values()
        }
        digest = hashlib.sha256(_OWN_SOURCE)
        digest.update(Path(str(module.__file__)).read_bytes())
        for name in sorted(used & _STAMPS.keys()):
            digest.update(_STAMPS[name].encode())
        _STAMPS[module_name] = digest.hexdigest()[:12]
    return _STAMPS[module_name]


def kernel(function: Callable[..., Any], version: str = "", **options: Any) -> Any:
    """Compile a function with Numba, without the GIL, and keep the result on disk if it can."""
    options = {"fastmath": _FASTMATH, **options}
    stamp = source_stamp(function.__module__) + version
    return lazy_function(function, stamp, nogil=True, error_model="numpy", **options)


def callback(signature: Any) -> Callable[[Callable[..., Any]], Callable[[], int]]:
    """Replace a function by one that compiles it for C callers, once, and gives its address."""

    def decorate(function: Callable[..., Any]) -> Callable[[], int]:
        @cache
        def compiled() -> Any:
            stamp = source_stamp(function.__module__)
            return c_function(function, signature, stamp, error_model="numpy")

        def address() -> int:
            with global_compiler_lock:
                return compiled().address

        return address

    return decorate


def inner(function: Callable[..., Any]) -> Any:
    """Compile a kernel that allocates nothing and that only other kernels call."""
    return kernel(function, **_INNER)


def from_source(source: str, name: str, module: str, names: dict[str, Any]) -> Any:
    """Compile, as `inner` does, a function that a module has written out, with those globals."""
    scope = {"__name__": module, **names}
    exec(compile(source, str(sys.modules[module].__file__), "exec"), scope)
    version = hashlib.sha256(source.encode()).hexdigest()[:12]
    # Kernels are found by their symbols, and those made in different processes could share one.
    scope[name].__qualname__ += f"_{version}"
    return kernel(scope[name], version, **_INNER)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into its callers, which lets it return views."""
    return kernel(function, inline="always")


def _make_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def integer(value: Any, kind: Any) -> Any:
        return context.cast(builder, value, kind, types.intp)

    pool_type, offset_type, shape_type = signature.args[:3]
    pool = context.make_array(pool_type)(context, builder, arguments[0])
    if isinstance(shape_type, types.BaseTuple):
        shape = list(map(integer, cgutils.unpack_tuple(builder, arguments[2]), shape_type))
    else:
        shape = [integer(arguments[2], shape_type)]
    item = context.get_data_type(signature.return_type.dtype)
    strides = [context.get_constant(types.intp, context.get_abi_sizeof(item))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.gep(pool.data, [integer(arguments[1], offset_type)])
    result = context.make_array(signature.return_type)(context, builder)
    populate_array(
        result, builder.bitcast(data, item.as_pointer()), shape, strides, strides[-1], None
    )
    return result._getvalue()


@intrinsic
def view(typing: Any, pool: Any, offset: Any, shape: Any) -> Any:
    """See part of a flat array as an array of some shape, without slicing's checks and counts."""
    ndim = len(shape) if isinstance(shape, types.BaseTuple) else 1
    return types.Array(pool.dtype, ndim, "C")(pool, offset, shape), _make_view


@intrinsic
def headers(typing: Any, ints: Any, offset: Any, count: Any, kind: Any) -> Any:
    """See part of a flat array as records of some type."""
    return types.Array(kind.dtype, 1, "C")(ints, offset, count, kind), _make_view


@intrinsic
def at_address(typing: Any, address: Any) -> Any:
    """Turn an integer into a pointer."""
    return types.voidptr(address), lambda _, builder, __, a: builder.inttoptr(
        a[0], cgutils.voidptr_t
    )


def address_of(function: Any, arguments: tuple[Any, ...]) -> int:
    """Compile a kernel for some types of argument, and give its address."""
    function.compile(arguments)
    compiled = function.overloads[arguments]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def caller(arguments: tuple[Any, ...], result: Any = types.none) -> Any:
    """Give kernels a way to call what `address_of` gave, with a tuple of such arguments."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.call_conv.get_function_type(result, arguments)
        function = builder.inttoptr(values[0], kind.as_pointer())
        given = cgutils.unpack_tuple(builder, values[1])
        return context.call_conv.call_function(builder, function, result, arguments, given)[1]

    return intrinsic(lambda typing, at, given: (result(at, types.Tuple(arguments)), emit))


def by_name(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Give code that others cache a way to call a kernel, with a tuple of such arguments.

    A kernel's own symbol differs between compiles, and other caches forget to load its callees.
    So that code holds only a name, which each process binds here.
    """
    name = f"{function.__module__}.{function.__qualname__}{arguments}"
    binding.add_symbol(name, address_of(function, arguments))
    result = function.overloads[arguments].signature.return_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        calls = context.call_conv
        kind = calls.get_function_type(result, arguments)
        callee = cgutils.get_or_insert_function(builder.module, kind, name)
        given = cgutils.unpack_tuple(builder, values[0])
        status, value = calls.call_function(builder, callee, result, arguments, given)
        with cgutils.if_unlikely(builder, status.is_error):
            calls.return_status_propagate(builder, status)
        return value

    return intrinsic(lambda typing, given: (result(given), emit))


def shared_table(name: str, table: Any) -> Any:
    """Give kernels a way to point at an array of integers, which a cached one finds by name."""
    binding.add_symbol(name, table.ctypes.data)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        known = builder.module.globals
        return known.get(name) or ir.GlobalVariable(builder.module, ir.IntType(64), name)

    return intrinsic(lambda typing: (types.CPointer(types.int64)(), emit))
