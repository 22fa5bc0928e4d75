"""The part of a circuit's total that depends on some of its cells."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from bayesbn.arrays import Array, starts
from bayesbn.inference.circuit.build import Circuit
from bayesbn.jit import kernel


def total_of(circuit: Circuit, weights: Array, varying: Array) -> Circuit:
    """Give a circuit of one row: the weighted total, less what reads none of some marked cells."""
    n_leaves, (counts, lengths) = len(circuit.leaves), circuit.runs.T
    varies, kept = np.zeros((2, circuit.n_values), bool)
    varies[:n_leaves] = varying[circuit.leaves]
    _spread(circuit.left, circuit.right, circuit.out, varies)
    wanted = varies[circuit.roots]
    kept[circuit.roots[wanted]] = kept[n_leaves] = True
    _gather(circuit.left, circuit.right, circuit.out, kept)
    number, terms = (np.cumsum(kept) - 1).astype(np.int32), kept[circuit.out]
    counts = np.diff(starts(kept[n_leaves + 1 :])[starts(counts)])
    return replace(
        circuit,
        **{name: number[getattr(circuit, name)[terms]] for name in ("left", "right", "out")},
        leaves=circuit.leaves[kept[:n_leaves]],
        leaf_start=starts(kept[:n_leaves])[circuit.leaf_start],
        n_values=int(kept.sum()),
        runs=np.column_stack([counts, lengths])[counts > 0],
        roots=number[circuit.roots[wanted]],
        row_cells=csr_array((weights @ circuit.row_cells * varying)[None]),
        row_roots=csr_array((weights @ circuit.row_roots)[None, wanted]),
    )


@kernel
def _spread(left: Array, right: Array, out: Array, marked: Array) -> None:
    """Mark the sums that read a marked value."""
    for t in range(len(out)):
        marked[out[t]] |= marked[left[t]] | marked[right[t]]


@kernel
def _gather(left: Array, right: Array, out: Array, marked: Array) -> None:
    """Mark the values that a marked sum reads."""
    for t in range(len(out) - 1, -1, -1):
        if marked[out[t]]:
            marked[left[t]] = marked[right[t]] = True
