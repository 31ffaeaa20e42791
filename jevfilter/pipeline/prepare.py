"""The steps between a subject and the requests about it. Each has a version.

Calibrations are bound to those versions. To change what a step gives, add a version and keep the
old one: a calibrated rule goes on getting the version that it was calibrated with.
"""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from jevfilter._util.cores import if_long
from jevfilter.core.answers import NotJudged, Span
from jevfilter.core.image import Image
from jevfilter.core.questions import Question, SearchRole
from jevfilter.judges.roles import is_negated_topic
from jevfilter.policy.rules import HEADS, FilterRule, ModerationRule
from jevfilter.policy.tables import is_multilingual
from jevfilter.text.disguises import Plain, undisguised
from jevfilter.text.house_rules import as_question, claims_in
from jevfilter.text.leet import as_seen
from jevfilter.text.padding import unpadded
from jevfilter.text.queries import searches
from jevfilter.text.sentences import claims
from jevfilter.text.words import is_foreign

VERSIONS = {
    "context": (1,),
    "disguises": (1, 2, 3),
    "claims": (1, 2),
    "negation": (1, 2),
    "search": (1,),
    "plain": (1, 2),
}
"""Those that can be run, the latest last."""

HISTORY_CHARACTERS = 400
"""How much of the end of a conversation goes before a follow-up query."""
MAX_CLAIMS = 500
"""The most claims in a text that is checked against sources."""


@dataclass(slots=True, repr=False)
class Subject:
    """A text, and all else that a rule may read."""

    text: str
    query: str = ""
    history: Sequence[str] = ()
    context: str = ""
    sources: Sequence[str] = ()
    role: SearchRole | None = None
    """Which model a `search` rule asks for, of a judge that has it."""
    images: tuple[Image, ...] = ()


class Steps:
    """The steps of one rule. `bound_to` is the fingerprint that it was calibrated on, if any."""

    def __init__(self, rule: FilterRule | ModerationRule, bound_to: str | None) -> None:
        bound_to = None if bound_to == HEADS else bound_to
        self.rule, self.bound_to = rule, bound_to or ""
        names = ["context"]
        if isinstance(rule, ModerationRule):
            names.append("claims" if rule.about == "sources" else "disguises")
            if rule.is_plain:
                names.append("plain")
        elif rule.search:
            names.append("search")
        elif rule.head and (not bound_to or ";disguises=" in bound_to):  # Screens got it later.
            names.append("disguises")
        self.head = 1 if f"{HEADS}1" in self.bound_to else 2
        """The version of the step `head`. The second also reads a suspect span alone."""
        self.is_multilingual = is_multilingual(self.bound_to)
        """It was calibrated on other languages than English, so that model reads all its texts."""
        self.sample = rule.to_question("example")
        if is_negated_topic(self.sample):
            names.append("negation")
        stored, self.versions = dict(re.findall(r";(\w+)=(\d+)", self.bound_to)), {}
        for name in names:
            old = int(stored.get(name, 1))
            self.versions[name] = old if bound_to and old in VERSIONS[name] else VERSIONS[name][-1]
        if "claims" in names and (rule.options or rule.levels):
            self.versions["claims"] = 1  # The second weighs a yes against a no.
        self.suffix = "".join(f";{name}={v}" for name, v in self.versions.items() if v > 1)
        """What the steps add to the judge's fingerprint."""

    def question(self, value: str = "") -> Question:
        question = self.rule.to_question(value)
        if self.versions.get("negation") == 1 and self.bound_to.startswith("local-"):
            return question.model_copy(update={"text": "Topic?"})  # The topic model answered then.
        return question

    def uses_head(self, roles: Container[str]) -> bool:
        is_free = not self.bound_to or HEADS in self.bound_to
        return bool(self.rule.head) and "heads" in roles and is_free

    def questions(
        self, subject: Subject, role: SearchRole | None, roles: Container[str] = ()
    ) -> list[Question]:
        """One for each search in the query, those that it asks first. The best answer counts.

        `roles` are those that the judge has.
        """
        if self.uses_head(roles):
            return [self.question().model_copy(update={"role": "heads", "head": self.rule.head})]
        if isinstance(self.rule, ModerationRule) and self.versions.get("plain") == 2:
            question, examples = self.question(), self.rule.examples
            if "rules" in roles and claims_in(question.text):
                return [question.model_copy(update={"role": "rules", "examples": examples})]
            return [question.model_copy(update={"text": as_question(question.text, examples)})]
        if isinstance(self.rule, ModerationRule):
            return [self.question("example")]
        if "search" not in self.versions:
            query = with_history(subject.query, subject.history)
            return [self.question(query)] if query or not self.rule.needs_query else []
        asked, background = searches(subject.query, subject.history)
        update = {"role": role, "combine": "max"} if role == "similarity" else {"role": role}
        parts = asked if role == "similarity" else [*asked, *background]
        return [self.question(part).model_copy(update=update) for part in parts]


def needs_multilingual(subjects: Sequence[Subject]) -> bool:
    """One passage in another language takes its whole set along, which keeps it on one scale."""
    queries = {subject.query[:2000] for subject in subjects}
    return any(map(is_foreign, queries)) or any(is_foreign(s.text[:2000]) for s in subjects)


def with_history(query: str, history: Sequence[str]) -> str:
    if not query.strip():
        return ""
    earlier = " ".join(history)
    if len(earlier) > HISTORY_CHARACTERS:
        earlier = earlier[-HISTORY_CHARACTERS:].split(" ", 1)[-1]
    return f"{earlier} {query}".strip()


def context_of(metadata: Mapping[str, object]) -> str:
    return "\n".join(f"{key}: {value}" for key, value in metadata.items() if value is not None)


async def without_disguises(text: str, version: int) -> Plain | None:
    """The second version also reads digits as letters, and the third also shortens padding."""
    read = {1: undisguised, 2: as_seen}.get(version, unpadded)
    return await if_long(len(text), read, text)


def claims_of(subject: Subject) -> list[Span] | NotJudged:
    if not any(source.strip() for source in subject.sources):
        return NotJudged(cause="bad_input", message="the rule needs `sources`")
    if not (spans := claims(subject.text)):
        return NotJudged(cause="bad_input", message="the text makes no claim to check")
    if len(spans) > MAX_CLAIMS:
        message = f"the text has {len(spans):,} sentences, over the limit of {MAX_CLAIMS}"
        return NotJudged(cause="too_long", message=message)
    return spans
