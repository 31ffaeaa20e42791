"""What a fitted file says of itself. Its numbers are tensors beside this."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from jevfilter._util.model import Model, Probability
from jevfilter.core.questions import Question
from jevfilter.judges.local.models import SEARCH_MODELS

FORMAT_VERSION = 1

EMBEDDER = SEARCH_MODELS["similarity"]

_Finite = Annotated[float, Field(allow_inf_nan=False)]


class Source(Model):
    """Where features come from."""

    model: str

    identity: str
    """The commit or the hash of its weights."""

    statement: str = ""
    """What an entailment model reads after the text."""


class Manifest(Model):
    version: Literal[1] = 1
    source: Source
    rows: int = Field(ge=1)

    command: ClassVar[str]
    """The one that writes such a file."""


class Familiarity(Manifest):
    """Its tensor is `texts`, an embedding in each row."""

    command = "familiar"
    kind: Literal["familiar"] = "familiar"

    limit: _Finite
    """The distance beyond which a text is unlike those."""


class Head(Manifest):
    """Its tensors are `weight` and `bias`, with a column for each label of each question."""

    policy: str
    questions: Mapping[str, Question] = Field(min_length=1)


class Probe(Head):
    command = "probe"
    kind: Literal["probe"] = "probe"


class Boundary(Model):
    """Where one rule changes the action, in the teacher's raw log-odds."""

    when: tuple[str, ...]
    review: _Finite
    block: _Finite | None

    error: float = Field(gt=0, allow_inf_nan=False)
    """The student's usual miss, on the same scale."""


class Student(Head):
    command = "distill"
    kind: Literal["student"] = "student"
    teacher: str
    teacher_fingerprint: str
    boundaries: Mapping[str, Boundary]

    max_doubt: Probability | None
    """In a cascade it settles a text up to this. `None` if nothing could be certified."""

    max_disagreement: Probability
    confidence: Probability

    @property
    def promise(self) -> str:
        return (
            f"With {100 * self.confidence:.6g}% confidence, the cascade's action differs from the "
            f"teacher's on at most {100 * self.max_disagreement:.6g}% of texts."
        )
