"""`dcsa examples`, from a wheel."""

import shutil
from pathlib import Path

from support import REPOSITORY, run_command, run_python


def test_wheel_provides_examples_and_keeps_edited_files():
    for name in ("dcsa_mpi", "examples", "launch"):
        shutil.copytree(REPOSITORY / name, Path("source", name))
    for name in ("README.md", "pyproject.toml", "setup.cfg"):
        shutil.copy(REPOSITORY / name, "source")
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--ignore-installed"]
    run_python("-m", "pip", "install", *flags, "--prefix", "prefix", "./source")
    env = {"PYTHONPATH": str(next(Path.cwd().glob("prefix/**/site-packages")))}

    run_command("examples", "--out", "my files", env=env)
    written = {str(path.relative_to("my files")): path.read_bytes() for path in Path("my files").glob("*/*")}
    names = [f"examples/{path.name}" for path in REPOSITORY.glob("examples/*.*")]
    assert written == {
        name: (REPOSITORY / name).read_bytes() for name in (*names, "launch/pbs.sh", "launch/slurm.sbatch")
    }

    Path("my files/examples/td.toml").write_text("edited")
    assert "td.toml exists" in run_command("examples", cwd="my files", env=env).stdout
    assert Path("my files/examples/td.toml").read_text() == "edited"
