"""Fits from draws of the generative PyMC model."""

import sys
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from itertools import starmap
from typing import Any

import numpy as np
import xarray as xr

from bayesbn.arrays import Array
from bayesbn.data.source import Data
from bayesbn.engine.latent.labelling import Labellings, describe
from bayesbn.engine.latent.labels import mean_length, summed_labels
from bayesbn.engine.latent.mixture import Sample
from bayesbn.engine.latent.ordering import turn_to_rise
from bayesbn.engine.latent.relabel import relabel
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.mixing import diagnose
from bayesbn.engine.nuts import PYMC_NAMES, thinned
from bayesbn.errors import ConvergenceWarning, DataError, ModelError, listing
from bayesbn.families.family import DEFINED
from bayesbn.fitting.fit import Fit
from bayesbn.fitting.orientation import oriented
from bayesbn.fitting.provenance import provenance
from bayesbn.inference.marginal import longer_cuts
from bayesbn.model.labelled import GROUP_KINDS, Part, from_dataset, parts, to_dataset
from bayesbn.model.parameters import Parameters, Variation, shared
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.model.signs import orient
from bayesbn.parallel import available_cores
from bayesbn.pymc.model import model_of, read_program
from bayesbn.pymc.names import SEQUENCES, checksums, observations, variable_names
from bayesbn.spec.labels import safe_name
from bayesbn.spec.network import Network
from bayesbn.spec.scales import BEFORE_SCALE
from bayesbn.terms.hierarchy import Hierarchy

_DRAWS = ("chain", "draw")
# The share of the draws in which an ordinal latent node's levels may be out of order.
_DISORDER = 0.02
_KINDS = ("coefficient", "cutpoint", *GROUP_KINDS, *BEFORE_SCALE)


def from_pymc(
    network: Network, data: Data, idata: xr.DataTree, *, cuts: Mapping[str, int] | None = None
) -> Fit:
    """Turn draws of ``to_pymc(network, data, by_node=True)`` into a fit.

    The model may have been extended by hand. The fit keeps the network's own parameters, and
    answers questions from them alone. It cannot be fitted again, so its LOO is not repaired.

    Parameters
    ----------
    network, data, cuts
        As they were given to `to_pymc`.
    idata
        What `pymc.sample` returned. A parameter that `pymc.do` fixed is read from its
        ``constant_data``. Labels may come in any order.

    Returns
    -------
    Fit
        The posterior, with any latent states matched across chains.

    Warns
    -----
    ConvergenceWarning
        If the draws fail the checks of `fit`.
    """
    if not (isinstance(idata, xr.DataTree) and "posterior" in idata.children):
        raise ModelError("idata must be what pm.sample returns: a DataTree with a posterior group.")
    program = read_program(network, data, cuts)
    _require_same_rows(program, idata)
    _require_no_others(program, idata)
    likelihood = Likelihood(program)
    cores = available_cores()
    sample = _read(likelihood, idata, cores)
    posterior, statistics, diagnostics = oriented(program.nodes, sample, cores)
    if added := _added_variables(program, idata):
        diagnostics = diagnostics.assign_attrs(added=listing(added, 5))
    settings = {"engine": "from_pymc", "seed": 0} | {f"{d}s": posterior.sizes[d] for d in _DRAWS}
    settings |= provenance("from_pymc")
    stats = xr.Dataset(
        {k: (_DRAWS, v) for k, v in statistics.items()}, posterior[list(_DRAWS)].coords
    )
    result = Fit(program.nodes, posterior, stats, program.table, settings, diagnostics)
    if likelihood.cases.summed_counts and (longer := longer_cuts(result.joint, likelihood.cases)):
        named = {program.nodes[node].name: cut for node, cut in longer.items()}
        raise ModelError(
            f"The sum over the missing counts of {listing(named)} stopped too soon for these "
            f"draws, so they are not the posterior. Sample again with cuts={named}, given to "
            "both to_pymc and from_pymc."
        )
    if rivals := Labellings(likelihood, np.random.default_rng(0)).rivals(result.joint):
        diagnostics = diagnostics.assign_attrs(labelling=describe(rivals))
        result = Fit(program.nodes, posterior, stats, program.table, settings, diagnostics)
    if not result.verdict.ok:
        warnings.warn(result.verdict.text, ConvergenceWarning, stacklevel=2)
    return result


def sample_in_pymc(
    likelihood: Likelihood, settings: Mapping[str, Any], cores: int, progressbar: bool
) -> Sample:
    """Sample the generative model with `pymc.sample`, under the settings of a fit."""
    if progressbar:
        print("Compiling the PyMC model, which can take minutes.", file=sys.stderr)
    model, thin = model_of(likelihood.program, by_node=True), settings["thin"]
    import pymc as pm

    # PyMC draws its bar on standard output.
    with redirect_stdout(sys.stderr if progressbar else sys.stdout):
        idata = pm.sample(
            settings["draws"] * thin,
            **{key: settings[key] for key in ("chains", "tune", "target_accept")},
            cores=cores,
            random_seed=settings["seed"],
            model=model,
            nuts_sampler="nutpie",
            progressbar=progressbar,
            quiet=not progressbar,
            compute_convergence_checks=False,
        )
    # nutpie answers Ctrl-C with what it has, and pads the shorter chains with NaN.
    steps = idata["sample_stats"].get("step_size")
    if steps is None or steps.count() != settings["chains"] * settings["draws"] * thin:
        raise KeyboardInterrupt("Sampling stopped before it was complete.")
    return _read(likelihood, idata, cores, thin)


def _read(likelihood: Likelihood, idata: xr.DataTree, cores: int, thin: int = 1) -> Sample:
    """Give the network's own draws, the sampler's statistics and the diagnostics."""
    nodes, kept = likelihood.program.nodes, slice(thin - 1, None, thin)
    layout = [part for node in nodes if not node.tied for part in parts(node).values()]
    posterior = xr.Dataset(
        {part.name: ((*_DRAWS, *part.coords), _draws(part, idata)[:, kept]) for part in layout},
        {dim: labels for part in layout for dim, labels in part.coords.items()},
    )
    posterior = posterior.assign_coords({dim: np.arange(posterior.sizes[dim]) for dim in _DRAWS})
    parameters, notes = shared(nodes, lambda node: _parameters(node, posterior)), {}
    if latents := summed_labels(likelihood):
        orient(nodes, parameters)
        relabel(nodes, parameters, mean_length(likelihood))
        if loose := [own.names[0] for own in latents if turn_to_rise(own, parameters) > _DISORDER]:
            notes["unsettled"] = (
                f"The levels of {listing(loose)} are out of order in some of the draws, since "
                "PyMC does not hold them to it. Use the default engine, or start the chains "
                "from one of its draws with initvals."
            )
        posterior = to_dataset(nodes, parameters, posterior.sizes["chain"])
    diagnostics = diagnose(posterior, cores).assign_attrs(notes)
    n_draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    for part in (part for part in layout if "draw" not in _find(part, idata).dims):
        # What was fixed cannot have failed to mix.
        diagnostics[part.name][:] = xr.DataArray([n_draws, n_draws, 1.0], dims="statistic")
    return posterior, _statistics(idata, thin), diagnostics


def _added_variables(program: Program, idata: xr.DataTree) -> list[str]:
    """Name the variables that were added by hand. The model's own are named after its columns."""
    names = variable_names(program)
    columns = (*program.schema.network.names, *program.schema.network.groups)
    own = tuple(f"{safe_name(column)}." for column in columns)
    found = map(str, idata["posterior"].data_vars)
    return [name for name in found if not (name in names or name.startswith(own))]


def _find(part: Part, idata: xr.DataTree) -> xr.DataArray:
    for group in ("posterior", "constant_data"):
        if group in idata.children and part.name in idata[group].data_vars:
            return idata[group].to_dataset()[part.name]
    raise ModelError(
        f"The draws have no {part.name!r}. They must come from to_pymc(network, data, "
        "by_node=True), with every parameter kept. Put one that was fixed into idata.posterior."
    )


def _draws(part: Part, idata: xr.DataTree) -> Array:
    """Give a variable's (chain, draw, ...) values, with its labels in the network's order."""
    variable, sizes = _find(part, idata), idata["posterior"].sizes
    if not set(_DRAWS) <= set(sizes) or set(variable.dims) - set(_DRAWS) != set(part.coords):
        raise ModelError(
            f"{part.name!r} must have the dimensions {listing([*_DRAWS, *part.coords])}, but it "
            f"has {listing(map(str, variable.dims)) or 'none'}."
        )
    for dim, labels in part.coords.items():
        wanted, found = (list(map(str, own.tolist())) for own in (labels, variable[dim].values))
        if found == wanted:
            continue
        if sorted(found) != sorted(wanted) or len(set(wanted)) < len(wanted):
            raise ModelError(
                f"In this network {dim!r} has the labels {listing(wanted)}, but in the draws it "
                f"has {listing(found)}. Give the network and the data that made the model."
            )
        variable = variable.isel({dim: list(map(found.index, wanted))})
    variable = variable.expand_dims({d: sizes[d] for d in _DRAWS if d not in variable.dims})
    values = np.array(variable.transpose(*_DRAWS, *part.coords), float, order="C")
    if not (values.size and np.isfinite(values).all()):
        raise ModelError(
            f"Some draws of {part.name!r} are missing or not finite, as after an interrupted run."
        )
    return values


def _parameters(node: Regression, posterior: xr.Dataset) -> Parameters:
    """Read a node's draws, and refuse any that no model could have given."""
    with suppress(np.linalg.LinAlgError), np.errstate(invalid="ignore"):
        own = from_dataset(node, posterior)
        pairs = zip(node.hierarchies, own.groups, strict=True)
        if (own.aux > 0).all() and (own.scales >= 0).all() and all(starmap(_is_possible, pairs)):
            return own
    raise ModelError(
        f"Some draws of the parameters of {node.name!r} are impossible: a scale is not positive, "
        "cutpoints are out of order, or correlations conflict or are out of range."
    )


def _is_possible(hierarchy: Hierarchy, own: Variation) -> bool:
    within = (own.shape >= hierarchy.structure.shape_low) & (own.shape <= 1)
    return bool((own.sd >= 0).all() and within.all())


def _statistics(idata: xr.DataTree, thin: int) -> dict[str, Array]:
    """Give the statistics that a fit keeps. A sampler without divergences had none."""
    shape = tuple(idata["posterior"].sizes[dim] for dim in _DRAWS)
    found = {"diverging": np.zeros(shape, bool)}
    for name, own in idata["sample_stats"].items() if "sample_stats" in idata.children else ():
        if (name := PYMC_NAMES.get(name, name)) in PYMC_NAMES.values() and own.dims == _DRAWS:
            found[name] = own.to_numpy()
    return thinned({name: own.reshape(shape[0], -1, thin) for name, own in found.items()})


def _require_same_rows(program: Program, idata: xr.DataTree) -> None:
    """Refuse draws that were not given these rows, since LOO and the checks would mislead."""
    seen, fixed = (
        idata[group].to_dataset() if group in idata.children else xr.Dataset()
        for group in ("observed_data", "constant_data")
    )
    if program.schema.network.lags:
        if SEQUENCES in fixed or not np.array_equal(
            seen.get(SEQUENCES, own := checksums(program)), own
        ):
            raise DataError(
                "The draws were not fitted to the sequences that the data hold. Give the rows "
                "that made the model."
            )
        return
    names, columns = variable_names(program), observations(program)
    # The groups, and given columns without gaps, are constant data even without an intervention.
    data = [n for n, v in zip(names, program.schema.variables, strict=False) if not v.modelled]
    data = [name for name in (*data, *names[len(program.nodes) :]) if name in fixed]
    seen, fixed = seen.assign({name: fixed[name] for name in data}), fixed.drop_vars(data)
    for name, column in zip(names, columns, strict=True):
        if name in fixed:
            raise ModelError(
                f"{name!r} was set by pm.do, so these draws are not a fit of the whole network. "
                "Sample the model without that intervention, and ask fit.query(..., do=...)."
            )
        if name in seen and not np.array_equal(seen[name], column, equal_nan=True):
            raise DataError(
                f"The draws were fitted to other values of {name!r} than the data hold. "
                "Give the rows that the model observed, in the same order."
            )


def _require_no_others(program: Program, idata: xr.DataTree) -> None:
    """Refuse draws with parameters that the nodes lack here, since the rest depend on them."""
    auxiliaries = {"zeros", *(name for own in DEFINED.values() for name in own.auxiliaries)}
    kinds = {*_KINDS, *auxiliaries, *(f"{name}_slope" for name in auxiliaries)}
    kinds |= {
        f"{kind}.{safe_name(c)}" for kind in GROUP_KINDS for c in program.schema.network.groups
    }
    for node in program.nodes:
        lacking = kinds if node.tied else kinds - set(parts(node))
        names = (f"{safe_name(node.name)}.{kind}" for kind in sorted(lacking))
        if others := [name for name in names if name in idata["posterior"].data_vars]:
            raise ModelError(
                f"The draws have {listing(others)}, which {node.name!r} does not have in this "
                "network. Give the network that made the model."
            )
