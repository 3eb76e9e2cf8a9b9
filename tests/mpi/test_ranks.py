"""Run by launch/test under a real launcher. Communicate first and assert afterwards, or a failure would hang."""

import networkx as nx
import numpy as np
import pytest

import dcsa_mpi as dcsa
from agents import increment_counter, make_heterogeneous_agent
from dcsa_mpi.parallel.communicator import Communicator

pytestmark = [pytest.mark.mpi(min_size=3), pytest.mark.filterwarnings("ignore::dcsa_mpi.errors.ConvergenceWarning")]

VARIANTS = [
    {},
    {"graph": "star"},
    {"graph": "complete", "replicas": 3},
    {"graph": "random-regular", "weights": "metropolis", "link_loss": 0.4},
    {"graph": ["ring", "star"], "local_steps": 3, "tracking": True},
    {"graph": "gossip"},
    {"graph": "gossip:grid", "link_loss": 0.2},
    {"graph": "one-peer-exponential", "link_loss": 0.3, "tracking": True},
    {"graph": nx.DiGraph([(0, 2), *nx.cycle_graph(10, nx.DiGraph).edges]), "delay": 2},
    {"graph": "torus", "delay": 5, "replicas": 2},
    {"graph": "small-world", "compress": "top-k:0.5", "local_steps": 2},
    {"graph": "ring", "compress": "bits:3", "replicas": 2},
    {"graph": "complete", "tracking": True},
    {"no_communication": True},
    {"step_size": "auto"},
]


@pytest.fixture
def world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


def assert_equal_results(first, second):
    """The statistics of the verdict are not compared: they come from reductions over the ranks."""
    for name in ("theta", "theta_mean", "theta_averaged"):
        assert np.array_equal(first.arrays[name], second.arrays[name]), name
    for name in ("iteration", "optimality_error", "consensus_error", "messages", "bytes"):
        np.testing.assert_allclose(first.history[name], second.history[name], rtol=1e-9, atol=1e-20)


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "-".join(map(str, variant)))
def test_every_variant_gives_the_same_bits_on_any_ranks_and_after_a_resume(variant, world, mpi_tmp_path, monkeypatch):
    monkeypatch.setattr("dcsa_mpi.plotting.output.save_figures", lambda *_: None)
    settings = {"graph": "line", "agents": 10, "step_size": dcsa.diminishing(1.0, 20), "theta0": np.ones(4)} | variant
    serial = dcsa.solve(make_heterogeneous_agent, iterations=300, comm=Communicator(), **settings)
    parallel = dcsa.solve(make_heterogeneous_agent, iterations=300, **settings)
    pair = world.Split(world.rank < 2)
    if world.rank < 2:
        dcsa.solve(make_heterogeneous_agent, iterations=101, comm=pair, out=mpi_tmp_path / "run", **settings)
    resumed = dcsa.resume(mpi_tmp_path / "run", make_heterogeneous_agent, iterations=300)
    pair.Free()
    assert np.array_equal(serial.theta_mean, parallel.theta_mean) and parallel.is_root == (world.rank == 0)
    if parallel.is_root:
        assert_equal_results(serial, parallel)
        assert_equal_results(serial, resumed)


@pytest.mark.parametrize("variant", [{}, {"link_loss": 0.5}, {"graph": "gossip"}, {"delay": 3}])
def test_one_agent_on_each_rank(variant, world):
    parallel = dcsa.run(iterations=3000, **variant)
    serial = dcsa.run(iterations=3000, agents=world.size, comm=Communicator(), **variant)
    if parallel.is_root:
        assert_equal_results(serial, parallel)


@pytest.mark.parametrize(
    "variant",
    [{}, {"graph": "complete"}, {"graph": ["grid", "ring"], "link_loss": 0.3}, {"graph": "erdos-renyi:0.4", "dim": 50}],
)
def test_interior_tiles_overlap_with_the_exchange_and_keep_the_bits(variant, world, monkeypatch):
    monkeypatch.setattr("dcsa_mpi.engine.tiled_step._TILE_SIZE", 512)
    parallel = dcsa.run(iterations=301, agents=400, **variant)
    serial = dcsa.run(iterations=301, agents=400, comm=Communicator(), **variant)
    if parallel.is_root:
        assert_equal_results(serial, parallel)


def test_an_agent_is_created_only_on_its_host_rank(world):
    created = []
    dcsa.solve(
        lambda i: created.append(i) or make_heterogeneous_agent(i), "line", np.zeros(4), step_size=0.1, iterations=1
    )
    assert created == [world.rank]


@pytest.fixture
def spy(monkeypatch):
    """Counts what is passed to MPI, including the calls from compiled code."""
    import ctypes

    from dcsa_mpi.parallel.mpi import MpiCommunicator

    calls = {"sends": [], "collectives": 0, "callbacks": []}
    create_requests, reduce = MpiCommunicator.create_requests, MpiCommunicator._reduce_array
    start_type = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_ssize_t)

    def create_spied_requests(communicator, messages):
        real = create_requests(communicator, messages)
        message_at = dict(zip(real.requests.tolist(), messages, strict=True))

        def start_request(request):
            if message_at[request].outgoing:
                calls["sends"].append((message_at[request].peer, int(message_at[request].lengths.sum())))
            return start_type(real.start)(request)

        calls["callbacks"].append(callback := start_type(start_request))
        return real._replace(start=ctypes.cast(callback, ctypes.c_void_p).value)

    def count_reduction(communicator, *arguments):
        calls["collectives"] += 1
        return reduce(communicator, *arguments)

    monkeypatch.setattr(MpiCommunicator, "create_requests", create_spied_requests)
    monkeypatch.setattr(MpiCommunicator, "_reduce_array", count_reduction)
    return calls


def test_parameters_go_to_neighbours_only_and_no_collective_runs_per_iteration(spy, world):
    dcsa.run(iterations=5000)
    neighbours = {rank for rank in (world.rank - 1, world.rank + 1) if 0 <= rank < world.size}
    assert {peer for peer, _ in spy["sends"]} == neighbours and len(spy["sends"]) == 5000 * len(neighbours)
    assert spy["collectives"] < 1000


@pytest.mark.parametrize(
    ("variant", "fraction"),
    [
        ({}, 1.0),
        ({"compress": "top-k:0.1"}, 0.15),
        ({"compress": "bits:4"}, 0.08),
        ({"local_steps": 4}, 0.25),
        ({"link_loss": 0.4}, 0.6),
        ({"graph": "gossip"}, 0.5),
    ],
)
def test_the_logged_bytes_equal_the_bytes_sent(variant, fraction, spy, world):
    result = dcsa.run(dim=100, iterations=400, **variant)
    sent_bytes = world.allreduce(sum(size for _, size in spy["sends"]))
    assert sent_bytes == pytest.approx(fraction * 400 * 2 * (world.size - 1) * 800, rel=0.1)
    if result.is_root:
        assert result.history["bytes"][-1] == sent_bytes


def test_errors_are_raised_on_every_rank_and_leave_mpi_usable():
    def agent(i):
        return dcsa.Agent(lambda k, theta, _: theta[: 1 if (i, k) == (2, 40) else 2], increment_counter, 0)

    with pytest.raises(ValueError, match="agent 2, iteration 40"):
        dcsa.solve(agent, "line", np.zeros(2), step_size=0.1)
    with pytest.raises(ValueError, match="disconnected"):
        dcsa.solve(agent, nx.empty_graph(5), np.zeros(2), step_size=0.1)
    with pytest.raises(dcsa.DivergedError):
        dcsa.run(step_size=50.0)
    assert dcsa.run(iterations=5).iterations == 5
