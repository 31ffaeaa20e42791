"""The flags of `jevfilter prove`. It imports its libraries when run."""

import argparse
from pathlib import Path
from typing import Any

from jevfilter.cli.commands import flags
from jevfilter.cli.commands.label_flags import LIBRARIES

POLICIES = ("relevance", "safety", "spam", "injection", "groundedness")
"""The built-in ones that ask a judge."""

EXIT_STATUS = (
    "Exit status: 0 when nothing failed, 1 when a check failed, 2 for bad usage or an unreadable "
    "file, 3 when something that was asked for could not be measured in full."
)

_FILE_FLAGS = {
    "--text-column": ("NAME", None, "default: document for relevance, or else text"),
    "--label-column": ("NAME", "label", "default: label"),
    "--positive": ("a,b", None, "the labels that mean yes; all others then mean no"),
    "--group-by": ("COLUMN", None, "rows that share this stay in the same half"),
    "--metadata": ("COLUMNS", "", "for relevance: columns to show the judge, as a,b"),
    "--encoding": ("NAME", None, "where it is not Unicode or Windows-1252"),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_judge(parser)
    add = parser.add_argument
    meaning = "the folder for the report and the policies (default: proof)"
    add("--output", type=Path, default=Path("proof"), metavar="FOLDER", help=meaning)
    meaning = "a judge that should agree, such as torch:MODEL (default: for local, its float32)"
    add("--reference", metavar="JUDGE", help=meaning)
    meaning = "the most that a probability may differ from the reference's (default: 0.15)"
    add("--tolerance", type=flags.share, default=0.15, metavar="P", help=meaning)
    add("--behind", metavar="JUDGE", help="for a queue: its workers' judge, to time it against")
    meaning = "how many to compare and to time (default: 256)"
    add("--requests", type=int, default=256, metavar="N", help=meaning)
    add("--timeout", type=float, metavar="SECONDS", help="for each request")
    for flag, side, example in (
        ("--min", "below", "throughput=0.9 or spam.recall=0.8"),
        ("--max", "above", "false_positive_rate=0.05, for every policy"),
    ):
        flags.add_metric_bound(add, flag, f"fail {side} this, as in {example}")

    add = parser.add_argument_group(
        "labelled rows; each flag is about the file before it"
    ).add_argument
    meaning = f"rows with a `label`, for one of {', '.join(POLICIES)}; repeat it for others"
    add("--labelled", type=_file, action="append", default=[], metavar="POLICY=FILE", help=meaning)
    for flag, (metavar, _, meaning) in _FILE_FLAGS.items():
        add(flag, action=_OfLastFile, metavar=metavar, help=meaning)
    parser.set_defaults(run=flags.late("prove", "run", "calibration", *LIBRARIES))


def _file(value: str) -> argparse.Namespace:
    """The arguments with which `eval` would read it."""
    policy, _, file = value.partition("=")
    if policy not in POLICIES or not file:
        raise argparse.ArgumentTypeError(f"write POLICY=FILE, with one of {', '.join(POLICIES)}")
    own = {flag[2:].replace("-", "_"): default for flag, (_, default, _) in _FILE_FLAGS.items()}
    limits = dict.fromkeys(("top_k", "min_keep", "token_budget", "dedupe"))
    path = file if file == "-" else str(Path(file).expanduser())  # A shell leaves a ~ after a =.
    return argparse.Namespace(policy=policy, file=path, screen_injection=False, **own, **limits)


class _OfLastFile(argparse.Action):
    def __call__(self, _: object, args: argparse.Namespace, value: Any, __: object = None) -> None:
        if not args.labelled:
            raise argparse.ArgumentError(self, "put it after the --labelled that it is about")
        try:
            "".encode(value if self.dest == "encoding" else "utf-8")
        except LookupError:
            raise argparse.ArgumentError(self, f"unknown encoding {value!r}") from None
        setattr(args.labelled[-1], self.dest, value)
