"""Labels of states and groups: their types, their order, and when two mean the same."""

import datetime
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

import numpy as np

from bayesbn.arrays import Array
from bayesbn.errors import ModelError

type Label = str | int | float | bool

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# Soft hyphens, zero-width spaces, and direction and byte-order marks. The two joiners shape the
# letters of scripts from Arabic on, and emoji, so between those they stay.
_INVISIBLE = re.compile(
    r"[\0\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]"
    r"(?!(?<=[^\0-\u05ff\u200b-\u200f][\u200c\u200d])[^\0-\u05ff\u200b-\u200f])"
)
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


def visible(text: str) -> str:
    """Drop the characters that show nothing."""
    return text.replace("\0", "") if text.isascii() else _INVISIBLE.sub("", text)


def tidy(text: str) -> str:
    """Drop the differences between texts that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", visible(text)).split())


def narrow(text: str) -> str:
    """Turn the full-width letters and digits of East Asian keyboards into the ordinary ones."""
    return text if text.isascii() else text.translate(_NARROW)


def safe_name(name: str) -> str:
    """Escape the one character that NetCDF refuses in a name."""
    return name.replace("%", "%25").replace("/", "%2F")


def to_label(value: object) -> Label:
    """Turn a value into a plain label. Whole floats become integers, since a gap made them.

    A duration becomes its number of days.
    """
    if isinstance(value, str):
        return tidy(str(value))
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        value = value / np.timedelta64(1, "D")
    if isinstance(value, np.float32 | np.float16):
        value = float(str(value))
    if isinstance(value, float):
        return _whole_if_exact(float(value))
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    return to_label(float(value) if isinstance(value, Real) else str(value))


def number_labels(numbers: Array) -> list[Label]:
    """Do what `to_label` does, for a whole array of 64-bit numbers."""
    labels, whole = numbers.astype(object), (numbers == np.rint(numbers)) & (abs(numbers) < 2**53)
    if numbers.dtype.kind == "f":
        labels[whole] = numbers[whole].astype(np.int64)
    return labels.tolist()


def to_number(label: Label) -> int | float | None:
    """Give the number that a label spells, if it spells one."""
    if isinstance(label, bool):
        return None
    if not isinstance(label, str):
        return label
    text = narrow(label).replace("\N{MINUS SIGN}", "-")
    if len(text) > 400 or not _NUMBER.fullmatch(text):
        return None
    if text.lstrip("+-").isdigit() and len(text) < 30:
        return int(text)
    return _whole_if_exact(float(text))


def _whole_if_exact(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def loose(label: Label) -> object:
    """Give a key that is shared by spellings such as ``1``, ``"1.0"`` or ``"No"``, ``"no"``."""
    number = to_number(label)
    return narrow(str(label)).casefold() if number is None else number


def in_order(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Sort labels: numbers as numbers, then text."""

    def key(label: Label) -> tuple[bool, float, str, str]:
        number = to_number(label)
        return number is None, number or 0, str(label).casefold(), str(label)

    return tuple(sorted(labels, key=key))


def declared_states(node: str, states: object) -> tuple[Label, ...]:
    """Check a list of states as the user gave it."""
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise ModelError(f"The states of {node!r} must be a list, in order, not {states!r}.")
    labels: dict[str, Label] = {}
    for state in states:
        label = to_label(state)
        if state is None or label == "" or (isinstance(label, float) and not math.isfinite(label)):
            raise ModelError(f"{state!r} cannot be a state of {node!r}: it marks a missing value.")
        if str(label) in labels or label in labels.values():
            raise ModelError(f"The states of {node!r} list {label!r} twice.")
        labels[str(label)] = label
    if not labels:
        raise ModelError(f"The list of states of {node!r} is empty.")
    return tuple(labels.values())


class Lookup:
    """Finds a label among known ones: by its exact spelling, else by the one that it resembles."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self._exact = {str(label): code for code, label in enumerate(labels)}
        self._loose: dict[object, list[int]] = defaultdict(list)
        for code, label in enumerate(labels):
            self._loose[loose(to_label(label))].append(code)
            if isinstance(label, bool):
                self._loose[int(label)].append(code)

    def exact(self, value: object) -> int | None:
        """Give the position of the label that is spelt just as ``value`` is."""
        return self._exact.get(str(to_label(value)))

    def find(self, value: object) -> int | None:
        """Give the position of the label that ``value`` means."""
        if (code := self.exact(value)) is not None:
            return code
        label = to_label(value)
        codes = self._loose.get(loose(label))
        if codes is None and isinstance(label, bool):
            codes = self._loose.get(int(label))
        return codes[0] if codes is not None and len(codes) == 1 else None
