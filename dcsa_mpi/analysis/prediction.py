"""Predicts the optimality error of a run from its linearized dynamics."""

from typing import Any

import numpy as np

from ..config.algorithm_settings import get_algorithm_choice
from ..config.options import format_flag
from ..config.settings import Settings
from ..engine.compression import get_consensus_gain
from ..network.network import Network
from ..network.sparse_matrix import SparseMatrix
from ..schedules import PowerLaw
from ..tuning.network_stability import compute_step_multiplier
from .agent_models import ChainSummary, Noise
from .assumptions import NO_SOLUTION
from .linear_dynamics import LinearDynamics
from .operator_properties import OperatorProperties
from .update_rule import UpdateRule, list_uncovered_settings, list_unmodelled_settings

_MAX_OSCILLATION_FRACTION = 0.07


def _compute_bias(
    operators: OperatorProperties, network: Network, settings: Settings, preconditioner: np.ndarray, eps: float
) -> np.ndarray | None:
    """Return the offset of the mean iterate that heterogeneous agents cause at the step `eps`, or None if unknown."""
    agent_count, dim = network.size, len(preconditioner)
    means = np.array([each.mean for each in operators.linearizations])
    means = (means - means.mean(axis=0)) @ preconditioner.T
    has_tracking = get_algorithm_choice(settings) == "gradient-tracking"
    if has_tracking or settings.centralized or not means.any() or not eps:
        return np.zeros(dim)
    if network.push_sum:
        return None
    gain = (1 - settings.link_loss) * get_consensus_gain(settings.compress, dim) / settings.local_steps
    mean_weights = SparseMatrix.from_sum(agent_count, network.weights).to_dense() / len(network.weights)
    slopes = eps * preconditioner @ np.array([each.negative_jacobian for each in operators.linearizations])
    offsets = _solve_coupled_agents(gain * (np.eye(agent_count) - mean_weights), slopes, eps * means)
    return None if offsets is None else offsets.mean(axis=0)


def _solve_coupled_agents(laplacian: np.ndarray, slopes: np.ndarray, right_side: np.ndarray) -> np.ndarray | None:
    """Solve `(laplacian @ x)[i] + slopes[i] @ x[i] = right_side[i]` for x. Return None if GMRES does not converge.

    A factorization would fill in on well-connected graphs. The preconditioner is the exact inverse for equal slopes.
    """
    from scipy.sparse.linalg import LinearOperator, gmres

    eigenvalues, modes = np.linalg.eigh((laplacian + laplacian.T) / 2)
    inverses = np.linalg.inv(eigenvalues[:, None, None] * np.eye(right_side.shape[1]) + slopes.mean(axis=0))

    def apply_preconditioner(vector: np.ndarray) -> np.ndarray:
        return modes @ np.matvec(inverses, modes.T @ vector.reshape(right_side.shape))

    def apply_system(vector: np.ndarray) -> np.ndarray:
        x = apply_preconditioner(vector)
        return (laplacian @ x + np.matvec(slopes, x)).ravel()

    operator = LinearOperator((right_side.size, right_side.size), apply_system, dtype=float)
    solution, exit_code = gmres(operator, right_side.ravel(), rtol=1e-9, restart=100, maxiter=5)
    return None if exit_code else apply_preconditioner(solution)


def _get_skip_reason(operators: OperatorProperties, summaries: list[ChainSummary], settings: Settings) -> str | None:
    if names := list_unmodelled_settings(settings):
        return f"the theory does not cover {' or '.join(map(format_flag, names))}"
    if not operators.has_solution:
        return NO_SOLUTION
    if operators.noise is None or (settings.no_communication and len(summaries) > 1):
        return "the agents have no unique common limit"
    if np.linalg.eigvals(operators.negative_jacobian).real.min() <= 0:
        return "the solution is not a stable equilibrium of the linearized dynamics"
    if any(summary.deterministic for summary in summaries):
        return "the samples are a fixed sequence, as in passes over a data set, and the model assumes random ones"
    return None


def predict_error(
    operators: OperatorProperties,
    summaries: list[ChainSummary],
    network: Network,
    settings: Settings,
    rule: UpdateRule,
    theta0: np.ndarray,
    iterations: int,
) -> dict[str, Any]:
    """Return the report's `prediction` section, for a run from the mean iterate `theta0`."""
    if reason := _get_skip_reason(operators, summaries, settings):
        return {"available": False, "reason": reason}
    if rule.is_tuned and settings.schedule == "constant":
        return {"available": False, "reason": f"the constant step is tuned in the run; give {format_flag('step_size')}"}
    assert operators.noise is not None
    step, multiplier, final_step = rule.step, compute_step_multiplier(network, settings), rule.step(iterations)
    preconditioner = np.eye(len(theta0)) if rule.preconditioner is None else rule.preconditioner
    negative_jacobian = preconditioner @ operators.negative_jacobian
    noise = Noise(*(preconditioner @ covariance @ preconditioner.T for covariance in operators.noise))
    markov = LinearDynamics(negative_jacobian, noise, network.size)
    iid = LinearDynamics(negative_jacobian, Noise(noise.autocovariances[:1], noise.autocovariances[0]), network.size)
    if markov.rates.real.min() <= 0:
        return {"available": False, "reason": f"the solution is unstable under this {format_flag('preconditioner')}"}

    bias = _compute_bias(operators, network, settings, preconditioner, final_step)
    squared_bias = None if bias is None else float(bias @ bias)
    bias = np.zeros(len(theta0)) if bias is None else bias
    initial_error = bias if rule.is_tuned else theta0 - operators.solution  # tuning removes the initial error early
    max_step = float(np.min(markov.rates.real / np.abs(markov.rates) ** 2)) if rule.is_tuned else np.inf
    error = markov.compute_error(iterations, lambda k: min(step(k) * multiplier, max_step), initial_error, bias)
    # A delay also excites oscillations of the mean, which the model omits. The factor 1/6 is fitted to runs.
    self_weight = network.weights[0].diagonal().mean() if settings.delay else 1.0
    noise_variance = final_step**2 * np.trace(noise.autocovariances[0]) / network.size
    oscillation = noise_variance * settings.delay * (1 - self_weight) / self_weight / 6
    if error is not None and oscillation > _MAX_OSCILLATION_FRACTION * error:
        reason = f"at this step size, {format_flag('delay')} causes oscillations that the model omits"
        return {"available": False, "reason": reason}

    section = {
        "available": True,
        "source": "exact" if operators.exact and not rule.is_tuned else "estimated",
        "optimality_error": error,
        "squared_bias": squared_bias,
        "best_one_over_k": markov.compute_optimal_constant(),
    }
    if isinstance(step, PowerLaw):
        scale = step.scale * multiplier
        for suffix, dynamics in (("", markov), ("_if_iid", iid)):
            if step.power == 0:
                floor = dynamics.compute_floor(scale)
                section[f"floor{suffix}"] = None if floor is None else floor + (squared_bias or 0.0)
            elif step.power == 1:
                section[f"one_over_k{suffix}"] = dynamics.compute_asymptotic_constant(scale)
                section["rate"] = min(1.0, 2 * scale * float(markov.rates.real.min()))
    return section | {"outside_theorem": list_uncovered_settings(settings)}
