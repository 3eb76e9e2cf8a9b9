"""The `rng` of vectorized agents. Row r of each draw has the bits that row r's own generator would give."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..compilation.closures import bind_function, prepare_call
from ..compilation.decorators import jit
from ..compilation.intrinsics import draw_normal, draw_uint32, get_generator
from ..errors import InputError
from .streams import get_state_address
from .structure import to_numpy

_MAX_COMPILED_RANGE = 2**31  # the product with a 32-bit word must fit in an int64
_MAX_CACHED_CALLS = 64
_SCALARS = (int, float)
# The number of axes that these parameters have for one agent.
_CORE_NDIM = {
    "choice": {"a": 1, "p": 1},
    "dirichlet": {"alpha": 1},
    "multinomial": {"pvals": 1},
    "multivariate_hypergeometric": {"colors": 1},
    "multivariate_normal": {"mean": 1, "cov": 2},
    "permutation": {"x": 1},
    "permuted": {"x": 1},
    "shuffle": {"x": 1},
}


@jit
def _fill_normal(streams: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = draw_normal(streams[row])


@jit
def _fill_uniform(streams: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = get_generator(streams[row]).random()


@jit
def _fill_exponential(streams: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = get_generator(streams[row]).standard_exponential()


@jit
def _fill_integers(streams: np.ndarray, out: np.ndarray) -> None:
    """Replace each range in `out` with a draw below it, by Lemire's method on 32-bit words, as NumPy does."""
    for row in range(len(out)):
        for column in range(out.shape[1]):
            span, product = out[row, column], 0
            while span > 1:
                product = draw_uint32(streams[row]) * span
                if product & 0xFFFFFFFF >= span or product & 0xFFFFFFFF >= (1 << 32) % span:
                    break
            out[row, column] = product >> 32


class StackedGenerator:
    """Has the methods of its `generators`, which must use SFC64. `size` is that of one agent's draw.

    An array parameter has a value for each agent if its first axis has their number, unless it is in `constants`.
    The distributions that are defined here are compiled; the others loop over the generators.
    """

    def __init__(self, generators: Sequence[np.random.Generator], constants: Iterable[Any] = ()) -> None:
        self._generators, self._constants = generators, {id(value): value for value in constants}
        self._streams = np.array([get_state_address(rng.bit_generator) for rng in generators], np.int64)
        self._calls: dict[Any, tuple[np.ndarray, Callable[[], int], int]] = {}

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> np.ndarray:
        if dtype is not np.float64:
            return self._draw_by_row("standard_normal", size, dtype)
        return self._draw_compiled(_fill_normal, size)

    def random(self, size: Any = None, dtype: Any = np.float64) -> np.ndarray:
        return (
            self._draw_compiled(_fill_uniform, size)
            if dtype is np.float64
            else self._draw_by_row("random", size, dtype)
        )

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> np.ndarray:
        size, loc, scale = self._align_parameters(size, loc, scale)
        _validate_scale(scale, "scale")
        return loc + scale * self._draw_compiled(_fill_normal, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> np.ndarray:
        size, low, high = self._align_parameters(size, low, high)
        _validate_scale(high - low, "high - low")
        return low + (high - low) * self._draw_compiled(_fill_uniform, size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> np.ndarray:
        size, scale = self._align_parameters(size, scale)
        _validate_scale(scale, "scale")
        return scale * self._draw_compiled(_fill_exponential, size)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> np.ndarray:
        shape, start, stop = self._align_parameters(size, *((0, low) if high is None else (low, high)))
        spans = stop - start + endpoint
        smallest, largest = (spans, spans) if type(spans) is int else (np.min(spans), np.max(spans))
        is_integer = type(spans) is int or np.asarray(spans).dtype.kind == "i"
        if not (dtype is np.int64 and is_integer and 0 < smallest <= largest < _MAX_COMPILED_RANGE):
            return self._draw_by_row("integers", low, high, size, dtype, endpoint)
        return start + self._draw_compiled(_fill_integers, shape, spans)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None, **options: Any) -> np.ndarray:
        if options or not replace or p is not None or np.ndim(a) > 1:
            return self._draw_by_row("choice", a, size, replace, p, **options)
        return self.integers(a, size=size) if np.ndim(a) == 0 else np.asarray(a)[self.integers(len(a), size=size)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "spawn" or not callable(getattr(np.random.Generator, name, None)):
            raise AttributeError(f"the rng of vectorized agents has no attribute {name!r}")
        return functools.partial(self._draw_by_row, name)

    def _draw_compiled(self, function: Any, size: Any, spans: Any = None) -> np.ndarray:
        key = (function, tuple(size) if type(size) is list else size)
        if key not in self._calls:
            if len(self._calls) == _MAX_CACHED_CALLS:
                self._calls.clear()
            shape = _to_shape(size)
            out = np.empty((len(self._streams), math.prod(shape)), np.float64 if spans is None else np.int64)
            closure = bind_function(function, self._streams, out)
            self._calls[key] = out.reshape(len(out), *shape), prepare_call(closure, ()), closure
        out, call, _ = self._calls[key]
        if spans is not None:
            out[...] = spans
        call()
        return out.copy()

    def _is_stacked(self, value: Any, core_ndim: int = 0) -> bool:
        ndim = 0 if isinstance(value, type) else getattr(value, "ndim", 0)
        return ndim > core_ndim and len(value) == len(self._generators) and id(value) not in self._constants

    def _align_parameters(self, size: Any, *parameters: Any) -> tuple[Any, ...]:
        """Return one agent's size, and the parameters in shapes that broadcast against the stacked draw."""
        if type(parameters[0]) in _SCALARS and type(parameters[-1]) in _SCALARS:
            return size, *parameters
        arrays = [np.asarray(to_numpy(value)) for value in parameters]
        arrays = [array.astype(np.result_type(array, np.int64), copy=False) for array in arrays]
        arrays = [
            array if self._is_stacked(value) else array[None] for value, array in zip(parameters, arrays, strict=True)
        ]
        shape = max((array.shape[1:] for array in arrays), key=len) if size is None else _to_shape(size)
        if any(array.shape[1:] not in ((), shape) for array in arrays):
            common = np.broadcast_shapes(shape, *(array.shape[1:] for array in arrays))
            if size is not None and common != shape:
                raise InputError(f"size is one agent's, {shape}, but that agent's parameters have shape {common}")
            shape = common
        return shape, *(array[(slice(None), *(None,) * (len(shape) + 1 - array.ndim))] for array in arrays)

    def _draw_by_row(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        keywords |= dict(zip(_get_parameter_names(name), arguments, strict=False))
        stacked = {
            key: np.asarray(to_numpy(value))
            for key, value in keywords.items()
            if self._is_stacked(value, _CORE_NDIM.get(name, {}).get(key, 0))
        }
        return np.array(
            [
                getattr(rng, name)(**keywords | {key: values[row] for key, values in stacked.items()})
                for row, rng in enumerate(self._generators)
            ]
        )


@functools.cache
def _get_parameter_names(method: str) -> list[str]:
    return list(inspect.signature(getattr(np.random.Generator, method)).parameters)[1:]


def _to_shape(size: Any) -> tuple[int, ...]:
    return () if size is None else tuple(size) if isinstance(size, Iterable) else (size,)


def _validate_scale(scale: Any, name: str) -> None:
    if (scale if type(scale) in _SCALARS else scale.min(initial=0)) < 0:
        raise ValueError(f"{name} < 0")
