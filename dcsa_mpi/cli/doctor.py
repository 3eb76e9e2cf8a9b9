"""`dcsa doctor`."""

import os
import shutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from ..console import escape_unprintable, format_count
from ..errors import DcsaError
from ..launcher.command import Placement, is_in_allocation
from ..launcher.library import find_launcher, query_library
from ..parallel.environment import detect_launch
from ..parallel.startup import get_library_path
from .connection import connect_ranks
from .flags import CommandParser
from .launch_flags import add_launch_flags, launch_command, pop_placement

if TYPE_CHECKING:
    from ..launcher.diagnostics import RankInfo

_DESCRIPTION = """\
Report which MPI library is loaded and whether the launcher matches it, then
start ranks (2 by default) and ping between them. Under a launcher, as in
`srun dcsa doctor`, it checks that launcher's ranks."""
_SHARED_MEMORY = "/dev/shm"
_SHARED_BYTES_PER_RANK = 16 * 2**20
_MAX_LISTED_HOSTS = 20


def main(arguments: list[str]) -> int:
    parser = CommandParser("doctor", _DESCRIPTION, epilog="exit status: 0 if the ranks can communicate")
    add_launch_flags(parser)
    placement = pop_placement(parser.parse_values(arguments)) or Placement(2)
    if detect_launch() is not None:
        from ..launcher.diagnostics import gather_rank_info

        with connect_ranks() as communicator:
            ranks = gather_rank_info(communicator)
            communicator.run_on_root(lambda: _print_rank_report(ranks))
        return 0
    _print_field("library", query_library().name)
    _print_field("launcher", " ".join(placement.custom_launcher) or find_launcher())
    for note in _check_local_setup(placement):
        _print_field("note", note)
    try:
        return launch_command(placement, "doctor", [])
    except DcsaError as error:
        if not placement.host_slots:
            raise
        raise DcsaError(
            f"{error}. Check that `ssh HOST true` works for each host without a prompt, that each has this Python "
            "and MPI at the same paths, and that no firewall separates them"
        ) from None


def _print_field(name: str, text: str) -> None:
    print(f"{name + ':':<10}{escape_unprintable(text)}", flush=True)


def _check_local_setup(placement: Placement) -> list[str]:
    notes, library = [], query_library()
    if (mpirun := shutil.which("mpirun")) is None:
        notes.append("there is no mpirun on PATH; `dcsa --ranks P` needs none")
    elif not library.matches_launcher(mpirun):
        notes.append(
            f"the mpirun on PATH, {mpirun}, is not that of {library.name}, and would start ranks that cannot reach "
            "each other. Use `dcsa --ranks P`, or point MPI4PY_LIBMPI at that mpirun's library"
        )
    if is_in_allocation() and Path(library.path).is_relative_to(os.path.realpath(sys.prefix)):
        notes.append(
            "this MPI is installed inside the Python environment, so it hides the cluster's MPI, which supports the "
            "fast network; uninstall it, or set MPI4PY_LIBMPI"
        )
    if not placement.host_slots and not is_in_allocation() and os.path.isdir(_SHARED_MEMORY):
        free_bytes, needed_bytes = shutil.disk_usage(_SHARED_MEMORY).free, placement.rank_count * _SHARED_BYTES_PER_RANK
        if free_bytes < needed_bytes:
            notes.append(
                f"{_SHARED_MEMORY} has {free_bytes / 1e6:,.0f} MB free, and {placement.rank_count} ranks may use "
                f"{needed_bytes / 1e6:,.0f} MB and crash with a bus error; in a container, increase --shm-size"
            )
    return notes


def _print_rank_report(ranks: list[RankInfo]) -> None:
    launch, root, ranks_by_host = detect_launch(), ranks[0], defaultdict(list)
    assert launch
    for info in ranks:
        ranks_by_host[info.host].append(info)
    _print_field("software", f"{root.versions} ({get_library_path()})")
    _print_field("ranks", f"{len(ranks):,} on {format_count(len(ranks_by_host), 'host')}, started by {launch.launcher}")
    oversubscribed_hosts = []
    for index, (host, infos) in enumerate(ranks_by_host.items()):
        core_count = len(frozenset().union(*(info.cores for info in infos)))
        if len(infos) > core_count:
            oversubscribed_hosts.append(host)
        if index < _MAX_LISTED_HOSTS:
            _print_field("host", f"{host}: {format_count(len(infos), 'rank')} on {format_count(core_count, 'core')}")
    if len(ranks) > 1:
        microseconds = [info.round_trip_seconds * 1e6 for info in ranks]
        max_rank = microseconds.index(max(microseconds))
        _print_field(
            "ping",
            f"a round trip to the next rank takes {statistics.median(microseconds):,.0f} us; "
            f"at most {microseconds[max_rank]:,.0f} us, from rank {max_rank} on {ranks[max_rank].host}",
        )
    if oversubscribed_hosts:
        _print_field(
            "note",
            f"{format_count(len(oversubscribed_hosts), 'host')} oversubscribed, such as {oversubscribed_hosts[0]}. "
            "That works, but one rank per core, with several agents on it, gives the same iterates sooner",
        )
    if other := next((info for info in ranks if info.versions != root.versions), None):
        raise DcsaError(
            f"{other.host} has other versions than {root.host} ({other.versions}), so results could depend on "
            "where an agent runs; install the same versions on all hosts"
        )
    _print_field("result", "the ranks work together" if len(ranks) > 1 else "one rank works; start more to test links")
