"""Implements `context.evaluate`: runs the sampler's kernels, validates F, and applies the direction transforms."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from ..compilation.closures import Closure, ErrorHandler, bind_function
from ..compilation.decorators import jit
from ..compilation.intrinsics import accumulate_bounded, call_closure, copy_array, view_flat
from ..errors import AgentError, InputError
from .aligned_arrays import create_aligned_zeros
from .binding import bind_kernel, run_kernels
from .dry_run import create_dry_run_kernels
from .monitor_buffers import MonitorBuffers
from .sampler import Block, Kernel, Sampler

# The indices of `directions`. The kernels find `_SAMPLED` as they left it.
_SAMPLED, _DRY_RUN, _TRANSFORMED = range(3)
# The transforms, in the order of application. Each is a closure `transform(direction, out, advance)`.
PRECONDITIONER, AVERAGE, MOMENTUM, COORDINATE_SCALES = range(4)
TRANSFORM_ARGUMENTS = (np.empty((0, 0)), np.empty((0, 0)), True)
_BLOW_UP_FACTOR = 10.0
_MAX_FLOAT = sys.float_info.max


class _Evaluation(NamedTuple):
    status: Any
    buffers: MonitorBuffers
    irreversible_kernels: np.ndarray
    has_sample: np.ndarray  # [1]: they have run for the current sample
    kernels: np.ndarray
    dry_run_kernels: np.ndarray
    streams: np.ndarray
    input_transform: int  # a closure `transform(theta, out)`, or 0
    transformed_input: np.ndarray
    transforms: np.ndarray  # 0 where there is none
    directions: np.ndarray  # [3, rows, d]
    report_non_finite: int  # a closure that takes the row, and raises
    theta: np.ndarray
    theta_at_failure: np.ndarray
    monitors_operator: bool


@jit
def _evaluate(evaluation: _Evaluation, theta: np.ndarray, advance: bool) -> int:
    """Returns the index of the result in `directions`.

    After a failure the result is 0. The rank keeps exchanging, so that all ranks reach the end of the chunk and raise
    the error together.
    """
    status, directions = evaluation.status, evaluation.directions
    if status.failed_at < 0:
        if evaluation.input_transform:
            call_closure(evaluation.input_transform, (theta, evaluation.transformed_input))
            theta = evaluation.transformed_input
        index, kernels = (_SAMPLED, evaluation.kernels) if advance else (_DRY_RUN, evaluation.dry_run_kernels)
        status.is_sampling = 1
        direction, streams, is_valid = directions[index], evaluation.streams, True
        if len(evaluation.irreversible_kernels):
            is_valid = evaluation.has_sample[0] or run_kernels(
                evaluation.irreversible_kernels, theta, streams, direction
            )
            evaluation.has_sample[0] = not advance
        is_valid = is_valid and run_kernels(kernels, theta, streams, direction)
        if is_valid and evaluation.monitors_operator:
            buffers = evaluation.buffers
            if not (advance and accumulate_bounded(buffers.operator_total, direction, _MAX_FLOAT)):
                is_valid = is_operator_valid(buffers, status, 0, theta, direction, evaluation.report_non_finite)
        status.is_sampling = 0
        if is_valid:
            for transform in evaluation.transforms:
                if transform:
                    call_closure(transform, (directions[index], directions[_TRANSFORMED], advance))
                    index = _TRANSFORMED
            return index
        status.failed_at = status.iteration
        copy_array(evaluation.theta_at_failure, evaluation.theta)
    view_flat(directions[_TRANSFORMED])[:] = 0.0
    return _TRANSFORMED


@jit
def is_operator_valid(
    buffers: MonitorBuffers,
    status: Any,
    first_row: int,
    theta: np.ndarray,
    direction: np.ndarray,
    report_non_finite: int,
) -> bool:
    """False if F is not finite at a theta that has not blown up. Both start at `first_row`."""
    for row in range(len(theta)):
        is_finite, max_theta, max_earlier_total = True, 0.0, 0.0
        for column in range(theta.shape[1]):
            is_finite &= abs(direction[row, column]) < np.inf
            magnitude = abs(theta[row, column])
            max_theta = max(max_theta, magnitude) if magnitude < np.inf else np.inf
            max_earlier_total = max(max_earlier_total, abs(buffers.earlier_total[first_row + row, column]))
        # Theta has blown up if it far exceeds both the problem's scale and its own earlier mean.
        earlier_bound = _BLOW_UP_FACTOR * max_earlier_total / max(status.earlier_count, 1)
        if not is_finite and max_theta < min(max(buffers.thresholds[0], earlier_bound), 1e100):
            return call_closure(report_non_finite, (first_row + row,)) != 0
    return True


def _reject_dry_run(*_: Any) -> None:
    raise InputError("evaluate with advance=False needs a Sampler with compiled kernels or with dry_run_kernels")


class Evaluator:
    def __init__(
        self,
        block: Block,
        sampler: Sampler,
        status: Any,
        buffers: MonitorBuffers,
        theta: np.ndarray,
        input_transform: int,
        supports_dry_run: bool,
        activity: tuple[np.ndarray, Kernel] | None = None,
    ) -> None:
        """`theta` is the reported iterate, [rows, d].

        `activity` has the streams with 0 for each inactive row, and a kernel that corrects F after the sampler's.
        """
        self._block, self._sampler, self._status, self._buffers, self._theta = block, sampler, status, buffers, theta
        self._input_transform, self._supports_dry_run, self._activity = input_transform, supports_dry_run, activity
        self._transforms: dict[int, Closure | None] = {}  # keeps the entries of `transforms` alive
        self.transforms = np.zeros(COORDINATE_SCALES + 1, np.int64)
        self.directions, self.theta_at_failure = create_aligned_zeros(3, *theta.shape), np.empty_like(theta)
        self.has_sample, self.monitors_operator = np.zeros(1, np.bool_), sampler.monitors_operator
        self._closures: list[Closure] = []
        self.report_non_finite = bind_function(_report_non_finite, sampler, call_like=(0,))

    def create_closure(self) -> Closure:
        """The closure `evaluate(theta, advance)`, which returns an index of `directions`."""
        sampler, activity = self._sampler, self._activity
        kernels = list(map(bind_kernel, sampler.kernels))
        corrections = [bind_kernel(activity[1])] if activity else []
        if self._supports_dry_run and self._dry_run_kernels:
            dry_run_kernels = self._dry_run_kernels + corrections
        else:
            dry_run_kernels = [bind_kernel(Kernel(_reject_dry_run, None))]
        evaluation = _Evaluation(
            self._status,
            self._buffers,
            irreversible_kernels=np.array(kernels[: sampler.irreversible_kernel_count], np.int64),
            has_sample=self.has_sample,
            kernels=np.array(kernels[sampler.irreversible_kernel_count :] + corrections, np.int64),
            dry_run_kernels=np.array(dry_run_kernels, np.int64),
            streams=activity[0] if activity else self._block.streams.addresses,
            input_transform=self._input_transform,
            transformed_input=np.empty_like(self._theta),
            transforms=self.transforms,
            directions=self.directions,
            report_non_finite=self.report_non_finite,
            theta=self._theta,
            theta_at_failure=self.theta_at_failure,
            monitors_operator=sampler.monitors_operator,
        )
        self._closures = kernels + corrections + dry_run_kernels  # the arrays hold only their addresses
        return bind_function(_evaluate, evaluation, call_like=(self._theta, True))

    @functools.cached_property
    def _dry_run_kernels(self) -> list[Closure] | None:
        kernels = create_dry_run_kernels(self._sampler, self._block.streams)
        return None if kernels is None else list(map(bind_kernel, kernels))

    def set_transform(self, position: int, transform: Closure | None) -> None:
        self._transforms[position] = transform
        self.transforms[position] = transform or 0

    def evaluate_points(self, points: np.ndarray) -> np.ndarray:
        """Raw F at `points`, [m, local agents, d], for replica 0. The chains do not advance."""
        if (values := self._sampler.evaluate_points(points)) is not None:
            return values
        if self._sampler.irreversible_kernel_count or self._dry_run_kernels is None:
            raise NotImplementedError("the sampler's kernels cannot be evaluated without advancing the chains")
        values, direction, replica_count = np.empty_like(points), self.directions[_DRY_RUN], self._block.replicas
        errors = list[BaseException]()
        with ErrorHandler(errors.append):
            for point, value in zip(points, values, strict=True):
                arguments = (np.repeat(point, replica_count, axis=0), self._block.streams.addresses, direction)
                results = [call_closure(kernel, arguments) for kernel in self._dry_run_kernels]
                value[:] = direction[::replica_count] if all(results) else np.nan
        return values


def _report_non_finite(sampler: Sampler, row: int) -> None:
    sampler.cursor[0] = row
    raise AgentError("the operator returned a value that is not finite (NaN or infinity)")
