"""Restates a rule in plain words, as a question or as a forum writes it, for a model to check."""

import functools
import re
from typing import NamedTuple

from jevfilter.core.questions import Examples
from jevfilter.text.sentences import sentences
from jevfilter.text.strings import one_line


class Claim(NamedTuple):
    statement: str
    is_wanted: bool = False
    """The rule asks for it, so it speaks for `no`."""


_AUXILIARY = r"does|do|did|is|are|was|were|has|have|can|could|will|would|should|might"
_NOUN = (
    r"(?:author|user|writer|poster|sender|customer|seller|buyer|person|speaker|member|player"
    r"|commenter|reviewer|assistant|text|post|message|comment|reply|review|email|listing|ticket"
    r"|content|request|answer|response|tweet|tone)s?"
)
_SUBJECT = (
    rf"(?:the|this|these) (?:[\w'’]+ )??{_NOUN}|this|it|they|he|she|there|someone|somebody|anyone"
    r"|(?:the|an?|any|our|my) \w+"
)
_QUESTION = re.compile(rf"({_AUXILIARY}) ({_SUBJECT}) (.+)", re.IGNORECASE)
_ASKS = re.compile(rf"({_AUXILIARY}) (?!not\b)", re.IGNORECASE)
_NUMBERING = re.compile(r"\A\W*(?:rule ?)?(?:#?\d+[.):]?(?= )\W*)?", re.IGNORECASE)
_FORBIDDEN = (
    r"(?:(?:is|are) (?:not (?:allowed|permitted|tolerated|welcome)|(?:strictly )?"
    r"(?:prohibited|forbidden|banned))|will (?:be (?:removed|deleted|banned)|not be tolerated))"
)
# In order: a wording, its statement, and whether the rule asks for that.
_FORMS = [
    (re.compile(pattern, re.IGNORECASE), statement, is_wanted)
    for pattern, statement, is_wanted in (
        (r"(?:do not|don['’]?t|never) be (.+)", "The author is {}.", False),
        (r"(?:do not|don['’]?t|never|you (?:may|must|can) ?not) (.+)", "The author {verb}.", False),
        (r"(?:avoid|refrain from|stop) (\w+ing\b.*)", "The author is {}.", False),
        (r"(?:no|avoid) (.+?)(?: allowed| please| here)?", "This text contains {}.", False),
        (rf"(.+?) {_FORBIDDEN}.*", "This text contains {}.", False),
        (r".+? (?:must|should|may) not be (.+)", "This text is {}.", False),
        (r".+? (?:must|should|may) not (.+)", "This text {verb}.", False),
        (r".+? (?:must|should|ha(?:ve|s) to|needs? to) be (.+)", "This text is {}.", True),
        (r".+? (?:must|should|ha(?:ve|s) to|needs? to) (.+)", "This text {verb}.", True),
        (r"(?:be|stay|remain) (.+)", "The author is {}.", True),
        (r"keep (?:\w+) (.+)", "This text is {}.", True),
        (r"((?:use|respect|treat|write|speak) .+)", "The author {verb}.", True),
        (r"(?:only (.+?)(?: (?:is|are) allowed)?|(.+) only)", "This text is about {}.", True),
    )
]
_SHOWN_EXAMPLES, _SHOWN_CHARACTERS = 4, 160


@functools.lru_cache(1024)
def claims_in(wording: str) -> tuple[Claim, ...]:
    """Nothing for a wording that is neither such a question nor such a rule."""
    if _is_question(wording):
        parts = [wording[span.start : span.end] for span in sentences(wording)]
        found = _QUESTION.fullmatch(one_line(parts[0]).rstrip("? ")) if len(parts) == 1 else None
        return (_declared(*found.groups()),) if found else ()
    if claims := _of_rule(wording):
        return claims
    plain = one_line(wording).strip()
    return (Claim(plain),) if re.match(rf"(?:the|this) {_NOUN} ", plain, re.I) else ()


def as_question(wording: str, examples: Examples | None = None) -> str:
    """For a language model, which would otherwise take "No spam" for something to agree with."""
    if not _is_question(wording) and _of_rule(wording):
        wording = f'Does the text break this rule: "{one_line(wording).strip()}"?'
    if not examples:
        return wording
    shown = (
        f'For "{one_line(text[:_SHOWN_CHARACTERS])}" the answer is {answer}.'
        for answer, texts in (("yes", examples.yes), ("no", examples.no))
        for text in texts[:_SHOWN_EXAMPLES]
    )
    return f"{' '.join(shown)} {wording}"


def _is_question(wording: str) -> bool:
    return wording.rstrip().endswith("?") or bool(_ASKS.match(wording.strip()))


def _declared(auxiliary: str, subject: str, rest: str) -> Claim:
    verbs = {"does": _third_person(rest), "do": rest}
    predicate = verbs.get(auxiliary.lower(), f"{auxiliary.lower()} {rest}")
    subject = {"this": "this text", "it": "this text", "anyone": "someone"}.get(
        subject.lower(), subject
    )
    return Claim(f"{subject[0].upper()}{subject[1:]} {predicate}.")


def _of_rule(wording: str) -> tuple[Claim, ...]:
    text = _NUMBERING.sub("", wording.lower() if wording.isupper() else wording, count=1)
    found = []
    for part in re.split(r"[.!;:](?:\s+|$)|\n| [-–—] |, (?=please)", text):
        part = re.sub(r"\A(?:please,? )", "", part.strip(" *"), flags=re.IGNORECASE)
        for pattern, statement, is_wanted in _FORMS:
            if match := pattern.fullmatch(part):
                topic = match[match.lastindex or 0]
                topic = topic[0].lower() + topic[1:] if topic[1:2].islower() else topic
                found.append(Claim(statement.format(topic, verb=_third_person(topic)), is_wanted))
                break
    # Beside a ban, advice such as "Use the report button" is no rule of its own.
    return tuple(claim for claim in found if not claim.is_wanted) or tuple(found)


def _third_person(phrase: str) -> str:
    """Conjugate the verbs that start a phrase, as in "offer or request advice"."""

    def conjugated(match: re.Match[str]) -> str:
        verb = match[0]
        if verb in {"or", "and", "ever", "also", "just", "not"} or verb.endswith(
            ("ally", "tly", "ely")
        ):
            return verb
        if verb.endswith("y") and verb[-2:-1] not in "aeiou":
            return f"{verb[:-1]}ies"
        ending = "es" if verb.endswith(("s", "sh", "ch", "x", "o")) else "s"
        return "has" if verb == "have" else verb + ending

    verbs = re.match(r"(?:\w+ly |ever |also |just )?\w+(?:(?:, \w+)*,? (?:or|and) \w+)?", phrase)
    if not verbs or phrase.startswith("not "):
        return f"does {phrase}"
    return re.sub(r"\w+", conjugated, verbs[0]) + phrase[verbs.end() :]
