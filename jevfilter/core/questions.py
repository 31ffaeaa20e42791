"""The three kinds of question, and the request that carries them to a judge."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from jevfilter._util.model import Model, is_empty, is_none
from jevfilter.core.image import Image

Combine = Literal["any", "max", "mean"]
SearchRole = Literal["search", "multilingual", "similarity"]
ModerationRole = Literal["heads", "rules", "support", "multilingual_support"]
Head = Literal[
    "hate", "harassment", "violence", "self-harm", "sexual", "illicit", "spam", "injection"
]
Lane = Literal["interactive", "bulk"]

MAX_EXAMPLES = 200


class Examples(Model):
    """Texts on each side of a yes/no question."""

    yes: tuple[Annotated[str, Field(min_length=1, max_length=2000)], ...] = Field(
        min_length=1, max_length=MAX_EXAMPLES, repr=False
    )
    no: tuple[Annotated[str, Field(min_length=1, max_length=2000)], ...] = Field(
        min_length=1, max_length=MAX_EXAMPLES, repr=False
    )


class _Question(Model):
    text: str = Field(repr=False)
    """The question, in plain words."""

    combine: Combine = "mean"
    """How the windows of a long text make one answer.

    `mean` averages them by length. `max` takes the window where the `watch` labels are
    likeliest. `any` takes that window too, and divides its odds by the square root of the number
    of windows, so that length alone raises no false alarm.
    """

    watch: tuple[str, ...] = ()
    """The labels that `any` and `max` look for."""

    window_tokens: int | None = Field(default=None, ge=16)
    """Cut the text into windows no longer than this. By default the judge decides."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The possible answers, in order."""
        raise NotImplementedError

    def model_post_init(self, _: object, /) -> None:
        """Checked here, since a validator would run again for each request that holds it."""
        labels = self.labels
        if not self.text.strip():
            raise ValueError("the question is empty")
        if len(labels) < 2 or not all(label.strip() for label in labels):
            raise ValueError("give at least two labels, none of them empty")
        if len({label.strip().casefold() for label in labels}) < len(labels):
            raise ValueError("a label appears twice")
        if not set(self.watch) < set(labels) or (self.combine != "mean" and not self.watch):
            raise ValueError("`watch` must name some of the labels, but not all")


class YesNo(_Question):
    """A question answered by `yes` or `no`."""

    type: Literal["yes_no"] = "yes_no"
    combine: Combine = "any"
    watch: tuple[str, ...] = ("yes",)

    statements: tuple[str, ...] = Field(default=(), repr=False)
    """The question restated as claims that speak for `yes`. Entailment models read these."""

    unless: tuple[str, ...] = Field(default=(), repr=False)
    """Claims that speak for `no`, weighed against `statements`."""

    bias: float = Field(default=0, allow_inf_nan=False)
    """Added to the log-odds that come from those claims, to put even odds where they belong."""

    search_query: str | None = Field(default=None, repr=False)
    """Set when the question asks only for relevance to this query. Rerankers read this."""
    role: SearchRole | ModerationRole | None = Field(default=None, exclude_if=is_none)
    """Asks for one of the `roles` that the judge lists in its description."""
    head: Head | None = Field(default=None, exclude_if=is_none)
    """For the role `heads`, the one that answers in place of the question's words."""
    examples: Examples | None = Field(default=None, exclude_if=is_none)
    """For the role `rules`."""

    @property
    def labels(self) -> tuple[str, ...]:
        return ("yes", "no")

    def model_post_init(self, context: object, /) -> None:
        super().model_post_init(context)
        if self.unless and not self.statements:
            raise ValueError("`unless` needs `statements` to weigh against")
        if (self.role == "heads") != (self.head is not None):
            raise ValueError("`head` goes with the role `heads`")


class Choice(_Question):
    """A question answered by one of several options."""

    type: Literal["choice"] = "choice"
    options: tuple[str, ...]

    descriptions: Mapping[str, str] = Field(default_factory=dict)
    """What an option means, where its name does not say enough."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self.options

    def model_post_init(self, context: object, /) -> None:
        super().model_post_init(context)
        if not self.descriptions.keys() <= set(self.options):
            raise ValueError("a description belongs to none of the options")


class Score(_Question):
    """A question answered on ordered levels, lowest first."""

    type: Literal["score"] = "score"
    levels: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return self.levels


Question = Annotated[YesNo | Choice | Score, Field(discriminator="type")]


class Request(Model):
    """A text, and the questions to answer about it."""

    text: str = Field(repr=False)
    """The state. All of it is read, and spans point into it."""

    questions: Mapping[str, Question] = Field(min_length=1)
    """Questions by a name of your choice. Names never reach the model."""

    context: str = Field(default="", repr=False)
    """Shown before every window of the text: a title, say."""

    tenant: str = "default"
    """Whose request this is, for judges that several parties share."""

    lane: Lane = "interactive"
    """Whether somebody is waiting, for judges that several parties share."""

    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Seconds to wait for the answers. By default the judge decides."""

    images: tuple[Image, ...] = Field(default=(), exclude_if=is_empty)
    """Shown with every window of the text. A judge that cannot see says not judged."""


OTHER = "none of these"
"""The option that stands for all of a classifier's labels that a choice does not name."""
