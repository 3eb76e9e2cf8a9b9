"""A resume continues the same problem exactly, or is refused."""

import dataclasses
import itertools
import os
import types
from pathlib import Path

import numpy as np
import pytest

import dcsa_mpi as dcsa
from figure_fixture import skip_figures  # noqa: F401
from support import read_files, read_metadata

pytestmark = pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")
SETTINGS = {"agents": 2, "step_size": 0.1}
# Each defines get_level(), whose value is LEVEL.
LEVEL_SOURCES = {
    "global dict": "config = {'level': LEVEL}\ndef get_level(): return config['level']",
    "dataclass": "@dataclasses.dataclass\nclass C: level: float\nc = C(LEVEL)\ndef get_level(): return c.level",
    "class attribute": "class C: level = LEVEL\ndef get_level(): return C().level",
    "slot": "class C: __slots__ = ['level']\nc = C()\nc.level = LEVEL\ndef get_level(): return c.level",
    "callable object": "class C:\n    def __call__(self): return self.level\nget_level = C()\nget_level.level = LEVEL",
    "keyword-only default": "def get_level(*, level=LEVEL): return level",
    "generator expression": "level = LEVEL\ndef get_level(): return sum(level for _ in range(1))",
    "long list": "levels = [[LEVEL]] * 100\ndef get_level(): return levels[50][0]",
    "file": "levels = np.loadtxt('level.txt', ndmin=1).tolist()\ndef get_level(): return levels[0]",
}


def define_agent(source, level, function):
    """Execute the definitions afresh, as a new process would."""
    Path("level.txt").write_text(str(level))
    namespace = {"dataclasses": dataclasses, "np": np, "os": os, "__name__": "__main__"}
    exec(source.replace("LEVEL", str(level)), namespace)
    get_level = namespace["get_level"]
    if function == "operator":
        return lambda i: dcsa.Agent(lambda x, theta, _: get_level() + x - theta, lambda x, _, rng: rng.normal(), 0.0)
    return lambda i: dcsa.Agent(lambda x, theta, _: x - theta, lambda x, _, rng: get_level() + rng.normal(), 0.0)


def solve(agent, iterations, **settings):
    return dcsa.solve(agent, "line", [0.0], iterations=iterations, **SETTINGS, **settings)


def assert_resumes_exactly(make_agent):
    solve(make_agent(), 20, out="run")
    assert (dcsa.resume("run", make_agent(), iterations=40).theta == solve(make_agent(), 40).theta).all()


@pytest.mark.parametrize(
    ("source", "function"),
    [
        *itertools.product(LEVEL_SOURCES.values(), ["operator", "transition"]),
        ("def get_level(): return float(np.loadtxt('level.txt'))", "operator"),
    ],
)
def test_changed_input_is_refused(source, function):
    assert_resumes_exactly(lambda: define_agent(source, 1.0, function))
    files = read_files("run")
    with pytest.raises(dcsa.InputError, match=r"agent 0.*allow_changes"):
        dcsa.resume("run", define_agent(source, 5.0, function), iterations=200)
    assert read_files("run") == files
    allowed = dcsa.resume("run", define_agent(source, 5.0, function), iterations=200, allow_changes=True)
    assert allowed.theta_mean == pytest.approx([5.0], abs=1.0)


@pytest.mark.parametrize(
    "source",
    [
        "log = []\ndef get_level():\n    log.append(1)\n    return 1.0",
        "stats = {'calls': 0, 'level': 1.0}\ndef get_level():\n    stats['calls'] += 1\n    return stats['level']",
        "config = {'level': 1.0, 'start': os.times()}\ndef get_level(): return config['level']",
        "cache = {}\ndef get_level(): return cache.setdefault(0, 1.0)",
        "buffer = np.zeros(2)\ndef get_level(): return np.add(0.5, 0.5, out=buffer)[0]",
        "data = None\ndef get_level():\n    global data\n    data = data or [1.0]\n    return data[0]",
    ],
)
def test_logs_caches_and_unused_settings_do_not_prevent_a_resume(source):
    assert_resumes_exactly(lambda: define_agent(source, 1.0, "operator"))


def increment_item(counter):
    counter[0] += 1
    return counter[0]


@pytest.mark.filterwarnings("ignore:this run cannot be resumed")
@pytest.mark.parametrize("location", ["params", "operator", "transition"])
@pytest.mark.parametrize(
    ("make_state", "draw"),
    [
        (itertools.count, next),
        (lambda: iter(range(100)), next),
        (lambda: (k for k in range(100)), next),
        (lambda: itertools.count().__next__, lambda function: function()),
        (lambda: [0], increment_item),
        (lambda: np.zeros(1), increment_item),
        (lambda: list(range(100)), list.pop),
        (lambda: types.SimpleNamespace(rng=np.random.default_rng(0)), lambda state: state.rng.normal()),
    ],
)
def test_state_outside_x_is_refused(make_state, draw, location):
    def agent(_):
        state = make_state()
        if location == "params":
            return dcsa.Agent(lambda x, theta, _: x - theta, lambda x, params, rng: float(draw(params)), 0.0, state)
        if location == "operator":
            return dcsa.Agent(lambda x, theta, _: draw(state) - theta, lambda x, *_: x, 0.0)
        return dcsa.Agent(lambda x, theta, _: x - theta, lambda *_: float(draw(state)), 0.0)

    solve(agent, 20, out="run")
    with pytest.raises(dcsa.InputError, match=f"agent 0's `{location}"):
        dcsa.resume("run", agent, iterations=40)


def test_changed_step_size_function_is_refused():
    def make_step_size(cutoff):
        return lambda k: 0.1 if k < cutoff else 0.01

    agent = define_agent(LEVEL_SOURCES["global dict"], 1.0, "operator")
    dcsa.solve(agent, "line", [0.0], agents=2, step_size=make_step_size(500), iterations=20, out="run")
    with pytest.raises(dcsa.InputError, match="step_size: cutoff"):
        dcsa.resume("run", agent, step_size=make_step_size(600), iterations=40)
    with pytest.raises(dcsa.InputError, match="pass it again"):
        dcsa.resume("run", agent, iterations=40)


@pytest.mark.parametrize("unsaved", ["x", "params"])
def test_interrupted_status_requires_a_usable_checkpoint(unsaved):
    def agent(_):
        if unsaved == "x":
            return dcsa.Agent(lambda x, theta, _: 1 - theta, lambda *_: lambda: 0, 0)
        return dcsa.Agent(lambda x, theta, _: x - theta, lambda x, params, rng: next(params), 0, itertools.count())

    with pytest.warns(match="cannot be resumed"), pytest.raises(Exception, match="cannot be resumed") as caught:
        solve(agent, 100, out="run", time_limit=1e-6)
    assert caught.value.exit_code == 1 and caught.value.result.iterations == 1
    assert read_metadata("run")["status"] == "failed"


def test_sweep_is_refused_after_a_change_that_its_file_does_not_show():
    Path("problem.py").write_text(
        "import numpy as np, dcsa_mpi as dcsa\nconfig = {'level': float(np.loadtxt('level.txt'))}\ntheta0 = [0.0]\n"
        "def agent(i): return dcsa.Agent(lambda x, theta, _: config['level'] - theta, lambda x, *_: x, 0)"
    )

    def sweep(level, seeds):
        Path("level.txt").write_text(str(level))
        return dcsa.sweep(problem="problem.py:agent", sweep={"seed": seeds}, iterations=9, out="study", **SETTINGS)

    sweep(1, [0])
    files = read_files("study")
    with pytest.raises(dcsa.InputError, match=r"config\['level'\]` differs.*another out"):
        sweep(5, [0, 1])
    assert read_files("study") == files
    assert [row["status"] for row in sweep(1, [0, 1])] == ["finished"] * 2


def test_changed_attack_is_not_reported_as_an_agents_input():
    def make_attack(scale):
        return lambda value: scale * value

    agent = define_agent("def get_level(): return 1.0", 1.0, "operator")
    solve(agent, 20, out="run", byzantine=[0], attack=make_attack(-1.0))
    for attack, prefix in [(make_attack(2.0), "`scale` in "), (lambda value: -value, "")]:
        with pytest.raises(dcsa.InputError, match=f"saved: {prefix}your algorithm, prox, attack or aggregator differs"):
            dcsa.resume("run", agent, iterations=40, attack=attack)
