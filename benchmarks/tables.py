"""The rows of each table. Iteration counts are chosen so that a loop takes about 0.3 seconds."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

from .baselines.instances import MAZE_FILE
from .harness import COMMAND_LINE, REPOSITORY, Program
from .protocol import STEP_SIZE, Workload
from .rows import Alternative, Budget, CommandComparison, Comparison, Overhead, Row

PAPER, TWO_AGENTS = Workload(), Workload(2)
CONSTANT_STEP: dict[str, Any] = {"schedule": "constant", "step_size": STEP_SIZE}


def make_case(
    count: int, workload: Workload = PAPER, ranks: int = 0, case: str = "built_in", **settings: Any
) -> Program:
    return Program("benchmarks.cases", case, count, workload, ranks, json.dumps(settings))


def make_baseline(script: str, count: int, workload: Workload = PAPER, ranks: int = 0) -> Program:
    """`script` is MODULE:VARIANT."""
    module, _, variant = script.partition(":")
    return Program(f"benchmarks.baselines.{module}", variant, count, workload, ranks)


def make_per_rank_baseline(variant: str, count: int, workload: Workload = TWO_AGENTS) -> Program:
    return make_baseline(f"per_rank:{variant}", count, workload, workload.agent_count)


def make_exchange_floor(count: int, workload: Workload) -> Program:
    return Program("benchmarks/baselines/exchange_floor.c", "-", count, workload, workload.agent_count)


def make_command(count: int, workload: Workload = PAPER, ranks: int = 0) -> Program:
    return Program(COMMAND_LINE, "", count, workload, ranks)


def disable_repeats(program: Program) -> Program:
    return replace(program, repeat_count=1)


# These take up to a minute, so they run once and serve several tables.
COMMAND_ON_50_RANKS = disable_repeats(make_command(20_000, ranks=50))
MPI4PY_ON_50_RANKS = disable_repeats(make_per_rank_baseline("mpi4py", 20_000, PAPER))


def compare_sysid(
    label: str, workload: Workload, count: int, ranks: int = 0, numpy_target: float = 2, run_length: int = 0
) -> Comparison:
    """A script's time per iteration does not depend on `count`. Some of our costs grow with log(`run_length`)."""
    return Comparison(
        label,
        make_case(run_length or 2 * count, workload, ranks),
        Alternative("JAX", make_baseline("jax_scan:sysid", count, workload), 3.5 if ranks else 2),
        Alternative("NumPy", make_baseline("numpy_sysid:dcsa", max(count // 8, 100), workload), numpy_target),
    )


def list_one_process_rows() -> Iterator[Row]:
    yield compare_sysid("50 agents", PAPER, 80_000, numpy_target=5)
    for label, workload, count in (
        ("30 replicas of 50 agents", Workload(replica_count=30), 2600),
        ("7,000 agents", Workload(7000), 500),
    ):
        yield compare_sysid(label, workload, count)
        yield compare_sysid(f"{label}, dcsa_mpi on 2 ranks", workload, count, ranks=2)
    for label, ranks in (("7,000 agents, 20,000 iterations", 0), ("the same, dcsa_mpi on 2 ranks", 2)):
        yield compare_sysid(label, Workload(7000), 500, ranks, run_length=20_000)
    for workload, count in (
        (Workload(7, 3, "star"), 280_000),
        (Workload(3, 20_000, "ring"), 1500),
        (Workload(300, 50, "complete"), 1500),
        (Workload(200, 50, "erdos-renyi:0.3"), 1500),
        (Workload(10_000, 20, "random-regular"), 200),
    ):
        yield compare_sysid(f"N = {workload.agent_count:,}, d = {workload.dim:,}, `{workload.graph}`", workload, count)


def list_mpi_rows() -> Iterator[Row]:
    yield Comparison(
        "2 ranks",
        make_case(500_000, TWO_AGENTS, 2),
        Alternative("mpi4py", make_per_rank_baseline("mpi4py", 15_000), 10),
        Alternative("DISROPT", make_per_rank_baseline("disropt", 1500), 100),
    )
    large = Workload(2, 100_000)
    mpi4py = Alternative("mpi4py", make_per_rank_baseline("mpi4py", 200, large), 2)
    yield Comparison("2 ranks, d = 100,000", make_case(1000, large, 2), mpi4py)
    disropt = Alternative("DISROPT", disable_repeats(make_per_rank_baseline("disropt", 100, PAPER)), 20)
    yield Comparison("50 ranks", COMMAND_ON_50_RANKS, Alternative("mpi4py", MPI4PY_ON_50_RANKS, 3), disropt)


def list_exchange_rows() -> Iterator[Row]:
    name = "C, exchange only"
    count = 400_000  # unlike the `mpi` table's, so that both programs alternate: latency changes over time
    yield Overhead("2 ranks", make_case(count, TWO_AGENTS, 2), name, make_exchange_floor(count, TWO_AGENTS), 1.5)
    yield Overhead("50 ranks", COMMAND_ON_50_RANKS, name, disable_repeats(make_exchange_floor(5000, PAPER)), 2)


def list_problem_rows() -> Iterator[Row]:
    mazes, maze_settings = Workload(6, 400), {"problem": "gridworld", "mazes": str(MAZE_FILE)}
    for label, variant, workload, count, numpy_count, settings in (
        ("6 mazes", "mazes", mazes, 100_000, 6000, maze_settings),
        ("`td`, 5 agents", "td", Workload(5, 10), 400_000, 12_000, {"problem": "td"}),
        ("`td`, 700 agents", "td", Workload(700, 10), 5000, 2000, {"problem": "td"}),
        (
            "the same with a given step",
            "td",
            Workload(700, 10),
            5000,
            2000,
            {"problem": "td", "step_size": 0.1, "schedule": "constant"},
        ),
        ("`regression`, 12 agents", "regression", Workload(12, 7), 400_000, 30_000, {"case": "regression"}),
    ):
        yield Comparison(
            label,
            make_case(count, workload, **settings),
            Alternative("JAX", make_baseline(f"jax_scan:{variant}", count // 2, workload), 2),
            Alternative("NumPy", make_baseline(f"numpy_problems:{variant}", numpy_count, workload), 2),
        )
    mpi4py = Alternative("mpi4py", disable_repeats(make_per_rank_baseline("mpi4py_mazes", 4000, mazes)), 3)
    yield Comparison("6 mazes, 6 ranks", disable_repeats(make_case(30_000, mazes, 6, **maze_settings)), mpi4py)
    gym = Workload(4, 64)
    python_loop = Alternative("Python loop", make_baseline("numpy_problems:gym", 6000, gym), 1)
    yield Comparison("`gym`, 4 agents", make_case(6000, gym, problem="gym"), python_loop)


def list_user_code_rows() -> Iterator[Row]:
    for count in (600, 6000):  # the verdict's probes are a nearly constant cost
        yield Comparison(
            f"plain operator, 50 agents, {count:,} iterations",
            make_case(count, case="plain_agents"),
            Alternative("Python loop", make_baseline("numpy_problems:operator", count), 1),
        )
    yield Comparison(
        "plain operator, 2 ranks",
        make_case(15_000, TWO_AGENTS, 2, "plain_agents"),
        Alternative("mpi4py", make_per_rank_baseline("mpi4py", 15_000), 1),
    )
    yield Comparison(
        "`vectorized=True`, 50 agents",
        make_case(10_000, case="vectorized_agents"),
        Alternative("NumPy", make_baseline("numpy_sysid:dcsa", 10_000), 1.2),
        Alternative("the same functions, per agent", make_case(500, case="unvectorized_agents"), 15),
    )
    network = Workload(8, 704)
    yield Comparison(
        "JAX network, 8 agents, d = 704",
        make_case(3000, network, case="network"),
        Alternative("`vmap` script", make_baseline("jax_network:-", 3000, network), 1),
    )
    yield Comparison(
        "plain update rule, 50 agents",
        make_case(10_000, case="plain_rule", **CONSTANT_STEP),
        Alternative("NumPy", make_baseline("numpy_sysid:exact-diffusion", 10_000), 1.5),
    )
    yield Comparison(
        "compiled update rule, 2 ranks",
        make_case(300_000, TWO_AGENTS, 2, "compiled_rule", **CONSTANT_STEP),
        Alternative("mpi4py", make_per_rank_baseline("mpi4py_exact_diffusion", 10_000), 10),
    )
    yield Comparison(
        "`gradient-tracking`, 2 ranks",
        make_case(300_000, TWO_AGENTS, 2, algorithm="gradient-tracking", **CONSTANT_STEP),
        Alternative("DISROPT", make_per_rank_baseline("disropt_tracking", 1000), 100),
    )


def compare_with_default(max_ratio: float, workload: Workload = PAPER, **settings: Any) -> Overhead:
    label = (
        "`" + ", ".join(f"{name}={json.dumps(value).replace('true', 'True')}" for name, value in settings.items()) + "`"
    )
    program, reference = (make_case(60_000, workload, **CONSTANT_STEP, **each) for each in (settings, {}))
    reference_name = "default" if workload == PAPER else f"default, `{workload.graph}`"
    return Overhead(label, program, reference_name, reference, max_ratio, changes_graph="graph" in settings)


def list_interface_rows() -> Iterator[Row]:
    count = 100_000
    built_in, compiled = make_case(count, **CONSTANT_STEP), make_case(count, case="compiled_agents")
    yield Overhead("`numba.njit` operator", compiled, "built-in operator", built_in, 1.2)
    yield Overhead(
        "compiled update rule", make_case(count, case="compiled_rule", **CONSTANT_STEP), "update (2)", built_in, 2
    )
    yield Overhead("`metrics` and `callback`", make_case(count, case="monitored_agents"), "neither", compiled, 1.05)
    chunked, single_call = make_case(count, case="advance", chunk_size=100), make_case(count, case="advance")
    yield Overhead("`advance(100)` in a loop", chunked, "one call", single_call, 1.5)


def list_algorithm_rows() -> Iterator[Row]:
    for name in ("diffusion", "extra", "exact-diffusion", "gradient-tracking", "control-variates"):
        yield compare_with_default(2, algorithm=name)
    yield compare_with_default(2, momentum=0.5)


def list_network_rows() -> Iterator[Row]:
    for name, value in (
        ("graph", "gossip"),
        ("graph", "directed-ring"),
        ("link_loss", 0.2),
        ("local_steps", 4),
        ("delay", 4),
        ("compress", "bits:4"),
        ("compress", "top-k:0.25"),
    ):
        yield compare_with_default(3, **{name: value})


def list_fault_rows() -> Iterator[Row]:
    regular = Workload(graph="random-regular")  # trimming needs more neighbours than a line has
    yield compare_with_default(2, regular, participation=0.8)
    yield compare_with_default(2, regular, dropout={3: 10})
    yield compare_with_default(2, regular, link_noise=0.01)
    for attack in ("gaussian", "alie"):
        yield compare_with_default(2, regular, byzantine=[3], attack=attack)
    for aggregator in ("trimmed-mean:1", "median", "clipped-gossip"):
        yield compare_with_default(5, regular, aggregator=aggregator)


def list_command_rows() -> Iterator[Row]:
    numpy = make_baseline("numpy_sysid:dcsa", 20_000)
    yield CommandComparison("`dcsa`, with its figure", make_command(20_000), Alternative("NumPy", numpy, 0.75))
    yield CommandComparison("a script that calls `dcsa.run()`", make_case(20_000), Alternative("NumPy", numpy, 1))
    yield CommandComparison(
        "50 ranks, 2,000 iterations",
        disable_repeats(make_command(2000, ranks=50)),
        Alternative("mpi4py", disable_repeats(make_per_rank_baseline("mpi4py", 2000, PAPER)), 0.9),
    )
    mpi4py = Alternative("mpi4py", MPI4PY_ON_50_RANKS, 2.5)
    yield CommandComparison("50 ranks, 20,000 iterations", COMMAND_ON_50_RANKS, mpi4py)


def list_resource_rows() -> Iterator[Row]:
    get_seconds, get_megabytes = attrgetter("seconds"), attrgetter("megabytes")
    start_ups = [make_command(1, Workload(ranks), ranks) for ranks in (2, 12)]
    yield Budget("CPU time per additional rank, s", start_ups, lambda a, b: (b.cpu_seconds - a.cpu_seconds) / 10, 0.3)
    for label, program, maximum in (
        ("memory (PSS) per rank with 50 ranks, MB", make_command(3000, ranks=50), 40),
        ("memory with 100,000 agents on a ring, MB", make_command(100, Workload(100_000, graph="ring")), 1000),
    ):
        yield Budget(label, [replace(program, repeat_count=1, samples_memory=True)], get_megabytes, maximum)
    problem = shlex.quote(f"{REPOSITORY}/benchmarks/sensors.py:agent")
    analyze_arguments = f"analyze --problem {problem} --agents 8 --graph ring --iterations 5000"
    for label, program, maximum in (
        ("first run, with compilation", replace(make_command(1), has_cold_cache=True), 10),
        ("set-up of `td`, 5,000 states", make_case(1, Workload(4, 10), problem="td", states=5000), 15),
        (
            "the same with tabular features",
            make_case(1, Workload(4, 5000), problem="td", states=5000, features="tabular"),
            15,
        ),
        ("set-up of 900,000 agents, `random-regular`", make_case(1, Workload(900_000, graph="random-regular")), 15),
        ("`dcsa analyze` on 8 plain Python agents", Program(COMMAND_LINE, analyze_arguments, None), 5),
        ("`dcsa --help`", Program(COMMAND_LINE, "--help", None), 0.5),
    ):
        yield Budget(f"{label}, s", [disable_repeats(program)], get_seconds, maximum)


TABLES = {
    "one_process": list_one_process_rows,
    "mpi": list_mpi_rows,
    "exchange": list_exchange_rows,
    "problems": list_problem_rows,
    "user_code": list_user_code_rows,
    "interface": list_interface_rows,
    "algorithms": list_algorithm_rows,
    "networks": list_network_rows,
    "faults": list_fault_rows,
    "commands": list_command_rows,
    "resources": list_resource_rows,
}
