"""The combinations of algorithm and network that are not supported, with the reasons."""

from ..config.algorithm_settings import ALGORITHM_NAMES, get_algorithm_choice
from ..config.fault_settings import CORRUPTIONS
from ..config.options import format_flag
from ..config.settings import Settings
from ..errors import InputError
from .fault_analysis import validate_trim
from .network import Network

_CHANGING, _DIRECTED, _ASYMMETRIC = "a changing graph", "a directed graph", "weights that are not symmetric"
_CUSTOM = "a user's algorithm"
_VARIANTS = ("link_loss", "local_steps", "delay", "compress", "gradient-tracking")
_FAULTS = ("participation", "dropout", "consensus_gain", *CORRUPTIONS)
_CORRECTED = ("extra", "exact-diffusion", "control-variates")

# Each row: features, the features that they exclude, and the reason.
_UNSUPPORTED = (
    (
        ("delay",),
        (_CHANGING, "link_loss", "local_steps"),
        "a value would be sent under one W and received under another, so the agents would not count equally and the "
        "solution would move",
    ),
    (("delay",), ("gradient-tracking",), "the trackers sum to the summed operator only if none is in transit"),
    (
        ("compress",),
        (_CHANGING, "link_loss", "delay"),
        "error feedback requires that every neighbour applies every packet at once, or the public copies differ",
    ),
    (("compress",), (_DIRECTED,), "push-sum divides by an exact mass, so stale public copies would bias the ratio"),
    (("compress",), ("gradient-tracking",), "a tracker changes with every sample, so its public copy never converges"),
    (
        ("delay", "compress"),
        ("diffusion", *_CORRECTED, _CUSTOM),
        "stale values preserve the solution only in update (2), where they are theta itself; use the algorithm dcsa",
    ),
    (
        ("link_loss", "participation", "dropout"),
        (_ASYMMETRIC,),
        "the two ends would return different weights to the diagonal, and W would not be doubly stochastic",
    ),
    (
        _CORRECTED,
        (_DIRECTED, _ASYMMETRIC, _CHANGING, "link_loss"),
        "its correction term is stable only for one fixed symmetric W; use gradient-tracking",
    ),
    (
        ("extra", "exact-diffusion"),
        ("local_steps",),
        "its correction term would be applied several times for each exchange; use control-variates",
    ),
    (("prox",), (_DIRECTED,), "push-sum mixes numerators, to which the constraint or penalty on theta does not apply"),
    (_FAULTS, ("delay", "compress"), "faults act on the current values, which these variants do not send"),
    (CORRUPTIONS, (_DIRECTED,), "push-sum divides by a mass that must be mixed exactly and linearly"),
    (
        CORRUPTIONS,
        ("gradient-tracking", *_CORRECTED),
        "its correction term would accumulate every error in the mixing, and move the solution; use dcsa or diffusion",
    ),
    (("ci_half_width",), CORRUPTIONS, "no confidence interval accounts for the error that this fault causes"),
    (
        ("participation",),
        ("gradient-tracking", *_CORRECTED),
        "its correction term needs every agent to step in every iteration; use dcsa or diffusion",
    ),
    (("centralized",), (*_VARIANTS, *_FAULTS, "no_communication"), "that baseline sends no messages"),
    (("no_communication",), _VARIANTS, "that baseline sends no messages"),
)


def validate_combination(settings: Settings, network: Network) -> None:
    """Raise InputError if the settings and the network have two features that exclude each other."""
    settings.validate_agents(network.size)
    algorithm = get_algorithm_choice(settings)
    switches = ("link_loss", "delay", "compress", "centralized", "no_communication", "prox", "ci_half_width")
    labels = {name: format_flag(name) for name in switches if getattr(settings, name)}  # of the features in use
    labels |= {name: format_flag(name) for name in settings.list_faults()}
    if settings.local_steps > 1:
        labels["local_steps"] = format_flag("local_steps")
    if algorithm in ALGORITHM_NAMES:
        labels[algorithm] = format_flag("tracking") if settings.tracking else f"the algorithm {algorithm}"
    else:
        labels[_CUSTOM] = _CUSTOM
    needs_symmetry = not network.push_sum and bool(
        labels.keys() & {"link_loss", "participation", "dropout", *_CORRECTED}
    )
    is_asymmetric = needs_symmetry and not all(matrix.is_symmetric() for matrix in network.weights)
    properties = {_CHANGING: len(network.weights) > 1, _DIRECTED: network.push_sum, _ASYMMETRIC: is_asymmetric}
    labels |= {name: name for name, is_present in properties.items() if is_present}

    for features, excluded_features, reason in _UNSUPPORTED:
        first, second = ([labels[name] for name in names if name in labels] for names in (features, excluded_features))
        if first and second:
            raise InputError(f"{first[0]} cannot be combined with {second[0]}: {reason}")
    if not settings.no_communication:
        validate_trim(settings, network)
