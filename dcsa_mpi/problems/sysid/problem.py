"""Each agent observes its own autoregressive system, and all estimate the output weights u that they have in common."""

import numpy as np

from ...engine.aligned_arrays import create_aligned_zeros
from ...engine.fingerprint import fingerprint_rows
from ...engine.models import GaussianModel, LinearModel
from ...engine.problem import Curvature, Problem
from ...engine.row_kernel import create_row_kernel
from ...engine.sampler import Block, Sampler
from ...parallel.communicator import Communicator
from ...random_streams import Purpose, make_generator
from .kernel import Systems
from .options import SysidOptions


def build_problem(options: SysidOptions, seed: int, communicator: Communicator) -> Problem:
    return SystemIdentification(options.dim, seed, options.iid)


class SystemIdentification(Problem):
    name = "sysid"
    has_common_solution = True
    bound = 1e3  # u lies in the unit ball and the noise has variance 1

    def __init__(self, dim: int, seed: int, iid: bool = False) -> None:
        self.dim, self._seed, self._iid = dim, seed, iid

    def get_gains(self, agents: np.ndarray) -> np.ndarray:
        """Return for each agent 1 and then its d - 1 gains, which do not depend on the agent count."""
        rng, gains, position = make_generator(self._seed, Purpose.INSTANCE, 0), np.ones((len(agents), self.dim)), 0
        for indices in np.split(np.arange(len(agents)), np.flatnonzero(np.diff(agents) != 1) + 1):
            first = int(agents[indices[0]])
            rng.bit_generator.advance((first - position) * (self.dim - 1))  # type: ignore[attr-defined]
            gains[indices, 1:] = rng.uniform(0.8, 0.99, (len(indices), self.dim - 1))
            position = first + len(indices)
        return gains

    def compute_variances(self, agents: np.ndarray) -> np.ndarray:
        """Return the diagonal of the stationary covariance of each agent's X(1)."""
        return np.cumprod(self.get_gains(agents) ** 2, axis=1)

    def get_gaussian_model(self, agent: int) -> GaussianModel:
        covariance = np.diag(self.compute_variances(np.array([agent]))[0])
        description = "Gaussian with mean 0; the variances are running products of the squared gains"
        return GaussianModel(2 * covariance, 4 * covariance, 1 if self._iid else self.dim, description)

    def set_up(self, block: Block) -> None:
        rng = make_generator(self._seed, Purpose.INSTANCE, 1)
        radius, direction = rng.random() ** (1 / self.dim), rng.standard_normal(self.dim)
        self.theta_star = direction * (radius / np.sqrt(np.sum(direction**2)))  # uniform in the unit ball
        variances = self.compute_variances(block.agents)
        self._variance_summaries = block.gather_by_agent(np.column_stack([variances[:, -1], variances.sum(axis=1)]))

    def get_curvature(self) -> Curvature:
        min_variances, traces = self._variance_summaries.T
        # Least mean squares on Gaussian inputs is stable up to about 1 / (trace + 2). Its tails grow heavy long before.
        safe_step = 0.25 / (float(traces.max()) + 2)
        return Curvature(2 * float(min_variances.mean()), safe_step)

    def get_linear_model(self) -> LinearModel:
        variances = self.compute_variances(np.arange(len(self._variance_summaries)))

        def get_max_step(preconditioner: np.ndarray) -> float:
            diagonal = preconditioner if preconditioner.ndim == 1 else preconditioner.diagonal()
            leverages = variances * np.abs(diagonal)
            return 0.5 / float(np.max(leverages.sum(axis=1) + 2 * leverages.max(axis=1)))

        curvature = 2 * variances.mean(axis=0)
        # The mean iterate's stationary variance is eps trace(G) / N, and u lies in the unit ball.
        return LinearModel(curvature, curvature, get_max_step, max_noise_gain=len(variances) / 4)

    def create_sampler(self, block: Block) -> Sampler:
        assert self.theta_star is not None
        gains, x = create_aligned_zeros(len(block.agents), self.dim), create_aligned_zeros(block.rows, self.dim)
        gains[:], noise = self.get_gains(block.agents), np.zeros(block.rows)
        kernel = create_row_kernel(Systems(gains, self.theta_star, x, noise, self._iid), block, self.dim)
        return Sampler([kernel], fingerprint_rows(gains, shared=self._iid), {"x": x, "noise": noise})
