"""RAG filtering and moderation: small questions about a text, each answered with a confidence."""

from jevfilter import _moved
from jevfilter.core.answers import (
    Answer,
    Claim,
    Finding,
    JudgeInfo,
    NotJudged,
    Response,
    SourceSpan,
    Span,
)
from jevfilter.core.errors import (
    ConfigError,
    JevFilterError,
    MissingExtraError,
    NotJudgedError,
    PolicyError,
    RejectedError,
)
from jevfilter.core.image import Image
from jevfilter.core.questions import Choice, Request, Score, YesNo
from jevfilter.core.verdicts import Coverage, ModerationVerdict, PassageVerdict, RuleResult, redact
from jevfilter.core.version import __version__ as __version__
from jevfilter.judges.base import Judge
from jevfilter.judges.canvas.judges import TorchJudge, VllmJudge
from jevfilter.judges.fitted.judges import CascadeJudge, FamiliarJudge, ProbeJudge, StudentJudge
from jevfilter.judges.jev import JevJudge
from jevfilter.judges.local.judge import LocalJudge
from jevfilter.judges.redis.judge import RedisJudge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.pipeline.counters import counters
from jevfilter.pipeline.filter import RelevanceFilter
from jevfilter.pipeline.moderator import Moderator
from jevfilter.pipeline.passages import FilterResult, Passage
from jevfilter.policy import Policy
from jevfilter.services.inference.worker import Worker
from jevfilter.services.moderation.client import ModerationClient
from jevfilter.services.moderation.items import ModerationEvent
from jevfilter.services.moderation.worker import ModerationWorker

_moved.install()

__all__ = [
    "Answer",
    "CascadeJudge",
    "Choice",
    "Claim",
    "ConfigError",
    "Coverage",
    "FamiliarJudge",
    "FilterResult",
    "Finding",
    "Image",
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
    "SourceSpan",
    "Span",
    "StudentJudge",
    "TorchJudge",
    "VllmJudge",
    "Worker",
    "YesNo",
    "counters",
    "redact",
    "resolve_judge",
]
