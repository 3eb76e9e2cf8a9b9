"""Verifies that a resume continues the problem that was saved.

There are three checks per agent: the sampler's fingerprint; digests of the values that the user's functions can read;
and the operator's values on the saved sample, which also cover inputs that cannot be inspected.
"""

import re
from typing import Any

import numpy as np

from ..algorithms.catalog import get_user_functions
from ..config.options import format_flag
from ..config.settings import Settings
from ..engine.problem import Problem
from ..engine.serialization import deserialize_states, serialize_states
from ..engine.state import State
from ..errors import InputError
from ..parallel.watchdog import monitor_call
from ..schedules import PowerLaw
from .input_digests import Digest, InputDigester

_PROJECTION_COUNT = 4
_RELATIVE_TOLERANCE = 1e-5  # allows for float32 operators on another CPU
_STREAM = "stream"
_SETTING_FUNCTION = "algorithm or prox"  # with an index, the stored path of any function in the settings


class ResumeCheck:
    """Covers one rank's agents. No method is collective."""

    def __init__(self, problem: Problem, state: State, settings: Settings) -> None:
        self._problem, self._state = problem, state
        self._functions = _get_setting_functions(settings)
        self._initial_digests = self._compute_digests()
        self._saved_probes: dict[int, np.ndarray] = {}

    def compute_arrays(self, is_new_process: bool) -> tuple[dict[str, np.ndarray], str]:
        """Return the per-agent arrays for a checkpoint, and the reason why a resume will be refused, if it will be.

        With `is_new_process`, a resume can only reinitialize the user's variables.
        """
        if not (self._functions or self._has_user_operators()):
            return {}, ""
        current_digests = self._compute_digests() if self._state.iteration else self._initial_digests
        records, obstacles, has_side_effects = [], [], False
        for agent, initial, current in zip(
            self._state.block.agents, self._initial_digests, current_digests, strict=True
        ):
            record, modified_paths = _build_record(initial, current)
            stream_paths = [path for path, value in record.items() if value == _STREAM]
            records.append(record)
            has_side_effects |= bool(modified_paths or stream_paths)
            obstacles += [
                _describe_hidden_state(agent, path) for path in stream_paths + modified_paths * is_new_process
            ]
        packed = serialize_states(records)
        arrays = {"input_digests": packed["packed"], "input_digest_lengths": packed["lengths"]}
        # An extra call could advance a hidden counter, and one iteration must pass before that can be ruled out.
        if self._state.iteration and not has_side_effects and self._has_user_operators():
            arrays["operator_probes"] = self._probe_operators()
        return arrays, next(iter(obstacles), "")

    def verify_inputs(self, saved: dict[str, np.ndarray]) -> None:
        """Compare one part of a checkpoint with the problem, before it is loaded."""
        agents = saved["agents"].tolist()
        indices = np.searchsorted(self._state.block.agents, agents).tolist()
        records: list[dict[str, int | str]] = [{}] * len(agents)
        if "input_digests" in saved:
            records = deserialize_states({"packed": saved["input_digests"], "lengths": saved["input_digest_lengths"]})
        for agent, index, fingerprint, record in zip(agents, indices, saved["fingerprints"], records, strict=True):
            if self._state.sampler.fingerprints[index] != fingerprint:
                raise _make_error(f"agent {agent} has other data, parameters or code, or another Python version")
            for path, value in record.items():
                if value == _STREAM:
                    raise _make_error(_describe_hidden_state(agent, path))
                if (digest := self._initial_digests[index].get(path)) is None or digest.value != value:
                    raise _make_error(f"{_describe_path(agent, path)} differs from its value at the checkpoint")
        self._saved_probes.update(zip(indices, saved.get("operator_probes", ()), strict=False))

    def verify_operators(self) -> None:
        """Compare the operators' values with the saved ones, after the state is loaded."""
        if not self._saved_probes:
            return
        probes = self._probe_operators()
        for index, saved in self._saved_probes.items():
            tolerance = _RELATIVE_TOLERANCE * np.abs(saved[np.isfinite(saved)]).max(initial=0.0)
            if not np.allclose(probes[index], saved, rtol=0, atol=tolerance, equal_nan=True):
                raise _make_error(
                    f"agent {self._state.block.agents[index]}'s operator returns other values for the same arguments"
                )

    def _has_user_operators(self) -> bool:
        return bool(self._problem.get_user_objects(int(self._state.block.agents[0])))

    def _compute_digests(self) -> list[dict[str, Digest]]:
        digester, digests = InputDigester(), []
        for agent in self._state.block.agents.tolist():
            # The operator comes last, so that a value gets a path below it only if nothing else can reach that value.
            objects = sorted(self._problem.get_user_objects(agent).items(), key=lambda item: item[0] == "operator")
            functions = self._functions if agent == 0 else {}
            digests.append(digester.compute_digests(functions | dict(objects)) if objects or functions else {})
        return digests

    def _probe_operators(self) -> np.ndarray:
        """Return [agents, 2, projections]: F at each agent's iterate and at a nearby point."""
        theta = self._state.theta[:, 0]
        weights = np.cos(np.outer(np.arange(1, theta.shape[1] + 1), np.arange(1, _PROJECTION_COUNT + 1)))
        with np.errstate(all="ignore"), monitor_call("the operator"):
            values = self._state.evaluate(np.stack([theta, theta * (1 + weights[:, 0] / 4)]))
            return np.einsum("mad,dp->amp", values, weights)


def _get_setting_functions(settings: Settings) -> dict[str, Any]:
    functions = {
        f"{_SETTING_FUNCTION} {index}": function for index, function in enumerate(get_user_functions(settings))
    }
    is_function = callable(settings.step_size) and not isinstance(settings.step_size, PowerLaw)
    return functions | ({"step_size": settings.step_size} if is_function else {})


def _build_record(initial: dict[str, Digest], current: dict[str, Digest]) -> tuple[dict[str, int | str], list[str]]:
    """Return the digests that a resume must match, and the paths of the state that the run has modified."""
    record: dict[str, int | str] = {}
    modified_paths = []
    for path, digest in current.items():
        previous = initial.get(path)
        if digest.is_stream:
            record[path] = _STREAM
        elif digest == previous:
            record[path] = digest.value
        elif previous is None or previous.is_none:
            pass  # initialized on first use
        elif not (digest.is_buffer and path.startswith("operator")):  # the probes show if that is more than a cache
            record[path] = digest.value
            modified_paths.append(path)
    return record, modified_paths


def _describe_path(agent: int, path: str) -> str:
    if match := re.match(rf"{_SETTING_FUNCTION} \d+(?:: )?", path):
        function = "your algorithm, prox, attack or aggregator"
        return f"`{variable}` in {function}" if (variable := path[match.end() :]) else function
    return f"agent {agent}'s `{path}`"


def _describe_hidden_state(agent: int, path: str) -> str:
    if path == "data":
        return f"agent {agent}'s data is an iterator, whose position a checkpoint cannot restore, unlike a sequence's"
    return f"{_describe_path(agent, path)} is state that changes outside x, which a checkpoint does not hold"


def _make_error(reason: str) -> InputError:
    return InputError(
        f"the problem is not the one that was saved: {reason}. Restore it, or set "
        f"{format_flag('allow_changes')} to continue anyway"
    )
