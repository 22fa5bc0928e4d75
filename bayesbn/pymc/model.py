"""A network and its data as a PyMC model."""

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bayesbn.data.source import Data
from bayesbn.errors import ModelError, require_count
from bayesbn.model.program import Program
from bayesbn.model.soundness import check_soundness
from bayesbn.spec.network import Network

if TYPE_CHECKING:
    import pymc as pm


def to_pymc(
    network: Network, data: Data, *, by_node: bool = False, cuts: Mapping[str, int] | None = None
) -> "pm.Model":
    """Compile a network and its data to a PyMC model of the posterior that `fit` samples.

    Missing states are summed out, and so are missing counts that a child reads. Other missing
    numbers with an observed descendant are free variables.

    Parameters
    ----------
    network, data
        As for `fit`.
    by_node
        True gives the generative model, to read, draw, intervene on and extend. Each node is a
        variable that is named by its column, in the data's units or with states as codes from 0,
        and the parameters are those of `Fit.idata`. False packs all nodes into a few vectors on
        the standardised scale, so that the graph has the same size for any network.
        With lags, True gives those parameters and one variable that scores whole sequences.
    cuts
        By node, how many values from 0 up a missing count is summed over. By default the sum
        runs well past the largest count in the data. `from_pymc` says if that was too short.

    Returns
    -------
    pymc.Model
        Ready for `pymc.sample`.
    """
    return model_of(read_program(network, data, cuts), by_node)


def read_program(network: Network, data: Data, cuts: Mapping[str, int] | None) -> Program:
    """Read a program that has a sound posterior, with the cuts that a user chose."""
    check_soundness(program := Program.read(network, data))
    schema, cuts = program.schema, {} if cuts is None else cuts
    if not isinstance(cuts, Mapping):
        raise ModelError(f"cuts must map the names of counts to whole numbers, not {cuts!r}.")
    for name, cut in cuts.items():
        if not schema.counts[schema.node(name)]:
            raise ModelError(f"Only a count can have a cut, and {name!r} is not one.")
        require_count(f"The cut of {name!r}", cut)
    return replace(program, cuts={schema.node(name): int(cut) for name, cut in cuts.items()})


def model_of(program: Program, by_node: bool) -> "pm.Model":
    """Compile a program to either form."""
    _give_pytensor_a_folder()
    import pymc as pm

    from bayesbn.pymc.by_node import add_nodes
    from bayesbn.pymc.packed import add_packed

    with pm.Model(model=None) as model:
        (add_nodes if by_node else add_packed)(program)
    return model


def _give_pytensor_a_folder() -> None:
    """Name a temporary folder if the home is read-only. PyTensor needs one when it is imported."""
    flags, home = os.environ.get("PYTENSOR_FLAGS", ""), Path(os.path.expanduser("~"))
    usual = home / ".pytensor" if os.path.exists(home / ".pytensor") else home
    if (
        "pytensor" not in sys.modules
        and "compiledir" not in flags
        and not os.access(usual, os.W_OK)
    ):
        folder = tempfile.mkdtemp(prefix="pytensor-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        os.environ["PYTENSOR_FLAGS"] = f"{flags},base_compiledir='{folder}'"
