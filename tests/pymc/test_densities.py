"""The engine and both PyMC forms have one density, which is that of brute force."""

from functools import cache
from itertools import product
from unittest.mock import patch

import numpy as np
import oracle
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from examples import random_problem
from named_programs import NAMED
from oracle import Oracle, finite_differences
from own_families import EVERY_NUMERIC
from prior_oracle import scipy_prior, support
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph.traversal import ancestors
from rich_programs import rich_program
from scipy import linalg, stats

import bayesbn as bbn
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import plain_density
from bayesbn.engine.warmup import refit
from bayesbn.families.family import BUILT_IN, find_family
from bayesbn.model.labelled import parts, to_dataset
from bayesbn.posterior.draws import Draws
from bayesbn.pymc.model import read_program
from bayesbn.pymc.ops import LogLikelihood

# Evaluated without compiling, which for this many graphs would take an hour.
PLAIN = pytensor.compile.Mode(linker="py", optimizer=None)
STEP = 1e-4
# The seeds from the first up give rich programs. All sums over counts stop at the second.
RICH, CUT = 100, 12
SEEDS = [*range(16), 106, 114, 120, 125, 132, 133, 140, 161]
# These get one more grouping column, of the kind that the seed's last digit names.
ANY_GROUPS = {1, 5, 6, 7, 8, 9, 12, 13, 14, 114, 120}


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


def function(inputs, outputs, shapes):
    """Make a function that takes its inputs end to end."""
    run = pytensor.function(inputs, outputs, mode=PLAIN, on_unused_input="ignore")
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1]
    return lambda x: run(*map(np.reshape, np.split(x, ends), shapes))


def with_gradient(inputs, terms, shapes):
    # Rewriting their sum would make one addition of it, which uncompiled takes at most 32 terms.
    logp = sum(term.sum() for term in pm.pytensorf.rewrite_pregrad(terms))
    gradient = pt.concatenate([part.ravel() for part in pytensor.grad(logp, inputs)])
    return function(inputs, [logp, gradient], shapes)


def jacobians(points, xs):
    """Give the (x, coordinate, entry) slopes of a map that takes many points at once."""
    steps = STEP * np.eye(n := len(xs[0]))
    up, down = (np.array(points(np.vstack([x + s for x in xs]))) for s in (steps, -steps))
    return (up - down).reshape(len(xs), n, -1) / (2 * STEP)


SURVIVAL = {
    "weibull": lambda y, eta, shape: stats.weibull_min.sf(y, shape, scale=np.exp(eta)),
    "lognormal": lambda y, eta, sigma: stats.lognorm.sf(y, sigma, scale=np.exp(eta)),
}


class BruteForce(Oracle):
    """The oracle, with its sums cut where the model's are, and with the model's spare values.

    Where a hurdle's missing value is zero, the model still holds a positive one, at its density.
    """

    def factor(self, name, values, group):
        with patch.dict(oracle.DENSITIES, SURVIVAL if name in self.censored else {}):
            found = super().factor(name, values, group)
        if name not in self.spare:
            return found
        return found * super().factor(name, values | {name: self.filled[name]}, group) / (1 - found)

    def log_joint(self, row, filled=(), do=()):
        """Score all of a row, with its unknown values ``filled`` in and some nodes set."""
        given, self.filled, total = row.dropna().to_dict() | dict(filled), filled, 0.0
        group = tuple(map(given.pop, self.columns))
        fixed = {name: given.pop(name) for name in do}
        events = ((name, node.event) for name, node in self.network.nodes.items() if node.event)
        censored = {name for name, event in events if given.pop(event, 1) == 0}
        assert not any(filled[name] < row[name] for name in censored.intersection(filled))
        self.censored = censored.difference(filled)
        hurdles = [name for name in filled if self.variables[name].family.hurdle]
        for chosen in product([False, True], repeat=len(hurdles)):
            self.spare = {name for name, zero in zip(hurdles, chosen, strict=True) if zero}
            zeros = {name: (self.variables[name].bounds or [0])[0] for name in self.spare}
            with patch.object(oracle, "MOST_COUNTS", CUT):
                total += self.probability(given | zeros, group, fixed)
        return np.log(total)


class Problem:
    """A random program. A point is the generative model's free variables, end to end."""

    def __init__(self, seed):
        any_groups = seed in ANY_GROUPS
        if seed in NAMED:
            (self.network, self.data), seed = NAMED[seed](), 0
        elif seed >= RICH:
            self.network, self.data = rich_program(seed, any_groups=any_groups)
        else:
            drawn, data = random_problem(
                seed, n_rows=6, families=EVERY_NUMERIC, any_groups=any_groups
            )
            self.network, self.data = drawn.network, data.ffill() if seed % 4 == 3 else data
        variables = read_program(self.network, self.data, None).schema.variables
        self.cuts = {v.name: CUT for v in variables if v.family.counts}
        self.program = read_program(self.network, self.data, self.cuts)
        self.rng = np.random.default_rng(seed)
        # The generative model has a variable for every missing number.
        self.likelihood = Likelihood(self.program, eliminate=False)
        self.plain = plain_density(self.likelihood)
        self.model = bbn.to_pymc(self.network, self.data, by_node=True, cuts=self.cuts)
        self.names = [variable.name for variable in self.model.free_RVs]
        inputs, terms, shapes = self.log_terms(self.model)
        self.value_and_gradient = with_gradient(inputs, terms, shapes)

        # Effects that a structure confines have a density only within their support.
        bases = {
            part.name: np.kron(support(node, part.column), np.eye(np.prod(part.shape[1:])))
            for node in self.program.nodes
            for part in parts(node).values()
            if part.kind in ("group_effect", "group_aux_effect")
        }
        sizes = (np.prod(shape, dtype=int) for shape in shapes)
        self.free = linalg.block_diag(*map(bases.get, self.names, map(np.eye, sizes)))

    def log_terms(self, model):
        model = remove_value_transforms(model)
        free = [model[name] for name in self.names]
        inputs = [model.rvs_to_values[variable] for variable in free]
        dims = (model.named_vars_to_dims.get(name, ()) for name in self.names)
        shapes = [[len(model.coords[dim]) for dim in own] for own in dims]
        return inputs, model.logp(free + model.observed_RVs, sum=False), shapes

    def near(self, density):
        return density.start + self.rng.normal(0, 0.4, density.size)

    def labelled(self, thetas):
        """Give (draw, position) parameters as a fit holds them, and unknown cells in units."""
        layout, cases, schema = self.likelihood.layout, self.likelihood.cases, self.program.schema
        rows, columns = self.likelihood.unknown.nonzero()
        cells = thetas[:, layout.first_unknown :] * schema.scales[columns] + schema.centres[columns]
        keys = zip(cases.origin[rows], np.array(schema.network.names)[columns], strict=True)
        posterior = to_dataset(layout.nodes, layout.unpack(thetas.T), 1)
        return posterior, dict(zip(keys, cells.T, strict=True))

    def points(self, thetas):
        posterior, cells = self.labelled(np.array(thetas))
        named = {name: own.to_numpy().reshape(len(thetas), -1) for name, own in posterior.items()}
        for node in {node for _, node in cells}:
            rows = self.model.coords[f"{node}.missing.row"]
            named[f"{node}.missing"] = np.transpose([cells[row, node] for row in rows])
        assert set(named) == set(self.names)
        return np.hstack([named[name] for name in self.names])

    def brute_force(self, theta):
        return BruteForce(Draws(self.program.nodes, self.labelled(theta[None])[0], 0), 0)


problem = cache(Problem)


@pytest.mark.parametrize("seed", SEEDS)
def test_generative_model_is_brute_force(seed):
    own, constants = problem(seed), []
    evaluate = function(*own.log_terms(own.model))
    for _ in range(3):
        theta = own.plain.values(own.near(own.plain))
        terms = evaluate(own.points([theta])[0])
        priors, rows = dict(zip(own.names, terms, strict=False)), sum(terms[len(own.names) :])
        for name in (name for name in own.names if name.endswith(".missing")):
            rows[list(own.model.coords[f"{name}.row"])] += priors.pop(name)
        (shown, cells), brute_force = own.labelled(theta[None]), own.brute_force(theta)
        expected = [
            brute_force.log_joint(row, {n: value[0] for (at, n), value in cells.items() if at == i})
            for i, row in own.data.iterrows()
        ]
        np.testing.assert_allclose(rows, expected, atol=1e-8)
        # All labels are affine in what SciPy's priors are for, but a probability is from its odds.
        chances = [name for name in shown if name.endswith(("psi", "zeros"))]
        odds = sum(2 * np.log1p(-shown[name].values).sum() for name in chances)
        # A slope is held as its exponential.
        for node, drawn in zip(own.program.nodes, own.likelihood.layout.unpack(theta), strict=True):
            odds -= np.log(drawn.aux[:, :, [n == "spread" for n in node.response.aux_names]]).sum()
        expected = scipy_prior(own.likelihood.layout, theta) - odds
        constants.append(flat(priors.values()).sum() - expected)
    assert np.ptp(constants) < 1e-8


@pytest.mark.parametrize("operation", [pm.do, pm.observe])
@pytest.mark.parametrize("seed", SEEDS)
def test_setting_a_node_gives_the_density_of_brute_force(seed, operation):
    own = problem(seed)
    theta, network = own.plain.values(own.near(own.plain)), own.network
    variables = [v for v in own.program.schema.variables if network.role(v.name) != "event"]
    # Brute force would integrate a number that the model samples, so the rows keep none missing.
    chosen = [v for v in variables if f"{v.name}.missing" in own.names]
    chosen += [v for v in variables if v not in chosen and own.rng.random() < 0.4] or variables[:1]
    data, coded, constants = own.data.copy(), {}, {}
    for v in dict.fromkeys(chosen):
        if v.states:
            coded[v.name] = own.rng.integers(len(v.states), size=len(data))
            data[v.name] = np.array(v.states)[coded[v.name]]
        else:
            data[v.name] = own.rng.choice(own.data[v.name].dropna(), len(data))
    for v in (v for v in variables if not v.states):
        # Giving a child a value would make its missing parents matter.
        if v in chosen or operation is pm.observe:
            node, values = network.nodes.get(v.name, bbn.Node()), data[v.name].ffill()
            if network.role(v.name) == "trials":
                values[:] = own.data[v.name].max() + 3
            elif isinstance(node.trials, str):
                values = np.fmin(values, own.data[node.trials])
            data[v.name] = coded[v.name] = values.to_numpy(own.model[v.name].dtype)
            if node.event and operation is pm.observe:
                data[node.event] = constants[node.event] = np.ones(len(data), int)
    for v in (v for v in variables if v.name in coded and not v.modelled):
        constants[v.name] = coded.pop(v.name)

    model = operation(own.model, coded)
    pm.set_data(constants, model)
    terms = function(*own.log_terms(model))(own.points([theta])[0])
    brute_force, do = own.brute_force(theta), coded if operation is pm.do else ()
    expected = [brute_force.log_joint(row, do=do) for _, row in data.iterrows()]
    found = sum(terms[len(own.names) :], np.zeros(len(data)))
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("curved", [False, True])
@pytest.mark.parametrize("seed", [*SEEDS, *NAMED])
def test_engine_has_the_density_and_gradient_of_the_generative_model(seed, curved):
    own, constants = problem(seed), []
    density = own.plain
    if curved:
        density = refit(density, np.array([own.near(density) for _ in range(3)]), 2, own.rng)

    def points(xs):
        return own.points([density.values(x) for x in xs])

    for x in (own.near(density) for _ in range(3)):
        (ours, gradient), (slopes,) = density.function()(x), jacobians(points, [x])
        theirs, their_gradient = own.value_and_gradient(points([x])[0])
        ours += log_integral(density.function(), x, spare := linalg.null_space(slopes.T, 1e-9))
        constants.append(ours - theirs - log_volume(slopes @ own.free))
    assert np.ptp(constants) < 1e-5
    if spare.size:
        return

    directions = np.linalg.qr(own.rng.normal(size=(len(x), 3)))[0].T
    up, down = (log_volume(jacobians(points, x + s * directions) @ own.free) for s in (STEP, -STEP))
    expected = directions @ slopes @ their_gradient + (up - down) / (2 * STEP)
    np.testing.assert_allclose(directions @ gradient, expected, rtol=1e-4, atol=1e-3)


def log_volume(slopes):
    return np.log(np.linalg.svd(slopes, compute_uv=False)).sum(axis=-1)


def log_integral(function, x, spare):
    """Give the log of a density's integral along some directions, over its value at ``x``.

    The engine splits BYM2's effects in two, and is normal in what leaves their sum as it is.
    """
    if not spare.size:
        return 0.0
    slope = function(x)[1] @ spare
    curvature = np.array([slope - function(x + step)[1] @ spare for step in spare.T])
    return (slope @ np.linalg.solve(curvature, slope) - np.linalg.slogdet(curvature)[1]) / 2


@pytest.mark.parametrize("by_node", [False, True])
@pytest.mark.parametrize("seed", [*SEEDS, *NAMED])
def test_what_nuts_sees_in_pymc_is_that_density_in_other_coordinates(seed, by_node):
    own = problem(seed)
    with patch("bayesbn.pymc.packed.Likelihood", return_value=own.likelihood):
        model = own.model if by_node else bbn.to_pymc(own.network, own.data, cuts=own.cuts)
    # A flat variable cannot be drawn to learn its shape.
    logp, n_flat = model.logp(sum=False), own.likelihood.layout.n_unknown
    shapes = [[n_flat] if v.name == "missing" else v.shape.eval(mode=PLAIN) for v in model.free_RVs]
    shapes = [
        v.type.shape if by_node and None not in v.type.shape else shape
        for v, shape in zip(model.value_vars, shapes, strict=True)
    ]
    if by_node:
        named = function(model.value_vars, model.replace_rvs_by_values(model.free_RVs), shapes)
    else:
        (call,) = {
            v.owner for v in ancestors(logp) if v.owner and isinstance(v.owner.op, LogLikelihood)
        }
        packed = function(model.value_vars, call.inputs[0][:-1], shapes)

    def points(xs):
        return [flat(named(x)) for x in xs] if by_node else own.points(list(map(packed, xs)))

    x = own.rng.normal(0, 0.3, own.free.shape[1])
    evaluate = with_gradient(model.value_vars, logp, shapes)
    (value, gradient), direction = evaluate(x), own.rng.normal(size=len(x))
    # Both densities are normalised, so no constant is allowed for.
    expected = own.value_and_gradient(points([x])[0])[0]
    assert value == pytest.approx(
        expected + log_volume(jacobians(points, [x])[0] @ own.free), abs=1e-4
    )
    slope = finite_differences(lambda t: evaluate(x + t * direction)[0], np.zeros(1), 1e-6)
    assert gradient @ direction == pytest.approx(slope[0], rel=1e-5, abs=1e-5)


def test_the_random_programs_hold_every_kind_of_node_prior_and_gap():
    problems = list(map(problem, SEEDS))
    nodes = [node for own in problems for node in own.program.nodes]
    families = {node.response.family for node in nodes if node.variable.modelled}
    assert {own.base for own in families} == {*BUILT_IN.values(), *map(find_family, EVERY_NUMERIC)}
    kinds = {name.rpartition(".")[2] for own in problems for name in own.names}
    assert kinds >= {"cutpoint", "correlation", "group_effect", "interaction_sd", "missing"}
    assert any(node.heavy_tails for node in nodes)
    assert any(own.likelihood.cases.summed_counts for own in problems)
    assert any(own.network.latent for own in problems)
    assert set().union(*map(hard_cases, problems)) == {
        *("censored", "censored parent", "missing hurdle", "missing bounded", "inflated"),
        *("missing exposure", "missing trials", "fixed trials", "missing binomial"),
        *("curve in a gap", "steps by group", "steps in a gap", "given", "given with gaps"),
        *("spread in a gap", "spread of a missing hurdle"),
    }


def hard_cases(own):
    schema, cases = own.program.schema, own.likelihood.cases
    read = dict(zip(own.network.names, (cases.read | cases.hidden).any(axis=0), strict=True))
    for v, node in zip(schema.variables, own.program.nodes, strict=True):
        settings, event = own.network.nodes.get(v.name, bbn.Node()), schema.events.get(node.node)
        found = {
            "censored": event is not None and (cases.values[:, event] == 0).any(),
            "censored parent": node.node in cases.bounds,
            "missing hurdle": v.family.hurdle and read[v.name],
            "missing bounded": v.bounds and read[v.name],
            "inflated": v.family.name.startswith("zero_inflated"),
            "missing exposure": read.get(settings.exposure),
            "missing trials": read.get(settings.trials),
            "fixed trials": isinstance(settings.trials, int),
            "missing binomial": v.family.trials and read[v.name],
            "curve in a gap": any(map(read.get, settings.smooth or ())),
            "steps by group": any(
                w in h.columns for w, *_ in node.design.steps for h in node.hierarchies
            ),
            "steps in a gap": any(map(read.get, settings.monotonic or ())),
            "spread in a gap": any(map(read.get, settings.spread or ())),
            "spread of a missing hurdle": settings.spread and v.family.hurdle and read[v.name],
            "given": not v.modelled and not own.network.role(v.name),
            "given with gaps": v.given and read[v.name],
        }
        yield from (name for name, holds in found.items() if holds)
