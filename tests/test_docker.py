"""docker/, as far as that goes without an engine: Compose reads it, and its commands run here."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv

import pytest

from jevfilter import RelevanceFilter
from support.processes import ROOT, free_port, running, wait_for
from support.queues import installed

DOCKERFILE = (ROOT / "docker" / "Dockerfile").read_text().replace("\\\n", "")
PASSWORD = {"JEVFILTER_REDIS_PASSWORD": "s3cret/@"}


def compose(kind, variables=PASSWORD):
    command = [installed("compose", "docker-compose"), "-f", ROOT / f"docker/compose.{kind}.yaml"]
    command += ["config", "--format", "json"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def services(kind):
    done = compose(kind)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def instruction(name):
    return json.loads(re.search(rf"^{name} .*?(\[.*\])$", DOCKERFILE, re.MULTILINE)[1])


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_nothing_is_root_unchecked_or_published_beyond_localhost(kind):
    for name, service in services(kind).items():
        assert service["user"].split(":")[0] not in {"0", "root"}
        assert name == "worker" or service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
    assert "JEVFILTER_REDIS_PASSWORD" in compose(kind, {}).stderr


def test_vllm_gets_the_guides_model_and_flags():
    guide = (ROOT / "docs" / "gpu.md").read_text().replace("\\\n", "")
    expected = shlex.split(re.search(r"^vllm serve (.*)", guide, re.MULTILINE)[1])
    given = [part for word in services("gpu")["vllm"]["command"] for part in word.split("=")]
    assert given == [word for word in expected if word not in {"--host", "127.0.0.1"}]


def build(folder, judge):
    """Do the Dockerfile's COPY and pip steps, and give the folder with its programs."""
    source = folder / "source"
    source.mkdir()
    sent = (ROOT / "docker" / "Dockerfile.dockerignore").read_text().split()
    for line in re.findall(r"^COPY (.*)", DOCKERFILE, re.MULTILINE):
        for name in line.split()[:-1]:
            assert f"!{name}" in sent
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    venv.create(folder / "image", symlinks=True)
    step = re.search(r"^RUN pip (.*?) +&&", DOCKERFILE, re.MULTILINE)[1].replace("${JUDGE}", judge)
    pip = [sys.executable, "-m", "pip", "--python", folder / "image", "--quiet"]
    subprocess.run([*pip, *shlex.split(step)], cwd=source, check=True)
    return folder / "image" / "bin"


@pytest.mark.install
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_redis_and_the_worker_run_and_become_healthy(kind, tmp_path, stub):
    described, redis_port, metrics_port = services(kind), str(free_port()), str(free_port())
    redis, worker = described["redis"], described["worker"]
    default = re.search(r"^ARG JUDGE=(.*)", DOCKERFILE, re.MULTILINE)[1]
    programs = build(tmp_path, worker["build"].get("args", {}).get("JUDGE", default))
    path = f"{programs}:{installed('redis-8', 'redis-server').parent}"
    here = {"redis://redis": "redis://127.0.0.1", "http://vllm:8000": stub.url}
    here |= {"6379": redis_port, "9464": metrics_port, "0.0.0.0": "127.0.0.1"}

    def moved(text):
        return re.sub("|".join(map(re.escape, here)), lambda match: here[match[0]], text)

    def options(service):
        variables = {k: moved(v) for k, v in service["environment"].items() if v}
        return {"env": os.environ | variables | {"PATH": path, "PYTHONPATH": ""}, "cwd": tmp_path}

    def is_healthy(service, check):
        return not subprocess.run(
            map(moved, check), capture_output=True, **options(service)
        ).returncode

    checks = (redis, redis["healthcheck"]["test"][1:]), (worker, instruction("HEALTHCHECK"))
    assert not any(is_healthy(*check) for check in checks)
    redis_command = [*redis["command"], "--bind", "127.0.0.1", "--port", redis_port]
    worker_command = map(moved, [*instruction("ENTRYPOINT"), *worker["command"]])
    with (
        running(redis_command, tmp_path / "log", **options(redis)),
        running(worker_command, tmp_path / "log", **options(worker)) as process,
    ):
        wait_for(lambda: process.poll() or all(is_healthy(*check) for check in checks), 600)
        assert process.poll() is None, (tmp_path / "log").read_text()
        relevance = RelevanceFilter(f"redis://:s3cret%2F%40@127.0.0.1:{redis_port}")
        assert relevance.filter("Where is Paris?", ["Paris is in France."]).verdicts[0].judged
        process.terminate()
        assert process.wait(30) == 0
    assert (tmp_path / "appendonlydir").exists()
