"""The interface between a problem and the solver. The built-in problems are subclasses, and a user's can be."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..config.settings import Settings
from ..errors import InputError
from ..schedules import PowerLaw, StepSize
from .sampler import Block, Sampler

if TYPE_CHECKING:  # annotations quote these names, so that inspect.signature works on public methods
    from .models import FiniteModel, GaussianModel, LinearModel
    from .structure import Structure


class Curvature(NamedTuple):
    """The inputs for designing a step size."""

    min_decay_rate: float  # alpha / N: the smallest decay rate of the mean operator
    safe_step: float  # a constant step size at which a single agent is stable, with a margin


class IterationState(NamedTuple):
    """One rank's view of a run, between two iterations."""

    iteration: int
    block: Block
    sampler: Sampler
    theta: np.ndarray  # [the block's agents, replicas, d]
    theta_averaged: np.ndarray
    alive: np.ndarray  # [replicas]: False for those that diverged
    step_size: StepSize | None = None
    settings: Settings | None = None


@dataclass
class Summary:
    """A problem's contribution to the result. Apart from `converged`, only the root's values are used."""

    lines: list[str] = field(default_factory=list)  # for the printed summary
    converged: bool | None = None  # replaces the general verdict; equal on all ranks
    warning: str = ""  # the cause and its remedy, if `converged` is False
    findings: dict[str, Any] = field(default_factory=dict)  # for run.json
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # for result.npz
    tables: dict[str, list[list[Any]]] = field(default_factory=dict)  # CSV files by name, with the header first


class Problem:
    """N operators and their Markov chains. Every rank holds an instance, and queries it for its own agents only.

    A subclass must set `dim` and implement `create_sampler`; the other members are optional. A run works on a shallow
    copy, so `set_up` must assign attributes, and not modify objects that the constructor created.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> problem = dcsa.rl.TdLearning([[0.5, 0.5], [0.5, 0.5]], rewards=[[1.0, 1.0]], gamma=0.5)
        >>> isinstance(problem, dcsa.Problem), dcsa.solve(problem).theta_mean.round(1)
        (True, array([2., 2.]))
    """

    name = "problem"
    dim: int
    agent_count: int | None = None  # if the data determine it
    default_agent_count = 50  # if neither the settings, the data nor a launcher determine it
    labels: list[str] | None = None  # the agents' names in the data, which are matched against a graph's
    default_iterations: int | None = 20_000  # None: `check_termination` ends the run
    has_solution = True  # False if the chains depend on theta in a way that defines no solution
    has_common_solution = False  # each agent's operator is zero at theta_star, so any subset has that solution
    output_files: tuple[str, ...] = ()  # the names of `Summary.tables`
    columns: tuple[str, ...] = ()  # the names of the values of `compute_metrics`
    analysis_skip_reason = ""  # why `analyze` does not apply to its chains and operators

    structure: "Structure | None" = None  # noqa: UP037 (of theta as the user sees it, if that is not a vector)

    # `set_up` may assign these.
    has_data = False  # some agent's samples come from data, whose end is that of the run; equal on all ranks
    theta0: np.ndarray | None = None  # [d] or [N, d]; zeros by default
    theta_star: np.ndarray | None = None  # the solution, if known; required on the root only
    theta_star_at: Callable[[int], Any] | None = None  # a drifting solution, as a function of k
    bound: float | None = None  # a larger coordinate means divergence; without it, sustained growth does

    # Sampling

    def get_dim(self, agent_count: int) -> int:
        """Return `dim` before `set_up`, for a problem whose dimension depends on the number of agents."""
        return self.dim

    @property
    def has_fixed_solution(self) -> bool:
        return self.has_solution and self.theta_star_at is None

    def set_up(self, block: Block) -> None:
        """Load the block's data, and compute what depends on all agents. Collective."""

    def create_sampler(self, block: Block) -> Sampler:
        """Create chains at X^0 for the block given to `set_up`, or for some of its agents. Not collective."""
        raise NotImplementedError

    def get_initial_theta(self, block: Block) -> np.ndarray:
        """Return theta^0 for each agent of the block."""
        theta0 = np.zeros(self.dim) if self.theta0 is None else self.theta0
        if theta0.ndim == 1:
            return np.broadcast_to(theta0, (len(block.agents), self.dim))
        if len(theta0) != block.agent_count:
            raise InputError(f"theta0 has shape {theta0.shape}, but there are {block.agent_count} agents")
        return theta0[block.agents]

    # Tuning and analysis, after `set_up`

    def get_curvature(self) -> Curvature | None:
        """On the root: return the curvature, or None to have it estimated."""
        return None

    def get_default_step(self) -> PowerLaw | None:
        """On the root: return a step size to use in place of a designed one. It is scaled to suit the network."""
        return None

    def get_linear_model(self) -> "LinearModel | None":  # noqa: UP037
        """On the root: return the mean operator's Jacobian model, or None to have it estimated during the run."""
        return None

    def get_finite_model(self, agent: int) -> "FiniteModel | None":  # noqa: UP037
        """Return the agent's model for an exact analysis, if its chain is finite."""
        return None

    def get_gaussian_model(self, agent: int) -> "GaussianModel | None":  # noqa: UP037
        """Return the agent's model for an exact analysis, if its chain is linear and Gaussian."""
        return None

    # Monitoring

    def compute_metrics(self, theta_mean: np.ndarray, metric_values: np.ndarray) -> np.ndarray:
        """On the root: return [..., columns] from the means over agents of theta and of `Sampler.metric_values`."""
        return metric_values

    def check_termination(self, iteration_state: IterationState) -> int:
        """Return the number of iterations until the next check, or 0 to finish. Collective, and equal on all ranks."""
        raise NotImplementedError

    def build_summary(self, iteration_state: IterationState) -> Summary:
        """Collective."""
        return Summary()

    # Resuming

    def save_inputs(self, directory: Path | None) -> dict[str, Any]:
        """On the root: write in-memory inputs to the run's directory, and return the options that refer to them."""
        return {}

    def get_checkpoint_arrays(self) -> dict[str, np.ndarray]:
        """On the root, after `set_up`: return the arrays that define theta's coordinates."""
        return {}

    def restore_checkpoint_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        """On a resume, before `set_up`: receive those arrays, and the stored "theta_star". Format 1 has only that."""

    def get_user_objects(self, agent: int) -> dict[str, Any]:
        """Return the agent's user-defined functions and parameters by name, for a resume to check for changes."""
        return {}
