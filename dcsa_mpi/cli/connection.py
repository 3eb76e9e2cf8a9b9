"""The processes that execute a command."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..parallel import signals
from ..parallel.environment import count_usable_cores, detect_launch
from .warning_output import gather_warnings

if TYPE_CHECKING:
    from ..parallel.communicator import Communicator


def prepare_figure() -> None:
    """Import Matplotlib in a subprocess during the run, if this is the root and its host has an idle core."""
    launch = detect_launch()
    if launch is None or (launch.rank == 0 and launch.ranks_on_host < count_usable_cores()):
        from ..plotting.worker import start_figure_worker

        start_figure_worker()


@contextlib.contextmanager
def connect_ranks() -> Iterator[Communicator]:
    """Yield the launcher's ranks, or this process, and print all their warnings afterwards."""
    from ..parallel.connection import open_communicator

    with open_communicator() as communicator:
        signals.install_early_handler()  # MPICH replaces the handler in MPI_Init
        try:
            yield communicator
        except BaseException as error:
            if getattr(error, "shared", False):
                gather_warnings(communicator)
            raise
        communicator.set_timeout(None)  # the root may still be writing figures
        gather_warnings(communicator)
