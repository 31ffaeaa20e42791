"""A small real disk, to fill up or to make read-only."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.queues import missing


class Disk(contextlib.AbstractContextManager):
    def __init__(self, megabytes):
        self.path = Path(tempfile.mkdtemp())
        command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", self.path]
        if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
            self.path.rmdir()
            missing("a disk cannot be mounted here: that needs Linux, and root")

    @contextlib.contextmanager
    def full(self):
        with (ballast := self.path / "ballast").open("wb", buffering=0) as file:
            while free := shutil.disk_usage(self.path).free:
                with contextlib.suppress(OSError):  # Others write meanwhile.
                    os.posix_fallocate(file.fileno(), ballast.stat().st_size, free // 2 + 1)
        try:
            yield
        finally:
            ballast.unlink()

    def make_read_only(self):
        subprocess.run(["mount", "-o", "remount,ro", self.path], check=True)

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        self.path.rmdir()
