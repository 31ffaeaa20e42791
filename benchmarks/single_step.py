"""The single-step read beside vLLM's built-in route, and beside generating the answers as text.

    python benchmarks/single_step.py http://localhost:8000

Every method gets texts of its own, each of 200 tokens and different from its first token on, so
that the prefix cache helps none. Nothing else should be using the server.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import random
import statistics
import time
from collections.abc import Awaitable, Callable

import aiohttp

from jevfilter import Choice, JevFilterError, Request, Score, YesNo
from jevfilter._util.concurrency import in_order
from jevfilter.core.questions import Question
from jevfilter.judges import jev_format
from jevfilter.judges.canvas.session import CanvasSession, Method
from jevfilter.judges.canvas.vllm_server import ServerEngine
from jevfilter.judges.http import Server
from jevfilter.judges.startup import StaleError

TEXT_TOKENS = 200
MAX_TEN_TO_ONE = 1.5
MIN_GAIN_OVER_TEXT = 5

WORDS = """the a our parcel driver depot van customer order refund box label morning week came left
    arrived called waited opened paid lost late early damaged heavy red and but after to at"""
QUESTIONS: list[Question] = [
    YesNo(text="Is the parcel damaged?"),
    Choice(text="What colour is the parcel?", options=("red", "green", "blue", "yellow")),
    Score(text="How heavy is the parcel?", levels=("light", "medium", "heavy")),
    YesNo(text="Is the parcel late?"),
    Choice(text="Where is the parcel going?", options=("Paris", "Rome", "Oslo")),
    *(YesNo(text=f"Is it {trait}?") for trait in ("spam", "rude", "urgent", "a threat", "a joke")),
]
COUNTERS = {
    "requests": "vllm:request_success_total",
    "prompt": "vllm:prompt_tokens_total",
    "steps": "vllm:diffusion_num_denoising_steps_total",
    "positions": "vllm:diffusion_num_canvas_positions_total",
    "generated": "vllm:generation_tokens_total",
}

Way = Callable[[Request], Awaitable[None]]


class Bench:
    def __init__(self, server: Server, engine: ServerEngine, concurrency: int) -> None:
        self._server = server
        self.served = engine.served
        read = "canvas" if self.served.canvas_length else "next-token"
        self._session = CanvasSession(engine, Method(read=read), concurrency)

    async def ways(self) -> dict[str, Way]:
        ways: dict[str, Way] = {"jevfilter": self._ours}
        for name, way in (("built-in", self._built_in), ("built-in, joint", self._joint)):
            try:
                await way(self.request(2))
                ways[name] = way
            except RuntimeError as error:
                print(f"Left out: {name} ({error}).")
        return ways | {"generated text": self._generate}

    def request(self, count: int) -> Request:
        words = [str(random.randrange(10**6)), *random.choices(WORDS.split(), k=TEXT_TOKENS)]
        tokenizer = self.served.tokenizer
        text = tokenizer.decode(tokenizer.ids(" ".join(words))[:TEXT_TOKENS])
        return Request(text=text, questions={str(n): q for n, q in enumerate(QUESTIONS[:count])})

    async def counters(self) -> dict[str, float]:
        async with aiohttp.request("GET", f"{self._server.name}/metrics") as response:
            lines = (await response.text()).splitlines()
        return {
            key: sum(float(line.split()[-1]) for line in lines if line.startswith(f"{name}{{"))
            for key, name in COUNTERS.items()
        }

    async def _ours(self, request: Request) -> None:
        for outcome in (await self._session.answer(request)).values():
            # Nonsense may draw an answer off the labels, at the same cost. Nothing else may fail.
            if not outcome.judged and outcome.cause != "off_label":
                raise RuntimeError(outcome.message)

    async def _built_in(self, request: Request, joint: bool = False) -> None:
        questions = {name: jev_format.question(q) for name, q in request.questions.items()}
        await self._post("/v1/systemone", state=request.text, questions=questions, joint=joint)

    async def _joint(self, request: Request) -> None:
        await self._built_in(request, joint=True)

    async def _generate(self, request: Request) -> None:
        """The same prompts as ours, so that the model does not spend tokens on thinking."""
        compiler, text = self._session.compiler, self.served.tokenizer.ids(request.text)
        await asyncio.gather(
            *(
                self._post(
                    "/v1/completions",
                    prompt=compiler.read(sheet, text).prompt,
                    max_tokens=len(sheet.canvas) or 4,
                    top_k=0,
                    top_p=1,
                )
                for sheet in compiler.sheets(request.questions, self.served.context_length)
            )
        )

    async def _post(self, path: str, **body: object) -> None:
        reply = await self._server.call(path, body | {"model": self.served.model})
        if reply.status != 200:
            raise RuntimeError(f"{reply.status} {reply.complaint}")


async def measure(bench: Bench, way: Way, count: int, args: argparse.Namespace) -> dict[str, float]:
    async def timed(request: Request) -> float:
        started = time.perf_counter()
        await way(request)
        return time.perf_counter() - started

    figures = {}
    if not args.counts_only:
        await in_order(
            way, [bench.request(count) for _ in range(args.concurrency)], args.concurrency
        )
        alone = await in_order(timed, [bench.request(count) for _ in range(args.latency_texts)], 1)
        cuts = statistics.quantiles(alone, n=20, method="inclusive")
        figures = {"median": statistics.median(alone) * 1000, "p95": cuts[-1] * 1000}
    requests = [bench.request(count) for _ in range(args.texts)]
    before, started = await bench.counters(), time.perf_counter()
    await in_order(way, requests, args.concurrency)
    seconds, after = time.perf_counter() - started, await bench.counters()
    each = {key: (after[key] - before[key]) / args.texts for key in COUNTERS}
    # One pass over each prompt, and then one for each denoising step or each further token.
    if bench.served.canvas_length:
        each["passes"] = each["requests"] + each["steps"]
    else:
        each["passes"] = each["positions"] = each["generated"]
    return figures | each | {"rate": args.texts / seconds}


async def run(args: argparse.Namespace) -> None:
    random.seed(args.seed)
    key = os.environ.get("VLLM_API_KEY")
    server = Server(args.url, api_key=key, key_variable="VLLM_API_KEY", retries=0)
    bench = Bench(
        server, await ServerEngine.connect(server, None, args.tokenizer), args.concurrency
    )
    ways = await bench.ways()
    columns = {
        "requests": "Engine requests",
        "passes": "Forward passes",
        "prompt": "Prompt tokens",
        "positions": "Positions computed",
    }
    if not args.counts_only:
        columns |= {"rate": "Texts a second", "median": "Median ms", "p95": "p95 ms"}
    print(f"{bench.served.model} on {bench.served.runtime}. Counts are for one text.\n")
    print("| Questions | Method |", " | ".join(columns.values()), "|")
    print("|---" * (len(columns) + 2) + "|")
    results = {}
    for count in args.questions:
        for name, way in ways.items():
            figures = results[count, name] = await measure(bench, way, count, args)
            cells = " | ".join(f"{figures[key]:.1f}".removesuffix(".0") for key in columns)
            print(f"| {count} | {name} | {cells} |", flush=True)
    if not args.counts_only and {1, 10} <= set(args.questions):
        one, ten, text = (
            results[key] for key in ((1, "jevfilter"), (10, "jevfilter"), (10, "generated text"))
        )
        print(
            f"\nTen questions against one (target: at most {MAX_TEN_TO_ONE}): "
            f"{ten['median'] / one['median']:.2f} in latency, "
            f"{one['rate'] / ten['rate']:.2f} under load."
            f"\nGenerating ten against reading them (target: at least {MIN_GAIN_OVER_TEXT}): "
            f"{text['median'] / ten['median']:.2f} in latency, "
            f"{ten['rate'] / text['rate']:.2f} under load."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("url")
    add("--tokenizer", help="if the server's own name for it cannot be loaded here")
    add("--questions", type=int, nargs="+", choices=range(1, 11), default=[1, 4, 10])
    add("--texts", type=int, default=256, help="for the counts and the rate under load")
    add("--latency-texts", type=int, default=30, help="asked one at a time")
    add("--concurrency", type=int, default=64)
    add("--seed", type=int, help="for the same texts again, which the prefix cache may then hold")
    add("--counts-only", action="store_true", help="for a CPU, where times mean nothing")
    try:
        asyncio.run(run(parser.parse_args()))
    except (JevFilterError, StaleError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
