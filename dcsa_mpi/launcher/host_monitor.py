"""Detects lost hosts, with one ssh session per host. Launchers detect them late or never, and do not name them."""

import contextlib
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import time

from ..parallel.signals import set_parent_death_signal
from . import host_watchdog
from .command import Placement, is_in_allocation

_LOGIN_TIMEOUT_SECONDS = 60.0
_LOGOUT_TIMEOUT_SECONDS = 3.0
_CUSTOM_LOGIN_VARIABLE = re.compile(r"\w+_MCA_plm|(I_MPI_)?HYDRA_(LAUNCHER|BOOTSTRAP)")


class _Session:
    """An ssh session that runs `host_watchdog`."""

    def __init__(self, host: str, ssh_options: str, job_id: str) -> None:
        variables = [f"{name}={os.environ[name]}" for name in ("PYTHONPATH", "LD_LIBRARY_PATH") if name in os.environ]
        remote_command = shlex.join(["env", *variables, sys.executable, "-P", host_watchdog.__file__])
        # A separate process sends the heartbeat, so that suspending the supervisor does not end the job.
        self._heartbeat = _start_process(["sh", "-c", f"while echo {job_id}; do sleep 1; done"], subprocess.DEVNULL)
        assert self._heartbeat.stdout
        with self._heartbeat.stdout as pipe:
            self._ssh = _start_process(["env", "ssh", "-T", *ssh_options.split(), host, remote_command], pipe.fileno())
        self._job_id = job_id

    def get_login_error(self, deadline: float) -> str | None:
        """Wait until the watchdog responds. If it does not, return the last line that ssh printed."""
        assert self._ssh.stdout
        output, pipe = "", self._ssh.stdout.fileno()
        while select.select([pipe], [], [], max(0.0, deadline - time.monotonic()))[0] and (data := os.read(pipe, 4096)):
            output += data.decode(errors="replace")
            if self._job_id in output:
                return None
        return (output.strip() or "no response").splitlines()[-1]

    def has_ended(self) -> bool:
        return self._ssh.poll() is not None

    def stop_heartbeat(self) -> None:
        _kill_process_group(self._heartbeat)

    def close(self, deadline: float) -> bool:
        """Return whether the watchdog exited normally before `deadline`."""
        self.stop_heartbeat()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._ssh.communicate(timeout=max(0.0, deadline - time.monotonic()))
        _kill_process_group(self._ssh)
        return self._ssh.returncode == 0


def _start_process(argv: list[str], stdin: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
        preexec_fn=set_parent_death_signal,
    )


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with process:
            os.killpg(process.pid, signal.SIGKILL)


def _is_local_host(host: str) -> bool:
    if host in (socket.gethostname(), socket.gethostname().partition(".")[0]):
        return True
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.bind((host, 0))  # succeeds only for an address of this host
        return True
    return False


class HostMonitor:
    """Monitors the remote hosts of a placement, for one job at a time."""

    def __init__(self, placement: Placement) -> None:
        self._ssh_options = placement.ssh_options
        self._remote_hosts = [host for host in placement.host_slots if not _is_local_host(host)]
        self._sessions: dict[str, _Session] = {}
        # Here the launcher may reach hosts that refuse a plain ssh login.
        self._is_login_optional = is_in_allocation() or any(map(_CUSTOM_LOGIN_VARIABLE.match, os.environ))

    def open_sessions(self, job_id: str) -> dict[str, str]:
        """Log in to all hosts concurrently, and return the error for each one that is unreachable."""
        self._sessions = {host: _Session(host, self._ssh_options, job_id) for host in self._remote_hosts}
        deadline = time.monotonic() + _LOGIN_TIMEOUT_SECONDS
        errors = {
            host: error for host, session in self._sessions.items() if (error := session.get_login_error(deadline))
        }
        for host in errors:
            self._sessions.pop(host).close(deadline=0.0)
        if self._is_login_optional:  # only a host that has accepted a login can be found unreachable later
            self._is_login_optional, self._remote_hosts = False, list(self._sessions)
            return {}
        return errors

    def has_lost_host(self) -> bool:
        return any(session.has_ended() for session in self._sessions.values())

    def close_sessions(self, wait_for_watchdogs: bool) -> list[str]:
        """Return the lost hosts. With `wait_for_watchdogs`, none of them can still be writing the run's directory."""
        timeout = _LOGOUT_TIMEOUT_SECONDS + wait_for_watchdogs * host_watchdog.HEARTBEAT_TIMEOUT_SECONDS
        sessions, self._sessions, deadline = self._sessions, {}, time.monotonic() + timeout
        for session in sessions.values():
            session.stop_heartbeat()
        return [host for host, session in sessions.items() if not session.close(deadline)]
