"""Rules: a question, and what follows from its confidence."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from jevfilter._util.model import Model, per_model
from jevfilter.core.answers import UNKNOWN, NotJudged
from jevfilter.core.questions import OTHER, Choice, Combine, Examples, Head, Question, Score, YesNo
from jevfilter.policy import detectors
from jevfilter.policy.detectors import Detector, one_or_many
from jevfilter.policy.guarantees import Calibration, Guarantee, digest, probability_of
from jevfilter.text.strings import fill, placeholders

THRESHOLDS = ("threshold", "review_threshold")

NOT_WORDING = {*THRESHOLDS, "action", "not_judged", "abstained", "calibration", "judge", "by_set"}
NOT_WORDING |= {"head", "redact", "guarantee", "severity"}
"""The keys of a rule that leave its question as it is."""
HEADS = ";head="
"""In the fingerprint of a head's evidence. Heads give probabilities, whichever judge runs them."""
TRUSTED = {"trusted": True}
"""The validation context for a policy that may name judges."""
_FINDS = "Does the text hold what the rule lists?"
_SECRET = re.compile(r"://[^/]*:.*@|(password|secret|token|key)=")


def _check_threshold(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("must be a number between 0 and 1, such as 0.5, without quotes")
    if not 0 <= value <= 1:
        fix = f". For {value:g}%, write {value / 100:g}" if 1 < value <= 100 else ""
        raise ValueError(f"must be between 0 and 1, not {value:g}{fix}")
    return value


Severity = Literal["low", "normal", "high", "urgent"]
Threshold = Annotated[float, BeforeValidator(_check_threshold)]


class Rule(Detector):
    """A question, and the confidence at which its rule fires."""

    question: str
    """In plain words."""

    statements: tuple[str, ...] = ()
    """A yes/no question restated as claims that speak for yes, for entailment models."""

    unless: tuple[str, ...] = ()
    """Claims that speak for no."""

    bias: float = Field(default=0, allow_inf_nan=False)
    """Added to the log-odds that come from those claims."""

    head: Head | None = None
    """The fitted head that answers in place of the wording, where the judge has heads."""

    options: tuple[str, ...] | None = None
    """Makes the question a choice."""

    levels: tuple[str, ...] | None = None
    """Makes the question a score, lowest level first."""

    when: tuple[str, ...] = ("yes",)
    """The rule's confidence is the probability of these answers."""

    combine: Combine = "any"
    """How the windows of a long text make one answer."""

    window_tokens: int | None = Field(default=None, ge=16)
    """Cut the text into windows no longer than this. By default the judge decides."""

    threshold: Threshold
    """The rule fires when its confidence is at least this."""

    calibration: Calibration | None = None
    """Makes the confidence a probability. The thresholds are then on that scale."""

    judge: str | None = None
    """The name of the judge that scores this rule. By default, the filter's or the moderator's."""

    @model_validator(mode="before")
    @classmethod
    def _expand_labels(cls, rule: Any) -> Any:
        """`labels` is short for a choice between a classifier's labels that count and the rest."""
        if not isinstance(rule, dict) or "labels" not in rule:
            return rule
        rule = {"question": "Which label fits the text?"} | rule
        labels = rule.pop("labels")
        labels = [labels] if isinstance(labels, str) else labels
        if not isinstance(labels, list | tuple) or not labels or rule.keys() & {"options", "when"}:
            raise ValueError('`labels` is a list such as ["toxic"], without `options` or `when`')
        return rule | {"options": [*labels, OTHER], "when": labels}

    @model_validator(mode="before")
    @classmethod
    def _complete_detector(cls, rule: Any) -> Any:
        """A rule that finds things needs no question, and its confidence is 0 or 1."""
        if isinstance(rule, dict) and rule.keys() & set(detectors.KEYS):
            return {"question": _FINDS, "threshold": 0.5} | rule
        return rule

    @field_validator("judge")
    @classmethod
    def _check_judge(cls, judge: str | None, info: ValidationInfo) -> str | None:
        if judge is not None and not (info.context or {}).get("trusted"):
            raise ValueError(
                "a judge loads a model or calls an address, so only a policy file may name one. "
                f"For data of your own, call Policy.model_validate(data, context={TRUSTED})"
            )
        if _SECRET.search(judge or ""):
            raise ValueError("policies are stored and shown, so put its secret in the environment")
        return judge

    _one_or_many = field_validator("when", "statements", "unless", mode="before")(one_or_many)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, (self.statements or self.unless, self.options, self.levels))) > 1:
            raise ValueError("give only one of `statements`, `options` and `levels`")
        if self.detects and (self.question != _FINDS or self.judge or self.when != ("yes",)):
            raise ValueError("a rule either asks a question or finds things. Make it two rules")
        if self.question == _FINDS and not self.detects:
            raise ValueError("its list is empty")
        if self.head and (self.options or self.levels):
            raise ValueError("`head` needs a yes/no question")
        if not self.when or not set(self.when) < set(self._labels):
            raise ValueError(f"`when` must name some, not all, of: {', '.join(self._labels)}")
        for template in self._templates:
            for name in placeholders(template):
                if name != self._placeholder:
                    known = f"Use {{{self._placeholder}}}, or " if self._placeholder else "Please "
                    raise ValueError(
                        f"{{{name}}} has no value here. {known}write {{{{ and }}}} for plain braces"
                    )
        try:
            self.to_question("example")
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return self

    @property
    def _labels(self) -> tuple[str, ...]:
        return self.options or self.levels or ("yes", "no")

    @property
    def _templates(self) -> list[str]:
        return [self.question, *self.statements, *self.unless]

    @property
    def _placeholder(self) -> str | None:
        return None

    @property
    def _watch(self) -> tuple[str, ...]:
        return self.when

    @property
    def needs_query(self) -> bool:
        """Whether the question means nothing without a query."""
        return False

    @property
    @per_model
    def wording(self) -> str:
        """A digest of all in the rule that shapes its raw confidence."""
        return digest(self.model_dump(mode="json", exclude=NOT_WORDING, exclude_defaults=True))

    def suits(self, fingerprint: str) -> bool:
        if self.calibration and self.calibration.fingerprint == HEADS:
            return HEADS in fingerprint or fingerprint == UNKNOWN
        return self.calibration is None or fingerprint in {self.calibration.fingerprint, UNKNOWN}

    def calibrated(
        self, calibration: Calibration, levels: Mapping[str, float], digits: int = 300
    ) -> Self:
        """The rule with a map, and with thresholds that are given as raw log-odds."""
        mapped = {key: round(calibration.at(level), digits) for key, level in levels.items()}
        pairs = {mapped[key]: round(probability_of(level), 12) for key, level in levels.items()}
        calibration = calibration.model_copy(update={"raw_thresholds": tuple(pairs.items())})
        return self.model_copy(update={**mapped, "calibration": calibration})

    def uncalibrated(self) -> Self:
        """The rule without its map. A threshold that was written with that goes back to raw."""
        raw = dict(self.calibration.raw_thresholds) if self.calibration else {}
        restored = {k: raw[v] for k in THRESHOLDS if (v := getattr(self, k, None)) in raw}
        return self.model_copy(update={**restored, "calibration": None})

    def to_question(self, value: str = "") -> Question:
        """Build the question, with `value` in place of `{query}` or `{claim}`."""
        return self._question(value, {})

    def _question(self, value: str, own: Mapping[str, str]) -> Question:
        values = {self._placeholder or "": value}
        shared: dict[str, Any] = {
            "text": fill(self.question, values),
            "combine": self.combine,
            "watch": self._watch,
            "window_tokens": self.window_tokens,
            **own,
        }
        if self.options is not None:
            return Choice(options=self.options, **shared)
        if self.levels is not None:
            return Score(levels=self.levels, **shared)
        return YesNo(
            statements=tuple(fill(claim, values) for claim in self.statements),
            unless=tuple(fill(claim, values) for claim in self.unless),
            bias=self.bias,
            **shared,
        )


class SetModel(Model):
    """Turns a passage's features within its set into a score. `pipeline/standing.py` has them."""

    version: Literal[1] = 1
    """Of the features."""
    threshold: Threshold = 0.5
    weights: Mapping[str, Mapping[str, float]] = Field(default_factory=dict)
    """By the fingerprint that they were fitted for. Any other gets only the links."""


class FilterRule(Rule):
    """A rule about a retrieved passage. Its wording may use `{query}`."""

    action: Literal["keep", "drop"]
    """`keep`: a passage stays only if the rule fires. `drop`: it goes if the rule fires."""

    not_judged: Literal["keep", "drop", "raise"] | None = None
    """What follows when there is no answer. By default, the rule's own action."""

    abstained: Literal["keep", "drop", "raise"] | None = None
    """What follows when the judge abstains. By default, as for `not_judged`."""

    reranker: bool = False
    """The question asks only for relevance to the query, so a reranker may answer it."""
    search: bool = False
    """The query is as somebody typed it: split it into searches, in whatever language."""
    by_set: SetModel | None = None
    """Decide on the retrieved set, in place of `threshold`."""

    @model_validator(mode="after")
    def _check_reranker(self) -> Self:
        if (self.search or self.by_set) and not (self.reranker and self.action == "keep"):
            raise ValueError('`search` and `by_set` need `reranker` and action = "keep"')
        if self.detects and self.action == "keep":
            raise ValueError('a rule that finds things is a screen. Give it action = "drop"')
        if self.reranker and (self.options or self.levels):
            raise ValueError("`reranker` needs a yes/no question")
        return self

    @property
    def _placeholder(self) -> str:
        return "query"

    def fallback(self, outcome: NotJudged) -> Literal["keep", "drop", "raise"]:
        own = self.abstained if outcome.cause == "abstained" else None
        return own or self.not_judged or self.action

    @property
    def needs_query(self) -> bool:
        return self.reranker or any(map(placeholders, self._templates))

    def to_question(self, value: str = "") -> Question:
        return self._question(value, {"search_query": value} if self.reranker else {})


class ModerationRule(Rule):
    """A rule about a text that somebody wrote."""

    action: Literal["review", "block"]
    """What follows when the rule fires."""

    review_threshold: Threshold | None = None
    """From here up to `threshold`, the text goes to review."""

    not_judged: Literal["allow", "review", "block", "raise"] = "review"
    """What follows when there is no answer."""

    abstained: Literal["allow", "review", "block", "raise"] | None = None
    """What follows when the judge abstains. By default, as for `not_judged`."""

    about: Literal["text", "sources"] = "text"
    """With `sources`, each sentence of the text is a `{claim}` to check against its sources."""

    examples: Examples | None = None
    """For a rule in plain words: texts that break it, as `yes`, and texts that do not, as `no`."""

    guarantee: Guarantee | None = None
    """What `jevfilter calibrate --rule` showed of this rule alone."""

    severity: Severity | None = None
    """How soon a reviewer sees what it flags. By default self-harm and violence are urgent."""

    @property
    def is_plain(self) -> bool:
        """Whether it is a yes/no question or a forum's rule, with no wording for a model."""
        is_special = self.statements or self.options or self.levels or self.head or self.detects
        return self.about == "text" and not is_special

    @model_validator(mode="after")
    def _check_moderation(self) -> Self:
        if self.examples and not self.is_plain:
            raise ValueError("`examples` go with a yes/no `question` alone")
        if self.review_threshold is not None and self.review_threshold > self.threshold:
            raise ValueError(
                f"`review_threshold` ({self.review_threshold:g}) is above `threshold` "
                f"({self.threshold:g}). Lower it"
            )
        if self.about == "sources" and not all(map(placeholders, self._templates)):
            raise ValueError("a rule about sources needs {claim} in its wording")
        return self

    def fallback(self, outcome: NotJudged) -> Literal["allow", "review", "block", "raise"]:
        return (self.abstained if outcome.cause == "abstained" else None) or self.not_judged

    @property
    def _placeholder(self) -> str | None:
        return "claim" if self.about == "sources" else None

    @property
    def _watch(self) -> tuple[str, ...]:
        if self.about == "sources":  # One window that supports a claim is enough to clear it.
            return tuple(label for label in self._labels if label not in self.when)
        return self.when
