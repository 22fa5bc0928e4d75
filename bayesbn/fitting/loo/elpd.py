"""LOO and WAIC from rows' log-likelihoods, a chunk of rows at a time."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn.arrays import Array, log_mean, starts
from bayesbn.errors import listing
from bayesbn.fitting.loo.smoothing import moments, smoothed_scores
from bayesbn.parallel import streamed

# Past this posterior variance of a row's log-likelihood, WAIC is usually held unreliable.
MOST_WAIC_VARIANCE = 0.4
_BY_ROW = "elpd_i", "pareto_k", "p_loo_i", "influence_pareto_k"

type Chunks = Iterable[tuple[slice | Array, Array]]


@dataclass(frozen=True, eq=False)
class Pointwise:
    """Each row's expected log predictive density, its effective parameters, and Pareto k.

    ``raw_k`` is Pareto k before any repair. ``mended`` is shaped (row, node), and holds what
    repairs added to each part of a row, under the part's first node.

    Where nodes describe levels, ``of_levels`` is the (row, grouping column) part of ``elpd`` that
    is a share of a level's score, and ``shares`` is how large a share; 0 if there is no score.

    Where the units are sequences, ``parts`` takes the place of ``mended``. It holds the parts'
    whole scores, and NaN for a sequence that was not repaired.

    Where the rows are those of a tallied table, ``counts`` says how many each stands for.
    """

    elpd: Array
    p: Array
    pareto_k: Array | None = None
    raw_k: Array | None = None
    mended: Array | None = None
    of_levels: Array | None = None
    shares: Array | None = None
    parts: Array | None = None
    counts: Array | None = None

    @property
    def tally(self) -> Array:
        """How many rows each stands for."""
        return np.ones(len(self.elpd), np.int64) if self.counts is None else self.counts

    @property
    def n_rows(self) -> int:
        """The number of rows that they stand for."""
        return int(self.tally.sum())

    def total(self, values: Array) -> float:
        """Add up some values of the rows, each as often as it counts."""
        return float((self.tally * values).sum())

    def expanded(self) -> "Pointwise":
        """Write out the rows that tallied ones stand for."""
        if self.counts is None:
            return self
        return replace(self, counts=None).take(np.repeat(np.arange(len(self.counts)), self.counts))

    def take(self, rows: Array) -> "Pointwise":
        """Select rows."""
        present = {name: values[rows] for name, values in vars(self).items() if values is not None}
        return Pointwise(**present)

    def minus(self, other: "Pointwise") -> "Pointwise":
        """Give the differences from another model's scores of the same rows and levels."""
        levels = None if self.of_levels is None else self.of_levels - other.of_levels
        found = self.elpd - other.elpd, self.p - other.p
        return Pointwise(*found, of_levels=levels, shares=self.shares, counts=self.counts)

    def standard_error(self, ddof: int = 1) -> float:
        """Give that of the total, in which each row and each level is one observation."""
        own, total = self.elpd, 0.0
        if self.of_levels is not None and self.shares is not None:
            own = own - self.of_levels.sum(axis=1)
            for parts, shares in zip(self.of_levels.T, self.shares.T, strict=True):
                scores, weights = parts[shares > 0] / shares[shares > 0], shares[shares > 0]
                if (n := round(weights.sum())) > 1:
                    total += weights @ (scores - parts.sum() / n) ** 2 * n / (n - ddof)
        n = self.n_rows
        squares = self.total((own - self.total(own) / n) ** 2)
        return float(np.sqrt(total + squares * n / (n - ddof * (n > 1))))


def effective_share(log_weights: Array) -> Array:
    """Give the share of the draws, along the last axis, that weights leave effective."""
    with np.errstate(invalid="ignore"):
        return np.exp(2 * log_mean(log_weights) - log_mean(2 * log_weights))


def psis(chunks: Chunks, n_rows: int, r_eff: float) -> Pointwise:
    """Estimate leave-one-out densities by Pareto-smoothed importance sampling."""
    found = np.zeros((3, n_rows))
    for rows, scores in streamed(lambda own: (own[0], smoothed_scores(own[1], r_eff)), chunks):
        found[:, rows] = scores
    elpd, p, pareto_k = found
    return Pointwise(elpd, p, pareto_k, pareto_k)


def unrepaired(rows: Pointwise, n_draws: int, index: pd.Index | None = None) -> list[str]:
    """Name the rows, or the units of an index, whose Pareto k is still too high, in a sentence."""
    index = pd.RangeIndex(rows.n_rows, name="row") if index is None else index
    limit, units = good_k(n_draws), f"{index.name}s"
    if rows.pareto_k is None or not len(high := np.flatnonzero(rows.pareto_k > limit)):
        return []
    named = listing(index[starts(rows.tally)[high]].tolist(), 5)
    where = f"{rows.tally[high].sum():,} of {rows.n_rows:,} {units} ({named})"
    if index.name == "segment":
        return [f"Pareto k is above {limit:.2f} in {where}, so LOO is likely too good there."]
    return [
        f"Pareto k is still above {limit:.2f} in {where} after the repairs that the budget allows, "
        "so LOO is unreliable and likely too good. reloo, or refit=True in a comparison, has a "
        f"larger budget. Where there are many such {units}, use K-fold."
    ]


def waic(chunks: Chunks, n_rows: int) -> Pointwise:
    """Compute the widely applicable information criterion, on the scale of elpd."""
    found = np.zeros((2, n_rows))
    for rows, log_prob in chunks:
        found[:, rows] = moments(np.ascontiguousarray(log_prob, float))
    return Pointwise(found[0] - found[1], found[1])


def good_k(n_draws: int) -> float:
    """Give the Pareto k above which smoothing fails with this many draws."""
    return min(1 - 1 / np.log10(n_draws), 0.7)


@cache
def _result_class(kind: str, tallied: bool) -> type:
    from arviz_stats.utils import ELPDData, ELPDDataLOO

    if kind == "loo" and not tallied:
        return ELPDDataLOO

    def reduce(self: Any) -> tuple[Any, ...]:
        return _rebuild, (kind, vars(self))

    # ArviZ prints and compares results by a kind that is a class attribute.
    members = {"_kind": kind, "__reduce__": reduce}
    if tallied:
        members |= {name: _Expanding(name) for name in _BY_ROW[: 4 if kind == "loo" else 1]}
        members |= {"_footer": _tallied_footer} if kind == "loo" else {}
    return type("ELPDData", (ELPDDataLOO if kind == "loo" else ELPDData,), members)


@dataclass(frozen=True)
class _Expanding:
    """A field with a value for each row, which is held by tallied row until it is first read."""

    name: str

    def __get__(self, result: Any, owner: type) -> Any:
        return self if result is None else self._expanded(vars(result))

    def __set__(self, result: Any, value: Any) -> None:
        vars(result)[self.name] = value

    def _expanded(self, fields: dict[str, Any]) -> Any:
        if isinstance(held := fields[self.name], _Tally):
            values = np.repeat(*held)
            fields[self.name] = xr.DataArray(values, {"row": pd.RangeIndex(len(values))}, ["row"])
        return fields[self.name]


class _Tally(NamedTuple):
    values: Array
    counts: Array


def _tallied_footer(result: Any) -> str:
    """Count the rows by Pareto k, as ArviZ does in print."""
    from arviz_stats.utils import POINTWISE_LOO_FMT, ELPDData, ELPDDataLOO

    if not isinstance(held := vars(result)["pareto_k"], _Tally):
        return ELPDDataLOO._footer(result)
    counts = np.histogram(held.values, [-np.inf, result.good_k, 1, np.inf], weights=held.counts)[0]
    form = POINTWISE_LOO_FMT.format(max(4, len(str(counts.max()))))
    table = form.format("Count", "Pct.", *counts, *100 * counts / counts.sum(), result.good_k)
    return f"{ELPDData._footer(result)}\n{table}"


def _rebuild(kind: str, fields: dict[str, Any]) -> Any:
    return _result_class(kind, any(isinstance(own, _Tally) for own in fields.values()))(**fields)


def to_arviz(
    kind: str, rows: Pointwise, counted: Array, n_draws: int, index: pd.Index | None = None
) -> Any:
    """Wrap pointwise values as `arviz.ELPDData`. The standard error is over ``counted`` rows."""
    dim, labels = ("row", np.arange(len(counted))) if index is None else (index.name, index)

    def by_row(values: Array) -> xr.DataArray | _Tally:
        if rows.counts is not None:
            return _Tally(values, rows.counts)
        return xr.DataArray(values, {dim: np.asarray(labels)}, [dim])

    fields = {
        "elpd": rows.total(rows.elpd),
        "se": rows.take(counted).standard_error(),
        "p": rows.total(rows.p),
        "n_samples": n_draws,
        "n_data_points": rows.n_rows,
        "scale": "log",
        "warning": kind == "waic" and bool((rows.p > MOST_WAIC_VARIANCE).any()),
        "good_k": None,
        "elpd_i": by_row(rows.elpd),
    }
    if rows.pareto_k is not None:
        fields |= {
            "good_k": good_k(n_draws),
            "pareto_k": by_row(rows.pareto_k),
            "warning": bool((rows.pareto_k > good_k(n_draws)).any()),
        }
    if kind == "loo":
        fields["p_loo_i"] = by_row(rows.p)
        fields["influence_pareto_k"] = None if rows.raw_k is None else by_row(rows.raw_k)
    return _rebuild(kind, fields)
