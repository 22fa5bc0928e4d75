"""What a question asks of its target: its distribution or mean, a tail, or a quantile."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError, listing
from bayesbn.families.numeric import Numeric
from bayesbn.inference.inquiry import Inquiry
from bayesbn.inference.quantiles import Chances, quantiles
from bayesbn.inference.sequences.inquiry import SequenceInquiry
from bayesbn.posterior.evidence import read_number, require_order, state_index

# About how many points of a cdf a search for quantiles holds.
_GRID = 200


# What does as `Inquiry.answer` does.
type Answers = Callable[[Array | None], tuple[Array, float]]


@dataclass(frozen=True, eq=False)
class Statistic:
    """A summary of some targets under each draw.

    Attributes
    ----------
    kind
        ``"above"``, ``"at_most"`` or ``"quantile"``, or else ``""`` for the usual answer.
    points
        The thresholds or the probabilities, as they are shown.
    several
        Whether they were given as a list, so that the answer has an axis for them.
    """

    schema: Schema
    targets: list[int]
    kind: str = ""
    points: tuple[Any, ...] = ()
    several: bool = False

    @classmethod
    def of(cls, schema: Schema, targets: list[int], **options: Any) -> "Statistic":
        """Read the options ``above``, ``at_most`` and ``quantile``, of which one may be set."""
        chosen = {kind: value for kind, value in options.items() if value is not None}
        if len(chosen) > 1:
            raise ModelError(f"Ask for one of {listing(chosen)} at a time.")
        if not chosen:
            return cls(schema, targets)
        ((kind, value),), variable = chosen.items(), schema.variables[targets[0]]
        points = list(value) if np.ndim(value) else [value]
        if len(targets) > 1 or not points:
            raise ModelError(f"{kind} takes a single target, and at least one value.")
        if kind == "quantile":
            if variable.discrete:
                raise ModelError(f"quantile is for numbers, and {variable.name!r} has states.")
            if not all(isinstance(point, Real) and 0 < float(point) < 1 for point in points):
                raise ModelError(f"quantile must lie between 0 and 1, as 0.5 does, not {value!r}.")
        elif variable.discrete:
            require_order(schema, variable, kind)
            points = [variable.states[variable.code(point)] for point in points]
        else:
            points = [read_number(variable, point) for point in points]
        return cls(schema, targets, kind, tuple(dict.fromkeys(points)), bool(np.ndim(value)))

    @property
    def by_state(self) -> bool:
        """Whether it is a probability for each state."""
        return not self.kind and bool(self.schema.sizes[self.targets[0]])

    @property
    def axis(self) -> pd.Index | None:
        """The labels of its values, if it has several."""
        if self.by_state:
            return state_index(self.schema, self.targets)
        return pd.Index(self.points, name="state") if self.several else None

    @property
    def n_values(self) -> int:
        """About how many numbers it takes for one row and draw."""
        return _GRID if self.kind == "quantile" else len(self.points) + 1

    def check_predictive(self, predictive: bool) -> None:
        """Refuse predictive draws where they have no meaning."""
        if predictive and self.schema.sizes[self.targets[0]]:
            raise ModelError("predictive=True is for numeric targets. Use simulate() for states.")
        if predictive and self.kind:
            raise ModelError(f"Ask for one of predictive and {self.kind} at a time.")

    def label(self, conditions: str, when: str = "") -> str:
        """Name it, given what follows the bar."""
        names = ", ".join(self.schema.variables[node].name for node in self.targets) + when
        point = self.points[0] if self.points and not self.several else "x"
        point = f"{point:.12g}" if isinstance(point, float) else point
        head = {
            "": f"{'P' if self.by_state else 'E'}({names}",
            "above": f"P({names} > {point}",
            "at_most": f"P({names} <= {point}",
            "quantile": f"Q{point}({names}" if not self.several else f"Q({names}",
        }[self.kind]
        return f"{head}{' | ' * bool(conditions)}{conditions})"

    def ask(self, inquiry: Inquiry | SequenceInquiry) -> tuple[Array, float]:
        """Give its (row, value, draw) values in the user's units, and their error."""
        pilot = inquiry.pilot if isinstance(inquiry, Inquiry) and self.kind == "quantile" else None
        return self.of_answers(inquiry.answer, pilot.answer if pilot else None)

    def of_answers(
        self, answer: Answers, pilot: Chances | None = None, narrow: float | None = None
    ) -> tuple[Array, float]:
        """Do the same from any answers. ``pilot`` and ``narrow`` are for `quantiles`."""
        variable = self.schema.variables[self.targets[0]]
        if self.kind in ("above", "at_most"):
            return self._tails(answer)
        if not self.kind:
            result, error = answer(None)
        else:
            column = Numeric(
                variable.family, variable.centre, variable.scale, None, variable.bounds
            )
            result, error = quantiles(answer, column, np.array(self.points, float), pilot, narrow)
            return self.in_units(result), error * variable.scale
        return result * variable.scale + variable.centre, error * variable.scale

    @property
    def is_score(self) -> bool:
        """Whether it is the mean of a continuous latent node."""
        variable = self.schema.variables[self.targets[0]]
        return variable.latent and not (variable.discrete or self.kind)

    def moments(self, inquiry: Inquiry) -> tuple[Array, float]:
        """Give a score's (row, 2, draw) mean and mean square, and their error."""
        found, errors = zip(*(replace(inquiry, power=k).answer() for k in (1, 2)), strict=True)
        return np.concatenate(found, axis=1), max(errors)

    def in_units(self, values: Array) -> Array:
        """Turn standardised values of the target into ones that its column can hold."""
        return self.schema.variables[self.targets[0]].in_units(values)

    def _tails(self, answer: Answers) -> tuple[Array, float]:
        variable, above = self.schema.variables[self.targets[0]], self.kind == "above"
        if variable.discrete:
            result, error = answer(None)
            last = np.array(list(map(variable.code, self.points)))[:, None]
            return ((np.arange(len(variable.states)) > last) == above) @ result, error
        points = np.floor(self.points) if variable.family.counts else np.array(self.points)
        ranges = np.tile([-np.inf, np.inf], (len(points), 1))
        ranges[:, 0 if above else 1] = (points - variable.centre) / variable.scale
        return answer(ranges)
