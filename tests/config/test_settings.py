"""Parsing of settings and references, and the memory limit."""

from pathlib import Path

import numpy as np
import pytest

from dcsa_mpi.config import limits
from dcsa_mpi.config.options import parse_group, use_flag_names
from dcsa_mpi.config.references import load_reference, parse_name_or_reference
from dcsa_mpi.config.settings import Settings
from dcsa_mpi.errors import InputError


def parse_preconditioner(value):
    return parse_group(Settings, {"preconditioner": value}).preconditioner


def test_errors_name_the_keyword_in_python_and_the_flag_on_the_command_line():
    with use_flag_names(), pytest.raises(InputError, match=r"^--link-loss must"):
        parse_group(Settings, {"link_loss": 2})
    with pytest.raises(InputError, match=r"^link_loss must"):
        parse_group(Settings, {"link_loss": 2})


def test_preconditioner_forms():
    assert (Settings().preconditioner, parse_preconditioner(None), parse_preconditioner("Auto")) == (
        None,
        "none",
        "auto",
    )
    matrix = [[1.0, 2.0], [3.0, 4.5]]
    Path("g.csv").write_text("1,2\n3,4.5\n")
    np.save("g.npy", matrix)
    for value in (matrix, "1,2;3,4.5", "g.csv", Path("g.npy")):
        assert parse_preconditioner(value).tolist() == matrix
    assert parse_preconditioner("1, 2").tolist() == [1, 2]


@pytest.mark.parametrize("value", ["missing.csv", "1,2;3", [[1, 2]], [np.nan], 2.0, [1j], []])
def test_invalid_preconditioner_is_refused(value):
    with pytest.raises(InputError, match="preconditioner must be"):
        parse_preconditioner(value)


def test_reference_loads_the_current_file():
    for value in (1, 2):
        Path("random.py").write_text(f"import random\ndef get(): return {value} + 0 * random.random()")
        assert load_reference(parse_name_or_reference(" random.py:get"))() == value
    with pytest.raises(InputError, match="did you mean 'get'"):
        load_reference(parse_name_or_reference("random.py:gett"))


@pytest.mark.parametrize(
    ("membership", "root", "name"),
    [("0::/job/step/task", "", "memory.max"), ("3:cpu:/\n4:memory:/job/step/task", "memory", "memory.limit_in_bytes")],
)
def test_memory_limit_of_an_ancestor_cgroup_is_read(membership, root, name):
    Path("cgroup").write_text(membership)
    Path("mount", root, "job/step/task").mkdir(parents=True)
    Path("mount", root, "job", name).write_text("1000\n")
    Path("mount", root, "job/step/task", name).write_text("max\n")
    assert limits.read_cgroup_limits(Path("cgroup").absolute(), Path("mount").absolute()) == [1000]
