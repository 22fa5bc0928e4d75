"""The effects of one grouping column: the hierarchy of Scutari, Marquis and Azzimonti (2022).

In level ``g``, some coefficients of each predictor are the population's plus

    effects[g] = sd * (factor @ z[g]),    z[g] ~ Normal(0, I),

and the intercept's effect has ``between @ levels[g]`` besides (Mundlak 1978). Each term has one
``sd``, ``factor`` is the Cholesky factor of the correlations, and a `Structure` may make the ``z``
of different levels covary. The logs of the auxiliary parameters can have such effects too. Arrays
of effects and of scores are shaped (level, predictor, column, draw).
"""

from functools import cached_property

import numpy as np

from bayesbn.arrays import Array, starts
from bayesbn.data.schema import Schema
from bayesbn.families.response import Response, contrasts
from bayesbn.priors import Beta, Positive
from bayesbn.spec.priors import Priors
from bayesbn.terms import correlation
from bayesbn.terms.design import Design
from bayesbn.terms.product import Product
from bayesbn.terms.structures import structure_of

# The highest order of term that varies by group, for each setting of ``random``.
_HIGHEST = {"intercept": 0, "slopes": 1, "correlated": 1, "all": np.inf}
# Levels whose means of a parent differ by less, in its scales, were balanced by design.
_BALANCED = 1e-9


class Hierarchy:
    """Some terms of a design again, with a deviation for each level of a grouping column.

    Attributes
    ----------
    terms, columns, width
        Those terms, their columns in the design, and the number of those.
    term_of, first
        For each of those columns, its position among the terms, and that term's first column.
    aux_names, aux_of
        The kinds of auxiliary parameter that vary, and the kind of each of the leading auxiliaries.
    sd_priors
        The priors of the sds: one for each term, then one for each kind of auxiliary.
    between, levels, between_sd
        The main effects of the parents that have a between-group term, each level's (level, column)
        centred mean of those, and the sd of each column's prior.
    centres
        By parent, the standardised mean at which those are centred.
    """

    def __init__(
        self,
        schema: Schema,
        column: str,
        design: Design,
        response: Response,
        random: str,
        priors: Priors,
    ) -> None:
        self.column, self.random, self.grouping = column, random, schema.grouping(column)
        self.structure = structure_of(schema.network.groups[column], self.grouping)
        self.n_levels, self._eta, full = len(self.grouping), priors.correlation.eta, random == "all"
        # Within a level, the effect of such a parent could not be told from the intercept's.
        steady = set(map(schema.node, self.grouping.constant)) if full else set()
        constant = {parent for parent, own in design.matched.items() if own <= steady}
        chosen = [
            index
            for index, term in enumerate(design.terms)
            if term.order <= _HIGHEST[random] and not (term.bends or constant & set(term.parents))
        ]
        self.terms = [design.terms[index] for index in chosen]
        self.columns = np.flatnonzero(np.isin(design.term_of, chosen))
        self.width, widths = len(self.columns), np.array([term.width for term in self.terms])
        self.term_of = np.repeat(np.arange(len(chosen)), widths)
        self.first = starts(widths)[self.term_of]
        self.correlated = random == "correlated" and len(self.terms) > 1

        varying = [name for name in response.aux_names if full and name != "spread"]
        self.aux_names = tuple(dict.fromkeys(varying))
        self.aux_of, self.n_aux = (
            np.array(list(map(self.aux_names.index, varying)), int),
            len(varying),
        )
        others = [priors.deviation_sd if full else priors.group_sd]
        self.sd_priors: list[Positive] = [priors.group_sd]
        self.sd_priors += others * (len(self.terms) - 1 + len(self.aux_names))
        self.shape_prior: Beta | None = priors.given().get(self.structure.shape_name or "")

        parents = {p for term in design.terms for p in term.parents} if full else set()
        if full and any(term.table is not None for term in design.terms):
            parents.update(design.discrete)
        # Where tied nodes read different columns, no one mean stands for a level.
        parents = {parent for parent in parents if len(design.matched[parent]) == 1}
        found = {p: self.centred_means(schema, p) for p in sorted(parents - constant)}
        self.centres = {p: centre for p, (_, centre) in found.items() if len(centre)}
        means = {p: own for p, (own, _) in found.items()}
        means = {p: own for p, own in means.items() if np.abs(own).max(initial=0) > _BALANCED}
        self.between = [Product(schema, (parent,)) for parent in means]
        self.levels = np.hstack(
            [np.zeros((self.n_levels, 0)), *(m[: self.n_levels] for m in means.values())]
        )
        # Two equally common states lie two standard deviations apart.
        multiples = [2 if term.sizes else 1 for term in self.between for _ in range(term.width)]
        self.between_sd = priors.between.sigma * np.array(multiples, float)

    def centred_means(self, schema: Schema, parent: int) -> tuple[Array, Array]:
        """Give a parent's standardised mean in each level, less that of all rows; and that one."""
        variable, everyone = schema.variables[parent], self.grouping.population
        sizes = np.array(everyone.sizes, float)
        if (means := everyone.means.get(variable.name)) is None or np.isnan(means).all():
            return np.zeros((self.n_levels, 0)), np.zeros(0)
        if variable.discrete:
            means = means @ contrasts(len(variable.states))
        seen = ~np.isnan(means).any(axis=1)
        centre = np.average(means[seen], axis=0, weights=sizes[seen])
        standard = (centre - variable.centre) / variable.scale
        return np.nan_to_num((means - centre) / variable.scale), standard

    @property
    def n_between(self) -> int:
        """The columns of the between-group terms."""
        return self.levels.shape[1]

    @property
    def n_hyper(self) -> int:
        """The sds, correlations and shape."""
        return len(self.sd_priors) + len(self.pairs) + bool(self.structure.shape_name)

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

    def aux_sd(self, sd: Array) -> Array:
        """Give each varying auxiliary's entry of the (term + kind, ...) sds."""
        return sd[len(self.terms) + self.aux_of]

    def expected(self, between: Array) -> Array:
        """Give the (level, predictor, ...) intercepts' effects that between terms explain."""
        return np.tensordot(self.levels, between, axes=(1, 1))

    def effects(self, z: Array, sd: Array, factor: Array) -> Array:
        """Turn each level's standard scores into its deviations from what is `expected`."""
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
