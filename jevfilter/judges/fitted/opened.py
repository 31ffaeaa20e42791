"""A fitted file with its encoder loaded, and what can be asked of each kind."""

from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from jevfilter.core.answers import Outcome, answer_from
from jevfilter.core.errors import ConfigError
from jevfilter.core.questions import Question, Request
from jevfilter.judges.fitted import files, readouts
from jevfilter.judges.fitted.features import Encoder, Features, unit
from jevfilter.judges.fitted.manifests import Familiarity, Head, Manifest, Student
from jevfilter.text.house_rules import as_question
from jevfilter.text.windows import combine

C = TypeVar("C", bound=Manifest)
H = TypeVar("H", bound=Head)


class Opened(Generic[C]):
    def __init__(self, path: Path, kind: type[C]) -> None:
        fitted, self.digest = files.load(path, kind)
        self.path, self.manifest = path, fitted.manifest
        self.tensors = {name: t.astype(np.float32) for name, t in fitted.tensors.items()}
        self.encoder = Encoder.of(self.manifest.source)


class OpenedHead(Opened[H]):
    def names_for(self, request: Request) -> dict[str, str]:
        """Match a request's questions with the file's, by all that they say."""
        return {name: self._name_of(name, question) for name, question in request.questions.items()}

    def logits(self, features: Features) -> dict[str, readouts.Array]:
        """For each question, a row for each window."""
        outputs = features.vectors @ self.tensors["weight"] + self.tensors["bias"]
        return {name: outputs[:, own] for name, own in readouts.columns(self.manifest.questions)}

    def outcomes(self, request: Request, features: Features) -> Mapping[str, Outcome]:
        logits, outcomes = self.logits(features), {}
        for name, own in self.names_for(request).items():
            question = request.questions[name]
            windows = [answer_from(question, row) for row in logits[own].tolist()]
            outcomes[name] = combine(question, features.spans, windows)
        return outcomes

    def _name_of(self, name: str, question: Question) -> str:
        for own, known in self.manifest.questions.items():
            # A file from before forum rules were reworded holds them as they were written.
            if question in (known, known.model_copy(update={"text": as_question(known.text)})):
                return own
        raise ConfigError(
            f"{self.path} was not trained for the question {name!r} as it is worded here. It knows "
            f"those of the policy {self.manifest.policy}: {', '.join(self.manifest.questions)}. "
            f"Use that policy, or run `jevfilter {self.manifest.command}` with this one."
        )


def is_sure(student: OpenedHead[Student], features: Features) -> bool:
    manifest = student.manifest
    if manifest.max_doubt is None:
        return False
    logits = student.logits(features)
    odds = {
        name: readouts.odds_of(logits[name], manifest.questions[name], boundary.when)
        for name, boundary in manifest.boundaries.items()
    }
    return bool(readouts.doubts(odds, manifest.boundaries)[0] <= manifest.max_doubt)


async def distance(known: Opened[Familiarity], text: str) -> float:
    vector = unit((await known.encoder.read(text)).vectors.mean(axis=0))
    return float(readouts.distances((known.tensors["texts"] @ vector)[None])[0])
