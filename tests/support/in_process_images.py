"""Run in vLLM's environment: asks an engine in process for each list of requests in a file."""

import json
import sys
from pathlib import Path

from jevfilter import Request, resolve_judge
from support import timeouts

if __name__ == "__main__":
    judge, folder = resolve_judge(sys.argv[1]), Path(sys.argv[2])
    with timeouts.for_real_models():
        answered = [
            [r.model_dump() for r in judge.ask_many(map(Request.model_validate_json, batch))]
            for batch in json.loads((folder / "asked.json").read_text())
        ]
    (folder / "answered.json").write_text(json.dumps([dict(judge.describe().details), answered]))
