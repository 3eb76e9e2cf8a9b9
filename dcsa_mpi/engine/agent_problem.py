"""The problem that a user's `agent(i)` function defines."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from ..config import limits
from ..config.signatures import validate_signature
from ..errors import InputError, Interrupted, wrap_error
from ..parallel.watchdog import monitor_call
from ..readers.stochastic import normalize_distributions, to_real_array
from .agent import Agent
from .agent_adapters import adapt_agent
from .agent_sampler import AgentSampler
from .data_streams import is_sequence
from .models import FiniteModel
from .problem import Problem
from .python_agents import validate_operator_value
from .sampler import Block, Sampler
from .structure import Structure, is_structured, to_numpy


def to_vector(value: Any, name: str, max_ndim: int = 1) -> np.ndarray:
    """A C-ordered float64 copy of a finite array of any type and layout."""
    array = to_real_array(to_numpy(value), name)
    if not 1 <= array.ndim <= max_ndim:
        raise InputError(f"{name} must have shape [d]{' or [N, d]' * (max_ndim > 1)}, but has shape {array.shape}")
    if array.shape[-1] > limits.DIM:
        raise InputError(f"{name} has {array.shape[-1]:,} coordinates; the limit is {limits.DIM:,}")
    return array


class AgentProblem(Problem):
    name = "python"

    def __init__(self, agent: Callable[[int], Agent], theta0: Any, theta_star: Any = None) -> None:
        if not callable(agent):
            raise InputError(
                f"agent must be a function from i to dcsa.Agent, such as `lambda i: agents[i]`, not "
                f"{type(agent).__name__}"
            )
        validate_signature(agent, "agent", "i")
        if theta0 is None:
            raise InputError("theta0 is missing; it sets the initial value and the dimension, as in theta0=np.zeros(3)")
        self._factory, self._agents = agent, dict[int, Agent]()
        self.structure = Structure(theta0) if is_structured(theta0) else None
        self.theta0 = to_vector(self._flatten_theta(theta0, "theta0"), "theta0", max_ndim=2)
        self.dim = self.theta0.shape[-1]
        self.default_agent_count = len(self.theta0) if self.theta0.ndim == 2 else self.default_agent_count
        if callable(theta_star):
            self.theta_star_at = lambda k: self._flatten_theta(theta_star(k), "theta_star")
        elif theta_star is not None:
            self.theta_star = to_vector(self._flatten_theta(theta_star, "theta_star"), "theta_star")
            if len(self.theta_star) != self.dim:
                raise InputError(f"theta_star has shape {self.theta_star.shape}, but theta has shape {(self.dim,)}")

    def _flatten_theta(self, value: Any, name: str) -> Any:
        """An array is already flat, as a stored theta_star is."""
        return self.structure.flatten(value, name) if self.structure and type(value) is not np.ndarray else value

    def set_up(self, block: Block) -> None:
        with block.communicator.propagate_errors():
            self._agents = {index: self.create_agent(index) for index in block.agents.tolist()}
        data_count = sum(agent.data is not None for agent in self._agents.values())
        self.has_data = bool(block.communicator.reduce_sum(np.array([data_count]))[0])
        if self.get_iterator_agents():
            self.analysis_skip_reason = "an agent's data is an iterator, which an analysis would consume"

    def get_iterator_agents(self) -> list[int]:
        """Return the local agents whose data is consumed by reading it."""
        return [i for i, agent in self._agents.items() if agent.data is not None and not is_sequence(agent.data)]

    def create_agent(self, index: int) -> Agent:
        with monitor_call(f"agent({index})"):
            try:
                agent = self._factory(index)
            except Interrupted:
                raise
            except (Exception, SystemExit) as error:
                raise wrap_error(f"agent {index}, while it was being created", error) from error
        if not isinstance(agent, Agent):
            raise InputError(f"agent({index}) must return a dcsa.Agent, but returned {type(agent).__name__}")
        return agent

    def get_user_objects(self, agent: int) -> dict[str, Any]:
        definition = self._agents[agent]
        objects = {name: getattr(definition, name) for name in ("operator", "transition", "params")}
        if definition.data is not None:  # any iterator marks state that a checkpoint cannot hold
            objects["data"] = definition.data if is_sequence(definition.data) else iter(())
        return objects

    def get_finite_model(self, agent: int) -> FiniteModel | None:
        definition = self._agents[agent]
        if definition.matrix is None:
            return None
        definition = adapt_agent(definition, None, self.structure)
        matrix = to_vector(definition.matrix, f"agent {agent}'s matrix", max_ndim=2)
        if matrix.shape != (len(matrix),) * 2:
            raise InputError(f"agent {agent}'s matrix must be square, but has shape {matrix.shape}")

        def evaluate_all_states(theta: np.ndarray) -> np.ndarray:
            try:
                values = [definition.operator(x, theta.copy(), definition.params) for x in range(len(matrix))]
                return np.array([validate_operator_value(value, theta.shape) for value in values], float)
            except Exception as error:
                raise wrap_error(f"agent {agent}", error) from error

        transition = normalize_distributions(matrix, lambda row: f"row {row} of agent {agent}'s matrix")
        return FiniteModel(transition, evaluate_all_states)

    def create_sampler(self, block: Block) -> Sampler:
        return AgentSampler([self._agents[index] for index in block.agents.tolist()], block, self.dim, self.structure)


def to_problem(agent: Any, theta0: Any, theta_star: Any) -> Problem:
    """`agent` is a function from i to `Agent`, or a `Problem`, which is copied so that runs are independent."""
    if not isinstance(agent, Problem):
        return AgentProblem(agent, theta0, theta_star)
    if theta_star is not None:
        raise InputError("theta_star cannot be given with a Problem, which defines its own")
    problem = copy.copy(agent)
    if theta0 is not None:
        problem.theta0 = to_vector(theta0, "theta0", max_ndim=2)
        if problem.theta0.shape[-1] != problem.dim:
            raise InputError(f"theta0 has shape {problem.theta0.shape}, but the problem has d = {problem.dim}")
    return problem
