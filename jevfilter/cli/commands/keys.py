"""`jevfilter keys`: the server's API keys."""

from __future__ import annotations

import argparse
import sys
from contextlib import closing

from jevfilter.cli.commands.status_codes import OK
from jevfilter.cli.io.writing import print_json
from jevfilter.services.moderation.accounts import Accounts
from jevfilter.services.moderation.database import Database


def run_add(args: argparse.Namespace) -> int:
    with closing(Database(args.database)) as database:
        print(Accounts(database).add_key(args.name, args.tenant, args.per_minute))
        print(f"Only its hash is in {database.name}, so keep the key.", file=sys.stderr)
    return OK


def run_revoke(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        Accounts(database).revoke_key(args.name)
    return OK


def run_list(args: argparse.Namespace) -> int:
    with closing(Database(args.database, create=False)) as database:
        keys = Accounts(database).api_keys()
    for key in keys:
        own = {"name": key.name, "tenant": key.tenant, "per_minute": key.per_minute}
        print_json(own | {"revoked": key.digest is None})
    return OK
