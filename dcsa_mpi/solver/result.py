"""The result of a run."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..engine.structure import Structure, create_template
from ..errors import InputError
from ..schedules import PowerLaw, StepSize
from ..storage import run_directory
from ..storage.record import Record
from ..tuning.verdict import compute_half_width

if TYPE_CHECKING:  # annotations quote these names, so that inspect.signature works on public methods
    import pandas as pd
    from matplotlib.figure import Figure

MAX_PRINTED_DIM = 8


def format_vector(vector: np.ndarray) -> str:
    """Return one line, which omits the middle of a long vector."""
    return np.array2string(vector, max_line_width=10**6, precision=5, threshold=MAX_PRINTED_DIM)


@dataclass(eq=False, repr=False)
class Result:
    """What `solve`, `run`, `resume` and `Solver.result` return.

    The attributes below are on every rank. The properties, and `arrays` with the contents of result.npz, are on the
    root, and None or empty elsewhere. With a structured `theta0`, each axis of length d has that structure, except in
    `arrays`.

    Attributes:
        is_root: Whether this is rank 0.
        status: "finished", "interrupted", "diverged" or "failed".
        iterations: The number of iterations done.
        theta_mean: [d], the mean of the agents' last iterates.
        step_size: The function of k that gave eps_k.
        out: The run's directory, if it has one.
        converged: Whether the remaining bias is small; None if no solution is defined.
        convergence_message: The likely cause and its remedy, if `converged` is False.
        exit_status: The exit status that the command line gives this run.

    Example:
        >>> import dcsa_mpi as dcsa
        >>> result = dcsa.run(problem="sysid", agents=4, dim=3)
        >>> result.status, result.theta.shape
        ('finished', (4, 3))
    """

    is_root: bool
    status: str
    iterations: int
    theta_mean: Any
    step_size: StepSize | None
    out: Path | None
    converged: bool | None
    convergence_message: str
    exit_status: int

    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # the contents of result.npz
    record: Record | None = None
    _structure: Structure | None = None

    @classmethod
    def load(cls, directory: str | os.PathLike[str]) -> Self:
        """Read the result of a run from its directory.

        Args:
            directory: The run's `out`.

        Returns:
            The result as the root had it. `step_size` is None unless it was a constant or a power law.

        Raises:
            InputError: If the directory holds no run, or the run has not written a result.

        Example:
            >>> import dcsa_mpi as dcsa
            >>> result = dcsa.run(agents=4, dim=3, out="runs/stored")
            >>> dcsa.Result.load("runs/stored").theta.tolist() == result.theta.tolist()
            True
        """
        path = Path(directory).expanduser().absolute()
        record = Record.read_directory(path)
        metadata, step = record.description, record.description["step_size"]
        if not record.arrays:
            raise InputError(f"{path} has no current {run_directory.RESULT}; its status is {metadata['status']}")
        result = cls(
            is_root=True,
            status=metadata["status"],
            iterations=metadata["iterations_done"],
            theta_mean=record.arrays["theta_mean"],
            step_size=PowerLaw(step["scale"], step["offset"], step["power"]) if "scale" in step else None,
            out=path,
            converged=metadata["converged"],
            convergence_message=metadata["convergence_message"],
            exit_status=metadata["exit_status"],
            arrays=record.arrays,
            record=record,
        )
        if description := metadata.get("theta_structure"):
            with contextlib.suppress(InputError):  # the arrays then stay flat
                result.set_structure(Structure(create_template(description)))
        return result

    def set_structure(self, structure: Structure | None) -> None:
        """Present the iterates in the structure of theta0. The solver calls it once."""
        self._structure = structure
        self.theta_mean = self._apply_structure(self.theta_mean)

    def _apply_structure(self, vectors: np.ndarray | None) -> Any:
        return vectors if vectors is None or self._structure is None else self._structure.unflatten(vectors)

    @property
    def theta(self) -> Any:
        """[N, d]: each agent's last iterate."""
        return self._apply_structure(self.arrays.get("theta"))

    @property
    def theta_averaged(self) -> Any:
        """[d]: the mean over agents and the later iterations."""
        return self._apply_structure(self.arrays.get("theta_averaged"))

    @property
    def theta_star(self) -> Any:
        """[d]: the solution, if it is known."""
        return self._apply_structure(self.arrays.get("theta_star"))

    @property
    def standard_error(self) -> Any:
        """[d]: of `theta_averaged`, or of a regression's `coefficients`. None if the run supports no interval."""
        return self._apply_structure(self.arrays.get("standard_error"))

    @property
    def trajectory(self) -> Any:
        """[log points, N, d]: the iterates at `history["iteration"]`, with `record_theta=True`."""
        return self._apply_structure(self.arrays.get("trajectory"))

    @property
    def coefficients(self) -> "pd.Series | None":  # noqa: UP037
        """A regression's coefficients by name, in the units of the data."""
        if "coefficients" not in self.arrays:
            return None
        import pandas as pd

        return pd.Series(self.arrays["coefficients"], self.arrays["coefficient_names"].tolist(), name="coefficient")

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The columns of metrics.csv."""
        return self.record.history if self.record else {}

    @property
    def description(self) -> dict[str, Any]:
        """The contents of run.json, such as `agents`, `loop_seconds` and the problem's `findings`."""
        return self.record.description if self.record else {}

    def confidence_interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Return a confidence interval for each coordinate of theta*, or for a regression's coefficients.

        Args:
            level: The coverage probability of each interval.

        Returns:
            The lower and the upper limits, each [d].

        Raises:
            InputError: If `level` is not in (0, 1), this is not the root, or the run supports no interval.

        Example:
            >>> import dcsa_mpi as dcsa
            >>> result = dcsa.run(agents=4, dim=3)
            >>> low, high = result.confidence_interval(level=0.999)
            >>> (low < result.theta_star) & (result.theta_star < high)
            array([ True,  True,  True])
        """
        if not 0 < level < 1:
            raise InputError(f"level must be above 0 and below 1, got {level!r}")
        if self.standard_error is None:
            reason = self._get_record().description["no_interval_reason"] or self.convergence_message
            raise InputError(f"this run has no confidence interval: {reason or 'it estimated no standard errors'}")
        estimate = self.arrays.get("coefficients", self.arrays["theta_averaged"])
        degrees_of_freedom, bias = self.arrays.get("degrees_of_freedom", np.inf), self.arrays.get("bias", 0.0)
        half_width = compute_half_width(self.arrays["standard_error"], degrees_of_freedom, bias, level)
        return self._apply_structure(estimate - half_width), self._apply_structure(estimate + half_width)

    def to_dataframe(self) -> "pd.DataFrame":  # noqa: UP037
        """Return the history as a DataFrame with a row for each log point, and a `seconds` column.

        Raises:
            InputError: If this is not the root.

        Example:
            >>> import dcsa_mpi as dcsa
            >>> dcsa.run(agents=4, dim=3, log_every=10_000).to_dataframe()["iteration"].tolist()
            [0, 10000, 20000]
        """
        import pandas as pd

        record = self._get_record()
        return pd.DataFrame(record.history | {"seconds": record.seconds})

    def plot(
        self,
        *others: Result,
        against: str = "iterations",
        y: str | Sequence[str] | None = None,
        labels: Sequence[str] | None = None,
    ) -> "Figure":  # noqa: UP037
        """Plot the history.

        Args:
            *others: Results to overlay.
            against: The horizontal axis: "iterations", "seconds" or "bytes".
            y: One or more columns of `history`; by default the errors and metrics.
            labels: The legend entry of each result.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: If this is not the root, one of `others` is no `Result`, or a column is unknown.

        Example:
            >>> import dcsa_mpi as dcsa
            >>> ring, star = (dcsa.run(agents=4, dim=3, graph=graph) for graph in ("ring", "star"))
            >>> ring.plot(star, y="consensus_error", labels=["ring", "star"]).savefig("graphs.png")
        """
        from ..plotting.curves import plot_error_curves

        for other in others:
            if not isinstance(other, Result):
                raise InputError(f"others must be Results, as in plot(*results), got a {type(other).__name__}")
        return plot_error_curves([result._get_record() for result in (self, *others)], against, y=y, labels=labels)

    def _get_record(self) -> Record:
        if self.record is None:
            raise InputError("only the root rank has the history and the arrays; use `if result.is_root:`")
        return self.record

    def __repr__(self) -> str:
        fields: dict[str, Any] = {"status": self.status, "iterations": f"{self.iterations:,}"}
        fields["converged"] = f"{self.converged}" + f" ({self.convergence_message})" * bool(self.convergence_message)
        for name in ("optimality_error", "consensus_error"):
            if name in self.history and not np.isnan(value := self.history[name][-1]):
                fields[name] = f"{value:.3g}"
        if self._structure:
            fields["theta_mean"] = self._structure
        else:
            arrays, names = self.arrays | {"theta_mean": self.theta_mean}, ["theta_mean", "theta_averaged"]
            if "coefficients" in arrays:
                names = ["coefficient_names", "coefficients"]
            fields |= {name: format_vector(arrays[name]) for name in (*names, "standard_error") if name in arrays}
        if self.out:
            fields["out"] = self.out
        return "\n".join(["Result", *(f"  {name:<17} {value}" for name, value in fields.items())])
