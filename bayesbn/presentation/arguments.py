"""The command line's shared options, and the reading of their values."""

import csv
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option
from typer.core import TyperCommand

import bayesbn as bbn
from bayesbn.errors import FileError, ModelError, listing, suggestion
from bayesbn.files import check_writable
from bayesbn.progress import showing


def _heed(context: Context, quiet: bool) -> bool:
    context.with_resource(showing(not quiet))
    return quiet


ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A TOML model file.")]
DataFile = Annotated[
    Path, Argument(metavar="DATA", help="A CSV, TSV, Excel, Parquet, Stata or SPSS file.")
]
FitFile = Annotated[
    Path, Argument(metavar="FIT", help="A saved fit, or a BIF, XMLBIF, XDSL or NET file.")
]
TableFile = Annotated[
    Path | None,
    Option("--output", "-o", help="A .csv, .tsv or .parquet file. By default, standard output."),
]
Draws = Annotated[int, Option(help="Draws to keep from each chain.")]
Chains = Annotated[int, Option(help="Chains to run.")]
Tune = Annotated[int, Option(help="Tuning steps before each chain's draws.")]
TargetAccept = Annotated[float | None, Option(help="Raise this towards 0.99 after divergences.")]
Cores = Annotated[int | None, Option(help="Chains to run at once. By default, one for each core.")]
Seed = Annotated[int | None, Option("--seed", "--random-seed", help="Makes the result repeat.")]
Quiet = Annotated[bool, Option("--quiet", "-q", callback=_heed, help="Show no progress.")]
Group = Annotated[
    list[str] | None,
    Option(
        metavar="[COLUMN=]LABEL",
        help="A group, for all rows. Repeat for more columns. By default, each row's own or else "
        "their mix.",
    ),
]
NewGroup = Annotated[
    list[str] | None,
    Option(
        "--new-group",
        metavar="[COLUMN]",
        help="A group that was not fitted, for all rows: in that column, or in all that --group "
        "does not name.",
    ),
]
Targets = Annotated[list[str], Argument(metavar="TARGET...", help="One node, or several jointly.")]
Predictive = Annotated[
    bool, Option("--predictive", help="A numeric target's values, not their mean.")
]
Above = Annotated[
    str | None, Option(metavar="VALUE[,...]", help="The chance that the target is above this.")
]
AtMost = Annotated[
    str | None, Option(metavar="VALUE[,...]", help="The chance that the target is at most this.")
]
Quantile = Annotated[
    str | None, Option(metavar="P[,...]", help="A quantile of the target, such as 0.5.")
]


class AsksAFit(TyperCommand):
    """A command whose --new-group takes the next word only if that is a grouping column."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Give every --new-group a value, which may be empty."""
        words, pairs = list(args), zip(["", *args], args, strict=False)
        files = (w for before, w in pairs if before not in ("-o", "--output") and os.path.isfile(w))
        if "--new-group" in words and "--help" not in words and (fit := next(files, None)):
            columns = open_fit(ctx, Path(fit)).network.groups
        else:
            columns = {}
        for at, (word, after) in enumerate(zip(args, [*args[1:], ""], strict=False)):
            if word == "--new-group" and after not in columns:
                words[at : at + 1] = ["--new-group="]
        return super().parse_args(ctx, words)


def open_fit(context: Any, path: Path) -> Any:
    """Open a fit or a network file, once for a command."""
    from bayesbn.io.networks.formats import is_network_file

    if (key := f"fit {path}") not in context.meta:
        context.meta[key] = bbn.read_network(path) if is_network_file(path) else bbn.load(path)
    return context.meta[key]


def groups(texts: Iterable[str] | None, new: Iterable[str] | None, network: Any) -> Any:
    """Read ``[COLUMN=]LABEL`` texts and the columns that are new, as a ``group`` argument."""
    columns, texts, new = list(network.groups), list(texts or ()), list(new or ())
    if not columns:
        return bbn.NEW_GROUP if new else next(iter(texts), None)
    found: list[tuple[str, Any]] = [(column, bbn.NEW_GROUP) for column in new if column]
    for text in texts:
        if named := [column for column in columns if text.startswith(f"{column}=")]:
            found.append((column := max(named, key=len), text[len(column) + 1 :]))
        elif len(columns) == 1:
            found.append((columns[0], text))
        else:
            raise ModelError(
                f"--group takes COLUMN=LABEL, with one of {listing(columns)}, not {text!r}."
            )
    chosen = dict(found)
    rest = [column for column in columns if column not in chosen] * ("" in new)
    if len(chosen) < len(found) or ("" in new and not rest):
        raise ModelError("Give either --group or --new-group, and only once for each column.")
    chosen |= dict.fromkeys(rest, bbn.NEW_GROUP)
    return chosen[columns[0]] if list(chosen) == columns == columns[:1] else chosen or None


def statistic(above: str | None, at_most: str | None, quantile: str | None) -> dict[str, Any]:
    """Read the options that ask for a tail or a quantile, each a value or a list of them."""
    from bayesbn.spec.labels import to_number

    found: dict[str, Any] = {}
    for key, text in {"above": above, "at_most": at_most, "quantile": quantile}.items():
        if text is not None:
            points = [to_number(p) or p if key == "quantile" else p for p in fields(text)]
            found[key] = points[0] if len(points) == 1 else points
    return found


def with_ranges(values: dict[str, Any], schema: Any) -> dict[str, Any]:
    """Turn each ``LOW..HIGH`` that is not a state into a range. Either end may be left out."""
    found = dict(values)
    for name, text in values.items():
        labels = {v.name: v.states for v in schema.variables}.get(name.partition("[t-")[0], ())
        if text.count("..") == 1 and text not in labels and name not in schema.network.groups:
            found[name] = tuple(end.strip() or None for end in text.split(".."))
    return found


def assignments(
    option: str, texts: Iterable[str] | None, network: Any, any_column: bool = False
) -> dict[str, Any]:
    """Read ``NODE=VALUE`` texts. Either side may itself hold an equals sign.

    With ``any_column``, the names are left for the caller to check.
    """
    values: dict[str, Any] = {}
    names = (*network.sliced.names, *(network.groups if any_column else ()))
    for text in texts or ():
        splits = [(text[:i].strip(), text[i + 1 :]) for i, sign in enumerate(text) if sign == "="]
        if not splits:
            raise ModelError(f"{option} takes NODE=VALUE, not {text!r}.")
        name, value = next((s for s in reversed(splits) if s[0] in names), splits[0])
        if name in network.groups and not any_column:
            raise ModelError(f"{name!r} is a group column, not a node. Use --group.")
        if name not in names and not any_column:
            raise ModelError(f"There is no node {name!r}. {suggestion(name, names)}")
        if name in values:
            raise ModelError(f"{option} gives {name!r} twice.")
        values[name] = value
    return values


def schedule(
    option: str, texts: Iterable[str] | None, model: Any, ranges: bool = False
) -> dict[Any, Any]:
    """Read ``NODE=VALUE`` texts for every step, and ``NODE[t+STEP]=VALUE`` texts for one."""
    by_step: dict[int | None, list[str]] = {None: []}
    for text in texts or ():
        if parts := re.fullmatch(r"(.+?)\[t\s*\+\s*(\d{1,9})\]\s*(=.*)", text, re.DOTALL):
            by_step.setdefault(int(parts[2]), []).append(parts[1] + parts[3])
        else:
            by_step[None].append(text)
    found: dict[Any, Any] = {}
    for step, own in by_step.items():
        values = assignments(option, own, model.network)
        values = with_ranges(values, model.schema) if ranges else values
        found |= values if step is None else {step: values}
    return found


def fields(text: str) -> list[str]:
    """Split a list at its commas, except those inside quotes."""
    return [field.strip() for field in next(csv.reader([text], skipinitialspace=True), [])]


def levels(texts: Iterable[str] | None) -> dict[str, list[str] | None]:
    """Read ``NODE`` or ``NODE=LOW,...,HIGH`` texts."""
    parts = (text.partition("=") for text in texts or ())
    return {name.strip(): fields(listed) or None for name, _, listed in parts}


def codes(texts: Iterable[str] | None) -> list[Any] | dict[str, list[Any]]:
    """Read ``CODE,...`` texts, or else ``NODE=CODE,...`` texts."""
    from bayesbn.spec.labels import to_number

    found: dict[str, list[Any]] = {}
    for name, _, listed in (text.rpartition("=") for text in texts or ()):
        own = found.setdefault(name.strip(), [])
        own += [code if to_number(code) is None else to_number(code) for code in fields(listed)]
    if "" in found and len(found) > 1:
        raise ModelError(
            "Give every --missing as CODE, for all columns, or every one as NODE=CODE."
        )
    return found.get("", found)


def with_families(nodes: dict[str, Any], texts: Iterable[str] | None) -> dict[str, Any]:
    """Add ``NODE=NAME`` texts to the nodes' settings."""
    for text in texts or ():
        name, _, family = (part.strip() for part in text.rpartition("="))
        if not name:
            raise ModelError(f"--family takes NODE=NAME, as in cost=student_t, not {text!r}.")
        if "family" in nodes.get(name, {}):
            raise ModelError(f"The family of {name!r} is given twice. Keep one.")
        nodes = nodes | {name: nodes.get(name, {}) | {"family": family}}
    return nodes


def arcs(texts: Iterable[str] | None) -> list[tuple[str, str]]:
    """Read ``PARENT->CHILD`` texts."""
    for text in texts or ():
        if text.count("->") != 1:
            raise ModelError(f"An arc is written 'PARENT->CHILD', in quotes, not {text!r}.")
    pairs = (text.split("->") for text in texts or ())
    return [(parent.strip(), child.strip()) for parent, child in pairs]


def search_settings(model: Path) -> dict[str, Any]:
    """Take the arguments of a structure search from a model file."""
    from bayesbn.learning.equivalence import arcs_of

    network = bbn.Network.from_toml(model)
    settings = network.to_dict()
    if "latent" in settings:
        raise ModelError(f"{model} sets 'latent', which a search cannot use.")
    del settings["graph"]
    settings.pop("learned", None)
    if settings.pop("lags", None):
        settings["max_lag"] = max(lag.steps for lag in network.lags)
    return settings | {"columns": network.names, "required": arcs_of(network)}


def check_output(path: Path | None, *inputs: Path) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if path is None:
        return
    check_writable(path)
    if path.exists() and any(os.path.exists(source) and path.samefile(source) for source in inputs):
        raise FileError(f"{path} is one of the inputs. Write the result somewhere else.")
