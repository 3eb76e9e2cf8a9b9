"""`dcsa plot`."""

from pathlib import Path

from ..config.options import make_choice_parser
from ..errors import InputError
from ..parallel.environment import is_root_rank
from .flags import CommandParser

_DESCRIPTION = """\
Draw figures and a self-contained report.html from stored runs or sweeps, also
while they are running."""
_FORMATS = ("png", "pdf", "svg")
_REPORT_MARKER = "· dcsa_mpi</title>".encode()


def _validate_overwrites(directory: Path) -> None:
    """Raise `InputError` if `directory` has a report or figure that dcsa did not write."""
    from ..storage.run_directory import REPORT, RUN, SWEEP, validate_absent

    if (directory / REPORT).is_file() and _REPORT_MARKER in (directory / REPORT).read_bytes():
        return
    validate_absent(directory, [REPORT])
    if not any((directory / name).exists() for name in (RUN, SWEEP)):
        stems = ("convergence", "comparison", "mazes")
        names = [f"{stem}{axis}" for stem in stems for axis in ("", "-seconds", "-bytes")]
        validate_absent(directory, [f"{name}.{file_format}" for name in names for file_format in _FORMATS])


def main(arguments: list[str]) -> int:
    parser = CommandParser("plot", _DESCRIPTION, "DIR... [flags]")
    parser.add_argument("directories", nargs="+", metavar="DIR", help="several are overlaid")
    parser.add_argument("--out", metavar="DIR", help="default: DIR if there is one, else a new directory in runs/")
    parser.add_argument("--against", metavar="iterations|seconds|bytes", help="the x axis (default: iterations)")
    parser.add_argument("--y", nargs="+", metavar="COLUMN", help="columns of metrics.csv (default: errors and metrics)")
    parser.add_argument("--format", metavar="FORMAT,...", help="default: png,pdf,svg")
    parser.add_argument("--labels", nargs="+", metavar="TEXT", help="for the legend, one per run")
    values = parser.parse_values(arguments)
    against = make_choice_parser("axis", "iterations", "seconds", "bytes")(values.get("against", "iterations"))
    parse_format = make_choice_parser("format", *_FORMATS)
    formats = [parse_format(name) for name in values.get("format", ",".join(_FORMATS)).split(",")]
    if not is_root_rank():
        return 0
    from ..plotting.output import save_figures
    from ..plotting.page import save_report
    from ..storage import run_directory
    from ..storage.record import read_records

    directories = [Path(name) for name in values["directories"]]
    records = read_records(directories)
    if len(labels := values.get("labels", [record.label for record in records])) != len(records):
        raise InputError(f"--labels has {len(labels)} entries for {len(records)} runs")
    for record, label in zip(records, labels, strict=True):
        record.label = label
    if "out" in values or len(directories) == 1:
        run_directory.make_directory(output_directory := Path(values.get("out", directories[0])).expanduser())
    else:
        output_directory = run_directory.create_default_directory("comparison")
    _validate_overwrites(output_directory)
    figures = save_figures(records, output_directory, formats, against, y=values.get("y"))
    print(*figures, save_report(records, output_directory, against, y=values.get("y")), sep="\n")
    return 0
