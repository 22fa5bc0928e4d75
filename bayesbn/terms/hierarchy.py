"""Group effects: the hierarchy of Scutari, Marquis and Azzimonti (2022).

In group ``g``, the leading coefficients of each predictor are the population's plus

    effects[g] = sd * (factor @ z[g]),    z[g] ~ Normal(0, I).

Each term has one ``sd``, and ``factor`` is the Cholesky factor of the correlations. Arrays of
effects and of scores are shaped (group, predictor, column, draw).
"""

from functools import cached_property

import numpy as np

from bayesbn.arrays import Array
from bayesbn.priors import LKJ
from bayesbn.terms import correlation
from bayesbn.terms.design import Design

# The highest order of term that varies by group, for each setting of ``random``.
_HIGHEST = {None: -1, "intercept": 0, "slopes": 1, "correlated": 1}


class Hierarchy:
    """The leading terms of a design again, with a deviation for each partially pooled group.

    Attributes
    ----------
    terms, width
        Those terms, and the number of their columns. Without partial pooling there are none.
    term_of, first
        For each column, its term, and the first column of that term.
    """

    def __init__(self, design: Design, random: str | None, prior: LKJ) -> None:
        self.terms = [
            term for term in design.terms if term.order <= _HIGHEST[random] and not term.bends
        ]
        self.width, self._eta = int(design.offsets[len(self.terms)]), prior.eta
        self.term_of = design.term_of[: self.width]
        self.first = design.offsets[self.term_of]
        self.correlated = random == "correlated" and len(self.terms) > 1

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The (column, earlier term's column) pairs that have a partial correlation."""
        rows = range(self.width) if self.correlated else ()
        return [(row, column) for row in rows for column in range(self.first[row])]

    @cached_property
    def shapes(self) -> Array:
        """The ``c`` for which each partial correlation is Beta(c, c), stretched to (-1, 1).

        These give the LKJ prior, held to zero correlation between the contrasts of one term.
        """
        freedom = 2 * self._eta + self.width - 1
        return np.array([(freedom - (i - self.first[i]) - j - 1) / 2 for i, j in self.pairs])

    def draw_factor(self, n: int, rng: np.random.Generator) -> Array:
        """Draw (column, column, draw) factors from their prior."""
        partial = 2 * rng.beta(self.shapes, self.shapes, (n, len(self.pairs))) - 1
        blank = np.zeros(n * self.width**2)
        flat = correlation.factors(partial.ravel(), np.tile(self.first, n), blank, False)
        return flat.reshape(n, self.width, self.width).transpose(1, 2, 0)

    def log_correlation(self, factor: Array) -> Array | float:
        """Give the log-prior of the correlations, up to a constant."""
        return 2 * (self._eta - 1) * np.log(np.diagonal(factor)).sum(axis=-1)

    def effects(self, z: Array, sd: Array, factor: Array) -> Array:
        """Turn scores into effects, given the (term, draw) sds."""
        if self.correlated:
            z = np.einsum("ijd,gkjd->gkid", factor, z)
        return z * sd[self.term_of]

    def scores(self, effects: Array, sd: Array, factor: Array) -> Array:
        """Invert `effects`."""
        z = effects / sd[self.term_of]
        if self.correlated:
            z = np.einsum("dij,gkjd->gkid", np.linalg.inv(np.moveaxis(factor, -1, 0)), z)
        return z

    def loadings(self, x: Array, sd: Array, factor: Array) -> Array:
        """Give a predictor's slopes in the scores, for (any, column, draw) rows of the design."""
        slopes = x * sd[self.term_of]
        return np.einsum("ijd,gid->gjd", factor, slopes) if self.correlated else slopes
