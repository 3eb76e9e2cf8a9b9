import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph

import dcsa_mpi as dcsa
from dcsa_mpi.problems.rl.episodes import BIN_COUNT, build_episode_table, get_episode_bin
from dcsa_mpi.problems.rl.reachability import compute_distances
from dcsa_mpi.rl import Mdp, QLearning

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")  # several runs are short on purpose


def make_random_tasks(seed, agent_count=3, state_count=4, action_count=2):
    """Transitions, rewards, terminal moves and behaviours that differ between the agents."""
    rng = np.random.default_rng(seed)
    return [
        (
            rng.dirichlet(np.ones(state_count), (state_count, action_count)),
            rng.normal(agent, 1, (state_count, action_count)),
            rng.random((state_count, action_count, state_count)) < 0.2,
            rng.dirichlet(np.full(action_count, 3.0), state_count),
        )
        for agent in range(agent_count)
    ]


def build_mdps(tasks):
    return [Mdp.from_arrays(p, r, terminal=terminal, policy=policy) for p, r, terminal, policy in tasks]


def compute_pair_distribution(task, horizon):
    """From powers of the chain on (time, state), which restarts in state 0."""
    p, _, terminal, policy = task
    continuation, state_count = np.einsum("sa,sat->st", policy, p * ~terminal), len(p)
    chain = np.kron(np.eye(horizon, k=1) if horizon else np.eye(1), continuation)
    chain[:, 0] += 1 - chain.sum(axis=1)
    distribution = np.linalg.matrix_power((chain + np.eye(len(chain))) / 2, 4096)[0]
    return distribution.reshape(-1, state_count).sum(axis=0)[:, None] * policy


def run_weighted_value_iteration(tasks, gamma, horizon):
    weights, q = np.array([compute_pair_distribution(task, horizon) for task in tasks]), np.zeros(tasks[0][1].shape)
    for _ in range(400):
        backups = [r + gamma * (p * ~terminal) @ q.max(axis=1) for p, r, terminal, _ in tasks]
        q = np.average(backups, axis=0, weights=weights)
    return q


@given(st.integers(0, 10**6), st.sampled_from([None, 2, 7]))
def test_solution_matches_weighted_value_iteration(seed, horizon):
    tasks = make_random_tasks(seed)
    result = dcsa.solve(QLearning(build_mdps(tasks), gamma=0.9, horizon=horizon), iterations=0)
    np.testing.assert_allclose(result.theta_star, run_weighted_value_iteration(tasks, 0.9, horizon).ravel(), atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"horizon": 3}, {"iid": True}])
def test_heterogeneous_agents_converge_to_solution(options):
    tasks = make_random_tasks(1)
    result = dcsa.solve(QLearning(build_mdps(tasks), gamma=0.8, **options), "ring", iterations=1_000_000)
    expected = run_weighted_value_iteration(tasks, 0.8, options.get("horizon")).ravel()
    np.testing.assert_allclose(result.theta_mean, expected, atol=0.04)
    unweighted = np.mean([run_weighted_value_iteration([task], 0.8, None) for task in tasks], axis=0).ravel()
    assert np.abs(unweighted - expected).max() > 0.2


@pytest.mark.parametrize("features", [np.random.default_rng(0).random((8, 3)), "per-task"])
def test_nontabular_features_converge_to_solution(features):
    history = dcsa.solve(QLearning(build_mdps(make_random_tasks(2)), features, gamma=0.5), iterations=1_000_000).history
    assert history["optimality_error"][-1] < 1e-3 * history["optimality_error"][0]


@pytest.mark.parametrize(("terminal", "value"), [([False], 10.0), ([True], 1.0)])
def test_truncation_is_not_termination(terminal, value):
    problem = QLearning([Mdp.from_arrays([[[1.0]]], [[1.0]], terminal=terminal)], gamma=0.9, horizon=5)
    assert dcsa.solve(problem, iterations=1000).theta_mean == pytest.approx([value])


def test_greedy_ties_are_broken_at_random():
    moves = np.eye(3)[[[0, 1], [0, 2], [1, 2]]]
    corridor = Mdp.from_arrays(moves, moves[:, :, 2], terminal=[0, 0, 1])
    runs = [dcsa.solve(QLearning([corridor], exploration=0.0, episodes=1), seed=seed) for seed in range(8)]
    assert all(run.arrays["episodes"][0, 2] == 1 for run in runs)
    assert len({run.iterations for run in runs}) > 1


def test_run_ends_when_every_agent_completes_its_episodes():
    lines = [np.eye(6)[np.minimum(np.arange(6) + stride, 5)][:, None] for stride in (1, 3)]
    mdps = [Mdp.from_arrays(moves, np.ones((6, 1)), terminal=np.arange(6) == 5) for moves in lines]
    result = dcsa.solve(QLearning(mdps, episodes=10))
    assert result.iterations == 50 and result.converged is None
    assert result.arrays["episodes"][:, 2].tolist() == [3.5] * 10 + [2.0] * 15


@functools.cache
def list_episode_bins():
    return np.array([get_episode_bin(episode) for episode in range(20_000)])


@given(st.integers(1, 20_000))
def test_binning_preserves_episode_means(count):
    sums = np.bincount(list_episode_bins()[:count], minlength=BIN_COUNT)[None, :, None] * [
        2.0,
        -1.0,
    ]
    table = build_episode_table(sums, np.array([count]))
    assert table[-1, 0] == count and (table[:, 1:] == [2.0, -1.0, 1]).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: Mdp.from_arrays([[[0.5, 0.4]], [[0, 1]]], [[0], [0]]),
            "state 0, action 0: the probabilities sum to 0.9",
        ),
        (lambda: Mdp.from_arrays([[[1, 0]], [[2, -1]]], [[0], [0]]), "state 1, action 0: .* negative"),
        (lambda: Mdp.from_arrays([[[1.0]]], [1, 2]), "rewards must have shape"),
        (lambda: Mdp.from_arrays([[[1.0]]], [[1]], start=3), "start must be a state"),
        (
            lambda: QLearning(build_mdps(make_random_tasks(0) + make_random_tasks(0, 1, 5))),
            "agent 3's MDP has 5 states",
        ),
        (lambda: QLearning(build_mdps(make_random_tasks(0)), np.ones((7, 2))), "must have 8 rows"),
        (lambda: dcsa.solve(QLearning([Mdp.from_arrays([[[1.0]]], [[1]])], episodes=3)), "never end"),
    ],
)
def test_invalid_mdp_error_names_location(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_absorbing_nonterminal_state_is_rejected_without_horizon():
    mdp = Mdp.from_arrays([[[0.5, 0.49, 0.01]], [[0, 1, 0]], [[0, 0, 1]]], np.ones((3, 1)), terminal=[0, 1, 0])
    with pytest.raises(dcsa.InputError, match="agent 0's episodes never end after reaching state 2"):
        dcsa.solve(QLearning([mdp], episodes=50))
    assert dcsa.solve(QLearning([mdp], episodes=50, horizon=10)).description["findings"]["episodes"] == 50


def test_termination_depends_on_the_actions_of_a_fixed_policy():
    def solve(policy):
        transitions = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
        mdp = Mdp.from_arrays(transitions, np.ones((3, 2)), terminal=[0, 1, 0], policy=[policy] * 3)
        return dcsa.solve(QLearning([mdp], episodes=5))

    assert solve([1, 0]).iterations == 5
    with pytest.raises(dcsa.InputError, match="state 2"):
        solve([0.5, 0.5])


def test_greedy_cycle_raises_after_the_maximum_episode_length(monkeypatch):
    monkeypatch.setattr("dcsa_mpi.config.limits.HORIZON", 2000)
    mdp = Mdp.from_arrays(np.eye(2)[[[0, 1], [1, 1]]], [[1, 0], [0, 0]], terminal=[0, 1])
    with pytest.raises(dcsa.InputError, match=r"agent 0's episode has not terminated .* state 0"):
        dcsa.solve(QLearning([mdp], episodes=100, exploration=0))


@pytest.mark.parametrize("features", ["tabular", "per-task"])
def test_runs_of_one_problem_object_are_independent(features):
    def make_problem():
        return QLearning(build_mdps(make_random_tasks(0))[0], features, gamma=0.5, initial_q=2)

    problem, settings = make_problem(), {"iterations": 50, "step_size": 0.5}
    dcsa.solve(problem, agents=2, **settings)
    if features == "tabular":
        dcsa.solve(problem, agents=2, theta0=np.full(8, 9.0), **settings)
    actual, expected = (dcsa.solve(each, agents=3, **settings) for each in (problem, make_problem()))
    np.testing.assert_array_equal(actual.theta, expected.theta)


@given(st.integers(0, 10**6), st.floats(0, 0.5))
def test_distances_match_scipy(seed, density):
    rng = np.random.default_rng(seed)
    adjacency, sources = rng.random((12, 12)) < density, rng.choice(12, 2)
    origins, targets = rng.permutation(np.argwhere(adjacency)).T
    expected = csgraph.dijkstra(adjacency, indices=sources, unweighted=True, min_only=True)
    np.testing.assert_array_equal(compute_distances(origins, targets, np.isin(np.arange(12), sources)), expected)


def test_solution_of_a_large_stochastic_mdp_matches_value_iteration():
    rng, state_count = np.random.default_rng(0), 700
    successors, rewards = rng.integers(state_count, size=(2, state_count, 3)), rng.random((state_count, 3))
    successors[0, :, 0] = np.roll(np.arange(state_count), 1)  # every state is recurrent
    mdp, expected = Mdp.from_arrays(np.eye(state_count)[successors].mean(axis=0), rewards), rewards
    for _ in range(300):
        expected = rewards + 0.9 * expected.max(axis=1)[successors].mean(axis=0)
    result = dcsa.solve(QLearning(mdp, behaviour="uniform", gamma=0.9), agents=2, iterations=1)
    np.testing.assert_allclose(result.theta_star, expected.ravel(), rtol=1e-9)
