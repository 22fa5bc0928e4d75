"""ArviZ's table of a comparison for rows that stand for many, of which it has no notion."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint, minimize
from scipy.special import ndtr

from bayesbn.arrays import Array
from bayesbn.fitting.loo.elpd import Pointwise

# Below these, the normal approximation to a difference is poor. ArviZ's table marks them too.
SMALL_DIFFERENCE, FEW_ROWS = 4, 100


def with_counts(
    table: pd.DataFrame, scores: Mapping[str, Pointwise], good_k: Mapping[str, float]
) -> pd.DataFrame:
    """Fill in again a table that took each tallied row once."""
    names = sorted(scores, key=lambda name: -scores[name].total(scores[name].elpd))
    table, best = table.loc[names].copy(), scores[names[0]]
    weights = _stacking(np.column_stack([scores[name].elpd for name in names]), best.tally)
    for rank, name in enumerate(names):
        rows, gaps = scores[name], scores[name].minus(best)
        gap, error = gaps.total(gaps.elpd), gaps.standard_error(ddof=0)
        doubt = f"|elpd_diff| < {SMALL_DIFFERENCE}" * (abs(gap) < SMALL_DIFFERENCE)
        high = 0 if rows.pareto_k is None else rows.tally @ (rows.pareto_k > good_k[name])
        table.loc[name] = {
            "rank": rank,
            "elpd_diff": gap,
            "dse": error,
            "p_worse": ndtr(-gap / (error + 1e-12)) if gap else np.nan,
            "diag_diff": (f"N < {FEW_ROWS}" if rows.n_rows < FEW_ROWS else doubt) * bool(gap),
            "diag_elpd": f"{high} k\u0302 > {good_k[name]:.2f}" if high else "",
            "p": rows.total(rows.p),
            "elpd": rows.total(rows.elpd),
            "se": rows.standard_error(),
            "weight": weights[rank],
        }
    return table


def _stacking(scores: Array, counts: Array) -> Array:
    """Find the mixture of the models that gives the (row, model) scores the highest total."""
    chances, n = np.exp(scores - scores.max(axis=1, keepdims=True)), scores.shape[1]
    # The search needs a loss of moderate size, however many the rows and small their differences.
    counts = counts / max(counts @ np.ptp(chances, axis=1) ** 2, 1)

    def loss(weights: Array) -> tuple[float, Array]:
        mixed = np.maximum(chances @ weights, 1e-300)
        # Less the gradient's constant part, which the constraint takes up.
        value = -counts @ np.log(mixed / weights.sum())
        return value, counts @ (1 / weights.sum() - chances / mixed[:, None])

    simplex = {"bounds": [(0, 1)] * n, "constraints": LinearConstraint(np.ones(n), 1, 1)}
    return minimize(loss, np.full(n, 1 / n), jac=True, tol=1e-12, **simplex).x
