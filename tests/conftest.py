import json
from dataclasses import dataclass

import pytest
from hypothesis import settings

from jevfilter import LocalJudge
from jevfilter.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _default_judge(monkeypatch):
    monkeypatch.delenv("JEVFILTER_JUDGE", raising=False)


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def reports(self):
        return [row["jevfilter"] for row in self.rows]


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Runs a command on some content, with a given judge in the place of `local`."""

    def run(name, content, *flags, judge=None, suffix=".jsonl"):
        if isinstance(content, list):
            content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
        path = tmp_path / f"input{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if judge is not None:
            monkeypatch.setattr(LocalJudge, "from_name", lambda name: judge)
        status = main([name, str(path), *map(str, flags)])
        return Finished(status, *capsys.readouterr())

    return run


@pytest.fixture
def policy_file(tmp_path):
    def write(body, encoding="utf-8"):
        path = tmp_path / "policy.toml"
        path.write_bytes(f"version = 1\n{body}".encode(encoding))
        return path

    return write
