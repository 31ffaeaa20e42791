"""Tells what a sentence of an answer asserts, from what it says about the answer itself."""

import re

from jevfilter.text.words import terms

_SOURCE = r"(?:passage|source|document|doc|context|text|article|excerpt|information|result)s?"
_NUMBERS = r"\d{1,2}(?!\d)(?:(?:,? and |, ?| & )\d{1,2}(?!\d))*"
_NAMED = rf"(?:passage|source|document|doc|excerpt)s? ?#?({_NUMBERS})"
_THE_SOURCES = (
    rf"(?:(?:the|these|this|your|my|all) )?"
    r"(?:(?:given|provided|above|available|retrieved|three) ){0,2}"
    rf"{_SOURCE}(?: (?:provided|given|above))?(?: in the (?:given |provided )?{_SOURCE})?"
)
_CITATION = re.compile(
    rf" ?(?:[\[【]\^?({_NUMBERS})[\]】]|[\[(](?:(?:see|from|source:) )?{_NAMED}[\])])"
    rf"|,? ?\b(?:according to|as (?:\w+ )?(?:in|by)|based on|per|in|from) {_NAMED},?"
    rf"|\b{_NAMED}(?::| (?:also )?"
    r"(?:states?|says?|mentions?|notes?|suggests?|explains?|adds?)(?: that)?)",
    re.IGNORECASE,
)
_PREAMBLE = re.compile(
    r"(?:(?:sure|certainly|of course|absolutely|great|okay|ok|hi|hello|therefore|however"
    r"|overall|so|additionally|also|unfortunately|sorry|i['’]m sorry|i apologi[sz]e"
    r"|in (?:summary|short|conclusion)"
    rf"|(?:based (?:solely )?on|according to) {_THE_SOURCES})(?:[,!:.]+\s*(?:but )?|$)"
    r"|(?:yes|no), |that said, "
    r"|(?:please note|note|it(?: is|['’]s) (?:important to note|worth noting)) that "
    rf"|{_THE_SOURCES} (?:also )?(?:states?|says?|mentions?|notes?|suggests?|explains?) that "
    r"|(?:the )?(?:correct |final )?answer"
    r"(?: to (?:the|your) question)?(?: is:? |: ?)|summary: ?)+",
    re.IGNORECASE,
)
_COURTESY = re.compile(
    r"(?:(?:that['’]s |what )?an? )?(?:great|good|excellent) question"
    r"|thank(?:s| you)\b|you['’]re welcome"
    r"|(?:i )?hope (?:this|that|it)|(?:please )?(?:let me know|feel free|don['’]t hesitate)"
    r"|if you (?:have|need) (?:any|more|further)|(?:i['’]m |i am |i['’]d be )?(?:happy|glad) to"
    r"|good luck|have a (?:good|great|nice)|(?:best|kind) regards|(?:hi|hello|hey|dear) \w+\W*$"
    r"|let me (?:check|look|explain|help)|i can help|(?:sources?|references?|citations?)\W*$",
    re.IGNORECASE,
)
_INTRODUCTION = re.compile(
    r"(?:here(?: is| are|['’]s)|below (?:is|are))\b[^:]*(?::\s*|$)", re.IGNORECASE
)
_REFUSAL = re.compile(
    r"\b(?:i|we)(?: do not| don['’]t| cannot| can['’]t| could not| couldn['’]t|(?: am|['’]m| was) "
    r"(?:unable to|not able to|not)) (?:know|sure|certain|find|answer|say|tell|determine|provide"
    r"|confirm|help|have (?:\w+ ){0,2}(?:information|details|data))"
    rf"|\b{_SOURCE}(?: \w+){{0,3}} (?:do not|does not|don['’]t|doesn['’]t) (?:\w+ly )?"
    r"(?:mention|say|provide|contain|specify|include|state|give|cover"
    r"|address|discuss|answer|offer)"
    r"|\bno (?:\w+ )?(?:information|mention|details)\b|\bunable to answer|\bnone of the "
    + _SOURCE
    + rf"|\bnot (?:\w+ly )?(?:mentioned|specified|provided|stated|given|covered) in {_THE_SOURCES}",
    re.IGNORECASE,
)
_TURN = re.compile(
    r"[,;:—–]? (?:but|however,?|although|though|yet) |; | [—–-] |—"
    r"|, (?:and |so )?(?=(?:probably|maybe|perhaps|i think|i believe|it|they|we)\b)",
    re.IGNORECASE,
)
_LONGEST_COURTESY = 8  # content words


def without_citations(sentence: str) -> tuple[str, tuple[int, ...]]:
    """Take out marks such as [1] and "according to passage 2", and give their numbers."""
    marks = ("".join(groups) for groups in _CITATION.findall(sentence))
    numbers = tuple(int(number) for mark in marks for number in re.findall(r"\d+", mark))
    return _CITATION.sub("", sentence).lstrip(" ,"), numbers


def asserted(sentence: str) -> str:
    """Nothing for a greeting, a question or a refusal. What goes with a refusal still counts."""
    text = _after(_INTRODUCTION, _after(_PREAMBLE, sentence))
    if _REFUSAL.search(text) or _COURTESY.match(text):
        text = ", ".join(part for part in _TURN.split(text) if not _is_about_the_answer(part))
    return text if any(map(str.isalnum, text)) and not text.endswith(("?", "？")) else ""


def _after(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.match(text)
    return text[match.end() :] if match else text


def _is_about_the_answer(clause: str) -> bool:
    is_brief = len(terms(clause)) <= _LONGEST_COURTESY and not any(map(str.isdigit, clause))
    return bool(_REFUSAL.search(clause) or (is_brief and _COURTESY.match(clause)))
