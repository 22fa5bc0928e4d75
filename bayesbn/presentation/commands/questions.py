"""The commands that ask questions of a saved fit."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

from bayesbn.presentation import arguments as arg

app = Typer()

Evidence = Annotated[
    list[str] | None,
    Option(
        "--evidence",
        "-e",
        metavar="NODE=VALUE",
        help="An observed value, or a range LOW..HIGH. Repeat for more.",
    ),
]
Do = Annotated[
    list[str] | None, Option(metavar="NODE=VALUE", help="An intervention. Repeat for more.")
]


def _case(model: Any, evidence: Any, do: Any, group: Any, new_group: Any) -> tuple[Any, Any, Any]:
    """Read the options that describe one case, as ``evidence``, ``do`` and ``group``."""
    return (
        arg.with_ranges(arg.assignments("--evidence", evidence, model.network), model.schema),
        arg.assignments("--do", do, model.network),
        arg.groups(group, new_group, model.network),
    )


@app.command(cls=arg.AsksAFit)
def query(
    context: Context,
    fit: arg.FitFile,
    target: arg.Targets,
    evidence: Evidence = None,
    do: Do = None,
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
    case, asked = (
        _case(model, evidence, do, group, new_group),
        arg.statistic(above, at_most, quantile),
    )
    print(model.query(target, *case, **asked, predictive=predictive, random_seed=seed))


@app.command(cls=arg.AsksAFit)
def explore(
    context: Context,
    fit: arg.FitFile,
    evidence: Evidence = None,
    do: Do = None,
    group: arg.Group = None,
    new_group: arg.NewGroup = None,
    draws: Annotated[int, Option(help="About how many of the draws to answer with.")] = 500,
    port: Annotated[int, Option(min=0, max=65535, help="By default, any free one.")] = 0,
) -> None:
    """Serve the network to a browser on this machine, to click or type evidence into."""
    from bayesbn.presentation.explorer.server import serve
    from bayesbn.presentation.explorer.view import View

    def announce(address: str) -> None:
        print(f"Open this address in a browser. Ctrl-C stops it.\n{address}", flush=True)

    model = arg.open_fit(context, fit)
    view = View(model, *_case(model, evidence, do, group, new_group), draws)
    serve(view, fit.name, port, announce)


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
