"""Reading data for a network, and refusing what cannot be fitted before any work is done."""

import numpy as np

from bayesbn.data.source import Data
from bayesbn.engine.cost import Cost, affordable_cost
from bayesbn.engine.likelihood import Likelihood
from bayesbn.errors import DataError, require_count
from bayesbn.inference.cases import cases_of
from bayesbn.inference.levels.values import of_levels
from bayesbn.model.program import Program
from bayesbn.model.soundness import check_soundness
from bayesbn.spec.network import Network


def prepare(network: Network, data: Data, tallied: bool = False) -> Program:
    """Read a program, and refuse one that no run could afford or that has no sound posterior.

    Its table stays ``tallied``, if that is asked for, where the sampler can do with counts.
    """
    program = Program.read(network, data, tallied)
    if program.table.counts is not None and _needs_each_row(program):
        program = program.on(program.table.expanded())
    affordable_cost(program.nodes, program.table.n_rows, iterations=0)
    check_soundness(program)
    return program


def _needs_each_row(program: Program) -> bool:
    """Tell whether rows have unknown numbers or share levels' values, or a node is seldom seen."""
    table, cases = program.table, cases_of(program.schema, program.table)
    if cases.unknown.any() or of_levels(program.schema).any():
        return True
    lacking = 1 * cases.hidden - ~np.isnan(table.values)
    return any(
        (np.bincount(node.unit(table.group), lacking[:, node.node] * weights) > 0).any()
        for node in program.nodes
        for weights in (1, table.tally)
        if not node.variable.latent
    )


def check_size(likelihood: Likelihood, iterations: int) -> Cost:
    """Give the cost of a run, or refuse it if that is too high or there is nothing to sample."""
    nodes = likelihood.layout.nodes
    if not any(node.n_parameters for node in nodes):
        raise DataError("Every node has one state, so there is nothing to fit. Declare the others.")
    if not likelihood.cases.active.any():
        raise DataError("Every cell of the data is missing, so there is nothing to fit.")
    return affordable_cost(nodes, len(likelihood.cases), iterations, likelihood)


def count_iterations(draws: int = 1000, chains: int = 4, tune: int = 300) -> int:
    """Check the length of a run, which is that of `fit` by default, and count its iterations."""
    for name, value in (("draws", draws), ("chains", chains), ("tune", tune)):
        require_count(name, value)
    return int(chains) * (int(draws) + int(tune))
