"""Checks a rule in plain words with an entailment model, and learns from the rule's examples."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jevfilter.core.answers import NotJudged, Span
from jevfilter.core.errors import NotJudgedError
from jevfilter.core.questions import Examples, YesNo
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.networks import load_both
from jevfilter.judges.local.readers import Numbers
from jevfilter.judges.tokens import Ids, PlainTokenizer
from jevfilter.text.house_rules import Claim, claims_in
from jevfilter.text.windows import cut

_WINDOW_TOKENS, _CONTEXT_TOKENS, _STATEMENT_TOKENS = 160, 96, 200
# From the model's log-odds to a violation's: a logistic fit to benchmarks/corpus/rules.tsv. A
# model seldom finds a wanted quality entailed, so its absence alone says less.
_SLOPE, _BIAS, _BIAS_IF_WANTED = 0.56, 0.54, -3.25

_PENALTY = 1.0
_WEIGHT_OF_THE_WORDING = 0.15
_EXAMPLES_FOR_HALF = 4
"""With this many, the examples count as much as the wording alone does."""
_MARGIN_TO_LOG_ODDS = 3.0


@dataclass(frozen=True)
class _Seen:
    odds: float
    features: Numbers
    """The mean state of the text, and that of the first statement."""


class _FewShot:
    """Ridge regression on the examples' features, with both sides weighing the same."""

    def __init__(self, yes: Sequence[_Seen], no: Sequence[_Seen]) -> None:
        targets = np.repeat([1 / len(yes), -1 / len(no)], [len(yes), len(no)]) / 2
        features = np.array([one.features for one in (*yes, *no)])
        odds, count = np.array([one.odds for one in (*yes, *no)]), len(targets)
        self._centre = np.tensordot(np.abs(targets), features, 1)
        self._scale = np.sqrt(2 * features.var(axis=0).sum(axis=1, keepdims=True)) + 1e-6
        x = ((features - self._centre) / self._scale).reshape(count, -1)
        self._weight = x.T @ np.linalg.solve(x @ x.T + _PENALTY * np.eye(count), targets * count)
        self._usual, self._spread = float(np.abs(targets) @ odds), max(float(odds.std()), 1)
        self._trust = count / (count + _EXAMPLES_FOR_HALF)

    def odds(self, seen: _Seen) -> float:
        margin = float(((seen.features - self._centre) / self._scale).ravel() @ self._weight)
        margin += _WEIGHT_OF_THE_WORDING * (seen.odds - self._usual) / self._spread
        by_wording = seen.odds - self._trust * self._usual
        return self._trust * _MARGIN_TO_LOG_ODDS * margin + (1 - self._trust) * by_wording


class RuleReader:
    def __init__(self, model: str, precision: str) -> None:
        checkpoint = Checkpoint(model)
        self._network = load_both(checkpoint, precision)
        self._entailed = checkpoint.entailment_index or 0
        self._tokenizer = PlainTokenizer(checkpoint.tokenizer_file())
        self._template = self._tokenizer.pair_template()
        self.learnt = functools.lru_cache(256)(self._learn)

    def passes(
        self, question: YesNo, text: str, part: Span, context: str
    ) -> Sequence[tuple[Span, Callable[[], float]]]:
        """For each window, its place and what gives its log-odds."""
        own = text[part.start : part.end]
        tokens, found = self._tokenizer.encode(own), []
        before = self._tokenizer.ids(context)[-_CONTEXT_TOKENS:]
        for window in cut(
            own,
            tokens.offsets,
            min(question.window_tokens or _WINDOW_TOKENS, _WINDOW_TOKENS),
            False,
        ):
            span = Span(start=part.start + window.span.start, end=part.start + window.span.end)
            ids = tuple(tokens.ids[window.first : window.last])
            found.append((span, functools.partial(self._odds, question, ids, before)))
            before = ()
        return found

    def _odds(self, question: YesNo, ids: Ids, context: Ids) -> float:
        claims = claims_in(question.text) or (Claim(question.text),)
        learnt = question.examples and self.learnt(question.text, question.examples)

        def odds(ids: Ids) -> float:
            seen = self._see(claims, ids)
            return learnt.odds(seen) if learnt else seen.odds

        alone = odds(ids)
        # A context that breaks the rule by itself would make any reply seem to.
        is_telling = context and not claims[0].is_wanted and odds(context) < -1
        return max(alone, odds(context + ids)) if is_telling else alone

    def _learn(self, wording: str, examples: Examples) -> _FewShot:
        claims = claims_in(wording) or (Claim(wording),)
        yes, no = (
            [self._see(claims, self._tokenizer.ids(text)[:_WINDOW_TOKENS]) for text in side]
            for side in (examples.yes, examples.no)
        )
        return _FewShot(yes, no)

    def _see(self, claims: Sequence[Claim], text: Ids) -> _Seen:
        """A rule is broken if any of its claims is."""
        template, found = self._template, []
        first = template.before + text
        for claim in claims:
            if len(statement := self._tokenizer.ids(claim.statement)) > _STATEMENT_TOKENS:
                message = f"a sentence of the rule has over {_STATEMENT_TOKENS} tokens"
                raise NotJudgedError(NotJudged(cause="too_long", message=message))
            ids = first + template.between + statement + template.after
            logits, states = self._network({"ids": ids, "types": [0] * len(ids)})
            own = logits.ravel().astype(np.float64)
            odds = own[self._entailed] - np.logaddexp.reduce(np.delete(own, self._entailed))
            odds = _BIAS_IF_WANTED - _SLOPE * odds if claim.is_wanted else _BIAS + _SLOPE * odds
            means = [states[: len(first)].mean(axis=0), states[len(first) :].mean(axis=0)]
            found.append(_Seen(float(odds), np.array(means, np.float64)))
        return _Seen(max(seen.odds for seen in found), found[0].features)
