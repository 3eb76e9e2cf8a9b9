"""The runs of a sweep: their names, their status, and their execution."""

import hashlib
import itertools
import json
import math
import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from ..api import parse_python_settings
from ..config import limits
from ..config.options import is_plain_value
from ..config.settings import TRANSIENT
from ..errors import (
    ConvergenceWarning,
    DcsaError,
    DivergedError,
    InputError,
    Interrupted,
    StopRequestedError,
    wrap_error,
)
from ..parallel.communicator import Communicator
from ..schedules import PowerLaw
from ..solver.request import Request
from ..solver.stop_condition import StopCondition
from .config import Config, parse_config
from .resume import find_started_run, run_or_resume

_PORTABLE_NAME = re.compile(r"[a-z0-9_.=,+-]{1,100}")
_PROBLEM_ARGUMENTS = ("agent", "theta0", "theta_star")


class SweepRun(NamedTuple):
    choices: dict[str, Any]  # the swept settings, as the table shows them
    label: str
    directory: Path
    config: Config


class RunStatus(NamedTuple):
    status: str  # as in run.json, or "refused", or "pending"
    exit_status: int
    error: str = ""

    @property
    def has_rows(self) -> bool:
        return self.status in ("finished", "interrupted", "diverged")


def build_runs(values: dict[str, Any], directory: Path) -> list[SweepRun]:
    """Validate every combination before any run starts. All share the seed, and therefore the random data."""
    axes = _build_axes(values.get("sweep"))
    runs, common = [], {key: value for key, value in values.items() if key != "sweep"}
    for combination in itertools.product(*axes.values()):
        labels, choices = (dict(zip(axes, part, strict=True)) for part in zip(*combination, strict=True))
        label = ", ".join(f"{key.replace('_', '-')}={value}" for key, value in labels.items())
        run_directory = directory / _get_directory_name(label)
        try:
            config = _parse_run_config(common | choices | {"out": run_directory, "quiet": True})
        except InputError as error:
            raise wrap_error(label, error) from None
        runs.append(SweepRun(labels, label, run_directory, config))
    return runs


def get_final_status(run: SweepRun) -> RunStatus | None:
    """Return the stored status of a run that has ended, or None if it has iterations left."""
    if (metadata := find_started_run(run.directory, run.config)) is None:
        return None
    settings = run.config.settings
    has_same_target = settings.iterations in (None, metadata.config["iterations"]) and settings.ci_half_width in (
        None,
        metadata.config.get("ci_half_width"),
    )
    has_ended = metadata.status == "diverged" or (metadata.status == "finished" and has_same_target)
    return RunStatus(metadata.status, metadata.exit_status) if has_ended else None


def execute_run(run: SweepRun, request: Request) -> RunStatus:
    """Start or resume the run in this process. Its failure is returned, so that the other runs continue."""
    if StopCondition(request.start_time, run.config.settings.time_limit).make_error():
        return RunStatus("pending", Interrupted.exit_code)
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the sweep issues one for all
            result = run_or_resume(Communicator(), run.config, request)
    except DivergedError:
        return RunStatus("diverged", DivergedError.exit_code)
    except Interrupted:
        return RunStatus("interrupted", Interrupted.exit_code)
    except StopRequestedError:
        return RunStatus("pending", Interrupted.exit_code)
    except DcsaError as error:
        return RunStatus("refused" if isinstance(error, InputError) else "failed", error.exit_code, str(error))
    return RunStatus(result.status, result.exit_status)


def _parse_run_config(values: dict[str, Any]) -> Config:
    if values.get("agent") is None:
        return parse_config(values)
    settings = {key: value for key, value in values.items() if key not in _PROBLEM_ARGUMENTS}
    return Config("python", None, parse_python_settings(None, settings), *map(values.get, _PROBLEM_ARGUMENTS))


def _build_axes(lists: Any) -> dict[str, list[tuple[Any, Any]]]:
    """Return the (label, value) pairs of each swept setting."""
    if not isinstance(lists, dict) or not lists:
        raise InputError('there is nothing to sweep; add a [sweep] table with lists, such as graph = ["line", "ring"]')
    lists = {key: choices.tolist() if hasattr(choices, "tolist") else choices for key, choices in lists.items()}
    for key, choices in lists.items():
        if key in TRANSIENT:
            raise InputError(f"{key} applies to the whole sweep; set it outside [sweep]")
        if not isinstance(choices, list | tuple | range) or not choices:
            raise InputError(f"[sweep] {key} must be a list of values, got {choices!r}")
    if (count := math.prod(map(len, lists.values()))) > limits.SWEEP_RUNS:
        raise InputError(f"the sweep has {count:,} combinations; the limit is {limits.SWEEP_RUNS:,}")
    axes = {}
    for key, choices in lists.items():
        labels = list(map(_get_label, choices))
        if len(set(map(str, labels))) < len(labels):
            labels = list(map(str, choices))
        has_equal_graph_labels = len(set(labels)) < len(labels) and any(hasattr(c, "adjacency") for c in choices)
        if has_equal_graph_labels or any(getattr(choice, "ndim", 0) > 1 for choice in choices):
            labels = [
                label if is_plain_value(choice) else f"{type(choice).__name__}{index}"
                for index, (label, choice) in enumerate(zip(labels, choices, strict=True))
            ]
        if len(set(labels)) < len(labels) or any(" at 0x" in str(label) for label in labels):
            raise InputError(f"[sweep] {key} must list distinct values, or functions with distinct names")
        axes[key] = list(zip(labels, choices, strict=True))
    return axes


def _get_label(value: Any) -> Any:
    """Files are labelled by their base names, so that a sweep can be moved."""
    if isinstance(value, list | tuple):
        return "+".join(str(_get_label(part)) for part in value)
    if isinstance(value, str | os.PathLike):
        return os.path.basename(value) if os.path.isabs(value) else os.fspath(value)
    if value is None or isinstance(value, int | float):
        return value
    return str(value) if isinstance(value, PowerLaw) else getattr(value, "__name__", None) or str(value)


def _get_directory_name(label: str) -> str:
    name = label.replace(" ", "").lower()
    if _PORTABLE_NAME.fullmatch(name) and name == label.replace(", ", ","):
        return name
    digest = hashlib.sha256(json.dumps(label).encode()).hexdigest()
    return f"{re.sub(r'[^a-z0-9_.=,+-]', '_', name)[:100]}-{digest[:8]}"
