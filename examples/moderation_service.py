"""Runs Redis, a moderation worker and the console, and submits some posts. Ctrl-C ends it all.

python examples/moderation_service.py [PORT]    # with redis-server on the path
"""

import contextlib
import json
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jevfilter import ModerationClient

DATA = Path(__file__).absolute().parent / "data"
JEVFILTER = [sys.executable, "-m", "jevfilter"]

port, password = sys.argv[1] if sys.argv[1:] else "8080", secrets.token_urlsafe(12)
with socket.create_server(("127.0.0.1", 0)) as probe:
    redis_port = str(probe.getsockname()[1])
redis = f"redis://127.0.0.1:{redis_port}"
signal.signal(signal.SIGTERM, signal.default_int_handler)

with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    database = ["--database", f"{folder}/demo.sqlite"]
    shared = [*database, "--redis", redis, "--policy", DATA / "policy.toml", "--log-format", "text"]

    def start(*command, listens_on=None):
        process = subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, start_new_session=True
        )
        stack.callback(process.wait)
        stack.callback(process.terminate)
        while listens_on:
            if process.poll() is not None:
                sys.exit(1)
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", listens_on)):
                break
            time.sleep(0.1)
        return process

    subprocess.run(
        [*JEVFILTER, "reviewers", "add", "demo", "--role", "lead", *database],
        input=password.encode(),
        check=True,
    )
    start(
        "redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        redis_port,
        "--appendonly",
        "yes",
        listens_on=redis_port,
    )
    start(*JEVFILTER, "moderation-worker", *shared, "--sample", "0.2")
    server = start(*JEVFILTER, "serve", *shared, "--port", port, listens_on=port)

    client = ModerationClient(redis)
    for line in (DATA / "posts.jsonl").read_text("utf-8").splitlines():
        event = client.moderate(**json.loads(line), timeout=None)  # The first loads the models.
        why = event.reason or (event.verdict.rule if event.verdict.fired else "")
        print(f"{event.id}  {event.action:<6}  {why}")
    client.report("post-110", "user-8", note="The seat in the picture has been recalled.")
    client.appeal("post-107", note="It was a joke between friends.")
    print(f"\nTry a text of your own at http://localhost:{port}/review/#try")
    print(f"Log in as demo, with the password {password}")
    print("Those posts are under Queue, Search and Overview.", flush=True)
    server.wait()
