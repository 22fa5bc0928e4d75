"""How often the search finds the true orders, and what shrunk interactions gain and cost."""

import time
from itertools import product

import numpy as np
from common import example, markdown, run_cells, short_fit, study_parser
from workloads import alarm

import bayesbn as bbn

GRAPH = "[a][b][c][d|a:b][e|b:c][f|a:c:d][g|d:e][h|e:f:b]"
NETWORK = bbn.Network(
    GRAPH,
    nominal={"a": [0, 1, 2], "b": [0, 1], "c": [0, 1], "d": [0, 1, 2], "f": [0, 1]},
    ordinal={"e": [0, 1, 2], "h": [0, 1, 2, 3]},
    continuous=["g"],
    interactions=1,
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


def log_score(fit, rows):
    return float(np.log(np.exp(fit.log_likelihood(rows)).mean(["chain", "draw"])).mean())


def predict(truth, repeat, rows):
    """Give each setting's gain over main effects, in nats for each new row."""
    rng = np.random.default_rng([repeat, rows])
    model = true_model(dict.fromkeys(NETWORK.names, 1 if truth == "main effects" else 3), rng)
    train, test = (model.simulate(n, missing=0.2, random_seed=rng) for n in (rows, 2000))
    # One residual sd throughout, so that the models differ only in their interactions.
    network = NETWORK.replace(nodes={"g": bbn.Node(variance="shared")})
    main, default, saturated = (
        log_score(short_fit(network.replace(interactions=order), train, rng), test)
        for order in (1, "discrete", "saturated")
    )
    return [{"default": default - main, "saturated": saturated - main}]


def time_alarm(repeat, rows, missing):
    """Time whole default fits, with any retries, once the kernels are loaded."""
    (network, data), records = alarm(rows=rows, missing=missing), []
    test = example("alarm").simulate(2000, random_seed=2)
    short_fit(network, data, 0, draws=10, tune=10)
    for order in ("saturated", "discrete", 1):
        start = time.process_time()
        fit = bbn.fit(
            network.replace(interactions=order),
            data,
            cores=1,
            random_seed=repeat,
            progressbar=False,
        )
        seconds = time.process_time() - start
        found = {"seconds": seconds, "log score": log_score(fit, test), "converged": fit.verdict.ok}
        records.append({"interactions": str(order)} | found)
    return records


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
    sizes, repeats = ([100], 1) if options.quick else ([100, 300, 2000], 4)
    cells = [
        {"truth": truth, "repeat": repeat, "rows": rows}
        for truth, repeat, rows in product(("main effects", "saturated"), range(repeats), sizes)
    ]
    gains = run_cells("interactions", predict, cells, options).drop(columns="repeat")
    gains = gains.groupby(["truth", "rows"]).agg(["mean", "sem"])
    print(markdown(gains.set_axis(map(" ".join, gains.columns), axis=1), 3), end="\n\n")
    shapes = [(100, 0.0)] if options.quick else [(500, 0.2), (2000, 0.0)]
    cells = [{"repeat": 0, "rows": rows, "missing": missing} for rows, missing in shapes]
    times = run_cells("interactions", time_alarm, cells, options).drop(columns="repeat")
    times["time ratio"] = times.seconds / times.groupby("rows").seconds.transform("first")
    print(markdown(times.set_index(["rows", "missing", "interactions"])))


if __name__ == "__main__":
    main()
