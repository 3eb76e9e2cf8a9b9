"""`--problem gym`: Q-learning in Gymnasium environments. Only their `step` and `reset` are interpreted."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from ...config.options import format_flag
from ...config.references import is_reference, load_reference
from ...engine.fingerprint import Fingerprints
from ...engine.problem import IterationState, Problem, Summary
from ...engine.sampler import Block, Kernel, Sampler
from ...errors import InputError, wrap_error
from ...parallel.communicator import Communicator
from ...parallel.watchdog import monitor_call
from ...random_streams import Purpose, make_generator
from .distributions import concatenate_tables, tabulate_rows
from .features import make_feature_buffer, make_tabular_features
from .gym_environment import EnvironmentRunner
from .gym_sampler import SLOTS_PER_ROW, GymSampler, ObservationEncoder
from .learning import QLearningBase
from .options import TABULAR, UNIFORM, GymOptions, LearningOptions
from .q_kernel import compute_directions, select_actions
from .validation import parse_keywords

_EVALUATION_EPISODE_COUNT, _FEATURE_SAMPLE_COUNT = 20, 1000


def build_problem(options: GymOptions, seed: int, communicator: Communicator) -> Problem:
    with communicator.propagate_errors():
        arguments = [json.loads(text) for text in options.env_args or ["{}"]]
        factory = functools.partial(_make_registered, options.env)
        if is_reference(options.env):
            factory = load_reference(options.env)
        if options.features != TABULAR and not is_reference(options.features):
            raise InputError(f"{format_flag('features')} must be {TABULAR} or FILE.py:NAME, got {options.features!r}")
        features = None if options.features == TABULAR else load_reference(options.features)
        keywords = {field.name: getattr(options, field.name) for field in dataclasses.fields(LearningOptions)}
        problem = GymLearning(lambda agent: factory(agent, **arguments[agent % len(arguments)]), features, **keywords)
    problem.agent_count = len(arguments) if len(arguments) > 1 else None
    return problem


def _import_gymnasium() -> Any:
    try:
        import gymnasium
    except ImportError:
        raise InputError("the gym problem needs Gymnasium: `pip install gymnasium` (the `gym` extra)") from None
    return gymnasium


def _make_registered(name: str, agent: int, /, **arguments: Any) -> Any:
    gymnasium = _import_gymnasium()
    try:
        return gymnasium.make(name, **arguments)
    except Exception as error:
        raise InputError(f"cannot make {name} with {arguments or 'no arguments'}: {error}") from None


class GymLearning(QLearningBase):
    """Multi-task Q-learning in Gymnasium environments that have the same observation and action spaces.

    Args:
        environment: `environment(i)` returns a new environment for agent i, with `Discrete` actions.
        features: A function from an observation to a vector phi, required unless observations are discrete. Then
            Q(s, a) = <phi(s), theta.reshape(A, -1)[a]>. Without it, Q is `theta.reshape(S, A)`.
        **options: `gamma`, `episodes`, `horizon`, `behaviour`, `exploration`, `exploration_decay` and `initial_q`,
            with the meanings of the flags.

    Raises:
        InputError: The spaces are unsupported, or an option is invalid.

    Example:
        >>> import gymnasium
        >>> import dcsa_mpi as dcsa
        >>> problem = GymLearning(lambda i: gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=False))
        >>> dcsa.solve(problem, agents=2, iterations=500).description["findings"]["greedy_return"]
        1.0
    """

    name = "gym"
    default_agent_count = 4
    analysis_skip_reason = "an environment's transitions are unknown; if it has a table, use dcsa.rl.Mdp.from_gym"

    def __init__(self, environment: Callable[[int], Any], features: Any = None, **options: Any) -> None:
        parsed_options = parse_keywords(LearningOptions, options)
        super().__init__(parsed_options, parsed_options.behaviour == UNIFORM)
        if not callable(environment) or not (features is None or callable(features)):
            raise InputError("environment must be a function of the agent index, and features one of an observation")
        if features is not None and self.options.initial_q:
            raise InputError(f"{format_flag('initial_q')} needs tabular features, but a feature function was given")
        self._factory = environment
        with self._make_environment(0) as first:
            self._spaces = (first.observation_space, first.action_space)
            self._encoder, self._action_count = ObservationEncoder(first, features), int(first.action_space.n)
            if features is not None:
                self.max_squared_feature_norm = self._estimate_squared_feature_norm(first)
        self.dim = self._encoder.feature_count * self._action_count
        self.theta0 = np.full(self.dim, self.options.initial_q)

    def _make_environment(self, agent: int) -> Any:
        gymnasium = _import_gymnasium()
        try:
            with monitor_call(f"environment({agent})"):
                environment = self._factory(agent)
            if not isinstance(environment, gymnasium.Env):
                raise InputError(f"expected a gymnasium.Env, got {type(environment).__name__}")
            if not isinstance(space := environment.action_space, gymnasium.spaces.Discrete):
                raise InputError(f"Q-learning needs Discrete actions, but the action space is {space}")
        except Exception as error:
            raise wrap_error(f"agent {agent}'s environment", error) from error
        return environment

    def _estimate_squared_feature_norm(self, environment: Any) -> float:
        """Estimate an upper bound on |phi|^2 under a uniform policy. It scales the default step size."""
        rng = make_generator(0, Purpose.PROBE)
        runner, maximum = EnvironmentRunner(environment, rng, self.options.horizon), 0.0
        for _ in range(_FEATURE_SAMPLE_COUNT):
            observation, _, _, has_ended = runner.step(int(rng.integers(self._action_count)))
            maximum = max(maximum, float(np.sum(self._encoder.compute_features(observation) ** 2)))
            if has_ended:
                runner.reset()
        if maximum == 0:
            raise InputError("the feature function returns only zeros")
        return 4 * maximum  # a learned policy visits more states, and overlapping features reduce stability

    def create_sampler(self, block: Block) -> Sampler:
        runners, hasher, fingerprints, function = [], Fingerprints(), [], self._encoder.feature_function
        for row, rng in enumerate(block.streams.generators):
            agent = int(block.agents[row // block.replicas])
            environment = self._make_environment(agent)
            if (spaces := (environment.observation_space, environment.action_space)) != self._spaces:
                raise InputError(
                    f"agent {agent}'s environment has the spaces {spaces[0]} and {spaces[1]}, but agent 0's has "
                    f"{self._spaces[0]} and {self._spaces[1]}; they must be equal"
                )
            runners.append(EnvironmentRunner(environment, rng, self.options.horizon))
            arguments = environment.spec and environment.spec.kwargs
            fingerprints.append(hasher.compute_fingerprint(str(environment), arguments, function, self.options))
        feature_count, action_count = self._encoder.feature_count, self._action_count
        if function:
            features = make_feature_buffer(SLOTS_PER_ROW * block.rows, action_count, feature_count)
        else:
            features = make_tabular_features(feature_count, action_count)
        policy_count = len(features.columns) // action_count if self.has_solution else 0
        policies = concatenate_tables([tabulate_rows(np.full((policy_count, action_count), 1 / action_count))])
        learners, state = self.build_learners(block, features, policies, np.zeros(block.rows, np.int64))
        sampler = GymSampler(runners, self._encoder, learners, state, np.array(fingerprints[:: block.replicas]))
        sampler.irreversible_kernel_count = 2
        sampler.kernels = [
            Kernel(select_actions, learners),
            Kernel(sampler.step, None),
            Kernel(compute_directions, learners),
        ]
        return sampler

    def build_summary(self, iteration_state: IterationState) -> Summary:
        """Evaluate the greedy policy of theta_mean in new environments."""
        block, summary = iteration_state.block, super().build_summary(iteration_state)
        thetas = block.gather_by_agent(iteration_state.theta[:, np.argmax(iteration_state.alive)])
        theta = block.communicator.run_on_root(lambda: thetas.mean(axis=0))
        with block.communicator.propagate_errors():
            local_returns = [self._evaluate_policy(agent, theta, block.seed) for agent in block.agents.tolist()]
        if len(returns := block.gather_by_agent(np.array(local_returns))):
            summary.arrays["greedy_returns"] = returns
            summary.findings["greedy_return"] = float(returns.mean())
            summary.lines.append(
                f"mean return of the greedy policy over {_EVALUATION_EPISODE_COUNT} episodes: {returns.mean():.4g} "
                f"(by agent, from {returns.min():.4g} to {returns.max():.4g})"
            )
        return summary

    def _evaluate_policy(self, agent: int, theta: np.ndarray, seed: int) -> float:
        total_reward, rng = 0.0, make_generator(seed, Purpose.EVALUATION, agent)
        with self._make_environment(agent) as environment, monitor_call(f"agent {agent}'s greedy evaluation"):
            runner = EnvironmentRunner(environment, rng, self.options.horizon)
            for _ in range(_EVALUATION_EPISODE_COUNT):
                observation, has_ended = runner.reset(), False
                while not has_ended:
                    action = int(self._encoder.compute_q(observation, theta).argmax())
                    observation, reward, _, has_ended = runner.step(action)
                    total_reward += reward
        return total_reward / _EVALUATION_EPISODE_COUNT
