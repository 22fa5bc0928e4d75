"""How often the search finds the true orders, and how "auto" predicts against fixed orders."""

import numpy as np
from common import markdown, run_cells, short_fit, study_parser

import bayesbn as bbn

GRAPH = "[a][b][c][d|a:b][e|b:c][f|a:c:d][g|d:e][h|e:f:b]"
NETWORK = bbn.Network(
    GRAPH,
    nominal={"a": [0, 1, 2], "b": [0, 1], "c": [0, 1], "d": [0, 1, 2], "f": [0, 1]},
    ordinal={"e": [0, 1, 2], "h": [0, 1, 2, 3]},
    continuous=["g"],
)


def true_model(orders, rng):
    """Draw effects whose coefficients on the sum-to-zero scale are all clearly not zero."""
    network, parameters = (
        NETWORK.replace(nodes={n: {"interactions": k} for n, k in orders.items()}),
        {},
    )
    for name in network.names:
        summed, dummies = (bbn.design_matrix(network, name, coding=c) for c in ("sum", "treatment"))
        order = np.array([label.count(":") + (label != "Intercept") for label in dummies.columns])
        family = network.family(name)
        shape = (len(order), len(network.states(name)) - 1 if family == "nominal" else 1)
        # A binary parent is coded plus or minus a half, so this moves cells alike at any order.
        size = (order > 0) * 2.0**order * 0.45
        drawn = size[:, None] * rng.choice([-1, 1], shape) * rng.uniform(0.7, 1.3, shape)
        effects = dict(
            zip(dummies.columns, np.linalg.lstsq(dummies, summed @ drawn)[0], strict=True)
        )
        parameters[name] = {"coefficients": effects} | (
            {"sigma": 1} if family == "gaussian" else {}
        )
        if family == "ordinal":
            cuts = np.linspace(-1, 1, len(network.states(name)) - 1)
            parameters[name]["cutpoints"] = cuts - effects.pop("Intercept")
    return bbn.known(network, parameters)


def search(direction, repeat, rows):
    rng = np.random.default_rng([repeat, direction == "forward"])
    orders = {n: int(rng.integers(1, len(p) + 1)) for n, p in NETWORK.parents.items() if len(p) > 1}
    data = true_model(orders, rng).simulate(rows, missing=0.2, random_seed=rng)
    settings = {"direction": direction, "random_seed": repeat, "progressbar": False}
    found = bbn.select_interactions(NETWORK, data, **settings).network
    right = {
        name: (found.settings(name).interactions, found.family(name))
        == (order, NETWORK.family(name))
        for name, order in orders.items()
    }
    return [{"order": orders[name], "right": ok} for name, ok in right.items()]


def predict(truth, repeat, rows):
    rng = np.random.default_rng([repeat, rows])
    model = true_model(dict.fromkeys(NETWORK.names, 1 if truth == "main effects" else 3), rng)
    train, test = (model.simulate(n, missing=0.2, random_seed=rng) for n in (rows, 2000))
    # One residual sd throughout, so that the three differ only in their interactions.
    shared, scores = {"g": bbn.Node(variance="shared")}, {}
    for order in (1, "saturated", "auto"):
        fit = short_fit(NETWORK.replace(interactions=order, nodes=shared), train, rng, retry=True)
        scores[order] = (
            -2 * np.log(np.exp(fit.log_likelihood(test)).mean(["chain", "draw"])).to_numpy()
        )
    better = min(scores[1], scores["saturated"], key=np.mean)
    return [
        {
            "main effects": scores[1].mean(),
            "saturated": scores["saturated"].mean(),
            "auto": scores["auto"].mean(),
            "auto minus the better": (scores["auto"] - better).mean(),
            "its standard error": (scores["auto"] - better).std() / len(test) ** 0.5,
            "auto's divergences": fit.verdict.divergences,
        }
    ]


def main():
    options = study_parser(__doc__).parse_args()
    repeats, rows = (1, 100) if options.quick else (3, 2000)
    directions = ["forward", "backward"][: 1 if options.quick else 2]
    cells = [
        {"direction": d, "repeat": r, "rows": rows} for d in directions for r in range(repeats)
    ]
    found = run_cells("interactions", search, cells, options)
    print(markdown(found.groupby(["direction", "order"]).right.agg(["size", "sum"])))
    print(f"Right for {found.right.sum()} of {len(found)} nodes with several parents.\n")
    sizes = [100] if options.quick else [300, 2000]
    cells = [
        {"truth": t, "repeat": 0, "rows": n} for t in ("main effects", "saturated") for n in sizes
    ]
    scores = run_cells("interactions", predict, cells, options)
    print(markdown(scores.drop(columns="repeat").set_index(["truth", "rows"]), 4))


if __name__ == "__main__":
    main()
