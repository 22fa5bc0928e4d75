"""The settings of one grouping column."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from bayesbn.errors import ModelError, require_choice, suggestion

RANDOM = ("all", "intercept", "slopes", "correlated")
TIMES = ("ar1", "random_walk")


@dataclass(frozen=True, kw_only=True)
class Group:
    """Settings for one grouping column. Its levels are independent unless it says otherwise.

    Parameters
    ----------
    covariance
        How the levels are related: a labelled square DataFrame, or the path of one.
    neighbours
        The pairs of levels that are neighbours.
    independent
        With neighbours, whether each level also has an effect of its own (BYM2). False gives
        the pure intrinsic CAR.
    time
        ``"ar1"`` or ``"random_walk"``, for levels that are times.
    random
        What varies by this column. By default the network's setting or, if the levels are not
        independent, the intercept.
    within
        The column that this one is nested in, as ``"school/pupil"`` says.
    """

    covariance: Any = None
    neighbours: Any = None
    independent: bool = True
    time: str | None = None
    random: str | None = None
    within: str | None = None

    def __post_init__(self) -> None:
        require_choice("time", self.time, (None, *TIMES))
        require_choice("random", self.random, (None, *RANDOM))

    @property
    def structured(self) -> bool:
        """Whether the effects of its levels depend on each other."""
        return not (self.covariance is None and self.neighbours is None and self.time is None)

    @classmethod
    def of(cls, value: object) -> "Group":
        """Accept a ``Group`` or a mapping with its keys."""
        if isinstance(value, Group):
            return value
        if not isinstance(value, Mapping):
            raise ModelError(f"A grouping column's settings must be a Group, not {value!r}.")
        known = [item.name for item in fields(cls)]
        for key in value.keys() - known:
            raise ModelError(f"A group has no setting {key!r}. {suggestion(key, known)}")
        return cls(**value)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings that are not defaults."""
        own = ((item, getattr(self, item.name)) for item in fields(self))
        return {item.name: value for item, value in own if value is not item.default}


def read_groups(group: object) -> dict[str, Group]:
    """Read a network's ``group`` argument."""
    if group is None:
        return {}
    if isinstance(group, Mapping):
        return {column: Group.of(own) for column, own in group.items()}
    names = list(group) if isinstance(group, Iterable) and not isinstance(group, str) else [group]
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"group must be the name of a column, not {group!r}.")
    return {str(name): Group() for name in names}


def groups_to_plain(groups: Mapping[str, Group]) -> Any:
    """Invert `read_groups`."""
    plain = {column: own.to_dict() for column, own in groups.items()}
    if any(plain.values()):
        return plain
    return next(iter(plain)) if len(plain) == 1 else list(plain)
