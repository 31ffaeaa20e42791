"""Checks an answer's claims against its sources."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jevfilter._util.concurrency import in_order
from jevfilter._util.cores import if_long
from jevfilter.core.answers import Answer, Claim, JudgeInfo, NotJudged, Outcome, Response, Span
from jevfilter.core.questions import ModerationRole, Question
from jevfilter.pipeline import support
from jevfilter.pipeline.prepare import MAX_CLAIMS, Steps, Subject
from jevfilter.pipeline.readings import Ask
from jevfilter.policy.guarantees import log_odds, probability_of
from jevfilter.text import claims
from jevfilter.text.partial import partly_judged
from jevfilter.text.sources import Sources, figures_of, terms_of
from jevfilter.text.words import is_foreign

EVIDENCE_CHARACTERS = 420
_SHARED_CHARACTERS = 12_000
"""A language model reads this much of the sources whole. Of more, it gets the claims' evidence."""
_MAX_CHARACTERS = 5_000_000
_WELL_CITED = 0.7
"""Cited sources that hold this share of what any source has of a claim are taken at their word."""
_NOTHING_CLAIMED = -6.0


@dataclass(frozen=True, repr=False)
class Planned:
    claim: claims.Claim
    evidence: Sequence[int]
    cited: Sequence[int] | None = None
    """Evidence from the sources that it cites, where those look like the wrong ones."""


@dataclass(frozen=True)
class Checked:
    outcome: Outcome
    question: Question
    """One like those that were asked."""
    origin: str
    claims: Sequence[Claim] = ()
    features: Sequence[support.Features] = ()


async def check(name: str, steps: Steps, subject: Subject, info: JudgeInfo, ask: Ask) -> Checked:
    size = len(subject.text) + sum(map(len, subject.sources))
    found = await if_long(size, _plan, subject, size)
    role = _role(steps, subject, info)

    def question(statement: str) -> Question:
        update = {"role": role} if isinstance(role, str) else {}
        return steps.question(statement).model_copy(update=update)

    def unasked(outcome: Outcome) -> Checked:
        return Checked(outcome, question("example"), info.fingerprint)

    if isinstance(found, NotJudged):
        return unasked(found)
    sources, planned = found
    if not planned:
        return unasked(_answer(steps, probability_of(_NOTHING_CLAIMED), None))
    if isinstance(role, NotJudged):
        return unasked(role)

    asked = [(p.claim.statement, p.evidence) for p in planned]
    doubted = {n: len(asked) + k for k, n in enumerate(n for n, p in enumerate(planned) if p.cited)}
    asked += [(planned[n].claim.statement, planned[n].cited or ()) for n in doubted]
    shared = 0 if role else len(planned)

    async def alone(one: tuple[str, Sequence[int]]) -> Response:
        return await ask({name: question(one[0])}, Subject(sources.text_of(one[1])))

    responses = await in_order(alone, asked[shared:], info.capacity)
    if shared:
        whole = "\n\n".join(subject.sources)
        if len(whole) > _SHARED_CHARACTERS:
            whole = sources.text_of({index for p in planned for index in p.evidence})
        questions = {str(n): question(p.claim.statement) for n, p in enumerate(planned)}
        responses.insert(0, await ask(questions, Subject(whole)))

    # Should the model be replaced between two requests, the fingerprint names both.
    origin = "+".join(dict.fromkeys(r.fingerprint for r in responses))
    outcomes = [outcome for response in responses for outcome in response.answers.values()]
    failure = next((outcome for outcome in outcomes if isinstance(outcome, NotJudged)), None)
    if failure and not any(outcome.judged for outcome in outcomes):
        return Checked(failure, question("example"), responses[-1].fingerprint)
    # A claim with no answer adds no suspicion, so what the others earn is a lower bound.
    odds = [log_odds(o.probability(*steps.rule.when) if o.judged else 0) for o in outcomes]
    features = [
        support.features(p.claim, own, sources, p.evidence, subject.query)
        for p, own in zip(planned, odds, strict=False)
    ]
    is_fitted = origin == info.fingerprint and steps.rule.statements == ("{claim}",)
    scores = support.scores(features, info.roles[role] if role and is_fitted else "")
    results = []
    for index, (one, score) in enumerate(zip(planned, scores, strict=True)):
        miscited = one.cited is not None and (not one.cited or odds[doubted[index]] > 0)
        risk = probability_of(max(score, support.MISCITED) if miscited else score)
        supporting = sources.supporting(one.claim.text, one.evidence)
        results.append(
            Claim(
                **one.claim.span.model_dump(),
                rule=name,
                supported=risk < 0.5,
                confidence=risk,
                evidence=tuple(sources.sentences[n].place for n in supporting),
                miscited=miscited,
            )
        )
    worst = max(results, key=lambda claim: claim.confidence)
    outcome = _answer(steps, worst.confidence, Span(start=worst.start, end=worst.end))
    if failure:
        return Checked(
            partly_judged(failure, outcome, steps.rule.when), question("example"), origin
        )
    return Checked(outcome, question("example"), origin, results, features)


def _answer(steps: Steps, risk: float, span: Span | None) -> Answer:
    shares = {label: risk if label in steps.rule.when else 1 - risk for label in ("yes", "no")}
    return Answer(probabilities=shares, span=span)


def _role(steps: Steps, subject: Subject, info: JudgeInfo) -> ModerationRole | NotJudged | None:
    """`None` for a judge that answers many questions from one read of a text."""
    if "support" not in info.roles or not steps.rule.statements:
        return None
    if "multilingual_support" not in info.roles:
        return "support"
    answer = subject.text[:2000]
    sources = {is_foreign(source[:2000]) for source in subject.sources if source.strip()}
    # A few words give no sign of their language.
    own = {is_foreign(answer)} if len(answer.split()) > 5 or is_foreign(answer) else sources
    if own.isdisjoint(sources):
        return NotJudged(
            cause="unreadable", message="the answer is in another language than its sources"
        )
    is_english = True not in own and not (subject.role or steps.is_multilingual)
    return "support" if is_english else "multilingual_support"


def _plan(subject: Subject, size: int) -> tuple[Sources, list[Planned]] | NotJudged:
    if not any(source.strip() for source in subject.sources):
        return NotJudged(cause="bad_input", message="the rule needs `sources`")
    if size > _MAX_CHARACTERS:
        message = (
            f"with its sources it has {size:,} characters, over the limit of {_MAX_CHARACTERS:,}"
        )
        return NotJudged(cause="too_long", message=message)
    found = claims.claims_of(subject.text, subject.query)
    if not found and (claims.has_code(subject.text) or not any(map(str.isalnum, subject.text))):
        return NotJudged(cause="bad_input", message="the text makes no claim to check")
    if len(found) > MAX_CLAIMS:
        message = f"the text has {len(found):,} claims, over the limit of {MAX_CLAIMS}"
        return NotJudged(cause="too_long", message=message)
    sources = Sources(subject.sources)
    first = 0 if any(0 in claim.cites for claim in found) else 1
    return sources, [_planned(claim, sources, first) for claim in found]


def _planned(claim: claims.Claim, sources: Sources, first_number: int) -> Planned:
    evidence = functools.partial(sources.evidence, claim.text, claim.topic, EVIDENCE_CHARACTERS)
    planned, cited = Planned(claim, evidence()), {n - first_number for n in claim.cites}
    if claim.is_short_answer and figures_of(claim.text):
        planned = Planned(claim, sources.answering(claim.topic) or planned.evidence)
    if not cited:
        return planned
    if max(cited) >= sources.count:
        return replace(planned, cited=())
    own, wanted = evidence(cited), terms_of(claim.text)
    held, best = (wanted & terms_of(sources.text_of(one)) for one in (own, planned.evidence))
    lacks_a_figure = any(term.startswith("#") for term in best - held)
    if len(held) < _WELL_CITED * len(best) or lacks_a_figure:
        return replace(planned, cited=own)
    return replace(planned, evidence=own) if held >= best else planned
