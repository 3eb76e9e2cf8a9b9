"""Detects that the program has ended on some ranks, as by `sys.exit`, while the others start another run.

Each group of ranks has a communicator for one reduction. A rank joins it with its own number when it exits, and with
`_RUNNING` when it starts a run. Waiting here also costs far less CPU time than waiting in MPI_Finalize.
"""

import atexit
import contextlib
import math
import os
import sys
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
from mpi4py import MPI

from ..errors import DcsaError
from .polling import poll_until

_RUNNING = np.iinfo(np.int64).max

type Wait = Callable[[Callable[[], bool]], None]


class ExitBarrier:
    _instances: ClassVar[dict[tuple[int, ...], Self]] = {}  # by world ranks, since users may free their communicators

    def __init__(self, parent: MPI.Intracomm, wait: Wait) -> None:
        self._comm, request = parent.Idup()
        wait(request.Test)
        self._pid = os.getpid()
        self._min_ranks = np.array([_RUNNING, _RUNNING])  # the lowest exited rank, and the lowest running rank

    @classmethod
    def get_instance(cls, parent: MPI.Intracomm, wait: Wait) -> Self:
        """Return the barrier for the ranks of `parent`. Collective on first use."""
        if not cls._instances:
            atexit.register(cls._join_all)
            # MPI deletes this attribute at the start of an explicit MPI.Finalize().
            MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: cls._join_all()), True)
        group = parent.Get_group()
        world_ranks = tuple(group.Translate_ranks())
        group.Free()
        if world_ranks not in cls._instances:
            cls._instances[world_ranks] = cls(parent, wait)
        return cls._instances[world_ranks]

    def verify_no_rank_exited(self, wait: Wait) -> None:
        if self._min_ranks[0] == _RUNNING:
            wait(self._start_reduction(_RUNNING, self._comm.rank).Test)
        exited_rank, running_rank = self._min_ranks.tolist()
        if exited_rank != _RUNNING:
            error = DcsaError(f"the program has exited on rank {exited_rank}, but this call needs all ranks")
            error.shared = True
            error.is_reported_here = self._comm.rank == running_rank
            raise error

    def _start_reduction(self, exited_rank: int, running_rank: int) -> MPI.Request:
        self._min_ranks[:] = exited_rank, running_rank
        return self._comm.Iallreduce(MPI.IN_PLACE, self._min_ranks, MPI.MIN)

    @classmethod
    def _join_all(cls) -> None:
        barriers = [
            barrier
            for barrier in cls._instances.values()
            if barrier._min_ranks[0] == _RUNNING and barrier._pid == os.getpid()
        ]
        if barriers:
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            requests = [barrier._start_reduction(barrier._comm.rank, _RUNNING) for barrier in barriers]
            poll_until(lambda: MPI.Request.Testall(requests), math.inf)
