"""The settings that are common to all problems."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import limits
from .algorithm_settings import AlgorithmSettings
from .fault_settings import FaultSettings
from .options import (
    declare_option,
    declare_switch,
    format_flag,
    make_choice_parser,
    make_integer_parser,
    parse_below_one,
    parse_fraction,
    parse_name_or_path,
    parse_path,
    parse_positive,
)


def _parse_step_size(value: Any) -> Any:
    if callable(value):
        return value
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        from ..schedules import constant

        return constant(value)  # one for each coordinate
    if str(value).lower() == "auto":
        return "auto"
    try:
        return parse_positive(value)
    except ValueError:
        raise ValueError("a number above 0, or auto") from None


def _parse_graph(value: Any) -> Any:
    if isinstance(value, str) and "," in value and not os.path.exists(value):
        value = [part.strip() for part in value.split(",")]
    if isinstance(value, list | tuple):
        return [_parse_graph(part) if isinstance(part, str | os.PathLike) else part for part in value]
    if isinstance(value, str) and value.lower().startswith("gossip:"):
        return "gossip:" + parse_name_or_path(value.partition(":")[2])
    return parse_name_or_path(value)


def _parse_compression(value: Any) -> str:
    method, _, amount = str(value).lower().partition(":")
    try:
        if method in ("top-k", "top_k", "topk") and (fraction := parse_fraction(amount)) > 0:
            return f"top-k:{fraction!r}"
        if method == "bits":
            return f"bits:{make_integer_parser(1, 32)(amount)}"
    except ValueError:
        pass
    raise ValueError("top-k:FRACTION with a fraction above 0 and up to 1, or bits:B with B from 1 to 32")


def _parse_preconditioner(value: Any) -> Any:
    """Return "auto", "none", or a float array of shape [d] or [d, d]."""
    if value is None or (isinstance(value, str) and value.strip().lower() in ("auto", "none")):
        return str(value).strip().lower()
    import numpy as np

    expected = "auto, none, or a vector or square matrix of finite numbers, also as 1,0;0,2 or in a text or .npy file"
    try:
        if isinstance(value, str | os.PathLike):
            path = parse_path(value)
            if path.endswith(".npy"):
                value = np.load(path)
            else:
                text = Path(path).read_text("utf-8-sig") if os.path.isfile(path) else str(value).replace(";", "\n")
                value = np.loadtxt(text.replace(",", " ").splitlines(), ndmin=1)
        array = np.asarray(value).astype(float, casting="same_kind")
    except OSError, EOFError, ValueError, TypeError:
        raise ValueError(expected) from None
    is_vector_or_square = array.ndim in (1, 2) and array.shape[0] == array.shape[-1] > 0
    if not (is_vector_or_square and np.isfinite(array).all()):
        raise ValueError(expected)
    return array


@dataclass(frozen=True)
class SizeSettings:
    """size of the run"""

    agents: int | None = declare_option(
        None,
        make_integer_parser(1, limits.AGENTS),
        "N",
        "number of agents (default: from the graph or data, else one per rank, else 50)",
    )
    iterations: int | None = declare_option(
        None,
        make_integer_parser(0, limits.ITERATIONS),
        "K",
        "number of iterations (default: 20,000, or more until converged)",
    )
    ci_half_width: float | None = declare_option(
        None, parse_positive, "H", "run until the half-width of every 95% confidence interval is at most H"
    )
    seed: int = declare_option(
        0, make_integer_parser(0, 2**63 - 1), "S", "fixes the problem instance and every random stream"
    )
    replicas: int = declare_option(
        1, make_integer_parser(1, limits.REPLICAS), "R", "independent repetitions on the same problem instance"
    )


@dataclass(frozen=True)
class StepSettings:
    """step size, EPS/(k+K0)^P"""

    schedule: str | None = declare_option(
        None,
        make_choice_parser("schedule", "constant", "diminishing"),
        "constant|diminishing",
        "form of the step size (default: diminishing)",
    )
    step_size: Any = declare_option(None, _parse_step_size, "EPS|auto", "step size EPS/(k+1) (default: tuned)")
    step_offset: float | None = declare_option(None, parse_positive, "K0", "offset of k (default: 1 with a given EPS)")
    step_power: float | None = declare_option(None, parse_positive, "P", "exponent (default: 1 with a given EPS)")
    preconditioner: Any = declare_option(
        None,
        _parse_preconditioner,
        "auto|none|G",
        "a vector or matrix G that multiplies every F_i, as 1,0;0,2 or a file; by default tuned with the step size",
        parses_none=True,
    )

    def __post_init__(self) -> None:
        has_decay = self.step_offset is not None or self.step_power is not None
        if has_decay and self.schedule == "constant":
            raise InputError(
                f"{format_flag('step_offset')} and {format_flag('step_power')} apply to a diminishing step, but "
                f"{format_flag('schedule')} is constant"
            )
        if callable(self.step_size) and (has_decay or self.schedule):
            raise InputError("a step size that is a function of k takes no schedule, step_offset or step_power")


@dataclass(frozen=True)
class NetworkSettings:
    """network"""

    graph: Any = declare_option(
        None,
        _parse_graph,
        "NAME|FILE",
        "line (default), ring, star, complete, grid, torus, hypercube, exponential, random-regular, erdos-renyi, "
        "geometric, small-world, directed-ring, one-peer-exponential, gossip[:GRAPH], a file, or A,B,... in turn",
    )
    directed: bool = declare_switch("read an edge list or matrix as one-way links, and use push-sum")
    weights: Any = declare_option(
        None,
        parse_name_or_path,
        "RULE|FILE",
        "lazy-metropolis (default), metropolis, max-degree, best-constant or a matrix",
    )
    link_loss: float = declare_option(0.0, parse_below_one, "P", "the probability that a link is down in an iteration")
    local_steps: int = declare_option(
        1, make_integer_parser(1, limits.ITERATIONS), "H", "exchange only in every H-th iteration"
    )
    delay: int = declare_option(
        0, make_integer_parser(0, limits.DELAY), "D", "mix neighbours' values that are D iterations old"
    )
    compress: str | None = declare_option(
        None, _parse_compression, "top-k:FRACTION|bits:B", "send less, with error feedback"
    )
    tracking: bool = declare_switch("track the network's mean direction, which removes the bias of a constant step")
    centralized: bool = declare_switch("baseline: one iterate that steps along the mean of all agents' operators")
    no_communication: bool = declare_switch("baseline: every agent learns alone")


@dataclass(frozen=True)
class OutputSettings:
    """output and safety"""

    out: str | None = declare_option(None, parse_path, "DIR", "output directory (default: a new one under runs/)")
    log_every: int | None = declare_option(
        None,
        make_integer_parser(1, limits.ITERATIONS),
        "M",
        "iterations between rows of metrics.csv (default: 20 rows per decade)",
    )
    checkpoint_every: float | None = declare_option(
        None, parse_positive, "SECONDS", "time between checkpoints (default: 30, or more if saving is slow)"
    )
    time_limit: float | None = declare_option(
        None, parse_positive, "SECONDS", "save and stop after this time, with exit status 75"
    )
    stall_timeout: float = declare_option(
        600.0, parse_positive, "SECONDS", "end the job if a rank or a call of your code blocks this long"
    )
    record_theta: bool = declare_switch("store every agent's iterate at each log point, as `trajectory` in result.npz")
    quiet: bool = declare_switch("print only errors and warnings")


@dataclass(frozen=True)
class Settings(OutputSettings, FaultSettings, AlgorithmSettings, NetworkSettings, StepSettings, SizeSettings):
    """The settings of all groups."""

    def validate_rank_count(self, rank_count: int, agent_count: int | None) -> None:
        """Raise `InputError` if the run cannot use `rank_count` ranks. `agent_count` is None until it is known."""
        if agent_count and rank_count > agent_count:
            raise InputError(
                f"there are {rank_count} ranks but only {agent_count} agents; every rank needs an agent, so start at "
                f"most {agent_count} ranks, or add agents"
            )
        if self.centralized and rank_count > 1:
            raise InputError(f"{format_flag('centralized')} requires one process, but there are {rank_count} ranks")


GROUPS = (SizeSettings, StepSettings, NetworkSettings, AlgorithmSettings, FaultSettings, OutputSettings)
# These apply to one invocation, and are not stored.
TRANSIENT = ("out", "time_limit", "quiet")
# A resume may change these.
RESUMABLE = ("iterations", "ci_half_width", "checkpoint_every", "time_limit", "stall_timeout", "quiet")
