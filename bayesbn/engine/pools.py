"""Many small arrays stored end to end, so that a kernel takes two arguments for any network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesbn.arrays import Array


def record(*names: str) -> np.dtype:
    """Make the type of a header whose fields are sizes and offsets."""
    return np.dtype([(name, np.int32) for name in names])


class Pools:
    """Collects integers and floats, and hands out scratch space, by offset.

    Parameters
    ----------
    root
        The type of the header that stands at the start of the integers.
    """

    def __init__(self, root: np.dtype) -> None:
        self._root, self._ints, self._floats = root, list[Array](), [np.zeros(0)]
        self._n_ints, self._n_floats, self.n_work = len(root.names or ()), 0, 0

    def ints(self, values: Any) -> int:
        """Store integers."""
        self._ints.append(np.asarray(values, np.int32).ravel())
        self._n_ints += self._ints[-1].size
        return self._n_ints - self._ints[-1].size

    def floats(self, values: Any) -> int:
        """Store floats."""
        self._floats.append(np.asarray(values, float).ravel())
        self._n_floats += self._floats[-1].size
        return self._n_floats - self._floats[-1].size

    def singles(self, values: Any) -> int:
        """Store floats in single precision, two in the place of one."""
        flat = np.asarray(values, np.float32).ravel()
        return self.floats(np.pad(flat, (0, flat.size % 2)).view(float))

    def records(self, kind: np.dtype, rows: Sequence[Mapping[str, Any]]) -> int:
        """Store headers."""
        return self.ints([[row[name] for name in kind.names or ()] for row in rows])

    def work(self, size: int) -> int:
        """Reserve scratch space."""
        self.n_work += int(size)
        return self.n_work - int(size)

    def finish(self, **root: Any) -> tuple[Array, Array]:
        """Give the integers, headed by the root header, and the floats."""
        head = np.array([root[name] for name in self._root.names or ()], np.int32)
        return np.concatenate([head, *self._ints]), np.concatenate(self._floats)
