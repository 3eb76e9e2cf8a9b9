"""The flags with which a command starts its own ranks."""

import math
import os
import re
import shlex
import time
from typing import TYPE_CHECKING, Any

from ..config.options import make_integer_parser, parse_value, to_flag
from ..config.settings import Settings
from ..errors import InputError
from .flags import CommandParser
from .main import START_TIME

if TYPE_CHECKING:
    from ..launcher.command import Placement

_PLACEMENT_NAMES = ("ranks", "hostfile", "ssh_config", "launcher")
_MAX_RESTARTS = 10_000
_MIN_TIME_LIMIT = 1e-3


def add_launch_flags(parser: CommandParser, can_restart: bool = False) -> None:
    parser.add_argument("--ranks", metavar="P", help="start P ranks with the MPI launcher")
    section = parser.add_argument_group("hosts")
    section.add_argument("--hostfile", metavar="FILE", help="start ranks over ssh, by default one per slot")
    section.add_argument("--ssh-config", metavar="FILE", help="use this instead of ~/.ssh/config for those logins")
    section.add_argument("--launcher", metavar="COMMAND", help='start ranks with this, such as "srun --mpi=pmix"')
    if can_restart:
        text = "after a crash or a lost host, resume on the reachable hosts, up to R times (default: 0)"
        section.add_argument("--restarts", metavar="R", help=text)


def pop_placement(values: dict[str, Any]) -> Placement | None:
    """Remove the launch flags from `values`, and return their placement, or None if they request no launcher."""
    ranks, hostfile, ssh_config, launcher = (values.pop(name, None) for name in _PLACEMENT_NAMES)
    if ssh_config is not None and hostfile is None:
        raise InputError("--ssh-config requires --hostfile")
    if launcher is not None and (ranks is None or hostfile is not None):
        raise InputError("--launcher requires --ranks and excludes --hostfile; name the hosts in its own command")
    if ranks is None and hostfile is None:
        if "restarts" in values:
            raise InputError("--restarts needs a process that outlives the ranks; add --ranks or --hostfile")
        return None
    from ..launcher.command import Placement, parse_rank_count
    from ..launcher.hosts import read_hostfile
    from ..readers.text import require_file

    if launcher is not None:
        return Placement(parse_rank_count(ranks, is_local=False), custom_launcher=_split_command(launcher))
    if hostfile is None:
        return Placement(parse_rank_count(ranks))
    host_slots = read_hostfile(hostfile)
    if ssh_config is not None:
        require_file(ssh_config := os.path.abspath(ssh_config))
        if not re.fullmatch(r"[\w./+@=-]+", ssh_config):
            raise InputError(f"launchers cannot pass on {ssh_config!r}; move it to a path without spaces or quotes")
    rank_count = parse_rank_count(sum(host_slots.values()) if ranks is None else ranks, is_local=False)
    return Placement(rank_count, host_slots, ssh_config)


def _split_command(command: str) -> list[str]:
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        raise InputError(f'--launcher must be a command, such as "srun --mpi=pmix", got {command!r}') from None
    return [program, *arguments]


def _build_rank_arguments(job_id: str, command: str, arguments: list[str]) -> list[str]:
    """Return Python's arguments on each rank: the command without its launch flags."""
    launch_flags = [to_flag(name) for name in (*_PLACEMENT_NAMES, "restarts")]
    argv, remaining = ["-m", f"{__package__}.launched", job_id, command], iter(arguments)
    for argument in remaining:
        if argument in launch_flags:
            next(remaining, None)
        elif argument.partition("=")[0] not in launch_flags:
            argv.append(argument)
    return argv


def launch_command(placement: Placement, command: str, arguments: list[str]) -> int:
    """Run `dcsa COMMAND ARGUMENTS` on the ranks, and return its exit status."""
    from ..launcher.restart import run_with_restarts

    return run_with_restarts(placement, lambda job_id, _: _build_rank_arguments(job_id, command, arguments))


def launch_run(placement: Placement, command: str, arguments: list[str], restarts: Any, settings: Settings) -> int:
    """Run `dcsa run` or `dcsa resume` on the ranks, with restarts, and return its exit status."""
    from ..launcher.restart import run_with_restarts

    max_restarts = parse_value("restarts", restarts, make_integer_parser(0, _MAX_RESTARTS))
    settings.validate_rank_count(placement.rank_count, settings.agents)
    deadline = START_TIME + (settings.time_limit or math.inf)

    def build_arguments(job_id: str, status: dict[str, Any]) -> list[str]:
        argv = _build_rank_arguments(job_id, command, arguments)
        if command == "run" and "directory" in status:
            argv += ["--out", status["directory"], "--continue"]
        if command == "run" and "agent_count" in status:  # else it could default to the new rank count
            argv += ["--agents", str(status["agent_count"])]
        if settings.time_limit is not None:  # the limit includes the launcher's start-up and all restarts
            argv += ["--time-limit", str(max(_MIN_TIME_LIMIT, deadline - time.monotonic()))]
        return argv

    has_agent_count = command == "resume" or settings.agents is not None
    return run_with_restarts(
        placement, build_arguments, max_restarts, is_single_run=True, has_agent_count=has_agent_count, deadline=deadline
    )
