"""The inputs of a run that are not settings."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..config.signatures import validate_signature
from ..engine.structure import Structure
from ..errors import InputError


class CallbackInfo(NamedTuple):
    """The argument of a `callback`."""

    iteration: int
    theta_mean: Any  # [d] or in the structure of theta0, of the first replica that has not diverged
    metrics: dict[str, float]  # this iteration's row of the history


@dataclass(frozen=True)
class Request:
    problem_config: dict[str, Any] = field(default_factory=dict)  # empty if the problem is a Python object
    needs_directory: bool = False  # create a directory under runs/ if `out` is not set
    saves_figure: bool = True
    start_time: float = field(default_factory=time.monotonic)  # the origin of the time limit
    metrics: Mapping[str, Callable[[np.ndarray], float]] | None = None
    callback: Callable[[CallbackInfo], object] | None = None

    def get_metrics(self, structure: Structure | None) -> Mapping[str, Callable[[np.ndarray], float]]:
        """Return the metrics as functions of a vector."""
        if structure is None:
            return self.metrics or {}
        return {
            name: lambda theta, function=function: function(structure.unflatten(theta))
            for name, function in (self.metrics or {}).items()
        }

    def validate_functions(self) -> None:
        if self.callback is not None:
            validate_signature(self.callback, "callback", "info")
        metrics = {} if self.metrics is None else self.metrics
        if not isinstance(metrics, Mapping) or not all(
            isinstance(name, str) and name.strip() and name.isprintable() and callable(function)
            for name, function in metrics.items()
        ):
            raise InputError(
                f"metrics must be a dict from column names to functions of theta_mean, got {metrics!r:.60}"
            )
        for name, function in metrics.items():
            validate_signature(function, f"metric {name!r}", "theta_mean")
