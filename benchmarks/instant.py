"""Runs a `jevfilter` command with a stand-in judge: instant, or else with a fixed capacity.

python benchmarks/instant.py SECONDS_AN_ITEM CAPACITY COMMAND...
"""

from __future__ import annotations

import sys
from collections.abc import Mapping

import common  # noqa: F401  (for `support`)
from jevfilter import Answer, Judge, JudgeInfo, LocalJudge, Request
from jevfilter.cli.main import main
from support.timed_worker import TimedJudge


class InstantJudge(Judge):
    info = JudgeInfo(fingerprint="instant")
    _no = Answer(probabilities={"yes": 0.01, "no": 0.99})

    async def adescribe(self) -> JudgeInfo:
        return self.info

    async def answer(self, request: Request) -> Mapping[str, Answer]:
        return dict.fromkeys(request.questions, self._no)


if __name__ == "__main__":
    latency, capacity = float(sys.argv[1]), int(sys.argv[2])
    judge = TimedJudge(latency, capacity) if latency else InstantJudge()
    LocalJudge._from_name = lambda name: judge
    sys.exit(main(sys.argv[3:]))
