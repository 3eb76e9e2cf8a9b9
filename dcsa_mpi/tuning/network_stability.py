"""The fraction of a single agent's stable step size that the algorithm tolerates on a network.

Eigenvalues determine it in most cases. A tracker also resonates with links that rotate or pause, and push-sum divides
the step by a mass that link loss can drain. No formula covers those, so the engine runs a scalar test problem on them.
"""

import dataclasses

import numpy as np

from ..algorithms import momentum
from ..algorithms.catalog import get_algorithm
from ..compilation.decorators import jit
from ..compilation.intrinsics import get_generator
from ..config.fault_settings import FaultSettings
from ..config.options import format_flag, get_option_values
from ..config.settings import Settings
from ..engine.sampler import Block, Kernel, Sampler
from ..engine.state import Layout, State
from ..errors import InputError
from ..network.network import Network
from ..network.spectrum import compute_step_margin
from ..network.splitter import Splitter
from ..parallel.communicator import Communicator
from ..random_streams import Purpose, make_generator

_MIN_FACTOR = 1e-3
_LINK_UPDATES_PER_TRIAL = 4_000_000
_MIN_ITERATIONS, _MAX_ITERATIONS = 2000, 20_000


def compute_step_multiplier(network: Network, settings: Settings) -> float:
    """Return how far the mean iterate moves, in units of eps_k F. Under a delay, part of each step is in transit."""
    in_transit = settings.delay * float(1.0 - network.weights[0].diagonal().mean()) if settings.delay else 0.0
    return momentum.get_step_multiplier(settings.momentum) / (1.0 + in_transit)


def compute_stability_factor(network: Network, settings: Settings) -> float:
    """Return the factor on a single agent's stable step size, for the algorithm, its momentum and the network."""
    algorithm, min_probability = get_algorithm(settings), float(np.min(settings.participation or 1.0))
    margin = compute_step_margin(network)
    if "aggregator" in settings.list_faults():  # it may give an agent's own value little weight
        margin = min(margin, 0.5)
    factor = algorithm.get_stability_factor(margin)
    # The trial has no faults. Link loss stands for participation, which also multiplies a step by 1 / probability.
    link_loss = settings.link_loss + (1 - settings.link_loss) * (1 - min_probability**2)
    settings = dataclasses.replace(settings, link_loss=link_loss, **get_option_values(FaultSettings()))
    is_tracking = algorithm.is_builtin and algorithm.name == "gradient-tracking"
    is_static = len(network.weights) == 1 and not settings.link_loss and settings.local_steps == 1
    can_resonate = is_tracking and not (is_static and network.weights[0].is_symmetric())
    can_drain = network.push_sum and settings.link_loss > 0
    momentum_factor = 1.0 / momentum.get_step_multiplier(settings.momentum)
    # A user's rule may depend on the problem's dimension, so update (2) represents it in the trial.
    trial_settings = dataclasses.replace(
        settings, prox=None, algorithm=algorithm.name if algorithm.is_builtin else None
    )
    # An agent with a drained mass overshoots far and recovers, whereas a resonance grows slowly and without bound.
    bound, safety_factor = 1e4 if can_drain else 10.0, 2.0 if can_resonate else 1.0
    while (can_drain or can_resonate) and not _is_bounded(
        bound, network, trial_settings, safety_factor * factor * momentum_factor
    ):
        if (factor := factor / 2) < _MIN_FACTOR:
            cause = "gradient tracking" if is_tracking else f"links that are down with probability {link_loss:g}"
            raise InputError(
                f"with {cause}, this network ({network.name}) is stable only for steps below {_MIN_FACTOR:g} of a "
                f"single agent's, so the run would hardly move. Use more links or undirected links, or set "
                f"{format_flag('step_size')}"
            )
    return factor * momentum_factor * min_probability


@jit
def _sample_direction(is_active: np.ndarray, theta: np.ndarray, streams: np.ndarray, direction: np.ndarray) -> None:
    """F points to a random target in [-1, 1]: in every agent, in some agents, and in some iterations."""
    for row in range(len(theta)):
        draw = get_generator(streams[row]).random()
        target = 4.0 * (draw if draw < 0.5 else draw - 0.5) - 1.0
        direction[row, 0] = target - theta[row, 0]
        direction[row, 1] = (target - theta[row, 1]) * is_active[row]
        direction[row, 2] = (target - theta[row, 2]) * (draw < 0.5)


def _is_bounded(bound: float, network: Network, settings: Settings, step_size: float) -> bool:
    """Run the trial, which has the same link losses and matchings as the run."""
    size, rng = network.size, make_generator(settings.seed, Purpose.PROBE, 3)
    block = Block(Communicator(), np.arange(size), size, seed=settings.seed, purpose=Purpose.PROBE)
    topology = Splitter(
        network, np.zeros(size, np.int64), settings.link_loss > 0, settings.delay > 0, None
    ).get_local_topology(0)
    sampler = Sampler([Kernel(_sample_direction, rng.permutation(size) % 2 == 0)], np.zeros(size, np.int64))
    layout = Layout(network.push_sum, network.shuffled, size)
    state = State(block, sampler, topology, layout, settings, rng.uniform(-1, 1, (size, 3)), scale=bound / 10)
    iteration_count = min(max(_LINK_UPDATES_PER_TRIAL // network.weights[0].nnz, _MIN_ITERATIONS), _MAX_ITERATIONS)
    while state.iteration < iteration_count and not state.monitor_buffers.crossing_counts.any():
        stop = min(state.window_end, state.iteration + 500)
        state.advance(np.full(stop - state.iteration, step_size), np.empty(0, np.int64))
    return not state.monitor_buffers.crossing_counts.any()
