"""How data were understood, before anything is sampled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.data.grouping import Grouping
from bayesbn.data.schema import Derivation, Schema
from bayesbn.data.sequences import sequence_labels
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.display import counted, filled, html_table
from bayesbn.engine.cost import Cost
from bayesbn.engine.preparation import check_size, count_iterations, prepare
from bayesbn.engine.resolution import with_first_grids, within_limits
from bayesbn.errors import listing
from bayesbn.model.regression import Regression
from bayesbn.parallel import one_blas_thread
from bayesbn.spec.description import pooling_of
from bayesbn.spec.network import Network

_MOST_SHOWN = 30


@dataclass(frozen=True, eq=False)
class Check:
    """What `check` found.

    Attributes
    ----------
    nodes
        Each node's family, pooling, missing cells, parameters and values. One that describes a
        group counts once for each. Its parameters include those for the start of a sequence.
    n_rows, n_parameters
        The data's own rows, and all parameters with group effects and learned scales.
    n_cells, n_terms
        The work in one evaluation of the likelihood: the probabilities that it reads, and the
        products of them that it adds up to allow for missing values.
    n_sampled_values
        The missing continuous values that NUTS will sample.
    groups
        Each group's number of rows. With several grouping columns, such a dictionary for each.
    notes
        What was skipped, merged or taken as missing, which columns describe a group, and which
        are functions of others.
    cost
        Estimates of a fit's peak ``memory``, in bytes, and of its ``seconds`` of processor time.
    lengths
        With lags, the number of steps in each sequence, skipped times included.
    """

    nodes: pd.DataFrame
    n_rows: int
    n_parameters: int
    n_cells: int
    n_terms: int
    n_sampled_values: int
    groups: dict[Any, Any]
    notes: tuple[str, ...]
    cost: Cost
    _columns: tuple[str, ...] = ()
    lengths: dict[Any, int] = field(default_factory=dict)
    _steps: tuple[str, ...] = ()

    def _heading(self) -> str:
        return "\n".join([self._rows(), *self._steps])

    def _rows(self) -> str:
        rows = counted(self.n_rows, "row")
        if len(self._columns) == 1:
            return f"{rows} in {self._columns[0]}"
        return "\n".join([f"{rows}{' in' * bool(self._columns)}", *self._columns])

    def _footer(self) -> str:
        sampled = f" (the sampler also draws {counted(self.n_sampled_values, 'unknown value')})"
        sampled *= bool(self.n_sampled_values)
        lines = [
            f"Missing cells: {self.nodes['missing'].sum():,}{sampled}",
            f"Parameters: {self.n_parameters:,}",
            f"A fit takes about {self.cost}.",
        ]
        return "\n".join([*lines, *self.notes])

    def __repr__(self) -> str:
        table = self.nodes.reset_index().astype(str)
        rows = [list(table.columns), *table.to_numpy().tolist()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([filled(self._heading()), "", *lines, "", filled(self._footer())])

    def _repr_html_(self) -> str:
        return html_table(self._heading(), self.nodes, self._footer())


@one_blas_thread()
def check(
    network: Network, data: Data, *, draws: int = 1000, chains: int = 4, tune: int = 300
) -> Check:
    """Read data as `fit` would and say how they were understood, without sampling.

    What `fit` would refuse, for its data or its size, is refused here.

    Parameters
    ----------
    network, data, draws, chains, tune
        As for `fit`.

    Returns
    -------
    Check
        Print it, or read its attributes.
    """
    iterations = count_iterations(draws, chains, tune)
    program = prepare(network, data, tallied=True)
    nodes, table = program.nodes, program.table
    schema = nodes[0].schema
    likelihood = within_limits(with_first_grids(program))
    cost = check_size(likelihood, iterations)
    passed = table.take(table.passed)
    described = {nodes[n].name: _describe(nodes, nodes[n], passed) for n in schema.written}
    lengths = {}
    if table.step is not None:
        counts = np.bincount(table.sequence).tolist()
        lengths = dict(zip(sequence_labels(schema, table), counts, strict=True))
    sizes = {own.column: dict(zip(own.labels, own.sizes, strict=True)) for own in schema.groupings}
    return Check(
        nodes=pd.DataFrame.from_dict(described, orient="index").rename_axis("node"),
        n_rows=passed.n_rows,
        n_parameters=sum(map(_n_estimated, nodes)),
        n_cells=likelihood.n_cells,
        n_terms=likelihood.n_terms,
        n_sampled_values=likelihood.layout.n_unknown,
        groups=sizes if len(sizes) > 1 else next(iter(sizes.values()), {}),
        notes=(*table.notes, *_derived(schema.derivations or ())),
        cost=cost,
        _columns=tuple(_levels(schema, own) for own in schema.groupings),
        lengths=lengths,
        _steps=tuple(_steps(schema, table, list(lengths.values()))) if lengths else (),
    )


def _steps(schema: Schema, table: Table, lengths: list[int]) -> Iterator[str]:
    """Say how the rows were put into sequences."""
    network, n, low, high = schema.network, len(lengths), min(lengths), max(lengths)
    by = f" by {network.sequence}" * bool(network.sequence)
    span = f"{f'{low:,} to ' * (low < high)}{high:,} step{'s' * (high > 1)}"
    yield f"{n:,} sequence{'s' * (n > 1)}{by}, of {span}{' each' * (n > 1)}"
    if table.keys is None or network.time not in table.keys:
        yield "Each row is one step after the row before it in its sequence"
    else:
        first, last = table.keys[network.time].cat.categories[[0, -1]]
        yield f"{network.time} from {first} to {last}, in steps of {schema.clock or 'one level'}"
    if schema.start_sd and not schema.sizes.all():
        yield "So few sequences cannot tell a start regression's spread, which gets a narrow prior"
    if schema.steady:
        yield f"Never changing within a sequence: {', '.join(schema.steady)}"


def _levels(schema: Schema, own: Grouping) -> str:
    """Say what levels a grouping column has, and how they are tied."""
    group, several = schema.network.groups[own.column], len(schema.groupings) > 1
    above = {name for column in own.outer for name in schema.grouping(column).outer}
    facts = [group.kind] * bool(group.kind)
    facts += [f"found to lie within {c}" for c in own.outer if c not in {*above, own.within}]
    tied = {own.column, *own.outer}
    crossed = [
        g.column for g in schema.groupings if not (g.column in tied or own.column in g.outer)
    ]
    facts += [f"crossed with {', '.join(crossed)}"] * bool(crossed)
    if own.clock is not None and own.times is not None:
        uneven = ", uneven" * bool(np.ptp(np.diff(own.times)) > 1e-5)
        facts.append(f"from {own.labels[0]} to {own.labels[-1]} in steps of {own.clock}{uneven}")
    if own.pairs is not None:
        islands = [own.labels[i] for i in np.setdiff1d(np.arange(len(own)), own.pairs)]
        facts.append(f"{counted(len(own.pairs), 'pair')} of neighbours")
        facts += [f"islands: {listing(islands, 8)}"] * bool(islands)
        facts += [f"{own.sizes.count(0):,} with no rows"] * (0 in own.sizes)
    elif own.relation is not None and (more := len(own.relation.labels) - len(own)):
        facts.append(f"{more:,} more in the matrix")
    shown = _counts(dict(zip(own.labels, own.sizes, strict=True)))
    if len(own) > (_MOST_SHOWN // 3 if several else _MOST_SHOWN):
        low, high = min(own.sizes), max(own.sizes)
        shown = f"{f'{low:,} to ' * (low < high)}{high:,} row{'s' * (high > 1)} each"
    name, said = f" of {own.column}" * several, f" ({'; '.join(facts)})" * bool(facts)
    return f"{'  ' * several}{counted(len(own), 'group')}{name}{said}: {shown}"


def _derived(derivations: tuple[Derivation, ...]) -> list[str]:
    """Say which columns are tied, each set of them once."""
    once = {frozenset(d.members): d for d in derivations}
    return [f"In these rows, {derivation}." for derivation in once.values()]


def _counts(counts: dict[object, int], between: str = ", ") -> str:
    shown = [f"{label} ({count:,})" for label, count in counts.items()]
    return between.join(shown[:_MOST_SHOWN] + ["..."] * (len(shown) > _MOST_SHOWN))


def _family(node: Regression) -> str:
    variable, role = node.variable, node.schema.network.role(node.name)
    if variable.given:
        gaps = f", gaps as {variable.family.name}" * variable.modelled
        return f"given{f' ({role})' if role else ''}{gaps}"
    return variable.family.name + " (continuous)" * (
        not (variable.discrete or variable.family.counts)
    )


def _n_estimated(node: Regression) -> int:
    """Count a node's parameters, less any intercepts that are held at zero."""
    return max(node.n_parameters - node.n_units * node.response.standard, 0)


def _describe(nodes: Sequence[Regression], node: Regression, table: Table) -> dict[str, object]:
    schema, values, level = node.schema, table.values[:, node.node], node.variable.level
    tally = table.tally
    if level is not None:
        first = np.unique(schema.levels(table.group, level), return_index=True)[1]
        values, tally = values[first], tally[first]
    one = len(schema.groupings) < 2 or not node.groups
    variable, seen, each = node.variable, values[~np.isnan(values)], tally[~np.isnan(values)]
    if variable.latent:
        text = f"latent: {', '.join(map(str, variable.states)) or 'continuous'}"
    elif variable.discrete:
        counts = np.bincount(seen.astype(int), each, node.n_states).astype(int).tolist()
        between = " < " if variable.family.name == "ordinal" else ", "
        text = _counts(dict(zip(variable.states, counts, strict=True)), between)
    elif node.node in node.schema.events.values():
        text = _counts({"seen": int(seen @ each), "censored": int((seen == 0) @ each)})
    elif len(seen):
        mean = np.average(seen, weights=each)
        sd = np.sqrt(each @ (seen - mean) ** 2 / max(each.sum() - 1, 1))
        text = f"mean {mean:.6g}, sd {sd:.4g}, from {seen.min():.6g} to {seen.max():.6g}"
    else:
        text = "none"
    own = (other for other in nodes if schema.network.timing(other.name).source == node.name)
    tie = schema.network.ties.get(node.name)
    return {
        "family": _family(node)
        + f", one for each {level}" * bool(level)
        + f", same as {tie}" * bool(tie),
        "pooling": node.pooling if one else pooling_of(schema.resolved, node.name),
        "missing": int(tally.sum() - each.sum()) * (not variable.latent),
        "parameters": sum(map(_n_estimated, own)),
        "values": text,
    }
