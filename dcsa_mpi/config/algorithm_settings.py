"""The settings that select the update rule."""

from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from .options import declare_option, format_flag, make_choice_parser, parse_below_one
from .references import is_reference, parse_name_or_reference
from .signatures import validate_signature

ALGORITHM_NAMES = ("dcsa", "diffusion", "extra", "exact-diffusion", "gradient-tracking", "control-variates")


def _parse_algorithm(value: Any) -> Any:
    if is_reference(value):
        return parse_name_or_reference(value)
    if isinstance(value, str) and ".py" not in value:
        return make_choice_parser("algorithm", *ALGORITHM_NAMES)(value)
    if not (hasattr(value, "step") and hasattr(value, "init")):
        raise ValueError(f"one of {', '.join(ALGORITHM_NAMES)}, a dcsa.Algorithm, or FILE.py:NAME")
    return value


def _parse_prox(value: Any) -> Any:
    """A built-in operator becomes its text form, so that it is stored with the run."""
    from ..prox import Prox, parse_prox

    if is_reference(value):
        return parse_name_or_reference(value)
    if callable(value) and not isinstance(value, Prox):
        validate_signature(value, "prox", "theta", "step_size")
        return value
    return str(parse_prox(str(value)))


def get_algorithm_choice(settings: Any) -> Any:
    """The `algorithm` setting, with its default and with `tracking` resolved."""
    if settings.tracking and settings.algorithm not in (None, "dcsa", "gradient-tracking"):
        raise InputError(
            f"{format_flag('tracking')} selects gradient-tracking, so it cannot be combined with another "
            f"{format_flag('algorithm')}"
        )
    return "gradient-tracking" if settings.tracking else settings.algorithm or "dcsa"


@dataclass(frozen=True)
class AlgorithmSettings:
    """algorithm"""

    algorithm: Any = declare_option(
        None, _parse_algorithm, "NAME|FILE.py:NAME", "dcsa (default), " + ", ".join(ALGORITHM_NAMES[1:])
    )
    momentum: float = declare_option(0.0, parse_below_one, "BETA", "replace F by m' = BETA m + F")
    prox: Any = declare_option(
        None, _parse_prox, "OPERATOR", "box:LOW:HIGH, ball:RADIUS, simplex, l1:WEIGHT or FILE.py:NAME"
    )
