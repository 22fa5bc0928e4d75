"""What keeps the cost of a draw in proportion to the number of levels."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import Delaunay

import bayesbn as bbn
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.preparation import prepare
from bayesbn.engine.warmup import warm_up
from bayesbn.terms.structures import Intrinsic


def lattice(width):
    places = np.arange(width * width).reshape(width, width)
    return np.vstack([np.c_[own[:-1].ravel(), own[1:].ravel()] for own in (places, places.T)])


def triangles(n):
    corners = Delaunay(np.random.default_rng(0).random((n, 2))).simplices
    return np.unique(np.sort(np.vstack([corners[:, :2], corners[:, 1:], corners[:, ::2]])), axis=0)


GRAPHS = {
    "lattice": lattice(12),
    "triangles": triangles(144),
    "path": np.c_[:143, 1:144],
    "star": np.c_[np.zeros(143, int), 1:144],
    "tree": np.c_[np.arange(1, 144) // 2, 1:144],
    "complete": np.transpose(np.triu_indices(144, 1)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_dissected_map_has_the_covariance_of_its_laplacian(name):
    pairs = np.random.default_rng(0).permutation(144)[GRAPHS[name]]
    adjacency = np.zeros((144, 144))
    adjacency[*pairs.T] = adjacency[*pairs.T[::-1]] = 1
    expected = np.linalg.pinv(np.diag(adjacency.sum(axis=1)) - adjacency, 1e-10, hermitian=True)
    expected /= np.exp(np.log(expected.diagonal()).mean())
    root = Intrinsic(144, pairs).effects(np.eye(143), np.zeros((0, 1)))
    np.testing.assert_allclose(root @ root.T, expected, atol=1e-9)


def test_the_prior_of_a_large_map_stays_sparse():
    (field,) = Intrinsic(2500, lattice(50)).fields
    assert field.regression.nnz < 45 * 2500


def noise_in_the_scales(column, n_levels):
    """Give the sd of the gradient in each scale over normal scores, which limits its steps."""
    rng, level = np.random.default_rng(1), np.arange(n_levels).repeat(10)
    smooth = np.sin(level // 30 / 2) * ("neighbours" in column)
    x = rng.normal(rng.normal(0, 0.5, n_levels)[level])
    y = rng.normal(rng.normal(0, 0.5, n_levels)[level] + smooth + 0.5 * x)
    network = bbn.Network("[x][y|x]", given=["x"], group={"level": column})
    program = prepare(network, pd.DataFrame({"level": level, "x": x, "y": y}))
    density = warm_up(Likelihood(program), rng, 2)[0]
    points = density.start + rng.normal(size=(200, density.size)) * ~density.is_scale
    function = density.function()
    return np.std([function(x)[1][density.is_scale] for x in points], axis=0)


def test_a_map_follows_its_spatial_share():
    # About 1.4, and 6 if the data's weight stays as it is at the typical share.
    assert noise_in_the_scales({"neighbours": lattice(30)}, 900)[1] < 3


def test_dropped_couplings_do_not_drown_an_sd_near_zero():
    # The slope's is about 0.15, and 1.1 if each level's own error alone decides what is dropped.
    assert noise_in_the_scales({}, 3000)[1] < 0.6
