import numba
import numpy as np
import pytest

import dcsa_mpi as dcsa
from agents import make_heterogeneous_agent, make_linear_agents
from support import read_metadata, run_command


def solve_heterogeneous(**settings):
    return dcsa.solve(make_heterogeneous_agent, "ring", np.zeros(4), agents=6, **settings)


@pytest.mark.filterwarnings("error::dcsa_mpi.ConvergenceWarning")
@pytest.mark.parametrize(
    "settings",
    [{"step_size": 1e-3}, {"step_size": dcsa.diminishing(1, 20)}, {"step_size": 0.1, "tracking": True}],
)
def test_suitable_given_step_converges(settings):
    assert solve_heterogeneous(**settings).converged is True


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"step_size": 1e-5}, "67% from the solution, because the steps have not yet removed the initial error"),
        ({"step_size": dcsa.constant([1e-3, 1e-3, 1e-3, 1e-6])}, "initial error"),
        ({"step_size": 0.2}, "network bias.*graph or tracking, or lower"),
        ({"step_size": 0.2, "delay": 1}, "network bias.*graph, or lower"),
        ({"step_size": 1e-4, "preconditioner": [-1, 1, 1, 1]}, "preconditioner makes the update unstable"),
        ({"no_communication": True}, "each agent approaches its own solution"),
        ({"iterations": 3}, "too short"),
        ({"step_size": 1e-5, "prox": dcsa.prox.l1(0.1)}, "initial error"),
    ],
)
def test_warning_names_the_cause(settings, cause):
    with pytest.warns(dcsa.ConvergenceWarning, match=cause):
        result = solve_heterogeneous(**settings)
    assert result.converged is False and result.standard_error is None


def test_slow_mode_is_noticed_although_theta_has_stopped_moving():
    matrix = np.diag([1.0, 1e-9])
    with pytest.warns(dcsa.ConvergenceWarning, match="initial error"):
        dcsa.solve(make_linear_agents([matrix] * 2, [matrix.sum(1)] * 2, 0.0), "line", [0, 0], agents=2, step_size=0.1)


@pytest.mark.filterwarnings("error::dcsa_mpi.ConvergenceWarning")
@pytest.mark.parametrize("step_size", [None, 0.01])
def test_solution_at_zero_is_judged_by_the_sampling_error(step_size):
    agent = make_linear_agents([np.eye(2)] * 3, np.zeros((3, 2)), 1.0)
    assert dcsa.solve(agent, "ring", [5, 5], agents=3, step_size=step_size).converged


@numba.njit(cache=True)
def draw_uniform(x, params, rng):
    return rng.random()


@numba.njit(cache=True)
def evaluate_without_zero(x, theta, kind):
    if kind == 0:
        return np.exp(-theta) + 1
    if kind == 1:
        return 1 / np.sqrt(1 + np.abs(theta))
    if kind == 2:  # logistic regression on separable data
        return (1 + x) * (1 - 1 / (1 + np.exp(-(1 + x) * theta)))
    return x - 2 - theta**2


@pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")
@pytest.mark.parametrize("kind", range(4))
def test_operator_without_a_zero_never_converges(kind):
    try:
        result = dcsa.solve(lambda _: dcsa.Agent(evaluate_without_zero, draw_uniform, 0.5, kind), "line", [0], agents=2)
    except dcsa.DivergedError as error:  # theta may grow fast enough to count as divergence
        result = error.result
    assert result.converged is False and result.iterations < 2_000_000


def test_wrong_sign_diverges_instead_of_reaching_the_unstable_zero():
    with pytest.raises(dcsa.DivergedError, match="sign"):
        dcsa.solve(make_linear_agents([[[-1.0]]] * 2, [[1.0]] * 2, 0.1), "line", [0], agents=2)


def test_exit_status_is_4_only_if_the_run_chose_its_length(tmp_path):
    (tmp_path / "constant.py").write_text(
        "import numpy, dcsa_mpi\n"
        "theta0 = [0.0]\n"
        "agent = lambda i: dcsa_mpi.Agent(lambda x, theta, _: numpy.ones(1), lambda x, *_: x, 0)\n"
    )
    flags = ("--problem", "constant.py:agent", "--agents", 1)
    assert "does not respond to theta" in run_command(*flags, "--out", "open", status=4).stderr
    run_command(*flags, "--iterations", 500, "--out", "fixed")
    assert read_metadata("open")["converged"] is False and read_metadata("fixed")["converged"] is False


@pytest.mark.parametrize("schedule", ["diminishing", "constant"])
def test_tuning_does_not_fill_unobservable_coordinates_with_noise(schedule):
    """The last of 150 inputs has a variance near 1e-14, and the solution lies in the unit ball."""
    with pytest.warns(dcsa.ConvergenceWarning, match="initial error"):
        result = dcsa.run(agents=5, dim=150, step_size="auto", schedule=schedule, iterations=5000)
    assert result.history["optimality_error"].max() < 2
