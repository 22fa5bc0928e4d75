"""Whether a run's draws can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn.arrays import Array
from bayesbn.display import filled
from bayesbn.engine.mixing import STATISTICS
from bayesbn.errors import listing
from bayesbn.model.labelled import GROUP_EFFECTS, Part, parts
from bayesbn.model.regression import Regression

MOST_R_HAT, LEAST_ESS = 1.01, 400
_MOST_BY_CHANCE = 1.03


@dataclass(frozen=True, eq=False)
class Verdict:
    """The convergence checks of a fit.

    Attributes
    ----------
    by_node
        Each node's largest R-hat, and its smallest bulk and tail effective sample sizes.
    divergences
        The number of divergent transitions after tuning.
    problems
        What is wrong, at which nodes, and what to do next. Empty for a sound fit.
    ambiguous
        Whether some node is observed too seldom to tell its states apart.
    modes
        The number of separate modes of the latent nodes that share the draws. With unpooled
        groups, it is the most in any group.
    unsettled
        Whether those modes could not all be found and weighed.
    mixed
        Whether the R-hats and the effective sample sizes passed.
    """

    by_node: pd.DataFrame
    divergences: int
    problems: tuple[str, ...]
    ambiguous: bool
    modes: int = 1
    unsettled: bool = False
    mixed: bool = True

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    @property
    def r_hat(self) -> float:
        """The largest R-hat."""
        return float(self.by_node["r_hat"].max())

    @property
    def ess(self) -> float:
        """The smallest effective sample size, bulk or tail."""
        return float(self.by_node[["ess_bulk", "ess_tail"]].min(axis=None))

    def __bool__(self) -> bool:
        return self.ok

    @property
    def text(self) -> str:
        """What is printed, on one line."""
        return " ".join(self._paragraphs())

    def __repr__(self) -> str:
        return filled(*self._paragraphs())

    def _paragraphs(self) -> list[str]:
        if self.problems:
            return ["This fit is not reliable.", *self.problems]
        shared = (
            f"The latent states fit the data in {self.modes} ways, which share the draws by their "
            "probability."
        )
        return [
            f"Converged: no divergences, R-hat at most {self.r_hat:.3f}, "
            f"effective sample size at least {self.ess:,.0f}.",
            *[shared] * (self.modes > 1),
        ]


def judge(
    nodes: Sequence[Regression], posterior: xr.Dataset, diagnostics: xr.Dataset, diverging: Array
) -> Verdict:
    """Sum up the diagnostics by node, and put what is wrong into words."""
    rows, displaced, unmixed, count = {}, {}, [], int(diverging.sum())
    for node in (node for node in nodes if not node.tied):
        if names := [part.name for part in parts(node).values()]:
            values = np.hstack([diagnostics[name].to_numpy().reshape(3, -1) for name in names])
            rows[node.name] = [values[0].min(), values[1].min(), values[2].max()]
            if not all(_agree(part, diagnostics) for part in parts(node).values()):
                unmixed.append(node.name)
            if count:
                displaced[node.name] = max(_displacement(posterior[n], diverging) for n in names)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=STATISTICS).rename_axis("node")

    notes = diagnostics.attrs
    problems = [notes[name] for name in ("labelling", "unsettled", "sign") if name in notes]
    if count and "added" in notes:
        problems.append(
            f"{count:,} of {diverging.size:,} transitions diverged. The cause may lie in the "
            f"network or in what was added to it ({notes['added']}). Raise target_accept towards "
            "0.99, and look with ArviZ's plot_pair for the parameters where the divergences gather."
        )
    elif count:
        suspects = sorted(displaced, key=lambda name: -displaced[name])
        close = 0.8 * displaced[suspects[0]]
        suspects = [name for name in suspects[:3] if not displaced[name] < close]
        problems.append(
            f"{count:,} of {diverging.size:,} transitions diverged, most likely because of "
            f"{listing(suspects)}. Raise target_accept towards 0.99, or give those nodes tighter "
            "priors or fewer terms."
        )
    if unmixed:
        problems.append(
            f"R-hat reaches {table['r_hat'].max():.3f} (above {MOST_R_HAT}) at {listing(unmixed)}, "
            "so the chains disagree. Take more draws; if that does not help, the data cannot "
            "tell some parameters apart, and those nodes need simplifying."
        )
    least = table[["ess_bulk", "ess_tail"]].min(axis=1)
    if len(thin := table.index[~(least >= LEAST_ESS)]):
        problems.append(
            f"The effective sample size is only {least.min():,.0f} (under {LEAST_ESS}) at "
            f"{listing(thin)}. Take more draws."
        )
    latent = "labelling" in notes, int(notes.get("modes", 1)), "unsettled" in notes
    return Verdict(table, count, tuple(problems), *latent, mixed=not (unmixed or len(thin)))


def _agree(part: Part, diagnostics: xr.Dataset) -> bool:
    """Check a variable's R-hats. Among thousands of effects, a few pass the limit by chance."""
    r_hats = diagnostics[part.name].to_numpy()[2]
    spare = r_hats.size // 100 if part.kind in GROUP_EFFECTS else 0
    return bool((r_hats <= _MOST_BY_CHANCE).all() and (r_hats > MOST_R_HAT).sum() <= spare)


def _displacement(variable: xr.DataArray, diverging: Array) -> float:
    """Measure how far the divergent draws lie from the rest, in standard deviations."""
    values = variable.to_numpy().reshape(diverging.size, -1)
    shift = values[diverging.ravel()].mean(axis=0) - values.mean(axis=0)
    return float(np.max(np.abs(shift) / np.maximum(values.std(axis=0), 1e-300)))
