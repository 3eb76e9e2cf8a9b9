"""`dcsa.solve` and `dcsa.Solver`: Algorithm 1 on Python objects."""

import contextlib
import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from .config import limits
from .config.options import make_integer_parser, parse_group, parse_value, validate_option_names
from .config.settings import Settings
from .engine.agent import Agent
from .engine.agent_problem import to_problem
from .engine.problem import Problem
from .errors import InputError
from .parallel.communicator import Communicator
from .parallel.connection import open_communicator
from .solver.request import CallbackInfo, Request
from .solver.result import Result
from .solver.solver import BaseSolver
from .solver.summary import compute_replica_mean
from .storage import run_directory

_parse_iteration_count = make_integer_parser(0, limits.ITERATIONS)


def parse_python_settings(graph: Any, values: dict[str, Any]) -> Settings:
    """Parse the keywords of `solve`, where `quiet` is the default and a number is a constant step size."""
    validate_option_names(values, Settings)
    settings = parse_group(Settings, {"quiet": True, "graph": graph, **values})
    if isinstance(settings.step_size, float) and not (settings.schedule or settings.step_offset or settings.step_power):
        return dataclasses.replace(settings, schedule="constant")
    return settings


def create_problem(communicator: Communicator, agent: Any, theta0: Any, theta_star: Any) -> Problem:
    """Collective."""
    with communicator.propagate_errors():
        return to_problem(agent, theta0, theta_star)


def call_with_ranks[Value](function: Callable[[], Value], rank_count: int, comm: Any) -> Value:
    """Start `rank_count` ranks, call `function` on each, and return the root's value."""
    from .launcher.remote_call import call_on_ranks

    if comm is not None:
        raise InputError("ranks starts new processes, so it cannot be combined with comm")
    return call_on_ranks(function, rank_count)


def _release_directory(lock: run_directory.DirectoryLock, directory: Path) -> None:
    if lock.is_held:
        lock.release()
        run_directory.mark_abandoned(directory, "interrupted", "the Solver was deleted before result() was called")


class Solver(BaseSolver):
    """A run that is advanced in memory, to the same iterates as an uninterrupted `solve`.

    Under MPI, every rank must call its methods in the same order.

    Args:
        agent: As in `solve`, like `graph`, `theta0`, `theta_star`, `metrics`, `callback` and `comm`.
        **settings: As in `solve`, without `ranks`.

    Raises:
        InputError: For invalid input.
        AgentError: If one of the user's functions raises during set-up.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> agent = lambda i: dcsa.Agent(lambda x, theta, params: i - theta, lambda x, params, rng: x, x0=0)
        >>> solver = dcsa.Solver(agent, "ring", [0.0], agents=3, step_size=0.5)
        >>> solver.advance(2)
        >>> solver.iteration, solver.theta_mean
        (2, array([0.75]))
    """

    def __init__(
        self,
        agent: Callable[[int], Agent] | Problem,
        graph: Any = None,
        theta0: Any = None,
        *,
        theta_star: Any = None,
        metrics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
        callback: Callable[[CallbackInfo], object] | None = None,
        comm: Any = None,
        **settings: Any,
    ) -> None:
        request = Request(metrics=metrics, callback=callback)
        with contextlib.ExitStack() as stack:
            communicator = stack.enter_context(open_communicator(comm))
            with communicator.propagate_errors():
                parsed = parse_python_settings(graph, settings)
            super().__init__(
                communicator, lambda: create_problem(communicator, agent, theta0, theta_star), parsed, request
            )
            self._theta_mean = self._compute_theta_mean() if communicator.size > 1 else None
            if communicator.is_root and self._recorder.directory:
                stack.callback(_release_directory, self._lock, self._recorder.directory)
            self._resources = stack.pop_all()
        weakref.finalize(self, self._resources.close)

    @property
    def iteration(self) -> int:
        """The number of iterations done."""
        return self._runner.state.iteration

    @property
    def theta_mean(self) -> Any:
        """The mean of the agents' current iterates, [d] or in the structure of theta0. Any rank may read it alone."""
        vector = self._compute_theta_mean() if self._theta_mean is None else self._theta_mean
        structure = self._runner.problem.structure
        return structure.unflatten(vector) if structure else vector

    def advance(self, n: int) -> None:
        """Do `n` more iterations, or fewer if the data, the callback or the time limit ends the run.

        Args:
            n: The number of iterations. The setting `iterations` does not limit it.

        Raises:
            InputError: If `n` is not a non-negative integer.
            AgentError: If one of the user's functions raises.
            DivergedError: If the iterates diverge.

        Example:
            >>> import dcsa_mpi as dcsa
            >>> agent = lambda i: dcsa.Agent(lambda x, theta, params: x - theta, data=[1.0] * 100)
            >>> solver = dcsa.Solver(agent, "ring", [0.0], agents=3, step_size=0.5)
            >>> solver.advance(500)
            >>> solver.iteration  # the data have ended
            100
        """
        count = parse_value("n", n, _parse_iteration_count)
        with self._enter_collective_call():
            self._advance_by(count)

    def run(self) -> Result:
        """Iterate to the end of the run, as `solve` does.

        Returns:
            The `Result`.

        Raises:
            AgentError: If one of the user's functions raises.
            DivergedError: If the iterates diverge.

        Example:
            >>> import dcsa_mpi as dcsa
            >>> agent = lambda i: dcsa.Agent(lambda x, theta, params: x - theta, data=[1.0] * 100)
            >>> dcsa.Solver(agent, "ring", [0.0], agents=3, step_size=0.5).run().theta_mean
            array([1.])
        """
        with self._enter_collective_call():
            return super().run()

    def result(self) -> Result:
        """Return the `Result` at the current iteration, and write it if the run has `out`. `advance` may follow.

        Raises:
            DivergedError: If the iterates are far worse than at the start.

        Example:
            >>> import dcsa_mpi as dcsa
            >>> agent = lambda i: dcsa.Agent(lambda x, theta, params: x - theta, data=[1.0] * 100)
            >>> solver = dcsa.Solver(agent, "ring", [0.0], agents=3, step_size=0.5)
            >>> solver.advance(60)
            >>> solver.result().iterations
            60
        """
        with self._enter_collective_call(), self._apply_run_limits():
            return self._build_result()

    def close(self) -> None:
        """Write the result if the run has `out` and has advanced, and release the directory and the communicator.

        Example:
            >>> import dcsa_mpi as dcsa
            >>> agent = lambda i: dcsa.Agent(lambda x, theta, params: x - theta, data=[1.0] * 100)
            >>> with dcsa.Solver(agent, "ring", [0.0], agents=3, step_size=0.5, out="runs/closed") as solver:
            ...     solver.advance(60)
            >>> dcsa.Result.load("runs/closed").iterations
            60
        """
        try:
            if self._is_usable and self._is_recording and self._recorder.directory:
                self.result()
        finally:
            self._is_usable = False
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._is_usable &= error_type is None  # the other ranks may not have raised, so nothing collective may follow
        self.close()

    @contextlib.contextmanager
    def _enter_collective_call(self) -> Iterator[None]:
        if not self._is_usable:
            raise InputError("this Solver is closed or has raised an error; create a new one")
        try:
            self._communicator.verify_no_rank_exited()
            yield
            if self._communicator.size > 1:
                self._theta_mean = self._compute_theta_mean()
        except BaseException:
            if self._communicator.size > 1:  # the communicator aborts the job unless all ranks raise this error
                self._is_usable = False
                self._resources.__exit__(*sys.exc_info())
            raise

    def _compute_theta_mean(self) -> np.ndarray:
        state, replica = self._runner.state, int(self._runner.divergence.alive.argmax())
        theta = state.block.gather_by_agent(state.theta[:, replica : replica + 1])
        is_counted = state.membership.get_mask(np.arange(len(theta)), state.iteration)
        return self._communicator.broadcast(compute_replica_mean(theta, 0, is_counted) if len(theta) else np.empty(0))


def solve(
    agent: Callable[[int], Agent] | Problem,
    graph: Any = None,
    theta0: Any = None,
    *,
    theta_star: Any = None,
    metrics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
    callback: Callable[[CallbackInfo], object] | None = None,
    ranks: int | None = None,
    comm: Any = None,
    **settings: Any,
) -> Result:
    """Solve sum_i E[F_i(X_i, theta)] = 0 by theta_i <- sum_j W_ij theta_j + eps_k F_i(X_i^k, theta_i).

    The same call works in one process and under an MPI launcher with up to N ranks, and gives the same iterates.

    Args:
        agent: `agent(i)` returns the `Agent` with index i, and is called only on the rank that hosts it.
        graph: A networkx `Graph` or `DiGraph`, a list of them to use in turn, a built-in name, or a path.
        theta0: The initial iterate, [d] or [N, d]; or a nested dict or tuple of arrays, whose structure the operator,
            `theta_star`, `metrics`, `callback` and the result then use.
        theta_star: The solution if it is known, for the optimality error; or a function of k, if it drifts.
        metrics: Functions from `theta_mean` to a float, by name. Each becomes a column of the history.
        callback: Called on the root at each log point, with `info.iteration`, `info.theta_mean` and `info.metrics`.
            Returning True ends the run.
        ranks: Start this many MPI ranks, and return the root's result.
        comm: An mpi4py communicator, to use in place of all the launcher's ranks.
        **settings: The flags of `dcsa run` as keywords, such as `iterations`, `seed`, `replicas` and `out`.
            `step_size` is a number, `constant(eps)`, `diminishing(eps)` or a function of k; by default it is tuned.
            `algorithm`, `momentum` and `prox` select the update rule. `dcsa --help-all` lists every setting.
            Without `out`, nothing is written.

    Returns:
        The `Result`. A `ConvergenceWarning` is issued if its `converged` is False.

    Raises:
        InputError: For invalid input. Like the other errors, it is raised on every rank.
        AgentError: If one of the user's functions raises. Its `result` holds the run up to then.
        DivergedError: If the iterates diverge. It also has a `result`.
        Interrupted: If a signal stops a run that has `out`, after a checkpoint.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> def agent(i):
        ...     return dcsa.Agent(lambda x, theta, _: x - theta, lambda x, _, rng: rng.normal(i, 0.1), x0=0.0)
        >>> dcsa.solve(agent, "ring", [0.0], agents=3, iterations=2000).theta_mean.round(1)
        array([1.])
    """
    keywords = {"theta_star": theta_star, "metrics": metrics, "callback": callback, **settings}
    if ranks is not None:
        parsed = parse_python_settings(graph, settings)  # invalid settings fail before any rank starts
        parsed.validate_rank_count(parse_value("ranks", ranks, make_integer_parser(1, limits.AGENTS)), parsed.agents)
        return call_with_ranks(functools.partial(solve, agent, graph, theta0, **keywords), ranks, comm)
    with Solver(agent, graph, theta0, comm=comm, **keywords) as solver:
        return solver.run()
