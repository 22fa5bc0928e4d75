"""The posterior of an answer."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn.display import Estimates, filled, html_table, text_table, without_noise
from bayesbn.errors import ModelError, listing
from bayesbn.posterior.meaning import Effect, Groups
from bayesbn.posterior.summary import CI_PROB, describe_draws
from bayesbn.spec.labels import Lookup

_SIGNS = {
    np.add: "+",
    np.subtract: "-",
    np.multiply: "*",
    np.divide: "/",
    np.power: "**",
    np.greater: ">",
    np.less: "<",
}


def _as_numbers(draws: xr.DataArray) -> xr.DataArray:
    """Turn truth values into 0 and 1, whose mean is then a posterior probability."""
    return draws.astype(float)


def _typical(moved: xr.DataArray) -> float:
    return float(moved.median(["chain", "draw"]).max())


def _with_state(label: str, state: Any) -> str | None:
    """Write a state, a threshold or a quantile into a label that was about all of them."""
    if not (found := re.fullmatch(r"([PQ])\(([^()|]*)((?: \| |\)).*)", label, re.DOTALL)):
        return None
    letter, head, rest = found.groups()
    point = f"{state:.12g}" if isinstance(state, float) else state
    if letter == "Q":
        return f"Q{point}({head}{rest}"
    if head.endswith((" > x", " <= x")):
        return f"P({head[:-1]}{point}{rest}"
    names, *when = re.split(r"( at t\+\d+)$", head)
    states = state if isinstance(state, tuple) else (state,)
    if len(targets := names.split(", ")) != len(states):
        return None
    picked = ", ".join(f"{name}={own}" for name, own in zip(targets, states, strict=True))
    return f"P({picked}{''.join(when)}{rest}"


def with_index(array: xr.DataArray, dim: str, labels: Any) -> xr.DataArray:
    """Label one dimension, also with a MultiIndex."""
    if isinstance(labels, pd.MultiIndex):
        return array.assign_coords(xr.Coordinates.from_pandas_multiindex(labels, dim))
    return array.assign_coords({dim: labels})


@dataclass(frozen=True, eq=False)
class Answer:
    """One value, or one for each state, for every posterior draw.

    Answers from the same fit add, subtract, multiply and divide draw by draw, which gives
    contrasts and ratios their own posteriors. So do NumPy's functions of single numbers, such as
    ``np.exp(answer)``. ``answer["yes"]`` picks one state, or one subgroup or level of an effect.

    Attributes
    ----------
    draws
        Dimensions ``(chain, draw, state)``, or ``(chain, draw)`` for a continuous target.
    label
        What was asked, such as ``"P(disease | ca=2)"``.
    error
        The estimated error of numerical integration in one draw, in the answer's units. It is
        0 where the answer is exact.
    source
        What tells one fit's draws from another's.
    notes
        What a reader should know, such as a lack of overlap. They are printed with it.
    effect
        For an effect, what it compares, as plain data. Arithmetic leaves none.
    groups
        The groups that it is about, or None if that is not known. A report reads both.
    """

    draws: xr.DataArray
    label: str
    error: float = 0.0
    source: int = 0
    notes: tuple[str, ...] = ()
    effect: Effect | None = None
    groups: Groups | None = None

    @property
    def is_chance(self) -> bool:
        """Whether its values are probabilities, and not contrasts of those."""
        return self.label.startswith("P(") and not self.draws.attrs.get("combined")

    def summary(self, ci_prob: float = CI_PROB) -> pd.DataFrame:
        """Tabulate the mean, the standard deviation and an equal-tailed interval.

        Parameters
        ----------
        ci_prob
            The probability inside the interval.
        """
        values = self.draws.to_numpy()
        values = values.reshape(values.shape[0] * values.shape[1], -1).T
        axes = [self.draws.indexes[dim] for dim in self.draws.dims[2:]]
        index = axes[0] if len(axes) == 1 else pd.Index([self.label])
        if len(axes) > 1:
            index = pd.MultiIndex.from_product([axis.to_flat_index() for axis in axes])
        return Estimates(describe_draws(values, ci_prob), index)

    def __getitem__(self, state: Any) -> "Answer":
        dims = [dim for dim in ("state", "level", "subgroup") if dim in self.draws.dims]
        if not dims:
            raise ModelError(f"{self.label} has no states to choose from.")
        choices = {dim: self.draws.indexes[dim].tolist() for dim in dims}
        for dim, states in choices.items():
            if isinstance(state, tuple):
                position = states.index(state) if state in states else None
            else:
                position = Lookup(states).find(state)
            if position is not None:
                draws = self.draws.drop_vars(set(self.draws.xindexes.get_all_coords(dim)))
                whole = dim == "state" and not draws.attrs.get("combined")
                label = _with_state(self.label, states[position]) if whole else None
                label = label or f"{self.label}[{state}]"
                effect, groups, picked = self.effect, self.groups, states[position]
                if effect:
                    effect = effect.at(dim, draws.dims.index(dim) - 2, position, picked)
                if groups and dim == "subgroup":
                    groups = groups.at(picked)
                draws = draws[{dim: position}]
                return replace(self, draws=draws, label=label, effect=effect, groups=groups)
        states = [own for labels in choices.values() for own in labels]
        raise ModelError(f"{self.label} has no {dims[0]} {state!r}, only {listing(states)}.")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout > 1 or len(inputs) > 2:
            plain = (np.asarray(x) if isinstance(x, Answer) else x for x in inputs)
            return getattr(ufunc, method)(*plain, **options)
        if len(inputs) == 2:
            flip = inputs[0] is not self
            return self._combine(inputs[not flip], _SIGNS.get(ufunc, ufunc.__name__), ufunc, flip)
        draws = _as_numbers(ufunc(self.draws))
        error = _typical(abs(ufunc(self.draws + self.error) - draws)) if self.error else 0.0
        label = f"{ufunc.__name__}({self.label})"
        draws = draws.drop_attrs(deep=False)
        return replace(self, draws=draws, label=label, error=error, effect=None)

    def _combine(self, other: object, sign: str, op: Callable[..., Any], flip: bool = False) -> Any:
        if isinstance(other, np.ndarray) and not other.ndim:
            other = other.item()
        if isinstance(other, Real):
            number = float(other)
            other = Answer(xr.DataArray(number), f"{number:g}", source=self.source, groups=Groups())
        if not isinstance(other, Answer):
            return NotImplemented
        if other.source != self.source:
            raise ModelError(
                "These answers come from different fits, so their draws do not pair up. "
                "Combine their .draws yourself if the fits are independent."
            )
        a, b = (other, self) if flip else (self, other)
        try:
            left, right = xr.broadcast(*xr.align(a.draws, b.draws, join="exact"))
        except ValueError:
            raise ModelError(
                f"{a.label} and {b.label} have different states. Pick one of each: answer[state]."
            ) from None
        draws = _as_numbers(op(left, right)).transpose("chain", "draw", ...)
        moved = abs(op(left + a.error, right) - draws) + abs(op(left, right + b.error) - draws)
        error = _typical(moved) if a.error or b.error else 0.0
        if sign.isidentifier():
            draws, label = draws.drop_attrs(deep=False), f"{sign}({a.label}, {b.label})"
        else:
            words = [f"({x.label})" if x.draws.attrs.get("combined") else x.label for x in (a, b)]
            draws, label = draws.assign_attrs(combined=sign), f" {sign} ".join(words)
        groups = a.groups | b.groups if a.groups and b.groups else None
        return Answer(draws, label, error, self.source, groups=groups)

    def __add__(self, other: "Answer | float") -> "Answer":
        return self._combine(other, "+", operator.add)

    def __sub__(self, other: "Answer | float") -> "Answer":
        return self._combine(other, "-", operator.sub)

    def __mul__(self, other: "Answer | float") -> "Answer":
        return self._combine(other, "*", operator.mul)

    def __truediv__(self, other: "Answer | float") -> "Answer":
        return self._combine(other, "/", operator.truediv)

    def __rsub__(self, other: float) -> "Answer":
        return self._combine(other, "-", operator.sub, flip=True)

    def __rtruediv__(self, other: float) -> "Answer":
        return self._combine(other, "/", operator.truediv, flip=True)

    def __pow__(self, other: "Answer | float") -> "Answer":
        return self._combine(other, "**", operator.pow)

    def __rpow__(self, other: float) -> "Answer":
        return self._combine(other, "**", operator.pow, flip=True)

    def __gt__(self, other: "Answer | float") -> "Answer":
        return self._combine(other, ">", operator.gt)

    def __lt__(self, other: "Answer | float") -> "Answer":
        return self._combine(other, "<", operator.lt)

    def __neg__(self) -> "Answer":
        return 0 - self

    def __abs__(self) -> "Answer":
        return np.abs(self)  # type: ignore[return-value]

    def __bool__(self) -> bool:
        if self.draws.attrs.get("combined") in ("<", ">"):
            raise ModelError("This holds under some draws. Its mean is the chance that it does.")
        return True

    __radd__, __rmul__ = __add__, __mul__

    def _shown(self, ci_prob: float) -> tuple[pd.DataFrame, str]:
        """Give the table and the notes to print. One draw has no sd and no interval."""
        table = self.summary(ci_prob)
        mean = table["mean"].to_numpy()
        sd = without_noise(table["sd"].to_numpy(), mean)
        # An error is worth a line if it reaches a hundredth of an sd, or a value's fourth digit.
        visible = np.where(sd > 0, 0.01 * sd, 5e-5 * abs(mean))
        matters = self.error > min(visible[visible > 0], default=1e-9)
        each = " in each draw"
        if self.draws.sizes["chain"] * self.draws.sizes["draw"] == 1:
            table = table[["mean"]].set_axis(["probability" if self.is_chance else "value"], axis=1)
            each = ""
        error = f"Integration error: about {self.error:.1g}{each}."
        return table, "\n".join([*self.notes, *[error] * bool(matters)])

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, ci_prob: float = CI_PROB) -> str:
        """Give the label, the `summary` and the notes, as they are printed.

        Parameters
        ----------
        ci_prob
            The probability inside the interval.
        """
        table, notes = self._shown(ci_prob)
        body = text_table(table, 60, index=self.draws.ndim > 2)
        return f"{filled(self.label)}\n{body}\n{filled(notes)}".rstrip()

    def _repr_html_(self) -> str:
        return html_table(self.label, *self._shown(CI_PROB), most=60)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.draws, dtype=dtype, copy=copy)
