"""Stationary distributions against closed forms."""

import numpy as np
import pytest
from scipy import sparse

from dcsa_mpi.analysis.chains import Chain, compute_stationary_distribution


@pytest.mark.parametrize("size", [30, 1200])
@pytest.mark.parametrize("kind", ["expander", "periodic path", "nearly reducible"])
def test_random_walk_distribution_is_proportional_to_weighted_degree(kind, size):
    rng, weights, half = np.random.default_rng(0), np.zeros((size, size)), size // 2
    weights[np.arange(size - 1), np.arange(1, size)] = rng.uniform(1, 2, size - 1)
    if kind != "periodic path":
        weights[np.arange(size).repeat(4), rng.integers(size, size=4 * size)] += 1
    if kind == "nearly reducible":
        weights[:half, half:] *= 1e-6
        weights[half:, :half] *= 1e-6
        weights[half:, half:] *= 3
    weights += weights.T
    degrees = weights.sum(axis=1)
    for convert in (np.asarray, sparse.csr_array):
        distribution = compute_stationary_distribution(convert(weights / degrees[:, None]))
        np.testing.assert_allclose(distribution, degrees / degrees.sum(), rtol=1e-7)


def test_transient_states_have_zero_probability_and_two_classes_are_rejected():
    assert compute_stationary_distribution([[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]]).tolist() == [0, 0.5, 0.5]
    with pytest.raises(ValueError, match=r"states \d and \d never reach each other"):
        compute_stationary_distribution(np.eye(2))


@pytest.mark.parametrize("row_ids", [range(6), [0, 1, 0, 2, 1, 0], [0] * 6])
def test_chain_with_repeated_rows_matches_its_dense_powers(row_ids):
    rng = np.random.default_rng(0)
    matrix = rng.dirichlet(np.full(6, 0.3), 6)[list(row_ids)]
    chain, limit = Chain(matrix), np.linalg.matrix_power(matrix, 4096)
    differences = [np.linalg.matrix_power(matrix, steps) - limit for steps in range(300)]
    expected = [np.abs(difference).sum(axis=1).max() / 2 for difference in differences[:8]]
    np.testing.assert_allclose([chain.compute_distance(steps) for steps in range(8)], expected, atol=1e-11)
    assert chain.rho == pytest.approx(np.sort(np.abs(np.linalg.eigvals(matrix)))[-2], abs=1e-7)
    values = differences[0] @ rng.normal(size=(6, 2))
    np.testing.assert_allclose(chain.sum_expectations(values), sum(differences) @ values, atol=1e-9)
