"""Reads label probabilities out of an instruction-tuned language model."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jevfilter.core.answers import NotJudged, Outcome, answer_from, strayed
from jevfilter.core.errors import NotJudgedError
from jevfilter.core.questions import Question
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.networks import Network
from jevfilter.judges.local.readers import Numbers, Plan, Probe, Reader
from jevfilter.judges.prompts import spoken, whole_label_wording
from jevfilter.judges.tokens import Ids, PlainTokenizer


class LabelTree:
    """The labels' spellings as a tree of tokens, each followed until it belongs to one label.

    With `whole`, each is followed to its last word.
    """

    def __init__(
        self, labels: Sequence[str], tokenizer: PlainTokenizer, end: int, whole: bool = False
    ) -> None:
        spellings = {
            ((*tokenizer.ids(space + spelling), end), number)
            for number, label in enumerate(map(spoken, labels))
            for spelling in (label, label.lower(), label.capitalize())
            for space in ("", " ")
        }
        claims = {(ids[:n], number) for ids, number in spellings for n in range(1, len(ids) + 1)}
        owners = Counter(prefix for prefix, _ in claims)
        self.paths: dict[Ids, int] = {}
        for ids, number in sorted(spellings):
            # A path may not stop on a token that says nothing, unless that ends the label.
            prefixes = [ids[:n] for n in range(1, len(ids)) if not tokenizer.is_blank(ids[n - 1])]
            if prefixes:
                prefixes = [*(prefixes[-1:] if whole else prefixes), ids]
            if path := next((prefix for prefix in prefixes if owners[prefix] == 1), None):
                self.paths[path] = number
        if len(set(self.paths.values())) < len(labels):
            message = "the model's vocabulary cannot tell the labels apart"
            raise NotJudgedError(NotJudged(cause="unreadable", message=message))
        self.nodes = sorted({path[:n] for path in self.paths for n in range(len(path))})
        self._count = len(labels)

    def log_probabilities(self, next_token: NDArray[np.float32]) -> Numbers:
        """Add up each label's paths, given the next token's log-probabilities at every node."""
        row = {node: number for number, node in enumerate(self.nodes)}
        totals = np.full(self._count, -np.inf)
        for path, label in self.paths.items():
            along = sum(float(next_token[row[path[:n]], token]) for n, token in enumerate(path))
            totals[label] = np.logaddexp(totals[label], along)
        return totals


class LanguageModel(Reader):
    """Asks in plain words, and scores each label as the start of the reply."""

    def __init__(self, checkpoint: Checkpoint, network: Network, whole: bool = False) -> None:
        super().__init__(checkpoint, network)
        config = checkpoint.config
        self._start: int = config.get("decoder_start_token_id") or 0
        end = config.get("eos_token_id") or 0
        end = end[-1] if isinstance(end, list) else end
        self._tree = functools.lru_cache(256)(
            lambda labels: LabelTree(labels, self.tokenizer, end, whole)
        )
        self._before, self._after = self._frame(checkpoint)
        self._is_decoder = not config.get("is_encoder_decoder")

    def _frame(self, checkpoint: Checkpoint) -> tuple[Ids, Ids]:
        """The tokens around the whole prompt."""
        template, (before, after) = self.tokenizer.template, self.tokenizer.frame()
        if checkpoint.config.get("is_encoder_decoder"):
            return before, after
        from jevfilter.judges.local.torch_networks import chat_frame

        if frame := chat_frame(checkpoint):
            return template(frame[0]), template(frame[1])
        return before, template("\nAnswer:")

    def plan(self, question: Question, context: str) -> Plan:
        tree = self._tree(question.labels)
        opening, closing = whole_label_wording(question)
        probe = Probe(
            self._before + self.tokenizer.ids(opening + (context and f"{context}\n")),
            self.tokenizer.ids(closing) + self._after,
            labels=question.labels,
        )

        def interpret(results: Sequence[Numbers]) -> Outcome:
            mass = float(np.exp(results[0]).sum())
            return strayed(mass) or answer_from(
                question, results[0].tolist(), off_label=max(0.0, 1 - mass)
            )

        # A decoder-only model reads the labels in the same window as the prompt.
        reply = max(map(len, tree.nodes)) if self._is_decoder else 0
        return Plan([probe], interpret, reply=reply)

    def run(self, probe: Probe, window: Sequence[int]) -> Numbers:
        tree = self._tree(probe.labels)
        inputs = {
            "ids": [*probe.before, *window, *probe.after],
            "nodes": [node[-1] if node else self._start for node in tree.nodes],
            "depths": [len(node) for node in tree.nodes],
            "visible": [
                [node[: len(other)] == other for other in tree.nodes] for node in tree.nodes
            ],
        }
        return tree.log_probabilities(self._network(inputs))
