"""Array types, and index arithmetic that several layers share."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

type Array = NDArray[Any]


def distinct(columns: Iterable[Array], length: int) -> tuple[Array, Array]:
    """Find the distinct rows of a table that is given by column.

    Returns
    -------
    first
        The position at which each distinct row first appears, ascending.
    which
        For each row, its number among the distinct ones.
    """
    key, span = np.zeros(length, np.int64), 1
    for column in columns:
        if column.dtype.kind == "f":
            column = pd.factorize(column)[0]
        low = int(column.min(initial=0))
        width = int(column.max(initial=0)) - low + 1
        if width * length >= 2**62:
            column, low, width = pd.factorize(column)[0], 0, length
        if span * width >= 2**62:
            key, span = pd.factorize(key)[0], length
        key, span = key * width + (column.astype(np.int64) - low), span * width
    which, values = pd.factorize(key)
    first = np.empty(len(values), np.int64)
    first[which[::-1]] = np.arange(length)[::-1]
    return first, which


def members_of(labels: Array) -> list[Array]:
    """List the positions that share each label, in the order of the labels."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


def run_edges(labels: Array) -> Array:
    """Give the offsets of the runs of equal non-negative labels, with the total at the end."""
    return np.flatnonzero(np.diff(labels, prepend=-1, append=-1))


def runs(labels: Array) -> Array:
    """Give the starts, and below them the lengths, of the runs of equal non-negative labels."""
    edges = run_edges(labels)
    return np.array([edges[:-1], np.diff(edges)])


def starts(lengths: Array) -> Array:
    """Give the offsets of consecutive runs, with the total at the end."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(first: Array, lengths: Array) -> Array:
    """Join the ranges that have some first entries and lengths."""
    offsets = starts(lengths)
    return np.repeat(first - offsets[:-1], lengths) + np.arange(offsets[-1])


def summing(owner: Array, n_owners: int) -> csr_array:
    """Give the matrix that adds each row of an array to its owner's."""
    return csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))), (n_owners, len(owner)))


def complete(codes: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Replace each row by all the ways to fill its negative codes, last column fastest.

    Returns
    -------
    filled
        The completed rows.
    source
        The row that each came from.
    offsets
        Where each source row's completions start.
    """
    radix = np.where(codes < 0, sizes, 1).astype(np.int64)
    counts = radix.prod(axis=1)
    offsets = starts(counts)
    source = np.repeat(np.arange(len(codes)), counts)
    filled, rest = np.maximum(codes, 0)[source], np.arange(len(source)) - offsets[source]
    for column in np.flatnonzero((codes < 0).any(axis=0))[::-1]:
        rest, digit = np.divmod(rest, radix[source, column])
        filled[:, column] += digit.astype(filled.dtype)
    return filled, source, offsets


def all_codes(sizes: Iterable[int]) -> Array:
    """List every combination of states, last column fastest."""
    radix = np.array(list(sizes), np.int64)
    return complete(np.full((1, len(radix)), -1), radix)[0]


def chunks(length: int, size: float) -> Iterator[slice]:
    """Cut ``range(length)`` into slices of about ``size``."""
    step = max(1, int(size))
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))


def as_slice(positions: Array) -> Array | slice:
    """Turn ascending positions into a slice if they are one run, so that they need no copy."""
    whole = len(positions) and positions[-1] - positions[0] == len(positions) - 1
    return slice(positions[0], positions[-1] + 1) if whole else positions


def evenly(length: int, most: int) -> Array:
    """Pick at most ``most`` distinct positions in ``range(length)``, evenly spaced."""
    return np.linspace(0, length - 1, min(length, most)).astype(int)


def choose(log_weights: Array, rng: np.random.Generator, axis: int = 0) -> Array:
    """Draw an index along an axis, in proportion to ``exp(log_weights)``."""
    return np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=axis)


def pick(weights: Array, uniform: Array) -> Array:
    """Turn numbers in (0, 1) into positions, each as likely as its weight."""
    totals = weights.cumsum()
    return np.searchsorted(totals / totals[-1], uniform, side="right").clip(max=len(weights) - 1)


def log_mean(log_values: Array, axis: int = -1) -> Array:
    """Average along an axis, in logs."""
    top = np.maximum(log_values.max(axis=axis, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return top.squeeze(axis) + np.log(np.exp(log_values - top).mean(axis=axis))
