"""Pictures of answers and of a node's table."""

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesbn.criticism.rows import chosen_nodes
from bayesbn.errors import ModelError
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.evidence import Settings
from bayesbn.posterior.groups import NEW_GROUP
from bayesbn.posterior.model import Model
from bayesbn.posterior.summary import CI_PROB
from bayesbn.presentation import figures
from bayesbn.presentation.curve_plots import is_curve, plot_curves

_MOST_PANELS = 24


def _words(key: object) -> str:
    return ", ".join(map(_words, key)) if isinstance(key, tuple) else str(key)


def _finish(axes: Axes, low: float, high: float, probability: bool) -> None:
    """Start probabilities at zero, and mark zero where a contrast spans it."""
    if probability:
        top = min(1.0, 1.25 * high) or 1.0
        axes.set_xlim(-0.025 * top, 1.025 * top)
    elif low < 0 < high:
        axes.axvline(0, color=figures.GREY, linewidth=0.9, linestyle="--")


def _what_is_shown(n_draws: int, ci_prob: float) -> str:
    return f"Mean and {100 * ci_prob:g}% interval" if n_draws > 1 else "Value"


def _shared_label(labels: list[str]) -> str:
    """Give what some answers' labels have in common, with "…" for the conditions that differ."""
    if len(set(labels)) == 1:
        return labels[0]
    # Each label becomes the text outside its conditions, with the conditions in between.
    pieces = [re.split(r"(?: \| ((?:[^()]|\([^()]*\))*))?\)", label) for label in labels]
    if len({tuple(own[::2]) for own in pieces}) > 1:
        return _shared_start(labels)
    shared = pieces[0][0]
    for at in range(1, len(pieces[0]), 2):
        given = [own[at].split(", ") if own[at] else [] for own in pieces]
        kept = [word for word in given[0] if all(word in own for own in given)]
        kept += ["…"] * any(len(own) > len(kept) for own in given)
        shared += f"{' | ' * bool(kept)}{', '.join(kept)}){pieces[0][at + 1]}"
    return shared


def _shared_start(labels: list[str]) -> str:
    """Give the clauses that all labels begin with, as those of effects on one outcome do."""
    clauses = [re.split(r", (?![^(]*\))", label) for label in labels]
    same = takewhile(lambda own: len(set(own)) == 1, zip(*clauses, strict=False))
    return ", ".join(own[0] for own in same)


def plot_answer(answer: Answer | Mapping[Any, Answer], *, ci_prob: float = CI_PROB) -> Figure:
    """Plot the mean and the interval of an answer, or of several side by side.

    Parameters
    ----------
    answer
        What ``query`` returns, or a dictionary of such answers by name. Either all have states
        or none has.
    ci_prob
        The probability inside the equal-tailed intervals.

    Returns
    -------
    matplotlib.figure.Figure
        A line for each state or, for answers without states, for each answer. Answers for a list
        of thresholds or quantiles are curves with bands.
    """
    answers = {answer.label: answer} if isinstance(answer, Answer) else answer
    if not (
        isinstance(answers, Mapping)
        and answers
        and all(isinstance(one, Answer) for one in answers.values())
    ):
        raise ModelError("plot_answer needs what query() returns, or a dictionary of those.")
    if len(shapes := {one.draws.dims[2:] for one in answers.values()}) > 1:
        raise ModelError(
            "Some of these answers have states and some have none. Pick one with answer[state]."
        )
    if all(map(is_curve, answers.values())):
        figure = plot_curves({_words(name): one for name, one in answers.items()}, ci_prob)
        if shared := _shared_label([one.label for one in answers.values()]):
            figures.heading(figure, shared)
        return figure
    series = {name: one.summary(ci_prob) for name, one in answers.items()}
    if not shapes.pop():
        series = {None: pd.concat(series.values()).set_axis(list(map(_words, answers)))}
    lines = dict.fromkeys(key for table in series.values() for key in table.index)
    figures.require_room(len(lines) * len(series), "intervals", "Pick states with answer[state].")

    words = [_words(key) for key in lines]
    combined = any(one.draws.attrs.get("combined") for one in answers.values())

    height = 1.0 + len(lines) * (0.2 + 0.11 * len(series)) + 0.35 * (len(series) > 1)
    figure, position = figures.new_figure(7, height), {key: i for i, key in enumerate(lines)}
    (axes,), handles = figures.panels(figure), {}
    for i, (name, table) in enumerate(series.items()):
        mean, _, low, high = table.to_numpy().T
        at = np.array([position[key] for key in table.index])
        handles[_words(name)] = figures.draw_intervals(axes, at, mean, low, high, i, len(series))
    if len(series) > 1:
        figures.stripe(axes, len(lines))
        figures.legend(figure, handles)
    labels = {one.label for one in answers.values()}
    figures.name_lines(axes, [""] if set(lines) == labels and len(lines) == 1 else words, 36, 2)
    if shared := _shared_label([one.label for one in answers.values()]):
        figures.heading(figure, shared)
    ends = np.concatenate([table.to_numpy()[:, 2:] for table in series.values()])
    probability = not combined and all(one.label.startswith("P(") for one in answers.values())
    _finish(axes, ends.min(), ends.max(), probability)
    n_draws = max(one.draws.sizes["chain"] * one.draws.sizes["draw"] for one in answers.values())
    axes.set_xlabel(_what_is_shown(n_draws, ci_prob))
    return figure


def plot_table(
    model: Model,
    node: str,
    *,
    group: Any = None,
    by_group: bool | str = False,
    at: Settings = None,
    ci_prob: float = CI_PROB,
) -> Figure:
    """Plot a node's probabilities, or its mean, for each combination of its parents' states.

    Parameters
    ----------
    model
        A fit, draws from a prior, or known parameters.
    node, group, by_group, at, ci_prob
        As for `Model.table`.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each of the node's states, or for the second of two. Up to seven groups
        are told apart by colour, and more get a line each.
    """
    if not isinstance(model, Model):
        raise ModelError(
            f"plot_table needs a fit or a known network, not a {type(model).__name__}."
        )
    schema, index = model.schema, model.schema.node(node)
    chosen_nodes(schema, node)
    variable, parents = (
        schema.variables[index],
        list(map(schema.node, schema.network.parents[node])),
    )
    parents = [parent for parent in parents if parent != schema.events.get(index)]
    discrete = [schema.variables[p] for p in parents if schema.sizes[p]]
    column = by_group if isinstance(by_group, str) else next(iter(model.network.groups), None)
    groups = schema.grouping(column).labels if by_group and column else ()
    n_groups = max(len(groups), 1)
    n_lines = int(np.prod([len(parent.states) for parent in discrete], dtype=float))
    advice = "Use table(), or plot_answer() on chosen queries."
    figures.require_room(n_groups * n_lines, "lines", advice)
    figures.require_room(len(variable.states), "panels", advice, _MOST_PANELS)
    table = model.table(node, group=group, by_group=by_group, at=at, ci_prob=ci_prob)

    names = [parent.name for parent in discrete]
    lines: list[tuple[Any, ...]] = [()]
    for parent in discrete:
        lines = [(*line, state) for line in lines for state in parent.states]
    if n_groups > len(figures.COLOURS) or (by_group and not discrete):
        lines = [(label, *line) for label in groups for line in lines]
        names, n_groups = [str(column), *names], 1
    values = table.to_numpy().reshape(n_groups, len(lines), -1, 4)
    states = list(enumerate(variable.states or [None]))[len(variable.states) == 2 :]

    columns = len(states) if len(states) <= 5 else 4
    labels = [", ".join(figures.wrapped(state, 18, 1) for state in line) for line in lines]
    named = [", ".join(f"{n}={s}" for n, s in zip(names, line, strict=True)) for line in lines]
    labels = named if max(map(len, named)) <= 40 else labels
    margin = 0.07 * min(max(map(len, labels)), 60)
    height = (0.75 + len(lines) * (0.17 + 0.08 * n_groups)) * -(-len(states) // columns)
    figure = figures.new_figure(
        margin + max(5.5, 0.6 + 1.7 * columns), height + 0.6 + 0.45 * (n_groups > 1)
    )
    grid, handles = figures.panels(figure, len(states), columns, sharey=True), {}
    for axes, (code, state) in zip(grid, states, strict=True):
        figures.stripe(axes, len(lines))
        for i, (mean, _, low, high) in enumerate(values[:, :, code].transpose(0, 2, 1)):
            at_lines = np.arange(len(lines))
            handles[i] = figures.draw_intervals(axes, at_lines, mean, low, high, i, n_groups)
        figures.name_lines(axes, labels, 60)
        ends = values[:, :, [code for code, _ in states], 2:]
        _finish(axes, ends.min(), ends.max(), variable.discrete)
        if len(states) > 1:
            figures.title(axes, state, 60 // columns if columns < 3 else 20)
    if n_groups > 1:
        key = dict(zip(groups, handles.values(), strict=True))
        figures.legend(figure, key, column)

    given = list(names)
    for parent in (schema.variables[p] for p in parents if not schema.sizes[p]):
        given.append(f"{parent.name}={table.index.unique(parent.name)[0]:.4g}")
    named_groups = (
        group if isinstance(group, Mapping) else dict.fromkeys(model.network.groups, group)
    )
    for name, label in named_groups.items() if group is not None else ():
        given.append(f"{name}={'new' if label is NEW_GROUP else label}")
    target = f"{node}={states[0][1]}" if variable.discrete and len(states) == 1 else node
    heading = (
        f"{'P' if variable.discrete else 'E'}({target}{' | ' * bool(given)}{', '.join(given)})"
    )
    if model.joint.n_draws > 1:
        heading += f": {_what_is_shown(model.joint.n_draws, ci_prob).lower()}"
    figures.heading(figure, heading)
    return figure
