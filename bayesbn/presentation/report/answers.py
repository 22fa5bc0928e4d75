"""The user's own effects and answers, for the head of a report."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from bayesbn.errors import ModelError
from bayesbn.posterior.answer import Answer
from bayesbn.presentation.report.estimates import Axis, Estimate
from bayesbn.presentation.report.privacy import Privacy
from bayesbn.presentation.report.wording import number, value

type Effects = Answer | Sequence[Answer] | Mapping[str, Answer]

_MOST_LINES = 40
_NO_EFFECT = {"difference": 0.0, "ratio": 1.0, "odds_ratio": 1.0}
# The label that `effect` and `mediation` give, with any choices that were made by indexing.
_EFFECT = re.compile(
    r"(?P<kind>.*?)(?:difference in|odds ratio of|ratio of) (?P<measure>[EPQ][\d.]*)\((?P<of>.+?)\)"
    r", (?P<end>.+?) against (?P<start>.+?)(?P<rest>, (?:with|among|by) .+?)?"
    r"(?P<picked>(?:\[[^\[\]]*\])*)",
    re.IGNORECASE | re.DOTALL,
)
_AVERAGES = re.compile(r"([EPQ]).* is (\S+) under .* and (\S+) under .*\.", re.DOTALL)


def headed(effects: Effects) -> list[tuple[str, Answer]]:
    """Read the ``effects`` argument, as pairs of any heading and an answer."""
    if isinstance(effects, Mapping):
        pairs = [(str(heading), answer) for heading, answer in effects.items()]
    elif isinstance(effects, list | tuple):
        pairs = [pair for own in effects for pair in headed(own)]
    else:
        pairs = [("", effects)]  # type: ignore[list-item]
    for _, answer in pairs:
        if not isinstance(answer, Answer):
            raise ModelError(
                "effects takes answers, as in effects=[fit.effect(outcome, treatment)], not a "
                f"{type(answer).__name__}."
            )
    return pairs


def answers(asked: list[tuple[str, Answer]], privacy: Privacy, ci_prob: float) -> dict[str, Any]:
    """Describe those of some answers that can be shared."""
    shown = []
    for heading, answer in asked:
        if (kept := privacy.answer(answer)) is not None:
            dropped = kept.draws.size < answer.draws.size
            shown.append(_describe(kept, ci_prob) | {"heading": heading, "dropped": dropped})
    causal = any(own["effect"] for own in shown)
    return {"shown": shown, "withheld": len(asked) - len(shown), "causal": causal}


def _describe(answer: Answer, ci_prob: float) -> dict[str, Any]:
    effect, draws = _as_effect(answer)
    scale = str(answer.draws.attrs.get("combined", ""))
    chance = answer.label.startswith("P(") and not scale
    points = bool(effect) and effect["measure"] == "P" and scale == "difference"
    values = draws.to_numpy().reshape(-1, int(np.prod(draws.shape[2:]))).T
    estimates = [
        Estimate.of(own * (100 if chance or points else 1), ci_prob) for own in values[:_MOST_LINES]
    ]
    labels = product(*(map(value, draws.indexes[dim]) for dim in draws.dims[2:]))
    notes, averages = list(answer.notes), ""
    if effect and notes and (pair := _AVERAGES.fullmatch(notes[0])):
        averages = _averages(pair, estimates[0] if scale == "difference" else None)
        del notes[0]
    origin = (_NO_EFFECT | {"-": 0.0}).get(scale)
    return {
        "label": answer.label,
        "effect": effect,
        "unit": "%" if chance else " percentage points" if points else "",
        "lines": [
            {"label": ", ".join(label), "estimate": estimate}
            for label, estimate in zip(labels, estimates, strict=False)
        ],
        "verdict": Estimate.of(values[0] - (origin or 0.0), ci_prob).verdict(),
        "axes": ", ".join(map(str, draws.dims[2:])).capitalize(),
        "count": len(values),
        "axis": Axis(estimates, origin),
        "averages": averages,
        "notes": notes,
    }


def _as_effect(answer: Answer) -> tuple[dict[str, str], xr.DataArray]:
    """Take an effect's label apart, and give the draws to show. Other answers have no parts."""
    draws, scale = answer.draws, answer.draws.attrs.get("combined")
    if scale not in _NO_EFFECT or not (match := _EFFECT.fullmatch(answer.label)):
        return {}, draws
    parts = match.groupdict("") | {"scale": str(scale), "kind": match["kind"].strip()}
    if _has_states(parts) and draws.sizes.get("state") == 2 and scale == "difference":
        # Of two states, the second says it all.
        parts["of"], draws = f"{parts['of']}={draws.indexes['state'][1]}", draws.isel(state=1)
    elif _has_states(parts) and "state" not in draws.dims and parts["picked"].count("[") == 1:
        parts |= {"of": f"{parts['of']}={parts['picked'][1:-1]}", "picked": ""}
    return parts | {"what": _measure(parts)} | _levels(parts), draws


def _has_states(parts: Mapping[str, str]) -> bool:
    return parts["measure"] == "P" and not re.search("[=>]", parts["of"])


def _measure(parts: Mapping[str, str]) -> str:
    """Put ``E(y)``, ``P(y=a)`` or ``Q0.5(y)`` into words."""
    measure, target = parts["measure"], parts["of"]
    if measure == "E":
        return f"the average {target}"
    if measure.startswith("Q"):
        name = "median" if measure == "Q0.5" else f"{measure[1:]} quantile".strip()
        return f"the {name} of {target}"
    if _has_states(parts):
        return f"the chance of {'that' if parts['picked'] else 'each'} state of {target}"
    for sign, words in ((" <= ", " being at most "), (" > ", " being above "), ("=", " being ")):
        if sign in target:
            return f"the chance of {target.replace(sign, words, 1)}"
    return target


def _levels(parts: Mapping[str, str]) -> dict[str, str]:
    """Split ``x=a`` and ``x=b`` into a treatment and its levels, if there is just the one."""
    (name, _, start), (other, _, end) = parts["start"].partition("="), parts["end"].partition("=")
    single = name == other and "=" not in start + end
    return {"treatment": name * single, "from": start, "to": end}


def _averages(pair: re.Match[str], difference: Estimate | None) -> str:
    """Write the two averages behind an effect, which its first note has to four digits."""
    chance = pair[1] == "P"
    found = [float(pair[at]) * (100 if chance else 1) for at in (3, 2)]
    digits = max(0, 2 - int(np.log10(max(map(abs, found)) or 1) // 1))
    digits = min(difference.digits, digits + 1) if difference else digits
    return ": " + " against ".join(number(own, digits) + "%" * chance for own in found)
