"""Inferring some nodes from others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import Array
from bayesbn.data.encode import encode_present, open_new_rows
from bayesbn.data.sheet import Sheet
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.errors import LimitError, ModelError, listing
from bayesbn.inference import rows as row_likelihood
from bayesbn.inference.inquiry import Inquiry
from bayesbn.inference.sequences.inquiry import SequenceInquiry
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.base import Base
from bayesbn.posterior.cautions import cautions
from bayesbn.posterior.evidence import (
    Evidence,
    Settings,
    read_evidence,
    read_targets,
)
from bayesbn.posterior.groups import Place, by_column, places_of_rows, read_group
from bayesbn.posterior.interventions import check_intervention
from bayesbn.posterior.meaning import Groups, levels_at
from bayesbn.posterior.sequences import Sequences, require_written
from bayesbn.posterior.statistics import Statistic
from bayesbn.posterior.summary import CI_PROB, describe_draws, describe_moments
from bayesbn.progress import once_slow
from bayesbn.seeds import Seed, make_rng


class Queries(Base):
    """Questions about one case, or about each of some rows."""

    def query(
        self,
        target: str | Sequence[str],
        evidence: Settings = None,
        do: Settings = None,
        group: Any = None,
        *,
        above: Any = None,
        at_most: Any = None,
        quantile: float | Sequence[float] | None = None,
        predictive: bool = False,
        random_seed: Seed = None,
    ) -> Answer:
        """Compute P(target | do, evidence, parameters), once for each draw.

        Parameters
        ----------
        target
            A node, or a list of discrete nodes for their joint distribution.
        evidence
            Observed values by node. A pair ``(low, high)`` is a range that holds both its ends,
            with None for an open one. For soft evidence, give a dictionary of the likelihood of
            each state; states left out have likelihood zero. Given nodes that are left out are
            averaged over the fitted rows.
        do
            Values set by intervention, which cuts the nodes' incoming arcs.
        group
            A group's label, `NEW_GROUP`, or None for the fitted groups mixed by their shares
            of the rows. The evidence updates a new group, and the mix. With several grouping
            columns, a dictionary with one of those for each column; any left out is mixed. A
            label that was not fitted is predicted from its relatives, or from other times.
        above, at_most
            Ask for the chance that a numeric or ordinal target is above a value, or at most that.
            A list of values gives a curve, such as a survival curve.
        quantile
            Ask for a numeric target's quantile, such as 0.5 for the median, or for a list of them.
        predictive
            For a numeric target, draw a value for each draw in place of its mean.
        random_seed
            For predictive draws.

        Returns
        -------
        Answer
            Its draws have dimensions ``(chain, draw, state)``, or ``(chain, draw)`` for a
            single number. A list of values or quantiles stands for the states.
        """
        schema, known = self.schema, read_evidence(self.schema, evidence, do)
        targets, (model, place) = read_targets(schema, target), self._under(known.cut)._place(group)
        statistic = Statistic.of(schema, targets, above=above, at_most=at_most, quantile=quantile)
        if fixed := [schema.variables[n].name for n in targets if not np.isnan(known.values[n])]:
            raise ModelError(f"{listing(fixed)} is the target, so it cannot also be given a value.")
        statistic.check_predictive(predictive)
        check_intervention(schema, known, targets, self.query)
        inquiry = self._pose(targets, known, model, place)
        words = [*known.words, *place.words(model.schema, by_column(schema, group))]
        label = statistic.label(", ".join(words))
        found = self._of_one_case(inquiry, statistic, label, predictive, random_seed)
        groups = Groups(levels_at(model.schema, place.levels.items()))
        notes = *self._notes * bool(known.cut), *cautions(schema, known, inquiry, place.levels)
        return replace(found, notes=notes, groups=groups)

    def _pose(self, targets: list[int], known: Evidence, model: Self, place: Place) -> Inquiry:
        """Give the inquiry about one case, in a place and its model as `_place` gives those."""
        scope = model._scope(place, targets, known.cut, known.bounds)
        for node, likelihood in known.soft.items():
            scope = scope.with_child(node, likelihood)
        values = np.append(self.schema.standardise(known.values), np.zeros(len(known.soft)))
        case = pd.Index([f"the query with {', '.join(known.words) or 'no evidence'}"])
        table = Table(values[None], np.array([place.code(model.schema)]), case)
        inquiry = self._inquiry(scope, table, targets, known.cut + known.outside)
        return replace(inquiry, bounds=known.bounds)

    def _of_one_case(
        self,
        inquiry: Inquiry | SequenceInquiry,
        statistic: Statistic,
        label: str,
        predictive: bool,
        random_seed: Seed,
    ) -> Answer:
        if predictive:
            drawn = statistic.in_units(inquiry.sample(make_rng(random_seed)))
            return self._answer(drawn, statistic, label.removeprefix("E"), 0.0)
        result, error = statistic.ask(inquiry)
        return self._answer(result[0], statistic, label, error)

    def predict(
        self,
        data: Data,
        target: str | Sequence[str],
        *,
        group: Any = None,
        above: Any = None,
        at_most: Any = None,
        quantile: float | Sequence[float] | None = None,
        draws: bool = False,
        ci_prob: float = CI_PROB,
    ) -> pd.DataFrame | Answer:
        """Infer a target from the rest of each of some rows or, with lags, of its whole sequence.

        Parameters
        ----------
        data
            Rows, which may have gaps and may lack columns. The target's own column is ignored.
        target
            A node, or a list of discrete nodes.
        group
            As for `query`, for all rows. In a column that it does not name each row has its own
            level or, if the data lack that column, the fitted mix.
        above, at_most, quantile
            As for `query`.
        draws
            Return every draw's answer, with a ``row`` dimension, in place of a table.
        ci_prob
            The probability inside a numeric target's interval.

        Returns
        -------
        pandas.DataFrame
            Indexed like the data. For a discrete target, each state's posterior predictive
            probability; for a numeric one, the posterior of its conditional mean, or of what was
            asked for. A list of values gives the posterior mean for each. A continuous latent
            target gives each row's score: the mean and the sd of the row's own value, and the
            interval of a normal distribution with those.
        """
        schema, targets = self.schema, read_targets(self.schema, target)
        statistic = Statistic.of(schema, targets, above=above, at_most=at_most, quantile=quantile)
        ignored = [*targets, *(schema.events[node] for node in targets if node in schema.events)]
        axis, scores = statistic.axis, statistic.is_score and not draws

        def keep(result: Array) -> Array:
            if scores:
                return describe_moments(
                    result[:, 0].mean(axis=1), result[:, 1].mean(axis=1), ci_prob
                )
            if draws or axis is not None:
                return result if draws else result.mean(axis=-1)
            return np.column_stack(list(describe_draws(result[:, 0], ci_prob).values()))

        predicted = self._of_steps if self.network.lags else self._of_rows_alone
        sheet, result, error = predicted(data, statistic, group, ignored, keep, draws)
        index = sheet.frame.index if isinstance(data, pd.DataFrame | Mapping) else None
        kept = np.ones(len(result), bool) if sheet.kept is None else sheet.kept
        if draws:
            label = statistic.label("sequence" if self.network.lags else "row")
            return self._answer(result, statistic, label, error, row=np.flatnonzero(kept))
        columns = list(describe_draws(np.zeros(1), ci_prob)) if axis is None else axis
        lined_up = np.full((len(kept), len(columns)), np.nan)
        lined_up[kept] = result
        return pd.DataFrame(lined_up, index, columns)

    def _of_rows_alone(
        self,
        data: Data,
        statistic: Statistic,
        group: Any,
        ignored: list[int],
        keep: Callable[[Array], Array],
        draws: bool,
    ) -> tuple[Sheet, Array, float]:
        """Give the rows, what is kept of the answer for each, and the worst error."""
        schema, targets = self.schema, statistic.targets
        place, unfitted = read_group(schema, group)
        mixed = place.mixed(schema)
        # A level that makes no difference may still say which levels of another column to mix.
        outer = {c for own in self._used for c in schema.grouping(own).outer}
        wanted = [column for column in mixed if column in self._used | outer]
        sheet = open_new_rows(schema, data, bool(wanted), ignore=ignored)
        own, others = self._own_levels(sheet, wanted)
        model = self._with_levels({**unfitted, **others}, [c for c in mixed if c not in own])
        codes = model.schema.combine(
            [{**place.levels, **own}.get(c, 0) for c in schema.network.groups]
        )
        table, which = row_likelihood.distinct_rows(encode_present(schema, sheet, codes, ignored))
        self._require_room(len(which) * draws, statistic)
        imputed = [
            node
            for node, v in enumerate(schema.variables)
            if v.given and v.modelled and (v.name in sheet.frame or node in targets)
        ]
        table = replace(table, values=schema.standardise(table.values))
        sets, answers = list(places_of_rows(model.schema, place, own, table.group)), []
        ask = statistic.moments if statistic.is_score and not draws else statistic.ask
        for rows, shared in sets:
            scope = model._scope(shared, targets)
            inquiry = self._inquiry(scope, table.take(rows), targets, imputed=imputed)
            answers.append(self._ask(inquiry, keep, ask, statistic.n_values))
        parts, errors = zip(*answers, strict=True)
        which = np.argsort(np.concatenate([rows for rows, _ in sets]))[which]
        return sheet, np.concatenate(parts)[which], max(errors)

    def _of_steps(
        self,
        data: Data,
        statistic: Statistic,
        group: Any,
        ignored: list[int],
        keep: Callable[[Array], Array],
        draws: bool,
    ) -> tuple[Sheet, Array, float]:
        """Do the same with each row's answer from its whole sequence."""
        require_written(self.schema, statistic.targets)
        sequences = Sequences.read(self, data, group, ignored)
        source, scores = np.asarray(sequences.table.source), statistic.is_score and not draws
        self._require_room(len(source) * draws, statistic)
        rows, parts, worst = [], [], 0.0
        pieces = sequences.inquiries(statistic.targets, source >= 0, every_draw=draws)
        for own, inquiry in once_slow(pieces, "Answering", lambda p: p[0][-1] / len(source)):
            result, error = replace(inquiry, power=2).answer() if scores else statistic.ask(inquiry)
            rows.append(source[own])
            parts.append(keep(result))
            worst = max(worst, error)
        return sequences.sheet, np.concatenate(parts)[np.argsort(np.concatenate(rows))], worst

    def _require_room(self, n_rows: int, statistic: Statistic) -> None:
        width = 1 if statistic.axis is None else len(statistic.axis)
        if n_rows * width * self.joint.n_draws > limits.DRAW_VALUES:
            raise LimitError(
                f"The draws would be over {limits.DRAW_VALUES:,} numbers. Pass fewer rows."
            )

    def _answer(
        self, result: Array, statistic: Statistic, label: str, error: float, **rows: Array
    ) -> Answer:
        if (axis := statistic.axis) is None:
            return Answer(self._labelled(result[..., 0, :], **rows), label, error, self._source)
        draws = self._labelled(result, **rows, state=axis)
        if statistic.several and not self.schema.sizes[statistic.targets[0]]:
            name = self.schema.variables[statistic.targets[0]].name
            draws["state"].attrs["curve"] = "Probability" if statistic.kind == "quantile" else name
        return Answer(draws, label, error, self._source)
