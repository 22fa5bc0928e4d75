"""MkDocs hooks for the Markdown that GitHub shows rightly and MkDocs would not."""

import html
import re

from latex2mathml.converter import convert

_CELL = re.compile("<td.*?</td>", re.DOTALL)
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_page_content(page_html: str, **_: object) -> str:
    """Typeset formulas as MathML, which needs no script, and unescape bars in tables' code."""
    page_html = _CELL.sub(lambda cell: cell[0].replace(r"\|", "|"), page_html)
    return _FORMULA.sub(_typeset, page_html)


def _typeset(formula: re.Match[str]) -> str:
    tag, latex = formula[1], html.unescape(formula[2])
    mathml = convert(latex, display="block" if tag == "div" else "inline")
    # The converter takes \sim for a letter, which gets no space around it.
    mathml = re.sub(r"<m[io]>(~|&#x0007E;)</m[io]>", "<mo>&#x223C;</mo>", mathml)
    return f'<{tag} class="arithmatex">{mathml}</{tag}>'
