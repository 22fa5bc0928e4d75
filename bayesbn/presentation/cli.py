"""The ``bayesbn`` command. Each subcommand is a thin layer over the Python interface."""

import io
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

import bayesbn as bbn
from bayesbn.errors import BayesBNError, ConvergenceWarning, FileError, ModelError, listing
from bayesbn.presentation import arguments as arg

app = Typer(
    help="Fit, compare and query fully Bayesian networks.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bayesbn {bbn.__version__}")
        raise SystemExit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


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


@app.command()
def learn(
    data: arg.DataFile,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ] = Path("learned.toml"),
    model: Annotated[
        Path | None,
        Option(help="A model file with the nodes and settings. Its arcs are kept."),
    ] = None,
    column: Annotated[
        list[str] | None, Option(help="A column to use. By default, all but IDs.")
    ] = None,
    ordinal: Annotated[
        list[str] | None, Option(metavar="NODE[=LOW,...,HIGH]", help="An ordinal column.")
    ] = None,
    continuous: Annotated[list[str] | None, Option(help="A continuous column.")] = None,
    count: Annotated[list[str] | None, Option(help="A column of counts.")] = None,
    nominal: Annotated[list[str] | None, Option(help="A nominal column of number codes.")] = None,
    given: Annotated[
        list[str] | None, Option(help="A column that is conditioned on, and has no parents.")
    ] = None,
    family: Annotated[
        list[str] | None, Option(metavar="NODE=NAME", help="A column's family, such as student_t.")
    ] = None,
    missing: Annotated[
        list[str] | None,
        Option(metavar="[NODE=]CODE", help="A code that means missing, in all columns or in one."),
    ] = None,
    group: Annotated[
        list[str] | None, Option(help="A column that names each row's group, or OUTER/INNER.")
    ] = None,
    sequence: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that names each row's sequence.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="The column with each row's time.")
    ] = None,
    max_lag: Annotated[
        int | None, Option(help="The longest lag to try. With --sequence or --time, 1 by default.")
    ] = None,
    pooling: Annotated[
        str | None, Option(help="partial, complete, none, or auto to decide by node.")
    ] = None,
    interactions: Annotated[
        str | None, Option(help="An order, saturated, or the default: discrete.")
    ] = None,
    score: Annotated[str, Option(help="marginal or bic.")] = "marginal",
    require: Annotated[
        list[str] | None, Option(metavar="PARENT->CHILD", help="An arc to keep.")
    ] = None,
    forbid: Annotated[
        list[str] | None, Option(metavar="PARENT->CHILD", help="An arc to avoid.")
    ] = None,
    tier: Annotated[
        list[str] | None, Option(metavar="NODE,...", help="Nodes that no later tier can cause.")
    ] = None,
    max_parents: Annotated[int | None, Option(help="The most parents of a node.")] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing model file.")] = False,
    seed: arg.Seed = None,
    quiet: arg.Quiet = False,
) -> None:
    """Search for a graph, and write it as a model file. Options can be repeated."""
    arg.check_output(output, data, model or data)
    if output.exists() and not force:
        raise FileError(
            f"{output} exists, and may hold your own edits. Use --force or another name."
        )
    settings: dict[str, Any] = {"required": []} if model is None else arg.search_settings(model)
    options = {
        "given": given,
        "columns": column,
        "ordinal": arg.levels(ordinal),
        "continuous": continuous,
        "count": count,
        "nominal": nominal,
        "missing": arg.codes(missing),
        "group": group,
        "sequence": sequence,
        "time": time,
        "pooling": pooling,
        "interactions": int(interactions)
        if interactions and interactions.isdecimal()
        else interactions,
    }
    if twice := [key for key, value in options.items() if value and key in settings]:
        raise ModelError(f"{listing(twice)} is set both in {model} and by an option. Keep one.")
    settings |= {key: value for key, value in options.items() if value not in (None, {})}
    settings |= {} if max_lag is None else {"max_lag": max_lag}
    settings["required"] += arg.arcs(require)
    settings["nodes"] = arg.with_families(settings.get("nodes", {}), family)
    result = bbn.learn_structure(
        data,
        **settings,
        forbidden=arg.arcs(forbid),
        tiers=[arg.fields(text) for text in tier or ()],
        max_parents=max_parents,
        score=score,
        random_seed=seed,
        progressbar=not quiet,
    )
    result.network.to_toml(output)
    print(f"{result}\n\nWrote {output}.")


@app.command(cls=arg.AsksAFit)
def query(
    context: Context,
    fit: arg.FitFile,
    target: arg.Targets,
    evidence: Annotated[
        list[str] | None,
        Option(
            "--evidence",
            "-e",
            metavar="NODE=VALUE",
            help="An observed value, or a range LOW..HIGH. Repeat for more.",
        ),
    ] = None,
    do: Annotated[
        list[str] | None, Option(metavar="NODE=VALUE", help="An intervention. Repeat for more.")
    ] = None,
    group: arg.Group = None,
    new_group: arg.NewGroup = None,
    above: arg.Above = None,
    at_most: arg.AtMost = None,
    quantile: arg.Quantile = None,
    predictive: arg.Predictive = False,
    seed: arg.Seed = None,
) -> None:
    """Print the posterior of P(TARGET | interventions, evidence)."""
    model = arg.open_fit(context, fit)
    seen = arg.with_ranges(arg.assignments("--evidence", evidence, model.network), model.schema)
    forced = arg.assignments("--do", do, model.network)
    where, asked = (
        arg.groups(group, new_group, model.network),
        arg.statistic(above, at_most, quantile),
    )
    print(
        model.query(target, seen, forced, where, **asked, predictive=predictive, random_seed=seed)
    )


@app.command(cls=arg.AsksAFit)
def forecast(
    context: Context,
    fit: arg.FitFile,
    history: Annotated[
        Path, Argument(metavar="HISTORY", help="A data file with the rows of one sequence.")
    ],
    target: arg.Targets,
    steps: Annotated[int, Option(help="How far past the last row.")] = 1,
    evidence: Annotated[
        list[str] | None,
        Option(
            "--evidence",
            "-e",
            metavar="NODE=VALUE",
            help="A value or a range that is seen at every step or, as NODE[t+1]=VALUE, at one.",
        ),
    ] = None,
    do: Annotated[
        list[str] | None,
        Option(metavar="NODE=VALUE", help="An intervention, in the same two forms."),
    ] = None,
    group: arg.Group = None,
    new_group: arg.NewGroup = None,
    above: arg.Above = None,
    at_most: arg.AtMost = None,
    quantile: arg.Quantile = None,
    predictive: arg.Predictive = False,
    seed: arg.Seed = None,
) -> None:
    """Print the posterior of TARGET some steps after HISTORY, for a network with lags."""
    model = arg.open_fit(context, fit)
    answer = model.forecast(
        history,
        target,
        steps,
        evidence=arg.schedule("--evidence", evidence, model, ranges=True),
        do=arg.schedule("--do", do, model),
        group=arg.groups(group, new_group, model.network),
        **arg.statistic(above, at_most, quantile),
        predictive=predictive,
        random_seed=seed,
    )
    print(answer)


@app.command(cls=arg.AsksAFit)
def predict(
    context: Context,
    fit: arg.FitFile,
    data: arg.DataFile,
    target: Annotated[str, Argument(metavar="TARGET", help="The node to predict.")],
    output: arg.TableFile = None,
    group: arg.Group = None,
    new_group: arg.NewGroup = None,
    above: arg.Above = None,
    at_most: arg.AtMost = None,
    quantile: arg.Quantile = None,
) -> None:
    """Predict TARGET from each row's other cells: its states' probabilities, or its mean.

    With lags, it is from the row's whole sequence. A numeric target's sd and interval are those of
    its mean, not of a single value.
    """
    from bayesbn.presentation.tables import check_table_path, write_table

    arg.check_output(output, fit, data)
    check_table_path(output)
    asked = arg.statistic(above, at_most, quantile)
    model = arg.open_fit(context, fit)
    where = arg.groups(group, new_group, model.network)
    write_table(model.predict(data, target, group=where, **asked), output)


@app.command()
def impute(
    context: Context,
    fit: arg.FitFile,
    data: Annotated[
        Path | None, Argument(metavar="[DATA]", help="By default, the fitted rows.")
    ] = None,
    output: arg.TableFile = None,
    m: Annotated[int, Option("-m", "--m", help="The number of completed tables.")] = 20,
    latent: Annotated[bool, Option("--latent", help="Add draws of the latent nodes.")] = False,
    seed: arg.Seed = None,
) -> None:
    """Write completed copies of DATA one below the other, numbered in a first column."""
    import pandas as pd

    from bayesbn.presentation.tables import check_table_path, write_table

    arg.check_output(output, fit, data or fit)
    check_table_path(output)
    tables = arg.open_fit(context, fit).impute(data, m, latent=latent, random_seed=seed)
    column = "imputation"
    while column in tables[0]:
        column += "_"
    stacked = pd.concat(tables, keys=range(1, m + 1), names=[column])
    write_table(stacked.reset_index(level=0), output)


def main() -> None:
    """Run the command, with one message and no traceback for whatever the user can cause."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal cannot show must not cost the user a finished fit's output.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except BayesBNError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Take fewer draws or rows, or simplify the model.")
