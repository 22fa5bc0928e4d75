"""What each arc means in the data's units: its average predictive comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, distinct
from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.data.schema import Variable
from bayesbn.display import Estimates
from bayesbn.errors import ImpossibleEvidenceError, ModelError
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.local_averages import FittedRows, LocalAverage
from bayesbn.posterior.sequences import require_written
from bayesbn.posterior.summary import CI_PROB, describe_draws
from bayesbn.progress import counting

# `Standardisation` takes the draws through about this many rows at most.
_SAMPLED_ROWS = 2500


@dataclass(frozen=True, eq=False)
class Contrast:
    """The draws of a child's average at two values of a parent. A number has no ``state``."""

    start: Any
    end: Any
    state: Any
    before: Array
    after: Array

    @property
    def change(self) -> Array:
        """The draws of their difference."""
        return self.after - self.before


@dataclass(frozen=True, eq=False)
class ArcEffect:
    """An arc's contrasts, or a ``note`` on why it has none.

    ``kept`` has the positions of their draws among the fit's.
    """

    parent: Variable
    child: Variable
    contrasts: list[Contrast] = field(default_factory=list)
    note: str = ""
    kept: Array | None = None


def arc_effects(
    fit: Draws, nodes: str | Sequence[str] | None = None, *, ci_prob: float = CI_PROB
) -> pd.DataFrame:
    """Tabulate how much each node changes with each of its parents, in the data's own units.

    One parent is set to two values in every fitted row, while the row keeps its groups and the
    node's other parents. The node's probabilities, or its mean, are averaged over the rows. This
    is an average predictive comparison. Unlike `effect`, it follows no other path from the parent
    to the node, and it makes no claim about causes.

    Parameters
    ----------
    fit
        A fit that has its rows.
    nodes
        The children whose arcs to show. By default, all.
    ci_prob
        The probability inside the interval, which includes the sampling error of the rows.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``child`` and ``parent``. The parent goes ``from`` its first state ``to`` each
        other one, or between round numbers near its quartiles. A discrete child has a row for
        each ``state``, or for the second of two. "No" and "false" always count as first.
        ``baseline`` is the average at ``from``, and the mean, sd and interval are those of the
        change. An arc that cannot be judged alone has a ``note`` in their place. Exposure, trials
        and event columns get no row.
    """
    columns, schema = list(describe_draws(np.zeros(1), ci_prob)), fit.schema
    names = [nodes] if isinstance(nodes, str) else fit.network.names if nodes is None else nodes
    require_written(schema, children := [schema.node(name) for name in names])
    lines: list[list[Any]] = []
    for arc in effects_of_arcs(FittedRows(fit), children):
        key = arc.child.name, arc.parent.name
        for own in arc.contrasts:
            numbers = own.before.mean(), *describe_draws(own.change, ci_prob).values()
            lines.append([*key, own.start, own.end, own.state, *numbers, ""])
        lines += [[*key, None, None, None, *[np.nan] * 5, arc.note]] * bool(arc.note)
    labels, numeric = ["child", "parent", "from", "to", "state"], ["baseline", *columns]
    table = Estimates(lines, columns=[*labels, *numeric, "note"], dtype=object)
    table = table.astype(dict.fromkeys(numeric, float)).set_index(labels[:2])
    return table if table["note"].any() else table.drop(columns="note")


def effects_of_arcs(rows: FittedRows, children: Sequence[int]) -> Iterator[ArcEffect]:
    """Yield the effect of each arc into some nodes."""
    schema, fit = rows.schema, rows.fit
    arcs = [(parent, child) for child in children for parent in rows.parents(child)]
    levels = {parent: _levels(rows, parent) for parent, _ in arcs}
    work = sum(len(levels[parent]) * _cost(rows, parent, child) for parent, child in arcs)
    models: dict[Draws, Draws] = {}
    for parent, child in counting(arcs, "Averaging the arcs"):
        arc = ArcEffect(schema.variables[parent], schema.variables[child])
        if note := _obstacle(rows, parent, child, levels[parent]):
            yield replace(arc, note=note)
            continue
        if (model := fit._under([parent])) not in models:
            models[model] = rows.thinned(model, work)
        try:
            with one_blas_thread():
                average = LocalAverage(models[model], rows, child, parent)
                before, *others = (average.mean(value)[0] for value in levels[parent])
        except ImpossibleEvidenceError:
            yield replace(arc, note="No row has the earlier steps that this needs.")
            continue
        except ModelError as error:
            yield replace(arc, note=str(error))
            continue
        start, *ends = (_label(arc.parent, value) for value in levels[parent])
        for end, after in zip(ends, others, strict=True):
            for at, state in shown_states(arc.child.states):
                arc.contrasts.append(Contrast(start, end, state, before[at], after[at]))
        yield replace(arc, kept=models[model]._kept)


def shown_states(states: Sequence[Any]) -> list[tuple[int, Any]]:
    """List a node's states with their positions. Of two, one says it all."""
    placed = list(enumerate(states or [None]))
    return [placed[not _yes_first(states)]] if len(placed) == 2 else placed


def _yes_first(states: Sequence[Any]) -> bool:
    """Tell whether two states are in the order in which nobody would compare them."""
    return [str(own).casefold() for own in states] in (["yes", "no"], ["true", "false"])


def _cost(rows: FittedRows, parent: int, child: int) -> float:
    """Estimate the numbers in one average under one draw."""
    others = [own for own in rows.schema.parents[child] if own != parent]
    values = np.nan_to_num(rows.table.values[: 2 * _SAMPLED_ROWS, others], nan=np.inf)
    n_distinct = len(distinct([rows.table.group[: len(values)], *values.T], len(values))[0])
    return min(n_distinct, _SAMPLED_ROWS) * max(rows.schema.sizes[child], 1)


def _label(variable: Variable, value: float) -> Any:
    if variable.discrete:
        return variable.states[int(value)]
    return int(value) if value.is_integer() else value


def _obstacle(rows: FittedRows, parent: int, child: int, levels: Sequence[float]) -> str:
    """Say why a parent cannot change while the others stay, or else nothing."""
    schema = rows.schema
    names = {schema.variables[own].name for own in schema.parents[child]}
    for derivation in schema.derivations or ():
        if schema.variables[parent].name in derivation.members and names >= {*derivation.members}:
            return f"It cannot change alone, since {derivation}."
    return "" if len(levels) > 1 else "The rows have only one value of it."


def _levels(rows: FittedRows, parent: int) -> list[float]:
    """Choose the values of a parent to compare: states' positions, or numbers in its units."""
    schema, source = rows.schema, rows.schema.node(rows.moment(parent).name)
    variable, values = schema.variables[source], rows.table.values[:, source]
    if np.isnan(values).all():
        if variable.discrete:
            return list(map(float, range(len(variable.states))))
        values = variable.in_units(rows.completions[0][0][:, source])
    if variable.level:
        level = schema.levels(rows.table.group, variable.level)
        values = values[np.unique(level, return_index=True)[1]]
    values = values[~np.isnan(values)]
    if not variable.discrete:
        return _round_quartiles(values, variable.scale)
    states, counts = np.unique(values, return_counts=True)
    if _yes_first(variable.states):
        return states[::-1].tolist()
    # Against a state that hardly occurs, every other one would look uncertain.
    first = int(np.argmax(counts >= FEW_ROWS))
    return [float(own) for own in (states[first], *np.delete(states, first))]


def _round_quartiles(values: Array, scale: float) -> list[float]:
    """Give two round numbers near the quartiles. They are too coarse to give a row away."""
    low, high = np.quantile(values, [0.25, 0.75])
    if low == high:
        # Most rows have one value, such as zero, which is then compared with the usual other one.
        others = values[values != low]
        other = np.median(others) if len(others) >= FEW_ROWS else low + scale
        low, high = sorted([low, low + scale if other == low else other])
    power = int(np.floor(np.log10((high - low) / 3)))
    steps = [own * 10.0**shift for shift in range(power, power - 2, -1) for own in (5, 2, 1)]
    whole = bool((values % 1 == 0).all())
    for step in (max(own, whole) for own in steps if own <= (high - low) / 3):
        ends = np.round(np.array([low, high]) / step) * step
        if values.min() <= ends[0] and ends[1] <= values.max():
            break
    return [round(float(end), 1 - power) + 0.0 for end in (ends[0], max(ends[1], ends[0] + step))]
