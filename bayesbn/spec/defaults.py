"""What a network assumes where nothing is said. Files spell it out, so that they keep it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from numbers import Real
from typing import Any

from bayesbn.errors import ModelError, require_choice, require_count, require_keys
from bayesbn.families.family import BUILT_IN, SLOPE, Family, find_family
from bayesbn.families.zeros import with_zeros
from bayesbn.priors import (
    LKJ,
    Beta,
    Exponential,
    Gamma,
    HalfNormal,
    HalfStudentT,
    LogNormal,
    Normal,
)
from bayesbn.spec.priors import Priors

# The families that a column can get by its values.
_PLAIN = [BUILT_IN[name] for name in ("negative_binomial", "gamma", "lognormal", "beta")]
NEVER_NEGATIVE = (*_PLAIN, *map(with_zeros, _PLAIN))


@cache
def usual_priors(family: Family) -> Priors:
    """Give today's default priors of a family, on the scale of its linear predictor."""
    # A table that switches between 1% and 99% needs a difference of 9 in log-odds.
    intercept, effects, interactions, rate = (3, 4, 6, 1) if family.finite else (2.5, 2.5, 2.5, 3)
    return Priors(
        intercept=Normal(0, intercept),
        effects=Normal(0, effects),
        slopes=Normal(0, 2.5),
        interactions=Normal(0, interactions),
        # Much of it is near zero, so that few rows lose little, and yet it reaches far.
        interaction_sd=Exponential(rate),
        group_sd=HalfNormal(1),
        # Near zero, so that groups that are alike cost little, with a tail for those that are not.
        deviation_sd=HalfStudentT(2, 0.1),
        between=Normal(0, 1),
        autocorrelation=Beta(1, 1),
        spatial_share=Beta(1, 1),
        correlation=LKJ(2),
        effect_sd=HalfNormal(1),
        smooth_sd=HalfStudentT(4, 1),
        steps=Normal(0, 2),
        spread=SLOPE.prior,
    ).over(Priors.of({name: family.parameters[name].prior for name in family.auxiliaries}))


@dataclass(frozen=True)
class Defaults:
    """The settings that come last, after a node's and the network's own.

    Attributes
    ----------
    continuous, count
        The built-in family of each kind of numeric column.
    undeclared
        ``"by_values"`` gives a numeric column that is not declared, and lies close above zero, a
        family that cannot be negative. ``"continuous"`` takes it as a measurement all the same.
    levels
        ``"found"`` takes a node that never varies within a grouping column as describing that
        column. ``"declared"`` does so only for ``Node(level=...)``.
    many_parents
        With this many parents, a node learns the scale of their main effects. 0 means never.
        Two of them that an arc joins do not count, and are not shrunk.
    cutpoint_span
        About how far an ordinal node's cutpoints reach in all, however many levels it has.
    auto_sd
        Under ``interactions="auto"``, the scale of the half-normal prior of ``interaction_sd``. A
        numeric node has a third of it.
    start_sd
        If not 0, the sd of the log in a start regression's lognormal priors, as of ``sigma`` or
        ``shape``. Data with too few sequences to learn those set it.
    priors
        By family, the priors that differ from today's defaults.
    """

    continuous: str = "gaussian"
    count: str = "poisson"
    undeclared: str = "by_values"
    levels: str = "found"
    many_parents: int = 8
    cutpoint_span: float = 6.0
    auto_sd: float = 3.0
    start_sd: float = 0.0
    priors: Mapping[str, Priors] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for kind, name in (("continuous", self.continuous), ("count", self.count)):
            family = BUILT_IN.get(name) if isinstance(name, str) else None
            if family is None or family.finite or family.counts != (kind == "count"):
                raise ModelError(f"The default family of {kind} columns cannot be {name!r}.")
        require_choice("undeclared", self.undeclared, ("by_values", "continuous"))
        require_choice("levels", self.levels, ("found", "declared"))
        require_count("many_parents", self.many_parents, least=0)
        for name in ("cutpoint_span", "auto_sd", "start_sd"):
            size = getattr(self, name)
            unset = name == "start_sd" and size == 0
            if not (unset or (isinstance(size, Real) and 0 < float(size) <= 200)):
                raise ModelError(f"{name} must be from 0 to 200, not {size!r}.")
        if not isinstance(self.priors, Mapping):
            raise ModelError(f"The default priors go by family, unlike {self.priors!r}.")
        changed = {}
        for name, priors in self.priors.items():
            usual, priors = usual_priors(find_family(name)).given(), Priors.of(priors)
            if priors.terms:
                raise ModelError("A prior for a single term belongs to a node: Node(priors=...).")
            if own := {k: prior for k, prior in priors.given().items() if prior != usual.get(k)}:
                changed[name] = Priors(**own)
        object.__setattr__(self, "priors", changed)

    @classmethod
    def of(cls, value: object) -> "Defaults":
        """Accept a mapping with these keys, or None."""
        if not isinstance(value, Mapping | None):
            raise ModelError(f"defaults must be a dictionary, not {value!r}.")
        require_keys(value or (), (item.name for item in fields(cls)), "There is no default called")
        return cls(**(value or {}))

    def priors_of(
        self, family: Family, n_states: int = 0, auto: bool = False, start: bool = False
    ) -> Priors:
        """Give a node's default priors. Without ``n_states``, those that do not depend on it."""
        priors = self.priors.get(family.name, Priors()).over(usual_priors(family))
        if auto:
            # Whoever asks for it expects interactions, which a prior massed at zero would blunt.
            scale = self.auto_sd if family.finite else self.auto_sd / 3
            priors = Priors(interaction_sd=HalfNormal(scale)).over(priors)
        for name in family.auxiliaries if start and self.start_sd else ():
            if isinstance(usual := priors.given().get(name), LogNormal):
                priors = Priors.of({name: replace(usual, sigma=self.start_sd)}).over(priors)
        if n_states and "gaps" in family.auxiliaries:
            rate = round(max(n_states - 1, 1) / (self.cutpoint_span / 2), 2)
            priors = priors.over(Priors(gaps=Gamma(2, rate)))
        return priors

    def changed(self) -> dict[str, Any]:
        """Return, as plain data, what differs from today's defaults."""
        today, priors = vars(Defaults()), {k: own.to_dict() for k, own in self.priors.items()}
        return {k: v for k, v in (vars(self) | {"priors": priors}).items() if v != today[k]}

    def spelt_out(self, families: Iterable[Family]) -> dict[str, Any]:
        """Return all of them as plain data, with the priors of some families."""
        priors = {family.name: self.priors_of(family).to_dict() for family in families}
        return vars(self) | {"priors": self.changed().get("priors", {}) | priors}
