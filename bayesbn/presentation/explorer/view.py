"""All that the live view shows, as plain data. Its script only draws this, and reports clicks."""

import json
import warnings
from contextlib import suppress
from functools import lru_cache
from importlib import resources
from threading import Lock
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Variable
from bayesbn.errors import BayesBNError, ImpossibleEvidenceError, ModelError, require_count
from bayesbn.posterior.beliefs import Beliefs
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.evidence import Settings
from bayesbn.posterior.model import Model
from bayesbn.posterior.strength import arc_strengths
from bayesbn.posterior.summary import CI_PROB
from bayesbn.presentation.cards import Bar, Card, cards_of, plate_label
from bayesbn.presentation.diagram import Diagram, arc_head, arc_width, nesting_of
from bayesbn.presentation.explorer.state import State, Translator, as_code
from bayesbn.presentation.figures import text_width, wrapped
from bayesbn.progress import showing

# Lengths are in the pixels of explorer.css.
_INCH, _HEADING, _ROW, _NUMBER, _MOST_ROWS = 96, 26, 24, 96, 8.5
_NARROWEST, _WIDEST = 140, 250
_SCREEN = np.array([1100, 1500]) / _INCH


def asset(name: str) -> str:
    """Read one of the view's own files."""
    return resources.files(__package__).joinpath(name).read_text("utf-8")


class View:
    """A model's graph, and its beliefs under whatever a page asks.

    Attributes
    ----------
    scene
        What never changes: the nodes, their places, the arcs and the levels to choose from.
    shown, arguments
        The last answer, and the ``evidence``, ``do`` and ``group`` that it is for.
    """

    def __init__(
        self,
        model: Model,
        evidence: Settings = None,
        do: Settings = None,
        group: Any = None,
        draws: int = 500,
        ci_prob: float = CI_PROB,
    ) -> None:
        require_count("draws", draws)
        verdict, every = getattr(model, "verdict", None), model.joint.n_draws // draws
        self._cautions = [*model._notes, *([] if verdict is None or verdict.ok else [verdict.text])]
        self._model = model.thin(every) if isinstance(model, Draws) and every > 1 else model
        self._translator = Translator(model.schema, evidence, do, group)
        self._ci_prob, self._lock = ci_prob, Lock()
        self._beliefs = lru_cache(8)(self._believe)
        self._show(self._translator.first, None)
        self.scene = self._scene()

    def reply(self, request: Any) -> dict[str, Any]:
        """Answer a request for a ``state`` and any to compare it with, or say what is wrong."""
        try:
            with self._lock, showing(False):
                self._show(request["state"], request.get("before"))
                return self.shown
        except ImpossibleEvidenceError as error:
            return {"error": f"That cannot happen, so it was not applied. {error}"}
        except BayesBNError as error:
            return {"error": str(error)}
        except Exception as error:
            # The page must not wait for ever.
            return {"error": f"Something went wrong in bayesbn: {error!r}"}

    def _believe(self, state: str) -> tuple[Beliefs, list[str]]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            beliefs = Beliefs.of(self._model, **self._translator.arguments(json.loads(state)))
        return beliefs, list(dict.fromkeys(str(own.message) for own in caught))

    def _show(self, state: State, before: State | None) -> None:
        schema, arguments = self._model.schema, self._translator.arguments(state)
        beliefs, cautions = self._beliefs(json.dumps(state))
        earlier = [self._beliefs(json.dumps(before))[0]] if before and before != state else []
        cards = cards_of(schema, beliefs, self._ci_prob, *earlier)
        olds = cards_of(schema, earlier[0], self._ci_prob) if earlier else None
        columns = [None, *self._translator.labels]
        self.arguments = arguments
        self.shown: dict[str, Any] = {
            "state": state,
            "cards": [
                self._card(schema.variables[node], card, olds[node] if olds else None)
                for node, card in enumerate(cards)
            ],
            "plates": [plate_label(schema, column, arguments["group"]) for column in columns],
            "cautions": [
                *self._cautions,
                *cautions,
                *beliefs.cautions,
                *beliefs.refusals(self._model.network.names),
            ],
            "simulated": not all(own.exact for own in beliefs.nodes),
            "code": as_code(arguments),
        }

    def _card(self, variable: Variable, card: Card, old: Card | None) -> dict[str, Any]:
        olds: list[Bar | None] = [None] * len(card.bars)
        if old and len(old.bars) == len(card.bars) and not card.setting:
            for i, (bar, before) in enumerate(zip(card.bars, old.bars, strict=True)):
                # A smaller change could be the noise of simulation.
                least = 0 if card.exact and old.exact else (bar.high - bar.low) / 12
                olds[i] = before if abs(bar.mean - before.mean) >= least else None
        found: dict[str, Any] = {
            "bars": [
                self._bar(variable, card, *pair) for pair in zip(card.bars, olds, strict=True)
            ],
            "refusal": card.refusal,
        }
        if card.axis is not None and card.values is not None:
            found |= {"ends": card.axis.labels, "outline": _plain(card.axis.outline(card.values))}
            if old and old.values is not None:
                found["before"] = _plain(card.axis.outline(old.values))
        return found

    def _bar(self, variable: Variable, card: Card, bar: Bar, old: Bar | None) -> dict[str, Any]:
        words = f"{variable.name}{' = ' if variable.discrete else ', '}{bar.label}: {bar.text}"
        if bar.high - bar.low > 1e-9:
            ends = f"{card.write(bar.low)} to {card.write(bar.high)}"
            words += f" ({100 * self._ci_prob:g}% interval {ends})"
        change = card.change(bar.mean - old.mean) if old else ""
        places = [bar.mean, bar.low, bar.high, (old or bar).mean]
        return {
            "places": _plain(card.axis.share(places) if card.axis else np.array(places)),
            "text": bar.text,
            "change": change,
            "words": words + (f", from {old.text}" if old else "") * bool(change),
        }

    def _scene(self) -> dict[str, Any]:
        schema, labels = self._model.schema, self._translator.labels
        network, strengths = schema.declared.written, {}
        # Without its rows, a fit with given columns cannot simulate.
        with suppress(ModelError):
            strengths = arc_strengths(self._model)
        written = schema.variables[: len(schema.written)]
        sizes = np.array([_size(variable) for variable in written]) / _INCH
        diagram = Diagram.of(network, sizes, nesting_of(network, schema), _SCREEN)
        boxes = _INCH * np.hstack([diagram.centres - diagram.sizes / 2, diagram.sizes])
        earlier = {parent for node in schema.written for parent in schema.parents[node]}
        earlier |= set(map(int, self._translator.first["settings"]))
        order = [
            *(n for n in schema.order if n < len(written)),
            *sorted(earlier - {*schema.written}),
        ]
        return {
            "extent": _plain(_INCH * diagram.extent),
            "nodes": [
                {
                    "id": node,
                    "name": (variable := schema.variables[node]).name,
                    "states": list(map(str, variable.states)),
                    "latent": variable.latent,
                    "given": variable.given,
                    "parents": list(schema.network.parents[variable.name]),
                    "box": _plain(boxes[node]) if node < len(written) else None,
                }
                for node in order
            ],
            "arcs": [
                {
                    "child": schema.node(arc.child),
                    "curve": _plain(_INCH * arc.points[:-1]),
                    "width": (width := arc_width(strengths.get((arc.parent, arc.child)))),
                    "head": _plain(_INCH * arc_head(arc.points, width)),
                    "lag": arc.lag is not None,
                }
                for arc in diagram.arcs
            ],
            "plates": [
                {"label": [None, *labels].index(column), "corners": _plain(_INCH * corners)}
                for column, corners in diagram.plates
            ],
            "groups": [
                {
                    "column": column,
                    "labels": list(map(str, own)),
                    "outer": [
                        (list(labels).index(outer), levels.tolist())
                        for outer, levels in schema.grouping(column).outer.items()
                    ],
                }
                for column, own in labels.items()
            ],
            "draws": self._model.joint.n_draws,
            "percent": f"{100 * self._ci_prob:g}",
            "weighted": bool(strengths),
        }


def _size(variable: Variable) -> tuple[float, float]:
    def pixels(label: object, weight: str = "normal") -> float:
        return _INCH * text_width(wrapped(label, 40, 1), 8.5, weight)

    widths = [pixels(variable.name, "bold") + 20, *(pixels(own) + 96 for own in variable.states)]
    body = _ROW * min(len(variable.states), _MOST_ROWS) + 6 if variable.discrete else _NUMBER
    least = _NARROWEST if variable.discrete else _NARROWEST + 50
    return min(max(least, *widths), _WIDEST), _HEADING + body


def _plain(values: Array) -> Any:
    return np.round(values, 4).tolist()
