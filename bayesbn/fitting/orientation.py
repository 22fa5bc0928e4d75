"""Holding a run's draws to positive first loadings, and saying where that settles little."""

from collections.abc import Sequence

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.latent.mixture import Sample
from bayesbn.engine.mixing import diagnose
from bayesbn.errors import ModelError, listing
from bayesbn.model.labelled import from_dataset, to_dataset
from bayesbn.model.parameters import Parameters, shared
from bayesbn.model.regression import Regression
from bayesbn.model.signs import Reflection, loading_columns, orient, reflections

# A loading whose size is so many sds from zero has two modes if this share has the other sign.
_CLEAR, _SHARE = 4.0, 0.025


def oriented(nodes: Sequence[Regression], sample: Sample, cores: int) -> Sample:
    """Give a sample in which every continuous latent node has its stated sign."""
    if not (found := reflections(nodes)):
        return sample
    posterior, statistics, diagnostics = sample
    draws, chains = shared(nodes, lambda n: from_dataset(n, posterior)), posterior.sizes["chain"]
    if any(own.is_backwards(draws).any() for own in found):
        allowed = orient(nodes, draws).reshape(chains, -1)
        if not allowed.any(axis=1).all():
            names = listing(own.latent.name for own in found if own.is_backwards(draws).any())
            raise ModelError(
                f"The first child of {names} has a positive loading, but the priors of the other "
                "coefficients put it below zero. Write first a child that rises with the node."
            )
        picks = _stretched(allowed)
        draws = [own.draws(picks) for own in draws]
        statistics = {k: v.ravel()[picks].reshape(v.shape) for k, v in statistics.items()}
        posterior = to_dataset(nodes, draws, chains)
        diagnostics = diagnose(posterior, cores).assign_attrs(diagnostics.attrs)
    if notes := [note for own in found if (note := _doubt(own, draws))]:
        diagnostics = diagnostics.assign_attrs(sign=" ".join(notes))
    return posterior, statistics, diagnostics


def _stretched(allowed: Array) -> Array:
    """Fill each chain with its allowed draws, in order, so that repeats count as such."""
    n = allowed.shape[1]
    own = (np.flatnonzero(chain) + n * index for index, chain in enumerate(allowed))
    return np.concatenate([kept[np.arange(n) * len(kept) // n] for kept in own])


def _doubt(own: Reflection, draws: Sequence[Parameters]) -> str:
    """Say so if the first child's loading is too near zero to fix the others' signs."""
    for child, column in loading_columns(own.nodes, own.turned):
        loadings = own.loadings(draws, child, column)
        size, share = np.abs(loadings), (loadings > 0).mean(axis=1)
        clear = size.mean(axis=1) > _CLEAR * size.std(axis=1)
        if (clear & (np.minimum(share, 1 - share) > _SHARE)).any():
            return (
                f"The sign of {own.latent.name!r} is in doubt, since its first child, "
                f"{own.anchor.name!r}, may have no loading. Its scores and other loadings are then "
                f"averages over both signs. Write a child such as {child.name!r} first."
            )
    return ""
