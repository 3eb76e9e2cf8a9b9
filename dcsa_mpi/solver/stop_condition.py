"""The external reasons to stop a run early: a signal or the time limit."""

import contextlib
import math
import time
from collections.abc import Iterator

from ..config.options import format_flag
from ..errors import StopRequestedError
from ..parallel import signals


class StopCondition:
    """Local to a rank; the runner combines the ranks' results."""

    def __init__(self, start_time: float, time_limit: float | None) -> None:
        self._deadline = start_time + (time_limit or math.inf)
        self._is_deferred = False

    def has_signal(self) -> bool:
        return bool(signals.received)

    def is_past_time_limit(self) -> bool:
        return time.monotonic() >= self._deadline

    def make_error(self) -> StopRequestedError | None:
        """Return the exception with which a `Watchdog` interrupts a blocking call, or None to let it continue."""
        if self._is_deferred or not (self.has_signal() or self.is_past_time_limit()):
            return None
        return StopRequestedError(f"stopped by {'a signal' if self.has_signal() else format_flag('time_limit')}")

    @contextlib.contextmanager
    def defer_stop(self) -> Iterator[None]:
        """Suppress `make_error` around code that an interruption would leave in a state that cannot be saved."""
        was_deferred, self._is_deferred = self._is_deferred, True
        try:
            yield
        finally:
            self._is_deferred = was_deferred
