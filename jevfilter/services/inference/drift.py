"""Compares a worker's live confidences with those that a policy was calibrated on."""

import bisect
import itertools
import logging
import math
from collections import deque
from collections.abc import Iterator, Sequence

from jevfilter.core.answers import Answer, JudgeInfo, Response
from jevfilter.core.errors import ConfigError
from jevfilter.core.questions import Question, Request
from jevfilter.judges.canvas.agreement import as_stored
from jevfilter.judges.roles import fingerprint_for
from jevfilter.policy import Policy
from jevfilter.policy.rules import Rule
from jevfilter.text.house_rules import as_question

logger = logging.getLogger("jevfilter")

WINDOW = 2000

_CHECK_EVERY = 100
_FALSE_ALARMS = 1e-4
_SMALLEST_THAT_MATTERS = 0.1
_SLOT = "\0"


class Watch:
    """One rule's latest confidences.

    `distance` is the widest gap between the two cumulative distributions, and `limit` the most
    that chance would explain. Both are `None` until enough has been seen.
    """

    def __init__(self, policy: str, name: str, rule: Rule) -> None:
        assert rule.calibration
        assert rule.calibration.spread
        self.policy, self.name, self._rule = policy, name, rule
        self._fingerprint, self._spread = rule.calibration.fingerprint, rule.calibration.spread
        self._template = rule.to_question(_SLOT)
        self._marks, self._shares = zip(*sorted(self._spread.shares), strict=True)
        self._recent: deque[int] = deque(maxlen=WINDOW)
        self._count = 0
        self.distance: float | None = None
        self.limit: float | None = None
        self.has_other_judge = False

    @property
    def has_drifted(self) -> bool:
        return self.has_other_judge or (self.distance or 0) > (self.limit or 1)

    def see(self, request: Request, response: Response, info: JudgeInfo) -> None:
        answer = response.answers.get(self.name)
        if not isinstance(answer, Answer) or not self._is_ours(request.questions[self.name]):
            return
        had_drifted = self.has_drifted
        narrow = fingerprint_for(request.questions[self.name], response.fingerprint, info)
        self.has_other_judge = self._fingerprint.partition(";")[0] not in {
            response.fingerprint,
            narrow,
            as_stored(narrow, info, self._fingerprint),
        }
        self._recent.append(bisect.bisect_left(self._marks, answer.probability(*self._rule.when)))
        self._count += 1
        if self._count % _CHECK_EVERY == 0:
            self._measure()
        if self.has_drifted != had_drifted:
            facts = {"policy": self.policy, "rule": self.name, "distance": self.distance}
            if self.has_other_judge:
                logger.warning("The policy was calibrated for another judge", extra=facts)
            elif self.has_drifted:
                logger.warning("Scores have left their calibrated distribution", extra=facts)
            else:
                logger.info("Scores are back in their calibrated distribution", extra=facts)

    def _is_ours(self, question: Question) -> bool:
        template = self._template
        if _SLOT not in template.text:
            is_alike = question.text.endswith((template.text, as_question(template.text)))
            return is_alike and question.labels == template.labels
        start, *_, end = template.text.split(_SLOT)
        is_alike = question.text.startswith(start) and question.text.endswith(end)
        return is_alike and question.labels == template.labels

    def _measure(self) -> None:
        size, spread = len(self._recent), self._spread
        below = itertools.accumulate(self._recent.count(n) for n in range(len(self._marks)))
        self.distance = max(abs(n / size - s) for n, s in zip(below, self._shares, strict=True))
        # Kolmogorov and Smirnov's limit for two samples, counting a query's passages as one.
        live_cases = size * spread.cases / spread.rows
        chance = math.sqrt(math.log(2 / _FALSE_ALARMS) / 2 * (1 / spread.cases + 1 / live_cases))
        self.limit = max(chance, _SMALLEST_THAT_MATTERS)


def watches_for(policies: Sequence[Policy]) -> Iterator[Watch]:
    for policy in policies:
        found = [
            Watch(policy.name, name, rule)
            for table in (policy.filter, policy.moderation)
            if table
            for name, rule in table.rules.items()
            if rule.calibration
            and rule.calibration.spread
            and getattr(rule, "about", "") != "sources"
        ]
        if not found:
            raise ConfigError(
                f"the policy {policy.name!r} has no scores to compare with. Watch one that "
                "`jevfilter calibrate` wrote. Rules about sources cannot be watched."
            )
        yield from found
