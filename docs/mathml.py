"""A MkDocs hook that typesets formulas as MathML, so that the site loads no script for them."""

import html
import re

from latex2mathml.converter import convert

_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_page_content(page_html: str, **_: object) -> str:
    """Replace each formula that the Markdown extension marked."""

    def typeset(formula: re.Match[str]) -> str:
        tag, latex = formula[1], html.unescape(formula[2])
        mathml = convert(latex, display="block" if tag == "div" else "inline")
        return f'<{tag} class="arithmatex">{mathml}</{tag}>'

    return _FORMULA.sub(typeset, page_html)
