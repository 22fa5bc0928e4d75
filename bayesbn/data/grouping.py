"""What was learned once about a grouping column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.spec.labels import Label


@dataclass(frozen=True)
class Grouping:
    """A grouping column's levels, with their numbers of rows.

    Attributes
    ----------
    outer
        For each coarser column that it is nested in, each level's level there.
    means
        By node, each level's (level, 1) mean in the data's units, or its (level, state) shares.
        They are NaN where nothing was seen.
    constant
        The nodes that never vary within a level.
    covariance, pairs, times
        How the levels are related, if they are: by a matrix, by (pair, 2) neighbours, or in time.
    withheld
        The small levels, and their rows, that a file made for sharing leaves out.
    """

    column: str
    labels: tuple[Label, ...]
    sizes: tuple[int, ...] = field(default=(), compare=False)
    outer: Mapping[str, Array] = field(default_factory=dict, compare=False)
    means: Mapping[str, Array] = field(default_factory=dict, compare=False)
    constant: tuple[str, ...] = field(default=(), compare=False)
    covariance: Array | None = field(default=None, compare=False)
    pairs: Array | None = field(default=None, compare=False)
    times: Array | None = field(default=None, compare=False)
    withheld: tuple[int, int] = field(default=(0, 0), compare=False)

    @cached_property
    def derived(self) -> dict[str, Any]:
        """What later layers have worked out from it, and keep."""
        return {}

    def __len__(self) -> int:
        return len(self.labels)

    def describing(
        self, level: Array, variables: Sequence[Any], values: Array, repeats: Array
    ) -> "Grouping":
        """Add the `means` and the `constant` nodes of some (row, node) values."""
        means, constant = {}, []
        for variable, column in zip(variables, values.T, strict=True):
            if variable.latent:
                continue
            seen, n_states = ~np.isnan(column), len(variable.states)
            own, column, weights = level[seen], column[seen], repeats[seen]
            totals = (
                np.bincount(own * n_states + column.astype(int), weights, len(self) * n_states)
                if n_states
                else np.bincount(own, weights * column, len(self))
            )
            with np.errstate(invalid="ignore"):
                counts = np.bincount(own, weights, len(self))[:, None]
                means[variable.name] = totals.reshape(len(self), -1) / counts
            one = np.zeros(len(self))
            one[own] = column
            constant += [variable.name] * bool((one[own] == column).all())
        return replace(self, means=means, constant=tuple(constant))

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for a file."""
        plain = {item.name: getattr(self, item.name) for item in fields(self)}
        plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in plain.items()}
        return plain | {k: {n: v.tolist() for n, v in plain[k].items()} for k in ("outer", "means")}

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> "Grouping":
        """Invert `to_dict`."""
        found = {k: v for k, v in plain.items() if v is not None}
        for key, value in found.items():
            if key in ("outer", "means"):
                found[key] = {name: np.array(own) for name, own in value.items()}
            elif key != "column":
                found[key] = (np.array if key in ("covariance", "pairs", "times") else tuple)(value)
        return cls(**found)


def combine(groupings: Sequence[Grouping], levels: Sequence[Any]) -> Any:
    """Give the one code of a level in each column, with the last column changing fastest."""
    code: Any = np.int64(0)
    for grouping, level in zip(groupings, levels, strict=True):
        code = code * max(len(grouping), 1) + level
    return code
