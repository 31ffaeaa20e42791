"""Policies: which questions to ask, and which confidence leads to which action."""

from __future__ import annotations

import functools
import hashlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import Field, ValidationInfo, field_validator, model_validator

from jevfilter._util.model import Model, per_model
from jevfilter.core.answers import UNKNOWN
from jevfilter.core.errors import ConfigError, PolicyError
from jevfilter.core.questions import Question
from jevfilter.policy.guarantees import Guarantee, digest
from jevfilter.policy.rules import FilterRule, ModerationRule, Rule, SetModel

logger = logging.getLogger("jevfilter")

FORMAT_VERSION = 1

_NOT_SETTINGS: dict[str, Any] = dict.fromkeys(
    ("guarantee", "order", "shadow", "compress", "sufficiency", "burst"), True
) | {
    "rules": {
        "__all__": dict.fromkeys(
            ("not_judged", "abstained", "judge", "head", "guarantee", "severity"), True
        )
        | {"calibration": {"spread"}}
    }
}

R = TypeVar("R", bound=Rule)


@functools.lru_cache(256)
def _warn_once(message: str) -> None:
    logger.warning(message)


def joined(parts: Sequence[str]) -> str:
    """One fingerprint for a table, from that of each rule's evidence in turn."""
    return parts[0] if len(set(parts)) == 1 else "|".join(parts)


def is_multilingual(fingerprint: str, unlike: str = "") -> bool:
    """Whether the multilingual reranker gave this evidence, and did not give that."""
    return "multilingual-" in fingerprint and "multilingual-" not in unlike


class BaseTable(Model, Generic[R]):
    guarantee: Guarantee | None = None
    rules: Mapping[str, R]

    @field_validator("rules")
    @classmethod
    def _check_wordings(cls, rules: Mapping[str, R], info: ValidationInfo) -> Mapping[str, R]:
        checked = dict(rules)
        for name, rule in rules.items():
            if rule.calibration and rule.calibration.wording != rule.wording:
                problem = f"the rule {name!r} was reworded after it was calibrated"
                if info.data.get("guarantee"):
                    raise ValueError(f"{problem}. Remove the guarantee, and calibrate again")
                _warn_once(f"Confidences are raw, since {problem}.")
                checked[name] = rule.uncalibrated()
        return checked

    @model_validator(mode="after")
    def _check_guarantee(self) -> Self:
        if self.guarantee and self.guarantee.settings != self.settings:
            _warn_once("The policy has changed since it was calibrated, so its guarantee is void.")
        return self

    @property
    @per_model
    def settings(self) -> str:
        """A digest of all that decides the actions on judged texts."""
        table = self.model_dump(mode="json", exclude=_NOT_SETTINGS, exclude_defaults=True)
        return digest([list(self.rules), table])

    @property
    def has_limits(self) -> bool:
        """Whether one text's action can depend on others."""
        return False

    def by_rule(self, fingerprint: str) -> dict[str, str]:
        """The inverse of `joined`. A rule that was added since then has none."""
        parts = fingerprint.split("|")
        if len(parts) == 1:
            return dict.fromkeys(self.rules, fingerprint)
        return dict(zip(self.rules, parts, strict=False))

    @property
    def promised(self) -> dict[str, str]:
        """For each rule that a guarantee covers, the fingerprint that it needs."""
        return self.by_rule(self.guarantee.fingerprint) if self.guarantee else {}

    @property
    @per_model
    def redacting(self) -> frozenset[str]:
        return frozenset(name for name, rule in self.rules.items() if rule.redact)

    def rules_for(self, fingerprint: str | None) -> Mapping[str, R]:
        """The rules as they apply to some evidence. `None` stands for no answer at all."""
        return self.rules if fingerprint is None else self._fitted(fingerprint)

    @property
    @per_model
    def _fitted(self) -> Callable[[str], Mapping[str, R]]:
        # A copy, or the cache would keep this table alive.
        return functools.lru_cache(16)(self.model_copy()._fit)

    def _fit(self, fingerprint: str) -> Mapping[str, R]:
        found, promised = self.by_rule(fingerprint), self.promised
        for name in promised.keys() & found.keys():
            if found[name] not in {promised[name], UNKNOWN} and not is_multilingual(
                found[name], promised[name]
            ):
                raise ConfigError(
                    f"the policy's guarantee is for the judge {promised[name]}, and this is "
                    f"{found[name]}. Use that one, or run `jevfilter calibrate` with this one."
                )
        rules = self.without_guarantee(fingerprint).rules
        is_raw = any(rules[n].calibration != rule.calibration for n, rule in self.rules.items())
        if is_raw and not any(map(is_multilingual, found.values())):
            _warn_once(
                f"The policy was calibrated for another judge than {fingerprint}, so confidences "
                "are raw. `jevfilter calibrate` fits it to this one."
            )
        return rules

    def without_guarantee(self, fingerprint: str = "") -> Self:
        """The table with no promise, and only the calibrations that suit that evidence."""
        found = self.by_rule(fingerprint)
        rules = {
            name: rule if rule.suits(found.get(name, UNKNOWN)) else rule.uncalibrated()
            for name, rule in self.rules.items()
        }
        return self.model_copy(update={"guarantee": None, "rules": rules})


class FilterPolicy(BaseTable[FilterRule]):
    """The `[filter]` table."""

    top_k: int | None = Field(default=None, ge=0, strict=True)
    """Keep at most this many passages."""

    min_keep: int = Field(default=0, ge=0, strict=True)
    """Keep the best this many, even below the threshold."""

    token_budget: int | None = Field(default=None, ge=0, strict=True)
    """Keep at most this many tokens."""

    order: Literal["original", "ranked"] = "original"
    """The retriever's order, or the most relevant first."""

    shadow: bool = Field(default=False, strict=True)
    """Mark the passages, but prune none."""
    dedupe: bool = Field(default=False, strict=True)
    """Drop near-duplicates of a better passage."""
    compress: bool = Field(default=False, strict=True)
    """Cut each kept passage to the sentences that help."""
    sufficiency: bool = Field(default=False, strict=True)
    """Also say how likely the kept passages are to answer the query."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any(rule.action == "keep" for rule in self.rules.values()):
            raise ValueError('no rule has action = "keep". Add "relevance" to `include`')
        return self

    @property
    def has_limits(self) -> bool:
        is_capped = self.top_k is not None or self.token_budget is not None
        return is_capped or self.min_keep > 0 or self.dedupe or self.by_set is not None

    @property
    def by_set(self) -> SetModel | None:
        return self.rules[self.ranking_rule].by_set

    def by_passage(self) -> Self:
        """The table with its ranking rule's `threshold` in force."""
        rule = self.rules[self.ranking_rule].model_copy(update={"by_set": None})
        return self.model_copy(update={"rules": {**self.rules, self.ranking_rule: rule}})

    @property
    @per_model
    def ranking_only(self) -> FilterPolicy:
        """For scoring relevance and no more."""
        name, guarantee = self.ranking_rule, self.guarantee
        if guarantee:
            own = self.by_rule(guarantee.fingerprint)[name]
            guarantee = guarantee.model_copy(update={"fingerprint": own})
        return self.model_copy(update={"rules": {name: self.rules[name]}, "guarantee": guarantee})

    @property
    def ranking_rule(self) -> str:
        """The rule whose confidence is a passage's relevance: the first that keeps."""
        return next(name for name, rule in self.rules.items() if rule.action == "keep")


class Burst(Model):
    """So many near-identical posts within so many seconds."""

    posts: int = Field(ge=2, le=10_000, strict=True)
    seconds: float = Field(default=600, gt=0, le=86400)


class ModerationPolicy(BaseTable[ModerationRule]):
    """The `[moderation]` table."""

    rules: Mapping[str, ModerationRule] = Field(min_length=1)

    burst: Burst | None = None
    """From then on, the moderation service sends them to review, even if each would pass."""

    @property
    @per_model
    def needs_sources(self) -> bool:
        return any(rule.about == "sources" for rule in self.rules.values())

    @property
    @per_model
    def questions(self) -> Mapping[str, Question]:
        """Those that are about the text itself."""
        asked = {n: r for n, r in self.rules.items() if r.about == "text" and not r.detects}
        return {name: rule.to_question() for name, rule in asked.items()}

    @property
    def promised(self) -> dict[str, str]:
        own = {n: rule.guarantee.fingerprint for n, rule in self.rules.items() if rule.guarantee}
        return super().promised | own

    @property
    @per_model
    def alone(self) -> Mapping[str, ModerationPolicy]:
        """For each rule, a table of only that rule, under the rule's own guarantee."""
        return {
            name: ModerationPolicy(
                rules={name: rule.model_copy(update={"guarantee": None})}, guarantee=rule.guarantee
            )
            for name, rule in self.rules.items()
        }

    def without_guarantee(self, fingerprint: str = "") -> Self:
        table = super().without_guarantee(fingerprint)
        rules = {n: rule.model_copy(update={"guarantee": None}) for n, rule in table.rules.items()}
        return table.model_copy(update={"rules": rules})


class Policy(Model):
    """One policy file: rules for filtering passages, for moderating texts, or for both."""

    version: Literal[1] = 1
    """The version of the format."""

    name: str = "custom"
    filter: FilterPolicy | None = None
    moderation: ModerationPolicy | None = None

    @classmethod
    def load(cls, source: PolicySources) -> Policy:
        """Load a built-in policy by its name, or a TOML file by its path. A list is combined."""
        if isinstance(source, Policy):
            return source
        from jevfilter.policy.combining import combined  # Those modules build on this one.
        from jevfilter.policy.files import load

        if isinstance(source, str | os.PathLike):
            return load(source)
        return combined([Policy.load(one) for one in source])

    @property
    @per_model
    def label(self) -> str:
        """The name and a digest of the content, as verdicts record them."""
        content = self.model_dump_json(exclude_defaults=True)
        return f"{self.name}@{hashlib.sha256(content.encode()).hexdigest()[:12]}"

    def for_filter(self) -> FilterPolicy:
        """Return the `[filter]` table, or say that there is none."""
        if self.filter is None:
            raise PolicyError(
                f"the policy {self.name!r} has no [filter] table, so it cannot filter passages. "
                'Add one with include = ["relevance"], or use the policy "relevance".'
            )
        return self.filter

    def for_moderation(self) -> ModerationPolicy:
        """Return the `[moderation]` table, or say that there is none."""
        if self.moderation is None:
            raise PolicyError(
                f"the policy {self.name!r} has no [moderation] table, so it cannot moderate. "
                'Add one with include = ["safety"], or use the policy "safety".'
            )
        return self.moderation


Table = FilterPolicy | ModerationPolicy
PolicySource = Policy | str | os.PathLike[str]
PolicySources = PolicySource | Sequence[PolicySource]
