"""JAGS as a peer, on the same model with the same priors.

Tables are computed once for each combination of discrete parents and looked up by row. Group
effects are centred, which suits Gibbs sampling. JAGS samples the missing cells.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd

from bayesbn.arrays import all_codes
from bayesbn.engine.preparation import prepare
from bayesbn.families.response import contrasts


def _indices(node):
    """Give loops over the discrete parents' states, their indices, a row's, and the loops' ends."""
    parents = list(zip(node.design.discrete, node.design.sizes, strict=True))
    return (
        "".join(f"for (a{p} in 1:{size}) {{ " for p, size in parents),
        "".join(f"a{p}, " for p, _ in parents),
        "".join(f"x{p}[i], " for p, _ in parents),
        " }" * len(parents),
    )


def _dirichlet(node, data):
    v, data[f"alpha{node.node}"] = node.node, np.ones(node.n_states)
    loops, cell, row, ends = _indices(node)
    return [
        f"{loops} p{v}[1, {cell}1:{node.n_states}] ~ ddirch(alpha{v}) {ends}",
        f"for (i in 1:N) {{ x{v}[i] ~ dcat(p{v}[1, {row}]) }}",
    ], [f"p{v}"]


def _coefficients(node, data):
    v, width = node.node, node.design.width
    data[f"precision{v}"] = node.coefficient_prior[1] ** -2
    loop = f"for (k in 1:{node.n_predictors}) {{ for (j in 1:{width}) {{"
    lines = [f"{loop} beta{v}[k, j] ~ dnorm(0, precision{v}[j]) }} }}"]
    if not node.hierarchies:
        return [*lines, f"{loop} b{v}[1, k, j] <- beta{v}[k, j] }} }}"], [f"beta{v}"]
    (hierarchy,) = node.hierarchies
    assert (hierarchy.random, hierarchy.width) == ("slopes", width), "Only slopes are written."
    data[f"term{v}"] = node.design.term_of + 1
    return [
        *lines,
        f"for (t in 1:{len(hierarchy.terms)}) {{ tau{v}[t] ~ dnorm(0, 1) T(0,) }}",
        f"for (g in 1:{hierarchy.n_levels}) {{ {loop}",
        f"b{v}[g, k, j] ~ dnorm(beta{v}[k, j], pow(tau{v}[term{v}[j]], -2)) }} }} }}",
    ], [f"beta{v}", f"tau{v}", f"b{v}"]


def _link(node, data, at):
    """Give the lines outside and inside the loop that turn predictors into probabilities."""
    v, n = node.node, node.n_states
    p, q, eta = f"p{v}[{at}", f"q{v}[{at}", f"eta{v}[{at}"
    if n == 2:
        return [], [f"{p}2] <- ilogit({eta}1])", f"{p}1] <- 1 - {p}2]"]
    if node.response.family.name == "nominal":
        data[f"Q{v}"] = contrasts(n)
        return [], [f"for (s in 1:{n}) {{ {p}s] <- exp(inprod(Q{v}[s, ], {eta}])) }}"]
    above, prior = np.tri(n - 1, n - 2, k=-1), node.aux_priors[0]
    data[f"A{v}"] = above - above.mean(axis=0)
    return [
        f"for (s in 1:{n - 2}) {{ gap{v}[s] ~ dgamma({prior.alpha}, {prior.beta}) }}",
        f"for (s in 1:{n - 1}) {{ cut{v}[s] <- inprod(A{v}[s, ], gap{v}) }}",
    ], [
        f"{q}1] <- 0",
        f"{q}{n + 1}] <- 1",
        f"for (s in 2:{n}) {{ {q}s] <- ilogit(cut{v}[s - 1] - {eta}1]) }}",
        f"for (s in 1:{n}) {{ {p}s] <- {q}s + 1] - {q}s] }}",
    ]


def _regression(node, data):
    v, design, (loops, cell, row, ends) = node.node, node.design, _indices(node)
    lines, monitors = _coefficients(node, data)
    data[f"X{v}"] = design.rows(all_codes(design.sizes)).reshape(1, *design.sizes, -1)
    group, n_groups = ("site[i]", node.hierarchies[0].n_levels) if node.groups else ("1", 1)
    if design.continuous or not node.response.discrete:
        at, own, loops, ends = "i, ", "i, ", "for (i in 1:N) {", "}"
        eta = " + ".join(
            f"b{v}[{group}, k, {j + 1}]"
            + "".join(f" * x{p}[i]" for p in design.inputs.monomials[design.feature_of[j]])
            + f" * X{v}[1, {row}{j + 1}]" * bool(design.terms[design.term_of[j]].sizes)
            for j in range(design.width)
        )
    else:
        at, own, eta = f"g, {cell}", f"{group}, {row}", f"inprod(X{v}[1, {cell}], b{v}[g, k, ])"
        loops, ends = f"for (g in 1:{n_groups}) {{ {loops}", f"{ends} }}"
    predictors = f"for (k in 1:{node.n_predictors}) {{ eta{v}[{at}k] <- {eta} }}"
    if node.response.discrete:
        (outer, inner), observed = _link(node, data, at), f"dcat(p{v}[{own}])"
        monitors += [f"gap{v}"] * bool(outer)
    else:
        outer, inner = [f"sigma{v} ~ dlnorm(-0.5, 1)"], []
        observed, monitors = f"dnorm(eta{v}[i, 1], pow(sigma{v}, -2))", [*monitors, f"sigma{v}"]
    rows = f"for (i in 1:N) {{ x{v}[i] ~ {observed} }}"
    return [*lines, *outer, loops, predictors, *inner, ends, rows], monitors


def _dump(name, array):
    array = np.asarray(array, float)
    values = ",".join("NA" if np.isnan(x) else repr(x) for x in array.ravel(order="F").tolist())
    shape = f", .Dim=c({','.join(map(str, array.shape))})"
    return (
        f"`{name}` <- structure(c({values}){shape})"
        if array.ndim > 1
        else f"`{name}` <- c({values})"
    )


def sample(network, frame, iterations, dirichlet=False, glm=False, seed=1):
    """Run two chains at once, a fifth for burn-in. Give the seconds, least bulk ESS and R-hat."""
    program = prepare(network, frame)
    nodes, table = program.nodes, program.table
    schema, lines, monitors = nodes[0].schema, [], []
    values = schema.standardise(table.values) + (schema.sizes > 0)
    data = {"N": len(table), "site": table.group + 1} | {f"x{v}": x for v, x in enumerate(values.T)}
    for node in nodes:
        own, watched = (_dirichlet if dirichlet else _regression)(node, data)
        lines, monitors = lines + own, monitors + watched
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model").write_text("\n".join(["model {", *lines, "}"]))
        (folder / "data").write_text("\n".join(_dump(*item) for item in data.items()) + "\n")
        for chain in (1, 2):
            (folder / f"seed{chain}").write_text(
                f'`.RNG.name` <- "base::Mersenne-Twister"\n`.RNG.seed` <- {2 * seed + chain}\n'
            )
            script = [
                *["load glm"] * glm,
                'model in "model"',
                'data in "data"',
                "compile",
                f"parameters in seed{chain}",
            ]
            script += [
                "initialize",
                f"adapt {iterations // 5}",
                *(f"monitor {m}" for m in monitors),
            ]
            script += [f"update {iterations - iterations // 5}", f"coda *, stem(c{chain})", "exit"]
            (folder / f"script{chain}").write_text("\n".join(script) + "\n")
        start = time.perf_counter()
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        runs = [subprocess.Popen(["jags", f"script{c}"], cwd=folder, **output) for c in (1, 2)]
        logs = [run.communicate()[0] for run in runs]
        seconds = time.perf_counter() - start
        if not (folder / "c1chain1.txt").exists():
            raise RuntimeError(f"JAGS failed:\n{logs[0][-1500:]}")
        chains = [
            pd.read_csv(folder / f"c{c}chain1.txt", sep=r"\s+", header=None)[1] for c in (1, 2)
        ]
    draws = np.array(chains).reshape(2, -1, iterations - iterations // 5)
    axes = {"chain_axis": 0, "draw_axis": 2}
    return seconds, float(az.ess(draws, **axes).min()), float(az.rhat(draws, **axes).max())
