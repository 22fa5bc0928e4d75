"""The distribution of a continuous latent node: normal around its predictor, with an sd of 1."""

from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.families.builtin.gaussian import GAUSSIAN
from bayesbn.families.kernels import D_AUX
from bayesbn.families.numeric import Numeric
from bayesbn.families.response import Tensor


class Standard(Numeric):
    """A Gaussian response with no auxiliary parameter, since nothing could tell its scale."""

    standard = True

    def __init__(self) -> None:
        super().__init__(GAUSSIAN)
        self.aux_names, self.aux_kinds, self.n_kept, self.scaled = (), {}, D_AUX, False

    def _parameters(self, eta: Tensor, aux: Any, scale: Any, xp: Any = np) -> dict[str, Tensor]:
        return {"mu": eta, "sigma": 1.0}

    def show_aux(self, aux: Array, intercept: Array) -> Array:
        """Show none."""
        return aux

    def read_aux(self, shown: Array) -> Array:
        """Read none."""
        return shown
