"""The maps that the density's kernel calls by address, so that only those in use are compiled.

Such a map is a module with a ``forward`` and a ``backward``, each of which takes a header first.
"""

from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numba import from_dtype, types

from bayesbn.engine.pools import Pools, record
from bayesbn.jit import address_of, caller

# Where a header is, and among the floats the two addresses.
PART = record("header", "code")
_ARRAYS = (types.int32[::1], *[types.float64[::1]] * 7)
_FORWARD, _BACKWARD = _ARRAYS[:6], _ARRAYS

# A header is passed as a pointer, so the type of any one will do.
call_forward = caller((from_dtype(PART), *_FORWARD), types.float64)
call_backward = caller((from_dtype(PART), *_BACKWARD))


def store_parts(
    pools: Pools, module: ModuleType, kind: np.dtype, headers: Sequence[Mapping[str, Any]]
) -> Iterator[dict[str, int]]:
    """Store the headers of one kind of map, and yield their `PART` records."""
    if headers:
        pair = (module.forward, _FORWARD), (module.backward, _BACKWARD)
        code = pools.floats([address_of(own, (from_dtype(kind), *rest)) for own, rest in pair])
        yield from ({"header": pools.records(kind, [own]), "code": code} for own in headers)
