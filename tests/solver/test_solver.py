"""Stepping, watching and stopping a run."""

import gc
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dcsa_mpi as dcsa
from agents import increment_counter, make_heterogeneous_agent
from figure_fixture import skip_figures  # noqa: F401
from support import read_arrays, read_metadata, read_metrics, run_python

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")
SETTINGS = {"graph": "ring", "theta0": np.zeros(4), "agents": 4, "step_size": dcsa.diminishing(1, 20)}


def make_halving_agent(_):
    """With the step size 1/2, theta^k = 1 - 2^-k."""
    return dcsa.Agent(lambda x, theta, _: 1 - theta, increment_counter, 0)


def solve_halving(agent=make_halving_agent, **settings):
    return dcsa.solve(
        agent, "line", [0.0], **{"agents": 2, "step_size": 0.5, "iterations": 8, "log_every": 2} | settings
    )


def assert_equal_results(result, expected):
    for name in ("theta", "theta_averaged", "trajectory"):
        np.testing.assert_array_equal(result.arrays[name], expected.arrays[name], err_msg=name)
    for name, values in expected.history.items():
        np.testing.assert_allclose(result.history[name], values, rtol=1e-11, err_msg=name)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(0, 90), st.booleans()), max_size=5))
def test_advance_equals_an_uninterrupted_run(steps):
    solver = dcsa.Solver(make_heterogeneous_agent, **SETTINGS, record_theta=True)
    for count, requests_result in steps:
        solver.advance(count)
        if requests_result:
            assert (solver.result().theta_mean == solver.theta_mean).all()
    total = sum(count for count, _ in steps)
    assert solver.iteration == total
    assert_equal_results(
        solver.result(), dcsa.solve(make_heterogeneous_agent, **SETTINGS, record_theta=True, iterations=total)
    )


def test_advance_equals_an_uninterrupted_tuned_run():
    tuned = SETTINGS | {"step_size": None}
    solver = dcsa.Solver(make_heterogeneous_agent, **tuned)
    for _ in range(6):
        solver.advance(333)
        solver.result()
    assert (solver.result().theta == dcsa.solve(make_heterogeneous_agent, **tuned, iterations=1998).theta).all()


def test_result_releases_the_directory_and_detects_another_writer():
    with dcsa.Solver(make_heterogeneous_agent, **SETTINGS, out="run", record_theta=True) as solver:
        for _ in range(2):
            solver.advance(37)
            solver.result()
        resumed = dcsa.resume("run", make_heterogeneous_agent, iterations=100)
        with pytest.raises(dcsa.InputError, match="another job has changed"):
            solver.advance(1)
    assert_equal_results(resumed, dcsa.solve(make_heterogeneous_agent, **SETTINGS, record_theta=True, iterations=100))
    assert read_metadata("run")["status"] == "finished"


def test_closing_saves_the_run_and_deleting_marks_it_interrupted():
    with dcsa.Solver(make_heterogeneous_agent, **SETTINGS, out="closed") as solver:
        solver.advance(7)
    assert dcsa.Result.load("closed").iterations == 7
    with pytest.raises(dcsa.InputError, match="closed"):
        solver.advance(1)
    dcsa.Solver(make_heterogeneous_agent, **SETTINGS, out="deleted").advance(7)
    gc.collect()
    assert read_metadata("deleted")["status"] == "interrupted"


def test_slow_metric_does_not_prevent_the_checkpoint(monkeypatch):
    monkeypatch.setattr("dcsa_mpi.parallel.watchdog._GRACE_SECONDS", 0.0)
    result = solve_halving(metrics={"slow": lambda _: time.sleep(0.3) or 0}, time_limit=1e-6, out="run")
    assert result.exit_status == 75 and dcsa.resume("run", make_halving_agent).theta_mean == [1 - 0.5**8]


def test_ctrl_c_leaves_the_solver_usable():
    def transition(k, index, rng):
        if (k, index) == (3, 0):
            os.kill(os.getpid(), signal.SIGINT)
        return k + 1

    solver = dcsa.Solver(
        lambda i: dcsa.Agent(lambda k, theta, _: 1 - theta, transition, 0, i), "line", [0.0], agents=2, step_size=0.5
    )
    with pytest.raises(KeyboardInterrupt):
        solver.advance(10**9)
    solver.advance(20 - solver.iteration)
    assert solver.theta_mean == [1 - 0.5**20]


def test_metrics_reach_the_history_and_survive_a_resume_without_them():
    result = solve_halving(metrics={"=gap, total": lambda theta: 1 - theta[0]}, out="run")
    expected = [0.5**k for k in (0, 2, 4, 6, 8)]
    assert result.history["=gap, total"].tolist() == read_metrics("run")["'=gap, total"].tolist() == expected
    resumed = dcsa.resume("run", make_halving_agent, iterations=10, metrics={"one": lambda theta: 1})
    np.testing.assert_array_equal(resumed.history["=gap, total"], [*expected, np.nan])
    np.testing.assert_array_equal(resumed.history["one"], [np.nan] * 5 + [1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrics": {"bytes": len}}, "built-in column"),
        ({"metrics": [len]}, "must be a dict"),
        ({"callback": 3}, "must be a function"),
        ({"preconditioner": [1, 2]}, r"preconditioner must have shape \(1,\)"),
        ({"record_theta": True, "iterations": 10**9}, "limit is 2 GB"),
        ({"theta_star": lambda k: [0, 0]}, r"theta_star\(0\) has shape"),
        ({"iterations": -1}, "^iterations must be"),
    ],
)
def test_invalid_keyword_is_named(settings, message):
    with pytest.raises(dcsa.InputError, match=message):
        solve_halving(**settings)


@pytest.mark.parametrize("stop", [0, 6])
def test_callback_ends_the_run_at_its_log_point(stop):
    calls = []

    def callback(info):
        calls.append((info.iteration, info.theta_mean[0]))
        return np.int64(info.iteration) == stop

    result = solve_halving(callback=callback, iterations=1000)
    assert calls == [(k, 1 - 0.5**k) for k in range(0, stop + 1, 2)]
    assert (result.status, result.iterations, result.theta_mean[0], result.exit_status) == ("finished", *calls[-1], 0)


def test_only_true_from_the_callback_ends_the_run():
    assert solve_halving(callback=lambda info: ["a line that a plotting call returns"]).iterations == 8


def test_trajectory_and_drifting_solution():
    result = solve_halving(record_theta=True, theta_star=lambda k: [k])
    iterations = result.history["iteration"]
    assert result.trajectory.shape == (5, 2, 1) and (result.trajectory[:, 1, 0] == 1 - 0.5**iterations).all()
    assert result.history["optimality_error"] == pytest.approx((1 - 0.5**iterations - iterations) ** 2)
    assert result.theta_star == [8] and result.converged is None


def test_error_carries_the_result_so_far():
    def agent(_):
        return dcsa.Agent(lambda k, theta, _: (1 - theta) * (1 / (k - 5) != 0), increment_counter, 0)

    with pytest.raises(dcsa.AgentError, match="agent 0, iteration 5") as caught:
        solve_halving(agent, out="run")
    result = caught.value.result
    assert (result.status, result.iterations, result.theta_mean[0]) == ("failed", 5, 1 - 0.5**5)
    assert read_arrays("run")["theta_mean"] == result.theta_mean
    assert "ZeroDivisionError" in read_metadata("run")["error"]

    with pytest.raises(dcsa.AgentError, match="metric 'log', iteration 0") as caught:
        solve_halving(metrics={"log": lambda theta: 1 / int(theta[0])})
    assert caught.value.result.status == "failed"


def test_metric_that_returns_a_vector_is_named():
    with pytest.raises(dcsa.InputError, match=r"metric 'both', iteration 0: it must return one number.*\(2,\)"):
        solve_halving(metrics={"both": lambda theta: theta.repeat(2)})


@pytest.mark.parametrize("theta0", [np.zeros(1), {"w": np.zeros(1)}])
def test_metric_with_other_parameters_is_named(theta0):
    agent = dcsa.Agent(lambda x, theta, params: theta, data=[0.0])
    with pytest.raises(dcsa.InputError, match=r"metric 'gap' must take \(theta_mean\)"):
        dcsa.solve(lambda i: agent, "ring", theta0, agents=3, step_size=0.1, metrics={"gap": lambda a, b: 0})


def test_missing_initial_state_is_named():
    with pytest.raises(dcsa.AgentError, match=r"agent 0, iteration 0: TypeError: .*x is None, the default of x0"):
        agent = dcsa.Agent(lambda x, theta, params: x - theta, lambda x, params, rng: rng.normal())
        dcsa.solve(lambda i: agent, "ring", np.zeros(1), agents=3, step_size=0.1)


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        (lambda i: time.sleep(60), {"stall_timeout": 0.2}, r"stalled: agent\(0\)"),
        (lambda i: time.sleep(60), {"time_limit": 0.1}, "stopped by time_limit during set-up"),
        (lambda i: dcsa.Agent(lambda *_: time.sleep(60), increment_counter, 0), {"stall_timeout": 0.2}, "stalled"),
    ],
)
def test_timeouts_interrupt_blocking_calls(agent, settings, message):
    with pytest.raises(Exception, match=message) as caught:
        solve_halving(agent, **settings)
    assert caught.value.exit_code == 1


def test_watching_on_two_ranks():
    Path("script.py").write_text(
        """
import dcsa_mpi as dcsa, numpy as np
def make_agent(failure):
    return lambda i: dcsa.Agent(lambda k, theta, _: (i - theta) * (1 / (k + i - failure) != 0), lambda k, *_: k + 1, 0)
settings = {"graph": "line", "theta0": [0.0], "agents": 3, "step_size": 0.1, "record_theta": True}
def watch():
    solver = dcsa.Solver(make_agent(-1), **settings, callback=lambda info: info.iteration == 20)
    solver.advance(7)
    mean = solver.theta_mean
    solver.advance(100)
    try:
        dcsa.solve(make_agent(30), **settings, iterations=100)
    except dcsa.AgentError as error:
        return mean, solver.result(), error.result
from dcsa_mpi.launcher.remote_call import call_on_ranks
(mean, result, partial), (expected_mean, expected, _) = call_on_ranks(watch, 2), watch()
assert mean == expected_mean and result.iterations == 20 and (result.trajectory == expected.trajectory).all()
assert 0 < partial.iterations <= 28
reference = dcsa.solve(make_agent(-1), **settings, iterations=partial.iterations, ranks=3)
assert (partial.theta == reference.theta).all() and reference.description["ranks"] == 3
"""
    )
    run_python("script.py")
