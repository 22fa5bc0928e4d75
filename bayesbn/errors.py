"""The errors and warnings that a user can cause."""

from collections.abc import Iterable
from difflib import get_close_matches
from unicodedata import normalize


class BayesBNError(ValueError):
    """Base of every error that the user can cause."""


class ModelError(BayesBNError):
    """A network, a setting or an argument makes no sense."""


class DataError(BayesBNError):
    """The data do not match the network."""


class FileError(BayesBNError):
    """A file cannot be read or written."""


class LimitError(BayesBNError):
    """The work asked for is past a stated limit."""


class ImpossibleEvidenceError(BayesBNError):
    """The evidence has probability zero."""


class ConvergenceWarning(UserWarning):
    """The sampler's draws cannot be trusted."""


class AccuracyWarning(UserWarning):
    """An approximation is less accurate than it aims to be."""


class DataWarning(UserWarning):
    """The data may not have been read as they were meant."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Quote items for a message, cutting a long list short."""
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def suggestion(name: object, choices: Iterable[object]) -> str:
    """Name the nearest match among the choices, or list them."""
    choices = list(choices)
    for choice in map(str, choices):
        if choice != str(name) and normalize("NFC", choice) == normalize("NFC", str(name)):
            return (
                f"It looks like {choice!r}, but its accents are encoded otherwise. Copy that one."
            )
    folded = {str(choice).casefold(): choice for choice in choices}
    close = get_close_matches(str(name).casefold(), folded, n=1)
    if close:
        return f"Did you mean {folded[close[0]]!r}?"
    return f"The choices are {listing(choices)}." if choices else "There are none."


def require_choice(setting: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse a value that is not among a setting's choices."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        valid = listing(choice for choice in choices if choice is not None)
        raise ModelError(f"{setting} cannot be {value!r}. The choices are {valid}.")


def require_keys(given: Iterable[object], known: Iterable[str], complaint: str) -> None:
    """Refuse a key that is not known, in a message that begins with a complaint."""
    known = list(known)
    for key in (key for key in given if key not in known):
        raise ModelError(f"{complaint} {key!r}. {suggestion(key, known)}")


def require_count(setting: str, value: object, least: int = 1) -> None:
    """Refuse a value that is not a whole number of at least ``least``."""
    index = getattr(value, "__index__", None)
    if isinstance(value, bool) or index is None or index() < least:
        raise ModelError(f"{setting} must be a whole number of at least {least}, not {value!r}.")
