"""Help text and invalid flags, in this process."""

import dataclasses
import re
from pathlib import Path

import pytest

from dcsa_mpi.cli.main import COMMANDS, main
from dcsa_mpi.config.options import get_option_names, to_flag
from dcsa_mpi.config.settings import Settings
from dcsa_mpi.problems import catalog


@pytest.fixture
def get_help(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def run_help(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
        return capsys.readouterr().out

    return run_help


def list_flags(text):
    return re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)


def test_help_is_short_and_starts_with_common_flags(get_help):
    text = get_help("--help")
    assert len(text.splitlines()) <= 62 and max(map(len, text.splitlines())) <= 80
    assert list_flags(text)[:3] == ["--problem", "--graph", "--agents"] and "exit status" in text


def test_help_all_lists_every_flag(get_help):
    groups = [Settings, *(entry.options for entry in catalog.BUILT_IN.values())]
    expected = {to_flag(name) for group in groups for name in get_option_names(group)} | {"--hostfile", "--restarts"}
    assert expected <= set(list_flags(get_help("--help-all")))


@pytest.mark.parametrize("problem", [*catalog.BUILT_IN, "mine.py:agent"])
def test_problem_help_lists_only_its_flags(get_help, problem):
    expected = [to_flag(field.name) for field in dataclasses.fields(catalog.get_entry(problem).options)]
    assert list_flags(get_help("--problem", problem, "--help")) == expected
    assert list_flags(get_help("analyze", "-h", f"--problem={problem}")) == expected


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(get_help, command):
    assert get_help(command, "--help").startswith(f"usage: dcsa {command}".removesuffix("run"))
    assert get_help("help", command) == get_help(command, "--help")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--iteration 5", "did you mean '--iterations'"),
        ("--iterations", "expected one argument"),
        ("--agents 0", "--agents must be .* from 1"),
        ("--agents 99999999999", "1,000,000"),
        ("--dim -3", "--dim must be"),
        ("--step-size nan", "--step-size must be"),
        ("--link-loss 1", "--link-loss must be"),
        ("--compress top-k:2", "--compress must be"),
        ("--schedule constant --step-power 2", "--schedule is constant"),
        ("--problem sysd", "did you mean 'sysid'"),
        ("--problem sysd --help", "did you mean 'sysid'"),
        ("--problem td --mazes m.txt", "--mazes is for --problem gridworld"),
        ("--problem mine.py:agnt --dim 2", "did you mean 'agent'"),
        ("--problem mine.py:agent", "--dim"),
        ("resum", "did you mean 'resume'"),
        ("rnu", "did you mean 'run'"),
        ("--iter 5", "did you mean '--iterations'"),
        ("analyze --ranks 2", "unknown flag '--ranks'; see `dcsa analyze --help`"),
        ("mine.py", "use --problem FILE.py:NAME"),
        ("mine.py:agent --dim 2", "use --problem FILE.py:NAME"),
        ("--ranks 2 resume run", "must be the first argument, as in `dcsa resume"),
        ("--tracking true", "unknown argument 'true'.*A switch takes no value"),
        ("--participation 1 0.5", "unknown argument '0.5'.*a list is written as A,B"),
        ("missing.toml", "missing.toml: no such file"),
        ("analyze .", "is a directory"),
        ("analyze study.toml", r"has a \[sweep\] table"),
        ("--iterations 10,000", "without separators"),
        ("--ranks 3 --agents 2 --launcher /nonexistent", "3 ranks but only 2 agents"),
        ("--ranks 2 --centralized --launcher /nonexistent", "requires one process"),
        ("--graph rign", "did you mean 'ring'"),
        ("--agents 1e6 --dim 1e7", "memory"),
        ("--agents 1e5 --graph complete", "limit"),
        ("--out /dev/null/run", "cannot .*/dev/null/run"),
        ("--continue", "requires --out"),
        ("--ranks 0", "--ranks must be"),
        ("--ranks 1e6", "memory"),
        ("--restarts 1", "add --ranks or --hostfile"),
        ("--ranks 2 --restarts -1", "--restarts must be"),
        ("--launcher srun", "requires --ranks"),
        ("--ranks 2 --launcher /nonexistent", "cannot start the launcher"),
        ("--ssh-config config", "requires --hostfile"),
    ],
)
def test_invalid_flags_print_one_message(capsys, flags, message):
    Path("mine.py").write_text("def agent(i): ...\n")
    Path("study.toml").write_text("[sweep]\nseed = [0]\n")
    assert main(flags.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("dcsa: error: ") and re.search(message, line)
    assert not Path("runs").exists()
