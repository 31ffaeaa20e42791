"""Starts and stops the servers that tests need."""

import contextlib
import itertools
import os
import random
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
FORMATS = ROOT / "tests" / "formats"


def _own_ports():
    """Below those that the kernel hands out, and apart from the other pytest processes'."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(11000 + worker, 32768, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return itertools.cycle(random.Random().sample(ports, len(ports)))


_ports = _own_ports()


def free_port():
    """A port that stays free while a test starts or restarts its server."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_ports)))
            return port


def wait_for(condition, seconds=30, what="the condition"):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def program(folder, name):
    """The path of a program that scripts/install-servers brings, or `None`."""
    path = ROOT / "build" / "servers" / folder / "bin" / name
    return path if path.exists() else None


@contextlib.contextmanager
def running(command, log, **options):
    """Run a command for the length of a block, and then kill it with all its children."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
