"""Runs a launcher, forwards its output and this process's signals, and ensures that the job terminates."""

import codecs
import contextlib
import math
import os
import re
import select
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from ..errors import DcsaError, InputError
from ..parallel import signals
from .command import Placement
from .host_monitor import HostMonitor
from .host_watchdog import find_job_processes, kill_processes
from .status_channel import StatusDecoder

# How long a launcher may outlive its job. One that has lost a host can wait indefinitely.
_TIMEOUT_AFTER_ERROR, _TIMEOUT_AFTER_EXIT = 10.0, 300.0
_KILL_DELAY_SECONDS = 3.0
_ERROR_LINE = re.compile(r"^dcsa: error:", re.MULTILINE)
# Open MPI's notices of an exit status that we chose. They would hide our message, and version 5 cannot disable them.
_LAUNCHER_NOTICE = re.compile(
    r"-{50,}\n(?:\S+ detected that one or more processes exited with non-zero status|Primary job +terminated normally"
    r"|MPI_ABORT was invoked|\S+ has exited due to process rank \d+ with PID \d+ on node \S+ calling).*?\n-{50,}\n"
    r"|\S+: Forwarding signal \d+ to job\n|\0",
    re.DOTALL,
)


@dataclass
class Job:
    """One start of the launcher."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    status: dict[str, Any] = field(default_factory=dict)  # the latest value of each field that rank 0 has sent
    on_status: Callable[[dict[str, Any]], None] = lambda fields: None
    launcher_status: int | None = None
    has_printed_error: bool = False
    lost_hosts: list[str] = field(default_factory=list)

    def update_status(self, fields: dict[str, Any]) -> None:
        self.status.update(fields)
        self.on_status(fields)

    @property
    def exit_status(self) -> int | None:
        """The exit status that the ranks chose, or None after a crash."""
        if "exit_status" in self.status or not self.has_printed_error or self.lost_hosts:
            return self.status.get("exit_status")
        return InputError.exit_code if self.launcher_status == InputError.exit_code else DcsaError.exit_code

    def describe_failure(self) -> str:
        if self.lost_hosts:
            return f"lost host {', '.join(self.lost_hosts)}"
        cause = "a rank failed" if self.status else "the ranks did not start"
        return f"{cause} (the launcher's exit status was {self.launcher_status})"


class Supervisor:
    """A context in which SIGINT, SIGTERM and SIGUSR1 are forwarded to jobs.

    Args:
        is_single_run: The first SIGINT or SIGTERM lets a run that has a directory save, and any error ends the job.
        redirect_stdout: Write the job's output to `sys.stdout`, as a notebook needs, not to the file descriptor.
    """

    def __init__(self, is_single_run: bool = False, redirect_stdout: bool = False) -> None:
        self._is_single_run, self._redirect_stdout = is_single_run, redirect_stdout
        self._signals = list(signals.received)
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                self._previous_handlers[number] = signal.signal(number, lambda value, _: self._signals.append(value))
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    @property
    def is_signalled(self) -> bool:
        return bool(self._signals)

    @property
    def stop_signals(self) -> list[int]:
        """The SIGINTs and SIGTERMs received so far."""
        return [number for number in self._signals if number != signal.SIGUSR1]

    def run_job(
        self,
        job: Job,
        placement: Placement,
        python_arguments: list[str],
        monitor: HostMonitor | None = None,
        variables: dict[str, str] | None = None,
    ) -> None:
        """Run `python ARGUMENTS` on the ranks, and record the outcome in `job`, whose id must be an argument."""
        argv, environment = placement.build_command()
        try:
            # In its own process group the launcher does not get the terminal's SIGINT, on which it kills the ranks.
            launcher = subprocess.Popen(
                [*argv, sys.executable, *python_arguments],
                env=environment | (variables or {}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if self._redirect_stdout else None,
                stderr=subprocess.PIPE,
                process_group=0,
                preexec_fn=signals.set_parent_death_signal,
            )
        except OSError as error:
            raise InputError(f"cannot start the launcher {argv[0]}: {error.strerror}") from None
        with launcher:
            try:
                self._wait_for_launcher(launcher, job, monitor)
            finally:
                _terminate_job(launcher, job)
        job.launcher_status = launcher.returncode

    def _wait_for_launcher(self, launcher: subprocess.Popen[bytes], job: Job, monitor: HostMonitor | None) -> None:
        """Return when the launcher has exited or must be terminated."""
        output, has_forwarded_signal, deadline = _OutputForwarder(launcher, job), False, math.inf
        while time.monotonic() < deadline:
            has_exited = launcher.poll() is not None
            if not output.forward_available(0.0 if has_exited else 0.1) and has_exited:
                return
            can_save = self._is_single_run and "directory" in job.status
            if len(self.stop_signals) > can_save or (monitor and monitor.has_lost_host()):
                return
            if self.is_signalled and job.status.get("handles_signals") and not has_forwarded_signal:
                launcher.send_signal(signal.SIGUSR1)
                has_forwarded_signal = True
            if has_exited or (self._is_single_run and (job.has_printed_error or job.status.get("status") == "failed")):
                deadline = min(deadline, time.monotonic() + _TIMEOUT_AFTER_ERROR)
            elif "exit_status" in job.status:
                deadline = min(deadline, time.monotonic() + _TIMEOUT_AFTER_EXIT)


class _OutputForwarder:
    def __init__(self, launcher: subprocess.Popen[bytes], job: Job) -> None:
        self._job, self._stderr = job, launcher.stderr
        self._status_decoder = StatusDecoder(job.id, job.update_status)
        make_decoder = codecs.getincrementaldecoder("utf-8")
        self._text_decoders = {pipe: make_decoder("replace") for pipe in (launcher.stdout, launcher.stderr) if pipe}

    def forward_available(self, timeout: float) -> bool:
        """Return False if there was no output for `timeout` seconds, or all pipes are closed."""
        pipes = select.select(list(self._text_decoders), [], [], timeout if self._text_decoders else timeout / 20)[0]
        for pipe in pipes:
            if not (data := os.read(pipe.fileno(), 1 << 16)):
                del self._text_decoders[pipe]
            elif pipe is self._stderr:
                text = self._text_decoders[pipe].decode(self._status_decoder.extract_messages(data))
                self._job.has_printed_error |= bool(_ERROR_LINE.search(text))
                print(_LAUNCHER_NOTICE.sub("", text), end="", file=sys.stderr, flush=True)
            else:
                print(self._text_decoders[pipe].decode(data), end="", flush=True)
        return bool(pipes)


def _terminate_job(launcher: subprocess.Popen[bytes], job: Job) -> None:
    """Terminate the launcher, its process group (such as an ssh to a lost host), and the ranks on this host."""
    processes = set() if launcher.poll() == 0 else find_job_processes(job.id)
    launcher.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        launcher.wait(_KILL_DELAY_SECONDS)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(launcher.pid, signal.SIGKILL)
    kill_processes(processes)
