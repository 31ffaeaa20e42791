"""Trains a student on a teacher's soft answers, and certifies what it may settle alone."""

import logging
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jevfilter.calibration import bounds
from jevfilter.calibration.examples import Example
from jevfilter.calibration.scoring import evidence_for, fingerprint_of
from jevfilter.core.answers import Answer
from jevfilter.core.errors import ConfigError, not_judged
from jevfilter.judges.base import Judge
from jevfilter.judges.fitted import readouts
from jevfilter.judges.fitted.features import Encoder
from jevfilter.judges.fitted.files import Fitted
from jevfilter.judges.fitted.manifests import EMBEDDER, Boundary, Student
from jevfilter.judges.fitted.readouts import Array
from jevfilter.judges.local.models import DEFAULTS
from jevfilter.pipeline.score import Scorer
from jevfilter.policy import ModerationPolicy, Policy
from jevfilter.policy.guarantees import log_odds
from jevfilter.policy.rules import HEADS
from jevfilter.training import ridge
from jevfilter.training.alignment import aligned
from jevfilter.training.reading import statement_for, vectors_of

logger = logging.getLogger("jevfilter")

FEWEST_TEXTS = 100
ENOUGH_SETTLED = 0.8
"""If the small encoder looks set to settle this share, the larger is not tried."""

_CERTIFYING_SHARE = 0.4
_DEFAULT_MISSES = 20
"""By default the bound is this many of the certifying texts, as a whole percent from 1 to 5."""

_LOWEST_LOG = -20.0
"""How much surer than this the teacher is makes no difference to an action."""


@dataclass(frozen=True)
class Result:
    student: Fitted[Student]
    certifying: int

    settled: float
    """The share of the certifying texts. The rest go to the teacher."""

    disagreements: int

    agreement_alone: float
    """The share on which the student, with no teacher behind it, takes the same action."""


@dataclass(frozen=True)
class _TrainingSet:
    table: ModerationPolicy
    texts: Sequence[str]

    logits: Array
    """The teacher's, a row for each text."""

    def odds(self, logits: Array) -> dict[str, Array]:
        questions, rules = self.table.questions, self.table.rules
        return {
            name: readouts.odds_of(logits[:, own], questions[name], rules[name].when)
            for name, own in readouts.columns(questions)
        }


@dataclass(frozen=True)
class _Candidate:
    encoder: Encoder
    line: ridge.Line
    boundaries: Mapping[str, Boundary]

    expected: float
    """The share that it would settle, going by its folds."""


async def distil(
    teacher: Judge,
    policy: Policy,
    texts: Sequence[str],
    *,
    model: str | None = None,
    max_disagreement: float | None = None,
    confidence: float = 0.95,
) -> Result:
    """Some texts are kept back. Nothing is chosen on them but the limit of doubt."""
    if policy.for_moderation().needs_sources:
        raise ConfigError("a student reads only the text, so it cannot check sources.")
    if len(texts) < FEWEST_TEXTS:
        raise ConfigError(f"distilling takes {FEWEST_TEXTS} different texts, not {len(texts):,}.")
    count = round(_CERTIFYING_SHARE * len(texts))
    limit = max_disagreement or min(0.05, math.ceil(100 * _DEFAULT_MISSES / count) / 100)
    if count < (needed := bounds.cases_needed(limit, 1 - confidence)):
        fewest = math.ceil(needed / _CERTIFYING_SHARE)
        raise ConfigError(f"a bound of {limit:.2%} takes at least {fewest:,} texts.")
    # The cascade is another judge, and it is never asked a rule that names its own.
    has_heads = "heads" in (await teacher.adescribe()).roles
    table = policy.for_moderation().without_guarantee(HEADS if has_heads else "")
    if not (
        rules := {n: rule for n, rule in table.rules.items() if not (rule.judge or rule.detects)}
    ):
        raise ConfigError(
            "every rule names its own judge or needs none, so a student would never be asked."
        )
    table = table.model_copy(update={"rules": rules})
    shuffled = random.Random(0).sample(sorted(texts), len(texts))
    labelled, fingerprint = await _teacher_labels(teacher, table, shuffled)
    held_out, training = (
        _TrainingSet(table, labelled.texts[part], labelled.logits[part])
        for part in (slice(count), slice(count, None))
    )

    candidate = await _train(model or EMBEDDER, training, limit)
    if not model and candidate.expected < ENOUGH_SETTLED:
        logger.info(
            "The small encoder would settle %.0f%%. Trying a larger.", 100 * candidate.expected
        )
        larger = await _train(DEFAULTS["statements"], training, limit)
        candidate = max(candidate, larger, key=lambda one: one.expected)

    tensors = {"weight": candidate.line.weight, "bias": candidate.line.bias}
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    features, usable = await _features(candidate.encoder, held_out.texts)
    guesses = features @ tensors["weight"] + tensors["bias"]
    doubts, differs = _compared(held_out, usable, guesses, candidate.boundaries)
    max_doubt = certified_doubt(doubts, differs, len(held_out.texts), limit, confidence)
    manifest = Student(
        source=candidate.encoder.source,
        rows=len(training.texts),
        policy=policy.name,
        questions=await Scorer(table, {None: teacher}).questions(),
        teacher=teacher.name,
        teacher_fingerprint=fingerprint,
        boundaries=candidate.boundaries,
        max_doubt=max_doubt,
        max_disagreement=limit,
        confidence=confidence,
    )
    settled = doubts <= (-1 if max_doubt is None else max_doubt)
    found = settled.sum() / len(held_out.texts), int(differs[settled].sum()), 1 - differs.mean()
    return Result(Fitted(manifest, tensors), len(held_out.texts), *found)


def certified_doubt(
    doubts: Array, differs: Array, cases: int, limit: float, confidence: float
) -> float | None:
    """The most doubt at which the share of all texts that differ is certified to be in the limit.

    That share only grows with the doubt allowed, so stopping at the first test that fails keeps
    the confidence, however many are made. A student is never trusted against even odds.
    """
    counts = np.arange(cases + 1.0)
    allowed = int((bounds.binomial(counts, np.array(cases), limit) <= 1 - confidence).sum()) - 1
    if allowed < 0:
        return None
    misses = np.sort(doubts[differs])
    too_far = misses[allowed] if len(misses) > allowed else math.inf
    within = doubts[(doubts < too_far) & (doubts < 0.5)]
    return float(within.max()) if len(within) else None


async def _teacher_labels(
    teacher: Judge, table: ModerationPolicy, texts: Sequence[str]
) -> tuple[_TrainingSet, str]:
    examples = [Example(0, text, None) for text in texts]
    found, answered, judged = await evidence_for({None: teacher}, table, examples), {}, []
    for example in examples:
        text, (evidence, _) = example.text, found[example]
        answers = [own.outcome for own in evidence.values() if own.outcome.judged]
        if len(answers) == len(evidence):
            judged.append(evidence)
            answered[text] = [logit for answer in answers for logit in _centred_logits(answer)]
    if len(answered) < len(texts):
        logger.warning("Left out %s texts that were not judged.", f"{len(texts) - len(answered):,}")
    if len(answered) < max(FEWEST_TEXTS, len(texts) / 2):
        raise not_judged("error", "the teacher judged too few of the texts")
    fingerprint = fingerprint_of(judged)
    if "|" in fingerprint or ";" in fingerprint:  # The cascade checks a judge, and not evidence.
        fingerprint = (await teacher.adescribe()).fingerprint
    return _TrainingSet(table, list(answered), np.array(list(answered.values()))), fingerprint


def _centred_logits(answer: Answer) -> list[float]:
    logs = [
        max(math.log(p), _LOWEST_LOG) if p else _LOWEST_LOG for p in answer.probabilities.values()
    ]
    return [value - sum(logs) / len(logs) for value in logs]


async def _features(encoder: Encoder, texts: Sequence[str]) -> tuple[Array, Array]:
    """Also say which texts have some: a cascade sends the others to the teacher."""
    found = await vectors_of(encoder, texts, only_short=True)
    usable = np.array([own is not None for own in found])
    if usable.sum() < FEWEST_TEXTS / 4:
        raise ConfigError("too few of the texts fit one of the student's windows, of 512 tokens.")
    return np.array([own[0] for own in found if own is not None]), usable


async def _train(model: str, training: _TrainingSet, limit: float) -> _Candidate:
    encoder = Encoder(model, statement_for(training.table))
    features, usable = await _features(encoder, training.texts)
    line = ridge.fit(features, training.logits[usable], np.arange(len(features)))
    theirs, ours = training.odds(training.logits[usable]), training.odds(line.unseen)
    table, boundaries = training.table, {}
    slopes, shifts = np.ones(len(line.bias)), np.zeros(len(line.bias))
    for name, own in readouts.columns(table.questions):
        rule = table.rules[name]
        review = log_odds(
            rule.threshold if rule.review_threshold is None else rule.review_threshold
        )
        block = log_odds(rule.threshold) if rule.action == "block" else None
        levels = [review] if block in {None, review} else [review, log_odds(rule.threshold)]
        slopes[own], shift, error = aligned(ours[name], theirs[name], levels)
        shifts[own] = shift * np.isin(table.questions[name].labels, rule.when)
        boundaries[name] = Boundary(when=rule.when, review=review, block=block, error=error)
    line = ridge.Line(
        line.weight * slopes, line.bias * slopes + shifts, line.unseen * slopes + shifts
    )
    doubts, differs = _compared(training, usable, line.unseen, boundaries)
    most = certified_doubt(doubts, differs, len(training.texts), limit, 0.95)
    expected = 0.0 if most is None else float((doubts <= most).sum() / len(training.texts))
    return _Candidate(encoder, line, boundaries, expected)


def _compared(
    training: _TrainingSet, usable: Array, guesses: Array, boundaries: Mapping[str, Boundary]
) -> tuple[Array, Array]:
    """For each usable text, the student's doubt, and whether its action is not the teacher's."""
    ours, theirs = training.odds(guesses), training.odds(training.logits[usable])
    differs = readouts.actions(ours, boundaries) != readouts.actions(theirs, boundaries)
    return readouts.doubts(ours, boundaries), differs
