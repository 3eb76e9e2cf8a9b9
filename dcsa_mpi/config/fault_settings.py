"""The settings that model unreliable agents and links."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from . import limits
from .options import (
    Parser,
    declare_option,
    format_flag,
    make_choice_parser,
    make_integer_parser,
    make_number_parser,
    parse_nonnegative,
    parse_positive,
)
from .references import is_reference, parse_name_or_reference

CORRUPTIONS = ("link_noise", "byzantine", "aggregator")  # they change how received values are mixed
_NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {
    "participation": (1,),
    "dropout": ("",),
    "link_noise": (0,),
    "consensus_gain": (1, "auto"),
    "byzantine": ([],),
    "aggregator": ("mean",),
}
_parse_agent = make_integer_parser(0, limits.AGENTS - 1)
_parse_probability = make_number_parser("a number above 0 and at most 1", lambda number: 0 < number <= 1)
_parse_finite = make_number_parser("a finite number", lambda _: True)


def _split_items(value: Any) -> list[Any]:
    """Return the items of a collection or of comma-separated text, or a single value as one item."""
    if isinstance(value, str):
        return value.strip("[]{} ").replace(",", " ").split()
    try:
        return list(value)
    except TypeError:
        return [value]


def _parse_participation(value: Any) -> float | list[float]:
    try:
        if isinstance(value, Mapping | set) or not (items := list(map(_parse_probability, _split_items(value)))):
            raise ValueError
    except ValueError:
        raise ValueError("a probability above 0 and at most 1, or a list with one for each agent") from None
    return items if len(items) > 1 else items[0]


def _parse_agents(value: Any) -> list[int]:
    try:
        return sorted(set(map(_parse_agent, _split_items(value))))
    except ValueError:
        raise ValueError("a list of agent indices, which start at 0") from None


def _parse_departures(value: Any) -> dict[int, int]:
    text = value.replace(": ", ":") if isinstance(value, str) else value
    pairs = value.items() if isinstance(value, Mapping) else [str(item).split(":") for item in _split_items(text)]
    try:
        departures = {_parse_agent(agent): make_integer_parser(0, limits.ITERATIONS)(k) for agent, k in pairs}
        if len(departures) < len(pairs):
            raise ValueError
    except ValueError:
        raise ValueError("{agent: iteration} or AGENT:ITERATION,..., with each agent index once") from None
    return departures


def _parse_dropout(value: Any) -> str:
    """Return the text form, which JSON and TOML store unchanged."""
    return ",".join(f"{agent}:{iteration}" for agent, iteration in sorted(_parse_departures(value).items()))


def _parse_consensus_gain(value: Any) -> float | str:
    try:
        return "auto" if str(value).strip().lower() == "auto" else _parse_probability(value)
    except ValueError as error:
        raise ValueError(f"auto, or {error}") from None


def _make_method_parser(kind: str, parameter_parsers: dict[str, Parser | None]) -> Parser:
    """Return a parser of NAME, NAME:PARAMETER, FILE.py:NAME or a function."""

    def parse_method(value: Any) -> Any:
        if callable(value):
            return value
        if ".py" in str(value):
            return parse_name_or_reference(value)
        text, _, parameter = str(value).partition(":")
        name = make_choice_parser(kind, *parameter_parsers)(text)
        if not parameter and name != "trimmed-mean":
            return name
        if (parse_parameter := parameter_parsers[name]) is None:
            raise ValueError(f"{name} without a parameter")
        try:
            return f"{name}:{parse_parameter(parameter)}"
        except ValueError as error:
            raise ValueError(f"{name}: followed by {error}") from None

    return parse_method


def split_method(value: Any) -> tuple[str, float | None]:
    """Return the name and parameter of a parsed attack or aggregator. The name of a user's function is empty."""
    if callable(value) or is_reference(value):
        return "", None
    name, _, parameter = value.partition(":")
    return name, float(parameter) if parameter else None


@dataclass(frozen=True)
class FaultSettings:
    """unreliable agents and links"""

    participation: Any = declare_option(
        None, _parse_participation, "P[,P...]", "the probability that an agent is active in an iteration"
    )
    dropout: str | None = declare_option(None, _parse_dropout, "AGENT:K,...", "these agents leave at iteration K")
    link_noise: float = declare_option(0.0, parse_nonnegative, "SIGMA", "Gaussian noise on each received value")
    consensus_gain: Any = declare_option(
        None,
        _parse_consensus_gain,
        "GAIN|auto",
        "mix with I + GAIN (W - I) (default: auto, which decays under link noise; 1 with a given step size)",
    )
    byzantine: list[int] | None = declare_option(None, _parse_agents, "AGENT,...", "these agents send false values")
    attack: Any = declare_option(
        None,
        _make_method_parser("attack", {"sign-flip": parse_positive, "gaussian": parse_positive, "alie": _parse_finite}),
        "NAME|FILE.py:NAME",
        "sign-flip[:SCALE] (default), gaussian[:SIGMA] or alie[:Z]",
    )
    aggregator: Any = declare_option(
        None,
        _make_method_parser(
            "aggregator",
            {
                "mean": None,
                "trimmed-mean": make_integer_parser(0, limits.AGENTS),
                "median": None,
                "clipped-gossip": parse_positive,
            },
        ),
        "NAME|FILE.py:NAME",
        "mean (default, weighted by W), trimmed-mean:B, median or clipped-gossip[:RADIUS]",
    )

    def list_faults(self) -> list[str]:
        """Return the names of the settings of this group that change the run."""
        return [name for name, values in _NEUTRAL_VALUES.items() if getattr(self, name) not in (None, *values)]

    def get_departures(self) -> dict[int, int]:
        """Return the first iteration in which each agent of `dropout` is absent."""
        return _parse_departures(self.dropout or "")

    def validate_agents(self, agent_count: int) -> None:
        """Raise InputError unless these settings fit a network of `agent_count` agents."""
        if self.attack is not None and self.byzantine is None:
            raise InputError(f"{format_flag('attack')} needs {format_flag('byzantine')}, the attackers' indices")
        if isinstance(self.participation, list) and len(self.participation) != agent_count:
            raise InputError(
                f"{format_flag('participation')} has {len(self.participation)} probabilities, but there are "
                f"{agent_count} agents"
            )
        excluded = {"dropout": list(self.get_departures()), "byzantine": self.byzantine or []}
        for name, agents in excluded.items():
            if agents and max(agents) >= agent_count:
                raise InputError(
                    f"{format_flag(name)} names agent {max(agents)}, but the indices are 0 to {agent_count - 1}"
                )
        if len(set().union(*excluded.values())) == agent_count:
            flags = " and ".join(format_flag(name) for name, agents in excluded.items() if agents)
            raise InputError(f"no benign agent remains: all {agent_count} agents are in {flags}")
