"""`jevfilter replay`: shows which past verdicts another policy would change."""

import argparse
import functools
import itertools
from collections import Counter
from contextlib import closing
from typing import Any

from jevfilter._util import sync
from jevfilter._util.concurrency import in_order
from jevfilter.cli.commands.audit import history
from jevfilter.cli.commands.status_codes import NOT_JUDGED, OK
from jevfilter.cli.io.progress import notices
from jevfilter.cli.io.writing import print_json
from jevfilter.core.errors import ConfigError, NotJudgedError
from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.pipeline.moderator import Moderator
from jevfilter.pipeline.replay import redecided
from jevfilter.policy import Policy
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.items import Item, image_hashes

_AT_ONCE = 200


class _Replay:
    def __init__(self, audit: Audit, policy: Policy | None, moderator: Moderator | None) -> None:
        self._audit = audit
        self._policy = policy
        self._moderator = moderator
        self._past_policy = functools.cache(audit.policy)

    async def verdicts(self, rows: list[Any]) -> list[ModerationVerdict | None]:
        capacity = await self._moderator._scorer().capacity() if self._moderator else 1
        return await in_order(self._verdict, rows, capacity)

    async def _verdict(self, row: Any) -> ModerationVerdict | None:
        if not self._policy:
            return ModerationVerdict.model_validate_json(row.shadow) if row.shadow else None
        old = ModerationVerdict.model_validate_json(row.verdict)
        try:
            if (was := self._past_policy(old.policy)) and (
                new := redecided(old, was, self._policy)
            ):
                return new
        except ConfigError:  # Its guarantee is for another judge than answered then.
            pass
        if not (self._moderator and row.content):
            return None
        item = Item.stored(row.id, row.content)
        if image_hashes(row.content):
            item.images = self._audit.images(row.tenant, row.id, row.version)
        try:
            return await item.verdict(self._moderator, row.tenant)
        except NotJudgedError:
            return None


def run(args: argparse.Namespace) -> int:
    if args.judge and not args.policy:
        raise ConfigError("--judge needs a --policy.")
    policy = Policy.load(args.policy) if args.policy else None
    moderator = Moderator(args.judge, policy=args.policy) if args.judge else None
    moves: Counter[tuple[str, str | None]] = Counter()
    with notices() as progress, closing(Database(args.database, create=False)) as database:
        audit = Audit(database)
        replay = _Replay(audit, policy, moderator)
        items = (own.row for own in history(audit, args) if own.row.verdict)
        while page := list(itertools.islice(items, _AT_ONCE)):
            verdicts = sync.run(replay.verdicts(page))
            for row, new in zip(page, verdicts, strict=True):
                moves[row.action, new.action if new and new.judged else None] += 1
                if new and new.judged and new.action != row.action:
                    own = {"tenant": row.tenant, "id": row.id, "was": row.action, "now": new.action}
                    print_json(
                        own
                        | {
                            "rule": new.rule,
                            "fired": new.fired,
                            "confidence": new.confidence,
                            "reviewer_said": row.decided,
                        }
                    )
        changed = {move: count for move, count in moves.items() if move[1] not in {None, move[0]}}
        details = "".join(
            f" {n:,} from {was} to {now}." for (was, now), n in sorted(changed.items())
        )
        progress.say(
            f"{sum(changed.values()):,} of {moves.total():,} verdicts would change.{details}"
        )
        if unknown := sum(count for (_, now), count in moves.items() if now is None):
            why = "They need --judge, and their text." if policy else "They have no shadow verdict."
            progress.say(f"{unknown:,} could not be decided. {why}")
    return NOT_JUDGED if unknown else OK
