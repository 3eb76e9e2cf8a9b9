"""EXTRA: theta' = W theta + eps F + c, then c' = c + (W theta - theta) / 2, with c^0 = 0.

This is the summed form of theta^{k+1} = 2 V theta^k - V theta^{k-1} + eps_k F^k - eps_{k-1} F^{k-1}, V = (I + W) / 2.
Shi, Ling, Wu and Yin, arXiv:1404.6264. Followed by a proximal step, it is their PG-EXTRA.
"""

from typing import Any

import numpy as np

from ..compilation.decorators import jit
from ..compilation.intrinsics import sum_products
from .algorithm import Algorithm
from .arithmetic import add_scaled


@jit
def step(state: Any, context: Any) -> None:
    theta, correction, disagreement = state.theta, state.correction, context.scratch
    exchange = context.start_mix(theta)
    direction = context.evaluate(theta)
    context.finish_mix(exchange, disagreement, -1.0, theta)
    sum_products(theta, ((theta,), (disagreement,), (context.step_size, direction), (correction,)))
    add_scaled(correction, correction, 0.5, disagreement)


def init(theta: np.ndarray) -> dict[str, np.ndarray]:
    return {"correction": np.zeros_like(theta)}


# For equal agents with Lipschitz constant L, it is stable if eps L < (2 + 3 margin) / 4.
ALGORITHM = Algorithm(step, init, name="extra", is_exact=True, get_stability_factor=lambda margin: (1 + margin) / 2)
