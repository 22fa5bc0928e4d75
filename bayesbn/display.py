"""How objects show themselves in a notebook."""

from html import escape

import pandas as pd


def html_table(heading: str, table: pd.DataFrame, notes: str = "", most: int | None = None) -> str:
    """Render a heading, a table and notes, with the user's text kept as text."""
    with pd.option_context("display.max_colwidth", None):
        body = table.to_html(
            border=0, float_format="{:.4g}".format, na_rep="", max_rows=most, justify="left"
        )
    remarks = "".join(f"<p>{escape(line)}</p>" for line in notes.splitlines())
    # Jupyter would typeset what stands between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{escape(heading)}</strong></p>{body}{remarks}</div>"
    )
