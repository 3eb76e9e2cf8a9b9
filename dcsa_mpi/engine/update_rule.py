"""Assembles the stages of one iteration from an algorithm and the settings, and owns their state."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..algorithms import centralized, momentum, push_sum
from ..algorithms.algorithm import AlgorithmState
from ..algorithms.catalog import get_algorithm, get_fault_function, get_prox
from ..compilation.closures import Closure, bind_function
from ..compilation.decorators import is_compiled, is_numba_function
from ..config.options import format_flag
from ..config.settings import Settings
from ..errors import InputError
from ..prox import Prox
from .aligned_arrays import create_aligned_zeros
from .context import Context, PythonContext, UserContext
from .evaluator import AVERAGE, COORDINATE_SCALES, MOMENTUM, PRECONDITIONER, TRANSFORM_ARGUMENTS, Evaluator
from .faults.activity import Activity, correct_directions, create_activity, draw_activity
from .links import Links, update_links
from .mixer import Mixer
from .monitor_buffers import MonitorBuffers
from .preconditioner import multiply_dense, scale_coordinates
from .proximal_step import ProximalStep
from .row_kernel import get_row_kernel
from .sampler import Block, Kernel, Sampler
from .tiled_step import bind_tiled_step, can_tile

# Checkpoint format 1 has these keys for the arrays of gradient tracking.
_CHECKPOINT_KEYS = {"algorithm_tracker": "tracker_0", "algorithm_last_direction": "last_direction"}
_NO_ACTIVITY = (np.empty(0, np.bool_), np.empty((0, 2), np.uint32))


class UpdateRule:
    """`stages` has the closures that the loop calls in each iteration. `theta`, [rows, d], is the reported iterate."""

    def __init__(
        self,
        block: Block,
        sampler: Sampler,
        links: Links,
        status: Any,
        buffers: MonitorBuffers,
        settings: Settings,
        theta0: np.ndarray,
        uses_push_sum: bool,
        max_attacker_count: int,
    ) -> None:
        """`theta0` has a row for each local agent."""
        self._block, self._status, self._settings, self._links = block, status, settings, links
        self._algorithm = algorithm = get_algorithm(settings)
        self.is_builtin, (agent_count, dim), faults = algorithm.is_builtin, theta0.shape, settings.list_faults()
        reception = activity = None
        if faults:
            from .faults.reception import create_reception

            reception = create_reception(block, links, settings, max_attacker_count)
        if "participation" in faults or "dropout" in faults:
            activity = create_activity(block, links, settings, dim)
        self.mixer = Mixer(block, links, status, settings, not self.is_builtin, reception)

        row_kernel = get_row_kernel(sampler) if can_tile(settings, uses_push_sum) else None
        self.is_tiled = row_kernel is not None
        channels = [self.mixer.create_channel(block.rows * dim) for _ in range(2 * self.is_tiled)]
        if self.is_tiled:
            theta, self.swapped_theta = (channel.sent[0, :agent_count].reshape(-1, dim) for channel in channels)
        else:
            theta, self.swapped_theta = create_aligned_zeros(block.rows, dim), np.empty((0, dim))
        theta.reshape(agent_count, -1, dim)[:] = theta0[:, None]
        self.theta = theta
        self._iterate = theta.copy() if uses_push_sum else theta  # the rule's `state.theta`
        self._arrays = algorithm.create_arrays(theta)
        self._mass = np.ones((agent_count, 1)) if uses_push_sum else None
        self._velocity = np.zeros(theta.shape) if settings.momentum else None
        self._diagonal = np.ones((1, dim))  # of the preconditioner
        self._has_coordinate_scales = False
        # Update (2) mixes these arrays. Under a delay or compression their channels have state, by checkpoint key.
        self._mixed_arrays = ({} if self._mass is None else {"mass": self._mass}) | {"values": self._iterate}

        divide = bind_function(push_sum.divide_by_mass, self._mass, call_like=(theta, theta)) if uses_push_sum else 0
        correction = (activity.streams, Kernel(correct_directions, activity)) if activity else None
        self.evaluator = Evaluator(block, sampler, status, buffers, theta, divide, not self.is_builtin, correction)
        self._set_constant_transforms(activity)

        self._stages = self._create_link_stages(activity)  # keeps the entries of `stages` alive
        if row_kernel:
            self._stages.append(bind_tiled_step(channels, block, row_kernel, self.evaluator, buffers))
        else:
            self._stages += self._create_step_stages()
        if (prox := get_prox(settings)) and sampler.prox_unsupported_reason:
            raise InputError(
                f"{format_flag('prox')} cannot be used with this problem: {sampler.prox_unsupported_reason}"
            )
        self._proximal_step = ProximalStep(prox, theta, status) if prox else None
        self._proximal_stage: Closure | None = None
        self.stages = np.array(self._stages + [0] * bool(prox), np.int64)
        self._scale_proximal_step(self._diagonal)

        functions = {
            "the algorithm's step": not self.is_builtin and algorithm.step,
            "prox": prox,
            **{name: get_fault_function(settings, name) for name in ("attack", "aggregator")},
        }
        self.calls_python = any(f and not (isinstance(f, Prox) or is_compiled(f)) for f in functions.values())
        self.description = " or ".join(name for name, function in functions.items() if function) or "the update"

    def _set_constant_transforms(self, activity: Activity | None) -> None:
        settings = self._settings
        if settings.centralized:
            mean = np.empty(self.theta.size // len(self._block.agents))
            self._set_transform(AVERAGE, centralized.average_directions, mean)
        if settings.momentum and activity:
            bound = (settings.momentum, self._velocity, activity.streams)
            self._set_transform(MOMENTUM, momentum.add_active_momentum, *bound)
        elif settings.momentum:
            self._set_transform(MOMENTUM, momentum.add_momentum, settings.momentum, self._velocity)

    def _create_link_stages(self, activity: Activity | None) -> list[Closure]:
        """The stages that decide which agents are active and which links are up."""
        link_loss, faults = self._settings.link_loss, self._settings.list_faults()
        stages = [bind_function(draw_activity, activity, self._status)] if activity else []
        if link_loss or faults:
            ends = (activity.is_active, activity.link_ends) if activity else _NO_ACTIVITY
            threshold, is_random = np.uint64(int(link_loss * 2.0**64)), link_loss > 0 or "participation" in faults
            stages.append(bind_function(update_links, self._links, self._status, threshold, is_random, *ends))
        return stages

    def _create_step_stages(self) -> list[Closure]:
        agent_count = len(self._block.agents)
        for array in self._mixed_arrays.values():
            self.mixer.add_channel(array.size)
            channel = self.mixer.channels[-1]  # every delayed value and public copy starts as the initial one
            channel.sent[:, :agent_count] = channel.received[:, :agent_count] = array.reshape(agent_count, -1)
        context = self._create_context(self._links)
        if self._mass is None:
            return [self._bind_step(context)]
        state = push_sum.PushSum(self._mass, self._iterate, self.theta, np.zeros(1, np.int64))
        return [
            bind_function(push_sum.start_step, state, context),
            self._bind_step(context),
            bind_function(push_sum.finish_step, state, context),
        ]

    def _create_context(self, links: Links) -> Context:
        block, row_starts = self._block, links.topology.row_starts
        max_entry_count = int((row_starts[:, -1] - row_starts[:, 0]).max())
        return Context(
            np.repeat(block.agents, block.replicas),
            links.local_steps,
            create_aligned_zeros(*self.theta.shape),
            self._status,
            len(row_starts) - 1,
            block.rows + block.replicas * max_entry_count,
            self.evaluator.directions,
            self.evaluator.create_closure(),
            *self.mixer.create_context_closures(),
        )

    def _bind_step(self, context: Context) -> Closure:
        step, state = self._algorithm.step, AlgorithmState({"theta": self._iterate, **self._arrays})
        if self._algorithm.is_builtin:
            return bind_function(step, state, context)
        if is_numba_function(step):
            return bind_function(step, state, UserContext(*context))

        def run_step(user_context: PythonContext) -> None:
            if step(state, user_context) is not None:
                raise InputError("step must return None; assign the new iterate with state.theta[:] = ...")

        return bind_function(run_step, PythonContext(*context))

    def _set_transform(self, position: int, function: Callable[..., None], *bound: Any) -> None:
        self.evaluator.set_transform(position, bind_function(function, *bound, call_like=TRANSFORM_ARGUMENTS))

    def _scale_proximal_step(self, scales: np.ndarray) -> None:
        if self._proximal_step:
            multiplier = momentum.get_step_multiplier(self._settings.momentum)
            self.stages[-1] = self._proximal_stage = self._proximal_step.create_stage(scales * multiplier)

    def set_preconditioner(self, matrix: np.ndarray | None) -> None:
        dim = self.theta.shape[1]
        if matrix is not None and matrix.shape not in ((dim,), (dim, dim)):
            raise InputError(f"the preconditioner must have shape ({dim},) or ({dim}, {dim}), got {matrix.shape}")
        diagonal = np.ones(dim) if matrix is None else matrix if matrix.ndim == 1 else np.diagonal(matrix)
        self._diagonal = np.array(diagonal, np.float64, ndmin=2)
        if matrix is None:
            self.evaluator.set_transform(PRECONDITIONER, None)
        elif np.count_nonzero(matrix) == np.count_nonzero(diagonal):
            self._set_transform(PRECONDITIONER, scale_coordinates, self._diagonal, self._status)
        elif self._proximal_step:
            raise InputError(
                f"{format_flag('prox')} needs a diagonal {format_flag('preconditioner')}: with a dense one, the "
                "proximal step would move the solution"
            )
        else:
            columns = np.array(matrix.T, np.float64, order="C")
            self._set_transform(PRECONDITIONER, multiply_dense, columns, np.empty(dim), np.empty(dim, np.uint32))
        self._scale_proximal_step(self._diagonal)

    def split_step_sizes(self, step_sizes: np.ndarray) -> np.ndarray:
        """The scalar step sizes of a chunk. For [iterations, d] these are the maxima, and the ratios scale F."""
        if step_sizes.ndim == 1:
            if self._has_coordinate_scales:
                self.evaluator.set_transform(COORDINATE_SCALES, None)
                self._scale_proximal_step(self._diagonal)
            self._has_coordinate_scales = False
            return np.ascontiguousarray(step_sizes, np.float64)
        if step_sizes.shape[1:] != self.theta.shape[1:]:
            raise InputError(
                f"{format_flag('step_size')} has {step_sizes.shape[1]} entries, but theta has {self.theta.shape[1]}"
            )
        maxima = step_sizes.max(axis=1, keepdims=True).astype(np.float64)
        scales = np.divide(step_sizes, maxima, out=np.ones(step_sizes.shape), where=maxima > 0)
        self._set_transform(COORDINATE_SCALES, scale_coordinates, scales, self._status)
        self._scale_proximal_step(scales * self._diagonal)
        self._has_coordinate_scales = True
        return maxima.ravel()

    def reset_arrays(self) -> None:
        """Reinitialize the algorithm's arrays and the velocity at the current iterates."""
        for name, array in self._algorithm.create_arrays(self._iterate).items():
            self._arrays[name][...] = array
        if self._velocity is not None:
            self._velocity[:] = 0.0

    def restart_iterates(self, theta: np.ndarray) -> None:
        """Reinitialize all state as at a start from `theta`, [d], on every agent."""
        self.theta[:] = self._iterate[:] = theta
        self.reset_arrays()
        if self._mass is not None:
            self._mass[:] = 1.0
        for channel, array in zip(self.mixer.channels, self._mixed_arrays.values(), strict=False):
            channel.sent[:] = channel.received[:] = array.reshape(len(self._block.agents), -1)[0]

    def get_checkpoint_arrays(self, iteration: int) -> dict[str, np.ndarray]:
        """Views of the state at `iteration`, by checkpoint key. The local agents are the outermost index of each."""
        agent_count = len(self._block.agents)
        arrays = {f"algorithm_{name}": array for name, array in self._arrays.items()}
        if self._algorithm.is_builtin:
            arrays = {_CHECKPOINT_KEYS.get(key, key): array for key, array in arrays.items()}
        arrays |= {f"{name}_0": array for name, array in self._mixed_arrays.items()}
        for channel, name in zip(self.mixer.channels, self._mixed_arrays, strict=False):
            for age in range(1, len(channel.sent)):
                arrays[f"{name}_{age}"] = channel.sent[(iteration - age) % len(channel.sent), :agent_count]
            if channel.received is not channel.sent:
                arrays["public"] = channel.received[0, :agent_count]
        if self._mass is not None:
            arrays["theta"] = self.theta
        if self._velocity is not None:
            arrays["velocity"] = self._velocity
        return arrays
