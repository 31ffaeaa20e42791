"""Moderation around an agent's model and its tools."""

import contextlib
import functools
import hashlib
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from typing import Any, Literal

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    hook_config,
)
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.decisions import BaseDecisionModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.types import Command

from jevfilter import (
    ConfigError,
    Judge,
    ModerationVerdict,
    Moderator,
    RelevanceFilter,
    resolve_judge,
)
from jevfilter._util import sync
from jevfilter.core.arguments import listed
from jevfilter.policy import PolicySources
from langchain_jevfilter._backend import DecisionModelJudge
from langchain_jevfilter._blocks import is_token
from langchain_jevfilter._common import tenant_in
from langchain_jevfilter._content import Content, main_text
from langchain_jevfilter._moderation import ContentFlaggedError, stops, verdict_on
from langchain_jevfilter._pruning import pruned
from langchain_jevfilter._redaction import M, Redactor
from langchain_jevfilter._streaming import GatedModel, StoppedError, said_in

Part = Literal["input", "tools", "output"]

_PARTS: tuple[Part, ...] = ("input", "tools", "output")
_WITHHELD = "[This was withheld by a content filter.]"
_REMEMBERED = 10_000


class JevFilterMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """Guards what an agent is told, what its tools return, and what it says.

    A flagged input or output ends the run with `refusal`. A flagged tool result is replaced by a
    note, and the agent goes on. The verdict is in the new message's `response_metadata`. Each
    reply of the model is held back until all of it has been judged, unless `stream` is set.

    Args:
        judge: A judge, its name, or one of LangChain's decision models.
        policy: A policy, a built-in policy's name, or the path of a policy file.
        tool_policy: Another for tool results, such as `injection`.
        guard: Which of `input`, `tools` and `output`.
        stop_on: The mildest action that counts as flagged. What is not judged counts too,
            unless the policy allows it.
        refusal: The reply. With `None`, anything flagged raises `ContentFlaggedError`.
        timeout: Seconds to wait for each request to the judge.
        prune_over: Cut a tool result of more characters to what bears on the user's last message.
        redact: Pass a message on with its findings replaced, for rules that redact.
        stream: With `sentences`, let each sentence of a reply out as soon as it is judged.
        answer_policy: One for the final answer, such as `groundedness`. Its sources are the tool
            results so far, and its query the user's last message. Anything but `allow` stops it.
    """

    def __init__(
        self,
        judge: Judge | BaseDecisionModel | str | None = None,
        *,
        policy: PolicySources = "safety",
        tool_policy: PolicySources | None = None,
        guard: Collection[Part] = _PARTS,
        stop_on: Literal["review", "block"] = "block",
        refusal: str | None = "I can't help with that.",
        timeout: float | None = None,
        prune_over: int | None = None,
        redact: bool = False,
        stream: Literal["whole", "sentences"] = "whole",
        answer_policy: PolicySources | None = None,
    ) -> None:
        super().__init__()
        if not set(listed(guard, "guard")) <= set(_PARTS):
            raise ConfigError(f"guard: use only {', '.join(_PARTS)}.")
        if stop_on not in {"review", "block"}:
            raise ConfigError("stop_on: must be 'review' or 'block'.")
        judge = (
            DecisionModelJudge(judge)
            if isinstance(judge, BaseDecisionModel)
            else resolve_judge(judge)
        )
        self._moderators = {
            part: Moderator(
                judge, policy=(part == "tools" and tool_policy) or policy, timeout=timeout
            )
            for part in guard
        }
        self._grounding = (
            Moderator(judge, policy=answer_policy, timeout=timeout) if answer_policy else None
        )
        if self._grounding and stream == "sentences":
            raise ConfigError("stream: an answer is checked as a whole, so that needs 'whole'.")
        self._redactors = {
            part: Redactor(moderator)
            for part, moderator in self._moderators.items()
            if redact and moderator.policy.for_moderation().redacting
        }
        if redact and not self._redactors:
            raise ConfigError('redact: no rule redacts. Add a policy such as "pii" or "secrets".')
        if stream not in {"whole", "sentences"}:
            raise ConfigError("stream: must be 'whole' or 'sentences'.")
        if stream == "sentences" and "output" in self._redactors:
            raise ConfigError("stream: a finding may span sentences, so redacting needs 'whole'.")
        self._stream = stream
        if prune_over is not None and prune_over < 0:
            raise ConfigError("prune_over: must be a number of characters.")
        self._relevance = RelevanceFilter(judge, min_keep=1, timeout=timeout)
        self._prune_over = prune_over
        self._stop_on = stop_on
        self._refusal = refusal
        self._passed: set[bytes] = set()

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: AgentState[Any], runtime: Any) -> dict[str, Any] | None:
        return sync.run(self.abefore_model(state, runtime))

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: AgentState[Any], runtime: Any) -> dict[str, Any] | None:
        """Check the whole history, since a caller may bring one that was never seen here."""
        changed: list[BaseMessage] = []
        flagged = None
        for message in state["messages"]:
            if isinstance(message, ToolMessage):
                screened = await self._screened(message)
                if screened is not message:
                    changed.append(screened)
            elif message.type not in {"ai", "system"}:
                passed, verdict = await self._checked("input", message)
                if verdict:  # Replaced, or the next turn would show it to the model.
                    passed, flagged = HumanMessage(_WITHHELD, id=message.id), verdict
                if passed is not message:
                    changed.append(passed)
        if flagged:
            return {"messages": [*changed, self._refused(flagged)], "jump_to": "end"}
        return {"messages": changed} if changed else None

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        try:
            with self._held_back(request) as quiet:
                response = handler(quiet)
        except StoppedError as stopped:
            return ModelResponse([self._refused(stopped.verdict)])
        return sync.run(self._checked_reply(request, response))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        try:
            with self._held_back(request) as quiet:
                response = await handler(quiet)
        except StoppedError as stopped:
            return ModelResponse([self._refused(stopped.verdict)])
        return await self._checked_reply(request, response)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        return sync.run(self._checked_result(request, handler(self._unstreamed(request))))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await self._checked_result(request, await handler(self._unstreamed(request)))

    async def _checked_result(self, request: ToolCallRequest, result: Any) -> Any:
        """All of a result is screened, and then it is pruned."""
        result, limit = await self._screened(result), self._prune_over
        if limit is None or not isinstance(result, ToolMessage) or result.status == "error":
            return result
        if len(result.text) <= limit:
            return result
        tenant = tenant_in(ensure_config().get("metadata"))
        return await pruned(self._relevance, result, request.state["messages"], tenant)

    async def _checked(self, part: Part, message: M) -> tuple[M, ModerationVerdict | None]:
        """What is left after redacting is judged as any other message is."""
        if part in self._redactors and _key(part, Content(message)) not in self._passed:
            message = await self._redactors[part].redacted(message)
        return message, await self._flagged(part, message)

    async def _flagged(self, part: Part, value: object) -> ModerationVerdict | None:
        if part not in self._moderators:
            return None
        content, tenant = Content(value), tenant_in(ensure_config().get("metadata"))
        key = _key(part, content)
        if key in self._passed or (content.text in {"", _WITHHELD} and not content.unreadable):
            return None
        verdict = await verdict_on(self._moderators[part], content, tenant)
        if stops(verdict, self._stop_on):
            if self._refusal is None:
                raise ContentFlaggedError(verdict)
            return verdict
        if len(self._passed) >= _REMEMBERED:
            self._passed.clear()
        if verdict.judged and not (verdict.findings and part in self._redactors):
            self._passed.add(key)
        return None

    async def _checked_reply(
        self, request: ModelRequest[Any], response: ModelResponse[Any]
    ) -> ModelResponse[Any]:
        if redactor := self._redactors.get("output"):
            result = [await redactor.redacted(message) for message in response.result]
            if any(new is not old for new, old in zip(result, response.result, strict=True)):
                response = ModelResponse(result)  # A parsed copy would still hold what was found.
        verdict = await self._flagged("output", said_in(response.result))
        verdict = verdict or await self._ungrounded(request.messages, response.result[-1])
        return ModelResponse([self._refused(verdict)]) if verdict else response

    async def _ungrounded(
        self, conversation: Sequence[BaseMessage], reply: BaseMessage
    ) -> ModerationVerdict | None:
        """Before any tool has answered, the user's own words are all that a reply can rest on."""
        if not self._grounding or getattr(reply, "tool_calls", None):
            return None
        turns = [message for message in conversation if message.type == "human"]
        results = [m for m in conversation if isinstance(m, ToolMessage) and m.status != "error"]
        verdict = await verdict_on(
            self._grounding,
            Content(reply),
            tenant_in(ensure_config().get("metadata")),
            sources=[Content(message) for message in results or turns],
            query=main_text(turns[-1]) if turns else "",
            text=main_text(reply),
        )
        if verdict.action != "allow" and self._refusal is None:
            raise ContentFlaggedError(verdict)
        return None if verdict.action == "allow" else verdict

    async def _screened(self, result: Any) -> Any:
        """A tool may give a message, a command that adds messages, or a list of either."""
        if isinstance(result, list):
            return [await self._screened(part) for part in result]
        if isinstance(result, Command) and isinstance(result.update, dict):
            if "messages" in result.update:
                result.update["messages"] = await self._screened(result.update["messages"])
        elif isinstance(result, ToolMessage):
            result, verdict = await self._checked("tools", result)
            if verdict:
                return _withheld(result, verdict)
        return result

    def _refused(self, verdict: ModerationVerdict) -> AIMessage:
        return AIMessage(self._refusal or "", response_metadata=_metadata(verdict))

    def _unstreamed(self, request: ToolCallRequest) -> ToolCallRequest:
        if "tools" not in self._moderators or not (tool := request.tool):
            return request
        return request.override(
            tool=tool.model_copy(update={"tags": [*(tool.tags or ()), TAG_NOSTREAM]})
        )

    @contextlib.contextmanager
    def _held_back(self, request: ModelRequest[Any]) -> Iterator[ModelRequest[Any]]:
        """Keep the call from every kind of stream. Tracers still see it."""
        if "output" not in self._moderators and not self._grounding:
            yield request
            return
        if self._stream == "sentences":
            model, check = request.model, functools.partial(self._flagged, "output")
            gated = GatedModel(
                inner=model, original=model, check=check, profile=model.profile, cache=False
            )
            yield request.override(model=gated)
            return
        config = ensure_config()
        if isinstance(callbacks := config.get("callbacks"), BaseCallbackManager):
            config["callbacks"] = callbacks = callbacks.copy()
            for streaming in [h for h in callbacks.handlers if hasattr(h, "tap_output_aiter")]:
                callbacks.remove_handler(streaming)
        token = var_child_runnable_config.set(config)
        try:
            yield request.override(
                model=request.model.model_copy(update={"disable_streaming": True})
            )
        finally:
            var_child_runnable_config.reset(token)


def _withheld(result: ToolMessage, verdict: ModerationVerdict) -> ToolMessage:
    """A new message, since any field of the old one may be what was flagged."""
    return ToolMessage(
        _WITHHELD,
        id=result.id,
        tool_call_id=result.tool_call_id,
        name=result.name if is_token(result.name or "") else None,
        status="error",
        response_metadata=_metadata(verdict),
    )


def _metadata(verdict: ModerationVerdict) -> dict[str, Any]:
    summary = verdict.summary()
    summary.pop("redacted", None)  # It is most of the text that was withheld.
    return {"jevfilter": summary}


def _key(part: Part, content: Content) -> bytes:
    tenant = tenant_in(ensure_config().get("metadata"))
    images = [hashlib.sha256(image).digest() for image in content.images]
    whole = part, tenant, content.text, content.beyond_images, images
    return hashlib.sha256(ascii(whole).encode()).digest()
