"""Vectorized agents and a structured theta give the bits of plain agents with a vector."""

import collections

import numpy as np
import pytest

import dcsa_mpi as dcsa
from dcsa_mpi.engine.stacked_generator import StackedGenerator

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")
SETTINGS = {"graph": "ring", "agents": 3, "iterations": 400}
SCALES = np.array([0.5, 1.0, 2.0])  # as many as there are agents
Layer = collections.namedtuple("Layer", ["weight", "bias"])


def subtract_theta(x, theta, level):
    return x - theta


def advance_chain(x, level, rng):
    x[...] = 0.5 * x + rng.normal(level, SCALES)
    return x


def make_agent(operator=subtract_theta, vectorized=False):
    return lambda i: dcsa.Agent(operator, advance_chain, np.zeros(3), np.full(3, float(i)), vectorized=vectorized)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.normal(),
        lambda rng, n: rng.normal(n, 2.0, (2, 3)),
        lambda rng, n: rng.normal([1, 2, 3], n),
        lambda rng, n: rng.standard_normal(999),
        lambda rng, n: rng.standard_normal(3, np.float32),
        lambda rng, n: rng.random([2, 2]),
        lambda rng, n: rng.uniform(-1, n, 3),
        lambda rng, n: rng.exponential(n),
        lambda rng, n: rng.integers(n, size=5),
        lambda rng, n: rng.integers(-3, 3, endpoint=True),
        lambda rng, n: rng.integers(3 * 2**29, size=99),
        lambda rng, n: rng.integers(2**40),
        lambda rng, n: rng.choice([4, 5, 6], 2),
        lambda rng, n: rng.choice(3, p=np.array([0.2, 0.3, 0.5])),
        lambda rng, n: rng.poisson(n, size=2),
        lambda rng, n: rng.permutation(4),
        lambda rng, n: rng.multivariate_normal(np.zeros(3), np.eye(3)),
    ],
)
def test_stacked_draws_equal_each_generators(draw):
    generators, copies = ([np.random.Generator(np.random.SFC64(seed)) for seed in range(3)] for _ in range(2))
    stacked, counts = StackedGenerator(generators), np.array([1, 7, 1000])
    for _ in range(3):
        expected = np.array([draw(rng, count) for rng, count in zip(copies, counts, strict=True)])
        np.testing.assert_array_equal(draw(stacked, counts), expected, strict=True)


@pytest.mark.parametrize(
    "settings", [{}, {"replicas": 2}, {"participation": 0.5}, {"step_size": 0.1, "algorithm": "gradient-tracking"}]
)
def test_vectorized_agents_equal_plain_agents(settings):
    plain, vectorized = (
        dcsa.solve(make_agent(vectorized=flag), theta0=np.zeros(3), **SETTINGS, **settings) for flag in (False, True)
    )
    for name, expected in plain.arrays.items():
        np.testing.assert_array_equal(vectorized.arrays[name], expected)


def test_functions_defined_per_agent_are_called_once():
    shapes = []

    def agent(index):
        def transition(x, params, rng):
            shapes.append((x.shape, params["level"].shape, params["name"]))
            return rng.normal(params["level"])

        params = {"level": index, "name": "sensor"}
        return dcsa.Agent(lambda x, theta, _: x[:, None] - theta, transition, 0.0, params, vectorized=True)

    dcsa.solve(agent, theta0=[0.0], **SETTINGS)
    assert shapes == [((3,), (3,), "sensor")] * 400


def test_error_names_failing_agent():
    def operator(x, theta, level):
        if (level == 2).any():
            raise ValueError("level 2")
        return x - theta

    with pytest.raises(dcsa.AgentError, match="agent 2, iteration 0: ValueError: level 2"):
        dcsa.solve(make_agent(operator, True), theta0=np.zeros(3), **SETTINGS)


def subtract_structure(x, theta, level):
    layer = theta["layer"]
    return {"layer": Layer(x[..., None, :2] - layer.weight, x[..., 2] - layer.bias)}


@pytest.mark.parametrize("vectorized", [False, True])
def test_structure_reaches_metrics_callback_result_and_resume(vectorized):
    agent, biases = make_agent(subtract_structure, vectorized), []
    theta0, theta_star = {"layer": Layer(np.zeros((1, 2)), 0.0)}, {"layer": Layer([[2, 2]], 2)}
    flat = dcsa.solve(make_agent(), theta0=np.zeros(3), theta_star=[2, 2, 2], **SETTINGS)
    watching = {
        "metrics": {"bias": lambda theta: theta["layer"].bias},
        "callback": lambda info: biases.append(info.theta_mean["layer"].bias),
    }
    with dcsa.Solver(agent, theta0=theta0, theta_star=theta_star, out="run", **watching, **SETTINGS) as solver:
        solver.advance(100)
        assert solver.theta_mean["layer"].bias == pytest.approx(biases[-1])
    for result in (dcsa.resume("run", agent, **watching), dcsa.Result.load("run")):
        np.testing.assert_array_equal(result.theta["layer"].weight, flat.theta[:, None, :2])
        assert result.theta_mean["layer"].bias == flat.theta_mean[2]
        np.testing.assert_array_equal(result.history["optimality_error"], flat.history["optimality_error"])
        np.testing.assert_array_equal(result.history["bias"], biases)
        assert "weight of shape (1, 2)" in repr(result)


def test_check_agent_takes_vectorized_agent_with_structure():
    theta0 = {"layer": Layer(np.zeros((1, 2)), 0.0)}
    assert dcsa.check_agent(make_agent(subtract_structure, vectorized=True), theta0, quiet=True)


@pytest.mark.parametrize(
    ("value", "message"),
    [({"w": np.zeros(3)}, r"shape \(2,\) at theta\['w'\]"), ({"v": np.zeros(2)}, "structure of theta0")],
)
def test_wrong_structure_is_named(value, message):
    with pytest.raises(dcsa.InputError, match=message):
        dcsa.solve(make_agent(lambda *_: value), theta0={"w": np.zeros(2)}, **SETTINGS)


class Tensor:
    """The members of torch.Tensor that the package uses. It cannot be converted implicitly, as with a gradient."""

    def __init__(self, values, dtype="float32"):
        self.values, self.dtype = np.array(values, dtype.replace("bfloat16", "float16")), dtype
        self.shape, self.ndim = self.values.shape, self.values.ndim

    def new_tensor(self, values):
        return Tensor(values, self.dtype)

    def is_floating_point(self):
        return "float" in self.dtype

    def float(self):
        return Tensor(self.values)

    def detach(self):
        return self

    cpu = detach

    def numpy(self):
        if self.dtype == "bfloat16":
            raise TypeError("Got unsupported ScalarType BFloat16")
        return self.values


@pytest.mark.parametrize(("dtype", "expected_dtype"), [("int64", "float32"), ("bfloat16", "bfloat16")])
def test_tensor_of_any_type_reaches_a_fractional_solution(dtype, expected_dtype):
    def agent(index):
        return dcsa.Agent(lambda x, theta, _: {"w": x - theta["w"].values}, data=[1.5] * 200)

    leaf = dcsa.solve(agent, "ring", {"w": Tensor([0], dtype)}, agents=3, step_size=0.5).theta_mean["w"]
    assert (leaf.values.tolist(), leaf.dtype) == ([1.5], expected_dtype)


@pytest.mark.parametrize("vectorized", [False, True])
def test_tensors_stay_tensors(vectorized):
    def agent(index):
        def operator(x, theta, _):
            return {"w": Tensor(x.values - theta["w"].values)}

        return dcsa.Agent(operator, data=[Tensor([index])] * 200, vectorized=vectorized)

    theta0 = {"w": Tensor([0])}
    dcsa.solve(agent, "ring", theta0, agents=3, step_size=0.1, iterations=10, out="run")
    with pytest.raises(dcsa.InputError, match="pass theta0="):
        dcsa.resume("run", agent, iterations=200)
    assert dcsa.resume("run", agent, iterations=200, theta0=theta0).theta_mean["w"].values == pytest.approx(1.0)
