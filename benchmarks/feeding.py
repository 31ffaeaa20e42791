"""Whether one worker process can keep vLLM busy. `speed.py` runs it."""

from __future__ import annotations

import asyncio
import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import psutil
from tokenizers import Tokenizer

from common import Report, load
from jevfilter import Policy, RedisJudge, Request
from jevfilter._util.concurrency import in_order
from jevfilter.judges.canvas import vllm_server
from jevfilter.judges.canvas.engine import Job
from jevfilter.judges.canvas.session import CanvasSession, Method
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.http import Server
from support.processes import running, wait_for
from support.redis_server import RedisServer
from support.stub_server import StubServer

ONE_GPU = 57
"""Reads a second, as openjev reports for an RTX PRO 6000."""

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
CONTROL = ["<pad>", "<bos>", "<|turn>", "<turn|>", "<|channel>", "<channel|>"]
AT_ONCE = 64
QUESTIONS = {
    "q": Policy.load("relevance").for_filter().rules["relevance"].to_question("What is it?")
}


def through_a_worker(url: str, texts: list[str], folder: Path) -> tuple[float, float]:
    """Give the reads for each second that passed, and for each of the worker's CPU seconds."""
    with RedisServer(folder) as redis:
        command = [sys.executable, "-m", "jevfilter", "worker", "--redis", redis.url]
        with running([*command, "--judge", f"vllm:{url}"], folder / "log") as process:
            judge, worker = RedisJudge(redis.url), psutil.Process(process.pid)
            wait_for(lambda: not judge.describe().problem, 120)
            start, used = time.perf_counter(), sum(worker.cpu_times()[:2])
            responses = judge.ask_many(Request(text=text, questions=QUESTIONS) for text in texts)
            taken = time.perf_counter() - start, sum(worker.cpu_times()[:2]) - used
    assert all(response.answers["q"].judged for response in responses)
    return len(texts) / taken[0], len(texts) / taken[1]


async def bare_rate(url: str, texts: list[str]) -> float:
    """Post bodies that were made beforehand, as many at once as a worker would."""
    server = Server(url, api_key=None, key_variable="", retries=0)
    engine = await vllm_server.ServerEngine.connect(server, None, None)
    compiler, served = CanvasSession(engine, Method(), AT_ONCE).compiler, engine.served
    (sheet,) = compiler.sheets(QUESTIONS, served.context_length)
    reads = (compiler.read(sheet, served.tokenizer.ids(text)) for text in texts)
    bodies = [vllm_server._body(server, served.model, read, Job()) for read in reads]
    async with aiohttp.ClientSession(raise_for_status=True) as session:

        async def post(body: object) -> None:
            async with session.post(f"{url}/v1/completions", json=body) as reply:
                await reply.read()

        start = time.perf_counter()
        await in_order(post, bodies, AT_ONCE)
    return len(texts) / (time.perf_counter() - start)


def texts_of(data: Path, tokenizer: Tokenizer) -> Iterator[str]:
    """Of 200 tokens. Each starts differently, so that no cache helps."""
    abstracts = (tokenizer.encode(row["document"]).ids[:195] for row in load(data, "scifact"))
    whole = [tokenizer.decode(ids) for ids in abstracts if len(ids) == 195]
    return (f"{number:04} {text}" for number, text in enumerate(itertools.cycle(whole)))


def measure(report: Report, data: Path, url: str | None) -> None:
    tokenizer = Tokenizer.from_file(str(Checkpoint(TOKENIZER).tokenizer_file()))
    tokenizer.add_special_tokens(CONTROL)
    texts = texts_of(data, tokenizer)

    def some(count: int) -> list[str]:
        return list(itertools.islice(texts, count))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "config.json").write_text("{}")
        stub = StubServer(folder).start()
        passing, working = through_a_worker(stub.url, some(3000), folder)
        work = "One worker, on an instant stand-in for vLLM"
        for unit, rate in (("a second", passing), ("a second of its own CPU", working)):
            report.add(
                work,
                f"times one GPU's reads ({rate:,.0f} {unit})",
                3000,
                rate / ONE_GPU,
                at_least=10,
            )

        if not url:
            stub.delay = AT_ONCE / ONE_GPU
        theirs = asyncio.run(bare_rate(url or stub.url, some(10 * AT_ONCE)))
        ours, _ = through_a_worker(url or stub.url, some(10 * AT_ONCE), folder)
        work = "One worker, on vLLM" if url else "One worker, on a stand-in with one GPU's pace"
        report.add(work, "times a bare client's rate", 10 * AT_ONCE, ours / theirs, at_least=0.95)
        stub.stop()
