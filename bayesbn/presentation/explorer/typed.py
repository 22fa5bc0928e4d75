"""Reading a number or a range as people type it into a box."""

import re
from math import ceil, floor

from bayesbn.data.schema import Variable
from bayesbn.errors import ModelError
from bayesbn.spec.labels import to_number

_NUMBER = r"[-+\N{MINUS SIGN}]?(?:\d+(?:[.,]\d+)*|\.\d+)(?:[eE][-+]?\d+)?"
_LOW, _HIGH = rf"(?P<low>{_NUMBER})", rf"(?P<high>{_NUMBER})"
_RANGES = [
    rf"{_LOW}? *(?:\.\.\.?|…|to) *{_HIGH}?",
    rf"{_LOW} *[-\N{{EN DASH}}] *{_HIGH}",
    rf"(?:>=|≥|(?P<above>>)) *{_LOW}",
    rf"(?:<=|≤|(?P<below><)) *{_HIGH}",
    rf"{_LOW} *\+",
]


def read_typed(variable: Variable, text: str) -> float | tuple[float | None, float | None]:
    """Give a number, or the ends of a range with None for an open one."""
    if re.fullmatch(rf"{_NUMBER}\.?", text := text.strip()):
        return _number(text.rstrip("."))
    for parts in (match.groupdict() for form in _RANGES if (match := re.fullmatch(form, text))):
        low, high = (_number(own) if (own := parts.get(end)) else None for end in ("low", "high"))
        # A range holds its ends.
        if variable.family.counts and parts.get("above") and low is not None:
            low = floor(low) + 1
        if variable.family.counts and parts.get("below") and high is not None:
            high = ceil(high) - 1
        if (low, high) != (None, None):
            return low, high
    raise ModelError(
        f"{text!r} is not a value of {variable.name}. Type a number without its unit, such as 7.5, "
        "or a range, such as 5..10 or >5."
    )


def _number(text: str) -> float:
    if re.fullmatch(r"\D?[1-9]\d{0,2},\d{3}", text):
        whole, decimal = text.replace(",", ""), text.replace(",", ".")
        raise ModelError(f"{text} could mean {whole} or {decimal}. Type one of those.")
    grouped = re.fullmatch(r"\D?\d{1,3}(,\d{3})+\.\d+|\D?\d{1,3}(,\d{3}){2,}", text)
    if (number := to_number(text.replace(",", "" if grouped else "."))) is None:
        raise ModelError(f"{text!r} is not a number. Type it without separators, such as 1234.5.")
    return number
