"""Scores a text that has images. A rule that could not look at them has read only a part."""

from dataclasses import replace

from jevfilter.core.answers import Evidence, NotJudged
from jevfilter.judges.images import BLIND, ROLE, problem_with
from jevfilter.pipeline.prepare import Subject
from jevfilter.pipeline.score import Scorer
from jevfilter.policy import ModerationPolicy
from jevfilter.text.partial import partly_judged

_TEXT_ONLY = NotJudged(cause="unreadable", message="it has an image, and the rule reads only text")


async def score(scorer: Scorer, table: ModerationPolicy, subject: Subject) -> dict[str, Evidence]:
    """What the text alone has earned stands, so adding an image never helps it through."""
    infos = {name: await judge.adescribe() for name, judge in scorer.judges.items()}
    can_see = any(ROLE in info.roles for info in infos.values())
    problem = problem_with(subject.images) if can_see else None
    (evidence,) = await scorer.score([replace(subject, images=()) if problem else subject])
    for name, rule in table.rules.items():
        unseen = problem
        if rule.detects or rule.about == "sources":
            unseen = _TEXT_ONLY
        elif ROLE not in (info := infos[rule.judge]).roles:
            unseen = info.problem or BLIND
        if unseen and (found := evidence[name].outcome).judged:
            evidence[name] = replace(
                evidence[name], outcome=partly_judged(unseen, found, rule.when)
            )
    return evidence
