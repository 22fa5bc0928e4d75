"""Time bayesbn beside JAGS, pyAgrum and plain PyMC, and print the table of ratios.

Each measurement runs alone in a new process, with the compile cache warm. Needs ``jags`` on
PATH, Linux, and an idle machine; takes about 15 minutes on two cores.
"""

import os
import tempfile
import timeit
import tracemalloc
from functools import partial
from importlib import import_module

import numpy as np
from common import alone, checked_fit, example, row, run_parts, short_fit, timed
from workloads import WORK, alarm, gaussian, load_kernels

from bayesbn.arrays import all_codes
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import plain_density
from bayesbn.engine.preparation import prepare
from bayesbn.engine.warmup import refit, warm_up

# Enough for a minute or two of JAGS on each.
JAGS_ITERATIONS = {
    "ALARM saturated": 600,
    "ALARM ordinal": 600,
    "ALARM ordinal, 5 groups": 150,
    "CHILD saturated": 1000,
    "Gaussian, 20 groups": 500,
    "OPT": 1000,
}


def best_time(function, seconds=1.0):
    """Give the least time of a call, which other work on the machine disturbs least."""
    number = max(1, int(0.01 / timed(function)[1]))
    return min(timeit.repeat(function, number=number, repeat=int(seconds * 100))) / number


def tables(fit):
    """Give each discrete node's (parents..., own, draw) probabilities."""
    found = {}
    for node, conditional in zip(fit.regressions, fit.joint.conditionals, strict=True):
        codes = all_codes(node.design.sizes)
        slopes, aux = conditional.at(np.zeros(len(codes), int), codes)
        table = np.exp(node.response.log_prob(slopes[0], aux, None)).swapaxes(0, 1)
        found[node.name] = table.reshape(*node.design.sizes, node.n_states, -1)
    return found


def _our_fit(work, seed=1):
    fit, seconds = checked_fit(*WORK[work](), seed)
    return fit.verdict.by_node["ess_bulk"].min(), seconds


def _table_ess(seed):
    import arviz as az

    fit, seconds = checked_fit(*alarm(), seed)
    entries = np.concatenate([table.reshape(-1, 4, 1000) for table in tables(fit).values()])
    return az.ess(entries, chain_axis=1, draw_axis=2).min(), seconds


def _public(name):
    truth = example(name)
    return truth.network, truth.simulate(500, missing=0.2, random_seed=1)


def _whole_fit(name):
    load_kernels()
    # Whether a fit needs a second, longer run depends on its seed.
    return np.median([checked_fit(*_public(name), seed)[1] for seed in range(1, 6)])


def _em(name):
    from peer_pyagrum import estimate

    return estimate(*_public(name), smoothing=0.5)[1]


def em():
    for name in ("asia", "sachs", "child", "insurance", "alarm"):
        ours, theirs = alone(_whole_fit, name), alone(_em, name)
        measure = f"Default fit of `{name}`, over pyAgrum's EM"
        row(measure, f"{ours:.2f} s", f"{theirs:.2f} s", ours / theirs, ("at most", 0.25))


def versus_jags(measure, ours, theirs, target):
    (ess, seconds), (their_seconds, their_ess, r_hat) = ours, theirs
    row(
        measure,
        f"{ess:,.0f} in {seconds:.1f} s",
        f"{their_ess:,.0f} in {their_seconds:.0f} s, R-hat {r_hat:.2f}",
        ess / seconds / (their_ess / their_seconds),
        ("at least", target),
    )


def jags():
    from peer_jags import sample

    for work, iterations in JAGS_ITERATIONS.items():
        # Its glm module helps Gaussian nodes, and makes discrete networks slow to start.
        theirs = sample(*WORK[work](), iterations, glm=not work.startswith(("ALARM", "CHILD")))
        # Whether a fit needs a second, longer run depends on its seed.
        ours = np.mean([alone(_our_fit, work, seed) for seed in range(1, 6)], axis=0)
        versus_jags(f"Least bulk ESS a second, over JAGS: {work}", ours, theirs, 200)


def dirichlet():
    from peer_jags import sample

    # The least ESS of 752 entries varies between runs, so each side gets five.
    ours = [alone(_table_ess, seed) for seed in range(1, 6)]
    theirs = [sample(*alarm(), 3000, dirichlet=True, seed=seed) for seed in range(1, 6)]
    measure = "The same of table entries, over JAGS with Dirichlet tables"
    versus_jags(measure, np.mean(ours, axis=0), np.mean(theirs, axis=0), 5)


def gradient_of(network, data):
    density = plain_density(Likelihood(prepare(network, data)))
    density = refit(density, density.start[None], 1)
    function = density.function()
    return lambda: function(density.start)


def _first_draw():
    import_module("bayesbn.fitting.sampling")
    return timed(short_fit, *alarm(), 1, draws=1, tune=1, chains=1, cores=2)[1]


def _plain_pymc(folder):
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder}"
    from peer_pymc import compiled_gradient

    # Its cache is warmed on another network, as ours is.
    compiled_gradient(
        example("asia").network, example("asia").simulate(500, missing=0.2, random_seed=1)
    )
    function, seconds = timed(compiled_gradient, *alarm())
    likelihood = Likelihood(prepare(*alarm()))
    densities = plain_density(likelihood), warm_up(likelihood, np.random.default_rng(1), 2)[0]
    # The gradients take turns, so that each meets the machine at its best.
    gradients = [function, *(partial(d.function(), d.start) for d in densities)]
    return seconds, *np.min([list(map(best_time, gradients)) for _ in range(10)], axis=0)


def pymc():
    with tempfile.TemporaryDirectory() as folder:
        first_draw, (compiling, theirs, *ours) = alone(_first_draw), alone(_plain_pymc, folder)
    measures = (
        "One gradient, times faster than batched elimination",
        "The same with our change of coordinates",
    )
    for measure, seconds in zip(measures, ours, strict=True):
        times = (f"{1e6 * t:,.0f} µs" for t in (seconds, theirs))
        row(measure, *times, theirs / seconds, ("at least", 50))
    row(
        "Call to first draw on a new network, over that one's compile",
        f"{first_draw:.1f} s",
        f"{compiling:.0f} s",
        first_draw / compiling,
        ("at most", 1 / 30),
    )


def _compilations():
    from numba.core import event

    short_fit(*alarm(), seed=1, draws=50).loo(repair=False)
    with event.install_recorder("numba:compile") as recorder:
        for work in ("CHILD saturated", "ALARM ordinal, 5 groups", "OPT"):
            short_fit(*WORK[work](), seed=1, draws=50, tune=20).loo(repair=False)
    return len(recorder.buffer)


def compilations():
    count = alone(_compilations)
    row(
        "Compilations for three further models in one process",
        str(count),
        "",
        count,
        ("at most", 0),
    )


def complete():
    forms = {"discrete": lambda n: alarm(rows=n, missing=0), "Gaussian": lambda n: gaussian(rows=n)}
    for name, work in forms.items():
        few, many = (best_time(gradient_of(*work(n))) for n in (1000, 100_000))
        row(
            f"Gradient on complete {name} data, 100,000 rows over 1,000",
            f"{1e6 * many:.0f} µs",
            f"{1e6 * few:.0f} µs",
            many / few,
            ("at most", 1.5),
        )


def _costs(settings):
    def cost(function, repeats):
        seconds = min(timed(function)[1] for _ in range(repeats))
        tracemalloc.start()
        function()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak

    network, data = alarm(**settings)
    fit = short_fit(network, data, 1, draws=250, tune=50, cores=2)
    return {
        "Building": cost(lambda: Likelihood(prepare(network, data)), 3),
        "Gradient": (
            best_time(gradient_of(network, data)),
            8 * plain_density(Likelihood(prepare(network, data))).n_work,
        ),
        "LOO": cost(lambda: (fit._pointwise.clear(), fit.loo(repair=False)), 2),
    }


def scaling():
    base, pooled = alone(_costs, {}), alone(_costs, {"form": "pooled", "groups": 5})
    larger = {
        "rows": {"rows": 5000},
        "nodes": {"copies": 10},
        "groups": {"form": "pooled", "groups": 50},
    }
    for what, settings in larger.items():
        small, large = pooled if what == "groups" else base, alone(_costs, settings)
        for step in small:
            ratios = np.divide(large[step], small[step])
            shown = [
                f"{1e3 * seconds:.3g} ms, {size / 1e6:.3g} MB"
                for seconds, size in (large[step], small[step])
            ]
            row(
                f"{step} at ten times the {what}, the worse of time and memory",
                *shown,
                ratios.max(),
                ("at most", 12),
            )


def _two_chains(cores):
    work = alarm()
    short_fit(*work, seed=0, draws=10, tune=10)
    return min(checked_fit(*work, chains=2, draws=2000, cores=cores)[1] for _ in range(3))


def cores():
    one, two = alone(_two_chains, 1), alone(_two_chains, 2)
    row(
        "Two chains, times faster on two cores than on one",
        f"{two:.1f} s",
        f"{one:.1f} s",
        one / two,
        ("at least", 1.7),
    )


def _query():
    from peer_pyagrum import query_each_draw

    fit, question = checked_fit(*alarm())[0], ("HYPOVOLEMIA", {"CVP": "LOW", "BP": "LOW"})
    answer = fit.query(*question).draws.to_numpy().reshape(4000, -1)
    theirs, seconds = query_each_draw(fit.network, tables(fit), *question)
    np.testing.assert_allclose(answer, theirs, atol=1e-9)
    return min(timed(fit.query, *question)[1] for _ in range(5)), seconds


def query():
    ours, theirs = alone(_query)
    row(
        "An ALARM query over 4,000 draws, over pyAgrum once a draw",
        f"{1e3 * ours:.0f} ms",
        f"{theirs:.1f} s",
        ours / theirs,
        ("at most", 1 / 50),
    )


if __name__ == "__main__":
    alone(_compilations)
    run_parts(__doc__, em, jags, dirichlet, pymc, compilations, complete, scaling, cores, query)
