"""The scoring stage: rules and a subject go in, and each rule's evidence comes out."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from jevfilter._util.concurrency import in_order
from jevfilter._util.model import per_model
from jevfilter.core.answers import UNKNOWN, Evidence, NotJudged, Outcome
from jevfilter.core.questions import Lane, Question, Request
from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.judges.roles import fingerprint_for
from jevfilter.pipeline import prepare
from jevfilter.pipeline.prepare import Steps, Subject
from jevfilter.policy import Table
from jevfilter.policy.rules import Rule
from jevfilter.text.disguises import Plain

Ask = Callable[[str, str, Mapping[str, Question]], Awaitable[Mapping[str, Outcome]]]
Judges = Mapping[str | None, Judge]
"""By the name that rules give them. `None` is for the rules that name no judge."""

_NO_QUERY = NotJudged(cause="bad_input", message="the query is empty")
_DISGUISE_CAUSES = {"unreadable", "abstained"}
_named = functools.cache(resolve_judge)


def judges_for(table: Table, default: Judge) -> Judges:
    return {name: default if name is None else _named(name) for name in _groups(table)}


@dataclass
class _Group:
    """The rules that share a judge, and so share its pass over the text."""

    steps: dict[str, Steps]
    bound_to: set[str]
    """The judge's part of each fingerprint that they were calibrated on."""
    _latest: tuple[str, dict[str, Question]] | None = None

    def __post_init__(self) -> None:
        self.about_sources = {n: s for n, s in self.steps.items() if "claims" in s.versions}
        self.reads_disguises = any("disguises" in s.versions for s in self.steps.values())

    def questions(self, query: str) -> dict[str, Question]:
        """Those about the text itself. A query's passages all get the same."""
        if not (latest := self._latest) or latest[0] != query:
            asked = {
                name: steps.question(query)
                for name, steps in self.steps.items()
                if name not in self.about_sources and (query or not steps.rule.needs_query)
            }
            self._latest = latest = query, asked
        return latest[1]


@per_model
def _groups(table: Table) -> dict[str | None, _Group]:
    promised = table.by_rule(table.guarantee.fingerprint) if table.guarantee else {}
    groups: dict[str | None, dict[str, Steps]] = {}
    bound = set()
    for name, rule in table.rules.items():
        bound_to = promised.get(name, rule.calibration.fingerprint if rule.calibration else None)
        groups.setdefault(rule.judge, {})[name] = Steps(rule, bound_to)
        if bound_to:
            bound.add(bound_to.partition(";")[0])
    return {judge: _Group(steps, bound) for judge, steps in groups.items()}


@dataclass(slots=True)
class Scorer:
    """Asks a table's judges. Nothing else does, so what is calibrated is what runs."""

    table: Table
    judges: Judges
    tenant: str = "default"
    lane: Lane = "interactive"
    timeout: float | None = None

    async def capacity(self) -> int:
        """How many subjects at once keep every judge busy."""
        return max([(await judge.adescribe()).capacity for judge in self.judges.values()])

    async def score(self, subject: Subject) -> dict[str, Evidence]:
        groups = _groups(self.table)
        if len(groups) == 1:
            return await self._score(subject, *groups)
        parts = await in_order(functools.partial(self._score, subject), groups, len(groups))
        evidence = {name: one for part in parts for name, one in part.items()}
        return {name: evidence[name] for name in self.table.rules}

    async def unscored(self, why: NotJudged) -> dict[str, Evidence]:
        """The evidence on something that no judge can be asked about."""
        return {
            name: Evidence(why, (await self.judges[rule.judge].adescribe()).fingerprint)
            for name, rule in self.table.rules.items()
        }

    async def _score(self, subject: Subject, judge_name: str | None) -> dict[str, Evidence]:
        judge, group = self.judges[judge_name], _groups(self.table)[judge_name]
        answered_by: dict[str, None] = {}

        async def ask(
            text: str, context: str, questions: Mapping[str, Question]
        ) -> Mapping[str, Outcome]:
            request = Request(
                text=text,
                context=context,
                questions=questions,
                tenant=self.tenant,
                lane=self.lane,
                timeout=self.timeout,
            )
            response = await judge.aask(request)
            for outcome in response.answers.values():
                if outcome.judged:
                    answered_by[response.fingerprint] = None
                    break
            return response.answers

        outcomes: dict[str, Outcome] = {}
        if questions := group.questions(subject.query):
            outcomes |= await ask(subject.text, subject.context, questions)
            if (
                group.reads_disguises
                and _is_worth_rereading(outcomes)
                and (plain := await prepare.without_disguises(subject.text))
            ):
                for name, other in (await ask(plain.text, subject.context, questions)).items():
                    outcomes[name] = _worse(group.steps[name].rule, outcomes[name], other, plain)
        for name, steps in group.about_sources.items():
            outcomes[name] = await _worst_claim(steps, subject, ask)

        # Should the model be replaced between two requests, the fingerprint names both.
        info = await judge.adescribe()
        origin = "+".join(answered_by) or info.fingerprint
        if origin == UNKNOWN:
            return {name: Evidence(outcomes.get(name, _NO_QUERY), origin) for name in group.steps}
        # A calibration that names the whole judge still applies to it.
        is_narrowed = info.roles and origin not in group.bound_to
        return {
            name: Evidence(
                outcomes.get(name, _NO_QUERY),
                (fingerprint_for(steps.sample, origin, info) if is_narrowed else origin)
                + steps.suffix,
            )
            for name, steps in group.steps.items()
        }


def _is_worth_rereading(outcomes: Mapping[str, Outcome]) -> bool:
    return any(o.judged or o.cause in _DISGUISE_CAUSES for o in outcomes.values())


def _worse(rule: Rule, as_written: Outcome, as_seen: Outcome, plain: Plain) -> Outcome:
    """Both readings count, so taking off what only looked like a disguise hides nothing."""
    if isinstance(as_seen, NotJudged):
        return as_seen
    if isinstance(as_written, NotJudged):
        if as_written.cause not in _DISGUISE_CAUSES:
            return as_written
    elif as_written.probability(*rule.when) >= as_seen.probability(*rule.when):
        return as_written
    return as_seen.model_copy(update={"span": as_seen.span and plain.original(as_seen.span)})


async def _worst_claim(steps: Steps, subject: Subject, ask: Ask) -> Outcome:
    """Check each claim against the sources. The least supported one is the outcome."""
    if isinstance(spans := prepare.claims_of(subject), NotJudged):
        return spans
    questions = {str(n): steps.question(subject.text[s.start : s.end]) for n, s in enumerate(spans)}
    outcomes, answers = await ask("\n\n".join(subject.sources), "", questions), []
    for span, outcome in zip(spans, outcomes.values(), strict=True):
        if isinstance(outcome, NotJudged):
            return outcome
        answers.append(outcome.model_copy(update={"span": span}))
    return max(answers, key=lambda answer: answer.probability(*steps.rule.when))
