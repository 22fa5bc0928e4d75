"""The texts that programs write for a missing value."""

import re
from collections.abc import Collection

from bayesbn.spec.labels import Label

_WORDS = frozenset(
    [
        "",
        "?",
        ".",
        "NA",
        "na",
        "N/A",
        "N/a",
        "n/a",
        "n.a.",
        "N.A.",
        "<NA>",
        "NaN",
        "nan",
        "NaT",
        "\\N",
    ]
)
# Spreadsheets' errors, in any language: #DIV/0!, #NAME?, #¡VALOR!, #N/A, #NV, Err:502, ####.
_ERROR = re.compile(
    r"#[¡¿]?[^\W\d][\w/. ]+[!?]|#[^\W\d]/[^\W\d]|#(NV|SAKNAS|GETTING_DATA)|Err:\d{3}|#{3,}"
)


def is_marker(label: Label, states: Collection[Label] = ()) -> bool:
    """Tell whether a label means missing. One of the known ``states`` never does."""
    if not isinstance(label, str) or label in states:
        return False
    if label.lower() == "null":
        # In capitals it is a database's own, even beside a state of that name.
        return label == "NULL" or all(str(state).lower() != "null" for state in states)
    return label in _WORDS or _ERROR.fullmatch(label) is not None
