"""Reading the columns that say how a node was observed: its trials and its events."""

from collections.abc import Sequence

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.column import Column
from bayesbn.data.sheet import Sheet
from bayesbn.errors import DataError
from bayesbn.spec.labels import Label
from bayesbn.spec.network import Network

_WORDS = {"no": 0, "yes": 1, "false": 0, "true": 1, "censored": 0, "event": 1}


def event_code(label: Label, number: float | None) -> float | None:
    """Give 1 for a cell that says that an event was seen, 0 for censored, and None for neither."""
    code = _WORDS.get(str(label).strip().lower(), number)
    return code if code in (0, 1) else None


def read_events(column: Column) -> Array:
    """Give 1 for each row whose event was seen, 0 if it is censored, and NaN if it is empty."""
    found = []
    for position, (label, number) in enumerate(zip(column.labels, column.numbers, strict=True)):
        found.append(event_code(label, number))
        if found[-1] is None:
            raise DataError(
                f"Event column {column.name!r} holds {label!r} in {column.where(position)}. It "
                "takes 1, true or yes where the event was seen, and 0, false or no where the time "
                "is censored. Recode it; R's 1 and 2 become 0 and 1."
            )
    return np.array([*found, np.nan], float)[column.codes]


def check_sides(network: Network, sheet: Sheet, values: Array, present: Sequence[str]) -> None:
    """Refuse a count above its trials, and a time that is not known to be seen or censored."""
    by_name = dict(zip(network.names, values.T, strict=True))
    for name, node in network.nodes.items():
        own = by_name[name]
        if node.trials is not None:
            trials = by_name[node.trials] if isinstance(node.trials, str) else node.trials
            if len(rows := np.flatnonzero(own > trials)):
                where = sheet.name_rows(rows[:1].tolist())
                raise DataError(
                    f"Column {name!r} holds {own[rows[0]]:g} in {where}, "
                    f"which is more than its trials ({node.trials!r}). Correct it, or choose a "
                    "family that holds it: 'poisson', 'negative_binomial'."
                )
        if node.event in present and len(
            rows := np.flatnonzero(~np.isnan(own) & np.isnan(by_name[str(node.event)]))
        ):
            raise DataError(
                f"Event column {node.event!r} is empty in {sheet.name_rows(rows.tolist())}, where "
                f"{name!r} has a time. Write 0 if that is the last time known to be without "
                "the event, or else empty the time too."
            )
