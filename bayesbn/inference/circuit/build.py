"""Running variable elimination symbolically, with identical sums shared between rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from bayesbn.arrays import Array, runs, starts
from bayesbn.inference.circuit.plan import Plan
from bayesbn.jit import kernel

# A table within the limits has fewer variables than this.
_MOST_VARIABLES = 40


@dataclass(frozen=True, eq=False)
class Circuit:
    """Each row's probability as a product of cells and of sums over products of cells.

    Values are numbered: the leaves, then the constant one, then the sums. Term ``t`` adds
    ``value[left[t]] * value[right[t]]`` to ``value[out[t]]``. A sum's terms are consecutive,
    and come after those of every sum that it uses.

    Attributes
    ----------
    leaves
        The cells that appear in sums, ascending.
    leaf_start
        Where each factor's leaves begin.
    runs
        Shape (run, 2): so many sums in a row, none of which uses another, of so many terms each.
    roots
        The values that are factors of some row's probability.
    row_cells, row_roots
        Sparse (row, cell) and (row, root) counts of those factors. A row here is a plan's unit.
    longest
        The most cells of one factor in any product.
    """

    leaves: Array
    leaf_start: Array
    left: Array
    right: Array
    out: Array
    n_values: int
    runs: Array
    roots: Array
    row_cells: csr_array
    row_roots: csr_array
    longest: int


def sums_of(cells: Array, lengths: Array) -> Circuit:
    """Give the circuit of one row: a product of sums, each over so many of all the cells."""
    n, k = len(cells), len(lengths)
    roots = n + 1 + np.arange(k)
    left, right, out = np.array([cells, np.full(n, n), roots.repeat(lengths)], np.int32)
    each_run = np.column_stack([np.ones(k, int), lengths])
    rows = csr_array((1, n)), csr_array(np.ones((1, k)))
    return Circuit(
        np.arange(n), np.array([0, n]), left, right, out, n + 1 + k, each_run, roots, *rows, k
    )


def build(plan: Plan, start: Array, entries: Array, cell_counts: Sequence[int]) -> Circuit:
    """Build the circuit of a plan.

    Parameters
    ----------
    plan
        The elimination orders.
    start
        Shape (row, factor): where the factor's table for that row begins in ``entries``, or -1
        to leave the factor out. A table runs over the hidden part of the scope, last fastest.
    entries
        The cells of all tables.
    cell_counts
        How many cells each factor owns. They are numbered factor by factor.
    """
    cell_start = starts(np.array(cell_counts, np.int64))
    n_rows, n_cells, bound = len(plan.terms), int(cell_start[-1]), int(plan.terms.sum()) + 1
    # These are upper bounds; memory that is never written to is never taken.
    left, right = np.empty(bound, np.int32), np.empty(bound, np.int32)
    term_start = np.zeros(bound + 1, np.int32)
    used, used_start = np.empty(int((start >= 0).sum()), np.int32), np.zeros(n_rows + 1, np.int64)
    n_sums = _eliminate(
        *plan.layout,
        np.array(start, np.int64, order="C"),
        np.array(entries, np.int32),
        np.empty(2 * int(plan.terms.max(initial=0)) + 1, np.int32),
        *(n_cells, left, right, term_start, used, used_start),
    )
    n_terms, used = term_start[n_sums], used[: used_start[-1]]

    kept = np.zeros(n_cells + 1 + n_sums, bool)
    kept[left[:n_terms]] = kept[right[:n_terms]] = kept[n_cells:] = True
    number = (np.cumsum(kept) - 1).astype(np.int32)
    leaves = np.flatnonzero(kept[:n_cells])
    # Sums of one depth and length go together, for loops without branches or waits.
    lengths = np.diff(term_start[: n_sums + 1])
    kinds = _depths(left, right, term_start[: n_sums + 1], n_cells + 1)
    kinds = kinds * (int(lengths.max(initial=0)) + 1) + lengths
    order, sums = np.argsort(kinds, kind="stable"), number[n_cells + 1 :].copy()
    number[n_cells + 1 + order], lengths = sums, lengths[order]
    terms = np.repeat(term_start[order] - starts(lengths)[:-1].astype(np.int32), lengths)
    terms += np.arange(n_terms, dtype=np.int32)
    first, counts = runs(kinds[order])
    is_root = used > n_cells
    roots, root_number = np.unique(number[used[is_root]], return_inverse=True)
    roots_before = starts(is_root)[used_start]
    return Circuit(
        leaves=leaves,
        leaf_start=np.searchsorted(leaves, cell_start),
        left=number[left[terms]],
        right=number[right[terms]],
        out=np.repeat(sums, lengths),
        n_values=len(leaves) + 1 + n_sums,
        runs=np.column_stack([counts, lengths[first]]),
        roots=roots,
        row_cells=_indicator(used[~is_root], used_start - roots_before, n_cells),
        row_roots=_indicator(root_number, roots_before, len(roots)),
        longest=plan.longest,
    )


def _indicator(columns: Array, row_start: Array, width: int) -> csr_array:
    return csr_array((np.ones(len(columns)), columns, row_start), (len(row_start) - 1, width))


@kernel
def _depths(left: Array, right: Array, term_start: Array, first: int) -> Array:
    """Give the length of the longest chain of sums below each sum."""
    depth = np.zeros(len(term_start) - 1, np.int64)
    for s in range(len(depth)):
        for t in range(term_start[s], term_start[s + 1]):
            for operand in (left[t], right[t]):
                if operand >= first:
                    depth[s] = max(depth[s], depth[operand - first] + 1)
    return depth


@kernel
def _eliminate(
    scope: Array,
    scope_start: Array,
    unit_start: Array,
    local: Array,
    sizes: Array,
    hidden: Array,
    order: Array,
    order_start: Array,
    start: Array,
    entries: Array,
    pool: Array,
    one: int,
    left: Array,
    right: Array,
    term_start: Array,
    used: Array,
    used_start: Array,
) -> int:
    """Do bucket elimination on tables of value numbers, and return the number of sums."""
    n_variables, n_factors = len(sizes), start.shape[1]
    n_tables = 2 * (n_variables + n_factors * (n_variables // max(hidden.shape[1], 1))) + 2
    variables = np.empty((n_tables, _MOST_VARIABLES), np.int32)
    width, place = np.zeros(n_tables, np.int64), np.zeros(n_tables, np.int64)
    following, head = np.empty(n_tables, np.int64), np.empty(n_variables, np.int64)
    rank, steps = np.empty(n_variables, np.int64), np.empty((3, _MOST_VARIABLES), np.int64)
    known = np.zeros(1024, np.int32)
    n_sums = n_used = np.int64(0)
    for unit in range(len(unit_start) - 1):
        n_hidden = order_start[unit + 1] - order_start[unit]
        for step in range(n_hidden):
            rank[order[order_start[unit] + step]], head[step] = step, -1
        # Table 0 is the constant one, the partner of a table that is alone in its bucket.
        table, filled = np.int64(1), np.int64(1)
        if n_hidden:
            pool[0] = one
        for row in range(unit_start[unit], unit_start[unit + 1]):
            own = local[min(row, len(local) - 1)]
            for factor in range(n_factors):
                if start[row, factor] < 0:
                    continue
                width[table], place[table], size = 0, filled, 1
                for at in range(scope_start[factor], scope_start[factor + 1]):
                    if hidden[row, scope[at]]:
                        variables[table, width[table]] = own[scope[at]]
                        width[table] += 1
                        size *= sizes[own[scope[at]]]
                if width[table] == 0:
                    used[n_used] = entries[start[row, factor]]
                    n_used += 1
                    continue
                for i in range(size):
                    pool[filled + i] = entries[start[row, factor] + i]
                _file(table, variables, width, rank, head, following)
                table, filled = table + 1, filled + size

        for step in range(n_hidden):
            a = head[step]
            b = following[a]
            while True:
                last = b < 0 or following[b] < 0
                summed = order[order_start[unit] + step] if last else -1
                size = _align(a, max(b, 0), table, summed, variables, width, sizes, steps)
                if 2 * (n_sums + size) > len(known):
                    known = np.zeros(4 * (n_sums + size), np.int32)
                    for old in range(n_sums):
                        _intern(old, left, right, term_start, known)
                place[table], i, j = filled, place[a], place[max(b, 0)]
                n_terms, inner = sizes[summed] if last else 1, width[table]
                for _ in range(size):
                    at = term_start[n_sums]
                    for k in range(n_terms):
                        x, y = pool[i + k * steps[0, inner]], pool[j + k * steps[1, inner]]
                        left[at + k], right[at + k] = min(x, y), max(x, y)
                    term_start[n_sums + 1] = at + n_terms
                    found = _intern(n_sums, left, right, term_start, known)
                    n_sums += found == n_sums
                    pool[filled] = one + 1 + found
                    filled += 1
                    for d in range(inner - 1, -1, -1):
                        i, j = i + steps[0, d], j + steps[1, d]
                        steps[2, d] += 1
                        if steps[2, d] < sizes[variables[table, d]]:
                            break
                        i, j = i - steps[0, d] * steps[2, d], j - steps[1, d] * steps[2, d]
                        steps[2, d] = 0
                a, table = table, table + 1
                if last:
                    break
                b = following[b]
            if width[a]:
                _file(a, variables, width, rank, head, following)
            else:
                used[n_used] = pool[place[a]]
                n_used += 1
        used_start[unit + 1] = n_used
    return int(n_sums)


@kernel
def _file(
    table: int, variables: Array, width: Array, rank: Array, head: Array, following: Array
) -> None:
    """Put a table in the bucket of its earliest variable, after all that are no wider.

    Factors then meet before what other buckets pass on, and more rows share their products.
    """
    bucket = rank[variables[table, 0]]
    for d in range(1, width[table]):
        bucket = min(bucket, rank[variables[table, d]])
    before, after = -1, head[bucket]
    while after >= 0 and width[after] <= width[table]:
        before, after = after, following[after]
    following[table] = after
    if before < 0:
        head[bucket] = table
    else:
        following[before] = table


@kernel
def _align(
    a: int,
    b: int,
    new: int,
    summed: int,
    variables: Array,
    width: Array,
    sizes: Array,
    steps: Array,
) -> int:
    """Set the scope of a product and both operands' strides, the summed variable's last."""
    count, size = 0, 1
    for table in (a, b):
        for d in range(width[table]):
            seen = variables[table, d] == summed
            for e in range(count):
                seen |= variables[new, e] == variables[table, d]
            if not seen:
                variables[new, count] = variables[table, d]
                size *= sizes[variables[table, d]]
                count += 1
    width[new], variables[new, count] = count, summed
    for e in range(count + 1):
        steps[0, e] = steps[1, e] = steps[2, e] = 0
        for side in range(2):
            table, stride = b if side else a, 1
            for d in range(width[table] - 1, -1, -1):
                if variables[table, d] == variables[new, e]:
                    steps[side, e] = stride
                stride *= sizes[variables[table, d]]
    return size


@kernel
def _intern(new: int, left: Array, right: Array, term_start: Array, known: Array) -> int:
    """Return the earlier sum with the same terms as ``new``, or else record ``new``."""
    at, n_terms, key = term_start[new], term_start[new + 1] - term_start[new], 0
    for k in range(at, at + n_terms):
        key = ((key * 1000003 + left[k]) * 998244353 + right[k]) * 0x2545F4914F6CDD1D
    slot = ((key >> 20) & 0x7FFFFFFFFFF) % len(known)
    while known[slot]:
        old = known[slot] - 1
        same = term_start[old + 1] - term_start[old] == n_terms
        for k in range(n_terms):
            there = term_start[old] + k
            same = same and left[there] == left[at + k] and right[there] == right[at + k]
        if same:
            return old
        slot = (slot + 1) % len(known)
    known[slot] = new + 1
    return new
