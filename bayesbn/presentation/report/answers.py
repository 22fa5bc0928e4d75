"""The user's own effects and answers, for the head of a report."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesbn.errors import ModelError
from bayesbn.posterior.answer import Answer
from bayesbn.presentation.report.estimates import Axis, Estimate
from bayesbn.presentation.report.privacy import Privacy
from bayesbn.presentation.report.wording import value

type Effects = Answer | Sequence[Answer] | Mapping[str, Answer]

_MOST_LINES = 40
_SCALES = {"difference": 0.0, "ratio": 1.0, "odds_ratio": 1.0}
# The label that `effect` and `mediation` give, with any choices that were made by indexing.
_EFFECT = re.compile(
    r"(?P<kind>.*?)(?:difference in|odds ratio of|ratio of) (?P<measure>[EPQ][\d.]*)\((?P<of>.+?)\)"
    r", (?P<end>.+?) against (?P<start>.+?)(?P<rest>, (?:with|among|by) .+?)?"
    r"(?P<picked>(?:\[[^\[\]]*\])*)",
    re.IGNORECASE | re.DOTALL,
)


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
    draws, scale = answer.draws, answer.draws.attrs.get("combined")
    parts = _EFFECT.fullmatch(answer.label) if scale in _SCALES else None
    chance = answer.label.startswith("P(") and scale is None
    points = bool(parts and parts["measure"] == "P" and scale == "difference")
    effect = None
    if parts:
        effect = parts.groupdict("") | {"scale": scale}
        # Of two states, the second says it all.
        if draws.sizes.get("state") == 2 and _has_states(parts) and scale == "difference":
            effect["of"] += f"={draws.indexes['state'][1]}"
            draws = draws.isel(state=1)
        effect |= {"what": _measure(effect), "kind": effect["kind"].strip()}
    values = draws.to_numpy().reshape(-1, int(np.prod(draws.shape[2:]))).T
    axes = [draws.indexes[dim] for dim in draws.dims[2:]]
    lines = []
    for at, own in zip(np.ndindex(draws.shape[2:]), values[:_MOST_LINES], strict=False):
        label = ", ".join(value(axis[k]) for axis, k in zip(axes, at, strict=True))
        estimate = Estimate.of(own * (100 if chance or points else 1), ci_prob)
        gap = Estimate.of(own - _SCALES.get(str(scale), 0.0), ci_prob)
        lines.append({"label": label, "estimate": estimate, "verdict": gap.verdict()})
    origin = _SCALES.get(str(scale), 0.0 if scale == "-" else None)
    return {
        "label": answer.label,
        "effect": effect,
        "unit": "%" if chance else " percentage points" if points else "",
        "lines": lines,
        "count": len(values),
        "axis": Axis((line["estimate"] for line in lines), origin),
        "notes": [_plain(note) for note in answer.notes],
    }


def _has_states(parts: Mapping[str, str] | re.Match[str]) -> bool:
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
    for sign, words in ((" <= ", " is at most "), (" > ", " is above "), ("=", " is ")):
        if sign in target:
            return f"the chance that {target.replace(sign, words, 1)}"
    return target


def _plain(note: str) -> str:
    """Put the note with an effect's two averages into words."""
    if parts := re.fullmatch(r"(?P<measure>[EPQ][\d.]*)\((?P<of>.+?)\)( is .* under .*)", note):
        return f"T{_measure(parts.groupdict() | {'picked': 'state'})[1:]}{parts[3]}"
    return note
