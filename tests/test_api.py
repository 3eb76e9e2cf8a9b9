"""Unusual and mistaken arguments of the Python API."""

import functools
import re
import shlex
from decimal import Decimal

import numba
import numpy as np
import pytest

import dcsa_mpi as dcsa
from dcsa_mpi.launcher import remote_call


def make_agent(i):
    return dcsa.Agent(lambda x, theta, params: x - theta, data=[1.0] * 3)


@pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")
@pytest.mark.parametrize(
    "step_size", [0.5, np.float32(0.5), np.array(0.5), Decimal("0.5"), "0.5", dcsa.constant(np.array(0.5))], ids=repr
)
def test_every_form_of_a_number_is_a_constant_step_size(step_size):
    assert dcsa.solve(make_agent, "ring", [0.0], agents=3, step_size=step_size).theta_mean == [1 - 0.5**3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"agents": 2}, "3 ranks but only 2 agents"), ({"centralized": True}, "one process"), ({"sed": 1}, "'seed'")],
)
def test_invalid_settings_start_no_ranks(monkeypatch, settings, message):
    monkeypatch.setattr(remote_call, "call_on_ranks", lambda *_: pytest.fail("ranks were started"))
    with pytest.raises(dcsa.InputError, match=message):
        dcsa.solve(make_agent, "ring", [0.0], ranks=3, **settings)


def keep_state(x, params, rng):
    return x


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        (lambda i: dcsa.Agent(lambda x, theta: x, data=[1]), {}, "(x, theta, params), but <lambda> takes (x, theta)"),
        (lambda i: dcsa.Agent(keep_state, numba.njit(lambda x, rng: x)), {}, "transition must take (x, params, rng)"),
        (lambda i: dcsa.Agent(keep_state, lambda x, p, rng, w: x), {}, "but <lambda> takes (x, p, rng, w)"),
        (keep_state, {}, "agent must take (i), but keep_state takes (x, params, rng)"),
        (make_agent, {"prox": dcsa.prox.simplex}, "prox must take (theta, step_size), but simplex takes ()"),
        (make_agent, {"callback": lambda: True}, "callback must take (info)"),
    ],
)
def test_wrong_parameters_name_the_expected_ones(agent, settings, message):
    with pytest.raises(dcsa.InputError, match=re.escape(message)):
        dcsa.solve(agent, "ring", [0.0], agents=3, **settings)


@pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")
def test_defaults_varargs_and_decorators_are_accepted():
    def compute_direction(x, theta):
        return x - theta

    operators = [
        lambda x, theta, params, gain=1.0: gain * (x - theta),
        lambda x, *arguments: x - arguments[0],
        functools.wraps(compute_direction)(lambda x, theta, params: compute_direction(x, theta)),
    ]
    result = dcsa.solve(lambda i: dcsa.Agent(operators[i], data=[1.0]), "ring", [0.0], agents=3, step_size=0.5)
    assert result.theta.tolist() == [[0.5]] * 3


def test_plot_refuses_a_list_of_results():
    result = dcsa.run(agents=4, dim=3)
    with pytest.raises(dcsa.InputError, match=r"plot\(\*results\), got a list"):
        result.plot([result])


@pytest.mark.filterwarnings("ignore::dcsa_mpi.ConvergenceWarning")
def test_printed_resume_command_quotes_the_directory(capsys):
    result = dcsa.run(agents=4, dim=3, iterations=10**9, time_limit=0.01, out="my run", quiet=False)
    command = re.search("continue with: (.*)", capsys.readouterr().out)[1]
    assert shlex.split(command) == ["dcsa", "resume", str(result.out)]
