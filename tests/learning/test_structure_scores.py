"""Local scores against dense Gaussian algebra, general optimisers and plain Monte Carlo."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesbn as bbn

N_GROUPS, SIZE = 6, 15
GROUP = np.repeat(np.arange(N_GROUPS), SIZE)
SAME = GROUP[:, None] == GROUP
N = len(GROUP)


def score_of_y(frame, parents, **settings):
    """Take the score of y given its parents as a difference between two fixed graphs."""

    def total(columns, arcs):
        barred = [(a, b) for a in columns for b in columns if (a, b) not in arcs]
        own = {
            key: [name for name in value if name in columns] if key == "ordinal" else value
            for key, value in settings.items()
        }
        return bbn.learn_structure(
            frame, columns=columns, required=arcs, forbidden=barred, progressbar=False, **own
        ).score

    whole = total([*parents, "y"], [(parent, "y") for parent in parents])
    return whole - (total(parents, []) if parents else 0)


def standard(values):
    return (values - values.mean()) / values.std(ddof=1)


def maximum(function, start):
    return -optimize.minimize(lambda x: -function(x), start, method="BFGS").fun


def log_mean(log_values):
    """Give the log of a Monte Carlo mean, and its standard error."""
    weights = np.exp(log_values - log_values.max())
    error = weights.std() / weights.mean() / np.sqrt(len(weights))
    return np.log(weights.mean()) + log_values.max(), error


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, (a, b) = standard(rng.normal(size=N)), rng.normal(0, 0.8, (2, N_GROUPS))
    y = standard(a[GROUP] + (1 + 0.5 * a + b)[GROUP] * x + rng.normal(size=N))
    return pd.DataFrame({"x": x, "y": y, "d": rng.choice(["u", "v", "w"], N), "site": GROUP})


def mixed_covariance(x, sigma, first, second, rho):
    cross = rho * first * second * (x[:, None] + x)
    return sigma**2 * np.eye(N) + SAME * (first**2 + cross + second**2 * np.outer(x, x))


@pytest.mark.parametrize(("random", "free"), [("intercept", 1), ("slopes", 2), ("correlated", 3)])
def test_mixed_bic_matches_dense_maximum_likelihood(frame, random, free):
    x, y = frame.x.to_numpy(), frame.y.to_numpy()

    def log_likelihood(p):
        first, second, angle = [*p[3:], 0, 0][:3]
        covariance = mixed_covariance(x, np.exp(p[2]), first, second, np.sin(angle))
        return stats.multivariate_normal(p[0] + p[1] * x, covariance).logpdf(y)

    expected = maximum(log_likelihood, [0, 0, 0, *[0.5] * free]) - (3 + free) / 2 * np.log(N)
    found = score_of_y(frame, ["x"], group="site", random=random, score="bic")
    assert found == pytest.approx(expected, abs=1e-3)


def test_unpooled_and_saturated_bic_are_sums_of_least_squares(frame):
    def expected(column):
        total = 0
        for _, part in frame.groupby(column):
            residuals = part.y - np.polyval(np.polyfit(part.x, part.y, 1), part.x)
            total += stats.norm(0, residuals.std(ddof=0)).logpdf(residuals).sum() - 1.5 * np.log(N)
        return pytest.approx(total, abs=1e-4)

    assert score_of_y(frame, ["x"], group="site", pooling="none", score="bic") == expected("site")
    assert score_of_y(frame, ["d", "x"], interactions="saturated", score="bic") == expected("d")


def test_gaussian_marginal_matches_quadrature_in_the_users_units(frame):
    x, y = frame.x.to_numpy(), frame.y.to_numpy()
    grid, step = np.linspace(-1.5, 1, 100, retstep=True)
    fixed = 2.5**2 * (1 + np.outer(x, x))
    heights = [
        stats.multivariate_normal(cov=fixed + np.exp(2 * s) * np.eye(N)).logpdf(y) for s in grid
    ]
    expected = special.logsumexp(heights + stats.norm(-0.5, 1).logpdf(grid)) + np.log(step)
    found = score_of_y(frame.assign(y=7 + 10 * y), ["x"]) + N * np.log(10)
    # Laplace's method errs by about 1 / n in the log of a standard deviation.
    assert found == pytest.approx(expected, abs=2 / N)


@pytest.mark.parametrize("random", ["slopes", "correlated"])
def test_mixed_marginal_matches_monte_carlo_over_the_scales(frame, random):
    x, y, rng, n = frame.x.to_numpy(), frame.y.to_numpy(), np.random.default_rng(1), 3000
    proposal, heights = stats.norm(-0.6, 0.15), []
    log_sigma = proposal.rvs(n, rng)
    rho = (2 * rng.beta(2, 2, n) - 1) * (random == "correlated")
    for scales in zip(np.exp(log_sigma), *np.abs(rng.normal(size=(2, n))), rho, strict=True):
        covariance = mixed_covariance(x, *scales) + 2.5**2 * (1 + np.outer(x, x))
        heights.append(np.linalg.slogdet(2 * np.pi * covariance)[1])
        heights[-1] += y @ np.linalg.solve(covariance, y)
    ratio = stats.norm(-0.5, 1).logpdf(log_sigma) - proposal.logpdf(log_sigma)
    expected, error = log_mean(ratio - 0.5 * np.array(heights))
    found = score_of_y(frame, ["x"], group="site", random=random)
    # Laplace's method errs by about 1 / groups in the scales.
    assert found == pytest.approx(expected, abs=4 * error + 1 / N_GROUPS)


@pytest.fixture(scope="module")
def levels(frame):
    return frame.assign(y=np.digitize(frame.y, [-0.4, 0.5]))


def ordinal_log_likelihood(y, eta, low, high):
    below = np.stack(
        [0 * eta, special.expit(low - eta), special.expit(high - eta), 1 + 0 * eta], -1
    )
    return np.log(np.diff(below)[..., np.arange(len(y)), y] + 1e-300).sum(axis=-1)


def test_discrete_bic_matches_a_general_optimiser(levels):
    x, y = levels.x.to_numpy(), levels.y.to_numpy()

    def nominal(p):
        logits = np.column_stack([0 * x, p[0] + p[1] * x, p[2] + p[3] * x])
        return special.log_softmax(logits, axis=1)[np.arange(N), y].sum()

    def ordinal(p):
        return ordinal_log_likelihood(y, p[0] * x, p[1], p[1] + np.exp(p[2]))

    named = levels.assign(y=np.array(["a", "b", "c"])[y])
    assert score_of_y(named, ["x"], score="bic") == pytest.approx(
        maximum(nominal, np.zeros(4)) - 2 * np.log(N), abs=1e-3
    )
    assert score_of_y(levels, ["x"], ordinal=["y"], score="bic") == pytest.approx(
        maximum(ordinal, np.zeros(3)) - 1.5 * np.log(N), abs=1e-3
    )


def test_ordinal_marginal_matches_a_grid(levels):
    x, y = levels.x.to_numpy(), levels.y.to_numpy()
    axes = [np.linspace(*ends, 30) for ends in [(-1.5, 1.5), (-1, 3), (0.3, 3.5)]]
    a, b, gap = (grid.reshape(-1, 1) for grid in np.meshgrid(*axes))
    prior = stats.norm(0, 3).logpdf(a) + stats.norm(0, 2.5).logpdf(b)
    prior += stats.gamma(2, scale=1 / 0.67).logpdf(gap)
    heights = ordinal_log_likelihood(y, a + b * x, -gap / 2, gap / 2) + prior[:, 0]
    expected = special.logsumexp(heights) + sum(np.log(axis[1] - axis[0]) for axis in axes)
    # Laplace's method errs by about 1 / n for each parameter, with n the count of a level.
    assert score_of_y(levels, ["x"], ordinal=["y"]) == pytest.approx(expected, abs=9 / N)


def test_grouped_nominal_marginal_matches_monte_carlo_over_the_prior():
    rng, n, size = np.random.default_rng(2), 4000, 40
    counts = np.array([rng.multinomial(size, p) for p in rng.dirichlet([2, 2, 2], N_GROUPS)])
    y = np.concatenate([np.repeat(["a", "b", "c"], row) for row in counts])
    # Logits with sd s / sqrt(2) give every log-odds the sd s. Their common level cancels.
    shared = rng.normal(0, 0.5, (n, 1, 3))
    centred = shared - shared.mean(axis=-1, keepdims=True)
    ratio = 2 * np.log(0.5 / 4.5**0.5) - 0.5 * (centred**2).sum(axis=(1, 2)) * (1 / 4.5 - 1 / 0.25)
    effects = np.abs(rng.normal(size=(n, 1, 1))) * rng.normal(0, 0.5**0.5, (n, 300, 3))
    by_group = special.logsumexp(special.log_softmax(shared + effects, -1) @ counts.T, axis=1)
    expected, error = log_mean((by_group - np.log(300)).sum(axis=1) + ratio)
    table = pd.DataFrame({"y": y, "site": np.repeat(np.arange(N_GROUPS), size)})
    # Laplace's method errs by about 1 / groups in the scale, and 1 / size in each effect.
    allowed = 4 * error + 1 / N_GROUPS + N_GROUPS / size
    assert score_of_y(table, [], group="site") == pytest.approx(expected, abs=allowed)


@pytest.mark.parametrize("score", ["marginal", "bic"])
def test_renaming_states_changes_no_score(frame, score):
    table = frame.assign(y=np.array(["a", "b", "c"])[np.digitize(frame.y, [-0.4, 0.5])])
    renamed = table.replace({"u": "z", "a": "k"})
    first, second = (score_of_y(t, ["d", "x"], group="site", score=score) for t in (table, renamed))
    assert first == pytest.approx(second, abs=1e-2)


def test_a_separated_logit_reaches_its_supremum():
    x = np.concatenate([np.linspace(-2, -0.2, 20), np.linspace(0.2, 2, 20)])
    table = pd.DataFrame({"x": x, "y": x > 0})
    assert score_of_y(table, ["x"], score="bic") == pytest.approx(-np.log(40), abs=1e-3)
