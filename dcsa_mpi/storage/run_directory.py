"""A run's directory: its file names, its lock, and atomic writes."""

import contextlib
import fcntl
import itertools
import json
import os
import shlex
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self

from ..config.options import format_flag
from ..errors import DcsaError, InputError, StorageError
from .metadata import FILE_NAME, RunMetadata

RUN, METRICS, TIMING, RESULT = FILE_NAME, "metrics.csv", "timing.csv", "result.npz"
CHECKPOINT, NETWORK, PRECONDITIONER, REPEAT = "checkpoint.zip", "network.npz", "preconditioner.npy", "repeat.toml"
SWEEP, SWEEP_TABLE, REPORT = "sweep.json", "sweep.csv", "report.html"
_LOCK = ".lock"
_SET_UP_FILES = (CHECKPOINT, NETWORK, PRECONDITIONER, REPEAT)  # written before run.json
_OUTPUT_FILES = (METRICS, TIMING, RESULT, SWEEP, SWEEP_TABLE, REPORT, "convergence.png", "comparison.png", "mazes.png")
_LOCK_TIMEOUT_SECONDS = 3.0  # the ranks of a killed launcher outlive it by about a second


class DirectoryLock:
    """Exclusive write access to a directory, until `release` or the end of the process."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    @property
    def is_held(self) -> bool:
        return self._file is not None

    def acquire(self, directory: Path) -> Self:
        try:
            self._file = open(directory / _LOCK, "ab")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot write in {directory}: {error.strerror}") from None
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while not _try_lock(self._file):
            if time.monotonic() > deadline:
                self.release()
                raise InputError(
                    f"another job is writing {directory}; wait for it to end, or choose another {format_flag('out')}"
                )
            time.sleep(0.05)
        return self

    def release(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # some cluster file systems support no locks
    return True


@contextlib.contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to a `StorageError` that names the file."""
    try:
        yield
    except DcsaError:
        raise
    except OSError as error:
        raise StorageError(
            f"cannot write {path}: {error.strerror or error}. Earlier output is intact, and `dcsa resume` continues "
            "from the last checkpoint"
        ) from None


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` once it is complete and on the disk."""
    temporary_path = path.with_name(f".{path.name}.partial")
    with wrap_write_errors(path):
        try:
            with open(temporary_path, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)


def sync_directory(path: Path) -> None:
    """Make the renames in a directory durable, if the file system supports that."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode())


def create_default_directory(name: str) -> Path:
    """Create a directory with a unique name under runs/."""
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{name}"
    paths = (Path("runs", stem if count == 1 else f"{stem}-{count}").absolute() for count in itertools.count(1))
    return next(path for path in paths if make_directory(path, exist_ok=False))


def make_directory(path: Path, exist_ok: bool = True) -> bool:
    """Create the directory. Return False if it exists and `exist_ok` is False."""
    try:
        path.mkdir(parents=True, exist_ok=exist_ok)
    except OSError as error:
        if exist_ok or not path.is_dir():
            raise InputError(
                f"cannot create the directory {path}: {error.strerror}; choose another {format_flag('out')}"
            ) from None
        return False
    return True


def validate_absent(directory: Path, names: Iterable[str]) -> None:
    """Raise `InputError` if `directory` has a file with one of these names."""
    for name in names:
        if os.path.lexists(directory / name):
            raise InputError(
                f"{directory} already has a file {name}, which could be overwritten; move it, or choose another "
                f"{format_flag('out')}"
            )


def validate_unused(directory: Path, extra_names: Iterable[str] = ()) -> None:
    """Raise `InputError` if `directory` holds a run, or any file that a run, a sweep or a report writes."""
    if os.path.lexists(directory / RUN):
        raise InputError(
            f"{directory} already holds a run; choose another {format_flag('out')}, or continue it with "
            f"`dcsa resume {shlex.quote(str(directory))}`"
        )
    validate_absent(directory, (*_OUTPUT_FILES, *extra_names))
    if not os.path.exists(directory / _LOCK):  # otherwise they are from a job that was killed during set-up
        validate_absent(directory, _SET_UP_FILES)


def write_metadata(directory: Path, metadata: RunMetadata) -> None:
    write_text(directory / RUN, json.dumps(metadata.to_dict(), indent=1) + "\n")


def read_metadata(directory: Path) -> dict[str, Any]:
    """Return the contents of run.json, migrated to the current format."""
    return RunMetadata.read_directory(directory).to_dict()


def mark_abandoned(directory: Path, status: str, error: str) -> None:
    """Replace the status "running" of a killed job, if its directory is accessible and not locked."""
    with contextlib.suppress(DcsaError), DirectoryLock().acquire(directory):
        if (metadata := RunMetadata.read_directory(directory)).status == "running":
            metadata.status, metadata.error = status, error
            write_metadata(directory, metadata)
