"""The user's definition of one agent."""

import annotationlib
import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..config.signatures import validate_signature
from ..errors import InputError
from .data_streams import validate_data


@dataclass(frozen=True, eq=False)
class Agent:
    """One agent's operator and its samples, from a Markov chain or from `data`. `numba.njit` functions run compiled.

    Args:
        operator: `operator(x, theta, params)` returns F_i(X, theta), with the shape of theta.
        transition: `transition(x, params, rng)` returns X^{k+1}; `rng` is the agent's `numpy.random.Generator`. If it
            has a fourth parameter named `theta`, it also receives the iterate at which the operator was evaluated.
        x0: X^0, the sample of iteration 0.
        params: Any constant data that the two functions need. Data that changes belongs in x.
        matrix: If x is the index of a state of a finite chain, its transition matrix. `analyze` is then exact.
        data: In place of `transition` and `x0`: an array, a DataFrame or any iterable, whose k-th item is X^k. The run
            ends when any agent's data is exhausted.
        vectorized: Call each function once per iteration for all local agents. x, theta, params and the draws of
            `rng` then have a leading axis of agents.
        shared_rng: All agents with this flag draw identical numbers from `rng`. Replicas still differ.

    Raises:
        InputError: If a function has other parameters, or both or neither of `transition` and `data` are given.

    Example:
        >>> agent = Agent(lambda x, theta, params: x - theta, lambda x, params, rng: rng.normal(), x0=0.0)
        >>> agent.operator(3.0, 1.0, None)
        2.0
    """

    operator: Callable[..., Any]
    transition: Any = None
    x0: Any = None
    params: Any = None
    matrix: Any = None
    data: Any = field(default=None, kw_only=True, repr=False)
    vectorized: bool = field(default=False, kw_only=True)
    shared_rng: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.data is not None:
            validate_data(self.data)
            if given := [name for name in ("transition", "x0", "matrix") if getattr(self, name) is not None]:
                raise InputError(f"an Agent with data takes its samples from it, so it cannot also have {given[0]}")
        elif self.transition is None:
            raise InputError("an Agent needs a source of samples: a transition function with x0, or data=")
        validate_signature(self.operator, "an Agent's operator", "x", "theta", "params")
        if self.data is None:
            theta = ["theta"] if self.transition_takes_theta else []
            validate_signature(self.transition, "an Agent's transition", "x", "params", "rng", *theta)

    @property
    def transition_takes_theta(self) -> bool:
        function = getattr(self.transition, "py_func", self.transition)
        if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):  # much faster than a signature
            return function.__code__.co_varnames[: function.__code__.co_argcount][3:4] == ("theta",)
        with contextlib.suppress(ValueError, TypeError):
            parameters = inspect.signature(function, annotation_format=annotationlib.Format.STRING).parameters.values()
            names = [parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]
            return names[3:4] == ["theta"]
        return False
