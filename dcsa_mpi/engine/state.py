"""The whole state of one rank, and the operations that advance, save and restore it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..compilation.closures import ErrorHandler, bind_function
from ..compilation.intrinsics import call_closure
from ..config.algorithm_settings import get_algorithm_choice
from ..config.settings import Settings
from ..errors import InputError, StallError, wrap_error
from ..network.local_topology import LocalTopology
from .channel_pool import IS_PENDING
from .compression import get_packet_bytes
from .faults.activity import Membership
from .links import create_links
from .loop import Loop, run_iterations
from .monitor_buffers import NEVER, create_monitor_buffers
from .sampler import Block, Sampler
from .serialization import SerializationError
from .status import EXCHANGE_FAILED, EXCHANGE_MISUSED, NO_ERROR, STATUS_DTYPE, reset_status
from .update_rule import UpdateRule

_WINDOW_GROWTH = 4
_STREAM_BYTES = 1000
_NO_ITERATIONS = np.empty(0, np.int64)
_MISUSE_MESSAGE = "each context.start_mix needs one context.finish_mix in the same step, for an array of the same shape"
_MISMATCH_MESSAGE = (
    "the ranks called context.mix or context.gather differently; in each iteration, every rank must make the same "
    "calls in the same order and with the same row lengths, so the calls cannot depend on the local agents' values"
)


class Layout(NamedTuple):
    """What all ranks must know about the whole network."""

    push_sum: bool
    shuffled: bool
    max_agent_count: int
    max_attacker_count: int = 0  # among the neighbours of a benign agent


class ChunkReport(NamedTuple):
    """The outcome of one chunk on this rank."""

    message_count: int
    failure: BaseException | None
    failed_at: int
    byte_count: int = 0


def estimate_memory(agent_count: int, halo_row_count: int, replica_count: int, dim: int, settings: Settings) -> float:
    """The approximate number of bytes that a block and its sampler need."""
    algorithm = get_algorithm_choice(settings)
    channel_count = settings.delay + 1 + (algorithm == "gradient-tracking") + 2 * bool(settings.compress)
    array_count = 10 + 3 * (algorithm != "dcsa") + 2 * bool(settings.momentum)
    row_count = channel_count * (agent_count + halo_row_count) + array_count * agent_count
    return replica_count * (8.0 * dim * row_count + _STREAM_BYTES * agent_count)


class State:
    """theta^k, and all else that the block needs to continue from iteration k."""

    def __init__(
        self,
        block: Block,
        sampler: Sampler,
        topology: LocalTopology,
        layout: Layout,
        settings: Settings,
        theta0: np.ndarray,
        scale: float,
    ) -> None:
        """`theta0` has a row for each local agent. Growth is measured in decades above `scale`."""
        self.block, self.sampler, self.iteration = block, sampler, 0
        self._shape = (len(theta0), block.replicas, theta0.shape[1])
        self._status_array = np.zeros(1, STATUS_DTYPE)
        self._status = status = self._status_array[0]
        self.monitor_buffers = buffers = create_monitor_buffers(
            self._shape, layout.max_agent_count, scale, sampler.metric_values
        )
        self.snapshot_capacity, self.batch_capacity = len(buffers.theta_snapshots), len(buffers.batch_totals)
        self.batch_totals = buffers.batch_totals

        links = create_links(topology, settings.local_steps, layout.shuffled, block.seed)
        self.membership, self.consensus_gain = Membership(settings), links.gain
        if isinstance(settings.consensus_gain, float):
            links.gain[0] = settings.consensus_gain
        self._rule = rule = UpdateRule(
            block, sampler, links, status, buffers, settings, theta0, layout.push_sum, layout.max_attacker_count
        )
        probe = bind_function(self._call_probe)
        loop = Loop(status, links, rule.stages, rule.theta, rule.is_tiled, rule.swapped_theta, buffers, probe)
        self._loop = bind_function(run_iterations, loop, call_like=(np.empty(0), *[_NO_ITERATIONS] * 3))
        self._probe: Callable[[], None] | None = None
        self._failure: tuple[BaseException, int] | None = None
        self.calls_python = rule.calls_python or sampler.calls_python
        # Checkpoint format 1 stores only the message count, since all messages of a run had this size.
        array_count = 2 if get_algorithm_choice(settings) == "gradient-tracking" else 1
        packet_bytes = get_packet_bytes(settings.compress, theta0.shape[1])
        self.message_bytes = block.replicas * packet_bytes * array_count + 8 * layout.push_sum

    def exchange_halo(self) -> None:
        """Fetch what the remote neighbours sent before this iteration. Collective; once, after a start or a load."""
        self._rule.mixer.exchange_halo(self.iteration)

    @property
    def theta(self) -> np.ndarray:
        """theta^k, as a view [local agents, replicas, d] that the next iteration overwrites."""
        return self._rule.theta.reshape(self._shape)

    @property
    def window_end(self) -> int:
        """The next iteration at which the average drops some iterates. A chunk must not extend past it."""
        return min(_get_window_end(self.iteration), self.membership.get_next_departure(self.iteration))

    @property
    def averaging_start(self) -> int:
        """`theta_averaged` is the mean of the iterates after this one. A departure moves the solution, so it resets."""
        return max(get_averaging_start(self.iteration), self.membership.get_last_departure(self.iteration))

    def get_counted(self, lookahead: int = 0) -> np.ndarray | None:
        """Which local agents are benign and present at `iteration + lookahead`. None if all agents always are."""
        if not self.membership.excludes_agents:
            return None
        return self.membership.get_mask(self.block.agents, self.iteration + lookahead)

    def select_counted(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """`values`, with only the benign and present agents along `axis`."""
        return values if (is_counted := self.get_counted()) is None else values.compress(is_counted, axis)

    @property
    def counted_agent_count(self) -> int:
        """The number of benign and present agents on all ranks."""
        return self.block.agent_count - self.membership.count_excluded(self.iteration)

    @property
    def theta_averaged(self) -> np.ndarray:
        """Each agent's mean iterate, without between the first 1/16 and 1/4 of the iterates.

        The windows do not depend on the length of the run, so that an extended run equals an uninterrupted one.
        """
        if self.iteration == 0:
            return self.theta.copy()
        count = self.iteration - self.averaging_start
        return (self.monitor_buffers.earlier_total.ravel() + self.monitor_buffers.total).reshape(self._shape) / count

    @property
    def used_fallback(self) -> bool:
        """Whether an operator was evaluated at the fallback. The caller clears it."""
        return bool(self.sampler.fallback.is_used[0])

    @used_fallback.setter
    def used_fallback(self, value: bool) -> None:
        self.sampler.fallback.is_used[0] = value

    def set_fallback(self, theta: np.ndarray | None) -> None:
        """If an Agent's operator raises or is not finite at its iterate, use its value at `theta`, [d], instead."""
        fallback = self.sampler.fallback
        if len(fallback.theta):
            fallback.is_set[0], fallback.theta[:] = theta is not None, 0.0 if theta is None else theta

    def set_preconditioner(self, matrix: np.ndarray | None) -> None:
        """From now on, give the algorithm G F in place of F. `matrix` is G, its diagonal, or None."""
        self._rule.set_preconditioner(matrix)

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        """Raw F at `points`, [m, local agents, d], for replica 0 at X^k. An exception in the operator gives NaN.

        Raises:
            NotImplementedError: If the sampler steps an environment that cannot be rewound.
        """
        if points.shape[1:] != self._shape[::2]:
            raise ValueError(f"points must have shape (m, {self._shape[0]}, {self._shape[2]}), got {points.shape}")
        return self._rule.evaluator.evaluate_points(np.ascontiguousarray(points, np.float64))

    def restart_iterates(self, theta: np.ndarray) -> None:
        """Reinitialize all iterates at `theta`, [d]. The chains, streams and iteration are unchanged. Collective."""
        buffers, window_start = self.monitor_buffers, _get_window_end(self.iteration - 1) // _WINDOW_GROWTH
        window_start = max(window_start, self.averaging_start)
        self._rule.restart_iterates(theta)
        buffers.crossing_iterations[:], buffers.crossing_counts[:], buffers.operator_total[:] = NEVER, 0, 0.0
        buffers.total.reshape(-1, self._shape[2])[:] = (self.iteration - window_start) * self.theta[0, 0]
        buffers.earlier_total[:] = (window_start - self.averaging_start) * self.theta[0, 0]
        self.block.communicator.cancel_abort()

    def advance(
        self,
        step_sizes: np.ndarray,
        log_iterations: np.ndarray,
        batch_iterations: np.ndarray | Sequence[int] = _NO_ITERATIONS,
        probe_iterations: np.ndarray | Sequence[int] = _NO_ITERATIONS,
        probe: Callable[[], None] | None = None,
    ) -> ChunkReport:
        """Do one iteration for each row of `step_sizes`, [n] or [n, d].

        It records a snapshot at each of `log_iterations`, and an entry of `batch_totals` at each of `batch_iterations`.
        `probe()` is called before each of `probe_iterations`, with `iteration` and `theta` current.
        After an operator's failure, `theta` on that rank is the iterate at which it failed.
        """
        if len(log_iterations) > self.snapshot_capacity or len(batch_iterations) > self.batch_capacity:
            raise ValueError(
                f"a chunk holds {self.snapshot_capacity} log iterations and {self.batch_capacity} batch iterations"
            )
        buffers, status, rule = self.monitor_buffers, self._status, self._rule
        window_start = _get_window_end(self.iteration) // _WINDOW_GROWTH
        if self.iteration == window_start > 0:
            buffers.earlier_total.ravel()[:] = buffers.total
            buffers.total[:] = 0.0
        if self.iteration in self.membership.departure_iterations:
            rule.reset_arrays()  # trackers and corrections have invariants that are sums over all present agents
            buffers.earlier_total[:], buffers.total[:] = 0.0, 0.0
        reset_status(self._status_array, self.iteration, window_start - window_start // _WINDOW_GROWTH)
        iterations = [
            np.ascontiguousarray(values, np.int64) for values in (log_iterations, batch_iterations, probe_iterations)
        ]
        self._failure, self._probe, stop = None, probe, self.iteration + len(step_sizes)
        with ErrorHandler(self._record_failure):
            call_closure(self._loop, (rule.split_step_sizes(step_sizes), *iterations))
            if status["error_code"] == NO_ERROR and len(step_sizes):
                rule.mixer.finish_chunk()
        if status["failed_at"] >= 0:
            rule.theta[:] = rule.evaluator.theta_at_failure
        if status["error_code"] != NO_ERROR:
            self._handle_error_code()
        self.iteration = stop
        failure, failed_at = self._failure or (None, -1)
        return ChunkReport(int(status["message_count"]), failure, failed_at, int(status["byte_count"]))

    def _call_probe(self) -> None:
        if self._probe:
            self.iteration = int(self._status["iteration"])
            self._probe()

    def _handle_error_code(self) -> None:
        """Raise if the exchange stalled or MPI failed. Record any other error as the chunk's failure."""
        error_code = self._status["error_code"]
        self._rule.mixer.table[:, IS_PENDING] = 0
        if error_code == EXCHANGE_FAILED:
            error = self.block.communicator.get_exchange_error()
            if isinstance(error, StallError):
                error = wrap_error(f"iteration {self._status['iteration']}", error)
            if isinstance(error, StallError) or self._rule.is_builtin:  # else a message was longer than expected
                raise self._failure[0] if self._failure else error
        self._record_failure(InputError(_MISUSE_MESSAGE if error_code == EXCHANGE_MISUSED else _MISMATCH_MESSAGE))

    def _record_failure(self, error: BaseException) -> None:
        """Keep the chunk's first error, with its location."""
        if self._failure:
            return
        iteration, location = int(self._status["iteration"]), self._rule.description
        if self._status["is_sampling"]:
            index, replica = divmod(int(self.sampler.cursor[0]), self.block.replicas)
            location = f"agent {self.block.agents[index]}" + f" (replica {replica})" * (self.block.replicas > 1)
        if not isinstance(error, KeyboardInterrupt):
            error = wrap_error(f"{location}, iteration {iteration}", error)
        self._failure = error, iteration
        self.block.communicator.schedule_abort(error)

    def _get_checkpoint_arrays(self) -> dict[str, np.ndarray]:
        """Views of the engine's state with one row for each local agent, by checkpoint key."""
        arrays = {
            "recent_total": self.monitor_buffers.total,
            "earlier_total": self.monitor_buffers.earlier_total,
            "operator_total": self.monitor_buffers.operator_total,
            "gauges": self.monitor_buffers.metric_values,
            **self._rule.get_checkpoint_arrays(self.iteration),
        }
        return {key: array.reshape(self._shape[0], -1) for key, array in arrays.items() if array.size}

    def save_state(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """The state of the agents at these indices in the block, as arrays with one entry for each agent."""
        if self._rule.evaluator.has_sample[0]:
            raise SerializationError("the algorithm's step ends with advance=False, after the environment has stepped")
        rows = self.block.get_rows(indices)
        by_row = {f"chain_{key}": array for key, array in self.sampler.save_state(rows).items()}
        by_row["streams"] = self.block.streams.save_state(rows)
        return {
            "agents": self.block.agents[indices],
            "fingerprints": self.sampler.fingerprints[indices],
            **{key: array[indices] for key, array in self._get_checkpoint_arrays().items()},
            **{
                key: array.reshape(len(indices), self.block.replicas, *array.shape[1:]) for key, array in by_row.items()
            },
        }

    def load_state(self, saved: dict[str, np.ndarray]) -> None:
        """Restore what `save_state` returned, for any of the block's agents. Set `iteration` first."""
        indices = np.searchsorted(self.block.agents, saved["agents"])
        rows = self.block.get_rows(indices)
        for key, array in self._get_checkpoint_arrays().items():
            array[indices] = saved.get(key, 0.0) if key == "operator_total" else saved[key]  # format 1 lacks it
        self.block.streams.load_state(rows, saved["streams"].reshape(len(rows), -1))
        chains = {key.removeprefix("chain_"): array for key, array in saved.items() if key.startswith("chain_")}
        self.sampler.load_state(
            rows, {key: array.reshape(len(rows), *array.shape[2:]) for key, array in chains.items()}
        )


def get_averaging_start(iteration: int) -> int:
    """Return the iteration after which `theta_averaged` starts at `iteration`, if no agent departs."""
    return _get_window_end(iteration - 1) // _WINDOW_GROWTH**2


def _get_window_end(iteration: int) -> int:
    """The smallest power of 4 above `iteration`."""
    return _WINDOW_GROWTH ** ((int(max(iteration, 0)).bit_length() + 1) // 2)
