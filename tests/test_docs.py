"""The tutorial and the examples work as printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

import dcsa_mpi as dcsa
from support import REPOSITORY, run_python


def execute_page(page):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL):
        program = {"sh": ["bash", "-e"], "python": [sys.executable]}[language]
        subprocess.run([*program, "-c", text], env=env, check=True, timeout=200)


TUTORIAL_CHECKS = """
np.testing.assert_allclose(result.theta_averaged, 3.5, atol=0.1)
assert (solver.iteration, streamed.iterations) == (1500, 1500)
assert stopped.history["distance"][-1] < 0.1 <= stopped.history["distance"][-2]
np.testing.assert_allclose([streamed.theta_averaged, fitted.coefficients], [[20, -3]] * 2, rtol=0.03)
np.testing.assert_allclose(trained.theta_mean["weight"], [2, -1, 0.5], atol=0.1)
np.testing.assert_array_equal(dcsa.Result.load("runs/sensors").theta, result.theta)
assert len(rows) == 2
"""


def read_python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


@pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")
@pytest.mark.parametrize(
    ("page", "expected"),
    [("docs/tuning.md", [0.02326]), ("docs/faults.md", [3.5]), ("docs/regression.md", [20, -3])],
)
def test_first_example_of_page_finds_its_solution(page, expected):
    namespace = {}
    exec(read_python_blocks(page)[0], namespace)
    result = namespace["result"]
    assert result.converged
    assert result.arrays.get("coefficients", result.theta_averaged) == pytest.approx(expected, rel=0.02)


def test_tutorial_runs_in_jupyter_kernel():
    notebook = new_notebook(cells=list(map(new_code_cell, [*read_python_blocks("docs/tutorial.md"), TUTORIAL_CHECKS])))
    NotebookClient(notebook, timeout=200, kernel_name="python3").execute()
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 1
    (warning,) = [output.text for output in outputs if output.get("name") == "stderr"]
    assert "ConvergenceWarning" in warning and "stopped = " in warning


def test_neural_network_example():
    assert float(run_python(REPOSITORY / "examples/neural_network.py").stdout.split()[-1]) > 0.97


@pytest.mark.parametrize(
    ("page", "output"), [("api.md", "runs/delays/sweep.csv"), ("checkpoints.md", "runs/long/result.npz")]
)
def test_other_pages(page, output):
    execute_page(page)
    assert Path(output).exists()


@pytest.mark.parametrize("name", ["gridworld", "td", "gym"])
def test_experiment_examples(name):
    result = dcsa.run(REPOSITORY / f"examples/{name}.toml", iterations=500)
    assert result.description["config"]["problem"] == name and result.status == "finished"


def test_script_examples():
    levels = run_python(REPOSITORY / "examples/own_operator.py").stdout.strip("[]\n").split()
    assert list(map(float, levels)) == pytest.approx([3.5] * 3, abs=0.02)
    assert float(run_python(REPOSITORY / "examples/q_learning.py").stdout.split()[-1]) < 1e-3


def test_links_resolve():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page.name, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], link
