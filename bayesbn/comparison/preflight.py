"""Refusing a comparison before any of its models is fitted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from bayesbn.comparison import refits
from bayesbn.comparison.alignment import check_same_nodes
from bayesbn.comparison.ranking import check_criterion
from bayesbn.data.source import Data
from bayesbn.engine.preparation import check_size, count_iterations, prepare
from bayesbn.engine.resolution import with_first_grids, within_limits
from bayesbn.errors import BayesBNError, require_count
from bayesbn.fitting.loo.segments import refuse_refits
from bayesbn.inference.rows import scored_node
from bayesbn.spec.network import Network


def check_comparison(
    networks: Mapping[str, Network],
    data: Data,
    criterion: str,
    target: str | None = None,
    folds: int = 10,
    refit: bool = False,
    iterations: int | None = None,
    group: str | None = None,
) -> None:
    """Raise now what fitting these networks and comparing them would raise later.

    ``iterations`` is the length of each fit, over all chains. By default it is that of `fit`.
    """
    check_criterion(criterion, refit, group)
    require_count("folds", folds, least=2)
    schemas = {}
    for name, network in networks.items():
        with _naming(name):
            program = prepare(network, data, tallied=criterion in ("loo", "waic"))
            schemas[name] = program.schema
            check_size(within_limits(with_first_grids(program)), iterations or count_iterations())
            scored_node(schemas[name], program.table, target)
            if criterion in ("kfold", "logo"):
                refuse_refits(program.table)
    check_same_nodes(schemas)
    if criterion == "logo":
        for name, grouping in zip(schemas, refits.left_out(schemas.values(), group), strict=True):
            with _naming(name):
                refits.check_new_groups(schemas[name], grouping)


@contextmanager
def _naming(model: str) -> Iterator[None]:
    try:
        yield
    except BayesBNError as error:
        raise type(error)(f"Model {model!r}: {error}") from None
