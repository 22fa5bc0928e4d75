"""Leaving out the levels of one column among several, and of columns with between-group terms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from scipy import stats

import bayesbn as bbn
from bayesbn.comparison import refits
from bayesbn.comparison.held_out import score_held_out
from bayesbn.data.encode import learn
from bayesbn.fitting.refitting import refit

QUIET = {"random_seed": 0, "progressbar": False}
ONE = "LogNormal(0, 0.0001)"


def filtered(posterior, parents, centres, row, rng, size=60_000):
    """Score a row by a particle filter over new sites, with each node's draws taken apart."""
    total, levels = 0.0, {}
    for node, parent in parents.items():
        picks = rng.integers(posterior.sizes["sample"], size=size)
        own = {
            name.split(".")[1]: np.atleast_2d(values)[:, picks]
            for name, values in posterior.items()
            if name.startswith(f"{node}.") and "effect" not in name
        }
        effects = rng.normal(0, own["group_sd"])
        level = mean = own["coefficient"][0] + effects[0]
        if parent:
            mean = mean + own["between"][0] * (levels[parent] - centres[parent])
            slope = own["coefficient"][1] + effects[1]
            level, mean = mean + slope * levels[parent], mean + slope * row[parent]
        weights = stats.norm.pdf(row[node], mean, own["sigma"][0] * np.exp(effects[-1]))
        total += np.log(weights.mean())
        kept = rng.choice(size, size, p=weights / weights.sum())
        levels = {name: values[kept] for name, values in (levels | {node: level}).items()}
    return total


def test_many_nodes_that_read_their_parents_levels():
    parents = dict(zip("abcdefgh", [None, *"aaaabfg"], strict=True))
    rng, site, data, levels = np.random.default_rng(0), np.repeat(np.arange(12), 8), {}, {}
    for node, parent in parents.items():
        levels[node] = levels[parent] + rng.normal(0, 0.5, 12) if parent else rng.normal(0, 3, 12)
        data[node] = rng.normal(levels[node][site], 1 if parent else 2)
    data = pd.DataFrame(data).assign(site=site)
    arcs = [(parent, node) for node, parent in parents.items() if parent]
    network = bbn.Network(arcs, continuous=dict.fromkeys(parents, (0, 3)), group="site")
    (schema, table), rows = learn(network, data), np.flatnonzero(site == 0)
    kept = replace(table, values=np.where(site[:, None] == 0, np.nan, table.values))
    fit = refit(refits.without_rows(schema, kept, rows), kept, **QUIET)
    posterior = fit.idata["posterior"].to_dataset().stack(sample=["chain", "draw"])
    centres = data[site > 0].mean()
    rows = rows[:4]
    exact = [filtered(posterior, parents, centres, data.iloc[row], rng) for row in rows]
    found = score_held_out(fit, table.take(rows))
    # The filter has fifteen times the particles, but does not integrate the effects.
    assert found.scores.sum() == pytest.approx(sum(exact), abs=4.5 * 1.2 * found.error)
    assert found.error < 0.6


@pytest.mark.parametrize("column", ["school", "item", "year"])
def test_one_column_among_several(column):
    """With the scales known, all rows are jointly normal."""
    rng = np.random.default_rng(0)
    pupil, item, year = rng.integers([[6], [3], [4]], size=(3, 40))
    data = pd.DataFrame({"school": pupil // 2, "pupil": pupil, "item": item, "year": year})
    covariance = 2.5**2 + np.eye(40) + 0.8 ** abs(year[:, None] - year)
    covariance += sum(own[:, None] == own for own in (pupil // 2, pupil, item))
    y = rng.multivariate_normal(np.zeros(40), covariance)
    times = pd.DataFrame(
        0.8 ** abs(np.subtract.outer(range(4), range(4))), [*range(4)], [*range(4)]
    )
    network = bbn.Network(
        "[y]",
        continuous={"y": (0, 1)},
        group={"school": {}, "pupil": {}, "item": {}, "year": {"covariance": times}},
        random="intercept",
        priors={"sigma": ONE, "group_sd": ONE},
    )
    fit = bbn.fit(network, data.assign(y=y), **QUIET)
    exact = []
    for level in range(data[column].nunique()):
        out = (data[column] == level).to_numpy()
        slopes = np.linalg.solve(covariance[np.ix_(~out, ~out)], covariance[np.ix_(~out, out)]).T
        left = np.diag(covariance[np.ix_(out, out)] - slopes @ covariance[np.ix_(~out, out)])
        exact.append(stats.norm.logpdf(y[out], slopes @ y[~out], left**0.5).sum())
    result = bbn.leave_one_group_out(fit, group=column, **QUIET)
    np.testing.assert_array_less(abs(result.elpd_i - exact), 4.5 * result.mcse_i)
    assert result.mcse < 0.5


def test_fits_with_other_columns_are_compared_on_the_one_that_is_named():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"s": np.arange(36) % 6, "i": np.arange(36) // 18, "y": rng.normal(size=36)}
    )
    fits = {
        name: quick_fit(bbn.Network("[y]", group=group), data)
        for name, group in (("both", ["s", "i"]), ("one", "s"), ("none", None))
    }
    comparison = bbn.compare(fits, "logo", group="i", **QUIET)
    assert (comparison.pointwise.index.name, len(comparison.pointwise)) == ("i", 2)
    assert len(comparison.predict(data.head(3), "y", group={"i": bbn.NEW_GROUP})) == 3
    with pytest.raises(bbn.ModelError, match="which of 's', 'i' to leave out"):
        bbn.leave_one_group_out(fits["both"])
    with pytest.raises(bbn.ModelError, match="no grouping column 'k'"):
        bbn.compare(fits, "logo", group="k")
    with pytest.raises(bbn.ModelError, match="needs the criterion 'logo'"):
        bbn.compare(fits, group="i")
    folds = refits.assign_folds(refits.strata(fits["both"].schema, fits["both"].rows.group), 3, rng)
    assert (pd.crosstab(data.s, folds) == 2).all(axis=None)
