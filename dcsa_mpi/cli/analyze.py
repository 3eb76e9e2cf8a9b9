"""`dcsa analyze`."""

import json

from ..experiments.config import parse_config
from ..parallel.environment import is_root_rank
from .experiment_file import merge_experiment_file
from .flags import ExperimentParser

_DESCRIPTION = """\
Analyze a run without running it: the mixing of the network and the chains, the
paper's assumptions, Theorem 1's constants and bound, and the predicted error.
It takes the flags of `dcsa run`."""


def main(arguments: list[str]) -> int:
    parser = ExperimentParser("analyze", _DESCRIPTION)
    parser.add_argument("--json", action="store_true", help="print JSON")
    values = merge_experiment_file(parser.parse_values(arguments))
    as_json = values.pop("json", False)
    values.pop("ranks", None)
    config = parse_config(values)
    if is_root_rank():
        from ..experiments.analyze import analyze_config

        analysis = analyze_config(config)
        print(json.dumps(analysis, indent=1, allow_nan=False) if as_json else analysis)
    return 0
