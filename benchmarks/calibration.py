"""Simulation-based calibration: the truth's rank among posterior draws must be uniform.

Each replication draws parameters from the prior, simulates rows, fits them, and ranks
every parameter, a query and the joint log-likelihood. Two planted faults must be caught.
Exits with 1 if a model fails or a fault passes.
"""

import warnings

import numpy as np
import pandas as pd
from common import run_cells, study_parser
from matplotlib.figure import Figure
from scipy import stats

import bayesbn as bbn
from bayesbn.data.encode import encode
from bayesbn.fitting.sampling import fit_rows
from bayesbn.model.program import Program

ROWS, KEPT, THIN = 60, 99, 5
# The chance that a correct model fails, shared among all its ranked quantities.
LEVEL = 0.005
THREE, TWO = ["a", "b", "c"], ["no", "yes"]
# Under a log or logit link, the default priors would give some data sets values that overflow.
MODERATE = {
    **dict.fromkeys(["intercept", "effects", "slopes"], "Normal(0, 0.5)"),
    "group_sd": "HalfNormal(0.3)",
    "smooth_sd": "HalfNormal(0.3)",
    "sigma": "LogNormal(-0.3, 0.3)",
    "shape": "LogNormal(1, 0.4)",
    "alpha": "LogNormal(2, 0.5)",
    "phi": "LogNormal(3.5, 0.4)",
    "zeros": "Normal(-1, 0.7)",
}

MIXED = bbn.Network(
    "[x][d|x][u|d:x][y|u:d]",
    continuous={"x": (10, 3), "u": (0, 2)},
    nominal={"d": THREE},
    ordinal={"y": THREE},
)
NETWORKS = {
    "nominal": bbn.Network(
        "[x][d][y|x:d]", nominal={"x": TWO, "d": THREE, "y": THREE}, interactions="saturated"
    ),
    "ordinal": bbn.Network(
        "[x][d|x][y|x:d]", ordinal={"x": THREE, "d": TWO, "y": [*THREE, "d"]}, interactions="auto"
    ),
    "gaussian": bbn.Network(
        "[x][d][y|x:d]",
        continuous={"x": (10, 3), "y": (0, 0.1)},
        nominal={"d": TWO},
        interactions="saturated",
    ),
    "partially pooled": bbn.Network(
        "[x][u|x][y|x]",
        nominal={"x": THREE},
        continuous={"u": (5, 2)},
        ordinal={"y": THREE},
        group="site",
        random="correlated",
    ),
    "missing at random": MIXED,
    "latent": bbn.Network(
        "[z][x|z][d|z][u|z][y|z]",
        latent={"z": 2},
        nominal={"x": TWO, "d": THREE},
        ordinal={"u": THREE, "y": THREE},
    ),
    "counts and heavy tails": bbn.Network(
        "[x][d|x][u|d][y|u:d]",
        nominal={"x": TWO},
        count={"d": (3, 3)},
        continuous={"u": (0, 2)},
        ordinal={"y": THREE},
        group="site",
        random="intercept",
        priors={"slopes": "StudentT(3, 0, 0.5)", "group_sd": "HalfStudentT(5, 0.3)"},
        nodes={
            # The default priors would give some data sets counts in the millions.
            "d": bbn.Node(
                priors={
                    "intercept": "Normal(0, 0.5)",
                    "effects": "Normal(0, 0.5)",
                    "group_sd": "HalfNormal(0.3)",
                }
            ),
            "u": bbn.Node(family="student_t"),
        },
    ),
    "zeros and exposure": bbn.Network(
        "[x][years|x][d|x][u|x][y|u:d]",
        nominal={"x": TWO},
        count={"d": (3, 3)},
        continuous={"u": (2, 2), "years": (1, 0.4)},
        ordinal={"y": THREE},
        group="site",
        random="intercept",
        priors=MODERATE,
        nodes={
            "years": bbn.Node(family="lognormal", priors={"sigma": "LogNormal(-1, 0.3)"}),
            "d": bbn.Node(family="negative_binomial", exposure="years", zeros=True),
            "u": bbn.Node(family="gamma", zeros=True),
        },
    ),
    "times, shares and curves": bbn.Network(
        "[x][stage][d|x][u|stage][hits|u][y|d:stage]",
        continuous={"x": (10, 3), "d": (50, 15), "u": (2, 1)},
        count={"hits": (4, 2)},
        ordinal={"y": THREE, "stage": [*THREE, "d"]},
        priors=MODERATE,
        nodes={
            # A lower precision would give some shares that round to a bound.
            "d": bbn.Node(bounds=(0, 100), smooth=["x"], priors={"phi": "LogNormal(5, 0.4)"}),
            "u": bbn.Node(family="weibull", event="seen", monotonic=["stage"]),
            "hits": bbn.Node(trials=8),
            "y": bbn.Node(monotonic=["stage"]),
        },
    ),
    "many parents": bbn.Network(
        [(parent, "y") for parent in "xabcdefg"],
        nominal=dict.fromkeys("xabcdefg", TWO),
        ordinal={"y": THREE},
    ),
}
ROOTS = np.random.default_rng(0).normal(size=(8, 5))
# A between term reads its parent's values, so these are drawn on rows that have their parents.
ON_ROWS = {
    "crossed": ["site", "rater"],
    "structured": {
        "time": bbn.Group(time="ar1"),
        "area": bbn.Group(neighbours=[(0, 1), (1, 2), (2, 3), (3, 0), (3, 4), (5, 6)]),
        "line": bbn.Group(covariance=pd.DataFrame(ROOTS @ ROOTS.T, [*"abcdefgh"], [*"abcdefgh"])),
    },
}
NETWORKS |= {
    name: bbn.Network(
        "[x][d|x][u|x][y|x]",
        given=["x"],
        continuous={"x": (10, 3), "u": (0, 2)},
        count={"d": (3, 3)},
        ordinal={"y": [*THREE, "d"]},
        group=group,
        nodes={
            "d": bbn.Node(
                priors={k: MODERATE[k] for k in ("intercept", "slopes", "group_sd")}
                | {"between": "Normal(0, 0.3)"}
            )
        },
        missing={"d": []},
        defaults={"levels": "declared"},
    )
    for name, group in ON_ROWS.items()
}
# These are left out of a quick run.
FACTORS = {
    "factor": bbn.Network(
        "[z][x|z][d|z][u|z][y|z]",
        latent={"z": "continuous"},
        continuous={"x": (10, 3), "d": (0, 1), "u": (0, 2), "y": (0, 0.1)},
    ),
    "item response": bbn.Network(
        "[x][z|x][d|z][u|z][v|z][y|z]",
        latent={"z": "continuous"},
        nominal={"x": TWO, "d": TWO, "u": THREE},
        ordinal={"v": THREE, "y": THREE},
    ),
}
CHAINS = {
    "hidden Markov": bbn.Network(
        "[x][s|x][d|s][u|s][y|s]",
        latent={"s": 2},
        nominal={"x": TWO, "d": TWO},
        continuous={"u": (0, 2)},
        ordinal={"y": THREE},
        interactions=1,
        sequence="person",
        time="time",
        lags=[("s", "s")],
    )
}
SLOW, STEPS = FACTORS | CHAINS, 6
NETWORKS |= SLOW
WITH_GAPS = (
    "hidden Markov",
    "item response",
    "missing at random",
    "counts and heavy tails",
    "zeros and exposure",
    "times, shares and curves",
)
FAULTS = {
    "ignores its data": "nominal",
    "drops incomplete rows": "missing at random",
}


def with_gaps(data, rng):
    """Blank cells with a chance that depends on the last node, which is always observed."""
    chance = data["y"].map({"a": 0.05, "b": 0.3, "c": 0.6}).to_numpy(float)
    return data.assign(**{name: data[name].mask(rng.random(ROWS) < chance) for name in "xdu"})


def on_rows(network, rng):
    """Draw parameters for rows with given groups and parents, and then those rows' other cells."""
    row = np.arange(ROWS)
    levels = {"site": row % 6, "rater": rng.permutation(row % 5), "time": row + row // 7}
    levels |= {
        "area": rng.permutation(row % 8),
        "line": rng.permutation(np.resize([*"abcdefgh"], ROWS)),
    }
    rows = pd.DataFrame(levels).assign(x=rng.normal(8 + row % 6, 2), d=np.nan, u=np.nan, y=None)
    truth = bbn.prior(network, rows, draws=1, random_seed=rng)
    return truth, truth.impute(rows, 1, random_seed=rng)[0]


def quantities(model, data):
    """Give each ranked quantity's draws."""
    tree, latent = model.idata, any(model.network.latent.values())
    draws = tree["posterior" if "posterior" in tree else "prior"]
    found = {}
    for name, variable in draws.data_vars.items():
        values = variable.to_numpy().reshape(model.joint.n_draws, -1)
        # With latent classes, only what does not depend on their order can be ranked.
        if latent and name.endswith("coefficient"):
            terms = np.broadcast_to(variable[variable.dims[-1]], variable.shape[2:]).ravel()
            values = np.abs(values[:, (terms != "Intercept") | name.startswith("z.")])
        elif latent and name.endswith("cutpoint"):
            values = np.diff(values)
        found |= {f"{name} {i}": column for i, column in enumerate(values.T)}
    given = {"y": data["y"].iloc[0]} if "y" not in model.network.continuous else {"y": 0.0}
    given |= {"u": 1.0} if "u" in model.network.continuous else {}
    if model.network.lags:
        answer = model.forecast([given, {"d": "yes"}], "y", steps=2)
    elif "x" in model.network.given:
        answer = model.query("y", {"x": 12.0})
    else:
        answer = model.query("x", given)
    found["query"] = answer.draws.to_numpy().reshape(model.joint.n_draws, -1)[:, 0]
    found["log-likelihood"] = model.log_likelihood(data).to_numpy().sum(axis=-1).ravel()
    return found


def replicate(name, seed):
    kind = FAULTS.get(name, name)
    network, rng = NETWORKS[kind], np.random.default_rng([list(NETWORKS).index(kind), seed])
    groups = list("pqrst") if network.group else None
    if kind in ON_ROWS:
        truth, data = on_rows(network, rng)
    else:
        truth = bbn.prior(network, groups=groups, draws=1, random_seed=rng)
        data = truth.simulate(ROWS, steps=STEPS if network.lags else None, random_seed=rng)
    if "seen" in data:
        limit = rng.uniform(0.5, 6, ROWS)
        data = data.assign(u=np.minimum(data["u"], limit), seen=data["u"] < limit)
    data = with_gaps(data, rng) if kind in WITH_GAPS else data
    if name == "ignores its data":
        fit, sound = bbn.prior(network, draws=KEPT * THIN, random_seed=rng), True
    else:
        rows = data.dropna() if name == "drops incomplete rows" else data
        rows = rows if len(rows) > 1 else data
        settings = {"draws": KEPT * THIN, "chains": 1, "cores": 1, "progressbar": False}
        with warnings.catch_warnings(action="ignore", category=bbn.ConvergenceWarning):
            if any(variable.knots for variable in truth.schema.variables):
                # A fit would place knots by its rows, and so have another prior than the truth's.
                program = Program(truth.regressions, encode(truth.schema, rows, bool(groups)))
                fit = fit_rows(program, random_seed=rng, **settings)
            else:
                fit = bbn.fit(network, rows, random_seed=rng, **settings)
        sound = not fit.verdict.divergences
    true, drawn = quantities(truth, data), quantities(fit.thin(THIN), data)
    # A uniform jitter makes the discrete ranks continuous, and breaks ties at random.
    ranks = {}
    for key, values in drawn.items():
        below, tied = (values < true[key]).sum(), (values == true[key]).sum()
        ranks[key] = (below + rng.uniform(0, tied + 1)) / (KEPT + 1)
    return [{"sound": sound, **ranks}]


def p_value(ranks):
    """Test uniformity against both a shift and a wrong spread."""
    tests = (stats.kstest(values, "uniform").pvalue for values in (ranks, abs(2 * ranks - 1)))
    return min(1.0, 2 * min(tests))


def plot(results, path):
    figure = Figure(figsize=(9, 14), layout="constrained")
    grid = np.linspace(0, 1, 101)
    for axes, (name, ranks) in zip(figure.subplots(6, 3).flat, results.items(), strict=False):
        for key in ranks:
            colour = {"query": "C0", "log-likelihood": "C3"}.get(key)
            curve = (ranks[key].to_numpy()[:, None] <= grid).mean(axis=0) - grid
            axes.plot(
                grid, curve, c=colour or "0.75", lw=1.5 if colour else 0.6, label=colour and key
            )
        band = stats.kstwo.isf(LEVEL / ranks.shape[1] / 2, len(ranks))
        axes.axhspan(-band, band, color="0.95", zorder=0)
        axes.set(title="fault: " * (name in FAULTS) + name, xlim=(0, 1), ylim=(-0.3, 0.3))
    for unused in figure.axes[len(results) :]:
        unused.remove()
    figure.axes[0].legend(frameon=False, fontsize="small")
    figure.supxlabel("Rank of the truth among the draws (grey lines: parameters)")
    figure.supylabel("Cumulative share minus uniform")
    figure.savefig(path, dpi=90)


def main():
    parser = study_parser(__doc__)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--only", nargs="+", metavar="MODEL")
    options = parser.parse_args()
    usual = [name for name in (*NETWORKS, *FAULTS) if not (options.quick and name in SLOW)]
    print(
        "| Model | Quantities | Parameters | Query | Log-likelihood | Runs that diverged | Result |"
    )
    print("|---|---|---|---|---|---|---|")
    results, as_expected = {}, True
    for name in options.only or usual:
        seeds = range(4 if options.quick else options.replications)
        runs = run_cells(
            "calibration", replicate, [{"name": name, "seed": s} for s in seeds], options
        )
        ranks = results[name] = runs.drop(columns=["name", "seed", "sound"])
        p = ranks.apply(p_value)
        parameters, passed = p.drop(["query", "log-likelihood"]), p.min() > LEVEL / len(p)
        as_expected &= passed == (name in NETWORKS) or (options.quick and name in FAULTS)
        shown = [min(1, parameters.min() * len(parameters)), p["query"], p["log-likelihood"]]
        cells = ["fault: " * (name in FAULTS) + name, len(p), *(f"{x:.2g}" for x in shown)]
        cells += [(~runs["sound"]).sum(), "passes" if passed else "fails"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if options.figure:
        plot(results, options.figure)
    raise SystemExit(not as_expected)


if __name__ == "__main__":
    main()
