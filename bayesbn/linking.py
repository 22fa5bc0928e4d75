"""Making each large kernel's machine code once.

Numba copies a callee into every caller, and optimises and translates it again there, so a deep
kernel is paid for at each level above it. Here a callee that is too large to inline is called by
its symbol. A caller's cache entry carries that callee's code, and loads it first.
"""

import hashlib
from typing import Any
from weakref import WeakKeyDictionary

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

# In bytes of machine code, with its symbols. LLVM inlines nothing near this size.
_LARGE = 6_000

_loaded: dict[bytes, CompileResult] = {}
_codes: WeakKeyDictionary[Any, "Code"] = WeakKeyDictionary()


class Code:
    """A compiled kernel in a form that can be pickled. Calling it loads it, once in a process."""

    def __init__(self, compiled: CompileResult, inlined: bool) -> None:
        # Numba lists a C function's callees with its library alone. The annotated source is slow
        # to write out, and nothing reads it.
        callees = list({*compiled.reload_init, *compiled.library._reload_init})
        self._parts = compiled._replace(type_annotation=None, reload_init=callees)._reduce()
        machine_code = compiled.library._get_compiled_object()
        self._key = hashlib.sha256(machine_code).digest()
        self.apart = len(machine_code) > _LARGE and not inlined
        self._keep(compiled)

    def _keep(self, compiled: CompileResult) -> None:
        _loaded[self._key], _codes[compiled.library] = compiled, self

    def __call__(self) -> CompileResult:
        """Give the kernel, ready to run."""
        if self._key not in _loaded:
            compiled = CompileResult._rebuild(cpu_target.target_context, *self._parts)
            # Callers inherit these, and run them when they are loaded.
            compiled.library._reload_init.update(compiled.reload_init)
            self._keep(compiled)
        return _loaded[self._key]


class Library(JITCodeLibrary):
    """The code of one kernel, with that of its small callees."""

    def add_linking_library(self, library: Any) -> None:
        """Take in a callee, or only note that it must be loaded."""
        if (code := _codes.get(library)) and code.apart:
            self._reload_init.add(code)
        else:
            super().add_linking_library(library)
