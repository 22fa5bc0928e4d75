"""A node's design matrix, to look at."""

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import all_codes
from bayesbn.data.encode import declared_schema, learn
from bayesbn.data.source import Data
from bayesbn.errors import LimitError, ModelError, require_choice
from bayesbn.model.coding import recode
from bayesbn.model.regression import Regression
from bayesbn.spec.network import Network


def design_matrix(
    network: Network, node: str, data: Data | None = None, *, coding: str = "treatment"
) -> pd.DataFrame:
    """Tabulate a node's design matrix, for each combination of its discrete parents' states.

    Parameters
    ----------
    network, node
        The model, and one of its nodes.
    data
        Rows from which to take kinds and states that the network does not declare.
    coding
        ``"treatment"`` gives the columns that the summary's coefficients multiply, and ``"sum"``
        the sum-to-zero columns on which the priors are stated.

    Returns
    -------
    pandas.DataFrame
        A column that involves continuous parents holds what their product is multiplied by.
    """
    require_choice("coding", coding, ("treatment", "sum"))
    plain = network.replace(group=None)
    schema = declared_schema(plain, None) if data is None else learn(plain, data)[0]
    if (timing := schema.network.timing(node)).lag:
        raise ModelError(
            f"{node!r} is an earlier value, with no regression. Name {timing.source!r}."
        )
    regression = Regression(schema, schema.node(node))
    design = regression.design
    if np.prod(design.sizes, dtype=float) * design.width > limits.CELLS:
        raise LimitError(f"The design matrix of {node!r} has over {limits.CELLS:,} entries.")
    matrix, labels = design.rows(all_codes(design.sizes)), design.labels
    if coding == "treatment":
        basis = recode(regression, np.eye(design.width)[None], inverse=True, units=False)[0]
        matrix = (matrix @ basis).round(12) + 0.0
    else:
        labels = design.contrast_labels
    parents = [schema.variables[parent] for parent in design.discrete]
    levels, names = [list(v.states) for v in parents], [v.name for v in parents]
    return pd.DataFrame(
        matrix, pd.MultiIndex.from_product(levels, names=names) if parents else None, labels
    )
