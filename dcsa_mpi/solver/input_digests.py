"""Digests of all the values that an agent's functions can read: globals, closures, attributes and parameters."""

import argparse
import collections
import contextlib
import functools
import inspect
import io
import random
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..engine.fingerprint import Fingerprints
from .code_inspection import get_name_usage, is_user_defined

_MAX_EXPANDED_LENGTH = 16  # a longer container gets one digest for all its items
_SEQUENCES = (list, tuple, collections.deque)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_NONE_DIGEST = Fingerprints().compute_fingerprint(None)


class Digest(NamedTuple):
    value: int
    is_stream: bool = False  # it has a position that cannot be inspected, as an iterator does
    is_buffer: bool = False  # an array or a dict, which may be scratch space or a cache

    @property
    def is_none(self) -> bool:
        return self.value == _NONE_DIGEST


class _Child(NamedTuple):
    suffix: str  # of its path
    value: Any
    member: str | None = None  # the name by which code must refer to it, for it to count as an input
    siblings: frozenset[str] | None = None  # a dict's keys; if code names none of them, all count


class InputDigester:
    """Caches by object identity, since agents often share data. Create a new one after the objects may have changed."""

    def __init__(self) -> None:
        self._fingerprints = Fingerprints()
        self._container_digests: dict[int, tuple[Any, Digest]] = {}

    def compute_digests(self, objects: Mapping[str, Any]) -> dict[str, Digest]:
        """Return a digest for each value that is reachable from `objects`, by a path such as `operator: cfg.level`."""
        digests: dict[str, Digest] = {}
        visited: dict[int, Any] = {}
        members, written_members = {"__call__", "__getitem__"}, set[str]()
        deferred: list[tuple[str, _Child]] = []

        def visit_value(path: str, value: Any) -> None:
            children = _get_children(value)
            if children is None or _is_long(value):
                digests[path] = self._compute_digest(value)
            elif id(value) not in visited:
                visited[id(value)] = value
                digests[path] = self._compute_shallow_digest(value)
                if isinstance(value, types.FunctionType):
                    members.update(get_name_usage(value.__code__).members)
                    written_members.update(get_name_usage(value.__code__).written_members)
                for child in children:
                    if child.member is None:
                        visit_value(path + child.suffix, child.value)
                    else:
                        deferred.append((path, child))

        def is_read(child: _Child) -> bool:
            is_dynamic = (
                child.siblings and child.siblings.isdisjoint(members) and child.siblings.isdisjoint(written_members)
            )
            return child.member in members or bool(is_dynamic)

        for name, value in objects.items():
            visit_value(name, value)
        while ready := [entry for entry in deferred if is_read(entry[1])]:
            deferred[:] = [entry for entry in deferred if not is_read(entry[1])]
            for path, child in ready:
                visit_value(path + child.suffix, child.value)
        return digests

    def _compute_shallow_digest(self, value: Any) -> Digest:
        if isinstance(value, types.FunctionType):
            return Digest(self._fingerprints.compute_fingerprint(value.__code__))
        length = len(value) if isinstance(value, (*_SEQUENCES, dict)) else 0
        return Digest(length, is_buffer=isinstance(value, dict))

    def _compute_digest(self, value: Any) -> Digest:
        """Return one digest for a value and all its children."""
        if id(value) in self._container_digests:
            return self._container_digests[id(value)][1]
        if (children := _get_children(value)) is None:
            is_buffer = isinstance(value, np.ndarray) and value.size > 1
            return Digest(self._fingerprints.compute_fingerprint(_get_contents(value)), _is_stream(value), is_buffer)
        shallow = self._compute_shallow_digest(value)
        self._container_digests[id(value)] = (value, shallow)  # ends cycles
        is_module = isinstance(value, types.ModuleType)
        parts = [] if is_module else [(child.suffix, self._compute_digest(child.value)) for child in children]
        combined = self._fingerprints.compute_fingerprint(
            shallow.value, *(f"{suffix}{part.value}" for suffix, part in parts)
        )
        digest = Digest(combined, any(part.is_stream for _, part in parts), shallow.is_buffer)
        self._container_digests[id(value)] = (value, digest)
        return digest


def _is_long(value: Any) -> bool:
    return isinstance(value, (*_SEQUENCES, dict)) and len(value) > _MAX_EXPANDED_LENGTH


def _is_stream(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return not value.closed and value.readable()
    kind = type(value)
    return (
        isinstance(value, Iterator) or hasattr(kind, "get_nowait") or (hasattr(kind, "step") and hasattr(kind, "reset"))
    )


def _get_contents(value: Any) -> Any:
    """Return the data of those library objects that `Fingerprints` does not read."""
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state()
    if type(value) is random.Random:
        return value.getstate()
    if type(value).__module__.startswith("jaxlib") and hasattr(value, "__array__"):
        return np.asarray(value)
    return value


def _get_children(value: Any) -> Iterator[_Child] | None:
    """Return the values that are reachable from `value` in one step, or None if it is opaque or atomic."""
    if value is None or isinstance(value, int | float | str | np.ndarray | np.generic):
        return None
    if isinstance(value, _SEQUENCES):
        return (_Child(f"[{index}]", item) for index, item in enumerate(value))
    if isinstance(value, dict):
        return _get_items(value)
    if isinstance(value, types.MethodType):
        return iter([_Child(" (method)", value.__func__), _Child(": self", value.__self__)])
    if isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):  # such as `iterator.__next__`
        return None if isinstance(value.__self__, types.ModuleType) else iter([_Child(": self", value.__self__)])
    if isinstance(value, functools.partial):
        return (_Child(f".{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
    if isinstance(value, property):
        return iter([_Child(" (getter)", value.fget)])
    if isinstance(value, types.FunctionType) and is_user_defined(value):
        return _get_variables(value)
    if isinstance(value, type | types.ModuleType):
        return _get_attributes(value) if is_user_defined(value) else None
    if isinstance(value, _NAMESPACES) or is_user_defined(type(value)):
        return _get_attributes(value)
    if callable(value) and (function := getattr(value, "__wrapped__", None)):  # from numba.njit, jax.jit and others
        return iter([_Child(" (wrapped)", function)])
    return None


def _get_items(mapping: dict[Any, Any]) -> Iterator[_Child]:
    names = frozenset(key for key in mapping if isinstance(key, str))
    for index, (key, item) in enumerate(mapping.items()):
        suffix = f"[{key!r}]" if isinstance(key, str | int | float) else f"[item {index}]"
        yield _Child(suffix, item, key if key in names else None, names)


def _get_variables(function: types.FunctionType) -> Iterator[_Child]:
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in sorted(get_name_usage(code).variables):
        if name in cells:
            with contextlib.suppress(ValueError):  # the variable is not assigned yet
                yield _Child(f": {name}", cells[name].cell_contents)
        elif name in function.__globals__:
            yield _Child(f": {name}", function.__globals__[name])
    defaults = dict(zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False))
    for name, default in (defaults | (function.__kwdefaults__ or {})).items():
        yield _Child(f": {name}", default)


def _get_attributes(value: Any) -> Iterator[_Child]:
    classes = () if isinstance(value, types.ModuleType) else (value if isinstance(value, type) else type(value)).__mro__
    names = {name for owner in (value, *filter(is_user_defined, classes)) for name in getattr(owner, "__dict__", ())}
    for name in sorted(names):
        if name.startswith("__") and name not in ("__call__", "__getitem__"):
            continue
        attribute = inspect.getattr_static(value, name, None)
        if isinstance(attribute, types.MemberDescriptorType):  # a slot
            attribute = getattr(value, name, None)
        yield _Child(f".{name}", attribute, name)
