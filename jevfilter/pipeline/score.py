"""The scoring stage: rules and a subject go in, and each rule's evidence comes out."""

import functools
from collections import ChainMap
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jevfilter._util.concurrency import in_order
from jevfilter._util.cores import charge_to, if_long
from jevfilter._util.model import per_model, trusted
from jevfilter.core.answers import UNKNOWN, Evidence, JudgeInfo, NotJudged, Response
from jevfilter.core.questions import Lane, Question, Request
from jevfilter.judges import images
from jevfilter.judges.base import Judge
from jevfilter.judges.canvas.agreement import as_stored
from jevfilter.judges.resolve import resolve_judge
from jevfilter.judges.roles import fingerprint_for
from jevfilter.pipeline import detection, grounding, prepare
from jevfilter.pipeline.prepare import Steps, Subject
from jevfilter.pipeline.readings import Readings, placed
from jevfilter.policy import Table
from jevfilter.policy.rules import HEADS, ModerationRule, Rule
from jevfilter.text.partial import is_answered, likeliest

Judges = Mapping[str | None, Judge]
"""By the name that rules give them. `None` is for the rules that name no judge."""

_NO_QUERY = NotJudged(cause="bad_input", message="the query is empty")
_DETECTING_AT_ONCE = 4
_named = functools.cache(resolve_judge)


def judges_for(table: Table, default: Judge) -> Judges:
    return {name: default if name is None else _named(name) for name in _groups(table)}


class _Asking(NamedTuple):
    questions: dict[str, Question]
    parts: dict[str, list[str]]
    """The questions' names, for each rule that has several."""
    fingerprints: dict[str, dict[str, str]]
    """Each rule's, for the responses' fingerprints seen so far."""


@dataclass
class _Group:
    """The rules that share a judge, and so share its pass over the text."""

    steps: dict[str, Steps]
    bound_to: set[str]
    """The judge's part of each fingerprint that they were calibrated on."""
    _latest: tuple[object, _Asking] | None = None

    def __post_init__(self) -> None:
        self.about_sources, self.grounding = (
            {n: s for n, s in self.steps.items() if min(s.versions.get("claims", 0), 2) == v}
            for v in (1, 2)
        )
        self.searching = [steps for steps in self.steps.values() if "search" in steps.versions]
        self.readings = Readings(self.steps)
        self.is_moderation = any(isinstance(s.rule, ModerationRule) for s in self.steps.values())

    def headed(self, info: JudgeInfo) -> list[str]:
        return [name for name, steps in self.steps.items() if steps.uses_head(info.roles)]

    def fingerprints(self, origin: str, info: JudgeInfo, asking: _Asking) -> dict[str, str]:
        """Each rule's, from its response's. A calibration that names the whole judge applies."""
        if found := asking.fingerprints.get(origin):
            return found
        found = {}
        for name, steps in self.steps.items():
            own = fingerprint_for(asking.questions.get(name, steps.sample), origin, info)
            if origin in self.bound_to and own.startswith("local-"):
                own = origin
            own = as_stored(own, info, steps.bound_to)
            head = f"{HEADS}{steps.head}" if steps.uses_head(info.roles) else ""
            found[name] = own if own == UNKNOWN else own + head + steps.suffix
        asking.fingerprints[origin] = found
        return found

    def asking(self, subjects: Sequence[Subject], info: JudgeInfo) -> _Asking:
        """The questions about the text itself. The subjects share a query, and so get the same."""
        first, role = subjects[0], None
        if self.searching and "search" in info.roles:
            is_bound = any(steps.is_multilingual for steps in self.searching)
            role = first.role or (
                "multilingual" if is_bound or prepare.needs_multilingual(subjects) else "search"
            )
        key = first.query, first.history, role, info.fingerprint, info.roles
        if not (latest := self._latest) or latest[0] != key:
            asking = _Asking({}, {}, {})
            for name, steps in self.steps.items():
                own = [] if "claims" in steps.versions else steps.questions(first, role, info.roles)
                names = [f"{name}#{n}" if n else name for n in range(len(own))]
                asking.questions.update(zip(names, own, strict=True))
                if len(names) > 1:
                    asking.parts[name] = names
            self._latest = latest = key, asking
        return latest[1]


@per_model
def _groups(table: Table) -> dict[str | None, _Group]:
    promised = table.promised
    groups: dict[str | None, dict[str, Steps]] = {}
    bound = set()
    for name, rule in table.rules.items():
        if rule.detects:
            continue
        bound_to = promised.get(name, rule.calibration.fingerprint if rule.calibration else None)
        groups.setdefault(rule.judge, {})[name] = Steps(rule, bound_to)
        if bound_to:
            bound.add(bound_to.partition(";")[0])
    return {judge: _Group(steps, bound) for judge, steps in groups.items()}


@per_model
def _detectors(table: Table) -> dict[str, Rule]:
    return {name: rule for name, rule in table.rules.items() if rule.detects}


@dataclass(slots=True)
class Scorer:
    """Asks a table's judges. Nothing else does, so what is calibrated is what runs."""

    table: Table
    judges: Judges
    tenant: str = "default"
    lane: Lane = "interactive"
    timeout: float | None = None

    def of(self, table: Table) -> "Scorer":
        """The same, for another table whose judges are among these."""
        return replace(self, table=table)

    async def capacity(self) -> int:
        """How many subjects at once keep every judge busy."""
        each = [(await judge.adescribe()).capacity for judge in self.judges.values()]
        return max(each, default=_DETECTING_AT_ONCE)

    async def questions(self) -> dict[str, Question]:
        """What the default judge is asked about any text, under a moderation table."""
        info = await self.judges[None].adescribe()
        return _groups(self.table)[None].asking([Subject("")], info).questions

    async def score(self, subjects: Sequence[Subject]) -> list[dict[str, Evidence]]:
        """For each subject, each rule's evidence, in the table's order. They share one query."""
        groups, detectors = _groups(self.table), _detectors(self.table)
        if not subjects:
            return []
        charge_to(self.tenant)
        if len(groups) == 1 and not detectors:
            return await self._score(subjects, *groups)
        parts = await in_order(functools.partial(self._score, subjects), groups, len(groups) or 1)
        if detectors:
            texts, find = [s.text for s in subjects], functools.partial(detection.detect, detectors)
            parts.append(await in_order(find, texts, _DETECTING_AT_ONCE))
        merged = [ChainMap(*own) for own in zip(*parts, strict=True)]
        return [{name: evidence[name] for name in self.table.rules} for evidence in merged]

    async def unscored(self, why: NotJudged) -> dict[str, Evidence]:
        """The evidence on something that no judge can be asked about."""
        return {
            name: Evidence(
                why,
                detection.FINGERPRINT
                if rule.detects
                else (await self.judges[rule.judge].adescribe()).fingerprint,
            )
            for name, rule in self.table.rules.items()
        }

    async def _score(
        self, subjects: Sequence[Subject], name: str | None
    ) -> list[dict[str, Evidence]]:
        judge, group = self.judges[name], _groups(self.table)[name]
        info = await judge.adescribe()
        if subjects[0].images and images.ROLE not in info.roles:
            subjects = [replace(subject, images=()) for subject in subjects]
        asking = await if_long(len(subjects[0].query), group.asking, subjects, info)
        read: Callable[[Judge, Mapping[str, Question], Subject], Awaitable[Response]] = self._ask
        if group.is_moderation or group.readings.by_disguises:
            read = functools.partial(self._read, group)
        if not group.is_moderation and (headed := group.headed(info)):
            read = functools.partial(self._screen, group, headed)
        responses = await in_order(
            functools.partial(read, judge, asking.questions), subjects, info.capacity
        )
        found = []
        for response in responses:
            fingerprints = group.fingerprints(response.fingerprint, info, asking)
            outcomes, evidence = response.answers, {}
            for rule, fingerprint in fingerprints.items():
                evidence[rule] = Evidence(outcomes.get(rule, _NO_QUERY), fingerprint)
            for rule, names in asking.parts.items():
                parts = [outcomes[name] for name in names]
                evidence[rule] = Evidence(
                    likeliest(parts, group.steps[rule].rule.when), fingerprints[rule], parts
                )
            found.append(evidence)
        for rule, steps in group.grounding.items():
            ask = functools.partial(self._ask, judge)
            for subject, evidence in zip(subjects, found, strict=True):
                checked = await grounding.check(rule, steps, subject, info, ask)
                own = group.fingerprints(
                    checked.origin, info, _Asking({rule: checked.question}, {}, {})
                )
                evidence[rule] = Evidence(checked.outcome, own[rule], claims=checked.claims)
        return found

    def _ask(
        self, judge: Judge, questions: Mapping[str, Question], subject: Subject
    ) -> Awaitable[Response]:
        if not questions:
            return _unasked(judge)
        fields = {
            "text": subject.text,
            "questions": questions,
            "context": subject.context,
            "tenant": self.tenant,
            "lane": self.lane,
            "timeout": self.timeout,
            "images": subject.images,
        }
        return judge.aask(trusted(Request, fields))

    async def _screen(
        self,
        group: _Group,
        headed: Sequence[str],
        judge: Judge,
        questions: Mapping[str, Question],
        subject: Subject,
    ) -> Response:
        """A head judges no context, but a passage's metadata reaches the LLM as its text does."""
        response = await self._read(group, judge, questions, subject)
        if not subject.context:
            return response
        own = {name: questions[name] for name in headed}
        metadata = await self._read(group, judge, own, Subject(subject.context))
        outcomes = {**response.answers}
        for name, other in metadata.answers.items():
            rule = self.table.rules[name]
            outcomes[name] = likeliest([outcomes[name], placed(rule, other, None)], rule.when)
        return response.model_copy(update={"answers": outcomes})

    async def _read(
        self, group: _Group, judge: Judge, questions: Mapping[str, Question], subject: Subject
    ) -> Response:
        """Ask about the text in each of its readings, and then about its claims."""
        ask = functools.partial(self._ask, judge)
        outcomes, responses = await group.readings.read(ask, questions, subject)
        if len(responses) == 1 and not group.about_sources:
            return responses[0]
        for name, steps in group.about_sources.items():
            if isinstance(spans := prepare.claims_of(subject), NotJudged):
                outcomes[name] = spans
                continue
            claims = (subject.text[span.start : span.end] for span in spans)
            questions = {str(n): steps.question(claim) for n, claim in enumerate(claims)}
            sources = Subject("\n\n".join(subject.sources))
            responses.append(await ask(questions, sources))
            answers = zip(spans, responses[-1].answers.values(), strict=True)
            located = [placed(steps.rule, outcome, span) for span, outcome in answers]
            outcomes[name] = likeliest(located, steps.rule.when)
        # Should the model be replaced between two requests, the fingerprint names both.
        answered = [r.fingerprint for r in responses if any(map(is_answered, r.answers.values()))]
        fingerprint = "+".join(dict.fromkeys(answered)) or responses[-1].fingerprint
        return Response(answers=outcomes, fingerprint=fingerprint)


async def _unasked(judge: Judge) -> Response:
    return Response(answers={}, fingerprint=(await judge.adescribe()).fingerprint)
