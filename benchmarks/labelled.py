"""The labelled sets as `calibrate` sees them, scored by a judge under the built-in policies."""

from __future__ import annotations

import argparse
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from common import Row, load, zero_shot
from jevfilter import Policy, resolve_judge
from jevfilter._util import sync
from jevfilter.calibration.examples import Example, usable
from jevfilter.calibration.scoring import Scored, score
from jevfilter.judges.score_cache import ScoreCache
from jevfilter.policy import FilterPolicy, Table
from jevfilter.policy.rules import FilterRule

_ASK = FilterRule(question="{query}", threshold=0.5, action="keep")


def _passage(row: Row) -> Iterable[Example]:
    yield Example(0, row["document"], row["label"], row["query"])


def _text(row: Row) -> Iterable[Example]:
    yield Example(0, row["text"], row["label"])


def _question(row: Row) -> Iterable[Example]:
    yield Example(0, row["passage"], row["label"], row["question"])


_SETS: dict[str, tuple[Table, Callable[[Row], Iterable[Example]]]] = {
    "trecqa": (Policy.load("relevance").for_filter(), _passage),
    "scifact": (Policy.load("relevance").for_filter(), _passage),
    "sms_spam": (zero_shot("spam").for_moderation(), _text),
    "moderation": (zero_shot("safety").for_moderation(), _text),
    "boolq": (FilterPolicy(rules={"answer": _ASK}), _question),
}


class Sets:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("data", type=Path, help="the folder of labelled sets")
        parser.add_argument("--judge", default="local")
        parser.add_argument("--scores", type=Path, help="where to keep them (default: the cache)")
        args = parser.parse_args()
        logging.getLogger("jevfilter").setLevel(logging.ERROR)
        self._data = args.data
        self.judge = ScoreCache(resolve_judge(args.judge), args.scores)

    def examples(self, name: str, part: str) -> list[Example]:
        return usable([e for row in load(self._data, name, part) for e in _SETS[name][1](row)])

    def scored(self, name: str, part: str) -> tuple[Table, Scored]:
        table = _SETS[name][0]
        found = sync.run(score({None: self.judge}, table, self.examples(name, part)))
        assert not found.not_judged, "leaving rows out would flatter the figures"
        return table, found
