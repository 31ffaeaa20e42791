"""What `filter`, `moderate` and `ask` do with their rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jevfilter.cli.commands.saved_answers import saving
from jevfilter.cli.io.rows import InputError, Row, RowError, as_text, column_key
from jevfilter.cli.io.writing import Result
from jevfilter.core.answers import Answer, NotJudged, Outcome
from jevfilter.core.questions import Question, Request, Score
from jevfilter.judges.base import Judge
from jevfilter.pipeline.filter import RelevanceFilter
from jevfilter.pipeline.moderator import Moderator
from jevfilter.pipeline.passages import Passage
from jevfilter.pipeline.score import judges_for
from jevfilter.policy import Table
from jevfilter.text.strings import fill, placeholders

MAX_ROWS_FOR_A_QUERY = 100_000
_LARGEST_SET = 1000
"""Where no limit spans them, more rows of one query than this start another set."""

Report = dict[str, Any]


class Job(ABC):
    judge: Judge
    text_column: str

    columns: list[str]
    """The columns that every row needs."""

    settings: dict[str, object]
    """What shapes the results, but for the judges, under the names that a user knows."""

    judges: dict[str, Judge]
    """All that it asks, under the names that a user knows."""

    heading_column: str | None = None

    heeds_pauses = False
    """Whether a pause in live input ends a batch."""

    def batches(self, rows: Iterable[Row | None]) -> Iterator[list[Row]]:
        """Group the rows that must be decided together. `None` is a pause in the input."""
        return ([row] for row in rows if row is not None)

    async def run(self, batch: list[Row]) -> list[Result]:
        """Report on every row of a batch, bad ones included."""
        reports: dict[int, Report] = {}
        inputs: dict[int, Any] = {}
        for index, row in enumerate(batch):
            try:
                inputs[index] = self.read(row)
            except RowError as error:
                outcome = NotJudged(cause="bad_input", message=f"line {row.line}: {error}")
                raw = {"raw": row.source} if row.problem and row.source else {}
                reports[index] = await self.unjudged(outcome) | {"line": row.line} | raw
        if inputs:
            reports |= zip(inputs, await self.report(list(inputs.values())), strict=True)
        return [Result(row, reports[index]) for index, row in enumerate(batch)]

    @abstractmethod
    def read(self, row: Row) -> Any:
        """Take from a row what the job needs, or raise `RowError`."""

    @abstractmethod
    async def report(self, inputs: list[Any]) -> list[Report]:
        """Judge a batch's good rows."""

    @abstractmethod
    async def unjudged(self, outcome: NotJudged) -> Report:
        """Report on a row that never reached the judge."""

    @abstractmethod
    def flatten(self, report: Report) -> Report:
        """Lay a report out as CSV columns. Any report, even an empty one, gives the same keys."""


class FilterJob(Job):
    heading_column = "query"

    def __init__(self, relevance: RelevanceFilter, text_column: str, shown: Sequence[str]) -> None:
        self._filter = relevance
        self._policy = relevance.policy.for_filter()
        own = self._policy.by_passage()
        self._needs_whole_sets = own.has_limits or own.compress or own.sufficiency
        self.heeds_pauses = self._policy.has_limits and not self._needs_whole_sets
        self._shown = shown
        self.judge = relevance.judge
        self.text_column = text_column
        self.columns = ["query", text_column, *shown]
        self.judges = _named_judges(self._policy, self.judge)
        self.settings = {
            "policy (or a flag that adjusts it)": relevance.policy.label,
            "--metadata flag": shown,
        }

    def batches(self, rows: Iterable[Row | None]) -> Iterator[list[Row]]:
        if not (self._policy.has_limits or self._needs_whole_sets):
            yield from super().batches(rows)
            return
        batch: list[Row] = []
        current: object = None
        for row in rows:
            if row is None:
                if batch:
                    yield batch
                batch = []
                continue
            query: object
            try:
                query = self.read(row)[0]
            except RowError:
                query = current
            is_full = len(batch) == _LARGEST_SET and not self._needs_whole_sets
            if batch and (query != current or current is None or is_full):
                yield batch
                batch = []
            if len(batch) == MAX_ROWS_FOR_A_QUERY:
                raise InputError(f"line {row.line}: one query has over {len(batch):,} rows.")
            batch.append(row)
            current = query
        if batch:
            yield batch

    def read(self, row: Row) -> tuple[tuple[str, Sequence[str]], Passage]:
        query, text = row.text("query"), row.text(self.text_column)
        history = row.history()
        metadata = {column: row.get(column) or None for column in self._shown}
        return (query, history), Passage(text=text, metadata=metadata)

    async def report(self, inputs: list[Any]) -> list[Report]:
        query, history = inputs[0][0]
        result = await self._filter.afilter(
            query, [p for _, p in inputs], history=history, lane="bulk"
        )
        shared = {"sufficiency": result.sufficiency} if self._policy.sufficiency else {}
        return [verdict.summary() | shared for verdict in result.verdicts]

    async def unjudged(self, outcome: NotJudged) -> Report:
        shared = {"sufficiency": None} if self._policy.sufficiency else {}
        return (await self._filter._unscored(outcome)).summary() | shared

    def flatten(self, report: Report) -> Report:
        keys = ["reason", "compressed"] if self._policy.compress else ["reason"]
        if self._policy.sufficiency:
            keys.append("sufficiency")
        return _flat_verdict(report, self._policy) | {key: report.get(key) for key in keys}


class ModerateJob(Job):
    def __init__(self, moderator: Moderator, text_column: str) -> None:
        self._moderator = moderator
        self.judge = moderator.judge
        self.text_column = text_column
        self.columns = [text_column, "sources"] if moderator.needs_sources else [text_column]
        self.judges = _named_judges(moderator.policy.for_moderation(), self.judge)
        self.settings = {"policy": moderator.policy.label}

    def read(self, row: Row) -> dict[str, Any]:
        return {
            "text": row.text(self.text_column),
            "context": ""
            if column_key(self.text_column) == "context"
            else as_text(row.get("context")),
            "query": as_text(row.get("query")),
            "sources": row.texts("sources") if self._moderator.needs_sources else None,
        }

    async def report(self, inputs: list[Any]) -> list[Report]:
        return [(await self._moderator.amoderate(**one, lane="bulk")).summary() for one in inputs]

    async def unjudged(self, outcome: NotJudged) -> Report:
        return (await self._moderator._unscored(outcome)).summary()

    def flatten(self, report: Report) -> Report:
        return _flat_verdict(report, self._moderator.policy.for_moderation()) | {
            "fired": report.get("fired")
        }


class AskJob(Job):
    def __init__(
        self, judge: Judge, question: Question, text_column: str, timeout: float | None
    ) -> None:
        self._question = question
        self._filled = placeholders(question.text)
        self._timeout = timeout
        self.judge = judge
        self.text_column = text_column
        self.columns = list(dict.fromkeys([text_column, *self._filled]))
        self.judges = {"judge": judge}
        self.settings = {"question": [type(question).__name__, question.text, question.labels]}

    def read(self, row: Row) -> Request:
        text = row.text(self.text_column)
        wording = fill(self._question.text, {c: as_text(row.value(c)) for c in self._filled})
        if not wording.strip():
            raise RowError("the question is empty")
        question = self._question.model_copy(update={"text": wording})
        return Request(text=text, questions={"q": question}, lane="bulk", timeout=self._timeout)

    async def report(self, inputs: list[Any]) -> list[Report]:
        responses = [await saving(self.judge).aask(request) for request in inputs]
        return [self._report(r.answers["q"], r.fingerprint) for r in responses]

    async def unjudged(self, outcome: NotJudged) -> Report:
        return self._report(outcome, (await self.judge.adescribe()).fingerprint)

    def flatten(self, report: Report) -> Report:
        probabilities = report.get("probabilities") or {}
        return {key: report.get(key) for key in self._keys if key != "probabilities"} | {
            f"p_{label}": probabilities.get(label) for label in self._question.labels
        }

    @property
    def _keys(self) -> list[str]:
        score = ["score"] if isinstance(self._question, Score) else []
        return ["judged", "answer", "confidence", "probabilities", *score]

    def _report(self, outcome: Outcome, fingerprint: str) -> Report:
        report: Report = dict.fromkeys(self._keys) | {"judged": outcome.judged}
        if isinstance(outcome, Answer):
            report["answer"] = outcome.label
            report["confidence"] = outcome.confidence
            if "score" in report:
                report["score"] = outcome.score
            report |= outcome.model_dump(mode="json", include={"probabilities", "span"})
            report |= outcome.model_dump(include={"off_label", "disagreement"}, exclude_none=True)
        else:
            report |= {"cause": outcome.cause, "error": outcome.message}
        return report | {"fingerprint": fingerprint}


def _named_judges(table: Table, default: Judge) -> dict[str, Judge]:
    judges = judges_for(table, default)
    return {
        "judge" if rule.judge is None else f"judge of the rule {name!r}": judges[rule.judge]
        for name, rule in table.rules.items()
        if not rule.detects
    }


def _flat_verdict(report: Report, table: Table) -> Report:
    span, confidences = report.get("span") or {}, report.get("rules") or {}
    finds = any(rule.detects for rule in table.rules.values())
    return (
        {key: report.get(key) for key in ("action", "judged", "confidence", "rule")}
        | ({"covered": report.get("guarantee", {}).get("covered")} if table.promised else {})
        | {f"span_{edge}": span.get(edge) for edge in ("start", "end")}
        | {f"p_{name}": confidences.get(name) for name in table.rules}
        | ({"findings": report.get("findings")} if finds else {})
        | ({"redacted": report.get("redacted")} if table.redacting else {})
    )
