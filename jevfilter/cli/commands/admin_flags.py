"""The flags of the commands that look after the moderation service and the server."""

import argparse
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from jevfilter.cli.commands import flags
from jevfilter.services.moderation.items import is_id
from jevfilter.services.moderation.worker import EXTRA

Parser = argparse.ArgumentParser


def _actions(parser: Parser, module: str, prefix: str = "run") -> Callable[[str, str], Parser]:
    """Each action is the function of its name in the module."""
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str) -> Parser:
        sub = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(run=flags.late(module, f"{prefix}_{name}", "moderation", *EXTRA))
        return sub

    return action


def add_audit(parser: Parser) -> None:
    action = _actions(parser, "audit")
    export = action("export", "write every verdict and every decision")
    labels = action("labels", "write reviewers' decisions as labels for `calibrate`")
    _add_records(action("summary", "count verdicts, and estimate misses from the random sample"))
    for sub, default in ((export, "jsonl"), (labels, "csv")):
        _add_records(sub)
        sub.add_argument("--format", choices=["jsonl", "csv"], help=f"default: {default}")
        sub.add_argument("--output", type=Path, metavar="FILE", help="default: standard output")
    erase = action("erase", "erase items from the database, the streams and the cache")
    export.add_argument("--author", type=_name, help="only this author's items")
    erase.add_argument("ids", nargs="*", metavar="ID")
    erase.add_argument("--author", type=_name, help="all of this author's items and reports")
    erase.add_argument("--tenant", default="default", help="default: default")
    erase.add_argument("--by", metavar="NAME", help="for the record (default: your user name)")
    flags.add_database(erase)
    flags.add_redis(erase)
    meaning = "another Redis that holds the model workers' queue or cache"
    erase.add_argument("--cache", action="append", default=[], metavar="URL", help=meaning)


def add_replay(parser: Parser) -> None:
    add = parser.add_argument
    flags.add_policy(parser, None, meaning="default: show the recorded shadow verdicts")
    add("--judge", help="ask this one where the policy has new questions")
    _add_records(parser)
    parser.set_defaults(run=flags.late("replay", "run", "moderation", *EXTRA))


def add_dead_letters(parser: Parser) -> None:
    action = _actions(parser, "dead_letters")
    for name, summary in (
        ("list", "show each with its cause"),
        ("replay", "submit them again"),
        ("drop", "delete them for good"),
    ):
        sub = action(name, summary)
        flags.add_redis(sub)
        sub.add_argument("ids", nargs="*", metavar="ID", help="items' ids, or letters' positions")
        sub.add_argument("--tenant", help="default: all")
        sub.add_argument("--cause", help="only those with this one")
        if name != "list":
            sub.add_argument("--all", action="store_true", help="needed without an ID or --cause")


def add_reviewers(parser: Parser) -> None:
    action = _actions(parser, "accounts", "run_reviewers")
    add = action("add", "add one, or set one's password and tenants anew")
    add.epilog = "The password is asked for, or read from standard input."
    add.add_argument("--tenant", action="append", help="repeat it for several (default: default)")
    meaning = "a lead also searches, tunes and sees the overview (default: as before, or reviewer)"
    add.add_argument("--role", choices=["reviewer", "lead"], help=meaning)
    _add_accounts([add, action("remove", "remove one")], action("list", "show them"))


def add_keys(parser: Parser) -> None:
    action = _actions(parser, "accounts", "run_keys")
    add = action("add", "make one, and print it this once")
    add.add_argument("--tenant", default="default", help="default: default")
    add.add_argument("--per-minute", type=flags.positive, metavar="N", help="its limit of requests")
    _add_accounts([add, action("revoke", "end one")], action("list", "show them"))


def _add_accounts(named: list[Parser], listing: Parser) -> None:
    for sub in named:
        sub.add_argument("name", metavar="NAME")
    for sub in (*named, listing):
        flags.add_database(sub)


def _add_records(parser: Parser) -> None:
    flags.add_database(parser)
    parser.add_argument("--tenant", help="default: all")
    meaning = "only items from then on, such as 2026-01-31 (UTC)"
    parser.add_argument("--since", type=_moment, default=0, metavar="DATE", help=meaning)


def _name(text: str) -> str:
    if not is_id(text):
        raise argparse.ArgumentTypeError("write 1 to 200 characters, with no control characters")
    return text


def _moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("write it as 2026-01-31 or 2026-01-31T12:00") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
