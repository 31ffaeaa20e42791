"""The public judges that run from a fitted file. Each reads its file once, on first use."""

from __future__ import annotations

import asyncio
import os
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from jevfilter._util import cores
from jevfilter.core.answers import JudgeInfo, NotJudged, Outcome, Response
from jevfilter.core.errors import ConfigError, require_extra
from jevfilter.core.questions import Request
from jevfilter.judges.base import Judge
from jevfilter.judges.canvas.agreement import as_stored
from jevfilter.judges.fitted import manifests
from jevfilter.judges.local.graphs import GRAPH_VERSION
from jevfilter.judges.local.judge import EXTRA
from jevfilter.judges.resolve import resolve_judge
from jevfilter.judges.roles import fingerprint_for

if TYPE_CHECKING:
    from jevfilter.judges.fitted.opened import Opened, OpenedHead

F = TypeVar("F")
H = TypeVar("H", bound=manifests.Head)


class _FromFile(Judge, Generic[F]):
    _kind: ClassVar[str]

    def __init__(self, path: str | os.PathLike[str]) -> None:
        require_extra(f"The {self._kind} judge", "local", *EXTRA)
        self._path = Path(path).expanduser()
        self._opened: F | None = None
        if not self._path.is_file():
            raise ConfigError(f"there is no file {self._path}. Write {self._kind}:PATH.")

    @classmethod
    def _from_name(cls, name: str) -> Self:
        return cls(name.partition(":")[2])

    @property
    def name(self) -> str:
        return f"{self._kind}:{self._path}"

    @abstractmethod
    def _open(self) -> F: ...

    async def _file(self) -> F:
        if self._opened is None:
            self._opened = await asyncio.to_thread(self._open)
        return self._opened

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}


class _HeadJudge(_FromFile["OpenedHead[H]"], Generic[H]):
    _manifest: type[H]

    def _open(self) -> OpenedHead[H]:
        from jevfilter.judges.fitted.opened import OpenedHead

        return OpenedHead(self._path, self._manifest)

    async def adescribe(self) -> JudgeInfo:
        file = await self._file()
        fingerprint = f"{self._kind}-{file.digest[:16]}-{GRAPH_VERSION}"
        # It is asked as its teacher was.
        roles = (getattr(question, "role", None) for question in file.manifest.questions.values())
        return JudgeInfo(
            fingerprint=fingerprint,
            roles=dict.fromkeys(filter(None, roles), fingerprint),
            capacity=2 * cores.usual(),
            details={"model": file.manifest.source.model, "policy": file.manifest.policy},
        )

    async def prepare(self, request: Request) -> None:
        (await self._file()).names_for(request)

    async def answer(self, request: Request) -> Mapping[str, Outcome] | Response:
        file = await self._file()
        return file.outcomes(request, await file.encoder.read(request.text, request.context))


class ProbeJudge(_HeadJudge[manifests.Probe]):
    """A linear probe on a frozen model's features, from `jevfilter probe`."""

    _kind, _manifest = "probe", manifests.Probe


class StudentJudge(_HeadJudge[manifests.Student]):
    """A student from `jevfilter distill`, answering alone. Any other question is an error."""

    _kind, _manifest = "student", manifests.Student


class _Around(_FromFile[F]):
    """A judge around another is named `KIND:PATH?OPTION=JUDGE`, where JUDGE is all the rest."""

    _option: ClassVar[str]

    def __init__(self, path: str | os.PathLike[str], judge: Judge | str = "local") -> None:
        super().__init__(path)
        self._inner = resolve_judge(judge)

    @classmethod
    def _from_name(cls, name: str) -> Self:
        path, _, rest = name.partition(":")[2].partition("?")
        if rest and not rest.startswith(f"{cls._option}="):
            raise ConfigError(f"this judge's only option is {cls._option}=JUDGE.")
        return cls(path, rest.partition("=")[2] or "local")

    @property
    def name(self) -> str:
        return f"{super().name}?{self._option}={self._inner.name}"

    def default_timeout(self, request: Request) -> float:
        return 2 * self._inner.default_timeout(request)


class CascadeJudge(_Around["OpenedHead[manifests.Student]"], _HeadJudge[manifests.Student]):
    """Lets a student settle what it is sure of, and sends the rest to its teacher.

    Args:
        path: The student, from `jevfilter distill`.
        teacher: The judge that it was trained on, or its name. Any other is an error.
    """

    _kind, _manifest, _option = "cascade", manifests.Student, "teacher"

    def __init__(self, path: str | os.PathLike[str], teacher: Judge | str = "local") -> None:
        super().__init__(path, teacher)

    async def adescribe(self) -> JudgeInfo:
        own, theirs = await super().adescribe(), await self._inner.adescribe()
        if not theirs.problem:
            await self._check_teacher(theirs.fingerprint)
        details = {**own.details, "promise": (await self._file()).manifest.promise}
        joined = {"fingerprint": own.fingerprint, "capacity": own.capacity + theirs.capacity}
        return theirs.model_copy(update=joined | {"details": details, "roles": own.roles})

    async def prepare(self, request: Request) -> None:
        await super().prepare(request)
        await self._inner.prepare(request)

    async def answer(self, request: Request) -> Mapping[str, Outcome]:
        from jevfilter.judges.fitted.opened import is_sure

        student = await self._file()
        # It was trained and certified on texts of one window, with no context.
        features = None if request.context else await student.encoder.read_short(request.text)
        if features and is_sure(student, features):
            return student.outcomes(request, features)
        known = student.manifest.questions
        questions = {name: known[own] for name, own in student.names_for(request).items()}
        response = await self._inner.aask(request.model_copy(update={"questions": questions}))
        if any(outcome.judged for outcome in response.answers.values()):
            await self._check_teacher(response.fingerprint)
        return response.answers

    async def _check_teacher(self, fingerprint: str) -> None:
        manifest = (await self._file()).manifest
        info, wanted = await self._inner.adescribe(), manifest.teacher_fingerprint
        used = {fingerprint_for(q, fingerprint, info) for q in manifest.questions.values()}
        if wanted not in {fingerprint, as_stored(fingerprint, info, wanted)} and used != {wanted}:
            raise ConfigError(
                f"{self._path} was trained on {manifest.teacher} ({wanted}), and "
                f"this teacher is {self._inner.name} ({fingerprint}). Name that one with "
                "?teacher=, or run `jevfilter distill` with this one."
            )


class FamiliarJudge(_Around["Opened[manifests.Familiarity]"]):
    """Abstains on a text that is unlike those in a file, and passes any other to a judge.

    That judge's numbers and fingerprint are unchanged, so its calibrations still apply.

    Args:
        path: The known texts, from `jevfilter familiar`.
        judge: A judge or its name.
    """

    _kind, _option = "familiar", "judge"

    def _open(self) -> Opened[manifests.Familiarity]:
        from jevfilter.judges.fitted.opened import Opened

        return Opened(self._path, manifests.Familiarity)

    async def adescribe(self) -> JudgeInfo:
        info, known = await self._inner.adescribe(), await self._file()
        return info.model_copy(update={"details": {**info.details, "abstains": known.digest[:16]}})

    async def prepare(self, request: Request) -> None:
        await self._inner.prepare(request)

    async def answer(self, request: Request) -> Mapping[str, Outcome] | Response:
        from jevfilter.judges.fitted.opened import distance

        known = await self._file()
        if (found := await distance(known, request.text)) <= known.manifest.limit:
            return await self._inner.aask(request)
        message = f"it is unlike the known texts: {found:.3f} away, over {known.manifest.limit:.3f}"
        return dict.fromkeys(request.questions, NotJudged(cause="abstained", message=message))
