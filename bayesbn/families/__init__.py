"""The families of node distributions, and the one place that tells them apart."""

from bayesbn.arrays import Array
from bayesbn.families import gaussian, nominal, ordinal
from bayesbn.families.base import Family
from bayesbn.jit import inner

FAMILIES: dict[str, Family] = {
    family.name: family for family in (nominal.Nominal(), ordinal.Ordinal(), gaussian.Gaussian())
}
_NOMINAL, _ORDINAL = nominal.Nominal.code, ordinal.Ordinal.code

# Rows of scratch space that a family may use beyond one for each state.
SPARE_ROWS = 2


@inner
def forward(code: int, eta: Array, aux: Array, value: Array, cells: Array, kept: Array) -> None:
    """Compute the cells of a family, and keep what its gradient needs."""
    if code == _NOMINAL:
        nominal.forward(eta, cells, kept)
    elif code == _ORDINAL:
        ordinal.forward(eta, aux, cells, kept)
    else:
        gaussian.forward(eta, aux[0], value, cells, kept)


@inner
def backward(code: int, counts: Array, aux: Array, kept: Array, d_eta: Array, d_aux: Array) -> None:
    """Set the gradient in a family's predictors, and add that in its auxiliaries."""
    if code == _NOMINAL:
        nominal.backward(counts, kept, d_eta)
    elif code == _ORDINAL:
        ordinal.backward(counts, aux, kept, d_eta, d_aux)
    else:
        gaussian.backward(counts, aux[0], kept, d_eta, d_aux)
