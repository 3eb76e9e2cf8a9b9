import pytest

import dcsa_mpi as dcsa
from dcsa_mpi.engine import mixing

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.errors.ConvergenceWarning")


@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 50},
        {"dim": 11, "replicas": 7, "link_loss": 0.2, "local_steps": 2},
        {"dim": 80, "algorithm": "extra"},
        {"dim": 79, "delay": 2},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_column_blocks_give_the_bits_of_unblocked_mixing(settings, monkeypatch):
    settings = settings | {"agents": 90, "graph": "erdos-renyi:0.6", "iterations": 30}
    with monkeypatch.context() as patch:
        patch.delattr(mixing, "_mix_agents")
        blocked = dcsa.run(**settings)
    monkeypatch.setattr(mixing, "_MIN_READS_PER_ROW", 1000)
    monkeypatch.delattr(mixing, "_mix_column_blocks")
    assert blocked.theta.tobytes() == dcsa.run(**settings).theta.tobytes()
