"""The priors that a user chooses. All are stated for standardised numeric columns."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from bayesbn.errors import ModelError, suggestion
from bayesbn.families.family import DEFINED
from bayesbn.priors import (
    LKJ,
    Beta,
    Exponential,
    Gamma,
    HalfNormal,
    HalfStudentT,
    LogNormal,
    Normal,
    Prior,
    StudentT,
)

_REAL, _POSITIVE = (Normal, StudentT), (HalfNormal, LogNormal, Exponential, Gamma, HalfStudentT)
_ALLOWED: dict[str, tuple[type[Prior], ...]] = {
    "intercept": _REAL,
    "effects": _REAL,
    "slopes": _REAL,
    "interactions": _REAL,
    "gaps": _POSITIVE,
    "sigma": _POSITIVE,
    "group_sd": _POSITIVE,
    "interaction_sd": _POSITIVE,
    "correlation": (LKJ,),
    "effect_sd": _POSITIVE,
    "smooth_sd": _POSITIVE,
    "steps": (Normal,),
    "spread": (Normal,),
    "deviation_sd": _POSITIVE,
    "between": (Normal,),
    "autocorrelation": (Beta,),
    "spatial_share": (Beta,),
}


def _allowed(slot: str) -> tuple[type[Prior], ...]:
    """Give the kinds of prior that a slot, or some family's parameter of that name, can take."""
    allowed = _ALLOWED | {"zeros": (Normal,)}
    for family in () if slot in allowed else DEFINED.values():
        for name in family.auxiliaries:
            own = _POSITIVE if family.parameters[name].link == "log" else (Normal,)
            allowed[name] = tuple(dict.fromkeys([*allowed.get(name, ()), *own]))
    if slot not in allowed:
        choices = [*allowed, "terms"]
        raise ModelError(f"There is no prior called {slot!r}. {suggestion(slot, choices)}")
    return allowed[slot]


def _parse(slot: str, value: object, allowed: tuple[type[Prior], ...]) -> Prior:
    names = {kind.__name__.casefold(): kind for kind in allowed}
    if isinstance(value, allowed):
        return value
    match = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", value) if isinstance(value, str) else None
    if match and match[1].casefold() in names:
        pairs = [part.rpartition("=") for part in match[2].split(",") if part.strip()]
        try:
            return names[match[1].casefold()](
                *(float(text) for key, _, text in pairs if not key),
                **{key.strip(): float(text) for key, _, text in pairs if key},
            )
        except ModelError:
            raise
        except (TypeError, ValueError):
            pass
    forms = (f"{k.__name__}({', '.join(f.name for f in fields(k))})" for k in allowed)
    raise ModelError(f"The prior for {slot} cannot be {value!r}. Use {' or '.join(forms)}.")


@dataclass(frozen=True, init=False)
class Priors:
    """Priors to use in place of the defaults.

    Each is a prior object or its text, such as ``"Normal(0, 1)"``. A plain dictionary with
    these keys is accepted wherever a ``Priors`` is.

    Parameters
    ----------
    intercept
        The linear predictor at the centre of the parents.
    effects
        The difference between any two states of a discrete parent.
    slopes
        The effect of one standard deviation of a numeric parent.
    interactions
        Each coefficient of a term with several parents.
    gaps
        The distance between neighbouring cutpoints of an ordinal node.
    sigma
        The scale of a Gaussian or Student-t node's residuals.
    group_sd
        The standard deviation of a term across partially pooled groups.
    interaction_sd
        The scale of each interaction order under ``interactions="discrete"`` or ``"auto"``.
    correlation
        The correlations between group effects under ``random="correlated"``.
    terms
        Priors for single terms, such as ``{"age": Normal(1, 0.5)}``.
    effect_sd
        The scale of the main effects of a node with many parents.
    smooth_sd
        How far a curve typically departs from its straight line.
    steps
        The log of the ratio between any two steps of a monotonic effect.
    spread
        The slope, for one standard deviation of a parent, under ``Node(spread=...)``.
    deviation_sd
        Under ``random="all"``, the standard deviation across groups of any term but the intercept,
        and of a family's other parameters on their links' scales. By default it follows a
        ``group_sd`` that is given.
    between
        The effect of a group's level of a parent, beyond that of a row's own value.
    autocorrelation
        The correlation between the effects of two times that are one step apart.
    spatial_share
        The share of the variance across areas that neighbours have in common.
    **parameters
        Any other parameter of a family, by its name, such as the Student-t's ``nu``.
    """

    intercept: Any
    effects: Any
    slopes: Any
    interactions: Any
    gaps: Any
    sigma: Any
    group_sd: Any
    interaction_sd: Any
    correlation: Any
    effect_sd: Any
    smooth_sd: Any
    steps: Any
    spread: Any
    deviation_sd: Any
    between: Any
    autocorrelation: Any
    spatial_share: Any
    terms: Mapping[str, Any]
    parameters: Mapping[str, Any]

    def __init__(
        self,
        intercept: Any = None,
        effects: Any = None,
        slopes: Any = None,
        interactions: Any = None,
        gaps: Any = None,
        sigma: Any = None,
        group_sd: Any = None,
        interaction_sd: Any = None,
        correlation: Any = None,
        terms: Mapping[str, Any] | None = None,
        *,
        effect_sd: Any = None,
        smooth_sd: Any = None,
        steps: Any = None,
        spread: Any = None,
        deviation_sd: Any = None,
        between: Any = None,
        autocorrelation: Any = None,
        spatial_share: Any = None,
        **parameters: Any,
    ) -> None:
        if not isinstance(terms, Mapping | None):
            raise ModelError(f"A prior's terms must map terms to priors, not {terms!r}.")
        usual = intercept, effects, slopes, interactions, gaps, sigma, group_sd, interaction_sd
        of_groups = deviation_sd, between, autocorrelation, spatial_share
        slots = *usual, correlation, effect_sd, smooth_sd, steps, spread, *of_groups
        given: dict[str, Any] = dict(zip(_ALLOWED, slots, strict=True)) | parameters
        given = {k: _parse(k, v, _allowed(k)) for k, v in given.items() if v is not None}
        if "between" in given and given["between"].mu:
            raise ModelError("The prior for between must be centred on zero.")
        vars(self).update(
            {slot: given.pop(slot, None) for slot in _ALLOWED},
            parameters=given,
            terms={term: _parse(repr(term), prior, _REAL) for term, prior in (terms or {}).items()},
        )

    @classmethod
    def of(cls, value: object) -> "Priors":
        """Accept a ``Priors``, a mapping with its keys, or None."""
        if isinstance(value, Priors):
            return value
        if not isinstance(value, Mapping | None):
            raise ModelError(f"priors must be like {{'slopes': 'Normal(0, 1)'}}, not {value!r}.")
        return cls(**{str(key): prior for key, prior in (value or {}).items()})

    def given(self) -> dict[str, Any]:
        """Return the priors that are set, apart from those for single terms."""
        usual = {slot: getattr(self, slot) for slot in _ALLOWED if getattr(self, slot) is not None}
        return usual | dict(self.parameters)

    def over(self, base: "Priors") -> "Priors":
        """Fill what is not set here from ``base``."""
        return Priors(**base.given() | self.given(), terms={**base.terms, **self.terms})

    def to_dict(self) -> dict[str, Any]:
        """Return the form that a model file holds."""
        plain: dict[str, Any] = {slot: repr(prior) for slot, prior in self.given().items()}
        if self.terms:
            plain["terms"] = {term: repr(prior) for term, prior in self.terms.items()}
        return plain

    def __hash__(self) -> int:
        return hash(frozenset(self.given().items()))
