"""Asks about a text more than once, so that neither a disguise nor padding hides a violation."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace

from jevfilter.core.answers import Outcome, Response, Span
from jevfilter.core.questions import Question, YesNo
from jevfilter.pipeline import prepare
from jevfilter.pipeline.prepare import Steps, Subject
from jevfilter.policy.rules import Rule
from jevfilter.text.disguises import Plain
from jevfilter.text.partial import found_in, is_answered, likeliest, partly_judged

Ask = Callable[[Mapping[str, Question], Subject], Awaitable[Response]]

_DISGUISE_CAUSES = {"unreadable", "abstained"}
_SUSPECT = 0.5
"""From this probability on, the span that decided a long text is also read alone."""


@dataclass
class Readings:
    """For the rules that share a judge. Under each, the worst reading counts."""

    steps: Mapping[str, Steps]
    by_disguises: dict[int, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, steps in self.steps.items():
            if version := steps.versions.get("disguises"):
                self.by_disguises.setdefault(version, []).append(name)

    async def read(
        self, ask: Ask, questions: Mapping[str, Question], subject: Subject
    ) -> tuple[dict[str, Outcome], list[Response]]:
        """Ask about the text, and then about its suspect spans alone."""
        outcomes, responses = await self._both_ways(ask, questions, subject)
        for span, own in self._suspects(questions, outcomes, subject).items():
            excerpt = replace(subject, text=subject.text[span.start : span.end])
            alone, more = await self._both_ways(ask, own, excerpt)
            responses += more
            for name, other in alone.items():
                rule = self.steps[name].rule
                outcomes[name] = likeliest([outcomes[name], placed(rule, other, span)], rule.when)
        return outcomes, responses

    async def _both_ways(
        self, ask: Ask, questions: Mapping[str, Question], subject: Subject
    ) -> tuple[dict[str, Outcome], list[Response]]:
        """Ask about the text as written, and then without its disguises."""
        responses = [await ask(questions, subject)]
        outcomes = {**responses[0].answers}
        for version, names in self.by_disguises.items():
            plain = await prepare.without_disguises(subject.text, version)
            if plain and any(is_answered(o) or _may_be_disguised(o) for o in outcomes.values()):
                own = {name: questions[name] for name in names if name in questions}
                responses.append(await ask(own, replace(subject, text=plain.text)))
                for name, other in responses[-1].answers.items():
                    outcomes[name] = _worse(self.steps[name].rule, outcomes[name], other, plain)
        return outcomes, responses

    def _suspects(
        self, questions: Mapping[str, Question], outcomes: Mapping[str, Outcome], subject: Subject
    ) -> dict[Span, dict[str, Question]]:
        """A head scores a violation lower in a long text, which could turn a block to a review."""
        suspects: dict[Span, dict[str, Question]] = {}
        one_window = 2 if subject.context.strip() else 1  # It is read after its context too.
        for name, question in questions.items():
            if type(question) is YesNo and question.head and self.steps[name].head == 2:
                when = self.steps[name].rule.when
                found = found_in(outcomes[name], when)
                is_long = found and found.windows > one_window
                if found and is_long and found.span and found.probability(*when) >= _SUSPECT:
                    suspects.setdefault(found.span, {})[name] = question
        return suspects


def _worse(rule: Rule, as_written: Outcome, as_seen: Outcome, plain: Plain) -> Outcome:
    """Both readings count, so taking off what only looked like a disguise hides nothing."""
    if seen := found_in(as_seen, rule.when):
        as_seen = placed(rule, as_seen, seen.span and plain.original(seen.span))
    if not _may_be_disguised(as_written):
        readings = [as_written, as_seen] if as_seen.judged else [as_seen, as_written]
    else:  # The second reading makes up for what the first could not read.
        readings = list(filter(None, [found_in(as_written, rule.when), as_seen]))
    return likeliest(readings, rule.when)


def _may_be_disguised(outcome: Outcome) -> bool:
    return not outcome.judged and outcome.cause in _DISGUISE_CAUSES


def placed(rule: Rule, outcome: Outcome, span: Span | None) -> Outcome:
    """Give another span to the answer, or to what was found before a failure."""
    if outcome.judged:
        return outcome.model_copy(update={"span": span})
    found = found_in(outcome, rule.when)
    return partly_judged(outcome, found and found.model_copy(update={"span": span}), rule.when)
