"""Binding a family to a column, once it is known to be a distribution."""

from functools import cache
from typing import Any

import numpy as np

from bayesbn.errors import ModelError
from bayesbn.families.family import BUILT_IN, Family
from bayesbn.families.numeric import Numeric
from bayesbn.families.response import FiniteFamily, Response
from bayesbn.families.standard import Standard

_COUNTS, _POINTS, _LEEWAY = 100_000, 20_001, 0.02


def response_of(family: Family | None, n_states: int, *column: Any) -> Response:
    """Give a family's distribution for a column with some states, or else what `Numeric` takes.

    With no family, it is that of a continuous latent node.
    """
    if family is None:
        return Standard()
    if isinstance(family, FiniteFamily):
        return family.response(family, n_states)
    if family.base.name not in BUILT_IN:
        _check(family.base)
    return Numeric(family, *column)


@cache
def _check(family: Family) -> None:
    """Refuse what does not sum to one over its support, or what a change of units would alter."""
    response, eta = Numeric(family, 0.5, 0.25), np.array([0.2])
    priors = (response.aux_prior(n, family.parameters[n].prior) for n in response.aux_names)
    aux = np.array([prior.typical for prior in priors])
    if family.counts:
        values, log_widths = (np.arange(_COUNTS) - response.centre) / response.scale, np.zeros(1)
    else:
        line, step = np.linspace(-1, 1, _POINTS, retstep=True)
        reach = 4 if response.support.bounded else 20
        values, log_widths = response.from_line(np.sinh(reach * line))
        log_widths += np.log(np.cosh(reach * line) * reach * step)
    total = np.exp(response.log_prob(eta, aux, values) + log_widths).sum()
    if not abs(total - 1) < _LEEWAY:
        raise ModelError(
            f"The family {family.name!r} has a total probability of {total:.3g} over the "
            f"{response.support.words}. Check its support, and that its log-density has every "
            "constant."
        )
    if not (family.located or family.unit_power or family.support in ("counts", "unit")):
        raise ModelError(
            f"The family {family.name!r} would depend on the column's units. Its first parameter "
            "must be a mean, a scale or a rate under the log link, or the mean of the logarithm. "
            "Each other one that is in those units, and no other, needs Parameter(scale=True)."
        )
    if family.located:
        values, density = np.array([-1.3, 0.4, 2.1]), family.function("log_density")
        moved = density(5 + 3 * values, **Numeric(family, 5, 3).parameters(eta, aux)) + np.log(3)
        if not np.allclose(response.log_prob(eta, aux, values), moved):
            raise ModelError(
                f"The family {family.name!r} would depend on the column's units. Its first "
                "parameter must shift it, and each one that is in those units, as a standard "
                "deviation is, needs Parameter(scale=True)."
            )
