"""Runs the `numba.njit` functions of `Agent` objects in the compiled loop.

They are passed as function pointers, so the code here is compiled once for each set of types, and then cached.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype
from numba.typed import List

from ..compilation.boxed_values import (
    borrow_entry,
    borrow_value,
    compile_for,
    compile_specialization,
    get_list_storage,
    get_parameter_types,
)
from ..compilation.closures import Closure
from ..compilation.intrinsics import call_closure, copy_array, dot, get_generator
from .agent import Agent
from .binding import KERNEL_ARGUMENTS, bind_kernel
from .global_generators import validate_compiled_function
from .python_agents import WrongShapeError
from .sampler import Block, Kernel, Sampler

_VECTOR = types.float64[::1]
_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_STATE_TYPES = (types.Array, types.Number, types.Boolean, types.BaseTuple, types.NoneType, types.UnicodeType)
_PARAMS_TYPES = (*_STATE_TYPES, types.DictType, types.ListType, types.ClassInstanceType)
_array_types: dict[tuple[Any, ...], Any] = {}


class Signature(NamedTuple):
    """Agents with equal signatures share a kernel."""

    operator: Any
    transition: Any
    operator_type: Any
    transition_type: Any
    x_type: Any
    params_type: Any


def get_signature(agent: Agent) -> Signature | None:
    """None if the agent cannot run compiled. Called from Python, its functions then work or raise their own error."""
    try:
        x = agent.x0.copy("K") if isinstance(agent.x0, np.ndarray) else agent.x0  # the chain starts from a copy
        x_type, params_type = _get_type(x), _get_type(agent.params)
    except ValueError, TypeError, numba.NumbaError:
        return None
    is_storable = isinstance(x_type, _STATE_TYPES) and isinstance(params_type, _PARAMS_TYPES)
    if not is_storable or _contains_record(x_type) or _contains_record(params_type):
        return None
    return _infer_signature(agent.operator, agent.transition, agent.transition_takes_theta, x_type, params_type)


def _get_type(value: Any) -> Any:
    """`numba.typeof`, which takes 10 µs for an array, with a cache for arrays."""
    if type(value) is not np.ndarray:
        return numba.typeof(value)
    flags = value.flags
    key = (value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable)
    return _array_types.get(key) or _array_types.setdefault(key, numba.typeof(value))


def _contains_record(value_type: Any) -> bool:
    """Numba's lists cannot store a record."""
    if isinstance(value_type, types.BaseTuple):
        return any(map(_contains_record, value_type))
    return isinstance(value_type, types.Record)


@functools.lru_cache(maxsize=256)
def _infer_signature(
    operator: Any, transition: Any, takes_theta: bool, x_type: Any, params_type: Any
) -> Signature | None:
    validate_compiled_function(operator)
    validate_compiled_function(transition)
    context, other_types = cpu_target.typing_context, (params_type, _GENERATOR, *[_VECTOR] * takes_theta)
    try:
        context.refresh()
        for _ in range(3):  # for example, x0 may be an integer and later states floats
            transition_call = numba.typeof(transition).get_call_type(context, (x_type, *other_types), {})
            previous_type, x_type = x_type, _unify_types(x_type, transition_call.return_type)
            if x_type in (previous_type, None):
                break
        if x_type != previous_type:
            return None
        operator_call = numba.typeof(operator).get_call_type(context, (x_type, _VECTOR, params_type), {})
    except numba.NumbaError, TypeError, AttributeError:
        return None
    result = operator_call and operator_call.return_type
    if not (
        isinstance(result, types.Array) and result.ndim == 1 and isinstance(result.dtype, types.Float | types.Integer)
    ):
        return None
    function_types = types.FunctionType(operator_call), types.FunctionType(transition_call)
    return Signature(operator, transition, *function_types, x_type, params_type)


def _unify_types(x_type: Any, successor_type: Any) -> Any:
    if isinstance(x_type, types.Array) and isinstance(successor_type, types.Array):
        can_cast = np.can_cast(as_dtype(x_type.dtype), as_dtype(successor_type.dtype))
        x_type = x_type.copy(dtype=successor_type.dtype) if can_cast else x_type
    unified = cpu_target.typing_context.unify_pairs(x_type, successor_type)
    return unified if isinstance(unified, _STATE_TYPES) else None


def _call_transition(transition: Any, x: Any, params: Any, stream: int, theta: np.ndarray) -> Any:
    """X^{k+1}."""


@overload(_call_transition, jit_options={"forceinline": True})
def _select_transition_call(transition, x, params, stream, theta):  # type: ignore[no-untyped-def]
    if transition.nargs == 4:
        return lambda transition, x, params, stream, theta: transition(x, params, get_generator(stream), theta.copy())
    return lambda transition, x, params, stream, theta: transition(x, params, get_generator(stream))


def _advance_chain(transition: Any, x: Any, params: Any, stream: int, theta: Any, chains: Any, member: int) -> None:
    """Store X^{k+1}. `x` is a borrowed view of the stored state."""


@overload(_advance_chain, jit_options={"forceinline": True})
def _select_advance(transition: Any, x: Any, params: Any, stream: int, theta: Any, chains: Any, member: int) -> Any:
    def overwrite_state(
        transition: Any, x: Any, params: Any, stream: int, theta: Any, chains: Any, member: int
    ) -> None:
        successor = _call_transition(transition, x, params, stream, theta)
        offset = np.int64(successor.ctypes.data) - np.int64(x.ctypes.data)
        if len(successor) != len(x) or 0 < abs(offset) < x.nbytes:
            chains[member] = (chains[member][0], successor.copy())
        elif offset:
            for index in range(len(x)):
                x[index] = successor[index]

    def replace_state(transition: Any, x: Any, params: Any, stream: int, theta: Any, chains: Any, member: int) -> None:
        row, owned_x = chains.getitem_unchecked(member)  # the successor may reference it
        chains[member] = (row, _call_transition(transition, owned_x, params, stream, theta))

    return (
        overwrite_state
        if isinstance(x, types.Array) and (x.ndim, x.layout, x.mutable) == (1, "C", True)
        else replace_state
    )


@register_jitable(forceinline=True)
def _call_operator(operator: Any, x: Any, params: Any, theta: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    copy_array(scratch, theta)  # the operator may modify its argument
    value = operator(x, scratch, params)
    if len(value) != len(out):
        raise WrongShapeError(len(out), len(value))
    for column in range(len(out)):
        out[column] = value[column]


@register_jitable(forceinline=True)
def _try_operator(operator: Any, x: Any, params: Any, theta: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> bool:
    """Write F into `out`, or NaN if the operator raises. Returns whether its squared norm is finite."""
    try:
        _call_operator(operator, x, params, theta, scratch, out)
    except Exception:
        out[:] = np.nan
    return dot(out, out) < np.inf


def _sample_direction(data: Any, theta: np.ndarray, streams: np.ndarray, direction: np.ndarray) -> None:
    operator, transition, chains, members, arrays, advance = data
    scratch, cursor, fallback_theta, is_fallback_set, is_fallback_used = borrow_value(arrays)
    theta, direction = borrow_value((theta, direction))
    stored_members, stored_chains = get_list_storage(members), get_list_storage(chains)
    for member in range(len(members)):
        row, params = borrow_entry(stored_members, member)
        if streams[row] == 0:
            continue
        _, x = borrow_entry(stored_chains, member)
        cursor[0] = row
        if not is_fallback_set[0]:
            _call_operator(operator, x, params, theta[row], scratch, direction[row])
        elif not _try_operator(operator, x, params, theta[row], scratch, direction[row]):
            if _try_operator(operator, x, params, fallback_theta, scratch, direction[row]):
                is_fallback_used[0] = True
            else:  # reproduce the original failure
                _call_operator(operator, x, params, theta[row], scratch, direction[row])
        if advance:
            _advance_chain(transition, x, params, streams[row], theta[row], chains, member)


def _evaluate_points(data: Any, points: np.ndarray, counts: np.ndarray, values: np.ndarray) -> None:
    """`points` and `values` are [m * agents, d], and `counts` has the numbers of agents and replicas."""
    operator, _, chains, members, arrays, _ = data
    agent_count, replica_count = counts[0], counts[1]
    for member in range(0, len(members), replica_count):
        row, params = borrow_entry(get_list_storage(members), member)
        _, x = borrow_entry(get_list_storage(chains), member)
        for index in range(row // replica_count, len(points), agent_count):
            _try_operator(operator, x, params, points[index], borrow_value(arrays[0]), values[index])


# Numba's own Python interface to typed lists would be compiled in every process. A list cannot hold a bare None.
def _create_list(row: int, value: Any) -> Any:
    items = List()
    items.append((row, value))
    return items


def _set_item(items: Any, index: int, row: int, value: Any) -> None:
    if index == len(items):
        items.append((row, value))
    else:
        items[index] = (row, value)


def _get_item(items: Any, index: int) -> Any:
    return items[index][1]


class _RowValues:
    """A typed list of (row, value)."""

    def __init__(self, value_type: Any, rows: list[int], values: list[Any]) -> None:
        self._rows, self._value_type = rows, value_type
        self.items = compile_for(_create_list, types.int64, value_type)(rows[0], self._cast_value(values[0]))
        self.type = numba.typeof(self.items)
        self._set_item = compile_for(_set_item, self.type, types.int64, types.int64, value_type)
        for index, value in enumerate(values):
            self[index] = value

    def _cast_value(self, value: Any) -> Any:
        expected = self._value_type
        return value.astype(as_dtype(expected.dtype), copy=False) if isinstance(expected, types.Array) else value

    def __setitem__(self, index: int, value: Any) -> None:
        self._set_item(self.items, index, self._rows[index], self._cast_value(value))

    def __getitem__(self, index: int) -> Any:
        return compile_for(_get_item, self.type, types.int64)(self.items, index)


class CompiledGroup:
    """The rows that share a signature. A member is an index into `rows`."""

    def __init__(
        self, signature: Signature, rows: list[int], agents: list[Agent], xs: list[Any], block: Block, sampler: Sampler
    ) -> None:
        self._chains = chains = _RowValues(signature.x_type, rows, xs)
        members = _RowValues(signature.params_type, rows, [agent.params for agent in agents])
        arrays = (np.empty_like(sampler.fallback.theta), sampler.cursor, *sampler.fallback)
        self._data = (signature.operator, signature.transition, chains.items, members.items, arrays)
        function_types = (signature.operator_type, signature.transition_type)
        self._data_type = types.Tuple((*function_types, chains.type, members.type, numba.typeof(arrays), types.boolean))
        self._counts = np.array([len(block.agents), block.replicas], np.int64)
        self.kernel, self.dry_run_kernel = (
            self._create_kernel(_sample_direction, True),
            self._create_kernel(_sample_direction, False),
        )

    def _create_kernel(self, function: Any, advance: bool) -> Kernel:
        dispatcher = compile_specialization(function, *get_parameter_types(self._data_type, KERNEL_ARGUMENTS))
        return Kernel(dispatcher, (*self._data, advance), self._data_type)

    @functools.cached_property
    def _evaluation(self) -> Closure:
        return bind_kernel(self._create_kernel(_evaluate_points, False))

    def evaluate_points(self, points: np.ndarray, values: np.ndarray) -> None:
        dim = points.shape[2]
        call_closure(self._evaluation, (points.reshape(-1, dim), self._counts, values.reshape(-1, dim)))

    def get_state(self, member: int) -> Any:
        return self._chains[member]

    def set_state(self, member: int, x: Any) -> None:
        self._chains[member] = x
