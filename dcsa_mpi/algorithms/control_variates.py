"""Control variates: psi = theta + eps (F + h), then theta' = V psi and h' = h + (theta' - psi) / (eps H).

h^0 = 0, V = (I + W) / 2, and H is `local_steps`. Between exchanges W = I, so theta' = psi and h is unchanged.
Decentralized Scaffnew with a fixed period: Mishchenko, Malinovsky, Stich and Richtarik, arXiv:2202.09357.
"""

from typing import Any

import numpy as np

from ..compilation.decorators import jit
from ..compilation.intrinsics import sum_products
from .algorithm import Algorithm
from .arithmetic import add_scaled


@jit
def step(state: Any, context: Any) -> None:
    theta, control, disagreement, step_size = state.theta, state.control, context.scratch, context.step_size
    sum_products(theta, ((theta,), (step_size, context.evaluate(theta)), (step_size, control)))
    if context.is_mixing:
        context.finish_mix(context.start_mix(theta), disagreement, -1.0, theta)
        add_scaled(theta, theta, 0.5, disagreement)  # V psi = psi + (W psi - psi) / 2
        if step_size > 0.0:
            add_scaled(control, control, 0.5 / (step_size * context.local_steps), disagreement)


def init(theta: np.ndarray) -> dict[str, np.ndarray]:
    return {"control": np.zeros_like(theta)}


ALGORITHM = Algorithm(step, init, name="control-variates", is_exact=True, get_stability_factor=lambda margin: 1.0)
