"""The fields that the frameworks' pydantic components share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.pipeline.filter import RelevanceFilter
from jevfilter.pipeline.passages import FilterResult, Passage
from jevfilter.policy import Policy, PolicySources
from jevfilter.policy.rules import Threshold


def _policy(source: Any) -> Policy:
    return Policy.model_validate(source) if isinstance(source, Mapping) else Policy.load(source)


# Both are resolved as the component is made. A mistake then shows at once, and what gets printed
# or serialised is a judge's safe name, never a string that may hold a password.
if TYPE_CHECKING:
    JudgeField = Judge | str | None
    PolicyField = PolicySources
else:
    JudgeField = Annotated[
        Any, PlainValidator(resolve_judge), PlainSerializer(lambda j: resolve_judge(j).name)
    ]
    PolicyField = Annotated[
        Any, PlainValidator(_policy), PlainSerializer(lambda p: _policy(p).model_dump(mode="json"))
    ]

STRICT = ConfigDict(extra="forbid", hide_input_in_errors=True, arbitrary_types_allowed=True)


class FilterSettings(BaseModel):
    """The arguments of `RelevanceFilter` as fields, and two that only components need."""

    model_config = STRICT

    judge: JudgeField = Field(default=None, validate_default=True)
    policy: PolicyField = Field(default="relevance", validate_default=True)
    threshold: Threshold | None = None
    top_k: int | None = None
    min_keep: int | None = None
    token_budget: int | None = None
    order: Literal["original", "ranked"] | None = None
    shadow: bool | None = None
    screen_injection: bool = False
    metadata_keys: list[str] = Field(default_factory=list)
    count_tokens: Callable[[str], int] | None = Field(default=None, exclude=True, repr=False)
    timeout: float | None = None

    compress: bool | None = None
    sufficiency: bool | None = None
    dedupe: bool | None = None
    pin_key: str | None = None
    """A document is pinned when its metadata has `True` under this key."""

    on_result: Callable[[FilterResult], object] | None = Field(
        default=None, exclude=True, repr=False
    )
    """Called with the record of each query: what was kept, what was dropped, and why."""

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        self._relevance_filter()
        return self

    def with_settings(self, **settings: Any) -> Self:
        """A copy with other values for the arguments that override the policy, as for one call."""
        self._relevance_filter().with_settings(**settings)
        return self.model_copy(update=settings)

    def _relevance_filter(self, top_k: int | None = None) -> RelevanceFilter:
        own = {"pin_key", "on_result"}
        arguments = {n: getattr(self, n) for n in FilterSettings.model_fields if n not in own}
        if top_k is not None:
            arguments["top_k"] = top_k
        return RelevanceFilter(**arguments)

    def _passage(self, text: str, metadata: Mapping[str, Any]) -> Passage:
        pinned = self.pin_key is not None and metadata.get(self.pin_key) is True
        return Passage(text=text, metadata={str(k): v for k, v in metadata.items()}, pinned=pinned)

    def _summary(self, result: FilterResult, index: int) -> dict[str, Any]:
        """What goes into a document's metadata. Its text is in the document already."""
        summary = result.verdicts[index].summary()
        if not result.shadow:
            summary.pop("compressed", None)
            summary.pop("redacted", None)
        return (
            summary if result.sufficiency is None else summary | {"sufficiency": result.sufficiency}
        )

    def _record(self, result: FilterResult) -> None:
        if self.on_result:
            self.on_result(result)
