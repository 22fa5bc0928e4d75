"""Noticing a state that nobody meant: a placeholder, a typo or a copy of the header."""

import re
import unicodedata
from collections import Counter
from functools import cache
from typing import Any

from bayesbn.arrays import Array
from bayesbn.data.column import Column
from bayesbn.data.sheet import header_key
from bayesbn.errors import DataError

_KEYS = {
    key: (column + row / 2, row)
    for row, keys in enumerate(["qwertyuiop", "asdfghjkl", "zxcvbnm"])
    for column, key in enumerate(keys)
}
_BASES = re.compile(r"[ACGTU/]+")
_SIGNS = re.compile(r"[-+\u2212\u2013±/()]+")
# The words that tell one of a series from the next: stage II, group B, type 1, site_a.
_SERIAL = re.compile(r"\d+|(?<![^\W\d_])([ivx]+[abc]?|[^\W\d_])(?![^\W\d_])|[-+<>=]+$|^[-+<>=]+")
_SYMBOLS = re.compile(r"[+=<>`\xb4]+")
_NEGATIVE = re.compile(r"0|neg.*|nil|none|trace|absent")
_WORDS = re.compile(r"[^\W\d_]+")
# The rows that another state needs to make one rare: if seen once, and else for each time seen,
# where the dictionary knows it for a misspelling and where it does not.
_COMMON, _COMMON_PER_MISSPELLING, _COMMON_PER_REPEAT = 5, 10, 100


def refuse_odd_states(column: Column, repeats: Array) -> None:
    """Refuse a column, whose states are not declared, if one of them looks like a mistake."""
    counts, spelling = Counter[str](), dict[str, int]()
    for position, count in enumerate(column.counts(repeats)):
        key = str(column.labels[position]).casefold()
        counts[key] += int(count)
        spelling.setdefault(key, position)

    def refuse(key: str, why: str) -> DataError:
        label = column.labels[spelling[key]]
        return DataError(
            f"Column {column.name!r} holds {label!r} in {column.where(spelling[key])}, {why}. "
            "If it is a state, declare the column's states."
        )

    if mark := _placeholder(list(counts)):
        raise refuse(
            mark, f"a bare mark among its states. If it means unknown, say missing=[{mark!r}]"
        )
    rare = [key for key, count in counts.items() if count <= 3]
    # Where rare states abound, as among names or places, one more is no surprise.
    if len(rare) > max(6, len(counts) / 4) or max(counts.values(), default=0) < _COMMON:
        return
    short = all(len(key) <= 3 for key in counts)
    for key, n in counts.items():
        text = str(column.labels[spelling[key]])
        least = _COMMON if n == 1 else _COMMON_PER_MISSPELLING * n
        for other in (other for other, count in counts.items() if count >= least):
            meant = str(column.labels[spelling[other]])
            if not _is_slip(text, meant, short):
                continue
            scarce = n == 1 or (n <= 3 and counts[other] >= _COMMON_PER_REPEAT * n)
            if scarce or (_in_dictionary(other) and not _in_dictionary(key)):
                raise refuse(
                    key,
                    f"which looks like a typo of {meant!r} ({counts[other]:,} rows). Correct it",
                )
        if n <= 3 and key == header_key(column.name) and _repeats_header(column, spelling[key]):
            raise refuse(key, "which is a copy of the header. Remove that row")


def refuse_odd_groups(column: Column) -> None:
    """Refuse a bare mark as a group, and two that differ by a stop. Rare groups are ordinary."""
    positions = {str(label).casefold(): i for i, label in enumerate(column.labels)}
    stopped = (key for key in positions if key != key.rstrip(".,;:") in positions)
    if odd := _placeholder(list(positions)) or next(stopped, None):
        raise DataError(
            f"Group column {column.name!r} holds {column.labels[positions[odd]]!r} in "
            f"{column.where(positions[odd])}, which only punctuation makes a group of its own. "
            "Correct it, or give that group a name."
        )


def _repeats_header(column: Column, position: int) -> bool:
    row = column.sheet.frame.iloc[int((column.codes == position).argmax())]
    return sum(header_key(cell) == header_key(name) for name, cell in row.items()) > max(
        1, len(row) / 2
    )


def _placeholder(states: list[str]) -> str | None:
    """Find bare punctuation among states that are not."""
    marks = [
        state
        for state in states
        if state != "%"
        and all(unicodedata.category(c)[0] == "P" or c in " ~^|\u2212" for c in state)
    ]
    # Beside a plus, a minus is a test result; one star beside two is a rating.
    if any("+" in state and _SIGNS.fullmatch(state) for state in states):
        marks = [mark for mark in marks if not _SIGNS.fullmatch(mark)]
    if {"*", "**"} <= set(marks):
        marks = [mark for mark in marks if mark.strip("*")]
    # One symbol among words is a mark too, unless it is the plus of a test.
    symbols = [state for state in states if not any(map(str.isalnum, state))]
    if len(symbols) == 1 and _SYMBOLS.fullmatch(symbols[0]) and len(states) > 2:
        marks = [] if "+" in symbols[0] and any(map(_NEGATIVE.fullmatch, states)) else symbols
    return marks[0] if 0 < len(marks) < len(states) else None


@cache
def _english() -> Any:
    from spellchecker import SpellChecker

    return SpellChecker(language="en")


def _in_dictionary(text: str) -> bool:
    words = _WORDS.findall(text)
    return bool(words) and all(word in _english() for word in words)


def _is_slip(text: str, meant: str, short: bool) -> bool:
    """Tell whether one wrong, swapped, dropped or added key turns a word into ``text``.

    ``short`` says that all of the column's states are as short as codes are.
    """
    typed, word = text.casefold(), meant.casefold()
    start = _shared(typed, word)
    end = _shared(typed[start:][::-1], word[start:][::-1])
    wrong, right = typed[start : len(typed) - end], word[start : len(word) - end]
    swapped = len(wrong) == 2 and wrong == right[::-1]
    if not (swapped or max(len(wrong), len(right)) == 1) or re.search(r"\d", right):
        return False
    if word in ("yes", "no"):
        return swapped or _one_key(wrong, right, start, word)
    if len(word) < 3 or _BASES.fullmatch(meant) or _SERIAL.sub("", typed) == _SERIAL.sub("", word):
        return False
    # A capital that starts no word tells states apart: IgG and IgA.
    capital = meant[max(start, 1) : len(meant) - end].isupper() > meant.isupper()
    if capital and not re.match(r"\W\w[a-z]", meant[max(start - 1, 0) :]):
        return False
    code = len(word) == 3 and not meant[1:].islower()
    if code and ((short and not swapped) or not _in_dictionary(word)):
        return False
    if swapped or not _one_key(wrong, right, start, word):
        return swapped
    # Another word is another state: horse and house. A plural or a hyphen makes none.
    own = [part for part in _WORDS.findall(typed) if part not in _WORDS.findall(word)]
    if not (wrong + right).isalpha() or (wrong + right == "s" and not end) or len(own) != 1:
        return True
    # The dictionary has most pairs of letters, so those count only beside the likes of Mrs.
    if _in_dictionary(own[0]):
        return len(own[0]) < 3 and re.search("[aeiouy]", word) is not None
    # So may a letter more in front, in words that the dictionary lacks: typisch and atypisch.
    prefix = not start and not (wrong and right) and (len(word) < 5 or wrong + right == "a")
    return not prefix or _in_dictionary(word)


def _one_key(wrong: str, right: str, start: int, word: str) -> bool:
    if not (wrong and right):
        return not wrong.isdigit()
    # Short words, and first letters, differ by one letter all the time: cat and rat.
    alike = {wrong, right} <= set("aeiou") or {wrong, right} in ({"o", "0"}, {"l", "1"})
    return _neighbours(wrong, right) or (start > 0 and (alike or len(word) > 4))


def _shared(first: str, second: str) -> int:
    """Count the characters that two texts start with alike."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))


def _neighbours(first: str, second: str) -> bool:
    if first not in _KEYS or second not in _KEYS:
        return False
    return all(abs(a - b) <= 1 for a, b in zip(_KEYS[first], _KEYS[second], strict=True))
