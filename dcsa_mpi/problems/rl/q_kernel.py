"""The operator of Q-learning with linear features: select an action, step the environment, compute F."""

from typing import NamedTuple

import numpy as np

from ...compilation.decorators import jit, jit_inline, jitable
from ...compilation.intrinsics import get_generator
from .distributions import Distributions, draw_entry, draw_value
from .episodes import get_episode_bin
from .features import Features

# One row's position in its episode. The environment sets the fields from `successor_state` to `next_state`.
AGENT_STATE_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("state", "action", "successor_state", "terminated", "ended", "next_state")),
        *((name, np.int64) for name in ("steps", "episodes", "last_pair")),
        *((name, np.float64) for name in ("reward", "exploration", "episode_return", "td_error_sum")),
    ]
)


class Learners(NamedTuple):
    features: Features
    task_offsets: np.ndarray  # [rows]: the offset of the row's per-task columns
    policies: Distributions  # fixed behaviour; empty for epsilon-greedy
    policy_offsets: np.ndarray  # [rows]: where the row's policy starts in `policies`
    gamma: float
    exploration_decay: float
    agent_states: np.ndarray
    episode_sums: np.ndarray  # [rows, bins, 2]: sums of the episodes' mean |TD error| and return
    metric_values: np.ndarray  # [rows, 3]: those of the last episode, and the number of episodes


class MdpTables(NamedTuple):
    """The concatenated tables of finite MDPs."""

    transitions: Distributions  # distribution `(mdp_index * S + s) * A + a` is over successor states
    rewards: np.ndarray  # for each entry of `transitions`
    terminated: np.ndarray
    starts: Distributions
    stationary: Distributions  # over states, for each MDP, if samples are independent; else empty
    mdp_indices: np.ndarray  # [rows]
    state_count: int
    horizon: int


@jit_inline
def _get_column(features: Features, pair: int, entry: int, task_offset: int) -> int:
    column = features.columns[pair, entry]
    return column + task_offset if column >= features.shared_dim else column


@jit_inline
def _compute_q(features: Features, pair: int, task_offset: int, theta: np.ndarray) -> float:
    value = 0.0
    for entry in range(features.columns.shape[1]):
        value += features.weights[pair, entry] * theta[_get_column(features, pair, entry, task_offset)]
    return value


@jit_inline
def _compute_max_q(features: Features, state: int, task_offset: int, theta: np.ndarray) -> tuple[float, int]:
    """The largest Q, and how many actions have it."""
    max_q, tie_count = -np.inf, 0
    for pair in range(state * features.action_count, (state + 1) * features.action_count):
        value = _compute_q(features, pair, task_offset, theta)
        max_q, tie_count = (value, 1) if value > max_q else (max_q, tie_count + (value == max_q))
    return max_q, tie_count


@jit_inline
def _select_action(learners: Learners, row: int, theta: np.ndarray, stream: int) -> None:
    features, agent_state, task_offset = learners.features, learners.agent_states[row], learners.task_offsets[row]
    rng = get_generator(stream)
    if len(learners.policies.values):
        agent_state.action = draw_value(learners.policies, learners.policy_offsets[row] + agent_state.state, stream)
    elif rng.random() < agent_state.exploration:
        agent_state.action = int(rng.random() * features.action_count)
    else:
        max_q, tie_count = _compute_max_q(features, agent_state.state, task_offset, theta)
        remaining_ties = int(rng.random() * tie_count) if tie_count > 1 else 0
        for action in range(features.action_count):
            agent_state.action, pair = action, agent_state.state * features.action_count + action
            remaining_ties -= _compute_q(features, pair, task_offset, theta) == max_q
            if remaining_ties < 0:
                break


@jit_inline
def _compute_direction(learners: Learners, row: int, theta: np.ndarray, direction: np.ndarray) -> None:
    """F = (r + gamma max Q(s', .) - Q(s, a)) phi(s, a). Termination omits the maximum; truncation does not."""
    features, agent_state, task_offset = learners.features, learners.agent_states[row], learners.task_offsets[row]
    pair = agent_state.state * features.action_count + agent_state.action
    td_error = agent_state.reward - _compute_q(features, pair, task_offset, theta)
    if not agent_state.terminated:
        td_error += learners.gamma * _compute_max_q(features, agent_state.successor_state, task_offset, theta)[0]
    for entry in range(features.columns.shape[1]):
        direction[_get_column(features, agent_state.last_pair, entry, task_offset)] = 0.0
    for entry in range(features.columns.shape[1]):
        direction[_get_column(features, pair, entry, task_offset)] += td_error * features.weights[pair, entry]
    agent_state.state, agent_state.last_pair = agent_state.next_state, pair
    agent_state.steps += 1
    agent_state.episode_return += agent_state.reward
    agent_state.td_error_sum += abs(td_error)
    if agent_state.ended:
        metric_values = learners.metric_values[row]
        sums = learners.episode_sums[row, get_episode_bin(agent_state.episodes)]
        agent_state.episodes += 1
        metric_values[0] = agent_state.td_error_sum / agent_state.steps
        metric_values[1], metric_values[2] = agent_state.episode_return, agent_state.episodes
        sums[0] += metric_values[0]
        sums[1] += metric_values[1]
        agent_state.steps, agent_state.episode_return, agent_state.td_error_sum = 0, 0.0, 0.0
        agent_state.exploration *= learners.exploration_decay


@jit
def select_actions(learners: Learners, theta: np.ndarray, streams: np.ndarray, direction: np.ndarray) -> None:
    """The kernel before an environment's step."""
    for row in range(len(theta)):
        if streams[row] != 0:
            _select_action(learners, row, theta[row], streams[row])


@jit
def compute_directions(learners: Learners, theta: np.ndarray, streams: np.ndarray, direction: np.ndarray) -> None:
    """The kernel after an environment's step."""
    for row in range(len(theta)):
        if streams[row] != 0:
            _compute_direction(learners, row, theta[row], direction[row])


@jit_inline
def _draw_start_state(tables: MdpTables, mdp_index: int, stream: int) -> int:
    return draw_value(tables.stationary if len(tables.stationary.values) else tables.starts, mdp_index, stream)


@jit
def draw_start_states(tables: MdpTables, agent_states: np.ndarray, streams: np.ndarray) -> None:
    for row in range(len(agent_states)):
        agent_states[row].state = _draw_start_state(tables, tables.mdp_indices[row], streams[row])


class MdpChains(NamedTuple):
    learners: Learners
    tables: MdpTables

    @jitable
    def sample_row(self, agent: int, row: int, theta: np.ndarray, stream: int, direction: np.ndarray) -> None:
        learners, tables = self.learners, self.tables
        _select_action(learners, row, theta, stream)
        agent_state, mdp_index = learners.agent_states[row], tables.mdp_indices[row]
        state_index = mdp_index * tables.state_count + agent_state.state
        entry = draw_entry(
            tables.transitions, state_index * learners.features.action_count + agent_state.action, stream
        )
        agent_state.successor_state = agent_state.next_state = tables.transitions.values[entry]
        agent_state.reward, agent_state.terminated = tables.rewards[entry], tables.terminated[entry]
        agent_state.ended = agent_state.terminated != 0 or agent_state.steps + 1 == tables.horizon
        if agent_state.ended or len(tables.stationary.values):
            agent_state.next_state = _draw_start_state(tables, mdp_index, stream)
        _compute_direction(learners, row, theta, direction)
