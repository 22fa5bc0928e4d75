"""The commands that check, fit and compare networks."""

import warnings
from collections.abc import Mapping
from itertools import batched
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer
from typer.core import TyperCommand

import bayesbn as bbn
from bayesbn.errors import ConvergenceWarning, FileError, ModelError
from bayesbn.presentation import arguments as arg

app = Typer()

_Report = Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report here.")]
_Effects = Annotated[
    list[str] | None,
    Option(
        "--effect",
        metavar="OUTCOME TREATMENT",
        help="Open the report with the effect of a treatment on an outcome. Repeatable.",
    ),
]
_Title = Annotated[str | None, Option(help="The report's heading.")]


class _TakesEffects(TyperCommand):
    """A command whose --effect takes two words each time, which no annotation can tell Typer."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Give each of the two words an option of its own."""
        words = list(args)
        for at, word in enumerate(args):
            if word.partition("=")[0] == "--effect" and "--help" not in args:
                pair = args[at + 1 : at + 3]
                if word != "--effect" or len(pair) < 2 or any(w.startswith("-") for w in pair):
                    raise ModelError("--effect takes two nodes: --effect OUTCOME TREATMENT.")
                words[at + 2] = f"--effect={pair[1]}"
        return super().parse_args(ctx, words)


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


@app.command(cls=_TakesEffects)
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
    report: _Report = None,
    effects: _Effects = None,
    title: _Title = None,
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
    arg.check_output(report, model, data)
    if report is None and (effects or title):
        raise ModelError("--effect and --title are for the report, so they need --report FILE.")
    if report is not None and report.resolve() == output.resolve():
        raise FileError(f"The fit and its report cannot both be written to {output}.")
    network = bbn.Network.from_toml(model)
    _require_nodes(network, effects)
    result = bbn.fit(
        network,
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
    print(f"\n{result}\nSaved to {output}.", flush=True)
    if report is not None:
        _write_report(result, report, effects, title=title)


@app.command(cls=_TakesEffects)
def report(
    fit: Annotated[Path, Argument(metavar="FIT", help="A saved fit.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="By default, the fit's name with .html."),
    ] = None,
    effects: _Effects = None,
    title: _Title = None,
    ci_prob: Annotated[float, Option(help="The probability inside the intervals.")] = 0.89,
    quiet: arg.Quiet = False,
) -> None:
    """Write what a saved fit found, with its checks and methods, as one HTML file."""
    arg.check_output(output := output or fit.with_suffix(".html"), fit)
    _write_report(bbn.load(fit), output, effects, title=title, ci_prob=ci_prob)


def _require_nodes(network: Any, effects: list[str] | None) -> None:
    """Refuse a misspelt name before the sampling, and not after it."""
    from bayesbn.causal.diagram import read_moment

    for name in effects or ():
        read_moment(network, name)


def _write_report(fit: Any, path: Path, effects: list[str] | None, **options: Any) -> None:
    fit.report(path, effects=[fit.effect(*pair) for pair in batched(effects or (), 2)], **options)
    print(f"Wrote {path}.")


@app.command()
def compare(
    data: arg.DataFile,
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="TOML model files.")],
    report: _Report = None,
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
