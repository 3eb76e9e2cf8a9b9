"""Exact diffusion: psi = theta + eps F, then theta' = V (psi + c) and c' = theta' - psi, with c^0 = 0.

V = (I + W) / 2. Yuan, Ying, Zhao and Sayed, arXiv:1702.05122. Followed by a proximal step, it is proximal exact
diffusion (Alghunaim, Ryu, Yuan and Sayed, IEEE Trans. Automatic Control, 2021).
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
    sum_products(theta, ((theta,), (context.step_size, context.evaluate(theta)), (correction,)))
    context.finish_mix(context.start_mix(theta), disagreement, -1.0, theta)
    add_scaled(theta, theta, 0.5, disagreement)  # V x = x + (W x - x) / 2
    add_scaled(correction, correction, 0.5, disagreement)


def init(theta: np.ndarray) -> dict[str, np.ndarray]:
    return {"correction": np.zeros_like(theta)}


ALGORITHM = Algorithm(step, init, name="exact-diffusion", is_exact=True, get_stability_factor=lambda margin: 1.0)
