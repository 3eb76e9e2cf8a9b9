"""Eight agents find the mean of their levels, with compiled functions. Run it with python or under mpirun."""

import networkx as nx
import numba
import numpy as np

import dcsa_mpi as dcsa


@numba.njit(cache=True)
def transition(x: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    return 0.9 * x + 0.1 * level + rng.uniform(-1.0, 1.0, len(x))


@numba.njit(cache=True)
def operator(x: np.ndarray, theta: np.ndarray, level: float) -> np.ndarray:
    return x - theta


def agent(i: int) -> dcsa.Agent:
    return dcsa.Agent(operator, transition, x0=np.zeros(3), params=float(i))


if __name__ == "__main__":
    result = dcsa.solve(agent, nx.cycle_graph(8), np.zeros(3), step_size=dcsa.diminishing(1.0), iterations=500_000)
    if result.is_root:
        print(result.theta_mean)
