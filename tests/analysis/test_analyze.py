"""The analysis against closed forms, and its predictions against means over replicas."""

import json
import math

import networkx as nx
import numba
import numpy as np
import pytest
from scipy.linalg import block_diag

import dcsa_mpi as dcsa
from agents import build_lazy_metropolis
from dcsa_mpi.analysis import agent_models
from support import run_command

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")
TRANSITION = np.array([[0.9, 0.1], [0.5, 0.5]])


@numba.njit(cache=True)
def sample_next_state(x, matrix, rng):
    return int(rng.random() < matrix[x, 1])


@numba.njit(cache=True)
def compute_difference(x, theta, matrix):
    return x - theta


def build_agents(matrix, declared=True, operator=compute_difference):
    return lambda _: dcsa.Agent(operator, sample_next_state, 0, np.array(matrix, float), matrix if declared else None)


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(agent_models, "_PYTHON_BUDGETS", (2000, 2000))
    monkeypatch.setattr(agent_models, "_COUNTED_STEP_BUDGET", 0)


def test_two_state_chain_matches_closed_form():
    report = dcsa.analyze(build_agents(TRANSITION), "ring", [0.0], agents=4, step_size=0.01)
    chain, operator, theorem = report["chains"][0], report["operator"], report["theorem"]
    assert chain["stationary_law"] == pytest.approx([5 / 6, 1 / 6]) and chain["rho"] == pytest.approx(0.4)
    assert chain["mixing_time"] == math.ceil(math.log(0.01 / (5 / 6)) / math.log(0.4))
    assert operator["theta_star"] == {"value": pytest.approx([1 / 6]), "source": "exact"}
    assert [operator[name]["value"] for name in ("alpha", "L", "B")] == pytest.approx([4, 1, 1])
    assert report["network"]["sigma_2"]["value"] == pytest.approx(0.5)
    assert {each["verdict"] for each in report["assumptions"].values()} == {"holds"}
    assert not theorem["admits_this_step"] and theorem["bound_over_prediction"] > 1e6
    correlation = 0.99 * 0.4  # an AR(1) filter of a signal with geometric correlation
    assert report["prediction"]["floor"] == pytest.approx(
        5 / 36 / 4 * 0.01 / 1.99 * (1 + correlation) / (1 - correlation), rel=1e-4
    )
    for factor, admitted in ((1.0, True), (1.2, False)):
        step = factor * theorem["largest_constant_step"]
        assert (
            dcsa.analyze(build_agents(TRANSITION), "ring", [0.0], agents=4, step_size=step)["theorem"][
                "admits_this_step"
            ]
            == admitted
        )


def test_chain_without_matrix_is_estimated():
    report = dcsa.analyze(build_agents(TRANSITION, declared=False), "line", [0.0], agents=2, step_size=0.01)
    assert report["operator"]["theta_star"] == {"value": pytest.approx([1 / 6], abs=0.01), "source": "estimated"}
    assert report["chains"][0]["stationary_law"] == pytest.approx([5 / 6, 1 / 6], abs=0.02)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.usefixtures("small_budget")
def test_periodic_chain_has_no_mixing_time(declared):
    report = dcsa.analyze(build_agents([[0, 1], [1, 0]], declared), "line", [0.0], agents=2, step_size=0.01)
    assert (report["chains"][0]["period"], report["chains"][0]["mixing_time"]) == (2, None)
    assert report["assumptions"]["1"]["verdict"] == "fails" and not report["theorem"]["available"]
    assert "periodic" in str(report)


@pytest.mark.parametrize("operator", [lambda x, theta, _: theta - x, lambda x, theta, _: x - np.sin(theta)])
def test_non_monotone_operator_violates_assumption_3(operator):
    report = dcsa.analyze(build_agents(TRANSITION, operator=operator), "line", [0.0], agents=2, step_size=0.01)
    assert report["assumptions"]["3"]["verdict"] == "fails" and not report["theorem"]["available"]


def test_command_on_system_identification():
    report = json.loads(run_command("analyze", "--json", "--schedule", "constant", "--step-size", 5e-3).stdout)
    assert report["prediction"]["floor"] == pytest.approx(20 * 5e-3 / 50, rel=0.01)
    assert report["operator"]["L"]["value"] is None and report["assumptions"]["2"]["verdict"] == "fails"


def test_changing_graph_has_mixing_rate_of_product():
    assert dcsa.analyze(agents=8, dim=2, graph="one-peer-exponential")["network"]["sigma_2"]["value"] < 1e-6


@pytest.mark.parametrize(
    "settings",
    [
        {"agents": 10, "dim": 6, "schedule": "constant", "step_size": 0.004, "iterations": 6000, "replicas": 80},
        {"agents": 10, "dim": 6, "iterations": 20_000, "replicas": 80},
        {"problem": "td", "agents": 4, "schedule": "constant", "step_size": 0.1, "iterations": 15_000, "replicas": 200},
        {"problem": "td", "agents": 4, "iterations": 15_000, "replicas": 150},
        {
            "problem": "td",
            "agents": 4,
            "trace_decay": 0.5,
            "states": 8,
            "dim": 3,
            "iterations": 30_000,
            "replicas": 200,
        },
    ],
)
def test_prediction_matches_mean_over_replicas(settings):
    predicted = dcsa.analyze(**settings)["prediction"]["optimality_error"]
    assert dcsa.run(**settings).history["optimality_error"][-1] == pytest.approx(predicted, rel=0.25)


@pytest.mark.parametrize("declared", [True, False])
def test_prediction_accounts_for_slow_mixing(declared):
    settings = {
        "agent": build_agents([[0.98, 0.02], [0.02, 0.98]], declared),
        "theta0": [0.5],
        "agents": 2,
        "step_size": 0.005,
    }
    prediction = dcsa.analyze(**settings)["prediction"]
    measured = dcsa.solve(**settings, iterations=1500, replicas=500, theta_star=[0.5]).history["optimality_error"][-1]
    assert measured == pytest.approx(prediction["floor"], rel=0.25) and measured > 20 * prediction["floor_if_iid"]


def test_td_reports_state_distribution():
    np.savetxt("chain.csv", [[0.9, 0.1], [0.5, 0.5]])
    chain = dcsa.analyze(problem="td", chain="chain.csv", agents=2)["chains"][0]
    assert chain["stationary_law"] == pytest.approx([5 / 6, 1 / 6])


@pytest.mark.usefixtures("small_budget")
def test_newton_handles_flat_and_discontinuous_operators():
    def analyze_operator(operator):
        agent = dcsa.Agent(operator, lambda x, _, rng: rng.normal(8.0), 8.0)
        return dcsa.analyze(lambda _: agent, "ring", [0.0], agents=2, step_size=0.01)

    assert analyze_operator(lambda x, theta, _: x - theta**3)["operator"]["theta_star"]["value"] == pytest.approx(
        [2], abs=0.01
    )
    assert analyze_operator(lambda x, theta, _: np.sign(x - theta))["assumptions"]["3"]["verdict"] == "cannot be told"


def test_theorem_constants_with_distinct_b_l_and_alpha():
    """F(0, theta) = -2 theta and F(1, theta) = 7 - 3 theta, i.i.d.: L = 3, B = 7, alpha/N = 2.5, theta* = 1.4."""
    agents = build_agents([[0.5, 0.5], [0.5, 0.5]], operator=lambda x, theta, _: 7 * x - (2 + x) * theta)
    report = dcsa.analyze(agents, "ring", [2.0], agents=4, step_size=0.01, iterations=1000)
    assert [report["operator"][name]["value"] for name in ("L", "B", "alpha_per_agent")] == pytest.approx([3, 7, 2.5])
    c_1, gap = (2940 + 22.5 + 1890 + 294) * (1.96 + 1), 1 - 0.5**2
    expected = {
        "tau": 1,
        "c_tau": 1 / 3,
        "c_1": c_1,
        "c_2": 73.5 + 5 / 6 + 28.8 + 30,
        "c_eps_1": (315 + 6468 + 4032) / 2.5,
        "c_eps_2": 37632 * 3 / 2.5,
        "largest_constant_step": gap / (4 * 37632 * 3 / 2.5),
        "bound": (1 - 0.025 / 8) ** 999 * (28 + c_1) / gap + 208 * 4 / math.log(4) * c_1 / gap / 250 * math.log(100),
    }
    assert {name: report["theorem"][name] for name in expected} == pytest.approx(expected, rel=1e-6)


def test_theta0_applies_to_built_in_problem():
    settings = {"agents": 4, "dim": 1, "schedule": "constant", "step_size": 1e-4, "iterations": 1000}
    report = dcsa.analyze(theta0=[50.0], **settings)
    initial_error = 50 - report["operator"]["theta_star"]["value"][0]
    assert report["prediction"]["optimality_error"] == pytest.approx(initial_error**2 * (1 - 2e-4) ** 2000, rel=1e-3)


def test_delay_has_prediction_only_for_small_steps():
    settings = {"agents": 8, "dim": 5, "schedule": "constant", "delay": 20, "iterations": 10_000}
    assert "delay" in dcsa.analyze(**settings)["prediction"]["reason"]
    settings |= {"delay": 3, "step_size": 0.003, "iterations": 6000}
    predicted = dcsa.analyze(**settings)["prediction"]["optimality_error"]
    assert dcsa.run(**settings, replicas=80).history["optimality_error"][-1] == pytest.approx(predicted, rel=0.25)


def test_passes_over_a_data_set_have_no_prediction():
    np.savetxt("a.csv", np.random.default_rng(0).normal(size=(300, 2)), delimiter=",", header="y,x", comments="")
    assert "fixed sequence" in dcsa.analyze(problem="regression", data="a.csv", target="y")["prediction"]["reason"]


def test_tuned_run_has_prediction_but_no_bound():
    report = dcsa.analyze(build_agents(TRANSITION), "ring", [0.0], agents=4)
    assert report["tuned"] and "tuned" in report["step_size"] and report["theorem"]["bound"] is None
    optimum = 5 / 36 * 1.4 / 0.6 / 4
    assert report["prediction"]["best_one_over_k"] == pytest.approx(optimum)
    assert optimum < report["prediction"]["one_over_k"] < 2 * optimum


def test_preconditioner_and_per_coordinate_step_scale_each_coordinate():
    """With F = x - theta and variance 1/4, each coordinate has the floor eps / (2 - eps) / 4."""
    agents = build_agents(np.full((2, 2), 0.5))
    for settings in (
        {"step_size": dcsa.constant(0.01), "preconditioner": [1.0, 4.0]},
        {"step_size": dcsa.constant([0.01, 0.04])},
    ):
        report = dcsa.analyze(agents, "line", [0.0, 0.0], agents=1, **settings)
        assert report["prediction"]["floor"] == pytest.approx((0.01 / 1.99 + 0.04 / 1.96) / 4)


@pytest.mark.parametrize("setting", [{"algorithm": "extra"}, {"momentum": 0.5}, {"prox": "l1:0.1"}])
def test_other_update_rules_are_not_covered(setting):
    report = dcsa.analyze(build_agents(TRANSITION), "ring", [0.0], agents=4, step_size=0.01, **setting)
    for section in ("theorem", "prediction"):
        assert not report[section]["available"] and f"not cover {next(iter(setting))}" in report[section]["reason"]


def test_transition_that_depends_on_theta_is_checked_but_not_analysed():
    agent = dcsa.Agent(lambda x, theta, _: x - theta, lambda x, _, rng, theta: theta[0] / 2 + rng.normal(), 0.0)
    assert dcsa.check_agent(agent, [0.0], quiet=True)
    assert "depends on theta" in dcsa.analyze(lambda _: agent, "line", [0.0], agents=2)["skipped"]


@pytest.mark.parametrize("graph", [nx.path_graph(40), nx.random_regular_graph(4, 40, seed=0)], ids=["line", "expander"])
def test_bias_is_the_offset_of_the_noiseless_fixed_point(graph):
    rng, step_size = np.random.default_rng(0), 0.05
    slopes, offsets = np.eye(3) + rng.normal(0, 0.4, (40, 3, 3)), rng.normal(size=(40, 3))

    def make_agent(i):
        return dcsa.Agent(lambda x, theta, _: offsets[i] - slopes[i] @ theta, lambda x, _, rng: 0, 0, matrix=[[1.0]])

    system = np.kron(np.eye(40) - build_lazy_metropolis(graph), np.eye(3)) + step_size * block_diag(*slopes)
    fixed_point = np.linalg.solve(system, step_size * offsets.ravel()).reshape(40, 3).mean(axis=0)
    bias = fixed_point - np.linalg.solve(slopes.sum(axis=0), offsets.sum(axis=0))
    report = dcsa.analyze(make_agent, graph, np.zeros(3), step_size=dcsa.constant(step_size))
    assert report["prediction"]["squared_bias"] == pytest.approx(bias @ bias, rel=1e-5)


def test_td_operator_constants_match_their_closed_forms():
    features, rewards, gamma = np.array([[1.0, 2.0], [0.5, -1.0]]), np.array([[3.0, -20.0]]), 0.8
    operator = dcsa.analyze(dcsa.rl.TdLearning(TRANSITION, rewards, features, gamma=gamma))["operator"]
    slopes = [np.outer(current, current - gamma * successor) for current in features for successor in features]
    mean_slope = np.tensordot((np.array([[5 / 6], [1 / 6]]) * TRANSITION).ravel(), slopes, 1)
    assert operator["L"]["value"] == pytest.approx(max(np.linalg.norm(slope, 2) for slope in slopes))
    assert operator["B"]["value"] == pytest.approx(20 * np.linalg.norm(features[1]))
    assert operator["alpha"]["value"] == pytest.approx(np.linalg.eigvalsh(mean_slope + mean_slope.T)[0] / 2)
