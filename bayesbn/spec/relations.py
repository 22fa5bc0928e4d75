"""How the levels of a grouping column are related: by a known covariance, or as neighbours."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import Array
from bayesbn.deferred import nx
from bayesbn.display import counted
from bayesbn.errors import LimitError, ModelError, listing
from bayesbn.spec.labels import Label, Lookup, in_order, loose, to_label, to_number

# As shares of the mean variance: the error of a cell with six digits, and the most put down to
# rounding, in a cell and in an eigenvalue.
_FINEST, _COARSEST, _MOST_NEGATIVE = 1e-5, 0.01, 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Relation:
    """Labels, in their natural order, and what ties them.

    Attributes
    ----------
    labels
        Every level that it names, whether or not the data have it.
    values
        A covariance matrix, or the (pair, 2) positions of neighbours, the lower first. None for a
        file, until the data are read.
    path
        The file that it comes from, if any.
    """

    setting: ClassVar[str]
    labels: tuple[Label, ...] = ()
    values: Array | None = None
    path: Path | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, value: Any) -> Self:
        """Accept a path, or any form in which a user may hold it."""
        if isinstance(value, cls):
            return value
        if isinstance(value, Mapping) and isinstance(value.get("values"), np.ndarray):
            return cls(tuple(value["labels"]), value["values"])
        if isinstance(value, str | os.PathLike):
            return cls(path=Path(value).expanduser().absolute())
        return cls._from_object(value)

    @classmethod
    def _from_object(cls, value: Any) -> Self:
        raise NotImplementedError

    def take(self, kept: Array) -> Self:
        """Keep the levels at some ascending positions, and forget the file."""
        raise NotImplementedError

    def to_frame(self) -> pd.DataFrame:
        """Give the table that a file of it holds."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Return the form that a fit file holds."""
        return {"labels": self.labels, "values": self.array}

    @property
    def array(self) -> Array:
        """The values, which must have been read."""
        assert self.values is not None
        return self.values

    @cached_property
    def lookup(self) -> Lookup:
        """Finds a label's position."""
        return Lookup(self.labels)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return False
        if self.values is None or other.values is None:
            return self.path == other.path
        same = self.values is other.values or np.array_equal(self.values, other.values)
        return same and self.labels == other.labels

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return repr(str(self.path)) if self.path else f"<{counted(len(self.labels), 'level')}>"


class Covariance(Relation):
    """A known covariance of the levels' effects, up to its scale."""

    setting = "covariance"

    @classmethod
    def _from_object(cls, value: Any) -> Self:
        if not isinstance(value, pd.DataFrame):
            raise _unlabelled("covariance")
        labels, matrix = _square(value, "covariance")
        return cls(labels, _positive(labels, matrix))

    def take(self, kept: Array) -> Self:
        """Keep the levels at some ascending positions, and forget the file."""
        return type(self)(tuple(self.labels[i] for i in kept), self.array[np.ix_(kept, kept)])

    def to_frame(self) -> pd.DataFrame:
        """Give the matrix, with its labels in a first column."""
        frame = pd.DataFrame(self.values, columns=list(self.labels))
        frame.insert(0, "", list(self.labels))
        return frame


class Neighbours(Relation):
    """A map: its areas, and the pairs of them that touch."""

    setting = "neighbours"

    @classmethod
    def _from_object(cls, value: Any) -> Self:
        if isinstance(value, nx.Graph):
            value = {area: list(value[area]) for area in value}
        if isinstance(value, Mapping):
            return cls.of_pairs((a, b) for a in value for b in [None, *_listed(value[a])])
        if isinstance(value, pd.DataFrame):
            if value.shape[1] == 2 and set(map(str, value.index)) != set(map(str, value.columns)):
                return cls.of_pairs(value.astype(object).to_numpy().tolist())
            if value.shape == (2, 2) and _is_counted(value.index):
                return cls.of_pairs(value.to_numpy().tolist())
            return cls._from_adjacency(value)
        if isinstance(value, np.ndarray) and value.ndim == 2 and len(value) == value.shape[1] > 2:
            raise _unlabelled("adjacency")
        if not isinstance(value, Iterable):
            raise ModelError(
                "neighbours takes pairs, a table of two columns, an adjacency DataFrame, a "
                f"dictionary of lists, a networkx graph or a path, not {value!r}."
            )
        return cls.of_pairs(value)

    @classmethod
    def _from_adjacency(cls, frame: pd.DataFrame) -> Self:
        if frame.shape[1] - len(frame) not in (0, 1):
            raise ModelError(
                "The neighbours must be two columns of pairs, or a square adjacency matrix, but "
                f"the table has {counted(len(frame), 'row')} and the columns "
                f"{listing(frame.columns, 5)}."
            )
        labels, matrix = _square(frame, "adjacency")
        if len(odd := np.argwhere((matrix != 0) & (matrix != 1))):
            raise ModelError(
                f"The adjacency matrix holds {_cell(labels, matrix, *odd[0])}. Neighbours have no "
                "weights, so write 1 for those that touch and 0 for the rest."
            )
        _require_symmetry(labels, matrix, 0, "adjacency")
        return cls._checked(labels, np.argwhere(np.triu(matrix, 1)))

    @classmethod
    def of_pairs(cls, pairs: Iterable[Any]) -> Self:
        """Read pairs, in either order or both. An area that is alone in one is only on the map."""
        found = []
        for pair in pairs:
            if len(cells := _listed(pair)) not in (1, 2):
                raise ModelError(f"Each entry of neighbours must be a pair, unlike {pair!r}.")
            if ends := [label for cell in cells if (label := _label(cell)) != ""]:
                found.append((ends[0], ends[-1]))
        counts = Counter(end for pair in found for end in pair)
        spellings: dict[object, list[Label]] = {}
        for label in sorted(in_order(counts), key=lambda label: -counts[label]):
            spellings.setdefault(_area(label), []).append(label)
        labels = in_order(forms[0] for forms in spellings.values())
        position = {f: code for code, label in enumerate(labels) for f in spellings[_area(label)]}
        codes = np.array([[position[a], position[b]] for a, b in found], np.int64)
        return cls._checked(labels, codes.reshape(-1, 2))

    @classmethod
    def _checked(cls, labels: tuple[Label, ...], pairs: Array) -> Self:
        pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
        if not len(pairs):
            raise ModelError("The neighbours hold no pair of two different areas.")
        return cls(labels, pairs)

    def take(self, kept: Array) -> Self:
        """Keep the areas at some ascending positions, and forget the file."""
        pairs = np.searchsorted(kept, self.array[np.isin(self.array, kept).all(axis=1)])
        return type(self)(tuple(self.labels[i] for i in kept), pairs)

    def to_frame(self) -> pd.DataFrame:
        """Give the pairs, and then each island beside an empty cell."""
        alone = np.setdiff1d(np.arange(len(self.labels)), self.array)
        rows = [(self.labels[a], self.labels[b]) for a, b in self.array]
        rows += [(self.labels[a], "") for a in alone]
        return pd.DataFrame(rows, columns=["from", "to"], dtype=object)


def _area(label: Label) -> object:
    """Give a key that "Ashe" shares with "ASHE" and 1 with "1.0", but not "Aa" with "AA"."""
    key, text = loose(label), str(label)
    same = len(text) > 2 if isinstance(key, str) else text in (str(key), f"{key}.0")
    return key if same else (text,)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _label(cell: Any) -> Label:
    return "" if pd.isna(cell) is True else to_label(cell)


def _is_counted(index: pd.Index) -> bool:
    """Tell whether an index is only the one that pandas gives when there are no labels."""
    plain = isinstance(index, pd.RangeIndex) and index.name is None
    return plain and index.equals(pd.RangeIndex(len(index)))


def _unlabelled(what: str) -> ModelError:
    return ModelError(
        f"The {what} matrix is unlabelled, so nothing says which level each row is. Give it the "
        "levels as row and column labels: pd.DataFrame(matrix, index=levels, columns=levels), with "
        "levels as a list, or a file with them in its first line and first column."
    )


def _square(frame: pd.DataFrame, what: str) -> tuple[tuple[Label, ...], Array]:
    """Read a labelled square table, and put its rows and columns in the labels' order."""
    rows: Sequence[Any] = list(frame.index)
    if frame.shape[1] == len(frame) + 1:
        if to_number(to_label(frame.columns[0])) is not None:
            raise _unlabelled(what)
        rows, frame = list(frame.iloc[:, 0]), frame.iloc[:, 1:]
    elif frame.shape[1] != len(frame) or not len(frame):
        raise ModelError(
            f"The {what} matrix must be square, but has {counted(len(frame), 'row')} and "
            f"{counted(frame.shape[1], 'column')}."
        )
    elif _is_counted(frame.index):
        if _is_counted(frame.columns):
            raise _unlabelled(what)
        rows = list(frame.columns)
    if len(rows) > limits.RELATED:
        raise LimitError(
            f"The {what} matrix has {len(rows):,} levels; the limit is {limits.RELATED:,}. "
            + ("Give pairs." if what == "adjacency" else "Keep those that you fit or ask about.")
        )
    labels = [_label(row) for row in rows]
    columns = list(frame.columns) if not _is_counted(frame.columns) or 0 in labels else labels
    across = _columns_of(labels, [_label(column) for column in columns], what)
    position = {str(label): code for code, label in enumerate(labels)}
    ordered = in_order(labels)
    down = np.array([position[str(label)] for label in ordered])
    try:
        matrix = frame.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        matrix = frame.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    if len(odd := np.argwhere(~np.isfinite(matrix))):
        i, j = odd[0]
        raise ModelError(
            f"The {what} matrix has no finite number in row {labels[i]!r}, column "
            f"{_label(columns[j])!r}. Fill in every cell, on both sides of the diagonal."
        )
    return ordered, matrix[np.ix_(down, across[down])]


def _columns_of(rows: list[Label], columns: list[Label], what: str) -> Array:
    """Give the position of each row's label among the columns."""
    for labels in (rows, columns):
        if "" in labels:
            raise ModelError(f"A row or column of the {what} matrix is unlabelled.")
        if twice := [label for label, n in Counter(map(str, labels)).items() if n > 1]:
            raise ModelError(f"The {what} matrix lists {listing(twice, 5)} more than once.")
    found = list(map(Lookup(columns).find, rows))
    if spare := [columns[code] for code in sorted({*range(len(columns))} - {*found})]:
        lone = [row for row, code in zip(rows, found, strict=True) if code is None]
        raise ModelError(
            f"The rows and columns of the {what} matrix must have the same labels, but only its "
            f"columns have {listing(spare, 3)}"
            + (f", and only its rows {listing(lone, 3)}." if lone else ".")
        )
    return np.array(found)


def _cell(labels: Sequence[Label], matrix: Array, i: int, j: int) -> str:
    return f"{matrix[i, j]:g} in row {labels[i]!r}, column {labels[j]!r}"


def _require_symmetry(labels: Sequence[Label], matrix: Array, slack: float, what: str) -> None:
    apart = np.abs(matrix - matrix.T)
    if apart.max() > slack:
        i, j = divmod(int(apart.argmax()), len(matrix))
        raise ModelError(
            f"The {what} matrix is not symmetric: it holds {_cell(labels, matrix, i, j)}, but "
            f"{_cell(labels, matrix, j, i)}."
        )


def _last_digit(matrix: Array, size: float) -> float:
    """Give the step to which the cells may have been rounded."""
    sample = matrix.ravel()[:: max(1, matrix.size // 100_003)]
    step = 10.0 ** np.floor(np.log10(2 * _COARSEST * size))
    while step > _FINEST * size and np.abs(sample / step - np.rint(sample / step)).max() > 1e-3:
        step /= 10
    return max(step, _FINEST * size)


def _positive(labels: Sequence[Label], matrix: Array) -> Array:
    """Give a matrix that is a covariance but for rounding as exactly one."""
    variances = np.diag(matrix)
    if variances.min() <= 0:
        at = int(variances.argmin())
        raise ModelError(
            f"The covariance matrix holds {_cell(labels, matrix, at, at)}, but a variance must be "
            "positive for it to be positive semi-definite and of use. It may hold distances."
        )
    size, n = float(variances.mean()), len(matrix)
    step = _last_digit(matrix, size)
    _require_symmetry(labels, matrix, 1.01 * min(step, size / 1000), "covariance")
    matrix = (matrix + matrix.T) / 2
    try:
        np.linalg.cholesky(matrix + 1e-10 * size * np.eye(n))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrix)
        # Independent rounding errors move an eigenvalue by up to 0.6 of this, and ties by more.
        if values[0] < -min(1.5 * step * np.sqrt(n), _MOST_NEGATIVE * size):
            most = [labels[i] for i in np.argsort(-np.abs(vectors[:, 0]))[:3]]
            raise ModelError(
                "The covariance matrix is not positive semi-definite: it has the eigenvalue "
                f"{values[0]:.3g}, which is more than rounding explains. Look first at the rows "
                f"{listing(most)}, or save it with more digits."
            ) from None
        matrix = (vectors * values.clip(0)) @ vectors.T
        matrix = (matrix + matrix.T) / 2
    return matrix
