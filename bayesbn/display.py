"""How objects show themselves in a terminal and in a notebook."""

from html import escape

import pandas as pd


class Estimates(pd.DataFrame):
    """A table that prints all its columns, since pandas would leave out the interval's."""

    @property
    def _constructor(self) -> type["Estimates"]:
        return Estimates

    def __repr__(self) -> str:
        most = pd.get_option("display.max_rows")
        return self.to_string(float_format=_brief, max_rows=most, show_dimensions="truncate")


def _brief(number: float) -> str:
    return f"{number:.0f}" if 1e4 <= abs(number) + 0.5 < 1e12 else f"{number:.4g}"


def html_table(heading: str, table: pd.DataFrame, notes: str = "", most: int | None = None) -> str:
    """Render a heading, a table and notes, with the user's text kept as text."""
    with pd.option_context("display.max_colwidth", None):
        body = table.to_html(
            border=0, float_format=_brief, na_rep="", max_rows=most, justify="left"
        )
    remarks = "".join(f"<p>{escape(line)}</p>" for line in notes.splitlines())
    # Jupyter would typeset what stands between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{escape(heading)}</strong></p>{body}{remarks}</div>"
    )
