"""The user's own effects and answers, for the head of a report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from bayesbn.errors import ModelError
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.arc_effects import shown_states
from bayesbn.posterior.meaning import Effect
from bayesbn.presentation.report.estimates import Axis, Estimate
from bayesbn.presentation.report.privacy import Privacy
from bayesbn.presentation.report.wording import number, value

type Effects = Answer | Sequence[Effects] | Mapping[str, Effects]

_MOST_LINES = 40
_NO_EFFECT = {"difference": 0.0, "-": 0.0, "ratio": 1.0, "odds_ratio": 1.0, "/": 1.0}
_BEING = {"state": "being", "above": "being above", "at_most": "being at most"}


def headed(effects: Effects, *headings: str) -> Iterator[tuple[str, Answer]]:
    """Read the ``effects`` argument, as pairs of any heading and an answer."""
    if isinstance(effects, Mapping):
        for heading, own in effects.items():
            yield from headed(own, *headings, str(heading))
    elif isinstance(effects, list | tuple):
        for own in effects:
            yield from headed(own, *headings)
    elif isinstance(effects, Answer):
        # The keys of a mediation say no more than their sentences.
        part = effects.effect and effects.effect.part
        yield ": ".join(own for own in headings if own != part), effects
    else:
        raise ModelError(
            "effects takes answers, as in effects=[fit.effect(outcome, treatment)], not a "
            f"{type(effects).__name__}."
        )


def answers(asked: list[tuple[str, Answer]], privacy: Privacy, ci_prob: float) -> dict[str, Any]:
    """Describe those of some answers that can be shared."""
    shown = []
    for heading, whole in asked:
        if (kept := privacy.answer(answer := _of_one_state(whole))) is not None:
            dropped = kept.draws.size < answer.draws.size
            notes = privacy.notes(answer)
            shown.append(
                _describe(kept, ci_prob) | {"heading": heading, "dropped": dropped, "notes": notes}
            )
    causal = any(own["effect"] for own in shown)
    return {"shown": shown, "withheld": len(asked) - len(shown), "causal": causal}


def _of_one_state(answer: Answer) -> Answer:
    """Of the differences in two states, one says it all."""
    effect = answer.effect
    if effect and (effect.measure, effect.scale, effect.point) == ("state", "difference", None):
        (_, state), *others = shown_states(answer.draws.indexes["state"].tolist())
        return answer if others else answer[state]
    return answer


def _describe(answer: Answer, ci_prob: float) -> dict[str, Any]:
    effect, draws = answer.effect, answer.draws
    points = effect and effect.measure in _BEING and effect.scale == "difference"
    unit = "%" if answer.is_chance else " percentage points" if points else ""
    values = draws.to_numpy().reshape(-1, int(np.prod(draws.shape[2:]))).T
    estimates = [Estimate.of(own * (100 if unit else 1), ci_prob) for own in values[:_MOST_LINES]]
    labels = product(*(map(value, draws.indexes[dim]) for dim in draws.dims[2:]))
    origin, single = _NO_EFFECT.get(draws.attrs.get("combined", "")), draws.ndim == 2
    return {
        "label": answer.label,
        "effect": effect,
        "words": effect and _words(effect),
        "single": single,
        "unit": unit,
        "lines": [
            {"label": ", ".join(label), "estimate": estimate}
            for label, estimate in zip(labels, estimates, strict=False)
        ],
        "verdict": Estimate.of(values[0] - (origin or 0.0), ci_prob).verdict(),
        "exact": not (values - (origin or 0.0)).any(),
        "axes": ", ".join(map(str, draws.dims[2:])).capitalize(),
        "count": len(values),
        "axis": Axis(estimates, origin),
        "averages": _averages(effect, estimates[0]) if effect and single else "",
    }


def _words(effect: Effect) -> dict[str, str]:
    """Say what is measured, between which levels, and in whom."""

    def written(values: Sequence[Any]) -> list[str]:
        return list(map(_level, values, effect.start, effect.ends[0]))

    def level(values: Sequence[Any]) -> str:
        return " and ".join(map("{}={}".format, effect.treatments, written(values)))

    end, *others = effect.ends
    whom = f", by {effect.by}" * bool(effect.by)
    if effect.subgroup is not None:
        whom = f", where {effect.by} is {value(effect.subgroup)}"
    return {
        "what": _measure(effect),
        "from": written(effect.start)[0],
        "to": written(end)[0],
        "start": level(effect.start),
        "end": f"each level of {' and '.join(effect.treatments)}" if others else level(end),
        "whom": effect.conditions + whom,
    }


def _level(own: Any, start: Any, end: Any) -> str:
    """Write a level. A number keeps three digits of the change, since a quartile has many."""
    if all(isinstance(level, float) for level in (own, start, end)) and start != end:
        own = round(own, max(2 - math.floor(math.log10(abs(end - start))), 0))
    return value(own)


def _measure(effect: Effect) -> str:
    outcome, point = effect.outcome, effect.point
    if effect.measure == "mean":
        return f"the average {outcome}"
    if effect.measure == "quantile":
        name = {None: "each quantile", 0.5: "the median"}.get(point, f"the {value(point)} quantile")
        return f"{name} of {outcome}"
    if point is None and effect.measure == "state":
        return f"the chance of each state of {outcome}"
    which = "each value" if point is None else value(point)
    return f"the chance of {outcome} {_BEING[effect.measure]} {which}"


def _averages(effect: Effect, estimate: Estimate) -> str:
    """Write the two averages behind an effect."""
    chance = effect.measure in _BEING
    found = effect.averages[::-1] * (100 if chance else 1)
    digits = max(0, 2 - int(np.log10(np.abs(found).max() or 1) // 1))
    if effect.scale == "difference" and estimate.sd:
        digits = estimate.digits
    pair = " against ".join(number(own, digits) + "%" * chance for own in found)
    return f"{'a chance of ' * (chance and effect.scale == 'odds_ratio')}{pair}"
