"""Converts between a structured theta, such as a dict of arrays, and the vector that the engine iterates on."""

import collections
import itertools
import math
from numbers import Number
from typing import Any

import numpy as np

from ..errors import InputError
from ..readers.stochastic import to_real_array

_CONTAINERS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, list, tuple)}


def is_tensor(value: Any) -> bool:
    """Recognize a PyTorch tensor without importing PyTorch."""
    return hasattr(value, "new_tensor")


def to_numpy(value: Any) -> Any:
    """Convert a tensor, also one with a gradient or on a GPU. Other values are returned unchanged."""
    if not is_tensor(value):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if str(tensor.dtype).endswith("bfloat16") else tensor).numpy()  # NumPy lacks that type


def is_number_list(value: Any) -> bool:
    """Return whether `value` is a list of numbers, or of such lists, which represents one array."""
    return type(value) is list and all(isinstance(item, Number) or is_number_list(item) for item in value)


def is_structured(theta0: Any) -> bool:
    """Numbers in lists or tuples, and a list of vectors of one length, are instead a [d] or [N, d] array."""
    if isinstance(theta0, dict) or hasattr(theta0, "_fields") or (is_tensor(theta0) and theta0.ndim == 1):
        return True
    if not isinstance(theta0, list | tuple):
        return False
    shapes = {tuple(getattr(item, "shape", ())) for item in theta0}
    is_matrix = isinstance(theta0, list) and len(shapes) == 1 and len(min(shapes)) == 1
    return (any(shapes) and not is_matrix) or any(map(is_structured, theta0))


class Structure:
    """The leaves are concatenated in optree's order: a dict's by sorted key, and each array's by rows."""

    def __init__(self, theta0: Any) -> None:
        import optree

        self._paths, leaves, self._treespec = optree.tree_flatten_with_path(theta0, is_number_list)
        self._names = [accessor.codify("") for accessor in self._treespec.accessors()]
        self._shapes = [
            to_real_array(to_numpy(leaf), f"theta0{name}").shape for leaf, name in zip(leaves, self._names, strict=True)
        ]
        # These give each leaf its device and type. An integer type would truncate the iterates.
        self._tensors = [
            (leaf if leaf.is_floating_point() else leaf.float()) if is_tensor(leaf) else None for leaf in leaves
        ]
        offsets = [0, *itertools.accumulate(map(math.prod, self._shapes))]
        self._slices, self.dim = list(itertools.starmap(slice, itertools.pairwise(offsets))), offsets[-1]
        if not self.dim:
            raise InputError(f"theta0 must contain at least one number, got {theta0!r:.60}")

    def unflatten(self, vectors: np.ndarray) -> Any:
        """Return a structured copy of [..., d]. Each leaf gets the leading axes."""
        axes, leaves = vectors.shape[:-1], []
        for columns, shape, tensor in zip(self._slices, self._shapes, self._tensors, strict=True):
            leaf = vectors[..., columns].copy().reshape(axes + shape)
            leaves.append(leaf if tensor is None else tensor.new_tensor(leaf))
        return self._treespec.unflatten(leaves)

    def flatten(self, value: Any, name: str, axes: tuple[int, ...] = ()) -> np.ndarray:
        """Return [*axes, d] for a `value` whose leaves have the leading `axes`. Errors call it `name`."""
        vectors = np.empty((*axes, self.dim))
        for leaf, columns, shape, path in zip(
            self._get_leaves(value, name), self._slices, self._shapes, self._names, strict=True
        ):
            array = np.asarray(to_numpy(leaf))
            if array.shape != axes + shape or not np.can_cast(array.dtype, np.float64, "same_kind"):
                raise InputError(
                    f"{name} must have real numbers of shape {axes + shape} at theta{path}, but has {array.dtype} of "
                    f"shape {array.shape}"
                )
            vectors[..., columns] = array.reshape(*axes, columns.stop - columns.start)
        return vectors

    def _get_leaves(self, value: Any, name: str) -> list[Any]:
        try:
            return self._treespec.flatten_up_to(value)
        except ValueError:  # the containers may differ in type only, as a list does from a tuple
            import optree

            paths, leaves, treespec = optree.tree_flatten_with_path(value, is_number_list)
            if paths != self._paths:
                raise InputError(
                    f"{name} must have the structure of theta0, {self._treespec}, got {treespec}"
                ) from None
            return leaves

    def __str__(self) -> str:
        return ", ".join(f"{name} of shape {shape}" for name, shape in zip(self._names, self._shapes, strict=True))

    def describe_layout(self) -> Any:
        """Return JSON values from which `create_template` rebuilds the containers and the shapes."""
        return _describe_node(self.unflatten(np.zeros(self.dim)))


def _describe_node(node: Any) -> Any:
    kind = type(node).__name__
    if node is None or isinstance(node, np.ndarray):
        return node if node is None else {"shape": list(node.shape)}
    if hasattr(node, "_fields"):
        return {"type": kind, "fields": list(node._fields), "children": list(map(_describe_node, node))}
    if type(node) in (list, tuple):
        return {"type": kind, "children": list(map(_describe_node, node))}
    if type(node) in _CONTAINERS.values() and all(isinstance(key, str | int) for key in node):
        return {"type": kind, "keys": list(node), "children": list(map(_describe_node, node.values()))}
    return {"type": kind}


def create_template(description: Any) -> Any:
    """Return zeros in the structure that `Structure.describe_layout` described.

    Raises:
        InputError: If it has a type that JSON cannot describe, such as a tensor.
    """
    if description is None or "shape" in description:
        return description and np.zeros(description["shape"])
    if "children" not in description:
        raise InputError(f"the run's theta0 contains a {description['type']}, which is not stored; pass theta0= again")
    children = list(map(create_template, description["children"]))
    if "fields" in description:
        return collections.namedtuple(description["type"], description["fields"])(*children)
    container: Any = _CONTAINERS[description["type"]]
    return container(zip(description["keys"], children, strict=True) if "keys" in description else children)
