"""A real PostgreSQL of our own, on a free port."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from support.processes import free_port, running, wait_for


class Postgresql(contextlib.ExitStack):
    def __init__(self, programs, parent=None):
        super().__init__()
        self.port = free_port()
        self._numbers = itertools.count()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        self._user = {"cwd": self._folder}
        if os.geteuid() == 0:  # It refuses to run as root, and nobody may not see root's files.
            self._user["user"] = "nobody"
            shutil.chown(self._folder, "nobody")
            if subprocess.run(["test", "-x", programs / "initdb"], **self._user).returncode:
                programs = shutil.copytree(programs.parent, self._folder / "own", True) / "bin"
        self._programs = programs
        make = [
            programs / "initdb",
            "-NA",
            "trust",
            "-U",
            "test",
            "-E",
            "UTF8",
            "--locale=C",
            "data",
        ]
        subprocess.run(make, check=True, stdout=subprocess.DEVNULL, **self._user)
        self.callback(self.stop)
        self.start()

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-p", self.port, "-k", ""]
        command += ["-h", "127.0.0.1"]
        self._running = contextlib.ExitStack()
        self._process = self._running.enter_context(
            running(command, self._folder / "log", **self._user)
        )

        def is_up():
            assert self._process.poll() is None, (self._folder / "log").read_text()
            with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return True

        wait_for(is_up, what="PostgreSQL")

    def stop(self):
        """As in a crash: nothing is written first."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        self._running.close()

    def restart(self):
        self.stop()
        self.start()

    def url(self, name="postgres"):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)
