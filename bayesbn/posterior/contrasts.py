"""What is measured of an outcome, and on which scale two such numbers are compared."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError, require_choice
from bayesbn.inference.quantiles import WIDE, Chances
from bayesbn.posterior.statistics import Answers, Statistic

_COMPARISONS = {"difference": "difference in", "ratio": "ratio of", "odds_ratio": "odds ratio of"}


@dataclass(frozen=True, eq=False)
class Measure:
    """A statistic, the position of the one state that is wanted if any, and a scale."""

    statistic: Statistic
    state: int | None
    scale: str

    @classmethod
    def of(
        cls,
        schema: Schema,
        outcome: str,
        scale: str,
        state: Any,
        paired: bool = False,
        **asked: Any,
    ) -> "Measure":
        """Read those arguments. A ``paired`` one must be a comparison."""
        require_choice("scale", scale, (*_COMPARISONS, *["mean"] * (not paired)))
        variable = schema.variables[node := schema.node(outcome)]
        statistic = Statistic.of(schema, [node], **asked)
        if state is not None and not statistic.by_state:
            raise ModelError(
                f"Ask for one of state and {statistic.kind} at a time."
                if statistic.kind
                else f"{outcome!r} is numeric, so it has no state {state!r}. Leave state out for "
                "its mean, or pass above= or at_most= for a probability."
            )
        chance = statistic.by_state or statistic.kind in ("above", "at_most")
        if scale == "odds_ratio" and not (chance or variable.support.high == 1):
            raise ModelError(
                f"An odds ratio compares probabilities, and {outcome!r} is numeric. Use "
                "scale='ratio', or pass above= or at_most=."
            )
        return cls(statistic, None if state is None else variable.code(state), scale)

    @property
    def axis(self) -> pd.Index | None:
        """The labels of its values, if it has several."""
        return self.statistic.axis if self.state is None else None

    @property
    def kind(self) -> str:
        """What it is, as `Effect.measure` names that."""
        return self.statistic.kind or ("state" if self.statistic.by_state else "mean")

    @property
    def point(self) -> Any:
        """Its state, threshold or quantile, if it has just one."""
        if self.state is not None:
            return self.statistic.schema.variables[self.statistic.targets[0]].states[self.state]
        return None if self.axis is not None else next(iter(self.statistic.points), None)

    @property
    def words(self) -> str:
        """Its name, such as ``P(preterm=yes)``."""
        return self.statistic.label("", "" if self.state is None else f"={self.point}")

    @property
    def comparison(self) -> str:
        """What comes before that in the name of a contrast."""
        return _COMPARISONS[self.scale]

    def ask(self, answer: Answers, pilot: Chances | None) -> tuple[Array, float]:
        """Give its (subgroup, value, draw) values, and their error."""
        found, error = self.statistic.of_answers(answer, pilot, pilot and WIDE)
        return (found if self.state is None else found[:, [self.state]]), error

    def contrast(
        self, first: tuple[Array, float], second: tuple[Array, float]
    ) -> tuple[Array, float]:
        """Compare the second of two such results with the first."""
        (a, a_error), (b, b_error) = first, second
        if self.scale == "difference":
            return b - a, float(np.hypot(a_error, b_error))
        odds = self.scale == "odds_ratio"
        if min(a.min(), b.min()) < 0 or not a.all() or (odds and b.max() >= 1):
            raise ModelError(
                f"A ratio of {self.words} has no meaning here, since that can be "
                f"{'0 or 1' if odds else 'zero or negative'}. Use scale='difference'."
            )
        # Each is the rate at which the log of the ratio moves with one of the two.
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = (1 / (a * (1 - odds * a)), 1 / (b * (1 - odds * b)))
            found = b / a * (1 - odds * a) / (1 - odds * b)
            error = found * np.hypot(a_error * rates[0], b_error * rates[1])
        return found, float(np.median(np.nan_to_num(error), axis=-1).max())
