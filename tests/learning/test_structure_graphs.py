"""CPDAGs, distances and arc probabilities against enumeration of all graphs."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesbn as bbn
from bayesbn.learning.equivalence import orient


@cache
def all_graphs(n):
    """Give every acyclic (graph, parent, child) matrix: all subgraphs of all orders."""
    upper = np.zeros((2 ** (n * (n - 1) // 2), n, n), bool)
    upper[:, *np.triu_indices(n, 1)] = list(product([False, True], repeat=n * (n - 1) // 2))
    graphs = np.concatenate([upper[:, list(p)][:, :, list(p)] for p in permutations(range(n))])
    keys = graphs.reshape(len(graphs), -1) @ 2 ** np.arange(n * n)
    return graphs[np.unique(keys, return_index=True)[1]]


@cache
def classes_of_four():
    """Group the graphs on four nodes by skeleton and colliders (Verma and Pearl's criterion)."""
    classes = defaultdict(list)
    for graph in all_graphs(4):
        arcs = {("abcd"[i], "abcd"[j]) for i, j in np.argwhere(graph)}
        skeleton = frozenset(map(frozenset, arcs))
        colliders = frozenset(
            (a, b, c) for (a, c), (b, d) in combinations(sorted(arcs), 2) if c == d
            if {a, b} not in skeleton
        )  # fmt: skip
        classes[skeleton, colliders].append(arcs)
    return classes


def test_cpdag_keeps_the_directions_that_a_whole_class_shares():
    classes = classes_of_four()
    assert (len(all_graphs(4)), len(classes)) == (543, 185)
    for (skeleton, _), members in classes.items():
        for arcs in members:
            found = bbn.cpdag([*"abcd", *arcs])
            assert set(found.directed) == set.intersection(*members)
            assert set(map(frozenset, found.directed + found.undirected)) == skeleton


def test_known_directions_decide_all_that_the_remaining_graphs_share():
    for members in classes_of_four().values():
        for arcs in members:
            parents = {child: tuple(a for a, b in arcs if b == child) for child in "abcd"}
            for fixed in (set(some) for k in range(4) for some in combinations(arcs, k)):
                allowed = [other for other in members if fixed <= other]
                assert set(orient(parents, fixed).directed) == set.intersection(*allowed)


@pytest.mark.parametrize(
    ("constraints", "undecided"),
    [
        ({}, 3),
        ({"tiers": [["a"], ["b"]]}, 0),
        ({"tiers": [["a", "b", "c"], ["d"]]}, 2),
        ({"forbidden": [("c", "b")]}, 1),
        ({"required": [("b", "a")]}, 2),
    ],
)
def test_a_search_calls_undecided_only_what_its_constraints_leave_open(constraints, undecided):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 4)).cumsum(axis=1))
    learned = bbn.learn_structure(
        data.set_axis(list("abcd"), axis=1), random_seed=1, progressbar=False, **constraints
    )
    first, second = constraints.get("tiers", [[], []])
    barred = {*constraints.get("forbidden", ()), *product(second, first)}
    (members,) = (m for m in classes_of_four().values() if set(learned.network.arcs) in m)
    allowed = [m for m in members if set(constraints.get("required", ())) <= m and not m & barred]
    assert set(learned.cpdag.directed) == set.intersection(*allowed)
    assert bbn.cpdag(learned) == learned.cpdag
    assert repr(learned).count("(direction undecided)") == undecided
    assert learned._repr_html_().count("<td>undecided") == undecided
    assert bbn.shd(learned.cpdag, "[a][b|a][c|b][d|c]") == 0


def test_shd_counts_pairs_that_differ_between_classes():
    chain = bbn.Network("[a][b|a][c|b][d]")
    assert bbn.shd(chain, "[c][b|c][a|b][d]") == 0
    assert bbn.shd(chain, "[a][c][b|a:c][d]") == 2
    assert bbn.shd(bbn.cpdag(chain), "[a][b|a][c][d|c]") == 2
    assert bbn.shd("[a][c][b|a:c][d|b]", "[d][c][b|d:c][a|b]") == 2
    with pytest.raises(bbn.BayesBNError, match="'d'"):
        bbn.shd(chain, "[a][b][c]")


def gaussian_rows(n_nodes, n_rows, slope=0.5):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n_rows, n_nodes))
    for node in range(2, n_nodes):
        values[:, node] += slope * (values[:, node - 1] - values[:, node - 2] * (node % 2 == 0))
    return pd.DataFrame(values, columns=list("abcdefghijklmnop"[:n_nodes]))


def enumerated(frame, keep=None):
    (n, size), graphs = frame.shape, all_graphs(frame.shape[1])
    graphs, values = graphs if keep is None else graphs[keep(graphs)], frame.to_numpy()
    bic = np.empty((size, 2**size))
    for node, mask in product(range(size), range(2**size)):
        parents = [p for p in range(size) if mask >> p & 1 and p != node]
        design = np.column_stack([np.ones(n), values[:, parents]])
        squares = np.linalg.lstsq(design, values[:, node])[1][0]
        bic[node, mask] = -n / 2 * np.log(squares) - len(parents) / 2 * np.log(n)
    scores = bic[np.arange(size), 2 ** np.arange(size) @ graphs].sum(axis=1)
    return np.tensordot(special.softmax(scores), graphs, 1)


def probabilities(frame, **settings):
    settings = {"score": "bic", "random_seed": 1, "progressbar": False, **settings}
    return bbn.arc_probabilities(frame, **settings)


CONSTRAINTS = {
    "required": [("e", "d")],
    "forbidden": [("b", "c")],
    "tiers": [["a"], ["c", "d"]],
    "max_parents": 2,
}


def meets_constraints(g):
    barred = g[:, 1, 2] | g[:, 2, 0] | g[:, 3, 0]
    return g[:, 4, 3] & ~barred & (g.sum(axis=1).max(axis=1) <= 2)


@pytest.mark.parametrize(("n_nodes", "n_rows"), [(1, 30), (2, 30), (4, 30), (5, 30), (5, 20_000)])
def test_exact_probabilities_match_enumeration(n_nodes, n_rows):
    frame = gaussian_rows(n_nodes, n_rows)
    found = probabilities(frame)
    assert (found.method, found.error) == ("exact", 0)
    np.testing.assert_allclose(found.probabilities, enumerated(frame), atol=1e-5)


def test_exact_probabilities_match_enumeration_under_constraints():
    frame = gaussian_rows(5, 30)
    found = probabilities(frame, **CONSTRAINTS).probabilities
    np.testing.assert_allclose(found, enumerated(frame, meets_constraints), atol=1e-5)


@pytest.mark.parametrize(("constrained", "temperatures"), [(False, 1), (False, 4), (True, 2)])
def test_mcmc_matches_enumeration(constrained, temperatures):
    # With so few rows the prior shows, and so would a bias towards graphs with many orders.
    frame, settings = gaussian_rows(5, 20), CONSTRAINTS if constrained else {}
    found = probabilities(
        frame, method="mcmc", chains=12, draws=2000, temperatures=temperatures, **settings
    )
    expected = enumerated(frame, meets_constraints if constrained else None)
    assert 0 < found.error < 0.01
    np.testing.assert_allclose(found.probabilities, expected, atol=4 * found.error)


def test_mcmc_matches_the_exact_method_on_a_peaked_posterior():
    frame = gaussian_rows(8, 1000, slope=0.8)
    found = probabilities(frame, method="mcmc", chains=8, max_parents=3)
    assert found.error < 0.03
    exact = probabilities(frame, max_parents=3).probabilities
    np.testing.assert_allclose(found.probabilities, exact, atol=4 * found.error)


def test_a_larger_network_gets_candidates_and_repeats_on_an_executor():
    frame, settings = gaussian_rows(13, 1000), {"candidates": 6, "draws": 300}
    found = probabilities(frame, **settings)
    with ThreadPoolExecutor(2) as executor:
        again = probabilities(frame, executor=executor, **settings)
    pd.testing.assert_frame_equal(found.probabilities, again.probabilities)
    assert found.method == "mcmc"
    assert "6 candidates" in found.prior
    names = list(frame)
    true = {(names[i - 1], names[i]) for i in range(2, 13)}
    true |= {(names[i - 2], names[i]) for i in range(2, 13, 2)}
    assert set(map(frozenset, true)) <= set(map(frozenset, found.consensus().arcs))


def test_chains_that_disagree_warn():
    with pytest.warns(bbn.ConvergenceWarning, match="disagree"):
        probabilities(gaussian_rows(5, 20), method="mcmc", draws=2)


def test_gaps_are_averaged_over():
    frame = gaussian_rows(3, 300, slope=1)
    found = probabilities(frame.mask(np.random.default_rng(1).random(frame.shape) < 0.2))
    assert found.imputation_error > 0
    assert set(found.consensus().arcs) == {("a", "c"), ("b", "c")}


def observed_evidence(x, y, arc):
    """Give Laplace's log marginal likelihood of the observed cells, with x as y's parent or not."""

    def loss(theta):
        (a, b, log_s, log_t), slope = theta[:4], theta[4:].sum()
        s, t, seen = np.exp(log_s), np.exp(log_t), ~np.isnan(x)
        mean, sd = b + slope * np.where(seen, x, a), np.where(seen, t, np.hypot(t, slope * s))
        prior = stats.norm.logpdf([a, b, *theta[4:]], 0, 2.5), stats.norm.logpdf(theta[2:4], -0.5)
        return -sum(
            map(np.nansum, [*prior, stats.norm.logpdf([x, y], [a + 0 * y, mean], [s + 0 * sd, sd])])
        )

    top = optimize.minimize(loss, np.zeros(4 + arc))
    steps = 1e-3 * np.eye(len(top.x))
    hessian = [
        [sum(i * j * loss(top.x + i * u + j * v) for i in (1, -1) for j in (1, -1)) for u in steps]
        for v in steps
    ]
    return -top.fun - np.linalg.slogdet(np.array(hessian) / 4e-6 / (2 * np.pi))[1] / 2


def test_gaps_do_not_make_a_doubtful_arc_look_sure():
    # Fifty complete rows with a correlation of 0.36, among rows that hold one of the two.
    rng = np.random.default_rng(0)
    both = np.linalg.qr(np.column_stack([np.ones(50), rng.normal(size=(50, 2))]))[0][:, 1:] * 7
    single = np.where(np.eye(2).repeat(100, axis=0), rng.normal(size=(200, 2)), np.nan)
    frame = pd.DataFrame(np.vstack([both @ [[1, 0.36], [0, 0.933]], single]), columns=["x", "y"])
    x, y = ((frame - frame.mean()) / frame.std()).to_numpy().T
    logs = [observed_evidence(x, y, 0), observed_evidence(x, y, 1), observed_evidence(y, x, 1)]
    expected = 1 - special.softmax(logs)[0]
    found = bbn.arc_probabilities(frame, imputations=100, random_seed=0, progressbar=False)
    assert 0.3 < expected < 0.8
    # The two directions err together, so the pair's standard error is up to twice either's.
    assert found.probabilities.sum(axis=None) == pytest.approx(
        expected, abs=3 * 2 * found.imputation_error
    )
    assert found.imputation_error < 0.025


def test_consensus_joins_split_directions_and_breaks_cycles():
    base = probabilities(gaussian_rows(4, 30))
    p = base.probabilities * 0
    p.loc["a", "b"], p.loc["b", "c"], p.loc["c", "a"], p.loc["a", "c"] = 0.8, 0.7, 0.45, 0.4
    found = replace(base, probabilities=p)
    assert set(found.consensus().arcs) == {("a", "b"), ("b", "c"), ("a", "c")}
    assert set(found.consensus(0.75).arcs) == {("a", "b"), ("c", "a")}
    assert found.consensus(0.9).names == tuple("abcd")
    assert "0.800" in repr(found)
    with pytest.raises(bbn.BayesBNError, match="threshold"):
        found.consensus(50)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "exact"}, "11 nodes"),
        ({"chains": 1}, "chains"),
        ({"forbiden": []}, "Did you mean 'forbidden'"),
        ({"candidates": 1, "required": [("a", "c"), ("b", "c")]}, "candidates"),
    ],
)
def test_arc_probabilities_refuses(settings, message):
    with pytest.raises(bbn.BayesBNError, match=message):
        probabilities(gaussian_rows(12, 30), **settings)


def test_kl_divergence_matches_the_closed_form():
    def model(rain, slope, sigma):
        network = bbn.Network("[rain][mud|rain]", nominal={"rain": [0, 1]}, continuous=["mud"])
        mud = {"coefficients": {"Intercept": 0, "rain[1]": slope}, "sigma": sigma}
        return bbn.known(network, {"rain": {"table": [1 - rain, rain]}, "mud": mud})

    truth = model(0.3, 2, 1)
    expected = special.rel_entr([0.7, 0.3], 0.5).sum() + np.log(2) + (1 + 0.3 * 1) / 8 - 0.5
    found = bbn.kl_divergence(truth, model(0.5, 1, 2), random_seed=1)
    assert 0 < found.se < 0.01
    assert found.value == pytest.approx(expected, abs=4 * found.se)
    assert bbn.kl_divergence(truth, truth, n=10) == (0, 0)
    other = bbn.known(bbn.Network("[rain]", nominal={"rain": [0, 1]}), {"rain": {"table": [1, 0]}})
    with pytest.raises(bbn.BayesBNError, match="'mud'"):
        bbn.kl_divergence(truth, other)
