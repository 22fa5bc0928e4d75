"""Inferring some nodes from others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import Array
from bayesbn.data.encode import encode_present, group_codes, open_new_rows
from bayesbn.data.schema import Table
from bayesbn.data.source import Data
from bayesbn.errors import LimitError, ModelError, listing
from bayesbn.inference import rows as row_likelihood
from bayesbn.inference.question import Question, Scope
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.base import NEW_GROUP, Base
from bayesbn.posterior.evidence import (
    Settings,
    read_evidence,
    read_targets,
    state_index,
)
from bayesbn.posterior.interventions import check_intervention
from bayesbn.posterior.summary import CI_PROB, describe_draws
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
        predictive: bool = False,
        random_seed: Seed = None,
    ) -> Answer:
        """Compute P(target | do, evidence, parameters), once for each draw.

        Parameters
        ----------
        target
            A node, or a list of discrete nodes for their joint distribution.
        evidence
            Observed values by node. For soft evidence, give a dictionary of the likelihood of
            each state; states left out have likelihood zero.
        do
            Values set by intervention, which cuts the nodes' incoming arcs.
        group
            A group's label, `NEW_GROUP`, or None for the fitted groups mixed by their shares
            of the rows. The evidence updates a new group, and the mix.
        predictive
            For a numeric target, draw a value for each draw in place of its mean.
        random_seed
            For predictive draws.

        Returns
        -------
        Answer
            Its draws have dimensions ``(chain, draw, state)``, or ``(chain, draw)`` for a
            numeric target.
        """
        schema, known = self.schema, read_evidence(self.schema, evidence, do)
        targets, (scope, code) = read_targets(schema, target), self._scope(group)
        names = [schema.variables[node].name for node in targets]
        if fixed := [
            n for n, node in zip(names, targets, strict=True) if not np.isnan(known.values[node])
        ]:
            raise ModelError(f"{listing(fixed)} is the target, so it cannot also be given a value.")
        if predictive and schema.sizes[targets[0]]:
            raise ModelError("predictive=True is for numeric targets. Use simulate() for states.")
        check_intervention(schema, known, targets, self.query)
        for node, likelihood in known.soft.items():
            scope = scope.with_child(node, likelihood)
        values = np.append(schema.standardise(known.values), np.zeros(len(known.soft)))
        case = pd.Index([f"the query with {', '.join(known.words) or 'no evidence'}"])
        table = Table(values[None], np.array([code]), case)
        question = Question(scope, table, targets, known.cut)
        if predictive:
            result, error = question.sample(make_rng(random_seed)), 0.0
        else:
            result, error = question.answer()

        words = list(known.words)
        if group is not None:
            words.append(
                f"{self.network.group}={'new' if group is NEW_GROUP else self.groups[code]}"
            )
        letter = "P" if schema.sizes[targets[0]] else "" if predictive else "E"
        label = f"{letter}({', '.join(names)}{' | ' * bool(words)}{', '.join(words)})"
        answer = self._answer(result[0], targets, label, error)
        whole = predictive and schema.counts[targets[0]]
        return replace(answer, draws=answer.draws.round()) if whole else answer

    def predict(
        self,
        data: Data,
        target: str | Sequence[str],
        *,
        group: Any = None,
        draws: bool = False,
        ci_prob: float = CI_PROB,
    ) -> pd.DataFrame | Answer:
        """Infer a target from the rest of each of some rows.

        Parameters
        ----------
        data
            Rows, which may have gaps and may lack columns. The target's own column is ignored.
        target
            A node, or a list of discrete nodes.
        group
            A label or `NEW_GROUP` for all rows. By default each row's own, or the fitted mix if
            the data have no group column.
        draws
            Return every draw's answer, with a ``row`` dimension, in place of a table.
        ci_prob
            The probability inside a numeric target's interval.

        Returns
        -------
        pandas.DataFrame
            Indexed like the data. For a discrete target, each state's posterior predictive
            probability; for a numeric one, the posterior of its conditional mean.
        """
        schema, targets = self.schema, read_targets(self.schema, target)
        by_group = group is None and any(self.joint.structure.grouped)
        sheet = open_new_rows(schema, data, by_group, ignore=targets)
        scope, code = self._scope(group)
        codes: Array | int = code
        if by_group and self.network.group in sheet.frame:
            scope, codes = Scope(self.joint), group_codes(schema, sheet)
        table, which = row_likelihood.distinct_rows(encode_present(schema, sheet, codes, targets))
        n_states = int(np.prod(schema.sizes[targets], dtype=float)) or 1
        if draws and len(which) * n_states * self.joint.n_draws > limits.DRAW_VALUES:
            raise LimitError(
                f"The draws would be over {limits.DRAW_VALUES:,} numbers. Pass fewer rows."
            )

        def keep(result: Array) -> Array:
            if draws or schema.sizes[targets[0]]:
                return result if draws else result.mean(axis=-1)
            means = result[:, 0] * schema.scales[targets[0]] + schema.centres[targets[0]]
            return np.column_stack(list(describe_draws(means, ci_prob).values()))

        result, error = self._ask(scope, table, targets, keep=keep)
        index = sheet.frame.index if isinstance(data, pd.DataFrame | Mapping) else None
        kept = np.ones(len(which), bool) if sheet.kept is None else sheet.kept
        if draws:
            label = f"{'P' if schema.sizes[targets[0]] else 'E'}({target} | row)"
            return self._answer(result[which], targets, label, error, row=np.flatnonzero(kept))
        summary = list(describe_draws(np.zeros(1), ci_prob))
        columns = state_index(schema, targets) if schema.sizes[targets[0]] else summary
        lined_up = np.full((len(kept), len(columns)), np.nan)
        lined_up[kept] = result[which]
        return pd.DataFrame(lined_up, index, columns)

    def _answer(
        self, result: Array, targets: list[int], label: str, error: float, **rows: Array
    ) -> Answer:
        variable = self.schema.variables[targets[0]]
        if variable.discrete:
            draws = self._labelled(result, **rows, state=state_index(self.schema, targets))
        else:
            draws = self._labelled(result[..., 0, :] * variable.scale + variable.centre, **rows)
        return Answer(draws, label, error * variable.scale, self._source)
