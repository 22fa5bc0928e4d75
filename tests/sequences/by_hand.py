"""Dynamic networks worked out without the package: a forward pass, a normal density, and sums."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logsumexp

import bayesbn as bbn

PANEL = {"sequence": "id", "time": "t"}


def forward(start, moves, log_emissions):
    """Give the log-likelihood and the smoothed states. ``moves[t]`` leads into step ``t``."""
    n, total, filtered = len(log_emissions), 0.0, []
    emissions = np.exp(log_emissions - log_emissions.max(axis=1, keepdims=True))
    for t in range(n):
        belief = (start if t == 0 else filtered[-1] @ moves[t]) * emissions[t]
        total += np.log(belief.sum()) + log_emissions[t].max()
        filtered.append(belief / belief.sum())
    smoothed = [filtered[-1]]
    for t in range(n - 2, -1, -1):
        smoothed.append(
            filtered[t] * (moves[t + 1] @ (smoothed[-1] / (filtered[t] @ moves[t + 1])))
        )
    return total, np.array(smoothed[::-1])


def on_every_step(rows):
    return rows.set_index("t").reindex(range(rows.t.min(), rows.t.max() + 1))


class Switching:
    """Three hidden states whose moves depend on a dose, with a sign and a measurement."""

    start, signs = np.array([0.5, 0.3, 0.2]), np.array([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]])
    odds, slopes = np.array([[0, -2, -3], [0, 2, 0.5], [0, 0.3, 2.5]]), np.array([0, 0.7, -0.4])
    means, sd = np.array([0.0, 1.0, 3.0]), 0.8
    network = bbn.Network(
        "[dose][state|dose][sign|state][level|state]",
        given=["dose"],
        continuous=["dose", "level"],
        nominal={"sign": ["no", "yes"]},
        latent={"state": 3},
        lags=[("state", "state")],
        **PANEL,
    )

    def model(self):
        moves = {f"state[t-1][{k}]": (self.odds[k] - self.odds[0])[1:] for k in (1, 2)}
        levels = {f"state[{k}]": self.means[k] for k in (1, 2)}
        return bbn.known(
            self.network,
            {
                "state[start]": {"coefficients": {"Intercept": np.log(self.start / 0.5)[1:]}},
                "state": {
                    "coefficients": {
                        "Intercept": self.odds[0, 1:],
                        "dose": self.slopes[1:],
                        **moves,
                    }
                },
                "sign": {"table": self.signs},
                "level": {"coefficients": levels, "sigma": self.sd},
            },
        )

    def moves(self, dose):
        odds = self.odds + self.slopes * np.asarray(dose)[..., None, None]
        return np.exp(odds - logsumexp(odds, axis=-1, keepdims=True))

    def solve(self, rows):
        logs = np.nan_to_num(stats.norm.logpdf(rows.level.to_numpy()[:, None], self.means, self.sd))
        for k, sign in enumerate(["no", "yes"]):
            logs[(rows.sign == sign).to_numpy()] += np.log(self.signs[:, k])
        return forward(self.start, self.moves(rows.dose), logs)

    def data(self, lengths, seed, missing=0.2):
        rng, rows = np.random.default_rng(seed), []
        for label, length in enumerate(lengths):
            doses, uniform = rng.normal(size=length), rng.random(length)
            cumulative, states = self.moves(doses).cumsum(axis=-1), [rng.choice(3, p=self.start)]
            for t in range(1, length):
                states.append(int((cumulative[t, states[-1]] < uniform[t]).sum()))
            sign = np.where(rng.random(length) < self.signs[states, 1], "yes", "no")
            own = {"dose": doses, "sign": sign, "level": rng.normal(self.means[states], self.sd)}
            rows.append(pd.DataFrame({"id": label, "t": 3 + np.arange(length), **own}))
        rows = pd.concat(rows, ignore_index=True)
        for name in ("sign", "level"):
            rows[name] = rows[name].mask(rng.random(len(rows)) < missing)
        return rows


class CrossLagged:
    """Two measurements with lags of one and two steps, and an arc within a time."""

    network = bbn.Network(
        "[x][y|x]",
        continuous={"x": (1.0, 2.0), "y": (-3.0, 0.5)},
        lags=[("x", "x"), ("y", "x"), ("y", "y", 2)],
        **PANEL,
    )
    # By node and first step: the intercept, the slopes by (parent, lag), and the residual sd.
    equations = {  # noqa: RUF012
        ("x", 0): (1.0, {}, 1.5),
        ("x", 1): (0.3, {("x", 1): 0.6, ("y", 1): -0.3}, 0.7),
        ("y", 0): (-1.0, {("x", 0): 0.9}, 1.1),
        ("y", 2): (0.2, {("x", 0): 0.5, ("y", 2): 0.4}, 0.6),
    }

    def model(self):
        parameters = {}
        for (node, first), (intercept, slopes, sd) in self.equations.items():
            named = {f"{p}[t-{lag}]" if lag else p: own for (p, lag), own in slopes.items()}
            own = {"coefficients": {"Intercept": intercept, **named}, "sigma": sd}
            parameters[node if first else f"{node}[start]"] = own
        return bbn.known(self.network, parameters)

    def normal(self, length, forced=None):
        """Give the mean and covariance of x and y, step by step. ``forced`` is by position."""
        slopes, intercepts, sds = np.zeros((2 * length,) * 2), *np.zeros((2, 2 * length))
        for t, (k, node) in product(range(length), enumerate("xy")):
            first = max(first for name, first in self.equations if name == node and first <= t)
            intercepts[2 * t + k], own, sds[2 * t + k] = self.equations[node, first]
            for (parent, lag), slope in own.items():
                slopes[2 * t + k, 2 * (t - lag) + "xy".index(parent)] = slope
        for at, value in (forced or {}).items():
            slopes[at], intercepts[at], sds[at] = 0, value, 0
        total = np.linalg.inv(np.eye(2 * length) - slopes)
        return total @ intercepts, total * sds**2 @ total.T

    def given(self, values, forced=None):
        """Give the log-density of the values that are seen, and all values' moments given those."""
        (mean, covariance), seen = self.normal(len(values) // 2, forced), ~np.isnan(values)
        own = covariance[np.ix_(seen, seen)]
        gain = covariance[:, seen] @ np.linalg.inv(own)
        log_density = (
            stats.multivariate_normal.logpdf(values[seen], mean[seen], own) if seen.any() else 0
        )
        return (
            log_density,
            mean + gain @ (values - mean)[seen],
            covariance - gain @ covariance[seen],
        )

    def data(self, lengths, seed, missing=0.2, skipped=0.1):
        rng, rows = np.random.default_rng(seed), []
        for label, length in enumerate(lengths):
            values = rng.multivariate_normal(*self.normal(length))
            values[rng.random(2 * length) < missing] = np.nan
            own = pd.DataFrame(
                {"id": label, "t": range(length), "x": values[::2], "y": values[1::2]}
            )
            rows.append(own[(rng.random(length) > skipped) | (own.t == 0)])
        return pd.concat(rows, ignore_index=True)


class Mixed:
    """A binary flag, a count and a positive cost, each of which reads the step before."""

    network = bbn.Network(
        "[flag][visits|flag][cost|visits]",
        nominal={"flag": [0, 1]},
        count={"visits": (2.0, 1.5)},
        continuous={"cost": (3.0, 2.0)},
        nodes={"cost": bbn.Node(family="gamma")},
        lags=[("flag", "flag"), ("cost", "flag"), ("visits", "visits"), ("cost", "cost")],
        **PANEL,
    )
    _logs = np.linspace(-4, 4.2, 83)
    points = {"flag": np.arange(2.0), "visits": np.arange(26.0), "cost": np.exp(_logs)}  # noqa: RUF012

    def model(self):
        def own(intercept, **others):
            return {"coefficients": {"Intercept": intercept, **others.pop("slopes", {})}, **others}

        parameters = {
            "flag[start]": own(0.2),
            "flag": own(-1, slopes={"flag[t-1][1]": 1.5, "cost[t-1]": 0.2}),
            "visits[start]": own(0.3, slopes={"flag[1]": 0.4}),
            "visits": own(0.6, slopes={"flag[1]": 0.5, "visits[t-1]": -0.15}),
            "cost[start]": own(0.5, slopes={"visits": 0.05}, shape=6),
            "cost": own(1.0, slopes={"visits": 0.08, "cost[t-1]": -0.1}, shape=8),
        }
        return bbn.known(self.network, parameters)

    def probability(self, rows, weight=lambda values: 1.0):
        """Sum over every gap at once, with the trapezoid rule in the log of a cost."""
        values = {(n, t): rows[n].iloc[t] for t in range(len(rows)) for n in self.points}
        gaps, total = [key for key, value in values.items() if np.isnan(value)], 1.0
        for key, axis in zip(
            gaps, np.meshgrid(*(self.points[n] for n, _ in gaps), sparse=True), strict=True
        ):
            values[key], total = axis, total * (0.1 * axis if key[0] == "cost" else 1)
        for t in range(len(rows)):
            flag, visits, cost = (values[name, t] for name in self.points)
            odds, rate, mean, shape = 0.2, 0.3 + 0.4 * flag, 0.5 + 0.05 * visits, 6
            if t:
                before = {name: values[name, t - 1] for name in self.points}
                odds = -1 + 1.5 * before["flag"] + 0.2 * before["cost"]
                rate = 0.6 + 0.5 * flag - 0.15 * before["visits"]
                mean, shape = 1.0 + 0.08 * visits - 0.1 * before["cost"], 8
            total = total * expit((2 * flag - 1) * odds) * stats.poisson.pmf(visits, np.exp(rate))
            total = total * stats.gamma.pdf(cost, shape, scale=np.exp(mean) / shape)
        return np.sum(total * weight(values))
