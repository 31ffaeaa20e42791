"""The command line, with a judge that logs its answers and can kill its own process.

python killed_run.py LOG KILL_AT ARGUMENTS...
"""

import asyncio
import itertools
import os
import signal
import sys
import zlib
from pathlib import Path

from jevfilter import LocalJudge
from jevfilter.cli.main import main
from jevfilter.testing import ScriptedJudge


def number(text):
    return zlib.crc32(text.encode(errors="replace"))


def reply(request, name):
    return number(request.text + name) % 1000 / 1000


class LoggingJudge(ScriptedJudge):
    """Answers out of order. In a run that is to be killed, a `slow` row holds up the output."""

    def __init__(self, log, kill_at):
        super().__init__(reply)
        self._log, self._kill_at, self._count = log, kill_at, itertools.count(1)

    async def answer(self, request):
        if next(self._count) == self._kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        is_slow = self._kill_at and "slow" in request.text
        await asyncio.sleep(600 if is_slow else number(request.text) % 20 / 1000)
        outcomes = await super().answer(request)
        print(number(repr((request.text, request.questions))), file=self._log, flush=True)
        return outcomes


if __name__ == "__main__":
    # A shell's background job inherits an ignored SIGINT, where a terminal's command does not.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with Path(sys.argv[1]).open("a") as log:
        judge = LoggingJudge(log, int(sys.argv[2]))
        LocalJudge._from_name = lambda name: judge
        sys.exit(main(sys.argv[3:]))
