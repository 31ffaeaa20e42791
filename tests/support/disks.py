"""A small real disk, to fill up or to make read-only."""

import contextlib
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
        """It shrinks to what it holds, which takes no time. Others may be writing meanwhile."""

        def resize(size):
            command = ["mount", "-o", f"remount,size={size}", self.path]
            return not subprocess.run(command, capture_output=True).returncode

        total, spare = shutil.disk_usage(self.path).total, 4096
        while not resize(shutil.disk_usage(self.path).used + spare):
            spare *= 2
        with contextlib.suppress(OSError):
            (ballast := self.path / "ballast").write_bytes(bytes(spare + 2**20))
        try:
            yield
        finally:
            ballast.unlink(missing_ok=True)
            assert resize(total)

    def make_read_only(self):
        subprocess.run(["mount", "-o", "remount,ro", self.path], check=True)

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        self.path.rmdir()
