"""The protocol with which rank 0 reports a job's status to the supervisor.

A launcher's exit status is unreliable: it can be 0 after a host was lost. Status messages are marked lines on standard
error, which every launcher forwards, so the hosts need no shared file system.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable
from typing import Any

from ..errors import DcsaError
from ..parallel import signals
from ..parallel.environment import is_root_rank
from ..storage import status_events

_MARKER = b"\x1e"


def connect_to_supervisor(job_id: str) -> None:
    """Start MPI, and forward the root's status events. Collective."""
    signals.install_early_handler()
    if is_root_rank():
        descriptor = os.dup(2)  # user code may redirect standard error

        def send_status(**fields: Any) -> None:
            os.write(descriptor, encode_status(job_id, fields))

        status_events.listeners.append(send_status)
    from ..parallel.connection import open_communicator

    with contextlib.suppress(DcsaError), open_communicator():  # the run raises the same error, and reports it
        signals.install_early_handler()  # MPICH replaces the handler in MPI_Init
        status_events.publish_status(handles_signals=True)


def encode_status(job_id: str, fields: dict[str, Any]) -> bytes:
    return _MARKER + f"{job_id}{json.dumps(fields)}\n".encode()


class StatusDecoder:
    """Separates status messages from the rest of a job's standard error."""

    def __init__(self, job_id: str, on_status: Callable[[dict[str, Any]], None]) -> None:
        self._on_status = on_status
        self._prefix = _MARKER + job_id.encode()
        self._pattern = re.compile(re.escape(self._prefix) + rb"(.*)\n")
        self._pending = b""

    def extract_messages(self, data: bytes) -> bytes:
        """Return `data` without its status messages. Only an incomplete message is buffered."""
        text = self._pattern.sub(self._handle_message, self._pending + data)
        head, marker, tail = text.rpartition(_MARKER)
        is_incomplete = marker and self._prefix.startswith((marker + tail)[: len(self._prefix)])
        self._pending = marker + tail if is_incomplete else b""
        return head if is_incomplete else text

    def _handle_message(self, match: re.Match[bytes]) -> bytes:
        try:
            fields = json.loads(match[1])
        except ValueError:  # another rank's output was interleaved
            return match[1] + b"\n"
        self._on_status(fields)
        return b""
