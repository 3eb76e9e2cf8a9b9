"""Multi-task Q-learning on finite MDPs (section 3.2 of the paper)."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...config.options import format_flag
from ...engine.fingerprint import Fingerprints
from ...engine.models import FiniteModel, LinearModel
from ...engine.row_kernel import create_row_kernel
from ...engine.sampler import Block, Sampler
from ...errors import InputError, wrap_error
from ...schedules import PowerLaw
from .distributions import concatenate_tables, tabulate_entries, tabulate_rows
from .features import make_matrix_features, make_per_task_features, make_tabular_features
from .learning import QLearningBase
from .mdp import Mdp
from .options import PER_TASK, TABULAR, UNIFORM, MdpOptions
from .q_kernel import MdpChains, MdpTables, draw_start_states
from .validation import parse_keywords, to_feature_matrix

if TYPE_CHECKING:
    from .q_solution import Solution

_MAX_ANALYZED_TRANSITIONS, _MAX_SAMPLED_DIM = 2000, 64


class MdpLearning(QLearningBase):
    """A subclass provides each agent's MDP. `set_up` only rebinds attributes, so shallow copies are independent."""

    options: MdpOptions

    def __init__(
        self, options: MdpOptions, state_count: int, action_count: int, features: Any, has_fixed_behaviour: bool
    ) -> None:
        super().__init__(options, has_fixed_behaviour)
        if options.iid and not has_fixed_behaviour:
            raise InputError(
                f"{format_flag('iid')} needs the stationary distribution of a fixed behaviour; set "
                f"{format_flag('behaviour')} to {UNIFORM}"
            )
        if features is None or isinstance(features, str):
            if features not in (None, TABULAR, PER_TASK):
                raise InputError(f"features must be {TABULAR!r}, {PER_TASK!r} or a matrix, got {features!r}")
            make_features = make_per_task_features if features == PER_TASK else make_tabular_features
            self.features = make_features(state_count, action_count)
            unit_q_theta = np.ones(state_count * action_count)
        else:
            matrix = to_feature_matrix(features, state_count * action_count, "state and action")
            self.features = make_matrix_features(matrix, action_count)
            unit_q_theta = np.zeros(matrix.shape[1])
            if options.initial_q:
                unit_q_theta = np.linalg.lstsq(matrix, np.ones(len(matrix)))[0]
        self._default_shared_theta = options.initial_q * unit_q_theta
        self.dim = self.get_dim(self.agent_count or 1)
        self.max_squared_feature_norm = float(np.sum(self.features.weights**2, axis=1).max())

    def get_mdp(self, agent: int, block: Block) -> Mdp:
        raise NotImplementedError

    def get_dim(self, agent_count: int) -> int:
        return self.features.shared_dim + agent_count * self.features.per_task_dim

    def _get_theta0(self) -> np.ndarray:
        padding = (0, self.dim - self.features.shared_dim)
        return np.pad(self._default_shared_theta, padding) if self.theta0 is None else self.theta0

    def get_initial_theta(self, block: Block) -> np.ndarray:
        if self.theta0 is None:
            return np.broadcast_to(self._get_theta0(), (len(block.agents), self.dim))
        return super().get_initial_theta(block)

    def set_up(self, block: Block) -> None:
        self.dim, options = self.get_dim(block.agent_count), self.options
        self._solution: Solution | None = None  # on the root rank only
        with block.communicator.propagate_errors():
            self._mdps = {agent: self.get_mdp(agent, block) for agent in block.agents.tolist()}
            if options.episodes and not options.horizon:
                self._validate_termination()
        self._min_episode_lengths = np.ones(len(block.agents), np.int64)
        if options.episodes and not options.iid:
            lengths = [min(mdp.min_episode_length, options.horizon or np.inf) for mdp in self._mdps.values()]
            self._min_episode_lengths = np.array(lengths, np.int64)
        if self.has_solution:
            self.theta_star = block.communicator.run_on_root(lambda: self._compute_solution(block))
            transition_count = max(len(mdp.transitions.pair) for mdp in self._mdps.values())
            is_time_invariant = options.iid or not options.horizon
            self._has_finite_model = transition_count <= _MAX_ANALYZED_TRANSITIONS and is_time_invariant
            self.analysis_skip_reason = (
                ""
                if self._has_finite_model or self.dim <= _MAX_SAMPLED_DIM
                else f"the chains are too large to enumerate, and d = {self.dim:,} is too large to sample"
            )

    def _validate_termination(self) -> None:
        for agent, mdp in self._mdps.items():
            if len(states := mdp.nonterminating_states):
                raise InputError(
                    f"agent {agent}'s episodes never end after reaching state {states[0]}, from which no terminal "
                    f"transition is reachable; mark it as terminal, or set {format_flag('horizon')}"
                )

    def _compute_state_distribution(self, agent: int, mdp: Mdp) -> np.ndarray:
        try:
            return mdp.compute_state_distribution(self.options.horizon)
        except InputError as error:
            raise wrap_error(f"agent {agent}", error) from None

    def _compute_solution(self, block: Block) -> np.ndarray | None:
        from .q_solution import compute_solution

        mdps = [self._mdps.get(agent) or self.get_mdp(agent, block) for agent in range(block.agent_count)]
        distributions: dict[Mdp, np.ndarray] = {}  # agents may share an MDP
        for agent, mdp in enumerate(mdps):
            if mdp not in distributions:
                distributions[mdp] = self._compute_state_distribution(agent, mdp)
        tasks = ((mdp, distributions[mdp]) for mdp in mdps)
        theta0 = np.atleast_2d(self._get_theta0()).mean(axis=0)
        self._solution = compute_solution(tasks, self.features, self.options.gamma, theta0)
        return self._solution.theta if self._solution else None

    def get_default_step(self) -> PowerLaw | None:
        return None if self._solution else super().get_default_step()

    def get_linear_model(self) -> LinearModel | None:
        from .linear_models import build_q_model

        if (solution := self._solution) is None:
            return None
        return build_q_model(solution.negative_jacobian, solution.second_moment, self.features, self.options.gamma)

    def get_min_episode_lengths(self, block: Block) -> np.ndarray:
        return self._min_episode_lengths

    def create_sampler(self, block: Block) -> Sampler:
        mdps, options = [self._mdps[agent] for agent in block.agents.tolist()], self.options
        unique_mdps = dict(zip(mdps, block.agents.tolist(), strict=True))  # each with an agent to name in errors
        index_by_mdp = {mdp: index for index, mdp in enumerate(unique_mdps)}
        mdp_indices, state_count = np.repeat([index_by_mdp[mdp] for mdp in mdps], block.replicas), mdps[0].state_count
        transitions = [mdp.transitions for mdp in unique_mdps]
        state_distributions = (self._compute_state_distribution(agent, mdp) for mdp, agent in unique_mdps.items())
        tables = MdpTables(
            concatenate_tables(tabulate_entries(t.pair, t.probability, t.successor_state) for t in transitions),
            np.concatenate([table.reward for table in transitions]),
            np.concatenate([table.terminated for table in transitions]),
            concatenate_tables(tabulate_rows(mdp.start[None]) for mdp in unique_mdps),
            concatenate_tables(tabulate_rows(row[None]) for row in (state_distributions if options.iid else ())),
            mdp_indices,
            state_count,
            options.horizon or 0,
        )
        policies = concatenate_tables(tabulate_rows(mdp.behaviour) for mdp in unique_mdps if self.has_solution)
        learners, state = self.build_learners(block, self.features, policies, mdp_indices * state_count)
        draw_start_states(tables, state["walkers"], block.streams.addresses)
        hasher = Fingerprints()
        settings = (self.features, [getattr(options, field.name) for field in dataclasses.fields(MdpOptions)])
        fingerprints = np.array(
            [hasher.compute_fingerprint(mdp.transitions, mdp.start, mdp.policy, settings) for mdp in mdps]
        )
        kernels = [create_row_kernel(MdpChains(learners, tables), block, self.dim, is_sparse=True)]
        return Sampler(kernels, fingerprints, state, learners.metric_values, monitors_operator=self.has_solution)

    def get_finite_model(self, agent: int) -> FiniteModel | None:
        """X is a transition (s, a, s'). With a horizon X would also hold the time step, so there is no model."""
        if not self._has_finite_model:
            return None
        mdp, features, gamma = self._mdps[agent], self.features, self.options.gamma
        distribution, probabilities = self._compute_state_distribution(agent, mdp), mdp.transition_probabilities
        is_recurrent = probabilities * distribution[mdp.transitions.pair // mdp.action_count] > 0
        pair, _, successor_state, reward, terminated = (column[is_recurrent] for column in mdp.transitions)
        states = pair // mdp.action_count
        phi = np.zeros((len(pair), self.dim))
        np.add.at(phi, (np.arange(len(pair))[:, None], features.get_columns(agent)[pair]), features.weights[pair])

        def operator(theta: np.ndarray) -> np.ndarray:
            q = features.compute_q(theta, agent)
            return reward + gamma * ~terminated * q.max(axis=1)[successor_state] - q.ravel()[pair]

        if self.options.iid:
            next_state_probabilities = np.tile(distribution[states], (len(pair), 1))
        else:
            is_successor = successor_state[:, None] == states
            next_state_probabilities = np.where(terminated[:, None], mdp.start[states], is_successor)
        return FiniteModel(next_state_probabilities * probabilities[is_recurrent], operator, None, states, phi)


class QLearning(MdpLearning):
    """Multi-task Q-learning: each agent acts in its MDP, and all learn one Q(s, a) = <phi(s, a), theta>.

    Args:
        mdps: An `Mdp` for each agent, or one for all agents. They have the same states and actions.
        features: "tabular" (the default), "per-task", or a matrix whose row `s * A + a` is phi(s, a).
        **options: `gamma`, `episodes`, `horizon`, `behaviour`, `exploration`, `exploration_decay`, `initial_q` and
            `iid`, with the meanings of the flags.

    Raises:
        InputError: The MDPs or features have inconsistent shapes, or an option is invalid.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> mdp = dcsa.rl.Mdp.from_arrays([[[1.0], [1.0]]], rewards=[[0.0, 1.0]])
        >>> dcsa.solve(QLearning(mdp, gamma=0.5), agents=3, iterations=2000).theta_mean.round(2)
        array([1., 2.])
    """

    name = "q-learning"

    def __init__(self, mdps: Mdp | Sequence[Mdp], features: Any = None, **options: Any) -> None:
        self._tasks = list(mdps) if isinstance(mdps, Sequence) else [mdps]
        if not self._tasks or not all(isinstance(mdp, Mdp) for mdp in self._tasks):
            raise InputError("mdps must be a dcsa.rl.Mdp or a list of them; see Mdp.from_arrays")
        self.agent_count = len(self._tasks) if isinstance(mdps, Sequence) else None
        first, parsed_options = self._tasks[0], parse_keywords(MdpOptions, options)
        is_uniform = parsed_options.behaviour == UNIFORM
        for agent, mdp in enumerate(self._tasks):
            if (mdp.state_count, mdp.action_count) != (first.state_count, first.action_count):
                raise InputError(
                    f"agent {agent}'s MDP has {mdp.state_count} states and {mdp.action_count} actions, but agent 0's "
                    f"has {first.state_count} and {first.action_count}"
                )
            if (mdp.policy is None) != (first.policy is None) and not is_uniform:
                raise InputError(f"only one of agents 0 and {agent} has a fixed policy; give one to all, or to none")
        has_fixed_behaviour = is_uniform or first.policy is not None
        super().__init__(parsed_options, first.state_count, first.action_count, features, has_fixed_behaviour)

    def get_mdp(self, agent: int, block: Block) -> Mdp:
        return self._tasks[agent % len(self._tasks)]
