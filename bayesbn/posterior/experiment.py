"""An experiment that was never run: what is set, in whom, and what is measured."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import Array, run_edges
from bayesbn.causal import identification
from bayesbn.causal.diagram import Diagram, Moment, below, read_moment, read_moments
from bayesbn.causal.worlds import Worlds
from bayesbn.data.encode import as_sequences
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.errors import LimitError, ModelError, listing
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.contrasts import Measure
from bayesbn.posterior.evidence import Settings, read_evidence
from bayesbn.posterior.generation import Generation
from bayesbn.posterior.interventions import check_intervention
from bayesbn.posterior.populations import OverNetwork, OverRows
from bayesbn.posterior.subgroups import Subgroups
from bayesbn.progress import once_slow

# A value for each treatment: a state's position, or a number in its units.
type Level = tuple[float, ...]


class Experiment:
    """The arguments of `Model.effect` and `Model.mediation`, read and found to be identified.

    Attributes
    ----------
    outcome, treatments, mediators, held
        The last has the value of each node in ``do``.
    notes
        What a reader of the answer should know.
    """

    def __init__(
        self,
        model: Generation,
        outcome: str,
        treatment: str | Sequence[str],
        mediator: str | Sequence[str] | None = None,
        among: Settings = None,
        by: Any = None,
        do: Settings = None,
        data: Data | None = None,
    ) -> None:
        schema = model.schema
        self._lasting = lasting = {v.name for v in schema.variables if v.level} | {*schema.steady}
        self.outcome = read_moment(schema.network, outcome, lasting)
        self.treatments = read_moments(schema.network, treatment, "treatment", lasting)
        self.mediators = []
        if mediator is not None:
            self.mediators = read_moments(schema.network, mediator, "mediator", lasting)
        if not isinstance(do, Mapping | None):
            raise ModelError(f"do must be a dictionary from nodes to values, not {do!r}.")
        held = {read_moment(schema.network, name, lasting): own for name, own in (do or {}).items()}
        model = model._under([schema.node(own.name) for own in (*self.treatments, *held)])
        self._table: Table | None = None
        self._new = data is not None
        if data is not None:
            model, sheet, table = model._read_rows(data)
            self._table = as_sequences(model.schema, sheet, table)
        elif model._whole.fitted:
            self._table = _fitted_rows(model)
        self.model, self.schema = model, (schema := model.schema)
        self.held = {
            own: self._code(own, value) for own, value in held.items() if value is not None
        }
        self.subgroups = Subgroups.read(schema, among, by, lasting).bands(self.seen)
        self._check_roles()
        self.notes = list(model._notes)
        self.worlds = self._identified()

    def _check_roles(self) -> None:
        roles = [self.outcome, *self.treatments, *self.mediators, *self.held]
        if twice := {str(own) for own in roles if roles.count(own) > 1}:
            raise ModelError(
                f"{listing(sorted(twice))} can be only one of the outcome, a treatment, a mediator "
                "and a node in do."
            )
        if self.outcome.lag:
            raise ModelError(
                f"The outcome is at the present step. Name {self.outcome.name!r}, and count the "
                "treatment's steps back from there."
            )
        if self.schema.given[self.schema.node(self.outcome.name)]:
            raise ModelError(
                f"{self.outcome.name!r} is given, so the network has no model of what changes it. "
                "The outcome comes first, and the treatment second."
            )

    @property
    def lasts(self) -> bool:
        """Whether a node that is set has one value in a whole group or sequence."""
        return any(own.name in self._lasting for own in (*self.treatments, *self.held))

    def _steps(self) -> tuple[int, float]:
        """Give how far back the experiment begins, and the latest step that the outcome is at."""
        back = max(own.lag for own in (*self.treatments, *self.held, *self.subgroups.nodes))
        if self._table is None or self._table.step is None:
            return back, np.inf
        lasts = run_edges(self._table.sequence)[1:] - 1
        step = int(self._table.step.max())
        if self.lasts:
            # It acts at every step, so its effect builds up from the start of the sequence.
            step = int(np.quantile(self._table.step[lasts], 0.5, method="higher"))
            step = min(step, limits.EFFECT_STEPS)
            short = np.count_nonzero(self._table.step[lasts] < step)
            ended = f" That includes {short:,} that ended before it." * bool(short)
            self.notes.append(f"The outcome is taken at step {step + 1} of each sequence.{ended}")
        if back > step:
            raise ModelError(f"This goes back {back} steps, and the sequences have {step + 1}.")
        return (step if self.lasts else back), step

    def _identified(self) -> Worlds:
        schema, outcome, conditions = self.schema, self.outcome, self.subgroups.nodes
        forced, (back, step) = [*self.treatments, *self.held], self._steps()
        diagram = Diagram.of(schema.network, back, self._lasting, whole=back == step)
        graph, natural = diagram.graph, set[Moment]()
        identification.require_earlier(graph, forced, outcome, conditions)
        changed = identification.affected(graph, forced, outcome)
        if self.mediators:
            natural = identification.before_mediators(graph, forced, outcome, self.mediators)
        if self.model._whole.fitted:
            seen = identification.with_measured(schema, diagram, [*forced, *changed])
            identification.require_identified(
                seen, forced, outcome, conditions, self.mediators, natural
            )
        if outcome not in below(graph.subgraph({*changed, *self.treatments}), self.treatments):
            self.notes.append(
                f"No path leads from {listing(map(str, self.treatments))} to {outcome.name!r}"
                f"{' past do' * bool(self.held)}, so the graph itself says that there is no effect."
            )
        return Worlds(schema, outcome, changed, forced, natural, step, self._lasting)

    def cautions(self) -> Iterator[str]:
        """Say which of a fit's arcs on the way to the outcome cannot carry their whole effect."""
        if not self.model._whole.fitted:
            return
        schema, worlds, names = self.schema, self.worlds, self.schema.network.names
        changed = {*worlds.copies, *(at for own in self.treatments for at in worlds.slots[own])}
        arcs = {(p, n) for n, own in worlds.copies.values() for p in own if own[p] in changed}
        for parent, node in sorted(arcs):
            child, cause, own = names[node], names[parent], schema.resolved.settings(names[node])
            if parent in self.model._shrunk_parents(node):
                yield (
                    f"{child!r} has many parents, so their effects are shrunk towards zero, that "
                    f"of {cause!r} too. Draw arcs to {cause!r} from its confounders, or pass "
                    "defaults={'many_parents': 0}."
                )
            discrete = schema.sizes[parent]
            varies = own.variance == "by_parents" if discrete else cause in (own.spread or ())
            if "zeros" in schema.variables[node].family.parameters and not varies:
                setting = "variance='by_parents'" if discrete else f"spread=[{cause!r}]"
                yield (
                    f"In this model {cause!r} cannot change the share of extra zeros in {child!r}. "
                    f"To let it, give that node {setting}."
                )

    @cached_property
    def population(self) -> OverRows | OverNetwork:
        """Whom it averages over."""
        if self._table is None:
            return OverNetwork(self.model, self.worlds, self.subgroups)
        return OverRows(self.model, self._table, self.worlds, self.subgroups)

    @cached_property
    def fitted_population(self) -> OverRows | None:
        """The fitted rows, if there are any: that same population, unless others were passed."""
        if not self.model._whole.fitted:
            return None
        if isinstance(self.population, OverRows) and not self._new:
            return self.population
        everyone = Subgroups(self.schema, {}, {})
        try:
            return OverRows(self.model, self.model._whole.rows, self.worlds, everyone)
        except ModelError:
            return None

    def _code(self, moment: Moment, value: Any) -> float:
        if pd.isna(value) is True:
            raise ModelError(f"{str(moment)!r} needs a value to be set to, not {value!r}.")
        known = read_evidence(self.schema, None, {moment.name: value})
        return float(known.values[self.schema.node(moment.name)])

    def _shown(self, moment: Moment, value: float) -> Any:
        """Turn a code back into a state, and leave a number as it is."""
        states = self.schema.variables[self.schema.node(moment.name)].states
        return states[int(value)] if states else int(value) if value.is_integer() else value

    def _in_words(self, values: Iterable[tuple[Moment, float]]) -> str:
        shown = ((moment, self._shown(moment, value)) for moment, value in values)
        return ", ".join(f"{m}={f'{v:.6g}' if isinstance(v, float) else v}" for m, v in shown)

    def words(self, level: Level) -> str:
        """Write a level, as in ``dose=2``."""
        return self._in_words(zip(self.treatments, level, strict=True))

    def label(self, level: Level) -> Any:
        """Give a level as an axis shows it."""
        return self.words(level) if len(level) > 1 else self._shown(self.treatments[0], level[0])

    @property
    def conditions(self) -> str:
        """What follows the effect's name in a label."""
        held = f", with {self._in_words(self.held.items())}" * bool(self.held)
        among = f", among {', '.join(self.subgroups.words)}" * bool(self.subgroups.words)
        return f"{held}{among}{f', by {self.subgroups.by}' * bool(self.subgroups.by)}"

    def seen(self, moment: Moment) -> Array:
        """Give the values that the fitted rows have of a node, in its units."""
        table = self._table
        with suppress(ModelError):
            table = self.model._whole.rows
        values = np.zeros(0) if table is None else table.values[:, self.schema.node(moment.name)]
        return values[~np.isnan(values)]

    def read_levels(self, levels: Any, least: int = 2) -> list[Level]:
        """Read the levels of the treatments. By default they are all states, or two quartiles."""
        if levels is None:
            usual = [self._usual_levels(own) for own in self.treatments]
            if len(usual) > 1 and {*map(len, usual)} != {2}:
                raise ModelError("Say which levels of these treatments to compare: levels=(a, b).")
            return list(zip(*usual, strict=True))
        listed = pd.api.types.is_list_like(levels) and not isinstance(levels, Mapping | Set)
        if not listed or len(levels := list(levels)) < least:
            raise ModelError(f"levels must be a pair (from, to), or a longer list, not {levels!r}.")
        if len(levels) > limits.EFFECT_LEVELS:
            raise LimitError(f"An effect takes {limits.EFFECT_LEVELS} levels, not {len(levels):,}.")
        return [self._read_level(level) for level in levels]

    def read_pair(self, levels: Any) -> list[Level]:
        """Read just two."""
        if len(found := self.read_levels(levels)) > 2:
            raise ModelError(
                f"Choose two of {listing(map(self.label, found))}, as in levels=(from, to)."
            )
        return found

    def _read_level(self, level: Any) -> Level:
        names = list(map(str, self.treatments))
        values = list(level) if pd.api.types.is_list_like(level) else [level] * len(names)
        if isinstance(level, Mapping):
            values = [level[name] for name in names] if level.keys() == {*names} else []
        if len(values) != len(names):
            raise ModelError(f"A level needs a value for each of {listing(names)}, not {level!r}.")
        return tuple(map(self._code, self.treatments, values))

    def _usual_levels(self, moment: Moment) -> list[float]:
        variable = self.schema.variables[self.schema.node(moment.name)]
        if variable.discrete and len(variable.states) > 1:
            return list(map(float, range(len(variable.states))))
        values = self.seen(moment)
        for shares in ([0.25, 0.75], [0, 1]) if len(values) else ():
            low, high = np.quantile(values, shares, method="nearest").tolist()
            if low < high:
                return [low, high]
        raise ModelError(f"Say which values of {str(moment)!r} to compare, as in levels=(0, 1).")

    def coded(self, level: Level) -> list[float]:
        """Give the standardised values of the treatments at a level, and then of the held nodes."""
        nodes = [self.schema.node(own.name) for own in (*self.treatments, *self.held)]
        values = np.array([*level, *self.held.values()])
        return ((values - self.schema.centres[nodes]) / self.schema.scales[nodes]).tolist()

    def under(
        self, measure: Measure, arms: Sequence[tuple[Level, Level]]
    ) -> list[tuple[Array, float]]:
        """Measure the outcome under each of some levels, with the mediators under a second."""
        for level in dict.fromkeys(level for arm in arms for level in arm):
            self._check_derived(level)
        slots = np.array(list(self.worlds.slots.values())).T.ravel().tolist()
        found: list[tuple[Array, float]] = []
        for level, natural in once_slow(arms, "Standardising", lambda _: len(found) / len(arms)):
            settings = dict(zip(slots, [*self.coded(level), *self.coded(natural)], strict=True))
            own = self.population
            answer, pilot = partial(own.answer, settings), None
            if isinstance(own, OverRows):
                answer, pilot = (
                    partial(f, settings, n_arms=len(arms)) for f in (own.answer, own.pilot)
                )
            with one_blas_thread():
                found.append(measure.ask(answer, pilot))
        return found

    def _check_derived(self, level: Level) -> None:
        values = dict(zip(self.treatments, level, strict=True)) | self.held
        for lag in {moment.lag for moment in values}:
            do = {m.name: self._shown(m, value) for m, value in values.items() if m.lag == lag}
            targets = None if lag else [self.schema.node(self.outcome.name)]
            known = read_evidence(self.schema, None, do)
            check_intervention(self.schema, known, targets, self.model.query)


def _fitted_rows(model: Generation) -> Table:
    try:
        return model._whole._averaged_rows
    except ModelError:
        raise ModelError(
            "An effect is averaged over rows, and this fit was saved without its own (data=False). "
            "Pass the rows to average over as data."
        ) from None
