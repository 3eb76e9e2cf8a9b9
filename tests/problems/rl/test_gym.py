import itertools
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import dcsa_mpi as dcsa
from dcsa_mpi.errors import DcsaError
from dcsa_mpi.rl import GymLearning, Mdp, QLearning
from support import REPOSITORY

CARTPOLE_FEATURES = f"{REPOSITORY}/examples/gym_features.py:boxes"


def compute_start_value(name, aggregate):
    """Value iteration on the transition table, with `aggregate(state, action_values)` as the backup."""
    unwrapped = gymnasium.make(name).unwrapped
    values = np.zeros(len(unwrapped.P))
    for _ in range(600):
        for state, actions in unwrapped.P.items():
            q = [sum(p * (r + 0.99 * values[to] * (not end)) for p, to, r, end in actions[a]) for a in range(4)]
            values[state] = aggregate(state, q)
    return unwrapped.initial_state_distrib @ values


def assert_optimal(name, result):
    policy = result.theta_mean.reshape(-1, 4).argmax(axis=1)
    best = compute_start_value(name, lambda _, q: max(q))
    assert compute_start_value(name, lambda state, q: q[policy[state]]) == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1"])
def test_learned_policy_matches_value_iteration(name):
    assert_optimal(name, dcsa.run(problem="gym", env=name))


def test_mdp_from_gym_matches_value_iteration():
    lake = Mdp.from_gym(gymnasium.make("FrozenLake-v1"))
    result = dcsa.solve(QLearning(lake, behaviour="uniform"), agents=4, iterations=500_000)
    assert result.theta_star[:4].max() == pytest.approx(
        compute_start_value("FrozenLake-v1", lambda _, q: max(q)), rel=1e-6
    )
    assert_optimal("FrozenLake-v1", result)


def test_env_args_apply_per_agent():
    arguments = ["is_slippery=False,desc=['SGF']", {"is_slippery": False, "desc": ["SFF"]}]
    result = dcsa.run(problem="gym", env_args=arguments, episodes=50, initial_q=0)
    assert result.arrays["greedy_returns"].tolist() == [1.0, 0.0]


def test_feature_function_outperforms_random_policy_on_cartpole():
    result = dcsa.run(problem="gym", env="CartPole-v1", features=CARTPOLE_FEATURES, iterations=15_000)
    assert result.description["findings"]["greedy_return"] > 60  # a random policy gets about 22


class SingleStateEnvironment(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1, start=3), gymnasium.spaces.Discrete(1, start=-1)

    def __init__(self, get_reward=lambda environment: 1.0):
        self.get_reward, self.step_count = get_reward, 0

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random_state = np.random.RandomState(seed)  # accepts only 32 bits
        return 3, {}

    def step(self, action):
        self.step_count += 1
        return 3, -action * self.get_reward(self), False, False, {}


def test_truncation_is_not_termination():
    problem = GymLearning(lambda _: wrappers.TimeLimit(SingleStateEnvironment(), 5), gamma=0.9)
    assert dcsa.solve(problem, agents=1, iterations=500).theta_mean == pytest.approx([10.0])


@pytest.mark.parametrize(
    ("wrap", "expected_length"),
    [(lambda environment: gymnasium.Wrapper(wrappers.TimeLimit(environment, 1200)), 1200), (gymnasium.Wrapper, 1000)],
)
def test_default_horizon_applies_only_without_time_limit(wrap, expected_length):
    result = dcsa.solve(GymLearning(lambda _: wrap(SingleStateEnvironment()), episodes=1), agents=1)
    assert result.iterations == expected_length


def run_with_resume(make_environment, features=None):
    """Return the result of a resumed run, and that of an uninterrupted one."""
    problem = GymLearning(make_environment, features, horizon=30)
    dcsa.solve(problem, agents=2, iterations=1100, out="run")
    return dcsa.resume("run", problem, iterations=1300), dcsa.solve(problem, agents=2, iterations=1300)


@pytest.mark.parametrize(
    ("make_environment", "features"),
    [
        (lambda _: wrappers.NormalizeReward(gymnasium.make("CliffWalking-v1")), None),
        (lambda _: wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")), np.tanh),
        (lambda _: wrappers.RecordEpisodeStatistics(gymnasium.make("FrozenLake-v1")), None),
        (lambda _: SingleStateEnvironment(lambda environment: environment.step_count), None),
        (lambda _: SingleStateEnvironment(lambda environment: environment.random_state.rand()), None),
    ],
)
def test_resume_restores_state_that_outlives_reset(make_environment, features):
    resumed, uninterrupted = run_with_resume(make_environment, features)
    np.testing.assert_array_equal(resumed.theta, uninterrupted.theta)


def make_generator_environment(_):
    rewards = (float(k) for k in itertools.count())
    return SingleStateEnvironment(lambda _: next(rewards))


@pytest.mark.parametrize(
    "make_environment", [make_generator_environment, lambda _: SingleStateEnvironment(lambda _: np.random.rand())]
)
def test_resume_rejects_state_that_cannot_be_restored(make_environment):
    with pytest.raises(dcsa.InputError, match="cannot be resumed exactly"):
        run_with_resume(make_environment)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "Pendulum-v1"}, "needs Discrete actions"),
        ({"env": "CartPole-v1"}, "not discrete.*features"),
        ({"env": "FrozenLak-v1"}, "cannot make FrozenLak-v1"),
        ({"env_args": ["map_name=4x4", "map_name=8x8"]}, "agent 1's environment has the spaces"),
    ],
)
def test_unsupported_environment_is_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        dcsa.run(problem="gym", **settings)


def test_environment_that_blocks_while_it_is_made_stalls():
    def make_environment(agent):
        time.sleep(30 * agent)
        return gymnasium.make("FrozenLake-v1")

    with pytest.raises(DcsaError, match=r"stalled: environment\(1\)"):
        dcsa.solve(GymLearning(make_environment), agents=2, stall_timeout=0.3)
