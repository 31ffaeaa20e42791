"""The exceptions that jevfilter raises."""

import sys
from importlib.util import find_spec

from jevfilter.core.answers import Cause, NotJudged


class JevFilterError(Exception):
    """The base of every error below."""


class ConfigError(JevFilterError, ValueError):
    """A setting is wrong, or the judge that it names cannot be had."""


class PolicyError(ConfigError):
    """A policy cannot be read. The message names the place and the fix."""


class MissingExtraError(JevFilterError, ImportError):
    """A feature needs an extra that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)
        self.feature = feature
        self.extra = extra

    def __str__(self) -> str:
        return (
            f"{self.feature} needs the '{self.extra}' extra of jevfilter-rag. "
            f'In a clone of the project, run: pip install ".[{self.extra}]"'
        )


class NotJudgedError(JevFilterError):
    """A question went unanswered where that must be an error.

    A judge may raise it too, to give one cause for all the questions of a request.
    """

    def __init__(self, outcome: NotJudged) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return f"not judged ({self.outcome.cause}): {self.outcome.message}"


class RejectedError(JevFilterError):
    """The moderation queue did not accept an item.

    `cause` is `malformed`, `too_large`, `conflict`, `erased`, `not_judged` or `crashes`, or for a
    report or an appeal `unknown_item` or `not_blocked`.
    """

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(cause, message)
        self.cause = cause
        self.message = message

    def __str__(self) -> str:
        return f"rejected ({self.cause}): {self.message}"


def not_judged(cause: Cause, message: str) -> NotJudgedError:
    return NotJudgedError(NotJudged(cause=cause, message=message))


def require_extra(feature: str, extra: str, *modules: str) -> None:
    """Check, without importing them, that an extra's modules are installed."""
    if not all(module in sys.modules or find_spec(module) for module in modules):
        raise MissingExtraError(feature, extra)
