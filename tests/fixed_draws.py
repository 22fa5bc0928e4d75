"""Models whose draws all have the same parameters, so that only the new levels differ."""

import numpy as np

import bayesbn as bbn


def fixed(network, data, values=None, draws=4000, seed=0):
    """Repeat one draw from the prior, with some variables set to values in the user's units."""
    model = bbn.prior(network, data, draws=1, random_seed=seed)
    labelled = model.idata["prior"].to_dataset()
    for name, value in (values or {}).items():
        labelled[name] = labelled[name].copy(data=value + np.zeros(labelled[name].shape))
    found = model._with_draws(labelled.isel(draw=[0] * draws).assign_coords(draw=np.arange(draws)))
    found.covariates = model.covariates
    return found


def flat(answer):
    return answer.draws.to_numpy().reshape(-1, *answer.draws.shape[2:])


def value(model, name):
    return model.idata["prior"][name].to_numpy()[0, 0]
