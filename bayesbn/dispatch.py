"""Numba's compiled functions, made to load fast, to need no disk cache and to stop at Ctrl-C."""

import pickle
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any

import numba
import platformdirs
from numba.core import types
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from bayesbn.collector import rare_collections
from bayesbn.linking import Code, Library
from bayesbn.progress import compiling


class _Cache(NullCache):
    """A cache in the folder of a stamp. A failure, as on a full disk, costs only a compile."""

    def __init__(self, function: Callable[..., Any], stamp: str, inlined: bool = False) -> None:
        self._function, self._stamp, self._inlined = function, stamp, inlined

    @cached_property
    def _disk(self) -> FunctionCache | None:
        config = numba.config
        before = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
        try:
            folder = before[0] or platformdirs.user_cache_dir("bayesbn")
            config.CACHE_DIR = str(Path(folder, self._stamp))
            # Numba's other places have no stamp, and would serve stale code after an upgrade.
            config.CACHE_LOCATOR_CLASSES = "UserProvidedCacheLocator"
            return FunctionCache(self._function)
        except RuntimeError:
            return None
        finally:
            config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = before

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, which loading has no use for.
        rtsys.initialize(context)
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            if disk := self._disk:
                key = disk._index_key(signature, context.codegen())
                # Processes that save at once can take the same file for different signatures.
                entry = disk._cache_file.load(key)
                return entry[1]() if entry and entry[0] == key else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # These are addresses, which hold in this process alone.
        if compiled.library.has_dynamic_globals:
            return
        code = Code(compiled, self._inlined)
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            if disk := self._disk:
                disk._impl.locator.ensure_cache_path()
                key = disk._index_key(signature, compiled.codegen)
                disk._cache_file.save(key, (key, code))


class _Compiler(Compiler):
    """What runs when a kernel is not in the cache."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with compiling(), rare_collections():
            return super().compile_extra(function)


@contextmanager
def _interrupts_outside_llvm() -> Iterator[None]:
    """Hold back a Ctrl-C that arrives inside LLVM, whose callbacks would swallow it and fail."""
    handler, held = signal.getsignal(signal.SIGINT), False
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def hold(number: int, frame: FrameType | None) -> None:
        nonlocal held
        modules = (f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(frame))
        held = any(name.startswith("llvmlite.binding") for name in modules)
        if not held:
            handler(number, frame)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)


def _is_signed(kind: Any) -> bool:
    return isinstance(kind, types.Integer) and kind.signed


class _Dispatcher(CPUDispatcher):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return super().__call__(*arguments, **keywords)
        except SystemError as error:
            # Numba runs Python code to hand back each array. A Ctrl-C that waited for the kernel
            # is raised there, and every later array wraps it in a SystemError.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__ is not None:
                cause = cause.__cause__
            raise cause from None

    def _compilation_chain_init_hook(self) -> None:
        """Skip the search of every installed package for extensions of Numba."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # A caller's int32 and each of its constants would get a kernel of their own.
        wide = (types.int64 if _is_signed(own) else own for own in arguments)
        return super().get_call_template(tuple(wide), keywords)

    def compile(self, signature: Any) -> Any:
        with _interrupts_outside_llvm():
            return super().compile(signature)


def lazy_function(function: Callable[..., Any], stamp: str, **options: Any) -> Any:
    """Do what ``numba.njit(cache=True)`` does, with a cache folder named ``stamp``."""
    options = {"nopython": True, "no_cfunc_wrapper": True, **options}
    dispatcher = _Dispatcher(function, targetoptions=options, pipeline_class=_Compiler)
    dispatcher._cache = _Cache(function, stamp, options.get("forceinline", False))
    return dispatcher


def c_function(function: Callable[..., Any], signature: Any, stamp: str, **options: Any) -> Any:
    """Do the same for ``numba.cfunc``."""
    compiled = CFunc(function, (signature.args, signature.return_type), {}, options, _Compiler)
    compiled._cache = _Cache(function, stamp)
    with _interrupts_outside_llvm():
        compiled.compile()
    return compiled
