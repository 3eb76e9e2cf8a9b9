"""Limits on the size of inputs, and on memory."""

import functools
import os
import resource
from pathlib import Path

from ..errors import InputError

AGENTS = 1_000_000
EDGES = 10_000_000
DIM = 10_000_000
REPLICAS = 10_000
ITERATIONS = 10**15
DELAY = 10_000
ANALYSED_AGENTS, ANALYSED_DIM, ANALYSED_VALUES = 2000, 500, 20_000_000
GRAPH_LIST_ROWS = 20_000_000  # graphs in a repeating list, times agents
CHAIN_STATES = 5_000  # of a TD chain, whose matrices are dense
MAZE_SIDE = 1_000
HORIZON = 1_000_000
COEFFICIENTS = 2_000  # of a regression
TRAJECTORY_BYTES = 2_000_000_000  # of record_theta
SWEEP_RUNS = 10_000
TEXT_FILE_BYTES = 200_000_000  # graphs, weights, mazes and chains
DATA_FILE_BYTES = 4_000_000_000


def get_memory_limit(ranks_on_host: int = 1) -> float:
    """Return the bytes available to this process: its part of the host's and its cgroups' memory, within its ulimit."""
    limit = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *read_cgroup_limits()]) / ranks_on_host
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space == resource.RLIM_INFINITY:
        return limit
    import psutil

    return min(limit, address_space - psutil.Process().memory_info().vms)


@functools.cache
def read_cgroup_limits(membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """Return the memory limits of this process's cgroup and of its ancestors, where schedulers set them."""
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        groups = [group := Path(name.lstrip("/")), *group.parents]
        if not controllers:
            files += [mount / group / "memory.max" for group in groups]
        elif "memory" in controllers.split(","):  # cgroup v1
            files += [mount / "memory" / group / "memory.limit_in_bytes" for group in groups]
    values = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(value) for value in values if value.isdigit()]


def require_memory(byte_count: float, description: str, ranks_on_host: int = 1) -> None:
    """Raise `InputError` before an allocation for which the kernel would kill the job without a message."""
    if byte_count > (limit := get_memory_limit(ranks_on_host)):
        raise InputError(
            f"{description} would need about {byte_count / 1e9:,.1f} GB of memory, and {limit / 1e9:,.1f} GB is "
            "available; make the run smaller, or distribute it over more hosts"
        )
