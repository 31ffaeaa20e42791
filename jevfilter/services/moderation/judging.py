"""Gets an item its verdict, and tells an item's own failure from an outage."""

import asyncio
import logging
import uuid
from dataclasses import dataclass
from typing import Literal

from jevfilter.core.answers import NotJudged
from jevfilter.core.errors import JevFilterError, NotJudgedError
from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.judges.base import Judge, explain
from jevfilter.pipeline.moderator import Moderator
from jevfilter.pipeline.replay import redecided
from jevfilter.pipeline.score import judges_for
from jevfilter.policy import Policy
from jevfilter.services.moderation.items import Item
from jevfilter.services.runtime.health import ABOUT_THE_TEXT, OUTAGES, Probes, raise_cancelled

logger = logging.getLogger("jevfilter")


@dataclass(frozen=True)
class Failure:
    """Why there is no verdict yet.

    `outage`: nothing gets an answer. `busy`: this item found the judge away or full.
    `attempt`: it failed while the judge was answering others. `final`: it always will.
    """

    kind: Literal["outage", "busy", "attempt", "final"]
    message: str


class Judging:
    def __init__(self, judge: Judge, timeout: float | None) -> None:
        self._judge = judge
        self._timeout = timeout
        self._moderators: dict[str, Moderator] = {}
        self.probes = Probes()

    async def verdict(self, name: str, policy: Policy, item: Item) -> ModerationVerdict | Failure:
        try:
            verdict = await self._ask(name, policy, item)
        except NotJudgedError as error:  # The policy says `raise`.
            if error.outcome.cause in ABOUT_THE_TEXT:
                return Failure("final", error.outcome.message)
            return await self._classify(name, policy, error.outcome)
        except JevFilterError as error:
            return Failure("outage", str(error))
        except Exception as error:
            return await self._classify(name, policy, explain(error))
        # No further reading could undo a block that a part of the text has earned.
        is_final = verdict.judged or (verdict.action == "block" and verdict.fired)
        failure = None if is_final else _transient_failure(verdict)
        return await self._classify(name, policy, failure) if failure else verdict

    async def shadow(
        self, name: str, policy: Policy, shadow: Policy, item: Item, live: ModerationVerdict
    ) -> ModerationVerdict | None:
        """What the candidate policy says. Nothing that goes wrong with it holds the item up."""
        try:
            known = redecided(live, policy, shadow)
            return known or await self._ask(name, shadow, item)
        except Exception as error:
            reason = str(error) if isinstance(error, JevFilterError) else explain(error).message
            logger.warning("No shadow verdict", extra={"tenant": name, "reason": reason})
            return None

    async def _ask(self, name: str, policy: Policy, item: Item) -> ModerationVerdict:
        if policy.label not in self._moderators:
            self._moderators[policy.label] = Moderator(
                self._judge, policy=policy, timeout=self._timeout
            )
        try:
            return await item.verdict(self._moderators[policy.label], name)
        except asyncio.CancelledError:
            raise_cancelled()

    async def _classify(self, name: str, policy: Policy, failure: NotJudged) -> Failure:
        if not await self.probes.run(lambda: self._is_answering(name, policy), name):
            return Failure("outage", failure.message)
        is_busy = failure.cause in OUTAGES
        return Failure("busy" if is_busy else "attempt", f"{failure.cause}: {failure.message}")

    async def _is_answering(self, name: str, policy: Policy) -> bool:
        """Ask about a harmless text that no cache has seen."""
        text = f"The order number is {uuid.uuid4().int % 10**9}."
        try:
            verdict = await self._ask(name, policy, Item("probe", text, sources=[text]))
            judges = judges_for(policy.for_moderation(), self._judge).values()
            problems = [(await judge.adescribe()).problem for judge in judges]
            return not (_transient_failure(verdict) or any(problems))
        except NotJudgedError as error:
            return error.outcome.cause in ABOUT_THE_TEXT
        except Exception:
            return False


def _transient_failure(verdict: ModerationVerdict) -> NotJudged | None:
    failures = (result.not_judged for result in verdict.rules.values())
    return next((f for f in failures if f and f.cause not in ABOUT_THE_TEXT), None)
