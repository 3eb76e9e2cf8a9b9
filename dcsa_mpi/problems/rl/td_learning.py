"""Decentralized TD(lambda): agents with different rewards estimate the value function of the mean reward."""

from typing import Any

import numpy as np

from ...config import limits
from ...engine.fingerprint import Fingerprints, fingerprint_rows
from ...engine.models import FiniteModel, LinearModel
from ...engine.problem import IterationState, Problem, Summary
from ...engine.row_kernel import create_row_kernel
from ...engine.sampler import Block, Sampler
from ...errors import InputError, wrap_error
from ...random_streams import Purpose, make_generator
from ...readers.stochastic import normalize_distributions, to_real_array
from .distributions import concatenate_tables, tabulate_rows
from .options import EvaluationOptions
from .td_kernel import TdChains
from .td_solution import compute_discounted_sum, compute_mean_operator, is_identity, validate_feature_rank
from .validation import parse_keywords, to_feature_matrix

_MAX_ANALYZED_TRANSITIONS = 2000


def validate_chain_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(f"{name}: a transition matrix must be square, but the shape is {shape}")
    if shape[0] > limits.CHAIN_STATES:
        raise InputError(f"{name}: {shape[0]:,} states; the limit is {limits.CHAIN_STATES:,}")


class TdLearning(Problem):
    """Policy evaluation with V(s) = <phi(s), theta>. Each agent samples an independent trajectory from state 0.

    Args:
        chains: A transition matrix [S, S] for all agents, or one for each, [N, S, S].
        rewards: Each agent's reward on leaving each state, [N, S]. By default they are generated from the seed.
        features: phi, [S, d]. Tabular by default.
        **options: `gamma`, `trace_decay` (lambda) and `iid`, with the meanings of the flags.

    Raises:
        InputError: The shapes are inconsistent, a row of `chains` is not a distribution, or an option is invalid.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> problem = TdLearning([[0.9, 0.1], [0.5, 0.5]], rewards=[[0, 3], [0, -1]], gamma=0.5)
        >>> dcsa.solve(problem).theta_star.round(3)
        array([0.125, 1.375])
    """

    name = "td"

    def __init__(self, chains: Any, rewards: Any = None, features: Any = None, **options: Any) -> None:
        self.options = parse_keywords(EvaluationOptions, options)
        matrices = to_real_array(chains, "chains")
        matrices = matrices if matrices.ndim == 3 else matrices[None]
        validate_chain_shape(matrices.shape[1:], "chains")
        chain_count, state_count, _ = matrices.shape
        self.chain_names = [f"agent {i}'s chain" for i in range(chain_count)] if chain_count > 1 else ["the chain"]
        self.chains = normalize_distributions(matrices, lambda chain, state: f"{self.chain_names[chain]}, row {state}")
        self.features = np.eye(state_count) if features is None else to_feature_matrix(features, state_count, "state")
        self.dim = self.features.shape[1]
        self.agent_count = chain_count if chain_count > 1 else None
        self._last_enumeration: tuple[int, tuple[np.ndarray, ...] | None] | None = None
        self._rewards = None if rewards is None else to_real_array(rewards, "rewards")
        if self._rewards is not None:
            shape = self._rewards.shape
            if shape[1:] != (state_count,):
                raise InputError(f"rewards must have shape [agents, {state_count}], but have shape {shape}")
            if self.agent_count not in (None, shape[0]):
                raise InputError(f"there are {self.agent_count} chains, but rewards for {shape[0]} agents")
            self.agent_count = shape[0]

    def _get_rewards(self, agents: np.ndarray) -> np.ndarray:
        """Return [agents, S]. A generated reward is a common U[0, 1] term plus a U[-1, 1] term for each agent."""
        if self._rewards is not None:
            return self._rewards[agents]
        state_count = len(self.features)
        generators = (make_generator(self._seed, Purpose.INSTANCE, 3, agent) for agent in agents.tolist())
        agent_terms = np.array([rng.uniform(-1, 1, state_count) for rng in generators])
        return make_generator(self._seed, Purpose.INSTANCE, 2).random(state_count) + agent_terms

    def set_up(self, block: Block) -> None:
        self._seed, state_count = block.seed, len(self.features)
        with block.communicator.propagate_errors():
            description = f"the rewards of {block.agent_count:,} agents in {state_count:,} states"
            limits.require_memory(32.0 * block.agent_count * state_count, description)
        rewards = block.gather_by_agent(self._get_rewards(block.agents))
        self._distributions, self.theta_star, self.bound = block.communicator.run_on_root(
            lambda: self._compute_solution(rewards)
        )

    def _compute_solution(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the stationary distributions, theta_star and the divergence bound."""
        from ...analysis.chains import compute_stationary_distribution

        self._chain_rewards = rewards if len(self.chains) > 1 else rewards.mean(axis=0)[None]
        self._distributions = np.empty(self._chain_rewards.shape)
        for chain, distribution, name in zip(self.chains, self._distributions, self.chain_names, strict=True):
            try:
                distribution[:] = compute_stationary_distribution(chain)
            except InputError as error:
                raise wrap_error(name, error) from None
        min_feature_norm = validate_feature_rank(self.features, self._distributions.mean(axis=0))
        self._negative_jacobian = None
        if len(self.chains) == 1 and is_identity(self.features):  # exact for every lambda
            theta_star = self._compute_true_values()
        else:
            self._negative_jacobian, offset = self._compute_mean_operator()
            theta_star = np.linalg.solve(self._negative_jacobian, offset)
        max_value = np.abs(rewards).max() / (1 - self.options.gamma)
        bound = 1e3 * float(max(1.0, np.abs(theta_star).max(), max_value / min_feature_norm))
        return self._distributions, theta_star, bound

    def _compute_true_values(self) -> np.ndarray:
        return compute_discounted_sum(self.chains[0], self.options.gamma, self._chain_rewards[0])

    def _compute_mean_operator(self) -> tuple[np.ndarray, np.ndarray]:
        gamma, trace_decay = self.options.gamma, self.options.trace_decay
        return compute_mean_operator(
            self.chains, self._distributions, self._chain_rewards, self.features, gamma, trace_decay
        )

    def _get_negative_jacobian(self) -> np.ndarray:
        return self._compute_mean_operator()[0] if self._negative_jacobian is None else self._negative_jacobian

    def get_linear_model(self) -> LinearModel:
        from .linear_models import build_td_model

        gamma, trace_decay = self.options.gamma, self.options.trace_decay
        return build_td_model(self._get_negative_jacobian(), self.features, self._distributions, gamma, trace_decay)

    def create_sampler(self, block: Block) -> Sampler:
        options, rewards = self.options, self._get_rewards(block.agents)
        local_chains, chain_indices = np.unique(block.agents % len(self.chains), return_inverse=True)
        state = {"state": np.zeros(block.rows, np.int64), "trace": np.zeros((block.rows, self.dim))}
        data = TdChains(
            concatenate_tables(tabulate_rows(self.chains[chain]) for chain in local_chains),
            concatenate_tables(
                tabulate_rows(self._distributions[chain, None]) for chain in local_chains if options.iid
            ),
            chain_indices,
            rewards,
            self.features,
            options.gamma,
            options.gamma * options.trace_decay,
            *state.values(),
        )
        chain_fingerprints = np.array(
            [Fingerprints().compute_fingerprint(self.chains[chain]) for chain in local_chains]
        )
        fingerprints = fingerprint_rows(rewards, chain_fingerprints[chain_indices], shared=(self.features, options))
        return Sampler([create_row_kernel(data, block, self.dim)], fingerprints, state)

    def get_finite_model(self, agent: int) -> FiniteModel | None:
        """X is a transition (s, s'). With an eligibility trace X takes infinitely many values, so there is no model."""
        chain = agent % len(self.chains)
        if self._last_enumeration is None or self._last_enumeration[0] != chain:
            self._last_enumeration = (chain, self._enumerate_transitions(chain))
        if (enumeration := self._last_enumeration[1]) is None:
            return None
        states, transition, phi, differences = enumeration
        reward = self._get_rewards(np.array([agent]))[0, states]
        return FiniteModel(transition, lambda theta: reward + differences @ theta, True, states, phi)

    def _enumerate_transitions(self, chain: int) -> tuple[np.ndarray, ...] | None:
        """Return the parts of the finite model that all agents on this chain share."""
        if self.options.trace_decay or np.count_nonzero(self.chains[chain]) > _MAX_ANALYZED_TRANSITIONS:
            return None
        states, successors = np.nonzero(self.chains[chain])
        if self.options.iid:
            next_state_probabilities = np.tile(self._distributions[chain, states], (len(states), 1))
        else:
            next_state_probabilities = successors[:, None] == states
        transition, phi = next_state_probabilities * self.chains[chain, states, successors], self.features[states]
        return states, transition, phi, self.options.gamma * self.features[successors] - phi

    def build_summary(self, iteration_state: IterationState) -> Summary:
        theta = iteration_state.block.gather_by_agent(iteration_state.theta[:, np.argmax(iteration_state.alive)])
        if not iteration_state.block.communicator.is_root:
            return Summary()
        values = self.features @ theta.mean(axis=0)
        summary = Summary(arrays={"values": values, "features": self.features})
        if self._rewards is None:
            summary.lines.append("rewards: generated from the seed")
        if len(self.chains) == 1:
            assert self.theta_star is not None
            true_values = self.theta_star if is_identity(self.features) else self._compute_true_values()
            error, solution_error = (
                float(np.sqrt(self._distributions[0] @ (estimate - true_values) ** 2))
                for estimate in (values, self.features @ self.theta_star)
            )
            summary.arrays["true_values"] = true_values
            summary.findings = {"value_error": error, "value_error_at_root": solution_error}
            summary.lines.append(f"root-mean-square value error {error:.3g}; at theta_star {solution_error:.3g}")
        return summary
