"""Time the live view in Chromium, the belief bars and the report, and check simulated beliefs.

Needs Chromium on the path and an idle machine; takes about two minutes on two cores.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyagrum as gum
from common import example, run_parts, timed
from peer_pyagrum import skeleton
from playwright.sync_api import sync_playwright
from workloads import alarm

import bayesbn as bbn
from bayesbn.datasets import opt_networks
from bayesbn.posterior.beliefs import Beliefs

SIGNS = {
    "BP": "LOW",
    "HRBP": "HIGH",
    "SAO2": "LOW",
    "EXPCO2": "LOW",
    "PRESS": "HIGH",
    "CVP": "HIGH",
}
SIGNS |= {"MINVOL": "ZERO", "PAP": "HIGH", "HISTORY": "TRUE"}
TRAITS = {"tobacco": "yes", "preterm": "yes", "treatment": "treated", "black": "yes"}
# From the click to the first frame that is painted after the answer has been drawn.
CLICK = """async (title) => {
  const root = document.querySelector(".bbn"), start = performance.now();
  document.querySelector(`[title^="${title}"]`).click();
  while (root.ariaBusy === "true") await new Promise(requestAnimationFrame);
  await new Promise(setTimeout);
  const error = root.querySelector("[role=alert]").textContent;
  if (error) throw error;
  return (performance.now() - start) / 1000;
}"""


def fitted(network, data):
    return bbn.fit(network, data, random_seed=1, progressbar=False)


def opt():
    return fitted(opt_networks()["opt_partial"], bbn.load_opt())


def line(measure, ours, other="", figure=""):
    print(f"| {measure} | {ours} | {other} | {figure} | | |", flush=True)


def clicks(path, evidence):
    command = [sys.executable, "-m", "bayesbn", "explore", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            server.stdout.readline()
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page()
                page.goto(server.stdout.readline().strip())
                # Nobody clicks before the page has been painted.
                page.wait_for_timeout(1000)
                return [page.evaluate(CLICK, f"{n} = {state}:") for n, state in evidence.items()]
        finally:
            server.kill()


def live():
    with tempfile.TemporaryDirectory() as folder:
        example("alarm").to_bif(known := Path(folder) / "alarm.bif")
        files = {"ALARM, from its file": (known, SIGNS)}
        for name, fit, evidence in [
            ("a fit of ALARM", fitted(*alarm()), SIGNS),
            ("a fit of ALARM in five groups", fitted(*alarm("pooled")), SIGNS),
            ("the OPT trial", opt(), TRAITS),
        ]:
            fit.save(path := Path(folder) / f"{len(files)}.nc")
            files[name] = path, evidence
        for name, (path, evidence) in files.items():
            seconds = clicks(path, evidence)
            line(
                f"A click: {name}", f"median {np.median(seconds):.2f} s, most {max(seconds):.2f} s"
            )


def _by_pyagrum(network, n_draws):
    """Infer every node once for each draw. Its time does not depend on the tables' values."""
    model = skeleton(network)
    model.generateCPTs()
    for _ in range(n_draws):
        engine = gum.LazyPropagation(model)
        engine.setEvidence(SIGNS)
        engine.makeInference()
        for name in network.names:
            engine.posterior(name)


def beliefs():
    fit = fitted(*alarm()).thin(8)
    Beliefs.of(fit)
    ours, theirs = timed(Beliefs.of, fit, SIGNS)[1], timed(_by_pyagrum, fit.network, 500)[1]
    figures = f"{ours:.3f} s", f"pyAgrum {theirs:.2f} s", f"{theirs / ours:.0f}"
    line("All of ALARM's beliefs under 500 draws", *figures)


def accuracy():
    fit, gaps, ratios = opt().thin(4), [], []
    for evidence in ({}, {"tobacco": "yes"}, {"birthweight": 2200}):
        for name, own in zip(fit.network.names, Beliefs.of(fit, evidence).nodes, strict=True):
            if not own.exact:
                asked = (
                    fit.query(name, evidence).draws.to_numpy().reshape(-1, len(own.draws))[:, -1]
                )
                if asked.std() > 1e-9:
                    gaps.append(abs(own.draws[-1].mean() - asked.mean()) / asked.std())
                    ratios.append(own.draws[-1].std() / asked.std())
    line(f"{len(gaps)} simulated means' distance from query's, in sds", np.quantile(gaps, [0.5, 1]))
    line("Their sds over those of query", np.quantile(ratios, [0, 0.5, 1]))


def reports():
    with tempfile.TemporaryDirectory() as folder:
        for name, fit in {"the OPT trial": opt(), "ALARM": fitted(*alarm())}.items():
            figure = timed(lambda fit=fit: bbn.plot_graph(fit).savefig(f"{folder}/a.png"))[1]
            line(f"plot_graph and savefig: {name}", f"{figure:.1f} s")
            line(f"fit.report: {name}", f"{timed(fit.report, f'{folder}/a.html')[1]:.1f} s")


if __name__ == "__main__":
    run_parts(__doc__, live, beliefs, accuracy, reports)
