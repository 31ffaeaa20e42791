"""The flags of the commands that label, measure and fit. They import their libraries when run."""

import argparse
from pathlib import Path

from jevfilter.cli.commands import flags, sample
from jevfilter.judges.local.judge import EXTRA

LIBRARIES = ("jinja2", "matplotlib", "numpy", "scipy", "sklearn", "tomli_w")


def add_sample(parser: argparse.ArgumentParser) -> None:
    flags.add_file(parser, None)
    add = parser.add_argument
    sizes = f"{sample.QUERIES} queries, or {sample.TEXTS} texts"
    add("--size", type=int, metavar="N", help=f"default: {sizes}")
    add("--output", type=Path, metavar="FILE", help="a new CSV file (default: standard output)")
    add("--seed", type=int, default=0)
    add("--balance", action="store_true", help="as many of each action, with weights")
    parser.set_defaults(run=sample.run)


def add_calibrate(parser: argparse.ArgumentParser) -> None:
    flags.add_judge(parser)
    _add_labelled(parser)
    group = parser.add_argument_group("targets; several then hold together")
    for flag, meaning in (
        ("--recall", "keep at least this share of relevant passages, or flag it of violations"),
        ("--complete", "keep every relevant passage for at least this share of queries"),
        ("--precision", "at least this share of what is kept or blocked deserves it"),
        ("--false-positive-rate", "keep or block at most this share of the other rows"),
    ):
        group.add_argument(flag, type=flags.share, metavar="SHARE", help=meaning)
    group.add_argument("--confidence", type=flags.share, default=0.95, help="default: 0.95")
    group.add_argument("--per-stratum", metavar="COLUMN", help="meet them for each of its values")
    add = parser.add_argument
    add("--by-set", action="store_true", help="certify the set-aware decision, as --complete does")
    meaning = "calibrate only this rule, on labels that are about it alone; repeat it for others"
    add("--rule", action="append", metavar="NAME[=COLUMN]", help=meaning)
    add("--random-sample", action="store_true", help="it is one, though the policy allows no row")
    add("--label-with", metavar="JUDGE", help="a stronger judge, to label rows that have no label")
    add("--output", type=Path, metavar="FILE", help="the policy to write")
    parser.set_defaults(run=flags.late("calibrate", "run", "calibration", *LIBRARIES))


def add_eval(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--judge", action="append", help=f"{flags.JUDGE_HELP}; repeat it to compare")
    _add_labelled(parser)
    add("--price", type=flags.amount, action="append", help="of an hour, once for each judge")
    for flag, side in (("--min", "below"), ("--max", "above")):
        meaning = f"exit with 1 {side} this"
        flags.add_metric_bound(add, flag, meaning)
    add("--format", choices=["text", "json"], help="default: text, or json when piped")
    add("--output", type=Path, metavar="FILE", help="also write the JSON here")
    add("--report", type=Path, metavar="FILE", help="write an HTML report here")
    parser.set_defaults(run=flags.late("evaluate", "run", "calibration", *LIBRARIES))


def add_distill(parser: argparse.ArgumentParser) -> None:
    flags.add_judge(parser)
    _add_fitted(parser, "distill", "a small one, or a larger where that settles too little")
    flags.add_policy(parser, "safety")
    add = parser.add_argument
    meaning = (
        "of all texts, on which the cascade may act otherwise (default: by how many there are)"
    )
    add("--max-disagreement", type=flags.share, metavar="SHARE", help=meaning)
    add("--confidence", type=flags.share, default=0.95, help="default: 0.95")
    _add_scores(parser)


def add_probe(parser: argparse.ArgumentParser) -> None:
    _add_fitted(parser, "probe", "the local judge's large entailment model")
    flags.add_policy(parser, "safety")
    _add_labels(parser)
    parser.set_defaults(
        metadata="",
        screen_injection=False,
        top_k=None,
        min_keep=None,
        token_budget=None,
        dedupe=None,
    )


def add_familiar(parser: argparse.ArgumentParser) -> None:
    _add_fitted(parser, "familiar", "all-MiniLM-L6-v2")
    meaning = "of texts like these to abstain on (default: 0.05)"
    parser.add_argument("--abstain", type=flags.share, default=0.05, metavar="SHARE", help=meaning)


def _add_fitted(parser: argparse.ArgumentParser, command: str, encoder: str) -> None:
    flags.add_file(parser, "text")
    add = parser.add_argument
    add("--output", type=Path, required=True, metavar="FILE", help="the safetensors file to write")
    add("--encoder", metavar="MODEL", help=f"the frozen model (default: {encoder})")
    parser.set_defaults(run=flags.late("train", f"run_{command}", "training", *LIBRARIES, *EXTRA))


def _add_labelled(parser: argparse.ArgumentParser) -> None:
    flags.add_file(parser, None)
    flags.add_policy(parser, None)
    _add_labels(parser)
    _add_scores(parser)
    flags.add_filtering(parser, "limits for each query")


def _add_labels(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--label-column", metavar="NAME", default="label", help="default: label")
    add("--positive", metavar="a,b", help="the labels that mean yes; all others then mean no")
    add("--group-by", metavar="COLUMN", help="rows that share this are not independent")


def _add_scores(parser: argparse.ArgumentParser) -> None:
    meaning = "where scores are kept (default: the cache)"
    parser.add_argument("--scores", type=Path, metavar="FILE", help=meaning)
