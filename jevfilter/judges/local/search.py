"""Readers for retrieved passages: a reranker that reads in small windows, and an embedder."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jevfilter.core.answers import Answer, Outcome, answer_from
from jevfilter.core.questions import Question, YesNo
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.networks import Network
from jevfilter.judges.local.readers import Numbers, Plan, Probe, Reader, Reranker
from jevfilter.judges.tokens import Ids, Tokens
from jevfilter.text.structure import as_prose
from jevfilter.text.words import FUNCTION_WORDS, words

WINDOW_TOKENS = 128
"""In a longer window the reranker weighs the start most, and misses an answer at the end."""
_EMBEDDED_TOKENS = 254
_QUERY_TOKENS = 192
_CONTEXT_TOKENS = 64


class _PassageReader(Reader):
    def encode(self, text: str) -> Tokens:
        """Read tables and identifiers as prose. Offsets still point into the text."""
        if not (prose := as_prose(text)):
            return self.tokenizer.encode(text)
        tokens, origins = self.tokenizer.encode(prose.text), prose.origins
        last = len(origins) - 1
        offsets = [(origins[min(a, last)], origins[max(b, 1) - 1] + 1) for a, b in tokens.offsets]
        return replace(tokens, offsets=offsets)

    @functools.lru_cache(256)  # noqa: B019  (readers live as long as the process)
    def query_ids(self, query: str) -> Ids:
        return tuple(self.encode(query).ids[:_QUERY_TOKENS])


class Searcher(_PassageReader, Reranker):
    def plan(self, question: Question, context: str) -> Plan:
        assert isinstance(question, YesNo)
        query, template = question.search_query or "", self._template
        before = template.before + self.query_ids(query) + template.between
        shown = self.tokenizer.ids(context)[:_CONTEXT_TOKENS]
        wanted = self._content_ids(query)
        return Plan(
            [Probe(before + shown, template.after, first_segment=len(before))],
            lambda results: answer_from(question, [results[0].item(), 0]),
            WINDOW_TOKENS,
            focus=lambda ids: len(wanted.intersection(ids)) / max(len(wanted), 1),
        )

    @functools.lru_cache(256)  # noqa: B019
    def _content_ids(self, query: str) -> frozenset[int]:
        content = (word for word in words(query) if word.lower() not in FUNCTION_WORDS)
        return frozenset(self.query_ids(" ".join(content)))


class Similarity(_PassageReader):
    """Gives the cosine of the query's and the text's embeddings as the probability of `yes`."""

    def __init__(self, checkpoint: Checkpoint, network: Network) -> None:
        super().__init__(checkpoint, network)
        self._before, self._after = self.tokenizer.frame()
        self._query_vector = functools.lru_cache(256)(self._vector)

    def plan(self, question: Question, context: str) -> Plan:
        assert isinstance(question, YesNo)
        text = Probe(self._before + self.tokenizer.ids(context)[:_CONTEXT_TOKENS], self._after)
        query = Probe(self._before + self.query_ids(question.search_query or "") + self._after, ())

        def interpret(vectors: Sequence[Numbers]) -> Outcome:
            cosine = float(np.clip(vectors[0] @ vectors[1], 0, 1))
            return Answer(probabilities={"yes": cosine, "no": 1 - cosine})

        return Plan([text, query], interpret, _EMBEDDED_TOKENS)

    def run(self, probe: Probe, window: Sequence[int]) -> Numbers:
        if not probe.after:  # The query, whole.
            return self._query_vector(probe.before)
        return self._vector((*probe.before, *window, *probe.after))

    def _vector(self, ids: Ids) -> Numbers:
        mean = self._network({"ids": ids, "types": [0] * len(ids)}).mean(axis=0, dtype=np.float64)
        return np.asarray(mean / np.linalg.norm(mean))
