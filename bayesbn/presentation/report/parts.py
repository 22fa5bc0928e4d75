"""The forms in which a report's parts reach its template."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from bayesbn.errors import BayesBNError
from bayesbn.spec.network import Network

# Text stays text, for the reader's fonts to draw, and the same input gives the same file.
_SVG: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "bayesbn", "savefig.bbox": None}


@dataclass(frozen=True)
class Attempt:
    """A part of the report, or the reason why there is none."""

    value: Any = None
    refusal: str = ""

    @classmethod
    def of(cls, make: Callable[[], Any]) -> "Attempt":
        """Try to make a part."""
        try:
            return cls(make())
        except BayesBNError as error:
            return cls(refusal=str(error))

    def then(self, make: Callable[[Any], Any]) -> "Attempt":
        """Try to make another part from this one."""
        return self if self.refusal else self.of(lambda: make(self.value))


def image(figure: Figure) -> dict[str, Any]:
    """Turn a figure into an image's source, which no label can break out of, and its width."""
    svg = io.BytesIO()
    with matplotlib.rc_context(_SVG):
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return {"source": source, "width": round(96 * figure.get_figwidth())}


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """List a table's rows, each with its index as ``key``."""
    rows = table.to_dict("records")
    return [{"key": key, **row} for key, row in zip(table.index, rows, strict=True)]


def count_arcs(network: Network) -> int:
    """Count the arcs that have coefficients, unlike that of an exposure."""
    return sum(not network.role(parent) for parent, _ in network.arcs)
