import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import dcsa_mpi as dcsa
from dcsa_mpi.compilation.decorators import jitable
from dcsa_mpi.config.settings import Settings
from dcsa_mpi.engine import update_rule
from dcsa_mpi.engine.problem import Curvature, Problem
from dcsa_mpi.engine.row_kernel import create_row_kernel
from dcsa_mpi.engine.sampler import Sampler

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.errors.ConvergenceWarning")


@pytest.fixture(autouse=True)
def use_small_tiles(monkeypatch):
    monkeypatch.setattr("dcsa_mpi.engine.tiled_step._TILE_SIZE", 512)


@pytest.mark.parametrize(
    "settings",
    [
        {"agents": 131, "dim": 11},
        {"agents": 70, "dim": 11, "graph": "complete", "replicas": 3},
        {"agents": 70, "dim": 11, "graph": "gossip", "local_steps": 2, "log_every": 3},
        {"agents": 70, "dim": 11, "graph": "random-regular", "link_loss": 0.3, "replicas": 2},
        {
            "agents": 70,
            "dim": 11,
            "step_size": lambda k: np.arange(1, 12) / (k + 900),
            "preconditioner": np.eye(11) + 0.1,
        },
        {"agents": 5, "dim": 701, "graph": "star", "step_size": "auto"},
        {"agents": 120, "problem": "td", "trace_decay": 0.5},
        {"problem": "gridworld", "behaviour": "uniform", "replicas": 2},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_tiles_give_the_bits_of_the_separate_stages(settings, monkeypatch):
    tiled = dcsa.run(iterations=301, **settings)
    monkeypatch.setattr(update_rule, "can_tile", lambda *_: False)
    monkeypatch.delattr(update_rule, "bind_tiled_step")
    staged = dcsa.run(iterations=301, **settings)
    assert tiled.arrays.keys() == staged.arrays.keys() and tiled.converged == staged.converged
    for name, array in staged.arrays.items():
        np.testing.assert_array_equal(tiled.arrays[name], array, name)
    for name in staged.history.keys() - {"seconds"}:
        np.testing.assert_array_equal(tiled.history[name], staged.history[name], name)


def test_every_setting_is_known_to_can_tile():
    """The tiled step would ignore a new setting that changes the update, unless `can_tile` excludes it."""
    excluded = """algorithm tracking delay compress momentum centralized prox participation dropout link_noise
        consensus_gain byzantine attack aggregator"""
    supported = """agents iterations ci_half_width seed replicas schedule step_size step_offset step_power
        preconditioner graph directed weights link_loss local_steps no_communication out log_every
        checkpoint_every time_limit stall_timeout record_theta quiet"""
    assert {field.name for field in dataclasses.fields(Settings)} == {*excluded.split(), *supported.split()}


class Counters(NamedTuple):
    counts: np.ndarray

    @jitable
    def sample_row(self, agent, row, theta, stream, direction):
        direction[0] = np.nan if agent == 600 and self.counts[row] == 13 else 1.0
        self.counts[row] += 1


class FailingProblem(Problem):
    name, dim = "failing", 1

    def get_curvature(self):
        return Curvature(1.0, 0.1)

    def create_sampler(self, block):
        counts = np.zeros(block.rows)
        kernel = create_row_kernel(Counters(counts), block, 1)
        return Sampler([kernel], np.zeros(len(block.agents), np.int64), {"counts": counts})


def test_an_operator_that_is_not_finite_in_a_later_tile_is_located():
    with pytest.raises(dcsa.AgentError, match=r"agent 600, iteration 13: .*not finite"):
        dcsa.solve(FailingProblem(), "ring", agents=700, step_size=0.01, iterations=50)
