"""Reads the labelled rows of `calibrate` and `eval`, and the policy to apply to them."""

import argparse
import contextlib
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jevfilter._util import sync
from jevfilter.calibration.examples import Columns, Example, usable
from jevfilter.calibration.labelling import labelled_by
from jevfilter.calibration.scoring import Scored, score
from jevfilter.cli.commands.flags import listed
from jevfilter.cli.io import sheets
from jevfilter.cli.io.detect import read_rows
from jevfilter.cli.io.rows import InputError, Row, RowError, as_text
from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.judges.score_cache import ScoreCache
from jevfilter.pipeline.score import judges_for
from jevfilter.policy import Policy, Table
from jevfilter.policy.combining import adjusted

logger = logging.getLogger("jevfilter")

MAX_ROWS = 200_000

_YES = "yes y true t positive pos wahr vrai verdadero ja oui sí si"
_NO = "no n false f negative neg falsch faux falso nein non"
_WORDS = {
    "filter": (f"{_YES} relevant keep", f"{_NO} irrelevant drop"),
    "moderation": (f"{_YES} violation block spam unsafe", f"{_NO} clean allow ham safe"),
}
_LIMITS = ("top_k", "min_keep", "token_budget", "dedupe")


@dataclass(frozen=True)
class Labelled:
    policy: Policy

    kind: str
    """`filter` or `moderation`: the policy's table that applies."""

    examples: Sequence[Example]
    bad_rows: int
    labeller: str | None = None
    unlabelled_actions: frozenset[str] = frozenset()
    """Those that an export says were taken, and that no reviewer has checked."""

    @property
    def table(self) -> Table:
        return self.policy.for_filter() if self.kind == "filter" else self.policy.for_moderation()

    def scored(self, judge: Judge, path: Path | None, table: Table) -> tuple[Scored, float]:
        """Also give the seconds that the judges took."""
        positive = "relevant" if self.kind == "filter" else "a violation"
        Columns(self.examples).check_both_classes(positive)  # Before the work, and after it.
        with contextlib.ExitStack() as stack:
            caches = {
                name: stack.enter_context(contextlib.closing(ScoreCache(own, path)))
                for name, own in judges_for(table, judge).items()
            }
            found = sync.run(score(caches, table, self.examples))
        if reused := sum(cache.reused for cache in caches.values()):
            logger.info("Used %s kept scores of %s.", f"{reused:,}", judge.name)
        found.columns.check_both_classes(positive)
        return found, sum(cache.seconds for cache in caches.values())


def read(args: argparse.Namespace, given: Policy | None = None) -> Labelled:
    given = given or (Policy.load(args.policy) if args.policy else None)
    labeller = resolve_judge(name) if (name := getattr(args, "label_with", None)) else None
    if labeller:
        rows = read_rows(
            args.file, [args.text_column or "text"], args.encoding, otherwise=["query"]
        )
    else:
        rows = read_rows(args.file, [args.label_column], args.encoding, flag="--label-column")
    first, rows = sheets.first_good(rows)
    has_query = first.get("query") is not None
    if given and not (given.filter and given.moderation):
        has_query = given.filter is not None
    kind = "filter" if has_query else "moderation"
    policy = given or Policy.load("relevance" if has_query else "safety")
    limits = {name: getattr(args, name) for name in _LIMITS}
    if kind == "filter":
        policy = adjusted(policy, None, args.screen_injection, **limits)
    elif args.screen_injection or args.metadata or set(limits.values()) != {None}:
        raise InputError("limits, --metadata and --screen-injection are for rows with a `query`.")
    reader = _Reader(args, policy, kind)
    for column in reader.columns:
        if not first.has(column):
            raise InputError(f"line {first.line} has no column {column!r}. See --help.")
    examples = list(reader.examples(rows))
    found = Labelled(policy, kind, [], reader.bad_rows, None, frozenset(reader.unlabelled_actions))
    if labeller:
        with contextlib.closing(ScoreCache(labeller, args.scores)) as cache:
            examples = sync.run(labelled_by(cache, found.table, examples))
        found = replace(found, labeller=f"{labeller.name} ({labeller.describe().fingerprint})")
    return replace(found, examples=usable(examples))


class _Reader:
    def __init__(self, args: argparse.Namespace, policy: Policy, kind: str) -> None:
        self._is_filter = kind == "filter"
        self._text = args.text_column or ("document" if self._is_filter else "text")
        self._label = args.label_column
        self._shown = listed(args.metadata)
        self._group, self._strata = args.group_by, getattr(args, "per_stratum", None)
        self._positive = {_spelt(label) for label in listed(args.positive or "")}
        self._words = {
            word: label
            for label, words in zip((1, 0), _WORDS[kind], strict=True)
            for word in words.split()
        } | {"1": 1, "0": 0}
        self._needs_sources = not self._is_filter and policy.for_moderation().needs_sources
        self._weighted: bool | None = None
        query = "query" if self._is_filter else None
        self.columns = list(
            filter(None, [self._text, query, *self._shown, self._group, self._strata])
        )
        self.bad_rows = 0
        self.unlabelled_actions: set[str] = set()

    def examples(self, rows: Iterable[Row]) -> Iterator[Example]:
        rows = iter(rows)
        for row in itertools.islice(rows, MAX_ROWS):
            try:
                yield self._example(sheets.restored(row, self._text))
            except RowError as error:
                self.bad_rows += 1
                logger.warning("Cannot use line %d: %s.", row.line, error)
                with contextlib.suppress(RowError):
                    if self._is_filter:  # This takes the rest of its query out with it.
                        yield Example(
                            row.line, f"\0{row.line}", None, row.text("query"), row.history()
                        )
        if next(rows, None):
            raise InputError(f"the limit is {MAX_ROWS:,} rows. Draw fewer with `jevfilter sample`.")

    def _example(self, row: Row) -> Example:
        text = row.text(self._text)
        group, stratum = (c and as_text(row.value(c)).strip() for c in (self._group, self._strata))
        self.unlabelled_actions.update(as_text(row.get("unlabelled_actions")).lower().split())
        return Example(
            action=sheets.action_of(row) or self._action_in_an_older_export(row),
            line=row.line,
            text=text,
            label=self._label_of(row),
            query=row.text("query") if self._is_filter else None,
            history=row.history() if self._is_filter else (),
            metadata={column: row.get(column) or None for column in self._shown},
            sources=tuple(row.texts("sources")) if self._needs_sources else None,
            question=as_text(row.get("query")) if self._needs_sources else "",
            group=group,
            stratum=stratum,
            weight=self._weight_of(row),
        )

    def _action_in_an_older_export(self, row: Row) -> str | None:
        """Those name no actions, but only a row from the review band has the weight 1."""
        is_export = all(map(row.has, ("weight", "tenant", "id", "context", "sources")))
        return "review" if is_export and self._weight_of(row) == 1 else None

    def _label_of(self, row: Row) -> int | None:
        if not (label := _spelt(as_text(row.get(self._label)))):
            return None
        if self._positive:
            return int(label in self._positive)
        if label not in self._words:
            raise InputError(
                f"line {row.line}: the label {label[:40]!r} is neither yes nor no. Write 1 or 0, "
                "leave it empty, or name the labels that mean yes with --positive."
            )
        return self._words[label]

    def _weight_of(self, row: Row) -> float:
        text = as_text(row.get("weight")).strip()
        self._weighted = bool(text) if self._weighted is None else self._weighted
        weight = _number(text) if self._weighted else math.nan if text else 1
        if not 1e-9 <= weight <= 1e12:
            raise InputError(
                f"line {row.line}: `weight` must be a positive number in every row or in none. "
                "If it is not a sampling weight, rename the column."
            )
        return weight


def _number(text: str) -> float:
    """A comma is a decimal point, unless it could as well separate thousands."""
    whole, comma, decimals = text.partition(",")
    try:
        is_ambiguous = comma and len(decimals) == 3 and whole.strip("0")
        return math.nan if is_ambiguous else float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _spelt(label: str) -> str:
    """One spelling for `TRUE` and ` true`, and for `1`, `1.0` and `1,00`."""
    label = label.strip().casefold()
    return f"{number:g}" if math.isfinite(number := _number(label)) else label
