"""Standard scores for many normal variables whose priors have learned scales.

Each variable is drawn in turn, given the earlier ones:

    t[i] = (w * data[i] + precision[i] * mean[i]) * v + sqrt(v) * z[i],
    v = 1 / (w * information[i] + precision[i]).

``mean`` and ``precision`` are the prior's, at the current scales. ``information`` and ``data``,
which is linear in the earlier variables, are what a quadratic likelihood adds, with the later ones
integrated out at their typical scales. ``w`` lets that follow the scales roughly. That is the
centred form for a level with many rows and the non-centred form for one with few. Along an
autoregression, the later ones are integrated out at the current scales, by a Kalman filter.

With few levels, the population's coefficients are as uncertain as the effects' sd, so such effects
come first, in the dense *head*, each set rotated to the axes of its curvature. The top-level
parameters end the head. The effects of many levels follow in the sparse *tail*.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, block_diag, cho_solve, cholesky, solve_triangular

from bayesbn.arrays import Array, starts
from bayesbn.engine.coordinates.curvature import clip
from bayesbn.engine.coordinates.pooled.incomplete import Factor
from bayesbn.engine.coordinates.pooled.sequence_kernel import FILTERED, IN_TURN, TOGETHER
from bayesbn.engine.coordinates.pooled.sets import Links, Set

# Couplings are dropped that together move a variable by less than this share of its variance.
_NEGLIGIBLE = 0.1
# A source of more than this share of the tail is multiplied densely.
_DENSE, _DRAWS = 0.2, 12
# The relative step of a finite difference in a precision.
_NUDGE = 0.01


class Sequencing:
    """The arrays of that formula for some sets, under ``linear @ p - p @ curvature @ p / 2``.

    ``p`` holds the node's parameters, and ``table`` the typical values of `Table`. The sets'
    outputs read *values*: the head's variables after their rotations, and then the tail's.

    Attributes
    ----------
    sets
        In their order, with their final rotations.
    mixed
        The variables whose ``w`` follows the later ones' scales: the head's, and any fixed field's.
    coupling
        Shape (head, head): how ``data`` falls with the head's variables.
    sparse_coupling, dense_coupling, sources
        How the tail's falls with the values: (tail, value), and (source, tail) for some of them.
    """

    def __init__(
        self, sets: Sequence[Set], table: Array, curvature: sparse.csr_array, linear: Array
    ) -> None:
        def rank(own: Set) -> tuple[bool, bool, int, float]:
            if own.dense and not own.n_levels:
                return False, True, 0, 0.0
            # What the data say of a set depends least on the scales of those that they pin down.
            told = (own.output.T.power(2) @ diagonal).mean() * table[own.kind[0]] ** 2
            return not own.dense, not (own.dense or own.links.across_levels), own.n_levels, told

        diagonal = curvature.diagonal()
        self.sets = sets = sorted(sets, key=rank)
        self.edges = starts(np.array(list(map(len, sets))))
        self.output = sparse.hstack([own.output for own in sets], "csr")
        self.sd, self.kind = (np.concatenate([getattr(s, k) for s in sets]) for k in ("sd", "kind"))
        self.links = Links.joined([own.links for own in sets], self.edges)
        self.n, self.n_head = len(self.sd), sum(len(own) for own in sets if own.dense)
        self.n_rotated = self.output.shape[1] - (self.n - self.n_head)
        self._precision = (self.sd * table[self.kind]) ** -2.0
        self._innovations = self.links.innovations(self.n, table)
        self.information, self.linear = np.zeros((2, self.n))
        self._filtered: list[int] = []
        self.mixed, self._by_kind = np.arange(self.n_head), dict[int, Array]()
        self._overall = np.concatenate([s.kind if s.overall is None else s.overall for s in sets])
        self._fit(sparse.csr_array(self.output.T @ curvature @ self.output), self.output.T @ linear)

    def stage(self, low: int, high: int) -> int:
        """Tell how a set of the tail is drawn."""
        if low in self._filtered:
            return FILTERED
        sources = self.sparse_coupling[low - self.n_head : high - self.n_head].indices
        linked = (self.links.row >= low) & (self.links.row < high)
        return (
            IN_TURN
            if linked.any() or (sources >= low - self.n_head + self.n_rotated).any()
            else TOGETHER
        )

    def sources_of_information(self, rows: sparse.csr_array) -> tuple[Array, Array, Array]:
        """Tell what each of the ``mixed`` variables owes its information to.

        The variance that it would have without a prior is in proportion to the later variables'
        prior variances, and to the residual variances of some (row, parameter) whitened rows.

        Returns
        -------
        kinds, by_kind, by_row
            Some entries of the table, and the (entry, variable) and (row, variable) shares.
        """
        head = np.linalg.inv(self._root.T) * self._root.diagonal()
        rotated = self._rotation @ head
        tail = self._responses @ rotated
        squares = self._precision[:, None] * (self._innovations @ np.vstack([head, tail])) ** 2
        np.fill_diagonal(squares, 0)
        kinds, which = np.unique(self._overall, return_inverse=True)
        by_kind = sparse.csr_array((np.ones(self.n), (which, np.arange(self.n)))) @ squares
        by_row = (rows @ self.output @ np.vstack([rotated, tail])) ** 2
        total = np.maximum(
            self.information[: self.n_head], by_kind.sum(axis=0) + by_row.sum(axis=0)
        )
        more = ((0, 0), (0, len(self.mixed) - self.n_head))
        by_kind, by_row = (np.pad(own / (total + 1e-300), more) for own in (by_kind, by_row))
        for kind, shares in self._by_kind.items():
            by_kind[kinds == kind, self.n_head :] = shares
        return kinds, by_kind, by_row

    def _prior(self, part: slice, precision: Array) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Give a part's prior precision matrix, and what that adds to a factor's lower triangle."""
        own = self._innovations[part, part]
        scaled = sparse.csr_array(own * precision[:, None])
        return own.T @ scaled, sparse.tril(scaled, -1, "csr")

    def _fit(self, curvature: sparse.csr_array, linear: Array) -> None:
        m, tail, rng = self.n_rotated, slice(self.n_head, self.n), np.random.default_rng(0)
        top, top_linear = curvature[:m, :m].toarray(), linear[:m]
        self.sparse_coupling = sparse.csr_array((0, m))
        self.dense_coupling, self.sources = np.zeros(0), np.zeros(0, np.int64)
        self._responses = np.zeros((0, m))
        if self.n == self.n_head:
            self._fit_head(top, top_linear, rng)
            return
        prior, prior_lower = self._prior(tail, self._precision[tail])
        within = curvature[m:, m:]
        factor = Factor(sparse.csr_array(within + prior), self._precision[tail])
        cross = curvature[m:, :m].toarray()
        solved = factor.solve(np.column_stack([cross, linear[m:]]))
        explained, self._responses = cross.T @ solved, -solved[:, :-1]
        draws = self._fit_head(top - explained[:, :-1], top_linear - explained[:, -1], rng)
        noise = rng.standard_normal((len(cross), _DRAWS + 1)) * (np.arange(_DRAWS + 1) > 0)
        draws = np.vstack([draws, solved[:, -1:] - solved[:, :-1] @ draws + factor.spread(noise)])
        # Whatever fill was dropped, the means are exact at the typical scales.
        rows = factor.lower @ solved + factor.diagonal[:, None] * solved
        self.information[tail], self.linear[tail] = (
            factor.diagonal - self._precision[tail],
            rows[:, -1],
        )
        coupling = sparse.hstack(
            [sparse.csr_array(rows[:, :-1]), factor.lower - prior_lower], "csr"
        )
        self._prune(coupling, factor.diagonal, draws)
        self._follow_fields(within)
        for own, (low, high) in zip(self.sets, pairwise(self.edges), strict=True):
            if own.overall is not None and not own.dense:
                self._unfilter(low, high, factor.diagonal[low - self.n_head : high - self.n_head])

    def _follow_fields(self, curvature: sparse.csr_array) -> None:
        """Find how a field's information falls with each variance of the tail, by refactoring."""
        tail = slice(self.n_head, self.n)
        fields = [own.links.across_levels and own.overall is None for own in self.sets]
        chosen = np.flatnonzero(np.repeat(fields, np.diff(self.edges))[tail])
        self.mixed = np.append(self.mixed, self.n_head + chosen)
        if not len(chosen):
            return
        before = self.information[tail][chosen]
        for kind in np.unique(self._overall[tail]):
            precision = self._precision[tail] * (1 + _NUDGE * (self._overall[tail] == kind))
            prior = self._prior(tail, precision)[0]
            after = Factor(sparse.csr_array(curvature + prior), precision).diagonal - precision
            self._by_kind[kind] = ((after[chosen] - before) / (_NUDGE * before + 1e-300)).clip(0, 1)

    def _unfilter(self, low: int, high: int, pivots: Array) -> None:
        """Leave each variable of an autoregression its own data alone, if the kernel can filter."""
        rows = slice(low - self.n_head, high - self.n_head)
        if self.sparse_coupling[rows].nnz:
            return
        slope, precision = (
            -self._innovations.diagonal(-1)[low : high - 1],
            self._precision[low + 1 : high],
        )
        gain, information = slope * precision / pivots[1:], self.information[low:high]
        information[:-1] = np.maximum(information[:-1] - gain * slope * information[1:], 0)
        for data in (self.linear[low:high], *self.dense_coupling[:, rows]):
            data[:-1] -= gain * data[1:]
        self._filtered.append(low)

    def _slack(self, pivots: Array) -> Array:
        """Give what each variable of the tail tells of its set's log sd, on average, up to 1.

        Each dropped coupling adds noise to the gradient in that sd, which must not drown this.
        """
        sets = np.searchsorted(self.edges, np.arange(self.n_head, self.n), "right")
        told = 2 * (self.information[self.n_head :] / pivots) ** 2
        return np.minimum((1 + np.bincount(sets, told)[sets]) / np.bincount(sets)[sets], 1)

    def _prune(self, coupling: sparse.csr_array, pivots: Array, draws: Array) -> None:
        """Keep the tail's couplings that matter, given the values' mean and then some draws."""
        mean, own = draws[:, 0], coupling.tocoo()
        variance = ((draws[:, 1:] - draws[:, :1]) ** 2).mean(axis=1)
        # Small entries of one sign add up along both their row and their column.
        peers = np.diff(coupling.indptr)[own.row] * np.bincount(own.col)[own.col]
        slack = self._slack(pivots)
        by_value = np.append(np.ones(self.n_rotated), slack)
        allowed = _NEGLIGIBLE * np.minimum(slack[own.row], by_value[own.col])
        kept = own.data**2 * variance[own.col] * peers > allowed * pivots[own.row]
        counts = np.bincount(own.col[kept], minlength=len(mean))
        self.sources = np.flatnonzero(
            counts[: self.n_rotated]
            > _DENSE * len(pivots) * all(s.overall is None for s in self.sets)
        )
        self.dense_coupling = coupling[:, self.sources].toarray().T
        dense = np.isin(own.col, self.sources)
        dropped, kept = ~kept & ~dense, kept & ~dense
        lost = own.data[dropped] * mean[own.col[dropped]]
        self.linear[self.n_head :] -= np.bincount(own.row[dropped], lost, len(pivots))
        places = own.row[kept], own.col[kept]
        self.sparse_coupling = sparse.csr_array((own.data[kept], places), coupling.shape)

    def _fit_head(self, curvature: Array, linear: Array, rng: np.random.Generator) -> Array:
        """Fit the head to a quadratic in its values; give their mean, and then some draws."""
        head, n = slice(self.n_head), self.n_head
        prior, prior_lower = (own.toarray() for own in self._prior(head, self._precision[head]))
        curvature = (curvature + curvature.T) / 2
        try:
            rotation, root = self._rotate(curvature, prior)
        except LinAlgError:
            rotation, root = self._rotate(clip(curvature), prior)
        pivots, linear = root.diagonal(), rotation.T @ linear
        self.information[head] = np.maximum(pivots**2 - self._precision[head], 0)
        self.linear[head] = pivots * solve_triangular(root, linear)
        self.coupling = np.tril(pivots[:, None] * root.T, -1) - prior_lower
        self._rotation, self._root = rotation, root
        mean = cho_solve((root[::-1, ::-1], True), linear[::-1])[::-1, None]
        spread = solve_triangular(root, rng.standard_normal((n, _DRAWS)), trans="T")
        felt = (self.coupling / pivots[:, None]) ** 2 * (spread**2).mean(axis=1) > 1e-8
        self.n_before = (felt * np.arange(1, n + 1)).max(axis=1)
        return rotation @ np.hstack([mean, mean + spread])

    def _rotate(self, curvature: Array, prior: Array) -> tuple[Array, Array]:
        """Turn the head's sets. Give the whole rotation, and an upper Cholesky factor."""
        head = [own for own in self.sets if own.dense]
        bases = [np.eye(len(own)) if own.rotation is None else own.rotation for own in head]
        rotation = block_diag(*bases)
        left = rotation.T @ curvature @ rotation
        for index, own in reversed(list(enumerate(head))):
            start, end = self.edges[index : index + 2]
            block = left[start:end, start:end]
            if own.copies and len(own) > own.copies and np.any(block - np.diag(block.diagonal())):
                parts = block.reshape(own.copies, len(own) // own.copies, own.copies, -1)
                axes = np.kron(np.eye(own.copies), np.linalg.eigh(np.einsum("aiaj->ij", parts))[1])
                head[index] = replace(own, rotation=bases[index] @ axes)
                bases[index] = bases[index] @ axes
            if start:
                cross = left[start:end, :start]
                factor = cholesky(block + prior[start:end, start:end], lower=True)
                left[:start, :start] -= cross.T @ cho_solve((factor, True), cross)
        rotation = block_diag(*bases)
        whole = rotation.T @ curvature @ rotation + prior
        root = cholesky(whole[::-1, ::-1], lower=True)[::-1, ::-1]
        self.sets[: len(head)] = head
        return rotation, root
