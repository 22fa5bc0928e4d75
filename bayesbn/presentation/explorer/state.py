"""What the user has set in the live view, and the arguments of `query` that it stands for.

A state is plain data that names nodes, states and levels by position, so that any label survives:
``{"settings": {"3": {"how": "do", "value": 1}}, "groups": [None]}``. A value is a state's position,
a likelihood for each state, or a number or range as it was typed. A group is a level's position,
``"new"``, or None for the mix.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError
from bayesbn.posterior.evidence import Settings, read_evidence
from bayesbn.posterior.groups import NEW_GROUP, by_column, read_group
from bayesbn.presentation.explorer.typed import read_typed
from bayesbn.spec.labels import Label, to_number

type State = dict[str, Any]


class Translator:
    """Turns states into arguments, starting from some arguments.

    Attributes
    ----------
    first
        The state that those stand for.
    labels
        The levels to choose from in each grouping column.
    """

    def __init__(self, schema: Schema, evidence: Settings, do: Settings, group: Any) -> None:
        self._schema, known = schema, read_evidence(schema, evidence, do)
        settings: dict[int, Any] = {node: own.tolist() for node, own in known.soft.items()}
        for node in np.flatnonzero(~np.isnan(known.values)).tolist():
            value = known.values[node]
            settings[node] = int(value) if schema.sizes[node] else f"{value:.15g}"
        for node in known.bounds:
            assert evidence is not None
            ends = (to_number(str(end)) for end in evidence[schema.variables[node].name])
            settings[node] = "..".join(
                "" if end is None or not np.isfinite(end) else f"{end:.15g}" for end in ends
            )
        (place, unfitted), named = read_group(schema, group), by_column(schema, group)
        self.labels: dict[str, list[Label]] = {
            own.column: [*own.labels, *unfitted.get(own.column, ())] for own in schema.groupings
        }
        self.first: State = {
            "settings": {
                str(node): {"how": "do" if node in known.cut else "seen", "value": value}
                for node, value in settings.items()
            },
            "groups": [place.levels.get(c, "new") if c in named else None for c in self.labels],
        }

    def arguments(self, state: State) -> dict[str, Any]:
        """Give the ``evidence``, ``do`` and ``group`` of a state."""
        found: dict[str, Any] = {"seen": {}, "do": {}}
        try:
            for node, setting in state["settings"].items():
                variable = self._schema.variables[int(node)]
                found[setting["how"]][variable.name] = self._value(int(node), setting["value"])
            group = {
                column: NEW_GROUP if level == "new" else labels[level]
                for (column, labels), level in zip(
                    self.labels.items(), state["groups"], strict=True
                )
                if level is not None
            }
        except ModelError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError("This page does not belong to this network. Reload it.") from error
        for name in (
            name for name, value in found["do"].items() if isinstance(value, tuple | dict)
        ):
            raise ModelError(f"Do sets {name!r} to one value. To allow several, choose Observe.")
        chosen = next(iter(group.values()), None) if len(self.labels) == 1 else group or None
        return {"evidence": found["seen"], "do": found["do"], "group": chosen}

    def _value(self, node: int, value: Any) -> Any:
        variable = self._schema.variables[node]
        if isinstance(value, list):
            return dict(zip(variable.states, value, strict=True))
        return variable.states[value] if variable.discrete else read_typed(variable, value)


def as_code(arguments: Mapping[str, Any]) -> str:
    """Write the call that draws the same beliefs."""

    def written(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{k!r}: {written(own)}" for k, own in value.items()) + "}"
        return "bbn.NEW_GROUP" if value is NEW_GROUP else repr(value)

    given = (f", {key}={written(own)}" for key, own in arguments.items() if own not in (None, {}))
    return f"bbn.plot_graph(fit{''.join(given)})"
