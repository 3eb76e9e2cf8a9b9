"""An attack is a closure `attack(value, benign, key, iteration)` that overwrites one message to a benign agent.

`value` is what the attacker would have sent. `benign` has the values of the receiver and of its benign neighbours.
"""

import ctypes
import functools
import inspect
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from ...algorithms.catalog import get_fault_function
from ...compilation.closures import Closure, bind_function
from ...compilation.decorators import is_numba_function, jit
from ...compilation.intrinsics import call_closure, get_generator
from ...config.fault_settings import split_method
from ...config.options import format_flag
from ...config.settings import Settings
from ...errors import InputError
from ...random_streams import Purpose
from ..links import hash_index
from ..streams import STATE_BYTES, Streams
from .noise import add_noise, get_normal_quantiles

_ARGUMENTS = (np.empty(0), np.empty((0, 0)), np.uint64(0), 0)
_DEFAULT_DEVIATION = 100.0
_WRONG_SHAPE_MESSAGE = "attack must return a number or an array with the shape of its first argument"


@jit
def _flip_sign(scale: float, value: np.ndarray, benign: np.ndarray, key: np.uint64, iteration: int) -> None:
    for column in range(len(value)):
        value[column] *= -scale


@jit
def _draw_gaussian(
    deviation: float, quantiles: np.ndarray, value: np.ndarray, benign: np.ndarray, key: np.uint64, iteration: int
) -> None:
    value[:] = 0.0
    add_noise(value, deviation, key, quantiles)


@jit
def _shift_mean(z: float, value: np.ndarray, benign: np.ndarray, key: np.uint64, iteration: int) -> None:
    """ALIE: Baruch, Baruch and Goldberg, arXiv:1902.06156, for each receiver as in arXiv:2202.01545."""
    count = len(benign)
    for column in range(len(value)):
        total = squares = 0.0
        for row in range(count):
            total += benign[row, column]
        mean = total / count
        for row in range(count):
            squares += (benign[row, column] - mean) ** 2
        value[column] = mean - z * np.sqrt(squares / max(count - 1, 1))


def _compute_alie_z(agent_count: int, attacker_count: int) -> float:
    """Return the largest shift at which the attackers and the benign values beyond them form a majority."""
    supporter_count = agent_count // 2 + 1 - attacker_count
    probability = 1 - supporter_count / (agent_count - attacker_count)
    return statistics.NormalDist().inv_cdf(min(max(probability, 0.01), 0.99))


@jit
def _call_seeded(
    attack: int, rng_state: np.ndarray, value: np.ndarray, benign: np.ndarray, key: np.uint64, iteration: int
) -> int:
    """Set the SFC64 state of the user's `rng` from `key`, and call the user's attack."""
    rng_state[:] = 0
    for index in range(3):
        rng_state[index] = hash_index(key, index)
    return call_closure(attack, (value, benign, iteration))


def _wrap_function(attack: Callable[..., Any], argument_count: int, get_rng: Callable[..., Any]) -> Callable[..., None]:
    def overwrite_value(stream: Any, value: np.ndarray, benign: np.ndarray, iteration: int) -> None:
        arguments = (value.copy(), benign.copy(), get_rng(stream), iteration)
        result = np.asarray(attack(*arguments[:argument_count]), np.float64).ravel()
        if len(result) != 1 and len(result) != len(value):
            raise InputError(_WRONG_SHAPE_MESSAGE)
        value[:] = result

    return overwrite_value


@functools.lru_cache(16)
def _compile_function(attack: Callable[..., Any], argument_count: int) -> Callable[..., None]:
    import numba

    return numba.njit(_wrap_function(attack, argument_count, get_generator))


def _bind_function(attack: Callable[..., Any]) -> Closure:
    signature = inspect.signature(attack)
    for argument_count in range(1, 5):
        try:
            signature.bind(*range(argument_count))
            break
        except TypeError:
            continue
    else:
        raise InputError(f"{format_flag('attack')} must take (value, benign, rng, iteration), or the first of these")
    streams = Streams(0, Purpose.MESSAGES, np.zeros(1, np.int64), [0])
    rng = streams.generators[0]
    rng_state = np.frombuffer((ctypes.c_char * STATE_BYTES).from_address(int(streams.addresses[0])), np.uint64)
    if is_numba_function(attack):
        function = _compile_function(attack, argument_count)
    else:
        function = _wrap_function(attack, argument_count, lambda _: rng)
    inner = bind_function(function, int(streams.addresses[0]), call_like=(*_ARGUMENTS[:2], 0))
    closure = bind_function(_call_seeded, inner, rng_state, call_like=_ARGUMENTS)
    closure.references += (streams,)
    return closure


def bind_attack(settings: Settings, agent_count: int) -> Closure:
    if function := get_fault_function(settings, "attack"):
        return _bind_function(function)
    name, parameter = split_method(settings.attack or "sign-flip")
    if name == "sign-flip":
        return bind_function(_flip_sign, parameter or 1.0, call_like=_ARGUMENTS)
    if name == "gaussian":
        return bind_function(
            _draw_gaussian, parameter or _DEFAULT_DEVIATION, get_normal_quantiles(), call_like=_ARGUMENTS
        )
    z = _compute_alie_z(agent_count, len(settings.byzantine or ())) if parameter is None else parameter
    return bind_function(_shift_mean, z, call_like=_ARGUMENTS)
