"""The command that searches for a graph."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import bayesbn as bbn
from bayesbn.errors import FileError, ModelError, listing
from bayesbn.presentation import arguments as arg

app = Typer()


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
