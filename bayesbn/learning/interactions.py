"""Choosing each node's interaction order, and whether proportional odds holds, by LOO.

With complete data each node could be judged alone. A missing value ties together the nodes
whose distributions it enters, so a change is judged by refitting all the nodes that are tied to
it, and a node is looked at again when one that it is directly tied to has changed. Lags and shared
regressions tie them all.
"""

import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.comparison.ranking import distinguishable
from bayesbn.data.encode import learn
from bayesbn.data.schema import Schema
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.display import filled, html_table
from bayesbn.engine.preparation import prepare
from bayesbn.errors import LimitError, require_choice, require_count
from bayesbn.fitting.loo.elpd import good_k
from bayesbn.fitting.refitting import Refits
from bayesbn.fitting.sampling import fit_rows
from bayesbn.inference.cases import Cases
from bayesbn.inference.structure import Structure
from bayesbn.learning.models import as_input
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.parallel import run_all
from bayesbn.progress import heeds_progressbar
from bayesbn.seeds import Seed, make_rng
from bayesbn.spec.columns import CONTINUOUS
from bayesbn.spec.network import KINDS, Network
from bayesbn.spec.node import Node

# Short runs pin a difference in LOO down well before they pass a fit's own checks.
_UNMIXED_R_HAT = 1.05
_COLUMNS = ["step", "node", "simpler", "richer", "added", "elpd_gain", "dse", "kept", "caution"]


class _Form(NamedTuple):
    order: int
    family: str

    def __str__(self) -> str:
        return f"{self.family}, order {self.order}"


type _Forms = Mapping[str, _Form]


@dataclass(frozen=True, eq=False)
class Selection:
    """The result of `select_interactions`.

    Attributes
    ----------
    network
        The network with each searched node's order and family set.
    table
        One row for each pair of forms that was compared: the parameters that the richer one
        adds, its gain in elpd with the standard error, and which was kept.
    """

    network: Network
    table: pd.DataFrame

    def _heading(self) -> str:
        changed = [
            f"{name} ({', '.join(f'{k}={v}' for k, v in node.to_dict().items())})"
            for name, node in self.network.nodes.items()
            if node.interactions not in (None, 1) or (node.family == "nominal")
        ]
        return f"Beyond main effects: {'; '.join(changed) or 'no node'}."

    def __repr__(self) -> str:
        table = self.table.to_string(index=False, float_format="{:.1f}".format)
        verdict = filled(self._heading())
        return f"{table}\n\n{verdict}" if len(self.table) else "No node has a choice."

    def _repr_html_(self) -> str:
        return html_table(self._heading(), self.table)


@heeds_progressbar
def select_interactions(
    network: Network,
    data: Data,
    *,
    direction: str = "forward",
    max_order: int = 3,
    families: bool = True,
    draws: int = 500,
    chains: int = 2,
    target_accept: float | None = None,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Selection:
    """Choose each node's interaction order by a stepwise search on LOO.

    A richer form is kept only if it gains at least 4 in elpd and twice its standard error.

    Parameters
    ----------
    network, data
        As for `fit`. Nodes with their own ``terms`` or ``design`` are left as they are,
        and so are given columns. Tied nodes change together. Any other node gets a fixed order in
        place of shrunk interactions, and keeps its other settings.
    direction
        ``"forward"`` starts from main effects with proportional odds, and ``"backward"`` from
        the richest forms.
    max_order
        The highest order to try.
    families
        Whether to try the nominal family for ordinal nodes.
    draws, chains, target_accept
        For each fit in the search.
    executor
        Any `concurrent.futures.Executor` on which to run the fits.
    random_seed
        Makes the result repeat, on any executor.
    progressbar
        Whether to show progress.

    Returns
    -------
    Selection
        The chosen network, and a table of the evidence.
    """
    require_choice("direction", direction, ("forward", "backward"))
    require_count("max_order", max_order)
    program = prepare(network := _plain(network, data), data)
    nodes = [program.nodes[n] for n in program.schema.written]
    settings: dict[str, Any] = {"draws": draws, "chains": chains, "tune": 150, "retry": False}
    settings |= {"target_accept": target_accept, "cores": None if executor is None else 1}
    seed = int(make_rng(random_seed).integers(2**63))
    search = _Search(program.schema, program.table, settings, seed, executor, progressbar)
    ladders = {node.name: _ladder(node, max_order, families) for node in nodes}
    forms = search.run({k: v for k, v in ladders.items() if len(v) > 1}, direction == "forward")
    chosen = _with_forms(network, forms, program.schema)
    return Selection(chosen, pd.DataFrame(search.evidence, columns=_COLUMNS))


def _plain(network: Network, data: Data) -> Network:
    """Set every order to 1, and keep the rest, a saturated node's residual sds included."""
    declared, nodes = learn(network, data)[0].declared, dict(network.nodes)
    for name in (name for name in network.names if name not in (*network.given, *network.ties)):
        nodes[name] = replace(nodes.get(name, Node()), interactions=None)
        if declared.settings(name).variance == "by_parents":
            nodes[name] = replace(nodes[name], variance="by_parents")
    return network.replace(interactions=1, nodes={n: v for n, v in nodes.items() if v != Node()})


def _with_forms(network: Network, forms: _Forms, schema: Schema) -> Network:
    network = network.written
    nodes, ordinal = dict(network.nodes), dict(network.ordinal)
    shaped = (parent for node in nodes.values() for parent in node.monotonic or ())
    ordered = {network.sliced.timing(parent).source for parent in shaped}
    for name, form in forms.items():
        variable = schema.variables[schema.node(name)]
        nodes[name] = replace(nodes.get(name, Node()), interactions=form.order)
        if form.family != variable.family.name:
            nodes[name] = replace(nodes[name], family=form.family)
            if name in ordered:
                # A monotonic effect needs its parent's levels to keep their order.
                ordinal[name] = variable.states
    return network.replace(nodes=nodes, ordinal=ordinal)


def _ladder(node: Regression, max_order: int, families: bool) -> list[_Form]:
    """List the forms that a node can take, simplest first."""
    schema, settings = node.schema, node.schema.network.settings(node.name)
    if settings.same_as:
        return []
    if settings.interactions is None or node.variable.given or not node.n_predictors:
        return []
    apart = set(map(schema.node, (*settings.sides.values(), *(settings.monotonic or ()))))
    parents = [p for p in schema.parents[node.node] if schema.sizes[p] != 1]
    highest = max(1, min(len(set(parents) - apart), max_order)) if parents else 0
    kinds = [node.variable.family.name]
    families &= node.name not in schema.network.ties.values()
    if families and kinds == ["ordinal"] and node.n_states > 2 and not settings.monotonic:
        kinds.append("nominal")
    return [_Form(order, kind) for kind in kinds for order in range(1, highest + 1)]


def _score(schema: Schema, table: Table, settings: dict[str, Any]) -> tuple[Array, str]:
    fit = fit_rows(Program.of(schema, table), **settings)
    # Repairs by refits would multiply the cost of a search that is made of fits.
    loo = fit.repaired_loo(None, Refits(may_refit=False))[0]
    high = int((np.asarray(loo.pareto_k) > good_k(fit.joint.n_draws)).sum())
    troubles = {
        f"{high} high Pareto k": high,
        f"{fit.verdict.divergences} divergences": fit.verdict.divergences,
        f"R-hat {fit.verdict.r_hat:.2f}": fit.verdict.r_hat > _UNMIXED_R_HAT,
        "states not told apart": fit.verdict.ambiguous,
    }
    return loo.elpd, ", ".join(text for text, found in troubles.items() if found)


class _Search:
    def __init__(
        self,
        schema: Schema,
        table: Table,
        settings: dict[str, Any],
        seed: int,
        executor: Executor | None,
        progressbar: bool,
    ) -> None:
        self._schema, self._table, self._settings, self._seed = schema, table, settings, seed
        self._run = partial(run_all, executor=executor, progressbar=progressbar)
        self._scores: dict[str, tuple[Array, str]] = {}
        self.evidence: list[list[Any]] = []
        names = schema.network.names
        cases = Cases.of(Structure.of(schema), table)
        self._ties = nx.Graph()
        self._ties.add_nodes_from(names)
        self._whole = schema.network is not schema.network.written
        self._ties.add_edges_from(combinations(names, 2) if self._whole else ())
        for node in np.flatnonzero((cases.hidden | cases.unknown).any(axis=0)):
            children = (names[c] for c, above in enumerate(schema.parents) if node in above)
            self._ties.add_edges_from(combinations([names[node], *children], 2))

    def run(self, ladders: Mapping[str, list[_Form]], forward: bool) -> dict[str, _Form]:
        """Move nodes one way until none wants to, then let tied ones that moved step back."""
        ladders = {name: self._distinct(name, ladder) for name, ladder in ladders.items()}
        start = {
            name: ladder[0] if forward else self._top(name, ladder)
            for name, ladder in ladders.items()
        }
        forms, waiting = dict(start), list(ladders)
        while moves := self._step(forms, {name: ladders[name] for name in waiting}, forward):
            forms |= moves
            waiting = [n for n in ladders if n in moves or moves.keys() & self._ties[n].keys()]
        # Tied nodes may have moved in one step for the same reason, when one was enough.
        moved = {name for name in ladders if forms[name] != start[name]}
        for name in (name for name in ladders if name in moved and moved & self._ties[name].keys()):
            forms |= self._step(forms, {name: ladders[name]}, not forward)
        return forms

    def _distinct(self, name: str, ladder: list[_Form]) -> list[_Form]:
        """Leave out each order that adds nothing, since ``add_terms`` has all of it."""
        forms = {(form.family, self._size(name, form)): form for form in ladder[::-1]}
        return [form for form in ladder if form in forms.values()]

    def _top(self, name: str, ladder: list[_Form]) -> _Form:
        return next(form for form in ladder[::-1] if self._size(name, form) is not None)

    def _size(self, name: str, form: _Form) -> int | None:
        try:
            schema = self._part({name: form}, name)[0]
            return Regression(schema, schema.node(name)).n_parameters
        except LimitError:
            return None

    def _part(self, forms: _Forms, name: str) -> tuple[Schema, Table]:
        """Give the nodes tied to one, with their other parents as given."""
        schema, tied = self._schema, nx.node_connected_component(self._ties, name)
        network, names = _with_forms(schema.declared, forms, schema), schema.network.names
        if self._whole:
            families = (network.family_of(v.name) or v.family for v in schema.variables)
            variables = tuple(
                replace(v, family=f) for v, f in zip(schema.variables, families, strict=True)
            )
            return replace(schema, network=network, variables=variables), self._table
        members = [name, *(other for other in names if other in tied and other != name)]
        above = (names[p] for member in members for p in schema.parents[schema.node(member)])
        roots = list(dict.fromkeys(parent for parent in above if parent not in tied))
        kept = {*members, *roots}
        part = network.replace(
            graph=[*members, *roots, *(arc for arc in network.arcs if arc[1] in tied)],
            given=[*roots, *(member for member in members if member in network.given)],
            missing=None,
            nodes={n: network.nodes[n] for n in members if n in network.nodes},
            **{
                kind: {n: detail for n, detail in getattr(network, kind).items() if n in kept}
                for kind in KINDS
                if kind != "latent"
            },
            latent={n: states or CONTINUOUS for n, states in network.latent.items() if n in tied},
        )
        columns = [schema.node(n) for n in part.names]
        variables = tuple(
            replace(v, family=part.family_of(v.name) or v.family) if v.name in tied else as_input(v)
            for v in (schema.variables[column] for column in columns)
        )
        table = replace(self._table, values=self._table.values[:, columns])
        groupings = tuple(
            replace(own, constant=tuple(name for name in own.constant if name in kept))
            for own in schema.groupings
        )
        return Schema(part, variables, groupings), table

    def _key(self, forms: _Forms, name: str) -> str:
        tied = nx.node_connected_component(self._ties, name)
        return repr(sorted((n, forms.get(n)) for n in tied))

    def _rivals(self, name: str, form: _Form, ladder: list[_Form], richer: bool) -> Iterator[_Form]:
        """Yield every order one way, since a high one can matter where a lower one does not."""
        for other in ladder[ladder.index(form) + 1 :] if richer else ladder[: ladder.index(form)]:
            if (other.order == form.order or other.family == form.family) and self._size(
                name, other
            ):
                yield other

    def _step(
        self, forms: _Forms, ladders: Mapping[str, list[_Form]], richer: bool
    ) -> dict[str, _Form]:
        rivals = {
            n: list(self._rivals(n, forms[n], ladder, richer)) for n, ladder in ladders.items()
        }
        rivals = {name: others for name, others in rivals.items() if others}
        tasks = {}
        for name, others in rivals.items():
            for trial in ({**forms, name: form} for form in (forms[name], *others)):
                if (key := self._key(trial, name)) not in self._scores and key not in tasks:
                    rng = np.random.default_rng([self._seed, zlib.crc32(key.encode())])
                    settings = {**self._settings, "random_seed": rng}
                    tasks[key] = partial(_score, *self._part(trial, name), settings)
        step = 1 + (self.evidence[-1][0] if self.evidence else 0)
        self._scores |= zip(
            tasks, self._run(list(tasks.values()), stage=f"Step {step}"), strict=True
        )
        choices = {n: self._choose(step, forms, n, others, richer) for n, others in rivals.items()}
        return {name: form for name, form in choices.items() if form != forms[name]}

    def _choose(
        self, step: int, forms: _Forms, name: str, rivals: list[_Form], richer: bool
    ) -> _Form:
        """Pick the smallest form that LOO cannot tell from the best, and record the evidence."""
        current = forms[name]
        scores = {f: self._scores[self._key({**forms, name: f}, name)] for f in (current, *rivals)}
        sizes = {form: self._size(name, form) or 0 for form in scores}

        def gain(simple: _Form, rich: _Form) -> tuple[float, float]:
            gaps = scores[rich][0] - scores[simple][0]
            return float(gaps.sum()), float(np.sqrt(len(gaps) * gaps.var()))

        def beaten(form: _Form) -> bool:
            return any(g > 0 and distinguishable(g, e) for g, e in (gain(form, f) for f in scores))

        chosen = min((form for form in scores if not beaten(form)), key=lambda form: sizes[form])
        for other in rivals:
            simple, rich = (current, other) if richer else (other, current)
            caution = "; ".join(dict.fromkeys(scores[f][1] for f in (simple, rich) if scores[f][1]))
            added = sizes[rich] - sizes[simple]
            pair = [step, name, str(simple), str(rich), added]
            self.evidence.append([*pair, *gain(simple, rich), str(chosen), caution])
        return chosen
