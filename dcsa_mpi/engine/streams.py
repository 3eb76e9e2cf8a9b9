"""One SFC64 random stream for each agent and replica, shared by Python and compiled code."""

import ctypes
import functools
from collections.abc import Iterable, Sequence

import numpy as np

from ..random_streams import Purpose, generate_seed_words, make_seed_sequence

_STATE_DTYPE = np.dtype([("words", np.uint64, 4), ("has_uint32", np.int32), ("uinteger", np.uint32)])  # as in NumPy
STATE_BYTES = _STATE_DTYPE.itemsize
_WARM_UP_ROUNDS = 12
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Streams:
    """`addresses` has the address of each row's STATE_BYTES of state, for `get_generator`.

    The states are one array, until the first use of `generators` moves them into NumPy's objects.
    """

    def __init__(self, seed: int, purpose: Purpose, agents: np.ndarray, replicas: Sequence[int]) -> None:
        self._seed, self._purpose, self._agents, self._replicas = seed, purpose, agents, replicas
        self._shared_rows: set[int] = set()
        seed_words = np.stack([generate_seed_words(seed, purpose, replica, agents) for replica in replicas], axis=1)
        self._states = _create_states(seed_words.reshape(-1, 3))
        self.addresses = self._states.ctypes.data + STATE_BYTES * np.arange(len(self._states))

    def _create_bit_generator(self, row: int) -> np.random.SFC64:
        index, replica = divmod(row, len(self._replicas))
        keys = () if row in self._shared_rows else (int(self._agents[index]),)
        return np.random.SFC64(make_seed_sequence(self._seed, self._purpose, self._replicas[replica], *keys))

    def use_shared_seed(self, rows: Iterable[int]) -> None:
        """Restart these rows from a seed that depends on the replica but not on the agent."""
        for row in rows:
            self._shared_rows.add(row)
            bit_generator = self._create_bit_generator(row)
            ctypes.memmove(int(self.addresses[row]), get_state_address(bit_generator), STATE_BYTES)

    @functools.cached_property
    def generators(self) -> list[np.random.Generator]:
        bit_generators = list(map(self._create_bit_generator, range(len(self._states))))
        new_addresses = list(map(get_state_address, bit_generators))
        for target, source in zip(new_addresses, self.addresses.tolist(), strict=True):
            ctypes.memmove(target, source, STATE_BYTES)
        self.addresses[:] = new_addresses
        return list(map(np.random.Generator, bit_generators))

    def save_state(self, rows: np.ndarray) -> np.ndarray:
        data = b"".join(ctypes.string_at(address, STATE_BYTES) for address in self.addresses[rows].tolist())
        states = np.frombuffer(data, _STATE_DTYPE)
        return np.column_stack([states[name].astype(np.uint64) for name in ("words", "has_uint32", "uinteger")])

    def load_state(self, rows: np.ndarray, saved: np.ndarray) -> None:
        states = np.empty(len(rows), _STATE_DTYPE)
        states["words"], states["has_uint32"], states["uinteger"] = saved[:, :4], saved[:, 4], saved[:, 5]
        source = states.ctypes.data
        for index, address in enumerate(self.addresses[rows].tolist()):
            ctypes.memmove(address, source + index * STATE_BYTES, STATE_BYTES)


def get_state_address(bit_generator: np.random.BitGenerator) -> int:
    """The first member of NumPy's bitgen_t."""
    return ctypes.c_int64.from_address(_get_capsule_pointer(bit_generator.capsule, b"BitGenerator")).value


def _create_states(seed_words: np.ndarray) -> np.ndarray:
    """Seed SFC64 as NumPy does, for all rows of [rows, 3] at once."""
    a, b, c = seed_words.T
    for counter in range(1, _WARM_UP_ROUNDS + 1):
        a, b, c = b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + a + b + counter
    states = np.zeros(len(seed_words), _STATE_DTYPE)
    states["words"] = np.column_stack([a, b, c, np.full_like(a, _WARM_UP_ROUNDS + 1)])
    return states
