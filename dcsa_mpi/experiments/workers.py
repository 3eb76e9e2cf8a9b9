"""Distributes independent tasks over the ranks or, without a launcher, over this host's cores."""

import math
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

from ..errors import DcsaError
from ..parallel import signals
from ..parallel.communicator import Communicator
from ..parallel.environment import count_usable_cores

_FORK_UNSAFE_MODULES = ("jax", "torch", "tensorflow")  # their thread pools deadlock in a forked child
_worker_function: Callable[[Any], Any]  # inherited through fork, so it need not be picklable


def map_parallel[Item, Outcome](
    communicator: Communicator,
    function: Callable[[Item], Outcome],
    items: Sequence[Item],
    worker_count: int | None = None,
) -> list[Outcome]:
    """Return `function(item)` for each item on the root, and an empty list elsewhere. Collective."""
    communicator.set_timeout(math.inf)  # tasks may differ in duration by any amount
    can_fork = not communicator.launched and not any(name in sys.modules for name in _FORK_UNSAFE_MODULES)
    process_count = (worker_count or count_usable_cores()) if can_fork else 1
    with communicator.propagate_errors():
        local_outcomes = _map_in_processes(function, items[communicator.rank :: communicator.size], process_count)
    parts = communicator.gather(local_outcomes)
    return [parts[index % len(parts)][index // len(parts)] for index in range(len(items) if parts else 0)]


def _initialize_worker(function: Callable[[Any], Any], pid_queue: Any) -> None:
    global _worker_function
    signals.set_parent_death_signal(signal.SIGKILL)
    _worker_function = function
    pid_queue.put(os.getpid())


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)


def _map_in_processes[Item, Outcome](
    function: Callable[[Item], Outcome], items: Sequence[Item], process_count: int
) -> list[Outcome]:
    """A stop signal is forwarded to the workers."""
    if (process_count := min(process_count, len(items))) <= 1:
        return list(map(function, items))
    context = multiprocessing.get_context("fork")  # the other start methods would execute a user's script again
    pid_queue = context.SimpleQueue()
    with futures.ProcessPoolExecutor(process_count, context, _initialize_worker, (function, pid_queue)) as pool:
        tasks = [pool.submit(_call_worker_function, item) for item in items]
        try:
            while futures.wait(tasks, 0.1).not_done:
                while signals.received and not pid_queue.empty():
                    os.kill(pid_queue.get(), signal.SIGUSR1)
        finally:
            pool.shutdown(cancel_futures=True)
    try:
        return [task.result() for task in tasks]
    except futures.BrokenExecutor:
        raise DcsaError(
            "a worker process was killed, possibly for lack of memory; repeat the command to continue"
        ) from None
