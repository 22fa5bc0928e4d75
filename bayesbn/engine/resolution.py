"""Which continuous latent nodes the likelihood sums over a grid, and how fine that must be.

Any other is eliminated exactly if it can be, and else sampled, with one value a row.
"""

from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from bayesbn.arrays import evenly
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import find_modes, plain_density
from bayesbn.errors import LimitError
from bayesbn.inference import grids
from bayesbn.inference.cases import cases_of
from bayesbn.inference.counts import cuts_from_rows, with_cuts
from bayesbn.inference.joint import Joint, joint_of
from bayesbn.inference.marginal import grid_results
from bayesbn.model.program import Grid, Program

# The error in a row's log-likelihood that a grid is chosen for, and that which it may turn out to
# have. Errors change sign from row to row, so their sum stays far below one nat.
_WANTED, _ALLOWED = 1e-4, 2e-3
# Past this many points in an average node's table, sampling the latent values is faster.
_MOST_TERMS = 150
# With few rows the posterior reaches far steeper loadings than its mode has, and points are cheap.
_FEW_ROWS, _FINE = 200, 0.3
_ROUNDS, _DRAWS = 3, 40


def with_first_grids(program: Program) -> Program:
    """Give a program with coarse grids for the latent nodes that suit them."""
    if not any(node.response.standard for node in program.nodes):
        return program
    cases = cases_of(program.schema, program.table)
    cases = with_cuts(cases, cuts_from_rows(cases) | dict(program.cuts))
    first = grids.FIRST._replace(step=_FINE) if len(cases) < _FEW_ROWS else grids.FIRST
    nodes = [(node.response, node.design.inputs) for node in program.nodes]
    suited = grids.without_closed_form(nodes, cases)
    held = np.array(
        [len(set(cases.structure.numeric(n.node)) & set(suited)) for n in program.nodes]
    )
    costly = np.mean(float(grids.FIRST.size) ** held) > _MOST_TERMS or grids.is_tangled(
        cases, suited
    )
    return replace(program, grids={} if costly else dict.fromkeys(suited, first))


def within_limits(program: Program) -> Likelihood:
    """Give a program's likelihood, without its grids if those would be too large."""
    with suppress(LimitError) if program.grids else nullcontext():
        return Likelihood(program)
    return Likelihood(replace(program, grids={}))


def resolved(program: Program, rng: np.random.Generator) -> Likelihood:
    """Give a program's likelihood, with grids that suit its mode."""
    likelihood = within_limits(with_first_grids(program))
    for _ in range(_ROUNDS if likelihood.program.grids else 0):
        density = plain_density(likelihood)
        theta = density.parameters(find_modes(density, rng, False, [None])[0])
        joint = joint_of(program.nodes, likelihood.layout.unpack(theta[:, None]))
        if (finer := finer_grids(likelihood, joint, _WANTED)) is None:
            break
        likelihood = within_limits(replace(likelihood.program, grids=finer))
        if not likelihood.program.grids:
            break
    return likelihood


def finer_grids(
    likelihood: Likelihood, joint: Joint, allowed: float = _ALLOWED
) -> dict[int, Grid] | None:
    """Give other grids if some draws need them. They are empty if no grid would do."""
    used, cases = likelihood.program.grids, likelihood.cases
    results = partial(grid_results, joint.take(evenly(joint.n_draws, _DRAWS)), cases, None)
    if not used or grids.settle(used, results, allowed) == used:
        return None
    return dict(grids.settle(used, results, _WANTED) or {})
