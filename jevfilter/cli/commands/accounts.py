"""`jevfilter reviewers` and `keys`: who may log in to the console, and call the server."""

import argparse
import getpass
import sys
from contextlib import closing

from jevfilter.cli.commands.status_codes import OK
from jevfilter.cli.io.writing import print_json
from jevfilter.core.errors import ConfigError
from jevfilter.services.moderation.accounts import Accounts
from jevfilter.services.moderation.database import Database


def run_reviewers_add(args: argparse.Namespace) -> int:
    with closing(Database(args.database)) as database:
        Accounts(database).set_reviewer(
            args.name, _password(), args.tenant or ["default"], args.role
        )
        print(f"Saved {args.name} in {database.name}.", file=sys.stderr)
    return OK


def run_reviewers_remove(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        Accounts(database).remove_reviewer(args.name)
    return OK


def run_reviewers_list(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        for reviewer in Accounts(database).reviewers():
            print_json(vars(reviewer))
    return OK


def run_keys_add(args: argparse.Namespace) -> int:
    with closing(Database(args.database)) as database:
        print(Accounts(database).add_key(args.name, args.tenant, args.per_minute))
        print(f"Only its hash is in {database.name}, so keep the key.", file=sys.stderr)
    return OK


def run_keys_revoke(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        Accounts(database).revoke_key(args.name)
    return OK


def run_keys_list(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        keys = Accounts(database).api_keys()
    for key in keys:
        own = {"name": key.name, "tenant": key.tenant, "per_minute": key.per_minute}
        print_json(own | {"revoked": key.digest is None})
    return OK


def _password() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    if (password := getpass.getpass("Password: ")) != getpass.getpass("Again: "):
        raise ConfigError("the two passwords differ.")
    return password
