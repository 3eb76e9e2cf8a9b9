"""Agent labels: conversion from text, ordering, and matching between two sources."""

import itertools
import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..errors import InputError
from .cells import parse_number

type Label = int | str

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_GROUPED_INTEGER = re.compile(r"[0-9]{1,3}([,.][0-9]{3})*")
_FLOAT = re.compile(r"-?[0-9]{1,15}\.(0+|[0-9]+[eE]\+(0[0-9]|1[0-4]))")  # as pandas and np.savetxt write integers


def normalize_label(label: str) -> str:
    """Remove differences in letter case, spacing, Unicode form and a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".\0")


def validate_distinct_labels(labels: Iterable[str], source: str) -> None:
    """Raise InputError if two labels are probably two spellings of one, as `Oslo` and `oslo`, or `7` and `7.0`."""
    spellings: dict[str, str] = {}
    for label in labels:
        key = re.sub(r"^(\d+)\.0$", r"\1", normalize_label(label))
        if (first := spellings.setdefault(key, label)) != label:
            raise InputError(f"{source}: {first!a} and {label!a} may be one agent; use one spelling, or rename one")


def parse_labels(cells: Sequence[str]) -> list[Label]:
    """Convert the cells to integers if that loses nothing, and otherwise keep all of them as text.

    Example:
        >>> parse_labels(["1.0", "2.0"]), parse_labels(["7", "007"])
        ([1, 2], ['7', '007'])
    """
    distinct = set(cells)
    if all(map(_INTEGER.fullmatch, distinct)):
        return list(map(int, cells))
    if all(map(_FLOAT.fullmatch, distinct)):
        values = set(map(float, distinct))
        if len(values) == len(distinct) and all(value.is_integer() for value in values):
            return [int(float(cell)) for cell in cells]
    return list(cells)


def _get_sort_key(label: Hashable) -> tuple[Any, ...]:
    if isinstance(label, tuple):
        return (2, tuple(map(_get_sort_key, label)))
    value = label if isinstance(label, Real) else parse_number(str(label))
    if value is not None:
        return (0, value, str(label))
    parts = re.split(r"(\d+)", str(label))
    return (1, [int(part) if index % 2 else part for index, part in enumerate(parts)], str(label))


def sort_labels(labels: Iterable[Hashable]) -> list[Any]:
    """Return the distinct labels in natural order.

    Example:
        >>> sort_labels(["n10", "n9", "10", "9"])
        ['9', '10', 'n9', 'n10']
    """
    distinct: list[Any] = list(set(labels))
    if all(type(label) is int for label in distinct):
        return sorted(distinct)
    if all(_GROUPED_INTEGER.fullmatch(str(label)) for label in distinct):
        by_number = {int(re.sub("[,.]", "", str(label))): label for label in distinct}
        if max(by_number) - min(by_number) + 1 == len(by_number) == len(distinct):  # so the marks are not decimal ones
            return [by_number[number] for number in sorted(by_number)]
    return sorted(distinct, key=_get_sort_key)


def index_edges(nodes: Iterable[Hashable], edges: Iterable[Any]) -> np.ndarray:
    """Return the pairs in `edges` as indices into the distinct `nodes`, [2, edges]."""
    indices = dict(zip(nodes, itertools.count()))
    return np.fromiter(map(indices.__getitem__, itertools.chain.from_iterable(edges)), np.int64).reshape(-1, 2).T


def _split_tokens(labels: Sequence[Label], pattern: str = r"\d+|[^\W\d_]+") -> list[tuple[Any, ...]]:
    tokens = (re.findall(pattern, normalize_label(str(label))) for label in labels)
    return [tuple(int(token) if token.isdecimal() else token for token in row) for row in tokens]


def _strip_common_tokens(tokens: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    for _ in range(2 if len(tokens) > 1 else 0):  # the common prefix, then the common suffix
        length = len(list(itertools.takewhile(lambda column: len(set(column)) == 1, zip(*tokens, strict=False))))
        tokens = [row[length:][::-1] for row in tokens]
    return tokens


def extract_numbers(labels: Sequence[Label]) -> list[int] | None:
    """Return the number that identifies each label, or None if there is no such number.

    Example:
        >>> extract_numbers(["site02_2024", "site10_2024"])
        [2, 10]
    """
    tokens = _strip_common_tokens(_split_tokens(labels, r"^-\d+|\d+"))
    if any(len(row) != 1 for row in tokens) or len(set(tokens)) < len(tokens):
        return None
    return [int(row[0]) for row in tokens]


def _generate_keys(labels: Sequence[Label], names: Sequence[Label]) -> Iterator[tuple[Any, Any]]:
    yield list(map(str, labels)), list(map(str, names))
    label_tokens, name_tokens = _split_tokens(labels), _split_tokens(names)
    yield label_tokens, name_tokens
    yield label_tokens, _strip_common_tokens(name_tokens)
    yield _strip_common_tokens(label_tokens), name_tokens
    # If the words vary on both sides, as in (Oslo1, Bergen2) and (Bergen1, Oslo2), the numbers identify nothing.
    if any(len(set(_split_tokens(side, r"[^\W\d_]+"))) == 1 for side in (labels, names)):
        yield extract_numbers(labels), extract_numbers(names)


def find_label_indices(labels: Sequence[Label], names: Sequence[Label]) -> list[int] | None:
    """Return the index in `labels` of each of `names`, or None if the two do not correspond one to one.

    They correspond by text, by text without the prefix and suffix that one side has throughout, or by number.

    Example:
        >>> find_label_indices([1, 2, 10], ["site1", "site10", "site2"])
        [0, 2, 1]
    """
    for label_keys, name_keys in _generate_keys(labels, names):
        indices = {key: index for index, key in enumerate(label_keys or ())}
        if len(indices) == len(labels) == len(names) and indices.keys() == set(name_keys or ()):
            return [indices[key] for key in name_keys]
    return None


def find_unmatched_labels(labels: Sequence[Label], names: Sequence[Label]) -> tuple[list[Label], list[Label]]:
    """Return the labels that have no name and the names that have no label, for an error message."""
    label_keys: Any = extract_numbers(labels)
    name_keys: Any = extract_numbers(names)
    if not (label_keys and name_keys) or set(label_keys) == set(name_keys):
        label_keys, name_keys = list(map(str, labels)), list(map(str, names))
    common = set(label_keys) & set(name_keys)
    return (
        [label for label, key in zip(labels, label_keys, strict=True) if key not in common],
        [name for name, key in zip(names, name_keys, strict=True) if key not in common],
    )
