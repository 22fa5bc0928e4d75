"""The command that asks a saved fit what a treatment does."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

import bayesbn as bbn
from bayesbn.errors import FileError, ModelError
from bayesbn.presentation import arguments as arg

app = Typer()
_PICTURES = (".png", ".svg", ".pdf")


@app.command()
def effect(
    context: Context,
    fit: arg.FitFile,
    outcome: Annotated[str, Argument(metavar="OUTCOME", help="The node that is measured.")],
    treatment: Annotated[
        list[str], Argument(metavar="TREATMENT...", help="One node, or several set together.")
    ],
    levels: Annotated[
        list[str] | None,
        Option(
            metavar="FROM,TO[,...]",
            help="What to compare. Repeat for each treatment, or give one for all. By default, all "
            "states, or a number's quartiles.",
        ),
    ] = None,
    state: Annotated[str | None, Option(help="The outcome's state. By default, each.")] = None,
    scale: Annotated[
        str | None, Option(help="difference (the default), ratio, odds_ratio, or mean.")
    ] = None,
    among: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUE", help="A value, a range LOW..HIGH or states A,B. Repeatable."
        ),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN[=CUT,...]", help="Give the effect in each level.")
    ] = None,
    do: Annotated[
        list[str] | None, Option(metavar="NODE=VALUE", help="Set under both levels.")
    ] = None,
    mediator: Annotated[
        list[str] | None, Option(metavar="NODE", help="Split into direct and indirect effects.")
    ] = None,
    above: arg.Above = None,
    at_most: arg.AtMost = None,
    quantile: arg.Quantile = None,
    data: Annotated[
        Path | None, Option(help="Rows to average over, in place of the fitted ones.")
    ] = None,
    ci_prob: Annotated[float, Option(help="The probability inside the interval.")] = 0.89,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw it, as .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Print the effect of TREATMENT on OUTCOME, averaged over the fitted rows."""
    arg.check_output(plot, fit, data or fit)
    if plot and plot.suffix.lower() not in _PICTURES:
        raise FileError(f"--plot writes {', '.join(_PICTURES)} files, unlike {plot}.")
    if mediator and (do or plot):
        raise ModelError("--mediator cannot go with --do or --plot.")
    model = arg.open_fit(context, fit)
    options: dict[str, Any] = {
        "levels": _levels(levels, treatment),
        "state": state,
        "among": _among(among, model),
        "by": _by(by, model.network),
        "data": data,
        **({"scale": scale} if scale else {}),
        **({"do": arg.assignments("--do", do, model.network, True)} if do else {}),
        **arg.statistic(above, at_most, quantile),
    }
    with warnings.catch_warnings(record=True) as caught:
        if mediator:
            answers = list(model.mediation(outcome, treatment, mediator, **options).values())
        else:
            answers = [model.effect(outcome, treatment, **options)]
    # Most warnings are notes of the answer too, and are printed with it.
    for warning in caught:
        if not any(str(warning.message) in own.notes for own in answers):
            warnings.warn(warning.message, stacklevel=1)
    print("\n\n".join(own.to_text(ci_prob) for own in answers))
    if plot:
        from bayesbn.presentation.figures import save

        save(bbn.plot_effect(model, outcome, treatment, **options, ci_prob=ci_prob), plot)
        print(f"\nWrote {plot}.")


def _levels(texts: list[str] | None, treatments: list[str]) -> list[Any] | None:
    if not texts:
        return None
    listed = list(map(arg.fields, texts))
    if len(listed) not in (1, len(treatments)) or len(set(map(len, listed))) > 1:
        raise ModelError("Give --levels once, or once for each treatment with as many values.")
    return listed[0] if len(listed) == 1 else list(zip(*listed, strict=True))


def _among(texts: list[str] | None, model: Any) -> dict[str, Any]:
    found = arg.with_ranges(arg.assignments("--among", texts, model.network, True), model.schema)
    labels = {v.name: v.states for v in model.schema.variables}
    labels |= {own.column: own.labels for own in model.schema.groupings}
    for name, text in found.items():
        own = labels.get(name.partition("[t-")[0], ())
        if own and isinstance(text, str) and "," in text and text not in own:
            found[name] = set(arg.fields(text))
    return found


def _by(text: str | None, network: Any) -> Any:
    if text is None or text in (*network.names, *network.groups) or "=" not in text:
        return text
    name, _, cuts = text.rpartition("=")
    return {name.strip(): arg.fields(cuts)}
