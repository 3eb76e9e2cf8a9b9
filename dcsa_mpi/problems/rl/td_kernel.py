"""The operator of TD(lambda) with linear features."""

from typing import NamedTuple

import numpy as np

from ...compilation.decorators import jitable
from ...compilation.intrinsics import dot_each, get_row, sum_products
from .distributions import Distributions, draw_value


class TdChains(NamedTuple):
    transitions: Distributions  # distribution `chain * S + s` is that of the successor of s
    stationary: Distributions  # one for each chain if samples are independent; else empty
    chain_indices: np.ndarray  # [agents]
    rewards: np.ndarray  # [agents, S]
    features: np.ndarray  # [S, d]
    gamma: float
    trace_factor: float  # gamma * lambda
    state: np.ndarray  # [rows]
    trace: np.ndarray  # [rows, d]

    @jitable
    def sample_row(self, agent: int, row: int, theta: np.ndarray, stream: int, direction: np.ndarray) -> None:
        """z <- gamma lambda z + phi(s), and F = (r_i(s) + <gamma phi(s') - phi(s), theta>) z."""
        state_count, dim, current = len(self.features), len(theta), get_row(self.state, row, 1)
        chain = self.chain_indices[np.uint64(agent)]
        state = draw_value(self.stationary, chain, stream) if len(self.stationary.values) else current[0]
        phi, trace = get_row(self.features, state, dim), get_row(self.trace, row, dim)
        sum_products(trace, ((self.trace_factor, trace), (phi,)))
        current[0] = successor_state = draw_value(self.transitions, chain * state_count + state, stream)
        successor_value, value = dot_each((get_row(self.features, successor_state, dim), phi), theta)
        td_error = get_row(self.rewards, agent, state_count)[np.uint64(state)] + self.gamma * successor_value - value
        sum_products(direction, ((td_error, trace),))
