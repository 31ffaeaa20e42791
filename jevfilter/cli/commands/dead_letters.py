"""`jevfilter dead-letters`: what the moderation worker could not accept."""

import argparse
import dataclasses
import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from jevfilter._util import sync
from jevfilter.broker.address import parse_queue
from jevfilter.cli.commands.status_codes import FAILED, OK
from jevfilter.cli.io.writing import print_json
from jevfilter.core.errors import ConfigError
from jevfilter.services.moderation.items import timestamp
from jevfilter.services.moderation.streams import DeadLetter, Streams

Act = Callable[[Streams, str, DeadLetter], Awaitable[int]]


def run_list(args: argparse.Namespace) -> int:
    async def show(_: Streams, tenant: str, letter: DeadLetter) -> int:
        at = timestamp(int(letter.position.partition("-")[0]) / 1000)
        print_json({"tenant": tenant, "at": at} | dataclasses.asdict(letter))
        return 1

    sync.run(_each(args, show))
    return OK


def run_replay(args: argparse.Namespace) -> int:
    return _change(args, Streams.revive, "Submitted again")


def run_drop(args: argparse.Namespace) -> int:
    return _change(args, Streams.drop, "Dropped")


def _change(args: argparse.Namespace, act: Act, done: str) -> int:
    if not (args.ids or args.cause or args.all):
        raise ConfigError("say which: give ids, --cause or --all.")
    count = sync.run(_each(args, act))
    print(f"{done}: {count:,}.", file=sys.stderr)
    return FAILED if args.ids and not count else OK


async def _each(args: argparse.Namespace, act: Act) -> int:
    count, ids = 0, set(args.ids)
    async with aclosing(Streams(parse_queue(args.redis, None))) as streams:
        for tenant in [args.tenant] if args.tenant else await streams.tenants("dead"):
            async for letter in streams.dead_letters(tenant):
                is_named = not ids or not ids.isdisjoint((letter.id, letter.position))
                if is_named and args.cause in {None, letter.cause}:
                    count += await act(streams, tenant, letter)
    return count
