"""The mutable scalars that the compiled functions of one rank share during a chunk, as one NumPy record."""

import numpy as np

_INTEGER_FIELDS = (
    "iteration",
    "first_iteration",  # of the chunk
    "earlier_count",  # the number of iterates in `earlier_total`
    "failed_at",  # the iteration at which an operator failed, or -1
    "error_code",  # why this rank cannot continue to the end of the chunk
    "is_sampling",
    "graph_index",
    "exchange_count",  # started in this iteration
    "reception_count",  # exchanges that finished in this iteration; counted only under faults
    "pending_count",  # exchanges that are started and not finished
    "is_round_open",  # arrays that are sent before the next wait count as one message
    "message_count",
    "byte_count",
    "is_swapped",  # the tiled step left the iterate in its second channel
)
_FLOAT_FIELDS = ("step_size", "threshold")  # the threshold is the lowest that some replica has not exceeded
STATUS_DTYPE = np.dtype([*((name, np.int64) for name in _INTEGER_FIELDS), *((name, float) for name in _FLOAT_FIELDS)])

# The values of `error_code`.
NO_ERROR, EXCEPTION_RAISED, EXCHANGE_FAILED, EXCHANGE_MISMATCHED, EXCHANGE_MISUSED = range(5)


def reset_status(status: np.ndarray, iteration: int, earlier_count: int) -> None:
    """Prepare a one-element array of STATUS_DTYPE for a chunk that starts at `iteration`."""
    status.fill(0)
    record = status[0]
    record["iteration"] = record["first_iteration"] = iteration
    record["earlier_count"], record["failed_at"] = earlier_count, -1
