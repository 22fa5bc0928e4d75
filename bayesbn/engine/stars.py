"""The stars of `bayesbn.inference.stars`, as the likelihood kernel reads them."""

from typing import Any

from bayesbn.arrays import Array
from bayesbn.engine.pools import Pools, record
from bayesbn.inference.stars import Star
from bayesbn.inference.stars_kernel import with_gradient, work_size
from bayesbn.jit import inner, view

STAR = record(
    *("cells", "pairs", "tables", "vectors", "weights", "work", "n_work"),
    *("n_tables", "n_points", "n_pairs", "n_rows", "n_factors", "n_vectors"),
)


def store_star(pools: Pools, star: Star, cells: Array, weights: Array) -> dict[str, Any]:
    """Store a star, with where its (table, point) cells went and its rows' weights."""
    n_work = work_size(cells, star.pairs, star.vectors)
    return {
        **{name: pools.ints(getattr(star, name)) for name in ("pairs", "tables", "vectors")},
        "cells": pools.ints(cells),
        "weights": pools.floats(weights),
        "work": pools.work(n_work),
        "n_work": n_work,
        "n_tables": len(cells),
        "n_points": len(star.points),
        "n_pairs": len(star.pairs),
        "n_rows": len(star.rows),
        "n_factors": star.tables.shape[1],
        "n_vectors": star.vectors.shape[1],
    }


@inner
def add_star(s: Any, ints: Array, floats: Array, work: Array, logs: Array, counts: Array) -> float:
    """Return a star's log-probability, and add its gradient in ``logs`` to ``counts``."""
    return with_gradient(
        logs,
        view(ints, s.cells, (s.n_tables, s.n_points)),
        view(ints, s.pairs, (s.n_pairs, 2)),
        view(ints, s.tables, (s.n_rows, s.n_factors)),
        view(ints, s.vectors, (s.n_rows, s.n_vectors)),
        view(floats, s.weights, s.n_rows),
        view(work, s.work, s.n_work),
        counts,
    )
