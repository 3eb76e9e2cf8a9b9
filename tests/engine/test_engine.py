"""Update (2) and the validation of its inputs."""

import collections

import networkx as nx
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dcsa_mpi as dcsa
from agents import (
    build_lazy_metropolis,
    evaluate_sinusoid_agents,
    increment_counter,
    make_heterogeneous_agent,
    make_sinusoid_agent,
    make_zero_agent,
)
from support import read_metadata, read_metrics

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.errors.ConvergenceWarning")


def make_agent_factory(operator, transition=increment_counter, x0=0, params=None):
    return lambda i: dcsa.Agent(operator, transition, x0, params)


def test_three_iterations_by_hand(tmp_path):
    agent = make_agent_factory(lambda x, theta, params: 1 - theta)
    result = dcsa.solve(agent, nx.path_graph(1), [0], step_size=dcsa.constant(0.5), iterations=3, out=tmp_path / "run")
    assert result.theta_mean == [0.875]
    log_rows = read_metrics(tmp_path / "run")
    assert list(log_rows["iteration"]) == [0, 1, 2, 3]
    assert not log_rows["consensus_error"].any() and np.isnan(log_rows["optimality_error"]).all()
    assert (tmp_path / "run" / "convergence.png").read_bytes().startswith(b"\x89PNG")


@given(size=st.integers(1, 9), seed=st.integers(0, 999), iterations=st.integers(0, 70), interval=st.integers(1, 30))
def test_matches_the_dense_recursion(size, seed, iterations, interval):
    graph = nx.compose(nx.random_labeled_tree(size, seed=seed), nx.gnp_random_graph(size, 0.3, seed=seed))
    theta, solution = np.random.default_rng(seed).normal(size=(size, 4)), np.arange(4.0)
    step = dcsa.diminishing(0.7, offset=3, power=0.8)
    result = dcsa.solve(
        make_sinusoid_agent,
        graph,
        theta,
        step_size=step,
        iterations=iterations,
        log_every=interval,
        theta_star=solution,
    )
    path = [theta]
    for k in range(iterations):
        path.append(
            build_lazy_metropolis(graph) @ path[-1] + 0.7 / (k + 3) ** 0.8 * evaluate_sinusoid_agents(k, path[-1])
        )
    path, log_rows = np.array(path), sorted({*range(0, iterations, interval), iterations})
    means = path.mean(axis=1)
    np.testing.assert_allclose(result.theta, path[-1], atol=1e-11)
    assert list(result.history["iteration"]) == log_rows
    np.testing.assert_allclose(result.history["optimality_error"], ((means - solution) ** 2).sum(axis=1)[log_rows])
    np.testing.assert_allclose(
        result.history["consensus_error"], size * path.var(axis=1).sum(axis=1)[log_rows], atol=1e-20
    )
    dropped = 16 if iterations > 64 else 4 if iterations > 16 else 1 if iterations > 4 else 0
    np.testing.assert_allclose(result.theta_averaged, means[min(dropped + 1, iterations) :].mean(axis=0), atol=1e-11)


def test_a_ring_of_two_has_one_edge():
    result = dcsa.solve(make_zero_agent, "ring", [[0], [2]], step_size=1.0, iterations=1)
    assert result.theta.tolist() == [[1], [1]]
    assert result.history["messages"][-1] == 2


def test_consensus_error_does_not_cancel():
    result = dcsa.solve(make_zero_agent, nx.path_graph(2), [[1e8 - 0.001], [1e8 + 0.001]], step_size=1.0, iterations=0)
    assert result.history["consensus_error"] == pytest.approx([2e-6], rel=1e-4)


def test_theta0_in_any_layout():
    clean = np.arange(12.0).reshape(3, 4)
    solve = lambda theta0: dcsa.solve(make_sinusoid_agent, nx.path_graph(3), theta0, step_size=0.1, iterations=9).theta  # noqa: E731
    for theta0 in (clean.astype(int), clean.tolist(), np.repeat(clean, 2, axis=1)[:, ::2], np.asfortranarray(clean)):
        assert np.array_equal(solve(theta0), solve(clean))
        assert np.array_equal(theta0, np.arange(12).reshape(3, 4))


def test_iterates_do_not_depend_on_the_logging():
    runs = [dcsa.run(agents=7, iterations=5000, log_every=interval) for interval in (None, 1, 333)]
    assert all(np.array_equal(runs[0].arrays[name], run.arrays[name]) for run in runs for name in runs[0].arrays)


def test_each_seed_agent_and_replica_has_a_distinct_stream():
    draws = []

    def record_draw(x, params, rng):
        draws.append(int(rng.integers(2**63)))
        return x

    for seed in (7, 8):
        agent = make_agent_factory(lambda x, theta, params: theta, record_draw)
        dcsa.solve(agent, "line", [0], agents=10, replicas=2, seed=seed, step_size=0.1, iterations=5)
    assert len(set(draws)) == len(draws) == 200


def wrap_in_python(function):
    return lambda *arguments: function.py_func(*arguments)


def test_compiled_plain_and_mixed_agents_give_the_same_bits():
    def make_plain_agent(i):
        compiled = make_heterogeneous_agent(i)
        return dcsa.Agent(
            wrap_in_python(compiled.operator), wrap_in_python(compiled.transition), compiled.x0, compiled.params
        )

    kinds = (
        make_heterogeneous_agent,
        make_plain_agent,
        lambda i: (make_plain_agent if i % 2 else make_heterogeneous_agent)(i),
    )
    thetas = [dcsa.solve(kind, nx.star_graph(4), np.zeros(4), step_size=0.1, iterations=200).theta for kind in kinds]
    assert np.array_equal(thetas[0], thetas[1]) and np.array_equal(thetas[0], thetas[2])


TableParams = collections.namedtuple("TableParams", "table scale")


@numba.njit(cache=True)
def evaluate_table(x, theta, params):
    theta -= params.table[int(x)] * params.scale  # in place, which must not reach the iterate
    return -theta


@numba.njit(cache=True)
def draw_next_index(x, params, rng):
    return (x + rng.random() * 3) % len(params.table)


def test_compiled_agents_with_scalar_states_and_ragged_params(monkeypatch):
    def agent(i, wrap=lambda function: function):
        return dcsa.Agent(wrap(evaluate_table), wrap(draw_next_index), x0=0, params=TableParams(np.arange(2.0 + i), 2))

    expected = dcsa.solve(lambda i: agent(i, wrap_in_python), nx.path_graph(3), [0], step_size=0.1, iterations=99).theta
    monkeypatch.setattr("dcsa_mpi.engine.agent_sampler.PythonGroup", None)  # the test must use the compiled path
    assert np.array_equal(dcsa.solve(agent, nx.path_graph(3), [0], step_size=0.1, iterations=99).theta, expected)


def test_functions_may_keep_or_change_their_arguments():
    seen, shared_x0 = [], np.zeros(1)

    def operator(x, theta, params):
        seen.append(theta)
        return x

    def transition(x, params, rng):
        x += 1
        return x

    result = dcsa.solve(
        make_agent_factory(operator, transition, shared_x0), nx.path_graph(2), [0], step_size=1.0, iterations=4
    )
    assert {0, 1, 3} <= {theta[0] for theta in seen}  # the verdict also evaluates other points
    assert result.theta.tolist() == [[6], [6]] and shared_x0 == [0]


@numba.njit(cache=True)
def return_short_array(x, theta, params):
    return theta[1:]


@numba.njit(cache=True)
def raise_at_5(x, theta, params):
    if x == 5 and params == 1:
        raise ArithmeticError("invalid value")
    return theta


@numba.njit(cache=True)
def increment_compiled(x, params, rng):
    return x + 1


@pytest.mark.parametrize(
    ("operator", "transition", "shape"),
    [
        (lambda x, theta, params: 1.0, increment_counter, r"\(\)"),
        (lambda x, theta, params: np.ones(1), increment_counter, r"\(1,\)"),
        (lambda x, theta, params: np.ones((3, 1)), increment_counter, r"\(3, 1\)"),
        (return_short_array, increment_compiled, r"\(2,\)"),
    ],
)
def test_a_wrong_shape_is_named_not_broadcast(operator, transition, shape):
    with pytest.raises(ValueError, match=rf"agent 0, iteration 0: .*shape {shape}.*shape \(3,\)"):
        dcsa.solve(make_agent_factory(operator, transition), nx.path_graph(2), np.zeros(3), step_size=0.1)


@pytest.mark.parametrize("wrap", [wrap_in_python, lambda function: function], ids=["plain", "compiled"])
def test_an_exception_names_agent_and_iteration(wrap, tmp_path):
    def agent(i):
        return dcsa.Agent(wrap(raise_at_5), wrap(increment_compiled), 0, i)

    with pytest.raises(dcsa.AgentError, match="agent 1, iteration 5: ArithmeticError: invalid value"):
        dcsa.solve(agent, nx.path_graph(3), [0], step_size=0.1, out=tmp_path / "run")
    assert read_metadata(tmp_path / "run")["status"] == "failed"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"theta0": [0, np.nan]}, "not finite"),
        ({"theta0": np.zeros((2, 4))}, r"shape \(2, 4\), but there are 3"),
        ({"theta0": [1j]}, "real numbers"),
        ({"theta0": None}, "theta0 is missing"),
        ({"theta_star": [1, 2]}, "theta_star has shape"),
        ({"graph": nx.empty_graph(2)}, "disconnected"),
        ({"graph": nx.Graph()}, "no agents"),
        ({"graph": {0: [1]}}, "must be a networkx graph"),
        ({"iteration": 5}, "did you mean 'iterations'"),
        ({"iterations": 2.5}, "an integer"),
        ({"step_size": lambda k: -1 if k == 2 else 0.1}, "iteration 2 is -1"),
        ({"agent": lambda i: None}, "must return a dcsa.Agent"),
        (
            {"agent": make_agent_factory(lambda x, theta, params: theta, lambda x, params, rng: None)},
            "transition returned None",
        ),
        ({"agent": make_agent_factory(lambda x, theta, params: theta * 1j)}, "real numbers"),
    ],
)
def test_bad_input_is_a_value_error(change, message):
    arguments = {
        "agent": make_sinusoid_agent,
        "graph": nx.path_graph(3),
        "theta0": np.zeros(4),
        "step_size": 0.1,
    } | change
    with pytest.raises(ValueError, match=message):
        dcsa.solve(**arguments)


def test_without_out_nothing_is_written(tmp_path):
    dcsa.solve(make_zero_agent, "line", [0], step_size=1.0, iterations=2)
    assert not list(tmp_path.iterdir())


@numba.njit(cache=True)
def evaluate_first_entry(x, theta, params):
    return x[0] - theta


@numba.njit(cache=True)
def draw_reshaped_state(x, params, rng):
    """In turn a view of itself, a view of params, a longer array, and a fresh one."""
    if len(x) > 3:
        return x[1:]
    if x[0] < 0.3:
        return params[:3]
    if x[0] < 0.6:
        return np.append(x, rng.random(2))[::-1].copy()
    return rng.random(3)


def test_a_compiled_transition_may_return_views_and_other_lengths():
    params = np.array([0.5, 0.1, 0.2, 0.9])
    thetas = [
        dcsa.solve(
            lambda _, pair=pair: dcsa.Agent(*pair, np.zeros(3), params), "line", [0.0], agents=2, step_size=0.1
        ).theta
        for pair in (
            (evaluate_first_entry, draw_reshaped_state),
            (evaluate_first_entry.py_func, draw_reshaped_state.py_func),
        )
    ]
    assert (thetas[0] == thetas[1]).all() and params.tolist() == [0.5, 0.1, 0.2, 0.9]


@pytest.mark.parametrize("variant", [{}, {"link_loss": 1e-15}])
def test_a_complete_graph_matches_the_dense_recursion(variant):
    theta, weights = np.zeros((9, 4)), build_lazy_metropolis(nx.complete_graph(9))
    for k in range(30):
        theta = weights @ theta + 0.1 * evaluate_sinusoid_agents(k, theta)
    result = dcsa.solve(make_sinusoid_agent, "complete", np.zeros(4), agents=9, step_size=0.1, iterations=30, **variant)
    np.testing.assert_allclose(result.theta, theta, atol=1e-12)
    assert result.history["messages"][-1] == 30 * 9 * 8
