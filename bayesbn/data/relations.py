"""Reading a covariance or a map from its file, and matching the data's labels to its own."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import pandas as pd

from bayesbn.data.formats import read_file
from bayesbn.data.markers import is_marker
from bayesbn.data.numbers import read_numbers
from bayesbn.data.sheet import Sheet
from bayesbn.data.source import skip_blank_rows
from bayesbn.errors import BayesBNError, DataError, DataWarning, ModelError, listing
from bayesbn.spec.labels import Label, Lookup, to_label
from bayesbn.spec.relations import Neighbours, Relation

# First lines that could as well be a header as a pair of areas.
_HEADERS = {("a", "b"), ("i", "j"), ("x", "y"), ("0", "1")}
_MOST_COMPARED = 50
_AS_ISLAND = "For a true island, add it to the neighbours alone, with no other area beside it."


def load[R: Relation](relation: R, known: Sequence[Label] = ()) -> R:
    """Read a relation's file, if that is still to do. ``known`` are the data's labels."""
    if relation.values is not None or relation.path is None:
        return relation
    # A matrix's labels tell its header and its separator. Among pairs they tell nothing.
    sheet = read_file(relation.path, [] if isinstance(relation, Neighbours) else [*map(str, known)])
    skip_blank_rows(sheet)
    try:
        return replace(type(relation).of(_contents(relation, sheet, known)), path=relation.path)
    except BayesBNError as error:
        raise type(error)(f"{relation.path}: {error}") from None


def _contents(relation: Relation, sheet: Sheet, known: Sequence[Label]) -> object:
    frame = sheet.frame
    if relation.path and relation.path.suffix.lower() in (".parquet", ".pq"):
        return frame
    headers = [to_label(header) for header in frame.columns]
    if isinstance(relation, Neighbours):
        # pandas and R number the rows in a first column that has no header.
        numbered = len(headers) == 3 and headers[0] == "" and len(frame) != 2
        if numbered or len(headers) == 2:
            return _pairs(headers[-2:], frame.iloc[:, -2:], known)
    first = int(frame.shape[1] == len(frame) + 1)
    down = [to_label(cell) for cell in frame.iloc[:, :1].to_numpy().ravel()]
    if not first and len(headers) > 2 and set(headers[1:]) < set(down) - {""}:
        raise ModelError(f"The matrix has no column for {listing(set(down) - set(headers), 3)}.")
    codes, cells = pd.factorize(frame.iloc[:, first:].to_numpy().ravel(), use_na_sentinel=False)
    labels = [_truth(to_label(cell)) for cell in cells]
    numbers = pd.array(read_numbers(labels, str(headers[-1]), sheet), "Float64")
    matrix = numbers.to_numpy(float, na_value=float("nan"))[codes]
    table = pd.DataFrame(matrix.reshape(len(frame), len(headers) - first), columns=headers[first:])
    if first:
        table.insert(0, headers[0], frame.iloc[:, 0].to_numpy(), allow_duplicates=True)
    return table


def _truth(label: Label) -> Label:
    return {"true": 1, "false": 0}.get(str(label).casefold(), label)


def _pairs(headers: list[Label], frame: pd.DataFrame, known: Sequence[Label]) -> list[list[Label]]:
    """List a table's pairs, with its first line if that is one."""
    states = frozenset(known)
    pairs = [
        [label for cell in row if not (pd.isna(cell) or is_marker(label := to_label(cell), states))]
        for row in frame.to_numpy().tolist()
    ]
    areas = Lookup(list(dict.fromkeys([*known, *(area for pair in pairs for area in pair)])))
    if any(areas.exact(header) is not None for header in headers):
        if tuple(map(str, headers)) in _HEADERS:
            raise ModelError(
                f"The first line, {listing(headers)}, could be a header or a pair of areas. Start "
                "the file with the line from,to."
            )
        pairs.append(headers)
    return [pair for pair in pairs if pair]


def require_levels(column: str, lacking: Sequence[Label], relation: Relation) -> None:
    """Refuse the data's labels that a covariance matrix lacks."""
    if lacking:
        twin = _twin(lacking, relation.labels)
        raise DataError(
            f"The covariance matrix of {column!r} lacks the level{'s' * (len(lacking) > 1)} "
            f"{listing(lacking, 5)} of the data. "
            + (f"Is {twin[0]!r} its {twin[1]!r}? " if twin else "")
            + f"Its labels are {listing(relation.labels, 5)}. Correct the labels, or add a row and "
            "a column for each."
        )


def check_islands(
    column: str, islands: Sequence[Label], n_seen: int, relation: Relation, unused: Sequence[Label]
) -> None:
    """Refuse, of the data's ``n_seen`` areas, those off the map that look like mistakes.

    ``unused`` are the areas of the map that have no rows.
    """
    empty = set(unused)
    spelt = {_folded(label): label for label in relation.labels if label not in empty}
    for label in (x for x in unused if _folded(x) in spelt and any(map(str.isalpha, str(x)))):
        raise DataError(
            f"The neighbours of {column!r} have both {label!r}, with no rows, and "
            f"{spelt[_folded(label)]!r}. Spell them alike, or clearly apart."
        )
    if not islands:
        return
    if twin := _twin(islands, relation.labels) or _twin(islands, unused, within=True):
        raise DataError(
            f"Column {column!r} holds {twin[0]!r}, which the neighbours lack, but they have "
            f"{twin[1]!r}. Spell them alike if they are the same. {_AS_ISLAND}"
        )
    text = (
        f"The neighbours lack {len(islands):,} of the {n_seen:,} areas in {column!r} "
        f"({listing(islands, 5)})"
        + f", and have {listing(unused, 5)}, which the data lack"
        * bool(unused)
    )
    if 2 * len(islands) > n_seen or min(len(islands), len(unused)) > max(2, n_seen / 5):
        raise DataError(f"{text}. Use the same labels in both. {_AS_ISLAND}")
    if unused:
        warnings.warn(
            f"{text}. The first are taken as islands. Spell alike any that are the same. "
            + _AS_ISLAND,
            DataWarning,
            stacklevel=2,
        )


def _folded(label: Label) -> str:
    """Drop accents, letter case, leading zeros, and punctuation that parts no two numbers."""
    text = unicodedata.normalize("NFKD", str(label)).casefold()
    return "".join(
        re.sub(r"^0*(\d+)$", r"(\1)", part) for part in re.findall(r"\d+|[^\W\d_]", text)
    )


def _twin(
    labels: Sequence[Label], others: Sequence[Label], within: bool = False
) -> tuple[Label, Label] | None:
    """Find a label that is nearly one of the others or, if ``within``, holds one or is held."""
    # Labels with different numbers in them are different, however alike they look.
    by_number: dict[tuple[str, ...], dict[str, Label]] = {}
    for other in others:
        by_number.setdefault(tuple(re.findall(r"\d+", key := _folded(other))), {})[key] = other
    for label in labels[:_MOST_COMPARED]:
        alike = by_number.get(tuple(re.findall(r"\d+", key := _folded(label))), {})
        close = get_close_matches(key, alike, n=1, cutoff=0.75 if within else 0.88)
        if within and not close:
            long = (other for other in alike if min(len(key), len(other)) > 3 or "(" in key)
            close = [other for other in long if key in other or other in key]
        if close:
            return label, alike[close[0]]
    return None
