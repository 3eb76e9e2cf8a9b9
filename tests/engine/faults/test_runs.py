"""Whole runs under faults: default tuning, verdicts, resuming, and refused settings."""

import tomllib

import numpy as np
import pytest

import dcsa_mpi as dcsa
from agents import get_heterogeneous_params, make_heterogeneous_agent
from dcsa_mpi.cli.flags import ExperimentParser
from dcsa_mpi.config.options import parse_group
from dcsa_mpi.config.settings import Settings
from support import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.errors.ConvergenceWarning")

ALL_FAULTS = {
    "participation": [0.5, 1, 1, 0.8, 1, 1],
    "dropout": {4: 150},
    "link_noise": 0.5,
    "byzantine": [0],
    "attack": "gaussian",
    "aggregator": "trimmed-mean:1",
}


def solve(graph="ring", **settings):
    return dcsa.solve(make_heterogeneous_agent, graph, np.zeros(4), agents=6, **settings)


def compute_solution(*excluded):
    table = np.array([get_heterogeneous_params(i) for i in range(6) if i not in excluded])
    return np.average(table[:, 1:], axis=0, weights=table[:, 0])


def test_unequal_participation_does_not_move_the_solution():
    result = solve(participation=np.linspace(0.2, 1, 6))
    low, high = result.confidence_interval(0.999)
    assert result.converged and np.all((low < compute_solution()) & (compute_solution() < high))
    np.testing.assert_allclose(result.theta_mean, compute_solution(), rtol=0.02)


@pytest.mark.parametrize("settings", [{}, {"algorithm": "extra"}, {"tracking": True, "graph": "exponential"}], ids=str)
def test_survivors_reach_the_solution_of_their_operators(settings):
    result = solve(dropout={5: 25_000}, **settings)
    assert result.converged and result.iterations > 25_000
    assert result.arrays["is_counted"].tolist() == [True] * 5 + [False]
    for estimate in (result.theta_mean, result.theta_averaged):
        np.testing.assert_allclose(estimate, compute_solution(5), rtol=0.02)


def test_disconnection_is_reported():
    with pytest.warns(UserWarning, match="disconnects the graph: from iteration 50, .* 2 components"):
        result = solve(dropout={0: 10, 3: 50})
    assert result.converged is False and "disconnects" in result.convergence_message and result.iterations == 20_000


def test_built_in_solution_is_reported_only_if_it_applies_to_the_survivors():
    assert dcsa.run(agents=4, dim=2, graph="ring", dropout={0: 5}, iterations=50).theta_star is not None
    problem = dcsa.rl.TdLearning([[0.5, 0.5], [0.5, 0.5]], rewards=[[9.0, 9.0], [1.0, 1.0], [3.0, 3.0]], gamma=0.5)
    result = dcsa.solve(problem, "ring", dropout={0: 100})
    assert result.converged and result.theta_star is None and np.isnan(result.history["optimality_error"]).all()
    np.testing.assert_allclose([result.theta_mean, result.arrays["values"]], 4.0, rtol=0.02)


def test_link_noise_converges_only_under_a_decaying_gain():
    result, control = solve(link_noise=0.02), solve(link_noise=0.02, consensus_gain=1, iterations=100_000)
    assert result.converged and result.standard_error is None
    np.testing.assert_allclose(result.theta_mean, compute_solution(), rtol=0.025)
    assert control.converged is False and "consensus_gain" in control.convergence_message


@pytest.mark.parametrize(("aggregator", "cause"), [("mean", "nothing filters"), ("median", "leaves a bias")])
def test_biased_run_stops_soon_with_its_cause(aggregator, cause):
    result = solve("complete", byzantine=[0], aggregator=aggregator)
    assert np.abs(result.theta_mean / compute_solution(0) - 1).max() > 0.02
    assert result.converged is False and cause in result.convergence_message and result.iterations < 100_000


@pytest.mark.parametrize("stop", [100, 150, 333])
def test_resume_keeps_the_bits(tmp_path, stop):
    solve("complete", iterations=stop, out=tmp_path / "run", **ALL_FAULTS)
    resumed = dcsa.resume(tmp_path / "run", make_heterogeneous_agent, iterations=600)
    expected = solve("complete", iterations=600, **ALL_FAULTS)
    assert np.array_equal(resumed.theta, expected.theta)
    assert np.array_equal(resumed.theta_averaged, expected.theta_averaged)


def test_flags_equal_keywords():
    flags = (
        "--participation 0.5,1,1,0.8,1,1 --dropout 4:150 --link-noise 0.5 --byzantine 0 --attack gaussian "
        "--aggregator trimmed-mean:1"
    )
    values = ExperimentParser("", "").parse_values(flags.split())
    assert parse_group(Settings, values) == parse_group(Settings, ALL_FAULTS)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"participation": 0}, "participation must be a probability"),
        ({"participation": [1, 0.5]}, "2 probabilities, but there are 6 agents"),
        ({"dropout": [3]}, "dropout must be {agent: iteration}"),
        ({"dropout": {6: 1}}, "agent 6, but the indices are 0 to 5"),
        ({"dropout": dict.fromkeys(range(5), 9), "byzantine": 5}, "no benign agent"),
        ({"attack": "alie"}, "attack needs byzantine"),
        ({"aggregator": "trimmed-mean"}, "followed by an integer"),
        ({"aggregator": "trimmed-mean:1"}, "at least 3, but agent 0 has degree 2"),
        ({"link_noise": 1, "tracking": True}, "accumulate every error"),
        ({"link_noise": 1, "ci_half_width": 0.1}, "no confidence interval"),
        ({"byzantine": [0], "graph": "directed-ring"}, "push-sum"),
        ({"participation": 0.5, "delay": 1}, "current values"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(dcsa.InputError, match=message):
        solve(**settings)


def test_each_attack_of_the_example_defeats_only_the_mean(monkeypatch):
    monkeypatch.chdir(REPOSITORY / "examples")
    table = tomllib.loads((REPOSITORY / "examples/attack_and_defence.toml").read_text())
    axes, settings = table.pop("sweep"), {key.replace("-", "_"): value for key, value in table.items()}
    for attack in axes["attack"]:
        errors = {
            name: dcsa.run(**settings | {"iterations": 150}, attack=attack, aggregator=name).history["optimality_error"]
            for name in axes["aggregator"]
        }
        assert errors.pop("mean")[-1] > 10 * max(history[-1] for history in errors.values())
