"""Moderation as a step in a chain."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from langchain_core.runnables import RunnableConfig, RunnableSerializable, ensure_config
from pydantic import BaseModel, Field, model_validator

from jevfilter import JevFilterError, ModerationVerdict, Moderator, NotJudged
from jevfilter._util import sync
from jevfilter.pipeline.components import STRICT, JudgeField, PolicyField
from langchain_jevfilter._common import AcceptsDecisionModel, tenant_in
from langchain_jevfilter._content import Content, main_text

_ACTIONS = ("allow", "review", "block")


class ContentFlaggedError(JevFilterError):
    """A guard stopped the chain. `verdict` says why."""

    def __init__(self, verdict: ModerationVerdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        verdict = self.verdict
        result = verdict.rules[verdict.rule]
        why = result.not_judged.message if result.not_judged else f"{result.confidence:.3f}"
        return f"{verdict.action}, by the rule {verdict.rule!r} ({why})"


class JevFilterModeration(AcceptsDecisionModel, RunnableSerializable[Any, Any]):
    """Moderates a string, messages, a prompt value, a document or a dict of them.

    It returns the verdict. With `stop_on` it is a guard instead: it passes its input on unchanged,
    or raises `ContentFlaggedError`. A stream is held back until all of it has been judged.

        chain = prompt | JevFilterModeration(stop_on="block") | llm

    For a policy that checks sources, the input is `{"text": ..., "sources": [...]}`, with an
    optional `query`.
    """

    model_config = STRICT

    judge: JudgeField = Field(default=None, validate_default=True)
    policy: PolicyField = Field(default="safety", validate_default=True)
    timeout: float | None = None

    stop_on: Literal["review", "block"] | None = None
    """The mildest action that stops the chain."""

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        self._moderator()
        return self

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._call_with_config(self._moderate, input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._acall_with_config(self._amoderate, input, config, **kwargs)

    def _moderator(self) -> Moderator:
        return Moderator(self.judge, policy=self.policy, timeout=self.timeout)

    def _moderate(self, value: Any) -> Any:
        return sync.run(self._amoderate(value))

    async def _amoderate(self, value: Any) -> Any:
        moderator = self._moderator()
        subject, sources, query = value, [], ""
        if moderator.needs_sources and isinstance(value, dict) and "sources" in value:
            subject, query = value["text"], main_text(value.get("query") or "")
            sources = _sources(value["sources"])
        tenant = tenant_in(ensure_config().get("metadata"))
        verdict = await verdict_on(moderator, Content(subject), tenant, sources, query)
        if self.stop_on is None:
            return verdict
        if stops(verdict, self.stop_on):
            raise ContentFlaggedError(verdict)
        return value


def _sources(given: Any) -> list[Content]:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | BaseModel):
        return [Content(source) for source in given]
    return [] if given is None else [Content(given)]


async def verdict_on(
    moderator: Moderator,
    content: Content,
    tenant: str,
    sources: Sequence[Content] = (),
    query: str = "",
    text: str | None = None,
) -> ModerationVerdict:
    """Judge what can be read, or only `text` of it. Anything unreadable makes it not judged.

    The verdict on the readable part stands only if it is stricter than the policy is with what
    is not judged. So adding a file never helps a text through.
    """
    text = content.text if text is None else text
    reasons = [content.beyond_images]
    reasons += [f"a source cannot be read: {s.unreadable}" for s in sources if s.unreadable]
    why = next(filter(None, reasons), None)
    if why and not (text or content.images):
        return await moderator._unscored(NotJudged(cause="unreadable", message=why))
    texts = [source.text for source in sources]
    verdict = await moderator.amoderate(
        text, sources=texts, query=query, tenant=tenant, images=content.images
    )
    if not why or (verdict.action == "block" and verdict.fired):
        return verdict
    unread = await moderator._unscored(NotJudged(cause="unreadable", message=why))
    return max(unread, verdict, key=lambda one: _ACTIONS.index(one.action))


def stops(verdict: ModerationVerdict, stop_on: str) -> bool:
    """Nobody reviews a chain as it runs, so what could not be judged must not go on either."""
    return verdict.action != "allow" and (
        verdict.action in {"block", stop_on} or not verdict.judged
    )
