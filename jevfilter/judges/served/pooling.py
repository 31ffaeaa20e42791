"""Reads rerankers through vLLM's `/score`, and sequence classifiers through its `/classify`."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from jevfilter.core.errors import ConfigError, NotJudgedError, not_judged
from jevfilter.core.questions import Question, Request, YesNo
from jevfilter.judges.canvas import agreement
from jevfilter.judges.local.readers import Classifier, Numbers, Plan, Probe, Reranker
from jevfilter.judges.served.control import defused
from jevfilter.judges.served.model import ServedModel
from jevfilter.judges.served.session import Excerpt, ServedReader
from jevfilter.judges.startup import StaleError
from jevfilter.text.strings import without_surrogates

_SLACK = 8
"""A window that is sent as text is tokenised anew, and may gain or lose tokens at its edges."""

_LOGITS = {"use_activation": False}  # Probabilities would round to 0 and 1, and vary by model.
_TRIAL = "The sky is blue."  # Stored calibrations hold its scores, so never change it.
_LARGEST_LOGIT = 12.7  # Half the range of a probe's numbers.
_OTHER_KINDS = "For a chat model use vllm: or vllm-guard:. An embedding model cannot be a judge."


class ClassifierReader(ServedReader, Classifier):
    @classmethod
    async def connect(cls, model: ServedModel) -> Self:
        reader, checkpoint = cls(model), model.checkpoint
        if checkpoint.config.get("problem_type") == "regression":
            raise ConfigError(f"{model.name} is not a sequence classifier.")
        logits, label = await _classify_trial(reader, "a sequence classifier")
        labels = checkpoint.labels
        if len(logits) != len(labels) or label not in {None, labels[int(logits.argmax())]}:
            raise ConfigError(
                f"the labels that {model.server.name} gives are not those in the config.json of "
                f"{checkpoint.name}. Add tokenizer= to the judge, with the model that it serves."
            )
        reader.trial = _encoded(logits)
        return reader

    async def read(self, probe: Probe, window: Excerpt, request: Request) -> Numbers:
        ids = [*probe.before, *window.ids, *probe.after]
        body = await self.model.call("/classify", {"input": ids, **_LOGITS}, request)
        logits = _logits(body, "probs", len(ids))
        if len(logits) != len(self._labels):
            raise StaleError(not_judged("bad_answer", "the reply has another number of labels"))
        return logits


@dataclass(frozen=True)
class _Pair(Probe):
    query: str = field(default="", repr=False)
    context: str = field(default="", repr=False)


class RerankerReader(ServedReader, Reranker):
    """Sends text, since only `/score` gives a model the pair's segments and the server's prompt."""

    _added = 0
    """The tokens that the server puts around a pair."""

    @classmethod
    async def connect(cls, model: ServedModel) -> Self:
        reader = cls(model)
        # An embedding model answers `/score` too, with a cosine. It has no `/classify`.
        logits, _ = await _classify_trial(reader, "a reranker")
        if len(logits) != 1:
            raise ConfigError(
                f"{model.name} has {len(logits)} labels, so it is no reranker. "
                "Name it as vllm-classifier:URL."
            )
        body = await model.trial("/score", _pair(_TRIAL, _TRIAL), "Serve a reranker.")
        reader.trial = _encoded(np.append(logits, _checked_trial(model, body, "score")))
        reader._added = body["usage"]["prompt_tokens"] - 2 * len(reader.tokenizer.ids(_TRIAL))
        reader.origin = reader._added
        return reader

    def plan(self, question: Question, context: str) -> Plan:
        assert isinstance(question, YesNo)
        plan, template = super().plan(question, context), self._template
        (own,) = plan.probes
        query, context = map(without_surrogates, (question.search_query or "", context))
        pair = _Pair(own.before, own.after, query=query, context=context)
        counted = len(template.before + template.between + template.after)
        return replace(plan, probes=[pair], reply=max(0, self._added - counted) + _SLACK)

    async def read(self, probe: Probe, window: Excerpt, request: Request) -> Numbers:
        assert isinstance(probe, _Pair)
        document = "\n".join(filter(None, (probe.context, window.text)))
        texts = [defused(self.tokenizer, text) for text in (probe.query, document)]
        body = await self.model.call("/score", _pair(*texts), request)
        sent = sum(len(self.tokenizer.template(text)) for text in texts)
        # A server's own prompt may trim the texts, and merge with their edges.
        return _logits(body, "score", sent + self._added - _SLACK)


def _encoded(logits: Numbers) -> str:
    return agreement.encode((logits - _LARGEST_LOGIT).tolist())


def _pair(query: str, document: str) -> dict[str, object]:
    # A tokenizer takes an empty document for none, and leaves out its segment.
    return {"queries": query, "documents": document or " ", **_LOGITS}


async def _classify_trial(reader: ServedReader, kind: str) -> tuple[Numbers, object]:
    """Give the logits for a short text, and the server's name for the likeliest label."""
    ids = reader.tokenizer.template(_TRIAL, wrapped=True)
    fix = f"It must serve {kind}. {_OTHER_KINDS}"
    body = await reader.model.trial("/classify", {"input": ids, **_LOGITS}, fix)
    return _checked_trial(reader.model, body, "probs"), body["data"][0].get("label")


def _checked_trial(model: ServedModel, body: Any, key: str) -> Numbers:
    try:
        return _logits(body, key, 1)
    except NotJudgedError as error:
        message = f"{model.server.name} does not answer as vLLM does: {error.outcome.message}."
        raise ConfigError(message) from None


def _logits(body: Any, key: str, least_tokens: int) -> Numbers:
    try:
        (result,) = body["data"]
        values = result[key] if key == "probs" else [result[key]]
        is_whole = body["usage"]["prompt_tokens"] >= least_tokens
        are_numbers = values and all(type(value) in {float, int} for value in values)
    except (LookupError, TypeError, ValueError):
        raise not_judged("bad_answer", "the reply holds no scores") from None
    if not are_numbers or not np.isfinite(logits := np.array(values, dtype=np.float64)).all():
        raise not_judged("bad_answer", "the model's output is not a number")
    if not is_whole:
        raise not_judged("bad_answer", "the server read only a part of the text")
    return logits
