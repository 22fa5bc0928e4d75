"""Numbers written with decimal commas, thousands separators or an accountant's minus."""

import re
from collections.abc import Iterable, Sequence

from bayesbn.data.sheet import Sheet
from bayesbn.errors import DataError
from bayesbn.spec.labels import Label, to_number


def _style(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands} '\u2019]\d{{3}})+"
    return re.compile(rf"[+\-\u2212]?({whole}|(?=[{decimal}]\d))([{decimal}]\d*)?([eE][+-]?\d+)?")


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}
_ANY_STYLE = re.compile("|".join(style.pattern for style in _STYLES.values()))
_SEPARATORS = re.compile(r"[, '\u2019]")
_DEBIT = re.compile(r"\((\d[\d., '\u2019]*)\)|(\d[\d., '\u2019]*)-")
_CODE_LIST = re.compile(r"\d\d?(,\d\d?)+")
# A column with more whole numbers than this is a measurement.
MOST_CODES = 20


def _marks(texts: Iterable[str]) -> list[str]:
    """List the decimal marks under which all of the texts are numbers."""
    texts = list(texts)
    return [mark for mark, style in _STYLES.items() if all(map(style.fullmatch, texts))]


def _mark_of_sheet(sheet: Sheet) -> set[str]:
    cells = {cell.strip() for cell in sheet.frame.head(1000).to_numpy().flat if type(cell) is str}
    return {marks[0] for cell in cells if len(marks := _marks([cell])) == 1}


def _doubtful_mark(example: str, name: str, sheet: Sheet) -> str:
    """Find the decimal mark of a column like 1,234 or 1.234, from the rest of its sheet."""
    written, semicolons = "," if "," in example else ".", sheet.delimiter == ";"
    if written == "." and sheet.delimiter not in (";", "\t"):
        return "."
    evidence = _mark_of_sheet(sheet)
    usual = written == ("," if semicolons else ".")
    if evidence == {written} or (usual and not evidence):
        return written
    if len(evidence) == 1 and not usual:
        note = f"Read {example!r} in {name!r} as thousands, as other columns' decimals imply."
        sheet.notes += [note] * (note not in sheet.notes)
        return evidence.pop()
    raise DataError(
        f"Column {name!r} holds numbers such as {example!r}, where the mark could separate either "
        "decimals or thousands. Save the file with commas between fields, decimal points and no "
        "thousands separators."
    )


def _with_minus(labels: Sequence[Label]) -> Sequence[Label]:
    """Spell ``(1.5)`` and ``1.5-`` as ``-1.5``, unless they could be codes, grades or notes."""
    texts = [label for label in labels if isinstance(label, str)]
    debits = {text: f"-{m[1] or m[2]}" for text in texts if (m := _DEBIT.fullmatch(text))}
    if not debits or any(str(label).startswith(("-", "\u2212")) for label in labels):
        return labels
    measured = len(labels) > MOST_CODES or not all(own[1:].isdecimal() for own in debits.values())
    return [debits.get(str(label), label) for label in labels] if measured else labels


def read_numbers(labels: Sequence[Label], name: str, sheet: Sheet) -> list[int | float | None]:
    """Give the number that each of a column's labels spells, or None for other text."""
    labels = _with_minus(labels)
    written = "".join(label for label in labels if isinstance(label, str))
    if sheet.delimiter not in (";", "\t") and not _SEPARATORS.search(written):
        return [to_number(label) for label in labels]
    texts = [text for text in labels if isinstance(text, str) and _ANY_STYLE.fullmatch(text)]
    marks = _marks(texts)
    doubtful = next((text for text in texts if "," in text or "." in text), None)
    if len(marks) == 2 and doubtful is not None:
        marks = [_doubtful_mark(doubtful, name, sheet)]
    if not marks:
        return [to_number(label) for label in labels]
    plain = str.maketrans({".": "", ",": "", " ": "", "'": "", "\u2019": "", marks[0]: "."})
    numeric = set(texts)
    return [to_number(str(x).translate(plain) if x in numeric else x) for x in labels]


def joined_codes(labels: Sequence[Label], decimal_commas: bool) -> str | None:
    """Find a cell such as ``1,3`` whose comma joins the column's codes, and marks no decimals.

    Where ``decimal_commas`` are to be expected, ``0,1`` and ``2,5`` are no sign of a list.
    """
    if len(labels) > MOST_CODES**2:
        return None
    lists = {text: text.split(",") for text in map(str, labels) if "," in text}
    alone = {text for text in map(str, labels) if text.isdecimal() and len(text) < 3}
    if not (lists and 0 < len(alone) <= MOST_CODES and all(map(_CODE_LIST.fullmatch, lists))):
        return None
    if any(len(set(codes)) < len(codes) for codes in lists.values()):
        return None
    joined = {code for codes in lists.values() for code in codes}
    halves = {text for text, codes in lists.items() if codes[1:] == ["5"]}
    usual = halves | {text for text in lists if text.startswith("0,")}
    known = {text for text, codes in lists.items() if alone.issuperset(codes)}
    if decimal_commas:
        known = set() if halves - known else known - usual
    # An answer may never be ticked alone, but then most are, or the lists are in order.
    ticked = bool(known) and 3 * len(joined & alone) >= 2 * len(joined)
    rising = (
        bool(lists.keys() - usual)
        and not any(code.startswith("0") for code in joined)
        and all(codes == sorted(codes, key=int) for codes in lists.values())
        and max(map(int, joined)) <= max(map(int, alone)) + 2
    )
    no_number = any(len(codes) > 2 or re.match(r"0\d", codes[0]) for codes in lists.values())
    return next(iter(lists)) if ticked or rising or no_number else None
