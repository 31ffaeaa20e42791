"""Flags that several commands share, and the types of their values."""

import argparse
import csv
import importlib
import math
from collections.abc import Callable
from typing import Any

from jevfilter.broker.address import DEFAULT_URL
from jevfilter.core.errors import require_extra
from jevfilter.judges.resolve import FORMS
from jevfilter.policy.files import BUILT_IN

JUDGE_HELP = f"{FORMS} (default: $JEVFILTER_JUDGE, or else local)"


def add_file(parser: argparse.ArgumentParser, text_column: str | None) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="JSON Lines, JSON or CSV; - for standard input")
    default = text_column or "document in rows with a query, or else text"
    add("--text-column", metavar="NAME", default=text_column, help=f"default: {default}")
    add("--encoding", type=_encoding, help="of FILE, where it is not Unicode or Windows-1252")


def add_judge(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--judge", help=JUDGE_HELP)


def add_redis(parser: argparse.ArgumentParser) -> None:
    default = f"default: $JEVFILTER_REDIS, a queue in $JEVFILTER_JUDGE, or {DEFAULT_URL}"
    parser.add_argument("--redis", metavar="URL", help=default)


def add_database(parser: argparse.ArgumentParser) -> None:
    meaning = (
        "a SQLite file or postgresql://... (default: $JEVFILTER_DATABASE, or jevfilter.sqlite)"
    )
    parser.add_argument("--database", metavar="FILE_OR_URL", help=meaning)


def add_tenants(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tenants", metavar="FILE", help="each tenant's own policy and settings")


def late(
    module: str, function: str, extra: str, *needs: str
) -> Callable[[argparse.Namespace], int]:
    """A command that imports its libraries only when it is run."""

    def run(args: argparse.Namespace) -> int:
        require_extra(f"`jevfilter {args.command}`", extra, *needs)
        return int(getattr(importlib.import_module(f"{__package__}.{module}"), function)(args))

    return run


class _Collect(argparse.Action):
    """Like `append`, but the values given take the place of the default."""

    def __call__(self, _: object, args: argparse.Namespace, value: Any, __: object = None) -> None:
        given = getattr(args, self.dest)
        setattr(args, self.dest, (*given, value) if isinstance(given, tuple) else (value,))


def add_policy(
    parser: argparse.ArgumentParser, default: str | None, flag: str = "--policy", meaning: str = ""
) -> None:
    shown = default or "relevance for rows with a query, or else safety"
    meaning = meaning or f"a TOML file, or one of {', '.join(BUILT_IN)} (default: {shown})"
    meaning += "; repeat it to combine"
    parser.add_argument(
        flag, action=_Collect, metavar="NAME_OR_FILE", default=default, help=meaning
    )


def add_filtering(parser: argparse.ArgumentParser, limits_title: str) -> None:
    add = parser.add_argument
    add("--screen-injection", action="store_true", help="drop injected instructions")
    add("--metadata", metavar="COLUMNS", default="", help="columns to show the judge, as a,b")
    group = parser.add_argument_group(limits_title)
    group.add_argument("--dedupe", action="store_true", default=None, help="drop near-duplicates")
    group.add_argument("--top-k", type=int, metavar="N", help="keep at most N")
    group.add_argument("--min-keep", type=int, metavar="N", help="keep at least N")
    group.add_argument("--token-budget", type=int, metavar="N", help="keep at most N tokens")


def listed(value: str) -> tuple[str, ...]:
    cells = next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True), [])
    return tuple(cell.strip() for cell in cells)


def share(value: str) -> float:
    try:
        number = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not 0 < number < 1:
        raise argparse.ArgumentTypeError(
            "write a share between 0 and 1, such as 0.95 or 95%. No sample can show 0 or 1 itself"
        )
    return round(number, 12)


def named_number(value: str) -> tuple[str, float]:
    name, equals, number = value.rpartition("=")
    try:
        return name, amount(number if equals else "")
    except ValueError:
        raise argparse.ArgumentTypeError("write a name, then =, then a number") from None


def amount(value: str) -> float:
    if not 0 <= (number := float(value)) < math.inf:
        raise ValueError(value)
    return number


def positive(value: str) -> float:
    if not (number := amount(value)):
        raise ValueError(value)
    return number


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {name!r}") from None
    return name


def add_metric_bound(add: Callable[..., object], flag: str, meaning: str) -> None:
    """Add a repeatable flag such as `--min recall=0.8`."""
    add(flag, type=named_number, action="append", default=[], metavar="METRIC=N", help=meaning)
