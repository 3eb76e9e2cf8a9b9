"""Experiment files, replicas, baselines and sweeps."""

import csv
import signal
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy import stats

import dcsa_mpi as dcsa
from agents import (
    evaluate_sinusoid_agents,
    get_heterogeneous_params,
    increment_counter,
    make_heterogeneous_agent,
    make_sinusoid_agent,
)
from jobs import THROTTLED_RUN, assert_matches_uninterrupted_run, throttle_run, unthrottle_run, wait_for_checkpoint
from support import get_error_message, read_arrays, read_files, run_command, start_python, wait_for_process

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")
SWEEP = 'agents = 6\ndim = 3\niterations = 500\n[sweep]\ngraph = ["line", "ring"]\nstep-size = [0.5, 500]\n'


def read_table(directory):
    with open(Path(directory, "sweep.csv")) as file:
        return list(csv.DictReader(file))


def test_flags_override_the_file_and_the_stored_config_repeats_the_run():
    Path("study").mkdir()
    Path("study/edges.csv").write_text("a,b\nb,c\nc,d\n")
    Path("study/one.toml").write_text('graph = "edges.csv"\nLink_Loss = 0.2\nseed = 1\niterations = 300\n')
    first = dcsa.run("study/one.toml", seed=4, out="first")
    assert first.description["config"]["seed"] == 4 and first.description["agents"] == list("abcd")
    assert (dcsa.run("first/repeat.toml").theta == first.theta).all()


def test_an_unknown_key_gets_a_suggestion():
    Path("one.toml").write_text("iteratons = 5\n")
    assert "did you mean 'iterations'" in get_error_message("one.toml")


@pytest.mark.parametrize("text", ["", "# iterations = 5\n"])
def test_empty_experiment_file_is_refused(text):
    Path("one.toml").write_text(text)
    with pytest.raises(dcsa.InputError, match="is empty"):
        dcsa.run("one.toml")


def test_keyword_overrides_a_swept_list():
    Path("study.toml").write_text(SWEEP)
    rows = dcsa.sweep("study.toml", graph="star", step_size=0.5)
    assert [(row["graph"], row["step_size"]) for row in rows] == [("star", 0.5)]


def test_sweep_takes_an_agent_function_and_metrics():
    def sweep(graph, iterations):
        lists = {"step_size": [0.1, dcsa.diminishing(0.2)]}
        return dcsa.sweep(
            make_sinusoid_agent,
            graph,
            np.zeros(4),
            sweep=lists,
            metrics={"first": lambda theta: theta[0]},
            iterations=iterations,
            out="study",
        )

    with pytest.warns(dcsa.ConvergenceWarning, match="2 of 2 runs"):
        sweep(nx.path_graph(3), 5)
    for row, step_size in zip(sweep(nx.path_graph(3), 9), [0.1, dcsa.diminishing(0.2)], strict=True):
        expected = dcsa.solve(make_sinusoid_agent, nx.path_graph(3), np.zeros(4), step_size=step_size, iterations=9)
        assert (row["first"], row["converged"]) == (pytest.approx(expected.theta_mean[0]), False)
    with pytest.raises(dcsa.InputError, match=r"graph of .* has changed"):
        sweep(nx.cycle_graph(3), 9)


def test_replicas_give_means_and_bands():
    result = dcsa.run(agents=4, dim=3, iterations=500, replicas=7)
    errors = np.sum((result.arrays["replica_theta_mean"] - result.theta_star) ** 2, axis=1)
    logged = [result.history[f"optimality_error{edge}"][-1] for edge in ("", "_low", "_high")]
    assert logged == pytest.approx([errors.mean(), *stats.t.interval(0.95, 6, errors.mean(), stats.sem(errors))])
    assert len(set(errors)) == 7 and (result.theta == dcsa.run(agents=4, dim=3, iterations=500).theta).all()


def test_the_centralized_baseline_steps_along_the_mean():
    theta = np.zeros(4)
    for k in range(20):
        theta = theta + 0.1 * evaluate_sinusoid_agents(k, [theta] * 5).mean(axis=0)
    result = dcsa.solve(
        make_sinusoid_agent, "line", np.zeros(4), agents=5, step_size=0.1, iterations=20, centralized=True
    )
    np.testing.assert_allclose(result.theta, [theta] * 5)


def test_without_communication_each_finds_its_local_solution():
    result = dcsa.solve(
        make_heterogeneous_agent, "line", np.zeros(4), agents=4, iterations=20_000, no_communication=True
    )
    np.testing.assert_allclose(result.theta, [get_heterogeneous_params(i)[1:] for i in range(4)], atol=0.02)
    assert result.history["messages"][-1] == 0


def test_sweep_skips_ended_runs_and_uses_common_random_numbers():
    Path("study.toml").write_text(SWEEP)
    run_command("sweep", "study.toml")
    rows, ring = read_table("runs/study"), "runs/study/graph=ring,step-size=0.5"
    assert [(row["graph"], row["status"]) for row in rows] == [
        (g, s) for g in ("line", "ring") for s in ("finished", "diverged")
    ]
    single_run = dcsa.run(agents=6, dim=3, iterations=500, graph="ring", step_size=0.5)
    assert (read_arrays(ring)["theta"] == single_run.theta).all()
    assert float(rows[2]["optimality_error"]) == single_run.history["optimality_error"][-1]
    assert Path("runs/study/comparison.png").exists() and Path("runs/study/report.html").exists()

    before = read_files(ring)
    Path("study.toml").write_text(SWEEP.replace('"ring"', '"ring", "star"'))
    assert "4 had ended before" in run_command("sweep", "study.toml", "--ranks", 2).stdout
    assert read_files(ring) == before and len(read_table("runs/study")) == 6
    assert "holds another run" in get_error_message("sweep", "study.toml", "--seed", 9) and read_files(ring) == before


def test_a_refused_run_does_not_stop_the_others():
    rows = dcsa.sweep(sweep={"delay": [1, 0]}, tracking=True, agents=3, iterations=9, out="study", jobs=1)
    assert [row["status"] for row in rows] == ["refused", "finished"] and "delay" in rows[0]["error"]


def test_a_sweep_does_not_mix_two_versions_of_a_file():
    def sweep(edges, seeds):
        Path("graph.txt").write_text(edges)
        return dcsa.sweep(sweep={"seed": seeds}, graph="graph.txt", iterations=5, out="study", jobs=1)

    sweep("0 1\n1 2\n", [0])
    with pytest.raises(ValueError, match=r"graph\.txt has changed"):
        sweep("0 2\n1 2\n", [0, 1])
    assert [row["status"] for row in sweep("0 1\n1 2\n", [0, 1])] == ["finished"] * 2


def test_a_bad_value_stops_a_sweep_before_it_starts():
    with pytest.raises(ValueError, match="link-loss=2: link_loss must be"):
        dcsa.sweep(sweep={"link_loss": [0, 2]}, out="study")
    assert not Path("study").exists()


def test_interrupted_sweep_resumes():
    lines = [f"{key} = {value!r}" for key, value in THROTTLED_RUN.items()]
    Path("study.toml").write_text("\n".join([*lines, "[sweep]", "seed = [0, 1, 2]"]))
    throttle_run()
    job = start_python("-m", "dcsa_mpi", "sweep", "study.toml", "--jobs", 2)
    for seed in (0, 1):
        wait_for_checkpoint(f"runs/study/seed={seed}", job)
    job.send_signal(signal.SIGTERM)
    wait_for_process(job, 75)
    assert [row["status"] for row in read_table("runs/study")] == ["interrupted", "interrupted", "pending"]
    unthrottle_run()
    dcsa.sweep("study.toml", jobs=1)
    assert_matches_uninterrupted_run("runs/study/seed=1", THROTTLED_RUN | {"seed": 1})


@pytest.mark.parametrize(
    ("operator", "transition", "fault"),
    [
        (lambda x, theta, p: x[:1] - theta[:1], None, r"shape"),
        (None, lambda x, p, rng: np.random.normal(size=2), "draw from `rng`"),
        (lambda x, theta, p: np.random.normal(size=2) - theta, None, "other values for the same x"),
        (lambda x, theta, p: np.subtract(x, theta + 1, out=x), None, "changes x"),
        (None, lambda x, p, rng: np.add(p, 1, out=p) * 0, "change params"),
        (None, lambda x, p, rng: 2 * x + 1, "not finite"),
        (None, increment_counter, "does not settle"),
        (None, lambda x, p, rng: None, "returned None"),
        (lambda x, theta, p: theta - x, None, "check its sign"),
        (lambda x, theta, p: x, None, "did not depend on theta"),
        (lambda x, theta, p: p[5], None, "iteration 0: IndexError"),
        (None, None, None),
    ],
)
def test_check_agent(operator, transition, fault, capsys):
    sound = (lambda x, theta, p: x - theta, lambda x, p, rng: 0.5 * x + rng.normal(size=2))
    check = dcsa.check_agent(dcsa.Agent(operator or sound[0], transition or sound[1], np.zeros(2), np.zeros(2)), [0, 0])
    assert bool(check) == (fault is None) and (fault or "no fault found") in capsys.readouterr().out


@pytest.mark.parametrize(("experiment", "message"), [(print, "dcsa.solve"), ("td", "set problem to td")])
def test_run_explains_an_experiment_that_is_not_a_file(experiment, message):
    with pytest.raises(dcsa.InputError, match=message):
        dcsa.run(experiment)


def test_sweep_on_ranks_gives_the_rows_of_one_process():
    settings = {"sweep": {"seed": [1, 2]}, "agents": 3, "dim": 2, "iterations": 5000}
    rows, expected = dcsa.sweep(ranks=2, out="ranks", **settings), dcsa.sweep(jobs=1, out="serial", **settings)
    assert [row["optimality_error"] for row in rows] == [row["optimality_error"] for row in expected]


@pytest.mark.parametrize(("convert", "name"), [(nx.Graph, "Graph"), (nx.to_numpy_array, "ndarray")])
def test_sweep_labels_graphs_of_equal_size_by_position(convert, name):
    graphs = [convert(nx.path_graph(4)), convert(nx.star_graph(3)), "ring"]
    rows = dcsa.sweep(sweep={"graph": graphs}, agents=4, dim=2, iterations=5000, out="graphs", jobs=1)
    assert [row["graph"] for row in rows] == [f"{name}0", f"{name}1", "ring"]
