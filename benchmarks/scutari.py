"""Scutari, Marquis and Azzimonti's (2022) study: three poolings, by SHD and KL divergence.

Graphs are learned by hill climbing on BIC. The Gaussian scenarios follow the paper. The last two
go past it, with discrete and mixed networks in which a tenth of the cells are missing.
"""

from functools import partial
from itertools import combinations, product

import numpy as np
import pandas as pd
from common import markdown, run_cells, short_fit, study_parser
from matplotlib.figure import Figure

import bayesbn as bbn

POOLINGS = ["complete", "none", "partial"]
# (nodes, mean parents, data sets, rows in each): every level of the paper's grid occurs.
GAUSSIAN = [
    *[(10, 1, 2, 10), (10, 1, 20, 50), (10, 2, 5, 20), (10, 2, 50, 10), (10, 4, 10, 100)],
    *[(10, 4, 5, 10), (20, 1, 10, 10), (20, 2, 2, 100), (20, 2, 20, 20), (20, 4, 5, 50)],
    *[(50, 1, 5, 20), (50, 2, 10, 10)],
]
OTHER = [(8, 1, 5, 40), (8, 2, 20, 20)]
STATES = ["a", "b", "c"]


def random_network(n_nodes, parents, kinds, rng):
    names = [f"x{i:02}" for i in rng.permutation(n_nodes)]
    pairs = list(combinations(names, 2))
    arcs = [pairs[i] for i in rng.choice(len(pairs), n_nodes * parents, replace=False)]
    declared = {"continuous": {}, "nominal": {}, "ordinal": {}}
    for name, kind in zip(names, np.resize(kinds, n_nodes), strict=True):
        declared[kind][name] = {"continuous": None, "nominal": STATES[:2], "ordinal": STATES}[kind]
    return bbn.Network([*names, *arcs], **declared, group="F", interactions=1)


def gaussian_parameters(network, n_groups, rng, one_sd):
    """Draw coefficients around 2, with the parents explaining 85% of each node's variance.

    That holds in each data set or, with ``one_sd``, on average over them.
    """
    names, groups = list(network.names), [{} for _ in range(n_groups)]
    for group, name in product(groups, names):
        terms = ["Intercept", *network.parents[name]]
        drawn = rng.normal(2 + rng.normal(size=len(terms)), rng.chisquare(1) ** 0.5)
        group[name] = {"coefficients": dict(zip(terms, drawn, strict=True))}
    covariance = np.zeros((n_groups, len(names), len(names)))
    for i, name in enumerate(names):
        parents = [names.index(parent) for parent in network.parents[name]]
        slopes = np.array([list(group[name]["coefficients"].values())[1:] for group in groups])
        covariance[:, i] = covariance[:, :, i] = np.einsum(
            "gp,gpn->gn", slopes, covariance[:, parents]
        )
        explained = (covariance[:, i, parents] * slopes).sum(axis=1)
        level = np.full(n_groups, explained.mean()) if one_sd else explained
        variances = level * 0.15 / 0.85 if parents else np.ones(n_groups)
        covariance[:, i, i] = explained + variances
        for group, variance in zip(groups, variances, strict=True):
            group[name]["sigma"] = variance**0.5
    return groups


def mixed_parameters(network, n_groups, rng):
    """Give data sets whose intercepts differ by sd 0.7, and whose effects differ by sd 0.3."""
    groups = [{} for _ in range(n_groups)]
    for name in network.names:
        terms, family = bbn.design_matrix(network, name).columns[1:], network.family(name)
        shared = rng.choice([-1, 1], len(terms)) * rng.uniform(0.8, 1.6, len(terms))
        for group in groups:
            effects, shift = rng.normal(shared, 0.3), rng.normal(-shared.sum() / 3, 0.7)
            own = group[name] = {"coefficients": dict(zip(terms, effects, strict=True))}
            if family == "ordinal":
                own["cutpoints"] = [-0.8 - shift, 0.8 - shift]
            else:
                own["coefficients"]["Intercept"] = shift
            if family == "gaussian":
                own["sigma"] = 1.0
    return groups


def run(scenario, nodes, parents, groups, rows, repeat, sample):
    scenario, _, one_sd = scenario.partition(", ")
    rng = np.random.default_rng([len(scenario), nodes, parents, groups, rows, repeat])
    kinds = {"discrete": ["nominal", "ordinal"], "mixed": ["continuous", "nominal", "ordinal"]}
    network = random_network(nodes, parents, kinds.get(scenario, ["continuous"]), rng)
    if scenario in kinds:
        sets = mixed_parameters(network, groups, rng)
    elif scenario == "homogeneous":
        sets = gaussian_parameters(network, 1, rng, one_sd=True) * groups
    else:
        sets = gaussian_parameters(network, groups, rng, bool(one_sd))
    truth, sizes = bbn.known(network, {}, groups=dict(enumerate(sets))), np.full(groups, rows)
    if scenario == "unbalanced":
        # A fifth of the data sets are six times as large as the others.
        shares = np.where(np.arange(groups) < max(1, groups // 5), 6, 1)
        sizes = np.maximum(2, np.rint(groups * rows * shares / shares.sum())).astype(int)
    missing = 0.1 * (scenario in kinds)
    data = pd.concat(
        truth.simulate(n, group=g, missing=missing, random_seed=rng) for g, n in enumerate(sizes)
    )
    declared = {k: v for k, v in network.to_dict().items() if k != "graph"}
    records = []
    for pooling in POOLINGS:
        settings = {"score": "bic", "restarts": 0, "random_seed": 0, "progressbar": False}
        learned = bbn.learn_structure(data, **declared, pooling=pooling, **settings)
        model = short_fit(learned.network, data, 0, draws=100) if sample else learned
        kl, se = bbn.kl_divergence(truth, model, n=2000, random_seed=0)
        shd = int(bbn.shd(network, learned.network))
        records.append(
            {"pooling": pooling, "SHD": shd, "KL": kl, "se": se, "arcs": len(learned.network.arcs)}
        )
    return records


def plot(wide, path):
    figure = Figure(figsize=(12, 4), layout="constrained")
    scenarios = list(wide.index.unique("scenario"))
    for axes, measure in zip(figure.subplots(1, 2), ["SHD", "KL"], strict=True):
        for i, rival in enumerate(POOLINGS[:2]):
            ours, theirs = wide[measure, "partial"], wide[measure, rival]
            values = (
                (ours - theirs) / wide.index.get_level_values("nodes")
                if measure == "SHD"
                else ours / theirs
            )
            position = wide.index.get_level_values("scenario").map(scenarios.index).to_numpy(float)
            position = position + 0.3 * i - 0.15 + np.resize(np.linspace(-0.08, 0.08, 7), len(wide))
            axes.plot(position, values, "o", ms=4, alpha=0.6, label=f"against pooling={rival!r}")
        axes.axhline(measure == "KL", c="0.4", lw=1)
        axes.set_xticks(range(len(scenarios)), [s.replace(", ", ",\n") for s in scenarios], size=8)
    figure.axes[0].set(ylabel="SHD per node: partial minus the other")
    figure.axes[1].set(ylabel="KL: partial over the other", yscale="log")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=90)


def main():
    parser = study_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--most-nodes", type=int, default=50, help="Leave out larger networks.")
    parser.add_argument("--only", nargs="+", metavar="SCENARIO")
    parser.add_argument("--sample", action="store_true", help="Score the posterior, not its mode.")
    options = parser.parse_args()
    grids = dict.fromkeys(
        ["balanced", "unbalanced", "balanced, one sd", "unbalanced, one sd", "homogeneous"],
        GAUSSIAN,
    )
    grids |= dict.fromkeys(["discrete", "mixed"], OTHER)
    grids = {scenario: grids[scenario] for scenario in options.only or grids}
    if options.quick:
        grids = dict.fromkeys(grids, ((4, 1, 3, 20),))
    keys = ["scenario", "nodes", "parents", "groups", "rows", "repeat"]
    cells = [
        dict(zip(keys, (scenario, *point, repeat), strict=True))
        for repeat in range(1 if options.quick else options.repeats)
        for scenario, grid in grids.items()
        for point in grid
        if point[0] <= options.most_nodes
    ]
    name = "scutari-sampled" if options.sample else "scutari"
    wide = (
        run_cells(name, partial(run, sample=options.sample), cells, options)
        .pivot(index=keys, columns="pooling")
        .loc[list(grids)]
    )
    by_scenario = {"level": "scenario", "sort": False}
    for measure in ("SHD", "KL"):
        scores = wide[measure]
        table = scores.groupby(**by_scenario).median().add_prefix("median, ")
        for rival in POOLINGS[:2]:
            signs = np.sign(scores[rival] - scores["partial"]).groupby(**by_scenario)
            counts = signs.agg(lambda s: "-".join(str((s == sign).sum()) for sign in (1, 0, -1)))
            table[f"partial against {rival}"] = counts
        # A divergence is level with another within two Monte Carlo errors of their difference.
        slack = 2 * wide["se"].pow(2).add(wide["se", "partial"] ** 2, axis=0) ** 0.5
        level = (scores + slack * (measure == "KL")).ge(scores["partial"], axis=0).all(axis=1)
        table["behind neither"] = level.groupby(**by_scenario).sum()
        print(f"{measure}, with wins-ties-losses:\n{markdown(table)}")
        print(f"Partial pooling is behind neither in {level.sum()} of {len(level)} cells.\n")
    if options.figure:
        plot(wide, options.figure)


if __name__ == "__main__":
    main()
