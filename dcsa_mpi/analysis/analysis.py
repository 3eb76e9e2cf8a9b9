"""Assembles the report of `analyze`, as JSON values."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from ..config import limits
from ..config.options import format_flag
from ..config.settings import Settings
from ..engine.agent_problem import AgentProblem
from ..engine.problem import Problem
from ..engine.sampler import Block
from ..network.network import Network
from ..network.spectrum import compute_mixing_rate
from ..schedules import PowerLaw, StepSize
from . import assumptions
from .agent_models import AgentModel, ChainSummary, build_agent_models
from .operator_properties import OperatorProperties, compute_operator_properties
from .prediction import predict_error
from .theorem import MAX_EPS, Theorem
from .update_rule import UpdateRule, build_update_rule, list_uncovered_settings

_DEFAULT_ITERATIONS = 20_000

type Section = dict[str, Any]


class _ProgressList(list[AgentModel]):
    """Advances a progress bar in every pass over the agents. Newton's method makes their number unpredictable."""

    def __init__(self, models: list[AgentModel], progress: tqdm[Any]) -> None:
        super().__init__(models)
        self._progress, self._pass_count = progress, 0

    def __iter__(self) -> Iterator[AgentModel]:
        self._pass_count += 1
        for agent, model in enumerate(super().__iter__(), 1):
            self._progress.set_postfix_str(f"pass {self._pass_count}, agent {agent}/{len(self)}", refresh=False)
            self._progress.update()
            yield model


def _describe_value(value: Any, exact: bool) -> Section:
    """A value of None means that the quantity does not exist."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    elif value is not None and not math.isfinite(value):
        value = None
    return {"value": value, "source": "exact" if exact else "estimated"}


def _describe_verdicts(verdicts: dict[str, assumptions.Verdict]) -> Section:
    return {number: {"verdict": verdict, "reason": reason} for number, (verdict, reason) in sorted(verdicts.items())}


def _describe_chain(agent: int, summary: ChainSummary, eps: float) -> Section:
    chain, time, exact = summary.chain, summary.correlation_time, summary.exact
    section: Section = {"agent": agent, "source": "exact" if exact else "estimated", "note": summary.note}
    if chain is not None:
        distribution = chain.distribution
        if distribution is not None and summary.states is not None:
            distribution = np.bincount(summary.states, distribution)
        section |= {"ergodic": chain.ergodic, "period": chain.period, "fault": chain.fault}
        section["stationary_law"] = None if distribution is None else distribution.tolist()
        return section | {"mixing_time": chain.compute_mixing_time(eps), "rho": chain.rho, "beta": chain.beta}
    section |= {"ergodic": exact or None, "period": 1 if exact else None, "fault": None, "stationary_law": None}
    if time is None:
        return section | {"mixing_time": None, "rho": None, "beta": None}
    beta = max(1, time) / math.log(4)
    if exact:
        return section | {"mixing_time": time, "rho": 0.0, "beta": beta}
    # The autocorrelation of F has decayed to 1/4 after `time` steps. The chain itself mixes no faster.
    return section | {"mixing_time": math.ceil(-beta * math.log(eps)), "rho": math.exp(-1 / beta), "beta": beta}


def _describe_theorem(
    report: Section,
    operators: OperatorProperties,
    summaries: list[ChainSummary],
    settings: Settings,
    rule: UpdateRule,
    theta0: np.ndarray,
) -> Section:
    gap, chains, step = report["network"]["spectral_gap"]["value"], report["chains"], rule.step
    if names := list_uncovered_settings(settings):
        return {"available": False, "reason": f"it does not cover {' or '.join(map(format_flag, names))}"}
    if failed := [number for number, each in report["assumptions"].items() if each["verdict"] == assumptions.FAILS]:
        reason = f"Assumption {failed[0]} fails" if len(failed) == 1 else f"Assumptions {' and '.join(failed)} fail"
        return {"available": False, "reason": reason}
    if not (gap and operators.has_solution and operators.alpha > 0) or any(chain["beta"] is None for chain in chains):
        return {"available": False, "reason": "a mixing time, the solution, alpha or sigma_2 is not known"}
    rho = max(chain["rho"] for chain in chains)

    @functools.cache
    def compute_tau(eps: float) -> float:
        tau = 1
        for summary, chain in zip(summaries, chains, strict=True):
            if summary.chain is None:
                tau = max(tau, math.ceil(-chain["beta"] * math.log(eps)))
            elif summary.chain.compute_distance(tau) > eps:
                tau = summary.chain.compute_mixing_time(eps) or tau
        return max(rho / (1 - rho), tau)

    agent_count = len(theta0)
    theorem = Theorem(
        agent_count=agent_count,
        alpha=operators.alpha / agent_count,
        lipschitz=operators.lipschitz,
        bound=operators.bound,
        sigma_2=1 - gap,
        beta=max(max(1.0, rho / (1 - rho)) / math.log(4), *(chain["beta"] for chain in chains)),
        tau=compute_tau,
        solution_squared_norm=float(operators.solution @ operators.solution),
        initial_term=float(4 * agent_count * theta0.var(axis=0).sum() + 7 * np.sum(theta0.mean(axis=0) ** 2)),
    )
    first_step, bound, is_admitted = min(step(0), MAX_EPS) or MAX_EPS, None, False
    if isinstance(step, PowerLaw) and rule.preconditioner is None and not rule.is_tuned:
        bound, is_admitted = theorem.compute_error_bound(step, report["iterations"]), theorem.admits_step(step)
    predicted = report["prediction"].get("optimality_error")
    return {
        "available": True,
        "source": "exact" if operators.exact and operators.affine else "estimated",
        "rho": rho,
        "beta": theorem.beta,
        "tau": compute_tau(first_step),
        **theorem.compute_constants(first_step)._asdict(),
        "largest_constant_step": theorem.compute_max_constant_step(),
        "smallest_diminishing_step": str(theorem.compute_diminishing_step()),
        "admits_this_step": is_admitted,
        "bound": bound,
        "bound_over_prediction": bound / predicted if bound and predicted else None,
    }


def _get_skip_reason(problem: Problem, agent_count: int) -> str:
    """Return why the chains and operators cannot be analysed, or an empty string."""
    if problem.analysis_skip_reason:
        return problem.analysis_skip_reason
    if (
        agent_count > limits.ANALYSED_AGENTS
        or problem.dim > limits.ANALYSED_DIM
        or agent_count * problem.dim**2 > limits.ANALYSED_VALUES
    ):
        return (
            f"chains and operators are analysed up to {limits.ANALYSED_AGENTS:,} agents, d = {limits.ANALYSED_DIM} and "
            f"N d^2 = {limits.ANALYSED_VALUES:,}"
        )
    if problem.theta_star_at is not None:
        return "the solution changes over time, which the theory does not cover"
    agents = [problem.create_agent(index) for index in range(agent_count)] if isinstance(problem, AgentProblem) else []
    if any(agent.transition_takes_theta for agent in agents):
        return "a transition depends on theta, which the theory does not cover"
    if sum(agent.shared_rng for agent in agents) > 1:
        return "with shared_rng the agents' samples are dependent, and the analysis assumes independent ones"
    return ""


def analyze_problem(problem: Problem, block: Block, network: Network, settings: Settings, step: StepSize) -> Section:
    """Return the report for a problem that is set up on a block of all agents."""
    mixing_rate, agent_count = compute_mixing_rate(network), network.size
    iterations = settings.iterations or problem.default_iterations or _DEFAULT_ITERATIONS
    report: Section = {"problem": problem.name, "agents": agent_count, "dim": problem.dim, "iterations": iterations}
    report["network"] = {
        "name": network.name,
        "meaning": mixing_rate.meaning,
        "window": mixing_rate.window,
        "sigma_2": _describe_value(mixing_rate.sigma_2, True),
        "spectral_gap": _describe_value(mixing_rate.gap, True),
    }
    verdicts = {"4": assumptions.check_weights(network, settings)}
    if reason := _get_skip_reason(problem, agent_count):
        rule = build_update_rule(step, None, network, settings)
        report |= {"step_size": rule.describe_step(), "tuned": rule.is_tuned}
        return report | {"assumptions": _describe_verdicts(verdicts), "skipped": reason}

    theta0, bar_format = problem.get_initial_theta(block), "analysing{postfix} [{elapsed}]"
    with tqdm(
        bar_format=bar_format, delay=1.0, mininterval=0.5, miniters=1, leave=False, disable=settings.quiet
    ) as bar:
        models = _ProgressList(list(build_agent_models(problem, block)), bar)
        operators = compute_operator_properties(models, theta0.mean(axis=0), problem.theta_star, settings.seed)
        summaries = [model.summarize_chain(operators.solution) for model in models]
    linear_model = problem.get_linear_model()
    curvature = None if linear_model is None else linear_model.curvature
    rule = build_update_rule(step, operators.negative_jacobian if curvature is None else curvature, network, settings)
    eps = min(MAX_EPS, rule.step(iterations)) or MAX_EPS
    report |= {"step_size": rule.describe_step(), "tuned": rule.is_tuned, "mixing_time_at": eps}
    report["chains"] = [_describe_chain(agent, summary, eps) for agent, summary in enumerate(summaries)]

    is_global = operators.exact and operators.affine
    solution = operators.solution if operators.has_solution and operators.noise else None
    report["operator"] = {
        "affine": operators.affine,
        "theta_star": _describe_value(solution, problem.theta_star is not None or operators.exact),
        "alpha": _describe_value(operators.alpha, is_global),
        "alpha_per_agent": _describe_value(operators.alpha / agent_count, is_global),
        "L": _describe_value(operators.lipschitz, is_global),
        "B": _describe_value(operators.bound, is_global),
    }
    verdicts["1"] = assumptions.check_ergodicity(summaries)
    verdicts["2"] = assumptions.check_lipschitz_continuity(operators, summaries)
    verdicts["3"] = assumptions.check_strong_monotonicity(operators)
    report["assumptions"] = _describe_verdicts(verdicts)
    report["prediction"] = predict_error(operators, summaries, network, settings, rule, theta0.mean(axis=0), iterations)
    report["theorem"] = _describe_theorem(report, operators, summaries, settings, rule, theta0)
    return report
