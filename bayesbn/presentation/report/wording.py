"""Numbers and lists as a report writes them."""

import math
from collections.abc import Iterable

_MINUS = "\N{MINUS SIGN}"


def number(amount: float, digits: int = 0, signed: bool = False) -> str:
    """Write a number with so many decimals."""
    if math.isnan(amount):
        return "n/a"
    sign = "+" if signed and round(amount, digits) > 0 else ""
    # Past this, a row of digits says less than a power of ten.
    form = ".2e" if abs(amount) >= 1e12 or digits > 8 else f",.{digits}f"
    return f"{amount:{sign}z{form}}".replace("-", _MINUS).replace("inf", "∞")


def value(label: object, digits: int = 12) -> str:
    """Write a state as it is, and a number without needless digits."""
    text = f"{label:.{digits}g}" if isinstance(label, float) else str(label)
    return text.replace("-", _MINUS) if isinstance(label, int | float) else text


def percent(share: float) -> str:
    """Write a probability that was chosen, such as 0.89."""
    return f"{100 * share:g}%"


def joined(items: Iterable[object], most: int = 12) -> str:
    """Join items as a sentence does, cutting a long list short."""
    words = list(map(str, items))
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
