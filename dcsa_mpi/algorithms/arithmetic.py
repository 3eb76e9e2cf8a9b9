"""Array arithmetic for the built-in rules, which allocate nothing so that they run without Numba's runtime."""

import numpy as np

from ..compilation.decorators import jit_inline
from ..compilation.intrinsics import sum_products


@jit_inline
def add_scaled(out: np.ndarray, x: np.ndarray, scale: float, y: np.ndarray) -> None:
    """out = x + scale * y."""
    sum_products(out, ((x,), (scale, y)))
