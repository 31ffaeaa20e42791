"""Runs the parts of a proof in turn. One that fails costs only its own figures."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from jevfilter.calibration.metrics import Figure
from jevfilter.calibration.proof import agreement, quality, throughput, workload
from jevfilter.calibration.proof.checks import Bound, Check, Status, skipped
from jevfilter.calibration.scoring import RUN_AGAIN
from jevfilter.core.answers import JudgeInfo
from jevfilter.core.errors import ConfigError, NotJudgedError
from jevfilter.core.questions import Request
from jevfilter.judges import doctor
from jevfilter.judges.base import Judge

logger = logging.getLogger("jevfilter")

_KNOWN_ANSWERS = "Known answers"
_NO_FILES = skipped("Quality", "there are no labelled rows", "Add --labelled POLICY=FILE.")
_NO_REFERENCE = skipped(
    agreement.SUBJECT, "there is no reference", "Add --reference, such as torch:MODEL for vLLM."
)


@dataclass(frozen=True)
class Plan:
    judge: Judge
    reference: Judge | None
    behind: Judge | None
    splits: Sequence[quality.Split]
    bounds: Sequence[Bound]
    tolerance: float
    requests: int
    timeout: float | None


@dataclass
class Proof:
    plan: Plan
    show: Callable[[Check], None]
    """Gets each check as soon as it is made."""

    judges: dict[str, tuple[str, JudgeInfo]] = field(default_factory=dict)
    """By their part in the proof, with their names."""

    checks: list[Check] = field(default_factory=list)
    qualities: list[quality.Quality] = field(default_factory=list)
    ratio: Figure | None = None

    async def run(self) -> None:
        """Only a wrong set-up is raised, and only before the long work."""
        if problem := (await self._meet()).problem:
            self._add(
                Check(
                    "not measured", "Everything", problem.message, doctor.failure("", problem).fix
                )
            )
            return
        is_general = await self._examine()
        asked = workload.mixed(await self._measure_quality(), self.plan.requests)
        await self._compare(asked, is_general)
        await self._time(asked)
        figures = self._figures()
        for bound in self.plan.bounds:
            self._add(bound.check(figures.get(bound.name)))
        start, end = self.judges["Judge"][1], await self.plan.judge.adescribe()
        if not end.problem and end.fingerprint != start.fingerprint:
            found = f"it changed from {start.fingerprint} to {end.fingerprint} during the run"
            self._add(Check("failed", "Fingerprint", found, "Run again."))

    async def _meet(self) -> JudgeInfo:
        plan = self.plan
        info = await plan.judge.adescribe()
        self.judges["Judge"] = plan.judge.name, info
        for part, other in (("Reference", plan.reference), ("Behind", plan.behind)):
            if other and not info.problem:
                self.judges[part] = other.name, (found := await other.adescribe())
                if found.problem:
                    raise NotJudgedError(found.problem)
        if "Behind" in self.judges and self.judges["Behind"][1].fingerprint != info.fingerprint:
            raise ConfigError(
                f"--behind has the fingerprint {self.judges['Behind'][1].fingerprint}, and the "
                f"judge {info.fingerprint}. Give it the workers' own --judge, with its options."
            )
        return info

    async def _examine(self) -> bool:
        """Say whether the judge takes any question, unlike a student or a classifier."""
        try:
            async for found in doctor.examine(self.plan.judge, self.plan.timeout):
                if found.subject == doctor.ANSWERS and found.cause in {"bad_input", "abstained"}:
                    self._add(skipped(_KNOWN_ANSWERS, found.found))
                    return False
                status: Status = "passed" if found.status == "ok" else found.status
                self._add(Check(status, found.subject, found.found, found.fix))
                if found.subject == doctor.ANSWERS and found.status == "failed":
                    return False
        except ConfigError as error:
            if not self.plan.splits:
                raise
            self._add(skipped(_KNOWN_ANSWERS, str(error)))
            return False
        return True

    async def _measure_quality(self) -> list[list[Request]]:
        """Give what was asked for each file."""
        if not self.plan.splits:
            self._add(_NO_FILES)
        asked = []
        for split in self.plan.splits:
            logger.info("Judging %s for %s.", split.source, split.policy)
            recorder = workload.Recorder(self.plan.judge, self.plan.timeout)
            with self._part(split.subject):
                self.qualities.append(await quality.measure(recorder, split))
                self._add(self.qualities[-1].check)
            asked.append(recorder.requests)
        return asked

    async def _compare(self, asked: Sequence[Request], is_general: bool) -> None:
        plan = self.plan
        if not plan.reference:
            self._add(_NO_REFERENCE)
            return
        requests = list(asked)
        if is_general or not asked:  # The policies ask no choice or score, and rows may be short.
            requests += workload.made_up(
                len(doctor.TRUTHS) if asked else plan.requests, plan.timeout
            )
            requests.append(doctor.request(doctor.LONG_TEXT, plan.timeout, "yes/no"))
        with self._part(agreement.SUBJECT):
            self._add(await agreement.compare(plan.judge, plan.reference, requests, plan.tolerance))

    async def _time(self, asked: Sequence[Request]) -> None:
        plan = self.plan
        requests = asked or workload.made_up(plan.requests, plan.timeout)
        origin = "from the labelled rows" if asked else "short, made-up texts"
        with self._part(throughput.SUBJECT):
            found = await throughput.measure(plan.judge, plan.behind, requests, origin)
            self.ratio = found.ratio
            for check in found.checks:
                self._add(check)

    def _figures(self) -> Mapping[str, Figure | None]:
        return {"throughput": self.ratio} | {
            f"{one.split.policy}.{name}": figure
            for one in self.qualities
            for name, figure in one.after.figures.items()
        }

    @contextlib.contextmanager
    def _part(self, subject: str) -> Iterator[None]:
        try:
            yield
        except NotJudgedError as error:
            self._add(Check("not measured", subject, error.outcome.message.removesuffix(RUN_AGAIN)))
        except ConfigError as error:
            self._add(Check("not measured", subject, str(error)))

    def _add(self, check: Check) -> None:
        self.checks.append(check)
        self.show(check)
