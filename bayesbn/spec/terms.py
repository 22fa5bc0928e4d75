"""Which terms a node's regression has."""

import math
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations

from bayesbn.errors import ModelError, suggestion

type Term = tuple[str, ...]

# The most columns that the default's interactions may bring a design to.
MOST_COLUMNS = 64


def parse_term(term: str | Term, node: str, parents: Term) -> Term:
    """Read ``"a:b"`` or a tuple as a term, with its parents in the graph's order."""
    if isinstance(term, str):
        term = (term,) if term in parents else tuple(part.strip() for part in term.split(":"))
    for name in term:
        if name not in parents:
            raise ModelError(
                f"A term of {node!r} names {name!r}, which is not one of its parents. "
                f"{suggestion(name, parents)}"
            )
    if len(set(term)) < len(term):
        raise ModelError(f"The term {':'.join(term)!r} of {node!r} names a parent twice.")
    return tuple(parent for parent in parents if parent in term)


def discrete_terms(parents: Term, sizes: Mapping[str, int]) -> Iterator[Term]:
    """Yield the main effects, and each whole order of interaction that the design has room for.

    ``sizes`` holds the number of states of each discrete parent.
    """
    yield from combinations(parents, 1)
    discrete = [parent for parent in parents if sizes.get(parent, 0) > 1]
    width = 1 + sum(sizes.get(parent, 2) - 1 for parent in parents)
    for order in range(2, len(discrete) + 1):
        for term in combinations(discrete, order):
            width += math.prod(sizes[parent] - 1 for parent in term)
            if width > MOST_COLUMNS:
                return
        yield from combinations(discrete, order)


def terms_up_to(parents: Term, order: int | str, continuous: Collection[str]) -> Iterator[Term]:
    """Yield the terms of an interaction order, lowest order first.

    ``"saturated"`` and ``"auto"`` give each combination of the discrete parents its own linear
    regression on the continuous ones, so they never multiply two continuous parents.
    """
    if isinstance(order, int):
        for size in range(1, min(order, len(parents)) + 1):
            yield from combinations(parents, size)
        return
    discrete = [parent for parent in parents if parent not in continuous]
    for size in range(1, len(discrete) + 2):
        if size == 1:
            yield from combinations(parents, 1)
            continue
        yield from combinations(discrete, size)
        for slope in (parent for parent in parents if parent in continuous):
            for rest in combinations(discrete, size - 1):
                yield tuple(parent for parent in parents if parent == slope or parent in rest)
