"""The kinds of question that a judge with several models tells apart."""

import re
from typing import Literal, get_args

from jevfilter.core.answers import JudgeInfo
from jevfilter.core.questions import Choice, ModerationRole, Question, SearchRole, YesNo

Role = Literal["relevance", "statements", "topics", "questions"] | SearchRole | ModerationRole

_TOPIC = r"(topic|subject|theme|domain|category|area|department|intent)"
_KIND = r"(text|message|request|query|question|utterance|article|passage|document|ticket|post)"
_THE_TEXT = rf"(this|it|the user|the ([\w']+ )?{_KIND})"
_ASKS_FOR_TOPIC = re.compile(
    rf"\b(what|which) is (this|it|(this|the) ([\w']+ )?{_KIND})( mainly| mostly)? about\W*\Z"
    rf"|\b(what|which)( is the)?( \w+)? {_TOPIC}\b(?=\W*\Z|.*\b{_THE_TEXT}\b| (best )?fits)"
    rf"|\A\W*{_TOPIC}\W*\Z",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"n['’]t\b|\b(no|not|non|never|none|nothing|neither|nor|cannot|(is|are|was|do|does|did|ca)nt"
    r"|least|less|hardly|barely|worst|wrong\w*|f[au]rthest|opposite|off|except|exclu\w+|without"
    r"|besides|(other|rather) than|(apart|aside) from|instead|(left|leaves?|ruled?) out|absent"
    r"|miss(es|ed|ing)?|omit\w*|ignor\w+|avoid\w*|lack\w*|fail\w*|irrelevant"
    r"|un(related|likely|mentioned|suitable|connected))\b",
    re.IGNORECASE,
)


def role_of(question: Question) -> Role:
    """Send a question to a specialised model only where that model reads all of its meaning."""
    if isinstance(question, YesNo) and question.search_query is not None:
        return question.role or "relevance"
    if isinstance(question, YesNo) and question.role and question.role in get_args(ModerationRole):
        return question.role
    if isinstance(question, YesNo) and question.statements:
        return "statements"
    return "topics" if _mentions_topic(question) and not is_negated_topic(question) else "questions"


def is_negated_topic(question: Question) -> bool:
    """The topic model reads "This text is about X" and not the question, so it cannot negate."""
    return _mentions_topic(question) and bool(_NEGATION.search(question.text))


def _mentions_topic(question: Question) -> bool:
    is_short_choice = isinstance(question, Choice) and len(question.text) < 200
    return is_short_choice and bool(_ASKS_FOR_TOPIC.search(question.text))


def fingerprint_for(question: Question, answered_by: str, info: JudgeInfo) -> str:
    """Narrow a response's fingerprint to the model that answers this question."""
    if info.roles and answered_by == info.fingerprint:
        return info.roles.get(role_of(question), answered_by)
    return answered_by
