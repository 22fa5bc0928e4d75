"""The commands that check, fit and compare networks."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import bayesbn as bbn
from bayesbn.errors import ConvergenceWarning, FileError
from bayesbn.presentation import arguments as arg

app = Typer()


@app.command()
def check(
    model: arg.ModelFile,
    data: arg.DataFile,
    draws: arg.Draws = 1000,
    chains: arg.Chains = 4,
    tune: arg.Tune = 300,
) -> None:
    """Show how the data are understood, and what a fit would cost, without sampling."""
    print(bbn.check(bbn.Network.from_toml(model), data, draws=draws, chains=chains, tune=tune))


@app.command()
def fit(
    model: arg.ModelFile,
    data: arg.DataFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FIT", help="Where to save the fit.")],
    keep_data: Annotated[
        bool, Option("--data/--no-data", help="Save the rows with the fit.")
    ] = True,
    exponentiate: Annotated[
        bool, Option("--exponentiate", help="Print odds ratios and rate ratios.")
    ] = False,
    draws: arg.Draws = 1000,
    chains: arg.Chains = 4,
    tune: arg.Tune = 300,
    target_accept: arg.TargetAccept = None,
    cores: arg.Cores = None,
    seed: arg.Seed = None,
    quiet: arg.Quiet = False,
) -> None:
    """Sample a network's posterior, save it, and print its summary."""
    arg.check_output(output, model, data)
    result = bbn.fit(
        bbn.Network.from_toml(model),
        data,
        draws=draws,
        chains=chains,
        tune=tune,
        target_accept=target_accept,
        cores=cores,
        random_seed=seed,
        progressbar=not quiet,
    )
    result.save(output, data=keep_data)
    whole = dict.fromkeys(["ess_bulk", "ess_tail"], "{:.0f}".format) | {"r_hat": "{:.3f}".format}
    print(
        result.summary(exponentiate=exponentiate).to_string(
            float_format="{:.4g}".format, formatters=whole
        )
    )
    print(f"\n{result}\nSaved to {output}.")


@app.command()
def compare(
    data: arg.DataFile,
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="TOML model files.")],
    report: Annotated[Path | None, Option(help="Write an HTML report here.")] = None,
    criterion: Annotated[
        str, Option(help="loo, waic, kfold, or logo (leave one group out).")
    ] = "loo",
    target: Annotated[str | None, Option(help="Score this node given the rest of its row.")] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="For logo, the column whose groups to leave out.")
    ] = None,
    folds: Annotated[int, Option(help="The number of folds for kfold.")] = 10,
    refit: Annotated[
        bool, Option("--refit", help="Allow ten times the work to repair a high Pareto k.")
    ] = False,
    draws: arg.Draws = 1000,
    chains: arg.Chains = 4,
    tune: arg.Tune = 300,
    target_accept: arg.TargetAccept = None,
    cores: arg.Cores = None,
    seed: arg.Seed = None,
    quiet: arg.Quiet = False,
) -> None:
    """Fit several networks to the same data, and say which predicts best."""
    if data.suffix.lower() == ".toml":
        raise FileError(f"{data} is a model file. The data come first: compare DATA MODEL...")
    arg.check_output(report, data, *models)
    stems = [path.stem for path in models]
    names = stems if len(set(stems)) == len(stems) else list(map(str, models))
    networks = {name: bbn.Network.from_toml(path) for name, path in zip(names, models, strict=True)}
    sampler = {"draws": draws, "chains": chains, "tune": tune, "target_accept": target_accept}
    scoring = {"criterion": criterion, "target": target, "folds": folds, "refit": refit}
    scoring["group"] = group
    _compare(networks, data, report, seed, quiet, sampler | {"cores": cores}, scoring)


@app.command()
def demo(
    report: Annotated[Path, Option(help="Where to write the report.")] = Path("report.html"),
    seed: arg.Seed = 1,
    quiet: arg.Quiet = False,
) -> None:
    """Compare three networks on the OPT trial, and write a report."""
    from bayesbn.datasets import load_opt, opt_networks

    arg.check_output(report)
    print("The OPT trial (Michalowicz et al. 2006): 823 women in four clinics, with gaps.")
    _compare(opt_networks(), load_opt(), report, seed, quiet, {}, {"criterion": "loo"})


def _compare(
    networks: Mapping[str, Any],
    data: Any,
    report: Path | None,
    seed: int | None,
    quiet: bool,
    sampler: Mapping[str, Any],
    scoring: Mapping[str, Any],
) -> None:
    from bayesbn.comparison.preflight import check_comparison
    from bayesbn.engine.preparation import count_iterations

    length = {key: sampler[key] for key in ("draws", "chains", "tune") if key in sampler}
    check_comparison(networks, data, iterations=count_iterations(**length), **scoring)
    fits = {}
    for name, network in networks.items():
        print(f"Fitting {name}", flush=True)
        # The verdict is printed here, and again in the comparison.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits[name] = bbn.fit(network, data, random_seed=seed, progressbar=not quiet, **sampler)
        print(f"  {fits[name].verdict}", flush=True)
    comparison = bbn.compare(fits, random_seed=seed, progressbar=not quiet, **scoring)
    print(f"\n{comparison}", flush=True)
    if report is not None:
        comparison.report(report)
        print(f"\nWrote {report}.")
