"""Markov SGD on data rows in time order: F is minus the gradient of one row's loss."""

from typing import NamedTuple

import numpy as np

from ...compilation.decorators import jitable
from ...compilation.intrinsics import dot, get_generator, get_row, prefetch_element, slice_vector, sum_products

_PREFETCH_DISTANCE = 8  # data rows


class Rows(NamedTuple):
    starts: np.ndarray  # agent a's data rows are starts[a] to starts[a + 1]
    x: np.ndarray
    y: np.ndarray
    limits: np.ndarray  # on each row's residual: Huber's threshold, or one that is never reached near the optimum
    early_limit: float  # early_limit / clock overrides it at first, so that a distant optimum is reached quickly
    logistic: bool
    inverse_loss_scale: float  # the reciprocal of the loss scale
    penalty: np.ndarray
    independent: bool
    position: np.ndarray  # [engine rows]
    clock: np.ndarray

    @jitable
    def sample_row(self, agent: int, row: int, theta: np.ndarray, stream: int, direction: np.ndarray) -> None:
        bounds, cursor, clock = (
            slice_vector(self.starts, agent, 2),
            get_row(self.position, row, 1),
            get_row(self.clock, row, 1),
        )
        count = bounds[1] - bounds[0]
        position = int(get_generator(stream).random() * count) if self.independent else cursor[0]
        index = bounds[0] + position
        x, y, row_limit = get_row(self.x, index, len(theta)), get_row(self.y, index, 1), get_row(self.limits, index, 1)
        # The processor's prefetcher does not follow three streams for each of many agents.
        prefetch_element(x, _PREFETCH_DISTANCE * len(theta))
        prefetch_element(y, _PREFETCH_DISTANCE)
        prefetch_element(row_limit, _PREFETCH_DISTANCE)
        prediction = dot(x, theta)
        if self.logistic:
            prediction = 0.5 + 0.5 * np.tanh(0.5 * prediction)
        limit = max(row_limit[0], self.early_limit / clock[0])
        slope = min(limit, max(-limit, prediction - y[0])) * self.inverse_loss_scale
        sum_products(direction, ((-slope, x), (-1.0, self.penalty, theta)))
        cursor[0] = position + 1 if position + 1 < count else 0
        clock[0] += 1.0
