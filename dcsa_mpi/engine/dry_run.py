"""Evaluates compiled kernels without advancing their chains, by restoring their state and streams afterwards."""

import ctypes
from typing import NamedTuple

import numpy as np

from ..compilation.decorators import is_compiled, jit
from ..compilation.intrinsics import call_address, view_flat
from .sampler import Kernel, Sampler
from .streams import STATE_BYTES, Streams


class _Copies(NamedTuple):
    memcpy: int
    arguments: np.ndarray  # [regions, 3]: target address, source address and byte count
    backup: np.ndarray
    clears_direction: bool


@jit
def _copy_regions(copies: _Copies, theta: np.ndarray, streams: np.ndarray, direction: np.ndarray) -> None:
    for index in range(len(copies.arguments)):
        region = copies.arguments[index]
        call_address(copies.memcpy, (region[0], region[1], region[2]))
    if copies.clears_direction:
        view_flat(direction)[:] = 0.0


def create_dry_run_kernels(sampler: Sampler, streams: Streams) -> list[Kernel] | None:
    """None if a reversible kernel is plain Python, as its state may be outside `sampler.state`."""
    if sampler.dry_run_kernels is not None:
        return sampler.dry_run_kernels
    kernels = sampler.kernels[sampler.irreversible_kernel_count :]
    if not all(is_compiled(kernel.function) for kernel in kernels):
        return None
    arrays = [*sampler.state.values(), *([] if sampler.metric_values is None else [sampler.metric_values])]
    addresses = np.array([array.ctypes.data for array in arrays] + streams.addresses.tolist(), np.int64)
    sizes = np.array([array.nbytes for array in arrays] + [STATE_BYTES] * len(streams.addresses), np.int64)
    backup = np.empty(sizes.sum(), np.uint8)
    backup_addresses = backup.ctypes.data + np.cumsum(sizes) - sizes
    memcpy = ctypes.cast(ctypes.CDLL(None).memcpy, ctypes.c_void_p).value or 0
    save = _Copies(memcpy, np.column_stack([backup_addresses, addresses, sizes]), backup, True)
    restore = _Copies(memcpy, np.column_stack([addresses, backup_addresses, sizes]), backup, False)
    return [Kernel(_copy_regions, save), *kernels, Kernel(_copy_regions, restore)]
