"""Fits a linear probe to labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from jevfilter.calibration.examples import Columns, Example, without
from jevfilter.calibration.search import CONTESTED
from jevfilter.core.errors import ConfigError
from jevfilter.judges.fitted.features import Encoder
from jevfilter.judges.fitted.files import Fitted
from jevfilter.judges.fitted.manifests import Probe
from jevfilter.policy import ModerationPolicy, Policy
from jevfilter.policy.rules import ModerationRule
from jevfilter.training import ridge
from jevfilter.training.reading import statement_for, vectors_of

FEWEST_OF_EACH = 10
FEWEST_GROUPS = 3


@dataclass(frozen=True)
class Result:
    probe: Fitted[Probe]

    auroc: float
    """Across folds."""


def policy_for(given: Policy) -> Policy:
    """A label says whether a text breaks the policy, not which rule. So the probe has one rule.

    Its confidence is a probability already, which is why its thresholds are its own.
    """
    table = given.for_moderation()
    if table.needs_sources:
        raise ConfigError("a probe reads only the text, so it cannot check sources.")
    statement = statement_for(table)
    (name, only), *others = table.rules.items()
    asked: dict[str, object] = {"question": f"Is this true? {statement}", "statements": [statement]}
    if others or only.options or only.levels:
        name = "violation"
    else:
        asked = only.model_dump(include={"question", "statements"})
    limits = {"threshold": 0.9, "review_threshold": 0.5, "action": "block"}
    rules = {name: ModerationRule.model_validate(asked | limits)}
    return Policy(name=f"{given.name}-probe", moderation=ModerationPolicy(rules=rules))


async def fit(model: str, policy: Policy, examples: Sequence[Example]) -> Result:
    """`policy` is from `policy_for`."""
    table = policy.for_moderation()
    encoder = Encoder(model, statement_for(table))
    read = await vectors_of(encoder, [example.text for example in examples], only_short=True)
    vectors = {e: own[0] for e, own in zip(examples, read, strict=True) if own is not None}
    unusable = [e for e in examples if e not in vectors or e.label == CONTESTED]
    kept = without(examples, unusable, "are over one window, unreadable or labelled both ways")
    columns = Columns(kept)
    clean, violations = (columns.units[columns.labels == label] for label in (0, 1))
    if min(len(clean), len(violations)) < FEWEST_OF_EACH:
        raise ConfigError(
            f"a probe needs at least {FEWEST_OF_EACH} violations, and as many others. "
            f"There are {len(violations)} and {len(clean)}."
        )
    if min(len(set(clean)), len(set(violations))) < FEWEST_GROUPS:
        raise ConfigError(
            f"a probe is checked on groups that it has not seen, so it needs {FEWEST_GROUPS} with "
            f"violations, and as many with others. There are {len(set(violations))} and "
            f"{len(set(clean))}."
        )

    features = np.array([vectors[example] for example in kept])
    line = ridge.fit(features, columns.truth[:, None], columns.units, columns.weights)
    # Fitted to predictions for unseen rows, this makes the score a probability.
    weights = None if columns.weights is None else columns.weights / columns.weights.mean()
    curve = LogisticRegression(C=100).fit(line.unseen, columns.labels, weights)
    slope, shift = curve.coef_[0, 0], curve.intercept_[0]
    tensors = {  # The second label, `no`, stays at 0.
        "weight": np.pad(slope * line.weight, [(0, 0), (0, 1)]).astype(np.float32),
        "bias": np.pad(slope * line.bias + shift, (0, 1)).astype(np.float32),
    }
    manifest = Probe(
        source=encoder.source, rows=len(kept), policy=policy.name, questions=table.questions
    )
    auroc = roc_auc_score(columns.labels, line.unseen[:, 0], sample_weight=weights)
    return Result(Fitted(manifest, tensors), float(auroc))
