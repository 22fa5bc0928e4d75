"""A network and its data as a PyMC model."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from bayesbn.data.source import Data
from bayesbn.model.program import Program
from bayesbn.model.soundness import check_soundness
from bayesbn.spec.network import Network

if TYPE_CHECKING:
    import pymc as pm


def to_pymc(network: Network, data: Data, *, by_node: bool = False) -> "pm.Model":
    """Compile a network and its data to a PyMC model of the posterior that `fit` samples.

    The variables are on the standardised scale, with sum-to-zero contrasts and non-centred
    group effects. Missing discrete values are summed out. Missing continuous values with an
    observed descendant are the free variable ``missing``.

    Parameters
    ----------
    network, data
        As for `fit`.
    by_node
        False packs all nodes into a few vectors, so that the graph has the same size for any
        network. True gives the same density with variables named by node, to read, draw and
        extend: each fully observed family is an observed variable, and the others share one.

    Returns
    -------
    pymc.Model
        Ready for `pymc.sample`.
    """
    check_soundness(program := Program.read(network, data))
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
