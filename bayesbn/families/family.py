"""What a family is: a support, parameters with their links, and a distribution."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from bayesbn.errors import ModelError, listing, require_choice
from bayesbn.families.from_distribution import Derived
from bayesbn.families.support import LINKS, SUPPORTS
from bayesbn.priors import LogNormal, Normal, Positive, Prior

# By name: all that this process has defined, the latest of each, and those of the package.
DEFINED: dict[str, "Family"] = {}
BUILT_IN: dict[str, "Family"] = {}
# What makes a family of another, by the prefix that it gives the name.
WRAPPERS: dict[str, Callable[["Family"], "Family"]] = {}

# These name priors or posterior variables that every node may have.
_TAKEN = [
    "intercept",
    "effects",
    "slopes",
    "interactions",
    "gaps",
    "terms",
    "coefficient",
    "cutpoint",
    "correlation",
    "group_sd",
    "group_effect",
    "group_aux_effect",
    "deviation_sd",
    "between",
    "autocorrelation",
    "spatial_share",
    "auxiliary",
    "level",
    "interaction_sd",
    "smooth_sd",
    "effect_sd",
    "steps",
    "spread",
    "term",
    "state",
    "given",
    "cut",
    "random",
    "pair",
    "order",
    "effect",
    "observed",
    "states",
    "parameters",
]


@dataclass(frozen=True)
class Parameter:
    """One parameter of a `Family`.

    Parameters
    ----------
    link
        ``"identity"`` for any number, ``"log"`` for a positive one, or ``"logit"`` for one
        between 0 and 1.
    prior
        For each parameter but the first. Under the log link it is a prior for a positive
        parameter, and otherwise a `Normal` on the link's scale.
    scale
        Whether it is in the column's units, as a standard deviation is. Its prior is then stated
        in standard deviations of the column.
    """

    link: str = "log"
    prior: Prior | None = None
    scale: bool = False

    def __post_init__(self) -> None:
        require_choice("link", self.link, tuple(LINKS))
        if self.scale and self.link != "log":
            raise ModelError(f"A scale is positive, so its link is 'log', not {self.link!r}.")

    def positive_prior(self, name: str, prior: object) -> Positive:
        """Give the prior of the exponential of the linked value, which is what is sampled."""
        if self.link != "log" and isinstance(prior, Normal):
            return LogNormal(prior.mu, prior.sigma)
        if self.link == "log" and isinstance(prior, Positive):
            return prior
        example = "LogNormal(0, 1) or Gamma(2, 0.1)" if self.link == "log" else "Normal(0, 1)"
        raise ModelError(
            f"Parameter {name!r} has the {self.link} link, so it needs a prior such as {example}, "
            f"not {prior!r}."
        )


# The slope of an auxiliary parameter in a parent, for one standard deviation of that.
SLOPE = Parameter("identity", Normal(0, 0.5))


@dataclass(frozen=True, repr=False)
class Family:
    """A distribution for a numeric node, whose first parameter is a regression on the parents.

    Defining one makes its name known to `Node`, to model files and to `load`.

    Parameters
    ----------
    name
        What summaries and files call it.
    support
        ``"real"``, ``"positive"``, ``"unit"`` for numbers between 0 and 1, or ``"counts"``.
    parameters
        A `Parameter` for each argument of the distribution. The first is the one that the
        parents act on, through its link.
    distribution
        A PyMC distribution or its name, or a function from the parameters to a ``.dist()``.
    log_density, cdf, mean, draw
        Functions to use in place of those that PyMC has for the distribution, written with
        NumPy and ``scipy.special``. The first two take a value, and ``draw`` a random generator,
        before the parameters.
    log_survival
        The log of the chance of exceeding a value, written like ``log_density``. With it, a
        positive family can be censored by ``Node(event=...)``.
    trials
        For successes among a known number of trials, the argument that takes that number. The
        first parameter is then their log-odds, or their chance under the logit link.

    Examples
    --------
    >>> logistic = Family(
    ...     "logistic",
    ...     support="real",
    ...     parameters={"mu": Parameter("identity"), "s": Parameter("log", LogNormal(-1), True)},
    ...     distribution="Logistic",
    ... )
    >>> logistic
    Family('logistic': mu, s)
    """

    name: str
    _: KW_ONLY
    support: str
    parameters: Mapping[str, Parameter]
    distribution: Any
    log_density: Callable[..., Any] | None = None
    cdf: Callable[..., Any] | None = None
    mean: Callable[..., Any] | None = None
    draw: Callable[..., Any] | None = None
    log_survival: Callable[..., Any] | None = None
    trials: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip()):
            raise ModelError(f"A family's name must be text, not {self.name!r}.")
        if self.name in BUILT_IN:
            raise ModelError(f"The family {self.name!r} is built in. Give yours another name.")
        if not self.finite:
            self._check()
        DEFINED[self.name] = self

    def _check(self) -> None:
        require_choice("support", self.support, tuple(SUPPORTS))
        given = self.parameters if isinstance(self.parameters, Mapping) else {}
        if not given or not all(isinstance(value, Parameter) for value in given.values()):
            raise ModelError(
                f"The parameters of {self.name!r} must map names to Parameter settings, as in "
                "{'mu': Parameter('identity'), 'sigma': Parameter('log', LogNormal(), scale=True)}."
            )
        object.__setattr__(self, "parameters", dict(given))
        if bad := [name for name in given if name in _TAKEN or not str(name).isidentifier()]:
            raise ModelError(
                f"A parameter cannot be called {listing(bad)}. Rename it, and give as the "
                "distribution a function that passes it on."
            )
        if given[self.regressed].prior is not None:
            raise ModelError(
                f"{self.regressed!r} comes first, so it is the regression on the parents, and "
                "takes the priors of coefficients. Put another first, or take its prior away."
            )
        if "sigma" in self.auxiliaries and given["sigma"].link != "log":
            raise ModelError("A parameter called 'sigma' is positive, so its link is 'log'.")
        if self.trials is not None and (not self.counts or self.trials in given):
            raise ModelError("trials names a further argument of a distribution of counts.")
        for name in self.auxiliaries:
            given[name].positive_prior(name, given[name].prior)

    @property
    def finite(self) -> bool:
        """Whether its values are states, and not numbers."""
        return False

    @property
    def counts(self) -> bool:
        """Whether its values are whole numbers."""
        return self.support == "counts"

    @property
    def base(self) -> "Family":
        """The family without any extra zeros."""
        return self

    @property
    def hurdle(self) -> bool:
        """Whether it has a density, and besides a chance of being exactly zero."""
        return self.base is not self and not self.counts

    @property
    def link(self) -> str:
        """The scale on which the parents' effects add up."""
        own = self.parameters[self.regressed].link
        if self.finite or self.trials:
            return "logit"
        return SUPPORTS[self.support].link if own == "identity" else own

    @property
    def located(self) -> bool:
        """Whether the predictor shifts it along the whole line, and its scales stretch it."""
        return self.support == "real" and self.parameters[self.regressed].link == "identity"

    @cached_property
    def unit_power(self) -> int:
        """The ``k`` for which units ``c`` times smaller add ``k log c`` to the predictor, or 0.

        It is 1 for a mean or a scale and -1 for a rate. Counts and shares have no units.
        """
        if self.located or self.support in ("counts", "unit"):
            return 0

        def log_density(c: float, k: int) -> Any:
            others = {n: self.parameters[n] for n in self.auxiliaries}
            values = {n: 0.8 * c**own.scale for n, own in others.items()}
            link = LINKS[self.parameters[self.regressed].link]
            values[self.regressed] = link.inverse(0.2 + k * np.log(c), np)
            return self.function("log_density")(c * np.array([0.4, 1.3]), **values) + np.log(c)

        with np.errstate(all="ignore"):
            return next(
                (k for k in (1, -1) if np.allclose(log_density(1, 0), log_density(3, k))), 0
            )

    @property
    def regressed(self) -> str:
        """The parameter that the parents act on."""
        return next(iter(self.parameters))

    @cached_property
    def auxiliaries(self) -> tuple[str, ...]:
        """The other parameters, scales first."""
        return tuple(sorted(list(self.parameters)[1:], key=lambda n: not self.parameters[n].scale))

    @property
    def spreads(self) -> tuple[str, ...]:
        """Those that can have slopes in parents: a located family's scale, or else all."""
        scaled = self.located and any(own.scale for own in self.parameters.values())
        return self.auxiliaries[:1] if scaled else self.auxiliaries

    def pymc(self, **parameters: Any) -> Any:
        """Give the PyMC distribution at some values of the parameters, outside any model."""
        import pymc as pm

        found = self.distribution
        found = getattr(pm, found) if isinstance(found, str) else found
        return getattr(found, "dist", found)(**parameters)

    def function(self, kind: str) -> Any:
        """Give one of its functions, such as its ``"cdf"``; None if it has none."""
        if kind == "log_survival":
            return self.log_survival
        return getattr(self, kind) or getattr(self._derived, kind)

    @cached_property
    def _derived(self) -> Derived:
        return Derived(self.name, [*self.parameters, *filter(None, [self.trials])], self.pymc)

    def __repr__(self) -> str:
        return f"Family({self.name!r}: {', '.join(self.parameters)})"

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.name in BUILT_IN:
            return find_family, (self.name,)
        return _rebuild, ({item.name: getattr(self, item.name) for item in fields(self)},)


def _rebuild(settings: dict[str, Any]) -> Family:
    return Family(**settings)


def find_family(family: object) -> Family:
    """Give the family that a name stands for."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family in DEFINED:
        return DEFINED[family]
    for prefix, wrap in WRAPPERS.items() if isinstance(family, str) else ():
        if (inner := DEFINED.get(str(family).removeprefix(prefix))) and wrap(inner).name == family:
            return wrap(inner)
    raise ModelError(
        f"family cannot be {family!r}. The choices are {listing(DEFINED, 30)}. If it is a "
        "bayesbn.Family of your own, define it in Python first: no file holds its code."
    )
