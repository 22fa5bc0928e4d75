"""What a reader of an answer about one case could easily take wrongly."""

from collections.abc import Collection, Iterator

import numpy as np

from bayesbn.data.schema import Schema
from bayesbn.errors import listing
from bayesbn.inference.inquiry import Inquiry
from bayesbn.posterior.evidence import Evidence


def cautions(
    schema: Schema, known: Evidence, inquiry: Inquiry, columns: Collection[str]
) -> Iterator[str]:
    """Name far values, and given columns that ignore the case, which has levels of ``columns``."""
    for variable, value in zip(schema.variables, known.values, strict=True):
        if variable.reach and abs(value - variable.centre) > variable.reach * variable.scale:
            yield (
                f"{variable.name}={value:.12g} lies far outside the fitted values, so the answer "
                "rests on the form of the regressions."
            )
    lacking = np.flatnonzero(inquiry.lacking[0, : len(schema.variables)]).tolist()
    averaged = [node for node in lacking if not schema.variables[node].level]
    seen = schema.given & ~np.isnan(known.values)
    seen[[*known.cut, *schema.events.values()]] = False
    ignored = list(columns)
    if not set(averaged).isdisjoint(inquiry.targets):
        ignored += [schema.variables[node].name for node in np.flatnonzero(seen)]
    if averaged and ignored:
        names = listing(schema.variables[node].name for node in averaged)
        yield (
            f"What is given ({names}) is averaged over all the fitted rows, and not only over "
            f"those with this {' and '.join(ignored)}."
        )
