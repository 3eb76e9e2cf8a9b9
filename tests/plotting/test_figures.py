from html.parser import HTMLParser
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import dcsa_mpi as dcsa
from dcsa_mpi.plotting import worker
from dcsa_mpi.plotting.curves import plot_error_curves
from dcsa_mpi.plotting.page import save_report
from dcsa_mpi.storage.record import Record
from jobs import THROTTLED_RUN, format_flags, throttle_run, unthrottle_run, wait_for_checkpoint
from support import get_error_message, run_command, start_python, wait_for_process

SPECIAL_LABELS = ["<script>alert(1)</script>", "=1+1", r"$\nonsense$"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_plot_command_writes_every_format_and_escapes_labels():
    for name in ("a", "b"):
        dcsa.run(graph=nx.path_graph(SPECIAL_LABELS), dim=2, iterations=100, replicas=2, out=name)
    run_command("plot", "a", "b", "--labels", *SPECIAL_LABELS[::2], "--against", "bytes", "--out", "figures")
    signatures = [Path(f"figures/comparison-bytes.{kind}").read_bytes()[:5] for kind in ("png", "pdf", "svg")]
    assert signatures == [b"\x89PNG\r", b"%PDF-", b"<?xml"]
    page = Page("figures/report.html")
    assert "script" not in page.tags and SPECIAL_LABELS[0] in page.text
    assert len(page.sources) == 3 and all(source.startswith("data:image/png") for source in page.sources)
    assert "<script" not in Path("figures/comparison-bytes.svg").read_text()


def test_csv_output_escapes_formula_in_column_name():
    Path("data.csv").write_text("y,=cmd()\n1,2\n2,1\n4,4\n")
    dcsa.run(problem="regression", data="data.csv", target="y", out="run")
    assert Path("run/coefficients.csv").read_text().splitlines()[2].startswith("'=cmd(),")


def test_plot_command_reads_running_job():
    throttle_run()
    job = start_python("-m", "dcsa_mpi", *format_flags(THROTTLED_RUN), "--out", "run")
    wait_for_checkpoint("run", job)
    run_command("plot", "run", "--format", "png")
    unthrottle_run()
    wait_for_process(job)
    assert "still running" in Page("run/report.html").text


@pytest.mark.parametrize(("against", "column"), [("iterations", "iteration"), ("bytes", "bytes")])
def test_result_plots_its_history(against, column):
    result = dcsa.run(agents=3, dim=2, iterations=1000)
    x, y = result.plot(against=against).axes[0].lines[0].get_data()
    np.testing.assert_array_equal([x, y], [result.history[column][1:], result.history["optimality_error"][1:]])


def test_directory_without_run_is_rejected():
    assert "holds no run" in get_error_message("plot", ".")


@pytest.fixture
def record():
    """A stored run, whose history the tests edit."""
    dcsa.run(agents=3, dim=2, iterations=1000, step_size=1.0, step_offset=20, out="run")
    return Record.read_directory(Path("run"))


def get_titles(figure):
    return [axes.get_title() for axes in figure.axes]


def test_default_panels_show_metrics_and_the_residual_without_theta_star(record):
    record.history |= dict.fromkeys(["residual", "price_low"], np.ones(len(record.seconds)))
    assert get_titles(plot_error_curves([record])) == ["optimality error R", "consensus error S", "price low"]
    record.history["optimality_error"][:] = np.nan
    assert get_titles(plot_error_curves([record])) == ["residual", "consensus error S", "price low"]


def test_y_selects_columns_and_labels_name_runs(record):
    figure = plot_error_curves([record, record], y="messages", labels=["_first", "second"])
    assert get_titles(figure) == ["messages"]
    assert [text.get_text().strip() for text in figure.legends[0].texts] == ["_first", "second"]
    with pytest.raises(dcsa.InputError, match="consensus_error"):
        plot_error_curves([record], y="consensus_eror")
    with pytest.raises(dcsa.InputError, match="labels has 2 entries for 1 runs"):
        plot_error_curves([record], labels=["a", "b"])


@pytest.mark.parametrize(
    ("value", "note"), [(0.0, "exactly 0"), (np.inf, "off scale"), (np.nan, "not finite"), (1e90, "off scale")]
)
def test_values_outside_the_log_axis_are_marked(record, value, note):
    record.history["optimality_error"][5:8] = value
    axes = plot_error_curves([record]).axes[0]
    np.testing.assert_array_equal(axes.lines[1].get_xdata(), record.history["iteration"][5:8])
    assert note in axes.texts[-1].get_text()
    assert axes.get_yscale() == "log" and axes.get_ylim()[1] < 1e3


def test_reference_slope_needs_a_power_law(record):
    assert len(plot_error_curves([record]).axes[0].lines) == 2
    record.description["step_size"] = {"formula": "tuned"}
    assert len(plot_error_curves([record]).axes[0].lines) == 1


def test_report_shows_the_verdict_and_its_cause(record):
    record.description |= {"converged": False, "convergence_message": "the <b>network bias</b> dominates"}
    assert "did not converge. the <b>network bias</b> dominates" in Page(save_report([record], Path())).text
    record.description |= {"converged": True, "convergence_message": None}
    text = Page(save_report([record], Path())).text
    assert "converged" in text and "not converge" not in text


@pytest.mark.parametrize("is_worker_killed", [False, True])
def test_worker_writes_the_same_figure_as_the_main_process(record, monkeypatch, is_worker_killed):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    worker.start_figure_worker()
    (process,) = worker._idle_workers
    if is_worker_killed:
        process.kill()
    worker.save_default_figures(record, Path())
    assert (process.returncode != 0) == is_worker_killed
    assert Path("convergence.png").read_bytes() == plot_error_curves([record])._repr_png_()


def test_legend_of_a_large_sweep_is_bounded(record):
    texts = plot_error_curves([record] * 40, y="messages", labels=list(map(str, range(40)))).legends[0].texts
    assert [text.get_text() for text in texts[26:]] == ["26", "27, and 12 more runs"]
