"""Fitting a model again to other rows, as it was fitted the first time."""

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import AccuracyWarning, ConvergenceWarning, ModelError
from bayesbn.model.program import Omissions, Program
from bayesbn.seeds import Seed

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit

# The acceptance rates that a fit tries in turn, unless it is given one.
TARGETS = (0.85, 0.95, 0.99)
# The first one where longer steps are safe: the posterior is nearly normal, or of plain tables.
EASY_TARGET = 0.8
MOST_MATCHES, MOST_REFITS = 100, 40
# What the budget grows by when the user asks for refits.
THOROUGH = 10


@dataclass(frozen=True)
class Refits:
    """How to run refits, and LOO's budget. The same seed gives the same results on any executor."""

    executor: Executor | None = None
    random_seed: Seed = None
    progressbar: bool = False
    effort: int = 1
    may_refit: bool = True

    @property
    def most_matches(self) -> int:
        """The most rows, or parts of rows, that get moment matching."""
        return MOST_MATCHES * self.effort

    @property
    def most_refits(self) -> int:
        """The most refits for one LOO."""
        return MOST_REFITS * self.effort * self.may_refit

    @property
    def usual(self) -> bool:
        """Whether the budget is that of `Fit.loo`."""
        return self.effort == 1 and self.may_refit

    def seeded(self, fit: "Fit") -> "Refits":
        """Let the fit's own seed serve the usual budget, so that all callers get one answer."""
        own = self.usual or self.random_seed is None
        return replace(self, random_seed=fit.settings["seed"]) if own else self

    def settings(self, fit: "Fit") -> dict[str, Any]:
        """Give the sampler's settings for a refit."""
        require_repeatable(fit)
        settings = {key: fit.settings[key] for key in ("draws", "chains", "tune", "target_accept")}
        if settings["target_accept"] in (EASY_TARGET, TARGETS[0]):
            # Left unset, it starts there too, and rises after divergences.
            del settings["target_accept"]
        return settings | {"cores": None if self.executor is None else 1}


def require_repeatable(fit: "Fit") -> None:
    """Refuse to fit again what may have been another model."""
    if not fit.repeatable:
        raise ModelError(
            "This needs refits, but the draws came from from_pymc, whose model may not be the "
            "network's own. Use loo(), or bbn.fit(network, data) if the model was not changed."
        )


def refit(
    schema: Schema, table: Table, omissions: Omissions | None = None, **settings: Any
) -> "Fit":
    """Fit rows under another fit's states, groups, centres and scales."""
    # A fit makes refits, and fitting makes fits, so one of them must be imported late.
    from bayesbn.fitting.sampling import fit_rows

    return fit_rows(replace(Program.of(schema, table), omissions=omissions), **settings)


def failures(problems: Sequence[Sequence[str]]) -> list[str]:
    """Sum up the problems of some refits in at most one sentence."""
    if bad := [own for own in problems if own]:
        return [f"{len(bad)} of {len(problems)} refits failed their checks. {bad[0][0]}"]
    return []


def warn_of(failed: Sequence[str], inaccurate: Sequence[str]) -> None:
    """Warn the caller's caller of refits that failed, and of scores that stayed inaccurate."""
    for problems, kind in ((failed, ConvergenceWarning), (inaccurate, AccuracyWarning)):
        for problem in problems:
            warnings.warn(problem, kind, stacklevel=4)
