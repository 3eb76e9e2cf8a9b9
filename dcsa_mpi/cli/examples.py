"""`dcsa examples`."""

import importlib.metadata
from pathlib import Path

from ..config.options import parse_path, parse_value
from ..errors import DcsaError
from ..parallel.environment import is_root_rank
from ..storage import run_directory
from .flags import CommandParser

_DESCRIPTION = """\
Write the manual's examples into examples/, and the Slurm and PBS job scripts
into launch/, so that its commands work without a checkout."""
_DIRECTORIES = ("examples", "launch")  # the data_files of setup.cfg


def _read_installed_files() -> dict[str, bytes]:
    """Return the contents of the installed examples, by their paths in a checkout."""
    try:
        files = importlib.metadata.files("dcsa-mpi") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    contents = {"/".join(file.parts[-2:]): file.read_binary() for file in files if file.parent.name in _DIRECTORIES}
    if not contents:
        raise DcsaError("dcsa_mpi runs from a checkout, which has no installed examples; use its own examples/")
    return contents


def main(arguments: list[str]) -> int:
    parser = CommandParser("examples", _DESCRIPTION, "[--out DIR]")
    parser.add_argument("--out", metavar="DIR", help="the parent of both (default: the current directory)")
    directory = Path(parse_value("out", parser.parse_values(arguments).get("out", "."), parse_path))
    if not is_root_rank():
        return 0
    contents = _read_installed_files()
    for name, content in sorted(contents.items()):
        if (path := directory / name).exists() or path.is_symlink():
            print(f"{path} exists, and was not changed")
            continue
        run_directory.make_directory(path.parent)
        with run_directory.write_atomically(path) as file:
            file.write(content)
        print(path)
    return 0
