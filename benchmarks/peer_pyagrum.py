"""pyAgrum as a peer: EM for point estimates, and one inference for each draw."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyagrum as gum

import bayesbn as bbn


def skeleton(network):
    model = gum.BayesNet()
    for name in network.names:
        model.add(gum.LabelizedVariable(name, name, list(network.states(name))))
    model.addArcs(list(network.arcs))
    return model


def _axes(network, model, name):
    """Give the axes of pyAgrum's array in our order: the parents, then the node."""
    theirs = list(model.cpt(name).names)[::-1]
    return [theirs.index(node) for node in (*network.parents[name], name)]


def estimate(network, data, smoothing, threads=None):
    """Fit unrestricted tables, by EM to 1e-4 if there are gaps. Give them and the seconds taken."""
    template = skeleton(network)
    with tempfile.TemporaryDirectory() as folder:
        data[list(network.names)].to_csv(path := Path(folder) / "rows.csv", index=False, na_rep="?")
        gum.initRandom(1)
        start = time.perf_counter()
        learner = gum.BNLearner(str(path), template, ["?"])
        if threads is not None:
            gum.setNumberOfThreads(threads)
            learner.setNumberOfThreads(threads)
        learner.useSmoothingPrior(smoothing)
        if learner.hasMissingValues():
            learner.useEM(1e-4)
        model = learner.learnParameters(template.dag())
        seconds = time.perf_counter() - start
    tables = {
        name: {"table": np.array(model.cpt(name).tolist()).transpose(_axes(network, model, name))}
        for name in network.names
    }
    return bbn.known(network, tables), seconds


def query_each_draw(network, tables, target, evidence):
    """Answer a query under each draw of (parents..., own, draw) tables. Give also the seconds."""
    model, answers = skeleton(network), []
    flat = {
        name: table.transpose([table.ndim - 1, *np.argsort(_axes(network, model, name))])
        .reshape(table.shape[-1], -1)
        .tolist()
        for name, table in tables.items()
    }
    gum.setNumberOfThreads(1)
    start = time.perf_counter()
    for draw in range(len(flat[target])):
        for name, rows in flat.items():
            model.cpt(name).fillWith(rows[draw])
        engine = gum.LazyPropagation(model)
        engine.setEvidence(evidence)
        engine.addTarget(target)
        answers.append(engine.posterior(target).tolist())
    return np.array(answers), time.perf_counter() - start
