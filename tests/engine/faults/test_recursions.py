"""Each fault against a dense recursion that shares no code with the engine."""

import networkx as nx
import numba
import numpy as np
import pytest
from scipy import stats

import dcsa_mpi as dcsa

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.errors.ConvergenceWarning")

AGENT_COUNT, DIM, STEP_SIZE, ITERATIONS, SEED = 9, 5, 0.05, 40, 3
GRAPH = nx.circulant_graph(AGENT_COUNT, [1, 2])
GRAPH.add_edge(0, 4)
ADJACENCY = nx.to_numpy_array(GRAPH, range(AGENT_COUNT))
W = np.eye(AGENT_COUNT) + (ADJACENCY - np.diag(ADJACENCY.sum(axis=1))) / 8
TARGETS, THETA0 = np.random.default_rng(0).normal(3, 1, (2, AGENT_COUNT, DIM))
PROBABILITIES = np.linspace(0.3, 1.0, AGENT_COUNT)


def make_agent(i):
    """The sample counts the agent's transitions, so that a wrong number of them changes F."""
    return dcsa.Agent(lambda k, theta, _: TARGETS[i] + np.cos(k) - theta, lambda k, _, rng: k + 1, 0)


def solve(**settings):
    defaults = {"weights": W, "step_size": dcsa.constant(STEP_SIZE), "iterations": ITERATIONS, "seed": SEED}
    return dcsa.solve(make_agent, theta0=THETA0, **defaults | settings)


def hash_indices(key, *indices):
    """SplitMix64, nested."""
    for index in indices:
        key = (key + (int(index) + 1) * 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


def get_key(purpose):
    return int(np.random.SeedSequence(SEED, spawn_key=(purpose,)).generate_state(1, np.uint64)[0])


def draw_normals(k, agent, index):
    key = hash_indices(get_key(7), k, 1, agent, index)
    levels = [hash_indices(key, column // 4) >> 16 * (column % 4) & 0xFFFF for column in range(DIM)]
    return stats.norm.ppf((np.array(levels) + 0.5) / 2**16).astype(np.float32).astype(float)


def clip_differences(values, weights, radius=None):
    differences = values[1:] - values[0]
    distances = np.linalg.norm(differences, axis=1)
    radius = np.sort(distances)[-2] if radius is None else radius
    return values[0] + weights[1:] * np.minimum(1, radius / np.maximum(distances, 1e-300)) @ differences


AGGREGATORS = {
    "mean": lambda values, weights: weights @ values,
    "trimmed-mean:1": lambda values, _: np.vstack([values[0], np.sort(values[1:], axis=0)[1:-1]]).mean(axis=0),
    "median": lambda values, _: np.median(values, axis=0),
    "clipped-gossip": clip_differences,
    "clipped-gossip:0.2": lambda values, weights: clip_differences(values, weights, 0.2),
}
ATTACKS = {
    "sign-flip": lambda value, benign, normals: -value,
    "gaussian": lambda value, benign, normals: 100 * normals,
    "alie": lambda value, benign, normals: benign.mean(axis=0) - stats.norm.ppf(4 / 8) * benign.std(axis=0, ddof=1),
    "alie:1.5": lambda value, benign, normals: benign.mean(axis=0) - 1.5 * benign.std(axis=0, ddof=1),
}


def run_dense(
    participation=1.0,
    dropout=None,
    link_noise=0.0,
    consensus_gain=1.0,
    byzantine=(),
    attack="sign-flip",
    aggregator="mean",
    momentum=0.0,
):
    theta, samples, velocity = THETA0.copy(), np.zeros(AGENT_COUNT), np.zeros_like(THETA0)
    probabilities = np.broadcast_to(participation, AGENT_COUNT)
    for k in range(ITERATIONS):
        draws = np.array([hash_indices(get_key(6), k, i) / 2**64 for i in range(AGENT_COUNT)])
        is_active = (draws < probabilities) & [k < (dropout or {}).get(i, np.inf) for i in range(AGENT_COUNT)]
        previous = theta.copy()
        for i in np.flatnonzero(is_active):
            senders = [j for j in np.flatnonzero(ADJACENCY[i]) if is_active[j] or aggregator != "mean"]
            weights = W[i, senders] * is_active[senders]
            values = previous[[i, *(j if is_active[j] else i for j in senders)]]
            benign = previous[[i, *(j for j in senders if is_active[j] and j not in byzantine)]]
            for row, j in enumerate(senders, 1):
                if is_active[j] and j in byzantine and i not in byzantine:
                    values[row] = ATTACKS[attack](values[row], benign, draw_normals(k, i, 2 * row))
                if is_active[j] and link_noise and aggregator != "mean":
                    values[row] += link_noise * draw_normals(k, i, 2 * row + 1)
            mixed = AGGREGATORS[aggregator](values, np.array([1 - weights.sum(), *weights]))
            if link_noise and aggregator == "mean":
                mixed += link_noise * np.linalg.norm(weights) * draw_normals(k, i, 1)
            velocity[i] = momentum * velocity[i] + (TARGETS[i] + np.cos(samples[i]) - previous[i]) / probabilities[i]
            theta[i] += consensus_gain * (mixed - previous[i]) + STEP_SIZE * velocity[i]
        samples += is_active
    return theta


@pytest.mark.parametrize(
    "faults",
    [
        {"participation": 0.6},
        {"participation": PROBABILITIES, "momentum": 0.5},
        {"dropout": {2: 10, 5: 0}},
        {"link_noise": 0.3},
        {"link_noise": 0.3, "consensus_gain": 0.4, "participation": 0.7, "byzantine": [1, 2], "attack": "gaussian"},
        *({"byzantine": [2], "attack": attack} for attack in ATTACKS),
        {"byzantine": [1, 2, 3], "attack": "alie:1.5"},
        *({"byzantine": [2], "attack": "gaussian", "aggregator": name} for name in list(AGGREGATORS)[1:]),
        *(
            {"byzantine": [2], "aggregator": name, "participation": 0.7, "link_noise": 0.1, "consensus_gain": 0.5}
            for name in list(AGGREGATORS)[1:4]
        ),
    ],
    ids=str,
)
def test_iterates_follow_the_dense_recursion(faults):
    expected, result = run_dense(**faults), solve(**faults)
    np.testing.assert_allclose(result.theta, expected, rtol=1e-10, atol=1e-10)
    counted = np.delete(expected, [*faults.get("byzantine", ()), *faults.get("dropout", ())], axis=0)
    np.testing.assert_allclose(result.theta_mean, counted.mean(axis=0))
    assert result.history["consensus_error"][-1] == pytest.approx(np.sum((counted - counted.mean(axis=0)) ** 2))
    assert np.abs(result.theta - run_dense()).max() > 1e-3


@pytest.mark.parametrize("attack", ["sign-flip", "gaussian", "alie:10", lambda value: np.full(DIM, 1e6)])
def test_each_defence_bounds_an_attack_that_defeats_the_mean(attack):
    def compute_error(aggregator):
        try:
            result = solve(byzantine=[2], attack=attack, aggregator=aggregator, iterations=200)
        except dcsa.DivergedError:
            return np.inf
        return np.abs(result.theta_mean - np.delete(TARGETS, 2, axis=0).mean(axis=0)).max()

    assert max(map(compute_error, ["trimmed-mean:1", "median", "clipped-gossip"])) < 1.2
    assert compute_error("mean") > 1.5


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_values_never_pass_an_aggregator(value):
    settings = {"byzantine": [1, 2, 3, 5], "attack": lambda _: value}  # more attackers than any rule tolerates
    for aggregator in (*list(AGGREGATORS)[1:], lambda values: values.mean(axis=0)):
        assert np.abs(solve(aggregator=aggregator, **settings).theta).max() < 10
    with pytest.raises(dcsa.DivergedError, match="under attack"):
        solve(**settings)


def test_user_functions_match_built_in_ones_when_plain_or_compiled():
    def send_noise(value, benign, rng, iteration):
        return benign[0] + iteration * rng.standard_normal(len(value))

    def compute_midpoint(values):
        return (values[0] + values[-1]) / 2

    expected = solve(byzantine=[2], aggregator="median").theta
    actual = solve(byzantine=[2], attack=lambda value: -value, aggregator=lambda values: np.median(values, axis=0))
    np.testing.assert_allclose(actual.theta, expected)
    plain = solve(byzantine=[8], attack=send_noise, aggregator=compute_midpoint)
    compiled = solve(byzantine=[8], attack=numba.njit(send_noise), aggregator=numba.njit(compute_midpoint))
    assert np.array_equal(plain.theta, compiled.theta) and np.abs(plain.theta).max() > 10


def test_user_algorithm_sees_the_faults_through_mix_and_gather():
    def step_with_mix(state, context):
        state.theta[:] = context.mix(state.theta) + context.step_size * context.evaluate(state.theta)

    def step_with_gather(state, context):
        mixed = np.array([weights @ values for values, weights in context.gather(state.theta)])
        state.theta[:] = mixed + context.step_size * context.evaluate(state.theta)

    faults = {"participation": 0.7, "dropout": {4: 20}, "byzantine": [2], "attack": "gaussian"}
    for step, aggregator in ((step_with_mix, "median"), (step_with_gather, "mean")):
        result = solve(algorithm=dcsa.Algorithm(step), aggregator=aggregator, replicas=2, **faults)
        np.testing.assert_allclose(result.theta, run_dense(aggregator=aggregator, **faults), atol=1e-10)


def test_link_noise_is_gaussian_and_independent_between_agents_and_replicas():
    result = solve(link_noise=2.0, iterations=1, replicas=200)
    deviations = 2.0 * np.linalg.norm(W * ADJACENCY, axis=1, keepdims=True)
    noise = ((result.arrays["replica_theta"] - solve(iterations=1).theta) / deviations).reshape(200, -1)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(noise.T) - np.eye(noise.shape[1])).max() < 0.3


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"attack": lambda value: 1 / 0}, "attack, iteration 0.*ZeroDivisionError"),
        ({"attack": lambda value: value[:2]}, "attack must return"),
        ({"attack": lambda: 0.0}, r"attack must take \(value"),
        ({"aggregator": lambda values: values}, "aggregator must return"),
    ],
)
def test_errors_in_user_functions_name_the_function(functions, message):
    with pytest.raises((dcsa.AgentError, dcsa.InputError), match=message):
        solve(byzantine=[2], **functions)


@pytest.mark.parametrize("agent_count", [7, 8, 17, 38])
@pytest.mark.parametrize("aggregator", ["median", "clipped-gossip"])
def test_aggregators_on_a_complete_graph(aggregator, agent_count):
    theta0 = np.random.default_rng(agent_count).normal(size=(agent_count, DIM)).round(1)  # with ties
    agent = dcsa.Agent(lambda x, theta, _: 0 * theta, lambda x, _, rng: 0, 0)
    settings = {"weights": "max-degree", "step_size": dcsa.constant(STEP_SIZE), "iterations": 1}
    result = dcsa.solve(lambda _: agent, "complete", theta0, agents=agent_count, aggregator=aggregator, **settings)
    weights = np.full(agent_count, 1 / agent_count)
    expected = [AGGREGATORS[aggregator](np.roll(theta0, -i, axis=0), weights) for i in range(agent_count)]
    np.testing.assert_allclose(result.theta, expected, atol=1e-12)
