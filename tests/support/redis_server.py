"""A real Redis of our own, on a free port."""

import contextlib
import shutil
import socket

import redis

from support.processes import free_port, program, running, wait_for

KINDS = ("redis-7.0", "redis-8", "valkey")


def any_server():
    found = (program(folder, "redis-server") for folder in (*KINDS, "packaged"))
    path = next(filter(None, found), None) or shutil.which("redis-server")
    assert path, "there is no redis-server: run scripts/install-servers"
    return path


class RedisServer(contextlib.AbstractContextManager):
    def __init__(self, folder, *lines, path=None, sentinel=False):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = folder / f"redis-{self.port}"
        self.folder.mkdir()
        self.client = redis.Redis(host="127.0.0.1", port=self.port, protocol=2, retry=None)
        settings = [f"port {self.port}", "bind 127.0.0.1", *['save ""'] * (not sentinel), *lines]
        (self.folder / "conf").write_text("\n".join(settings).replace("$PORT", str(self.port)))
        self._command = [path or any_server(), self.folder / "conf", *["--sentinel"] * sentinel]
        self._running = contextlib.ExitStack()

    def start(self):
        log = self.folder / "log"
        self.process = self._running.enter_context(running(self._command, log, cwd=self.folder))

        def is_up():
            assert self.process.poll() is None, log.read_text()
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        wait_for(is_up, what="Redis")
        return self

    def kill(self):
        self.client.close()
        self._running.close()

    def keys(self, pattern="*"):
        return sorted(key.decode() for key in self.client.scan_iter(pattern))

    __enter__ = start

    def __exit__(self, *_):
        self.kill()
