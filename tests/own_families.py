"""Families as a user would write them, outside the package: one for each support."""

import bayesbn as bbn

SHAPE = bbn.Parameter("log", bbn.LogNormal(1.5, 0.3))

LAPLACE = bbn.Family(
    "laplace",
    support="real",
    parameters={
        "mu": bbn.Parameter("identity"),
        "b": bbn.Parameter("log", bbn.LogNormal(-0.5, 0.5), scale=True),
    },
    distribution="Laplace",
)


def _gamma(mean, shape):
    import pymc as pm

    return pm.Gamma.dist(shape, shape / mean)


GAMMA = bbn.Family(
    "own gamma",
    support="positive",
    parameters={"mean": bbn.Parameter("log"), "shape": SHAPE},
    distribution=_gamma,
)
BETA = bbn.Family(
    "own beta",
    support="unit",
    parameters={"mu": bbn.Parameter("logit"), "nu": bbn.Parameter("log", bbn.Gamma(20, 1))},
    distribution="Beta",
)
INFLATED = bbn.Family(
    "own inflated",
    support="counts",
    parameters={"mu": bbn.Parameter("log"), "psi": bbn.Parameter("logit", bbn.Normal(1, 1))},
    distribution="ZeroInflatedPoisson",
)

BUILT_IN = (
    "lognormal",
    "gamma",
    "weibull",
    "beta",
    "negative_binomial",
    "binomial",
    "beta_binomial",
)
EVERY_NUMERIC = ("gaussian", "student_t", "poisson", LAPLACE, GAMMA, BETA, INFLATED)
