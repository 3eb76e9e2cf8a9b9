"""`dcsa reproduce`."""

from pathlib import Path

from ..config.options import parse_group
from ..config.settings import Settings
from ..console import Console
from .connection import connect_ranks
from .flags import CommandParser
from .launch_flags import add_launch_flags, launch_command, pop_placement

_DESCRIPTION = """\
Draw the paper's Figures 2 and 3, and test the claims of its Theorem 1 over
replicas, on all cores or all ranks. It writes figure2.png, figure3.png,
claims.png and claims.csv."""
_OUTPUT_FILES = ("claims.csv", "claims.png", "figure2.png", "figure3.png")


def _create_output_directory(out: str | None) -> Path:
    from ..storage import run_directory

    if out is None:
        return run_directory.create_default_directory("reproduce")
    run_directory.validate_absent(Path(out), _OUTPUT_FILES)
    run_directory.make_directory(Path(out))
    return Path(out)


def main(arguments: list[str]) -> int:
    parser = CommandParser("reproduce", _DESCRIPTION)
    parser.add_settings(("seed", "out", "quiet"))
    add_launch_flags(parser)
    values = parser.parse_values(arguments)
    placement, settings = pop_placement(values), parse_group(Settings, values)
    if placement:
        return launch_command(placement, "reproduce", arguments)
    with connect_ranks() as communicator:
        from ..experiments.reproduction.runner import reproduce_paper

        directory = communicator.run_on_root(lambda: _create_output_directory(settings.out))
        console = Console(communicator.is_root, settings.quiet)
        console.print_lines("running the experiments")
        console.print_lines(*reproduce_paper(communicator, directory, settings.seed))
    return 0
