"""Run in vLLM's environment: asks a judge with the engine in process, and writes what it got."""

import asyncio
import json
import sys
from pathlib import Path

from jevfilter import Request, resolve_judge
from jevfilter.cli.main import main
from support import timeouts


async def after_a_cancellation(judge, request):
    abandoned = [asyncio.create_task(judge.aask(request)) for _ in range(4)]
    await asyncio.sleep(0.05)
    for task in abandoned:
        task.cancel()
    return await judge.aask(request)


def ask_all(name, folder):
    requests = [Request(**fields) for fields in json.loads((folder / "asked.json").read_text())]
    judge = resolve_judge(name)
    responses = judge.ask_many(requests)
    responses.append(asyncio.run(after_a_cancellation(judge, requests[0])))
    responses.append(resolve_judge(f"{name}&steps=2").ask(requests[0]))
    (folder / "answered.json").write_text(json.dumps([r.model_dump() for r in responses]))
    (folder / "images").write_text(judge.describe().details["images"])
    (folder / "rows.csv").write_text("text\nThe parcel is damaged.\nThe parcel is intact.\n")
    question = ["--yes-no", "Is the parcel damaged?"]
    return main(["ask", str(folder / "rows.csv"), "--judge", name, *question])


if __name__ == "__main__":
    with timeouts.for_real_models():
        sys.exit(ask_all(sys.argv[1], Path(sys.argv[2])))
