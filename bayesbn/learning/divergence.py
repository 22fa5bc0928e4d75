"""How far a model's distribution is from a known one."""

from typing import NamedTuple

import numpy as np

from bayesbn.data.encode import encode
from bayesbn.errors import ModelError, listing, require_count
from bayesbn.families.support import SUPPORTS
from bayesbn.inference.rows import log_predictive
from bayesbn.learning.structure import LearnedStructure
from bayesbn.posterior.model import Model
from bayesbn.seeds import Seed


class Divergence(NamedTuple):
    """A Kullback-Leibler divergence in nats a row, and its Monte Carlo standard error."""

    value: float
    se: float


def kl_divergence(
    truth: Model, model: Model | LearnedStructure, *, n: int = 10_000, random_seed: Seed = None
) -> Divergence:
    """Estimate the mean of log P_truth(row | group) - log P_model(row | group) over true rows.

    Parameters
    ----------
    truth
        Known parameters, from `known` or `read_network`. Its groups occur by their shares.
    model
        A fit, whose posterior predictive distribution is used; other known parameters; or the
        result of `learn_structure`, at its posterior mode. It must have the same observed nodes.
    n
        The number of rows to simulate.
    random_seed
        Makes the result repeat.

    Returns
    -------
    Divergence
        Its ``value`` is infinite if the model rules out a simulated row.
    """
    require_count("n", n, least=2)
    other = model.estimate if isinstance(model, LearnedStructure) else model
    if not isinstance(truth, Model) or truth.joint.n_draws != 1:
        raise ModelError("truth must have known parameters, as from known() or read_network().")
    if not isinstance(other, Model):
        raise ModelError(f"model must be a fit or known parameters, not a {type(model).__name__}.")
    first, second = (
        {(v.name, v.discrete, v.family.counts) for v in one.schema.variables if not v.latent}
        for one in (truth, other)
    )
    if differing := sorted({name for name, *_ in first ^ second}):
        raise ModelError(
            "The two networks must have the same observed nodes, each discrete in both, a count "
            f"in both or continuous in both. They differ in {listing(differing)}."
        )
    rows = truth.simulate(n, random_seed=random_seed)
    numeric = (v for v in other.schema.variables if not v.discrete)
    if not all(SUPPORTS[v.family.support].holds(rows[v.name].to_numpy()).all() for v in numeric):
        return Divergence(np.inf, 0.0)
    own, theirs = (
        log_predictive(
            one.schema, one.joint, encode(one.schema, rows, any(one.joint.structure.grouped))
        )
        for one in (truth, other)
    )
    if np.isneginf(theirs).any():
        return Divergence(np.inf, 0.0)
    return Divergence(float((own - theirs).mean()), float((own - theirs).std(ddof=1) / np.sqrt(n)))
