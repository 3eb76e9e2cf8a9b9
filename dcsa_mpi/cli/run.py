"""`dcsa run`."""

from ..errors import InputError
from ..experiments.config import parse_config
from ..parallel import signals
from .connection import connect_ranks, prepare_figure
from .experiment_file import merge_experiment_file
from .flags import ExperimentParser
from .launch_flags import add_launch_flags, launch_run, pop_placement
from .main import COMMANDS, START_TIME

_DESCRIPTION = """\
Decentralized stochastic approximation: N agents solve sum_i E[F_i] = 0 by
    theta_i <- sum_j W_ij theta_j + eps_k F_i(X_i^k, theta_i)

examples:
  dcsa               the paper's system identification, 50 agents in one process
  dcsa --ranks 50    the same on 50 ranks, as mpirun -n 50 python -m dcsa_mpi
  dcsa --problem mine.py:agent --dim 3 --graph edges.csv

commands, as in `dcsa resume --help`:
"""
_EPILOG = """
exit status: 0 finished, 2 bad input, 3 diverged, 4 not converged at the
iteration cap, 75 stopped early and resumable, 1 any other failure
"""


def main(arguments: list[str]) -> int:
    signals.install_early_handler()
    commands = "\n".join(f"  {name:<11} {summary}" for name, summary in COMMANDS.items())
    parser = ExperimentParser("", _DESCRIPTION + commands, _EPILOG)
    add_launch_flags(parser, can_restart=True)
    parser.add_argument("--continue", action="store_true", help="if --out already holds this run, resume it")
    parser.add_argument("--version", action="store_true", help="print the version")
    values = merge_experiment_file(parser.parse_values(arguments))
    placement, restarts, may_resume = pop_placement(values), values.pop("restarts", 0), values.pop("continue", False)
    config = parse_config(values)
    if may_resume and config.settings.out is None:
        raise InputError("--continue requires --out, the run's directory")
    if placement:
        return launch_run(placement, "run", arguments, restarts, config.settings)
    prepare_figure()
    with connect_ranks() as communicator:
        from ..experiments.resume import run_or_resume
        from ..experiments.run import run_config
        from ..solver.request import Request

        request = Request(needs_directory=True, start_time=START_TIME)
        result = (run_or_resume if may_resume else run_config)(communicator, config, request)
    return result.exit_status
