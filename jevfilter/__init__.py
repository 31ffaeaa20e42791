"""RAG filtering and moderation: small questions about a text, each answered with a confidence."""

from jevfilter.answers import Answer, NotJudged, Response, Span
from jevfilter.errors import (
    ConfigError,
    JevFilterError,
    MissingExtraError,
    NotJudgedError,
    PolicyError,
    RejectedError,
)
from jevfilter.filter import FilterResult, Passage, RelevanceFilter
from jevfilter.guarantees import Coverage
from jevfilter.judges.base import Judge, JudgeInfo
from jevfilter.judges.canvas.judges import TorchJudge, VllmJudge
from jevfilter.judges.fitted.judges import CascadeJudge, FamiliarJudge, ProbeJudge, StudentJudge
from jevfilter.judges.jev import JevJudge
from jevfilter.judges.local.judge import LocalJudge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.moderation.client import ModerationClient
from jevfilter.moderation.items import ModerationEvent
from jevfilter.moderation.worker import ModerationWorker
from jevfilter.moderator import Moderator
from jevfilter.policy import Policy
from jevfilter.questions import Choice, Request, Score, YesNo
from jevfilter.queue.judge import RedisJudge
from jevfilter.queue.worker import Worker
from jevfilter.verdicts import ModerationVerdict, PassageVerdict, RuleResult

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "CascadeJudge",
    "Choice",
    "ConfigError",
    "Coverage",
    "FamiliarJudge",
    "FilterResult",
    "JevFilterError",
    "JevJudge",
    "Judge",
    "JudgeInfo",
    "LocalJudge",
    "MissingExtraError",
    "ModerationClient",
    "ModerationEvent",
    "ModerationVerdict",
    "ModerationWorker",
    "Moderator",
    "NotJudged",
    "NotJudgedError",
    "Passage",
    "PassageVerdict",
    "Policy",
    "PolicyError",
    "ProbeJudge",
    "RedisJudge",
    "RejectedError",
    "RelevanceFilter",
    "Request",
    "Response",
    "RuleResult",
    "Score",
    "Span",
    "StudentJudge",
    "TorchJudge",
    "VllmJudge",
    "Worker",
    "YesNo",
    "resolve_judge",
]
