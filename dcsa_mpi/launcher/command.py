"""Builds the launcher's command line, with the flags that the MPI library and the hosts need."""

import math
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ..config import limits
from ..config.options import format_flag, make_integer_parser, parse_value
from ..errors import InputError
from ..parallel.environment import count_usable_cores, detect_launch, is_in_slurm_shell
from .hosts import assign_ranks
from .library import find_launcher, query_library

_BYTES_PER_RANK = 40e6
_ALLOCATION_VARIABLES = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE", "FLUX_URI"}
_FORWARDED_VARIABLE = re.compile(
    r"PATH|LD_LIBRARY_PATH|PYTHONPATH|XDG_CACHE_HOME|(OMP|OPENBLAS|MKL)_NUM_THREADS|(DCSA|MPI4PY|NUMBA)_\w+"
)
_SLURM_STEP_VARIABLE = re.compile(r"SLURM_(PTY|STEP|CPU_BIND)\w*|PMIX?_(?!MCA)\w+")
# No password prompts, and a host is lost after 25 to 30 seconds without a response.
_SSH_OPTIONS = "-o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=5 -o ServerAliveCountMax=5"


@dataclass(frozen=True)
class Placement:
    """How many ranks to start, on which hosts, and with which launcher."""

    rank_count: int
    host_slots: dict[str, int] = field(default_factory=dict)  # empty for this host or a batch allocation
    ssh_config: str | None = None
    custom_launcher: list[str] = field(default_factory=list)

    @property
    def ssh_options(self) -> str:
        return _SSH_OPTIONS + (f" -F {self.ssh_config}" if self.ssh_config else "")

    def restrict_hosts(self, hosts: Collection[str], keep_rank_count: bool) -> Self:
        """Return the placement on `hosts`, in their order, by default with no more ranks per slot than before."""
        host_slots = {host: self.host_slots[host] for host in hosts}
        ranks_per_slot = max(1.0, self.rank_count / sum(self.host_slots.values()))
        capacity = self.rank_count if keep_rank_count else math.ceil(ranks_per_slot * sum(host_slots.values()))
        return replace(self, host_slots=host_slots, rank_count=min(self.rank_count, capacity))

    def build_command(self) -> tuple[list[str], dict[str, str]]:
        """Return the arguments that precede a program to start it on the ranks, and their environment."""
        environment = dict(os.environ)
        if is_in_slurm_shell():  # the shell's own step holds the allocation's CPUs, and describes other tasks
            environment = {name: value for name, value in os.environ.items() if not _SLURM_STEP_VARIABLE.match(name)}
            environment["SLURM_OVERLAP"] = "1"
        argv, defaults = (self.custom_launcher, {}) if self.custom_launcher else self._configure_launcher()
        return [*argv, "-n", str(self.rank_count)], defaults | environment

    def _configure_launcher(self) -> tuple[list[str], dict[str, str]]:
        argv, version = [find_launcher()], query_library().open_mpi_version
        hosts = ",".join(f"{host}:{count}" for host, count in assign_ranks(self.rank_count, self.host_slots).items())
        if version is None:
            return ([*argv, "-hosts", hosts], {"HYDRA_LAUNCHER_EXTRA_ARGS": self.ssh_options}) if hosts else (argv, {})

        argv += ["--oversubscribe", "--bind-to", "none"]
        variables = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        if hosts:
            argv += ["--host", hosts]
            for name in filter(_FORWARDED_VARIABLE.fullmatch, os.environ):
                argv += ["-x", name]
            variables |= _configure_open_mpi_ssh(self.ssh_options, version)
        elif not is_in_allocation() and self.rank_count > count_usable_cores():
            variables["OMPI_MCA_mpi_yield_when_idle"] = "1"
        return argv, variables


def _configure_open_mpi_ssh(ssh_options: str, version: int) -> dict[str, str]:
    """Return the variables with which only this host logs in to others, and both ends detect a broken link."""
    prefix, runtime, shell = ("OMPI_MCA_", "orte", "rsh") if version < 5 else ("PRTE_MCA_", "prte", "ssh")
    parameters = {
        f"plm_{shell}_args": ssh_options,
        f"plm_{shell}_no_tree_spawn": "1",
        f"{runtime}_leave_session_attached": "1",
        "oob_tcp_keepalive_time": "15",
        "oob_tcp_keepalive_intvl": "5",
        "oob_tcp_keepalive_probes": "3",
    }
    return {prefix + name: value for name, value in parameters.items()}


def is_in_allocation() -> bool:
    """Return whether a batch system has allocated hosts, over which a launcher would distribute the ranks."""
    return not _ALLOCATION_VARIABLES.isdisjoint(os.environ)


def build_launcher_command(rank_count: int) -> tuple[list[str], dict[str, str]]:
    """Return the arguments that precede a program to start it on `rank_count` ranks, and their environment."""
    return Placement(rank_count).build_command()


def parse_rank_count(value: Any, is_local: bool = True) -> int:
    """Validate the number of ranks that this process is asked to start."""
    if detect_launch() is not None:
        raise InputError(
            f"{format_flag('ranks')} starts a launcher, but this process already runs under one; omit one of the two"
        )
    rank_count = parse_value("ranks", value, make_integer_parser(1, limits.AGENTS))
    if is_local and not is_in_allocation():
        limits.require_memory(rank_count * _BYTES_PER_RANK, f"{rank_count:,} ranks on this host")
    return rank_count
