"""The ways to read an answer out of a model, one for each kind of model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from jevfilter.core.answers import Outcome, answer_from
from jevfilter.core.questions import OTHER, Choice, Question, YesNo
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.prompts import spoken
from jevfilter.judges.tokens import Ids, PlainTokenizer, Tokens

if TYPE_CHECKING:  # Served models use these readers too, without ONNX Runtime.
    from jevfilter.judges.local.networks import Network

Numbers = NDArray[np.float64]

MAX_TOKENS = 2048
"""Beyond this a pass is slow on a CPU, whatever the model allows."""

SEARCH_TOKENS = 80
"""The window for finding something in a text. In a longer one, a single sentence drowns."""


@dataclass(frozen=True)
class Probe:
    """One pass of a model: the tokens to put around a window. Equal probes run only once."""

    before: Ids
    after: Ids

    first_segment: int | None = None
    """For a pair of texts, where the first ends: from the start, or if negative from the end."""

    labels: tuple[str, ...] = ()
    """For a language model, the answers to score."""


@dataclass(frozen=True)
class Plan:
    """How to ask one question of one window."""

    probes: Sequence[Probe]

    interpret: Callable[[Sequence[Numbers]], Outcome]
    """Turns the probes' results into an outcome."""

    window: int = MAX_TOKENS
    """The tokens in a window, where the model has room for them."""

    is_search: bool = False
    """Cut only a text that is too long for the model, and then reread its likeliest windows
    sentence by sentence. A reranker needs that to find a buried answer. An entailment model does
    not, and takes a sentence out of context for a violation."""

    focus: Callable[[Sequence[int]], float] | None = None
    """Rates a sentence's tokens. With it, windows do not overlap where they break between
    sentences, and the sentence that rates highest is read again alone."""
    reply: int = 0
    """Tokens to leave free after the probe."""


class Reader(ABC):
    def __init__(self, checkpoint: Checkpoint, network: Network) -> None:
        config = checkpoint.config
        self.name = checkpoint.name
        self.tokenizer = PlainTokenizer(checkpoint.tokenizer_file())
        length = config.get("max_position_embeddings") or config.get("n_positions") or 512
        reserved = config["pad_token_id"] + 1 if "roberta" in config.get("model_type", "") else 0
        self.max_tokens: int = min(MAX_TOKENS, length - reserved)
        self._network = network

    def encode(self, text: str) -> Tokens:
        return self.tokenizer.encode(text)

    @abstractmethod
    def plan(self, question: Question, context: str) -> Plan:
        """Prepare a question, once for all the windows of a text."""

    @abstractmethod
    def run(self, probe: Probe, window: Sequence[int]) -> Numbers:
        """Make one pass."""


class _EncoderReader(Reader):
    def __init__(self, checkpoint: Checkpoint, network: Network) -> None:
        super().__init__(checkpoint, network)
        self._template = self.tokenizer.pair_template()

    def run(self, probe: Probe, window: Sequence[int]) -> Numbers:
        ids = [*probe.before, *window, *probe.after]
        first = len(ids[: probe.first_segment])
        types = [0] * first + [self._template.second_type] * (len(ids) - first)
        return self._network({"ids": ids, "types": types}).ravel().astype(np.float64)


class Classifier(_EncoderReader):
    """A model with labels of its own. Where several can hold at once, the likeliest counts."""

    def __init__(self, checkpoint: Checkpoint, network: Network) -> None:
        super().__init__(checkpoint, network)
        self._labels = [label.casefold() for label in checkpoint.labels]
        is_multi_label = checkpoint.config.get("problem_type") == "multi_label_classification"
        self._is_sigmoid = is_multi_label or len(self._labels) == 1

    def plan(self, question: Question, context: str) -> Plan:
        before, after = self.tokenizer.frame()

        def interpret(results: Sequence[Numbers]) -> Outcome:
            logits = logits_for(question, self._labels, results[0], is_sigmoid=self._is_sigmoid)
            return answer_from(question, logits)

        return Plan([Probe(before + self.tokenizer.ids(context), after)], interpret)


def logits_for(
    question: Question, labels: Sequence[str], logits: Numbers, *, is_sigmoid: bool = False
) -> list[float]:
    """Turn a model's logits for its own labels, in lower case, into those of a choice of them."""
    chosen = {o: labels.index(o.casefold()) for o in question.labels if o != OTHER}
    own = logits[list(chosen.values())]
    if is_sigmoid:  # The chosen labels share the likeliest one's probability.
        rest, own = -np.logaddexp(0, own.max()), -np.logaddexp(0, -own)
        own += own.max() - np.logaddexp.reduce(own)
    else:
        rest = np.logaddexp.reduce(np.delete(logits, list(chosen.values())), initial=-1e9)
    found = dict(zip(chosen, own.tolist(), strict=True))
    return [found.get(label, rest) for label in question.labels]


class Reranker(_EncoderReader):
    """A cross-encoder, whose one output is the log-odds that a text is relevant to a query."""

    def plan(self, question: Question, context: str) -> Plan:
        assert isinstance(question, YesNo)
        template, ids = self._template, self.tokenizer.ids
        query = template.before + ids(question.search_query or "") + template.between
        probe = Probe(query + ids(context), template.after, first_segment=len(query))

        def interpret(results: Sequence[Numbers]) -> Outcome:
            return answer_from(question, [results[0].item(), 0])

        return Plan([probe], interpret, SEARCH_TOKENS, is_search=True)


class Entailment(_EncoderReader):
    """A model that tells whether a text entails a statement."""

    def __init__(self, checkpoint: Checkpoint, network: Network) -> None:
        super().__init__(checkpoint, network)
        self._entailed = checkpoint.entailment_index or 0

    def plan(self, question: Question, context: str) -> Plan:
        if isinstance(question, Choice):
            meanings = {label: f": {text}" for label, text in question.descriptions.items()}
            topics = [spoken(label) + meanings.get(label, "") for label in question.options]
            probes = self._probes([f"This text is about {topic}." for topic in topics], context)
            return Plan(
                probes, lambda results: answer_from(question, self._log_odds(results).tolist())
            )
        assert isinstance(question, YesNo)
        claims = len(question.statements)
        probes = self._probes([*question.statements, *question.unless], context)

        def interpret(results: Sequence[Numbers]) -> Outcome:
            odds = self._log_odds(results)
            against = odds[claims:].mean() if question.unless else 0
            return answer_from(question, [odds[:claims].mean() + question.bias, against])

        return Plan(probes, interpret, SEARCH_TOKENS if question.combine == "any" else MAX_TOKENS)

    def _probes(self, statements: Sequence[str], context: str) -> list[Probe]:
        template, ids = self._template, self.tokenizer.ids
        before = template.before + ids(context)
        claims = [ids(statement) + template.after for statement in statements]
        return [Probe(before, template.between + claim, -len(claim)) for claim in claims]

    def _log_odds(self, results: Sequence[Numbers]) -> Numbers:
        logits = np.array(results)
        others = np.logaddexp.reduce(np.delete(logits, self._entailed, axis=1), axis=1)
        odds: Numbers = logits[:, self._entailed] - others
        return odds
