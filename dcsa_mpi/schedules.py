"""The step sizes eps_k of update (2)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from .errors import InputError, wrap_error

StepSize = Callable[[int], float]


@dataclass(frozen=True)
class PowerLaw:
    """eps_k = scale / (k + offset) ** power. A constant step has power 0."""

    scale: float
    offset: float = 1.0
    power: float = 1.0

    def __post_init__(self) -> None:
        for name, value in (("step size", self.scale), ("step offset", self.offset), ("step power", self.power)):
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise InputError(f"the {name} must be a finite number and not negative, got {value!r}")
        if self.offset == 0 and self.power > 0:
            raise InputError("the step offset must be above 0, because iterations count from k = 0")

    def __call__(self, k: int) -> float:
        return float(compute_step_sizes(self, k, k + 1)[0])

    def __str__(self) -> str:
        if self.power == 0:
            return f"{self.scale:.4g} (constant)"
        return f"{self.scale:.4g}/(k+{self.offset:.5g})" + ("" if self.power == 1 else f"^{self.power:.3g}")


@dataclass(eq=False)
class PiecewiseConstant:
    """The steps that tuning has chosen: eps_k = values[j] from iteration starts[j] on."""

    starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    values: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def append(self, start: int, value: float) -> None:
        self.starts, self.values = np.append(self.starts, start), np.append(self.values, value)

    def __call__(self, k: int) -> float:
        return float(compute_step_sizes(self, k, k + 1)[0])

    def __str__(self) -> str:
        return "tuned during the run"


@dataclass(frozen=True, eq=False)
class PerCoordinate:
    """eps_k = schedule(k) * scales, a vector with a step size for each coordinate."""

    schedule: PowerLaw
    scales: np.ndarray

    def __call__(self, k: int) -> Any:
        return self.schedule(k) * self.scales


def _make_power_law(eps: Any, offset: float, power: float) -> Any:
    if np.ndim(eps) == 0:
        return PowerLaw(np.asarray(eps).item(), offset, power)
    scales = [PowerLaw(scale).scale for scale in np.asarray(eps).tolist()]
    return PerCoordinate(PowerLaw(1.0, offset, power), np.array(scales, float))


def constant(eps: Any) -> Any:
    """Return the step size eps_k = eps. The error falls quickly, to a floor that is proportional to eps.

    Args:
        eps: The step size, or a vector with one for each coordinate.

    Returns:
        A function of the iteration k, for `step_size=`.

    Raises:
        InputError: If `eps` is negative or not finite.

    Example:
        >>> constant(0.01)(1000)
        0.01
    """
    return _make_power_law(eps, 1.0, 0.0)


def diminishing(eps: Any, offset: float = 1, power: float = 1) -> Any:
    """Return the step size eps_k = eps / (k + offset) ** power, under which the error tends to zero.

    Args:
        eps: The numerator, or a vector with one for each coordinate.
        offset: A positive number that keeps the first steps small.
        power: The exponent.

    Returns:
        A function of the iteration k, for `step_size=`.

    Raises:
        InputError: If an argument is negative or not finite, or `offset` is 0.

    Example:
        >>> diminishing(5.0, offset=100)(400)
        0.01
    """
    return _make_power_law(eps, offset, power)


def compute_step_sizes(step_size: StepSize, first: int, stop: int) -> np.ndarray:
    """Return eps_k for first <= k < stop."""
    return evaluate_step_sizes(step_size, np.arange(first, stop))


def evaluate_step_sizes(step_size: StepSize, iterations: np.ndarray) -> np.ndarray:
    """Return eps_k for each k in `iterations`, as [n] or with a step size for each coordinate as [n, d]."""
    if isinstance(step_size, PerCoordinate):
        return evaluate_step_sizes(step_size.schedule, iterations)[:, None] * step_size.scales
    if isinstance(step_size, PowerLaw):
        return float(step_size.scale) / (iterations + float(step_size.offset)) ** float(step_size.power)
    if isinstance(step_size, PiecewiseConstant):
        return step_size.values[np.searchsorted(step_size.starts, iterations, "right") - 1]
    steps = np.empty(0)
    try:
        for index, k in enumerate(iterations.tolist()):
            step = step_size(k)
            if index == 0:
                steps = np.empty((len(iterations), *np.shape(step)[:1]))
            steps[index] = step
    except Exception as error:
        raise wrap_error(f"the step size at iteration {k}", error) from error
    if (invalid := np.nonzero(~(np.isfinite(steps) & (steps >= 0)))[0]).size:
        index = invalid[0]
        raise InputError(
            f"the step size at iteration {iterations[index]} is {steps[index]}; it must be finite and >= 0"
        )
    return steps
