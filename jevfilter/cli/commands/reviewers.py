"""`jevfilter reviewers`: who may log in to the review page."""

from __future__ import annotations

import argparse
import getpass
import sys
from contextlib import closing

from jevfilter.cli.commands.status_codes import OK
from jevfilter.cli.io.writing import print_json
from jevfilter.core.errors import ConfigError
from jevfilter.services.moderation.accounts import Accounts
from jevfilter.services.moderation.database import Database


def run_add(args: argparse.Namespace) -> int:
    with closing(Database(args.database)) as database:
        Accounts(database).set_reviewer(args.name, _password(), args.tenant or ["default"])
        print(f"Saved {args.name} in {database.name}.", file=sys.stderr)
    return OK


def run_remove(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        Accounts(database).remove_reviewer(args.name)
    return OK


def run_list(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        for reviewer in Accounts(database).reviewers():
            print_json({"name": reviewer.name, "tenants": reviewer.tenants})
    return OK


def _password() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    if (password := getpass.getpass("Password: ")) != getpass.getpass("Again: "):
        raise ConfigError("the two passwords differ.")
    return password
