"""Which cells are missing, in all and by group."""

from typing import Any

import numpy as np
import pandas as pd

from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.fitting.fit import Fit
from bayesbn.presentation.report.privacy import Privacy

_MOST_GROUPS = 300


def missingness(fit: Fit, privacy: Privacy) -> dict[str, Any]:
    """Count the missing cells of each observed column, in all and by the coarsest groups."""
    schema, table = fit.schema, fit.tallied.take(fit.tallied.passed)
    observed = [node for node in schema.written if not schema.variables[node].latent]
    gaps = pd.DataFrame(np.isnan(table.values[:, observed]) * table.tally[:, None])
    # The labels of sequences are IDs.
    columns = (own for own in schema.groupings if own.column != fit.network.sequence)
    coarsest = min(columns, key=lambda own: (len(own), own.column), default=None)
    groups = []
    if coarsest is not None:
        level = schema.levels(table.group, coarsest.column)
        small = privacy.small(fit, coarsest.column)
        shown = np.argsort(np.where(small, 0, -np.array(coarsest.sizes)), kind="stable")
        small[shown[_MOST_GROUPS:]] = True
        others = "Small groups together" if len(shown) <= _MOST_GROUPS else "All other groups"
        labels = [*coarsest.labels, others]
        groups = [
            (labels[code], int(table.tally[part.index].sum()), part.sum().tolist())
            for code, part in gaps.groupby(np.where(small[level], len(coarsest), level))
            if table.tally[part.index].sum() >= FEW_ROWS
        ]
    names, missing = [schema.variables[node].name for node in observed], gaps.sum().tolist()
    return {
        "n_rows": table.n_rows,
        "n_incomplete": int(gaps.max(axis=1).sum()),
        "n_skipped": len(fit.tallied) - len(table),
        "group": coarsest and coarsest.column,
        "columns": names,
        "missing": missing,
        "incomplete": [at for at in np.argsort(np.negative(missing), kind="stable") if missing[at]],
        "complete": [name for name, count in zip(names, missing, strict=True) if not count],
        "censored": [
            (schema.variables[node].name, int(table.tally @ (table.values[:, event] == 0)))
            for node, event in schema.events.items()
            if node in schema.written
        ],
        "groupings": [(own.column, len(own)) for own in schema.groupings],
        "groups": groups,
    }
