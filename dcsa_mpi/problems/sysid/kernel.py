"""The samples (18), and the operator of (17) with the sign that descends."""

from typing import NamedTuple

import numpy as np

from ...compilation.decorators import jitable
from ...compilation.intrinsics import dot_each, draw_normal, get_row, slice_vector, sum_products


class Systems(NamedTuple):
    gains: np.ndarray  # [agents, d]: 1, then the subdiagonal of A_i
    theta_star: np.ndarray  # u
    x: np.ndarray  # [rows, d]: X(1), from `create_aligned_zeros`
    noise: np.ndarray  # [rows]: y, so that X(2) = <u, X(1)> + y
    is_independent: bool

    @jitable
    def sample_row(self, agent: int, row: int, theta: np.ndarray, stream: int, direction: np.ndarray) -> None:
        """F = -2 (<theta, X(1)> - X(2)) X(1)."""
        dim = len(theta)
        x, gains, noise = get_row(self.x, row, dim), get_row(self.gains, agent, dim), get_row(self.noise, row, 1)
        prediction, signal = dot_each((theta, get_row(self.theta_star, 0, dim)), x)
        residual = prediction - (signal + noise[0])
        innovation, noise[0] = draw_normal(stream), draw_normal(stream)  # they fill the latency of the inner products
        sum_products(direction, ((-2.0 * residual, x),))
        sum_products(x, ((gains, slice_vector(x, -1, dim)),))  # shifting the whole row keeps the stores aligned
        x[0] = innovation
        if self.is_independent:
            deviation = 1.0
            for column in range(1, dim):
                deviation *= gains[column]
                x[column] = deviation * draw_normal(stream)
