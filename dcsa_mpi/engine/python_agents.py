"""Runs the plain Python functions of `Agent` objects."""

from itertools import compress
from typing import Any

import numpy as np

from ..errors import InputError, StallError
from .agent import Agent
from .global_generators import GlobalGeneratorCheck
from .sampler import Block, Kernel, Sampler
from .structure import to_numpy

_ARRAY, _FLOAT = np.ndarray, np.dtype(np.float64)


class WrongShapeError(InputError):
    """Its arguments are d, then the shape that the operator returned."""

    def __str__(self) -> str:
        return f"the operator returned shape {self.args[1:]}, but theta has shape {self.args[:1]}"


def validate_operator_value(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    if type(value) is _ARRAY and value.shape == shape and value.dtype is _FLOAT:
        return value
    try:
        array = np.asarray(to_numpy(value))
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"the operator must return real numbers shaped like theta, {shape}, but returned {value!r:.60}"
        )
    if array.shape != shape:
        raise WrongShapeError(shape[0], *array.shape)
    return array


class PythonGroup:
    """The rows whose functions are called from Python. A member is an index into `rows`."""

    def __init__(self, rows: list[int], agents: list[Agent], xs: list[Any], block: Block, sampler: Sampler) -> None:
        self._rows, self._xs, self._replica_count = np.array(rows), xs, block.replicas
        self._cursor, self._fallback = sampler.cursor, sampler.fallback
        generators = block.streams.generators
        self._operators = [(member, agent.operator, agent.params) for member, agent in enumerate(agents)]
        self._transitions = [
            (member, agent.transition, agent.params, generators[row], agent.transition_takes_theta)
            for member, (row, agent) in enumerate(zip(rows, agents, strict=True))
        ]
        self._values = np.zeros((len(rows), len(sampler.fallback.theta)))
        self._value_rows = list(self._values)
        self._generator_check = GlobalGeneratorCheck(
            {id(f): f for a in agents for f in (a.operator, a.transition)}.values()
        )
        self.kernel, self.dry_run_kernel = Kernel(self._sample_direction, True), Kernel(self._sample_direction, False)

    def _sample_direction(self, advance: bool, theta: np.ndarray, streams: np.ndarray, direction: np.ndarray) -> None:
        rows = slice(None) if len(theta) == len(self._xs) else self._rows
        self._cursor[0] = self._rows[0]
        active: Any = slice(None)
        operators, transitions = self._operators, self._transitions
        if np.count_nonzero(streams) < len(streams):  # a row without a stream is inactive in this iteration
            active = streams[rows] != 0
            operators, transitions = list(compress(operators, active)), list(compress(transitions, active))
            rows, self._values[~active] = self._rows[active], 0.0
        with self._generator_check:
            self._evaluate_operators(theta if len(theta) == len(self._xs) else theta[self._rows], operators)
            direction[rows] = self._values[active]
            if advance:
                self._advance_chains(theta, transitions)

    def _evaluate_operators(self, theta: np.ndarray, operators: list[Any]) -> None:
        xs, shape, values = self._xs, theta.shape[1:], self._value_rows
        points = theta.copy()  # the operator may keep or modify its argument
        for member, operator, params in operators:
            try:
                values[member][...] = validate_operator_value(operator(xs[member], points[member], params), shape)
            except BaseException as error:
                is_recoverable = isinstance(error, Exception) and not isinstance(error, StallError)
                if not (is_recoverable and self._use_fallback(member)):
                    self._cursor[0] = self._rows[member]
                    if type(error) is TypeError and xs[member] is None:
                        error.args = (f"{error}; x is None, the default of x0",)
                    raise
        if self._fallback.is_set[0] and not np.isfinite(self._values).all():
            for member in np.flatnonzero(~np.isfinite(self._values).all(axis=1)).tolist():
                self._use_fallback(member)

    def _use_fallback(self, member: int) -> bool:
        if not self._fallback.is_set[0]:
            return False
        value = self._try_operator(member, self._fallback.theta.copy())
        if not np.isfinite(value).all():
            return False
        self._values[member], self._fallback.is_used[0] = value, True
        return True

    def _try_operator(self, member: int, theta: np.ndarray) -> np.ndarray | float:
        """NaN if the operator raises."""
        _, operator, params = self._operators[member]
        try:
            return validate_operator_value(operator(self._xs[member], theta, params), theta.shape)
        except StallError:
            raise
        except Exception:
            return np.nan

    def _advance_chains(self, theta: np.ndarray, transitions: list[Any]) -> None:
        xs, member = self._xs, 0
        try:
            for member, transition, params, rng, takes_theta in transitions:
                x = xs[member]
                if takes_theta:
                    xs[member] = successor = transition(x, params, rng, theta[self._rows[member]].copy())
                else:
                    xs[member] = successor = transition(x, params, rng)
                if successor is None and x is not None:
                    raise InputError("the transition returned None; it must return the next state")
        except BaseException:
            self._cursor[0] = self._rows[member]
            raise

    def evaluate_points(self, points: np.ndarray, values: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            for member in range(0, len(self._rows), self._replica_count):
                index = self._rows[member] // self._replica_count
                for theta, value in zip(points[:, index].copy(), values[:, index], strict=True):
                    value[...] = self._try_operator(member, theta)

    def get_state(self, member: int) -> Any:
        return self._xs[member]

    def set_state(self, member: int, x: Any) -> None:
        self._xs[member] = x
