"""A worker process whose judge has a fixed latency and capacity, and answers that can be checked.

python -m support.timed_worker URL '{"latency": 0.05, "capacity": 16, ...options of Worker}'
"""

import argparse
import asyncio
import contextlib
import json
import os
import signal
import sys
import zlib

from jevfilter import Answer, Judge, JudgeInfo, Request, Worker, YesNo
from jevfilter.cli.io import logs
from support.processes import ROOT, running

QUESTIONS = {"q": YesNo(text="Is it?")}
FATAL = "This text kills the worker."


def request(text, **fields):
    return Request(text=text, questions=QUESTIONS, **fields)


def expected(text):
    return zlib.crc32(text.encode(errors="surrogatepass")) / 2**32


class TimedJudge(Judge):
    def __init__(self, latency=0, capacity=16, fingerprint="timed"):
        self.info = JudgeInfo(fingerprint=fingerprint, capacity=capacity)
        self._latency = latency
        self._slots = asyncio.Semaphore(capacity)

    async def adescribe(self):
        return self.info

    async def answer(self, request):
        if request.text == FATAL:
            os.kill(os.getpid(), signal.SIGKILL)
        if self._latency:
            async with self._slots:
                await asyncio.sleep(self._latency)
        yes = expected(request.text)
        return dict.fromkeys(request.questions, Answer(probabilities={"yes": yes, "no": 1 - yes}))


@contextlib.contextmanager
def timed_worker(url, folder, **options):
    command = [sys.executable, "-m", "support.timed_worker", url, json.dumps(options)]
    with running(command, folder / "workers.log", cwd=ROOT / "tests") as process:
        yield process


if __name__ == "__main__":
    options = json.loads(sys.argv[2])
    own = {
        key: options.pop(key) for key in ("latency", "capacity", "fingerprint") if key in options
    }
    logs.start(argparse.Namespace(log_format="json", log_level="info", command="worker"))
    Worker(TimedJudge(**own), sys.argv[1], **options).run()
