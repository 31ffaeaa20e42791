"""Scores the rules that ask no judge: word lists, patterns, domains, personal data and secrets."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

from jevfilter._util.cores import offload
from jevfilter._util.model import per_model
from jevfilter.core.answers import Answer, Evidence, Finding, NotJudged, Span
from jevfilter.core.errors import ConfigError, MissingExtraError, require_extra
from jevfilter.judges.base import explain
from jevfilter.judges.local.judge import EXTRA
from jevfilter.judges.local.models import loaded
from jevfilter.policy.detectors import Detector
from jevfilter.text.detectors import Match
from jevfilter.text.detectors.word_lists import WordList
from jevfilter.text.disguises import Plain, undisguised
from jevfilter.text.leet import as_seen

FINGERPRINT = "detectors-1"
MAX_CHARACTERS = 1_000_000

_NOTHING = Answer(probabilities={"yes": 0, "no": 1})
_NUMBERS = {"email", "phone", "card", "bank", "national_id"}
_SECRETS = {"key", "password", "private_key"}


async def detect(rules: Mapping[str, Detector], text: str) -> dict[str, Evidence]:
    if len(text) > MAX_CHARACTERS:
        message = f"the text has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}"
        outcome = NotJudged(cause="too_long", message=message)
        return dict.fromkeys(rules, Evidence(outcome, FINGERPRINT))
    return {name: await _evidence(name, rule, text) for name, rule in rules.items()}


async def _evidence(name: str, rule: Detector, text: str) -> Evidence:
    try:
        names = await _names(text) if "name" in rule.find else []
        matches = itertools.chain(_matches(rule, text), names)
        found = await offload(_apart, matches, len(text), characters=len(text))
    except (ConfigError, MissingExtraError):
        raise
    except Exception as error:
        return Evidence(explain(error), FINGERPRINT)
    if not found:
        return Evidence(_NOTHING, FINGERPRINT)
    first = Span(start=found[0].start, end=found[0].end)
    findings = [Finding(rule=name, **match._asdict()) for match in found]
    answer = Answer(probabilities={"yes": 1, "no": 0}, span=first)
    return Evidence(answer, FINGERPRINT, findings=findings)


def _matches(rule: Detector, text: str) -> Iterator[Match]:
    if rule.words:
        words = _word_list(rule)
        yield from _either_way(words.find, text, as_seen(text, words.vocabulary))
    if rule.needs_libraries:
        yield from _either_way(lambda own: _by_form(rule, own), text, undisguised(text))


async def _names(text: str) -> list[Match]:
    require_extra("Finding names", "local", *EXTRA)
    from jevfilter.judges.local.entities import Names

    model = await loaded.made(Names)
    spans = await offload(model.find, text, characters=len(text))
    return [Match("name", span.start, span.end) for span in spans]


def _by_form(rule: Detector, text: str) -> Iterator[Match]:
    from jevfilter.text.detectors import addresses, identifiers, links, patterns, secrets

    for pattern in rule.patterns:
        yield from patterns.matches(pattern, text, "pattern")
    if rule.allowed_domains is not None or rule.banned_domains:
        yield from links.links(text, *_domains(rule))
    for kinds, find in (
        (_SECRETS, secrets.secrets),
        (_NUMBERS, identifiers.identifiers),
        ({"address"}, addresses.addresses),
    ):
        if not kinds.isdisjoint(rule.find):
            yield from (match for match in find(text) if match.kind in rule.find)


@per_model
def _word_list(rule: Detector) -> WordList:
    return WordList(rule.words)


@per_model
def _domains(rule: Detector) -> tuple[set[str] | None, set[str]]:
    from jevfilter.text.detectors.links import listed

    allowed = None if rule.allowed_domains is None else set(map(listed, rule.allowed_domains))
    return allowed, set(map(listed, rule.banned_domains))


def _either_way(
    find: Callable[[str], Iterable[Match]], text: str, plain: Plain | None
) -> Iterator[Match]:
    """In the text as it looks, and as it is written."""
    for match in find(plain.text) if plain else ():
        assert plain
        span = plain.original(Span(start=match.start, end=match.end))
        yield Match(match.kind, span.start, span.end)
    yield from find(text)


def _apart(matches: Iterable[Match], length: int) -> list[Match]:
    """Leave out each match that lies wholly within earlier ones."""
    covered, found = bytearray(length), []
    for match in matches:
        if covered.find(0, match.start, match.end) >= 0:
            covered[match.start : match.end] = b"\1" * (match.end - match.start)
            found.append(match)
    return sorted(found, key=lambda match: (match.start, -match.end))
