"""`dcsa resume`."""

from pathlib import Path

from ..config.options import parse_group
from ..config.settings import RESUMABLE, Settings
from ..parallel import signals
from .connection import connect_ranks, prepare_figure
from .flags import CommandParser
from .launch_flags import add_launch_flags, launch_run, pop_placement
from .main import START_TIME

_DESCRIPTION = """\
Continue a run, to the same iterates as an uninterrupted one.
--iterations is the new total."""


def main(arguments: list[str]) -> int:
    signals.install_early_handler()
    parser = CommandParser("resume", _DESCRIPTION, "DIR [flags]")
    parser.add_argument("directory", metavar="DIR", help="the run's directory")
    parser.add_settings(RESUMABLE)
    parser.add_argument("--allow-changes", action="store_true", help="continue although data or code has changed")
    add_launch_flags(parser, can_restart=True)
    values = parser.parse_values(arguments)
    directory, allow_changes = Path(values.pop("directory")), values.pop("allow_changes", False)
    placement, restarts = pop_placement(values), values.pop("restarts", 0)
    settings = parse_group(Settings, values)
    if placement:
        return launch_run(placement, "resume", arguments, restarts, settings)
    prepare_figure()
    with connect_ranks() as communicator:
        from ..experiments.resume import resume_run
        from ..solver.request import Request

        result = resume_run(
            communicator, directory, values, Request(start_time=START_TIME), allow_changes=allow_changes
        )
    return result.exit_status
