"""Signals that request a checkpoint and a stop. The handler only records them; the ranks then agree on an iteration."""

import atexit
import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

_PR_SET_PDEATHSIG = 1
received: list[int] = []
_nesting_depth = 0


def _record_signal(number: int, frame: object) -> None:
    if number == signal.SIGINT and number in received:
        raise KeyboardInterrupt  # a second Ctrl-C stops immediately
    received.append(number)


def install_early_handler() -> None:
    """Prevent a scheduler's SIGUSR1 from terminating the command during start-up or exit."""
    if signal.signal(signal.SIGUSR1, _record_signal) is not _record_signal:
        atexit.register(signal.signal, signal.SIGUSR1, signal.SIG_IGN)  # finalization restores the default action


def get_stop_signals(is_launched: bool) -> list[signal.Signals]:
    """Launchers follow SIGINT and SIGTERM with SIGKILL too soon for a checkpoint, so their ranks omit both."""
    return [signal.SIGUSR1] if is_launched else [signal.SIGUSR1, signal.SIGINT, signal.SIGTERM]


@contextlib.contextmanager
def handle_stop_signals(numbers: Sequence[int], redeliver: bool = False) -> Iterator[None]:
    """Append these signals to `received`. With `redeliver`, raise them again if the context exits normally."""
    global _nesting_depth
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {number: signal.signal(number, _record_signal) for number in numbers if is_main_thread}
    _nesting_depth += 1
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _nesting_depth -= 1
        pending = received[:1] if redeliver and not _nesting_depth else []
        if not _nesting_depth:  # otherwise an enclosing sweep must stop too
            received.clear()
    for number in pending:
        signal.raise_signal(number)


def set_parent_death_signal(number: int = signal.SIGTERM) -> None:
    """Have the kernel send this process the signal `number` when its parent exits."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))
