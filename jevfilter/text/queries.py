"""Turns a query, as somebody typed it, into the short searches that it holds. Pure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jevfilter.text.sentences import sentences
from jevfilter.text.strings import one_line
from jevfilter.text.words import is_foreign, terms, words

MAX_SEARCHES = 8
MAX_CHARACTERS = 400
"""Of one search. A reranker was trained on far shorter ones."""
_TIDY_WORDS = 12
"""A sentence of more words than this is also searched for clause by clause, if it rambles."""

_ASKS = r"what|how|why|when|where|which|who|can|could|does|do|is|are|should|will"
_NEXT_QUESTION = re.compile(
    r"(?:[,;]\s*(?:and\s+|also\s+|plus\s+)*|\s+(?:and|also)\s+(?:also\s+)?)"
    r"(?=(?:what|how|why|when|where|which|who)\b[\w' ]{0,20}?"
    r"\b(?:is|are|do|does|did|can|should|to)\b"
    r"|(?:can|could|do|should) (?:i|we|you)\b|(?:is|are|does) (?:there|it)\b)",
    re.IGNORECASE,
)
_STARTS_QUESTION = re.compile(rf"\W*(?:{_ASKS})\b", re.IGNORECASE)
_CLAUSE_END = re.compile(r"[,;]\s+|\s+-+\s+|\s+(?=(?:but|anyway|basically)\b)", re.IGNORECASE)
_CHATTER = terms(
    """hi hello hey dear team folks guys everyone morning evening afternoon good sorry apologies
    thanks thank cheers regards please pls kindly advance lot asked asking bother dumb stupid
    silly question questions quick new newbie beginner anyway basically honestly actually really
    maybe probably anyone anybody someone help helps appreciate appreciated idea ideas hope well
    urgent asap ok okay um wondering know tell bit odd weird thing things stuff way mean fix wrong
    going happening everything something anything"""
)
_OVERVIEW = re.compile(
    r"\W*(?:(?:please|can you|could you|give me|write)\s+)*(?:an?\s+)?(?:(?:short|brief|quick)\s+)?"
    r"(?:summari[sz]e|sum up"
    r"|(?:summary|overview|outline|recap|gist)(?: of| on)?(?=\W*\Z|(?<=of|on))"
    r"|tl;?dr|what are the (?:main|key) (?:points|takeaways|ideas)"
    r"|what(?:'s| is) (?=this\b.* about))",
    re.IGNORECASE,
)
_THE_DOCUMENT = terms(
    """document doc docs text article page file paper passage pdf report content context following
    attached whole entire sentence paragraph bullet point word two three five few briefly short"""
)
_REFERS_BACK = re.compile(
    r"\A\W*(?:and|but|also|so|then|or|what about|how about|what if|same)\b"
    r"|\b(?:its?|they|them|their|those|these|he|she|him|his|her|ones?|instead|else|too)\b"
    r"|\b(?:that|this|there)\b\W*(?:\Z|(?:is|was|for|to|in|on|with|mean|work|cost|take)\b)",
    re.IGNORECASE,
)
_ERROR = re.compile(
    r"\b[\w.]*(?:Error|Exception|Timeout|Warning)\b[:\s]"
    r"|\b(?:ERROR|FATAL|CRITICAL|panic|fatal|error)\b:?"
    r"|\A[\w.]+\.[A-Z]\w+(?::|\Z)"
)
_MACHINE_LINE = re.compile(
    r"\A(?:\s{2,}|\t|Traceback |Caused by|During handling|The above exception"
    r"|```|[$>#] |at [\w.$]+\()"
    r"|\A\W{0,2}\d[\d:/.T -]{6,}|\b(?:INFO|DEBUG|TRACE|WARN|WARNING)\b"
)
_ITEM = re.compile(r"^ ?(?:[-*•]|\d{1,2}[.)]) +(.*\S)", re.MULTILINE)
_TIME = re.compile(r"\A\W*\d[\d:/.,TZ+ -]{6,}\W*")


class Searches(NamedTuple):
    """A passage that helps with any of these helps with the query."""

    asked: Sequence[str]
    background: Sequence[str] = ()
    """What else the query says, which may or may not matter."""


def searches(query: str, history: Sequence[str] = ()) -> Searches:
    """A tidy query is its own search."""
    if not (query := query.strip()):
        return Searches([])
    if (topic := overview_topic(query)) is not None:
        return Searches([_cut(topic or query)])
    asked, background = (list(dict.fromkeys(filter(None, map(_cut, p)))) for p in _parts(query))
    asked = asked or [_cut(query)]
    if any(map(str.strip, history)) and len(query) <= MAX_CHARACTERS:
        count = len(terms(query) - _CHATTER)
        if count < 2 or _REFERS_BACK.search(query) or is_foreign(query):
            # With enough words of its own, it may yet be a change of topic.
            asked = [f"{_recent(history)} {query}", *(asked if count > 2 else ())]
    asked = _ends(asked, MAX_SEARCHES - 2)
    return Searches(
        asked, _ends([b for b in background if b not in asked], MAX_SEARCHES - len(asked))
    )


def _ends(parts: list[str], most: int) -> list[str]:
    """People put what matters first or last."""
    return parts if len(parts) <= most else parts[: most // 2] + parts[most // 2 - most :]


def overview_topic(query: str) -> str | None:
    """What a request for a summary is about: empty for "summarise this", `None` for no request."""
    if len(query) > MAX_CHARACTERS or not (match := _OVERVIEW.match(query)):
        return None
    topic = query[match.end() :].strip(" .?!:")
    return topic if terms(topic) - _THE_DOCUMENT - _CHATTER else ""


def _parts(query: str) -> tuple[list[str], list[str]]:
    errors, text = _errors_and_prose(query)
    if not errors and len(items := _ITEM.findall(query)) > 1:
        asked, background = _parts(rest) if (rest := _ITEM.sub("", query).strip()) else ([], [])
        if any(item.endswith("?") for item in items) or not rest.endswith("?"):
            return [*items, *asked], background
        return asked, [*items, *background]  # Such as what was tried, before the question.
    found = [text[span.start : span.end] for span in sentences(text)]
    if len(found) == 1 and not errors and text == one_line(query) and not _rambles(text):
        return (several, [query]) if (several := _questions(text)) else ([query], [])
    asked, background, said = errors, list[str](), list[str]()
    for sentence in found:
        clauses = _clauses(sentence)
        if sentence.endswith(("?", "？")) or _STARTS_QUESTION.match(sentence):
            if several := _questions(sentence):
                asked += several
            elif clauses:
                # "Is there a setting for that?" is about what came just before it.
                is_short = len(terms(clauses[-1]) - _CHATTER) < 2
                follows_question = len(clauses) == 1 and said and said[-1].endswith("?")
                is_vague = (is_short and not follows_question) or _REFERS_BACK.search(clauses[-1])
                asked.append(" ".join([*said[-1:], *clauses][-2 if is_vague else -1 :]))
        said += clauses
        for clause in clauses if len(words(sentence)) > _TIDY_WORDS else [" ".join(clauses)]:
            if len(terms(clause) - _CHATTER) >= 2:
                starts = range(0, len(clause), MAX_CHARACTERS - 50)
                background += (clause[start : start + MAX_CHARACTERS] for start in starts)
    if len(whole := " ".join(said)) <= MAX_CHARACTERS:
        return (asked, [whole, *background]) if asked else ([whole], background)
    return asked or background[-1:], background


def _errors_and_prose(query: str) -> tuple[list[str], str]:
    """From a pasted traceback or log, keep the last few distinct errors and the person's words."""
    lines = query.splitlines()
    if len(lines) == 1 or not any(_MACHINE_LINE.search(line[:200]) for line in lines):
        return [], "\n".join(one_line(part) for part in re.split(r"\n\s*(?:\n|[-*] )", query))
    errors, prose = {}, []
    for line in lines:
        start = line[:200]
        if _ERROR.search(start) and not start.lstrip().startswith(("raise ", "at ", "File ")):
            errors[re.sub(r"\d+", "", start)] = _TIME.sub("", line)
        elif not _MACHINE_LINE.search(start):
            prose.append(line)
    return list(errors.values())[-3:], "\n".join(prose)


def _rambles(sentence: str) -> bool:
    is_chatty = len(_clauses(sentence)) < len(_CLAUSE_END.split(sentence))
    return len(sentence) > MAX_CHARACTERS or (is_chatty and bool(terms(sentence) & _CHATTER))


def _clauses(sentence: str) -> list[str]:
    """Those that say more than a greeting, an apology or thanks."""
    return [c for c in _CLAUSE_END.split(sentence) if len(terms(c) - _CHATTER) >= 1]


def _questions(sentence: str) -> list[str]:
    """Each of several questions in a sentence, or nothing if it has only one."""
    parts = [part for part in _NEXT_QUESTION.split(sentence) if _STARTS_QUESTION.match(part)]
    return parts if len(parts) > 1 else []


def _recent(history: Sequence[str]) -> str:
    """The start of each of the last two turns, which is where they name their subject."""
    turns = [one_line(turn[:1000]) for turn in history if turn.strip()][-2:]
    return " ".join(_cut(turn, MAX_CHARACTERS // 2) for turn in turns)


def _cut(text: str, most: int = MAX_CHARACTERS) -> str:
    """A script with no spaces has a token for each character, and gets half as many."""
    text = text.strip()
    most = most if text.isascii() or " " in text[:40] else most // 2
    return text if len(text) <= most else text[:most].rsplit(" ", 1)[0]
