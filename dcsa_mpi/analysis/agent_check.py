"""`dcsa.check_agent`: detects common mistakes in an operator or a chain before a long run."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..engine.agent import Agent
from ..engine.agent_adapters import adapt_agent
from ..engine.agent_problem import AgentProblem
from ..engine.agent_sampler import copy_initial_state, select_group
from ..engine.data_streams import DataStreams
from ..engine.fingerprint import Fingerprints
from ..engine.python_agents import validate_operator_value
from ..engine.sampler import Block
from ..engine.serialization import SerializationError, serialize_states
from ..errors import DcsaError, wrap_error
from ..parallel.communicator import Communicator
from ..random_streams import Purpose, make_generator, make_seed_sequence
from .agent_models import AgentModel, build_agent_models
from .newton import average_linearizations, compute_mean_operator, find_solution

_LONG_PATH_LENGTH, _SHORT_PATH_LENGTH = 4000, 50
_NEWTON_SECONDS = 2.0
_MAX_LINEARIZED_DIM = 100
_RELATIVE_RADII = (1e-3, 1.0, 1e3)


@dataclass
class Check:
    """The result of `check_agent`. It is true if there are no faults.

    Attributes:
        faults: Defects that would invalidate a run.
        notes: Other observations.
    """

    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return not self.faults

    def __str__(self) -> str:
        lines = [f"fault: {text}" for text in self.faults] or ["no fault found"]
        return "\n".join([*lines, *(f"note: {text}" for text in self.notes)])


def check_agent(agent: Agent | Callable[[int], Agent], theta0: Any, *, agents: int = 1, quiet: bool = False) -> Check:
    """Test the first `agents` agents for some thousand steps, and print the result.

    Args:
        agent: An `Agent`, or the function that `solve` takes.
        theta0: The initial iterate.
        agents: The number of agents to test. Only the sum of the operators must point towards the solution, so pass
            the actual number if they differ in that.
        quiet: Do not print.

    Returns:
        The faults and notes. An exception in the agent's functions is a fault.

    Raises:
        InputError: `theta0` is not an array of finite numbers.

    Example:
        >>> agent = Agent(lambda x, theta, params: theta - x, lambda x, params, rng: rng.normal(), x0=0.0)
        >>> bool(check_agent(agent, [0.0], quiet=True))  # F has the wrong sign
        False
    """
    problem = AgentProblem((lambda _: agent) if isinstance(agent, Agent) else agent, theta0)
    block, check = Block(Communicator(), np.arange(agents), agents), Check()
    try:
        problem.set_up(block)
        thetas = problem.get_initial_theta(block)
        unread = problem.get_iterator_agents()
        if unread:
            check.notes.append(
                f"agent {unread[0]} was not tested, because that would consume its data; test it on a list of samples"
            )
        for index in sorted(set(range(agents)) - set(unread)):
            instance = problem.create_agent(index)
            data = DataStreams({} if instance.data is None else {index: instance.data})
            chain = _convert_to_chain(instance, data, problem)
            check.faults += [f"agent {index}: {fault}" for fault in _find_faults(chain, thetas[index], index)]
            if index == 0 and select_group(instance, index, data, problem.structure)[0] is None:
                check.notes.append("the functions run as Python; numba.njit or vectorized=True is many times faster")
        if not (check.faults or unread):
            models = list(build_agent_models(problem, block, is_coarse=True))
            check.faults += _find_direction_faults(models, thetas.mean(axis=0))
        if not (check.faults or unread):
            check.notes += _collect_notes(models, thetas.mean(axis=0))
    except DcsaError as error:
        check.faults.append(str(error))
    if not quiet:
        print(check)
    return check


def _convert_to_chain(agent: Agent, data: DataStreams, problem: AgentProblem) -> Agent:
    """Return an equivalent agent with a vector as theta. If it has data, x is the position in it."""
    source = next(iter(data.sources.values()), None)
    adapted = adapt_agent(agent, source, problem.structure)
    if source is None:
        return adapted

    def evaluate_at(position: int, theta: np.ndarray, params: Any) -> Any:
        data.position[0] = position
        return adapted.operator(None, theta, params)

    return dataclasses.replace(adapted, operator=evaluate_at, transition=lambda x, params, rng: x + 1, x0=0)


def _compute_digest(value: Any) -> int:
    return Fingerprints().compute_fingerprint(value)


def _sample_path(agent: Agent, theta: np.ndarray, index: int, length: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield X^k and F(X^k, theta)."""
    x = copy_initial_state(agent.x0, 1)
    rng = np.random.Generator(np.random.SFC64(make_seed_sequence(0, Purpose.PROBE, 2, index)))
    takes_theta = agent.transition_takes_theta
    for k in range(length):
        try:
            yield x, validate_operator_value(agent.operator(x, theta.copy(), agent.params), theta.shape).astype(float)
            arguments = (x, agent.params, rng, theta.copy()) if takes_theta else (x, agent.params, rng)
            if (x := agent.transition(*arguments)) is None and agent.x0 is not None:
                raise DcsaError("the transition returned None; it must return the next state")
        except Exception as error:
            raise wrap_error(f"agent {index}, iteration {k}", error) from error


def _find_faults(agent: Agent, theta: np.ndarray, index: int) -> Iterator[str]:
    params_digest = _compute_digest(agent.params)
    first, second = (
        np.array([list(map(_compute_digest, pair)) for pair in _sample_path(agent, theta, index, _SHORT_PATH_LENGTH)])
        for _ in range(2)
    )
    if _compute_digest(agent.params) != params_digest:
        yield "the functions change params, which checkpoints do not store; keep mutable state in x"
    elif (first[:, 0] != second[:, 0]).any():
        yield "the chain is not reproducible from its seed; draw from `rng`, not from np.random or a global"
    elif (first != second).any():
        yield "the operator gives other values for the same x and theta; draw noise in the transition, from `rng`"
    x = copy_initial_state(agent.x0, 1)
    state_digest = _compute_digest(x)
    agent.operator(x, theta.copy(), agent.params)
    if _compute_digest(x) != state_digest:
        yield "the operator changes x; only the transition may"

    norms = np.zeros(_LONG_PATH_LENGTH)
    with np.errstate(all="ignore"):
        for k, sample in enumerate(_sample_path(agent, theta, index, _LONG_PATH_LENGTH)):
            x, norms[k] = sample[0], np.abs(sample[1]).max()
            if not np.isfinite(norms[k]):
                yield f"the operator's value is not finite at iteration {k}" + ("; the chain may diverge" if k else "")
                return
    medians = np.median(norms.reshape(8, -1), axis=1)
    if (np.diff(medians) > 0).all() and medians[-1] > 8 * medians[0] > 0:
        yield f"F grows at a fixed theta, from {medians[0]:.3g} to {medians[-1]:.3g}; the chain does not settle"
    try:
        serialize_states([x])
    except SerializationError as error:
        yield f"{error}, so a run would have no checkpoints"


def _find_direction_faults(models: list[AgentModel], theta: np.ndarray) -> Iterator[str]:
    """Test the monotonicity of the mean operator on secants of several lengths through `theta`."""
    directions = make_generator(0, Purpose.PROBE, 3).standard_normal((3, len(theta))) * (1 + np.abs(theta))
    offsets = [radius * direction for radius in _RELATIVE_RADII for direction in directions]
    differences = [compute_mean_operator(models, theta + v) - compute_mean_operator(models, theta - v) for v in offsets]
    slopes = np.einsum("md,md->m", differences, offsets)
    if not np.any(differences):
        yield "the operators did not depend on theta at any tested point"
    elif (slopes > 0).any() and not (slopes < 0).any():
        yield "the summed operator points away from its zero; check its sign (descent needs F = -gradient)"


def _collect_notes(models: list[AgentModel], theta: np.ndarray) -> Iterator[str]:
    for index, model in enumerate(models):
        if (chain := model.summarize_chain(theta).chain) and chain.fault:
            yield f"agent {index}'s chain is {chain.fault}, which the theory does not cover"
    if len(theta) > _MAX_LINEARIZED_DIM:
        return
    inverse_steps = [0.0]
    with contextlib.suppress(DcsaError):  # F may be undefined at a point that a run never visits
        start_time = time.monotonic()
        candidates = [[model.linearize_operator(theta) for model in models]]
        if time.monotonic() - start_time < _NEWTON_SECONDS:  # each of Newton's steps takes as long again
            candidates.append(find_solution(models, theta, _NEWTON_SECONDS)[1])
        for linearizations in candidates:
            rates = np.linalg.eigvals(average_linearizations(linearizations)[1])
            rates = rates[rates.real > 1e-4 * np.abs(rates).max()]
            inverse_steps += [*(each.max_slope for each in linearizations), *(2 * np.abs(rates) ** 2 / rates.real)]
    if max(inverse_steps):
        yield f"a constant step up to about {1 / max(inverse_steps):.2g} appears stable"
