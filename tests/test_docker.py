"""docker/, as far as that goes without an engine: Compose reads it, and its commands run here."""

import contextlib
import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import venv
from pathlib import Path

import httpx
import psycopg
import pytest

from jevfilter import ModerationClient, RelevanceFilter
from support.processes import ROOT, free_port, running, wait_for
from support.queues import installed

DOCKERFILE = (ROOT / "docker" / "Dockerfile").read_text().replace("\\\n", "")
PASSWORD = {"JEVFILTER_REDIS_PASSWORD": "s3cret/@", "JEVFILTER_POSTGRES_PASSWORD": "0ther/@"}
MODEL = "google/diffusiongemma-26B-A4B-it"
REVISION = "f7f5b7f5fa82ffc52addd066915886d497f5517b"


def compose(kind, variables=PASSWORD):
    command = [installed("compose", "docker-compose"), "-f", ROOT / f"docker/compose.{kind}.yaml"]
    command += ["config", "--format", "json"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def services(kind, **variables):
    done = compose(kind, PASSWORD | variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def instruction(name):
    return json.loads(re.search(rf"^{name} .*?(\[.*\])$", DOCKERFILE, re.MULTILINE)[1])


@pytest.mark.parametrize("kind", ["cpu", "gpu", "moderation"])
def test_nothing_is_root_unchecked_or_published_beyond_localhost(kind):
    for name, service in services(kind).items():
        assert service["user"].split(":")[0] not in {"0", "root"}
        assert name.endswith("worker") or service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
    assert "JEVFILTER_REDIS_PASSWORD" in compose(kind, {"JEVFILTER_POSTGRES_PASSWORD": "x"}).stderr


def test_vllm_gets_the_guides_model_and_flags():
    guide = (ROOT / "docs" / "gpu.md").read_text().replace("\\\n", "")
    expected = shlex.split(re.search(r"^vllm serve (.*)", guide, re.MULTILINE)[1])
    given = [part for word in services("gpu")["vllm"]["command"] for part in word.split("=")]
    apart = {"--host", "127.0.0.1", "--revision", REVISION}
    assert [w for w in given if w not in apart] == [w for w in expected if w not in apart]


@pytest.mark.parametrize(
    ("model", "revision", "served", "tokenizer"),
    [
        ("", "", REVISION, f"{MODEL}@{REVISION}"),
        ("", "abc", "abc", f"{MODEL}@abc"),
        ("acme/fp8", "", "main", ""),
        ("acme/fp8", "abc", "abc", ""),
    ],
)
def test_the_pinned_revision_is_only_the_default_models(model, revision, served, tokenizer):
    described = services("gpu", JEVFILTER_VLLM_MODEL=model, JEVFILTER_VLLM_REVISION=revision)
    name, *flags = described["vllm"]["command"]
    assert name == (model or MODEL)
    assert [flag for flag in flags if "revision" in flag][-1] == f"--revision={served}"
    assert described["worker"]["command"][-1].partition("?tokenizer=")[2] == tokenizer


def test_health_checks_skip_the_proxy_and_vllm_reports_no_usage():
    described = services("gpu", NO_PROXY="hub.example")
    assert described["vllm"]["environment"]["VLLM_NO_USAGE_STATS"] == "1"
    for name in ("vllm", "worker"):
        for spelling in ("NO_PROXY", "no_proxy"):
            hosts = described[name]["environment"][spelling].split(",")
            assert {"127.0.0.1", "vllm", "hub.example"} <= set(hosts)


def build(folder, arguments):
    """Do the Dockerfile's COPY and pip steps, and give the folder with its programs."""
    source = folder / "source"
    source.mkdir()
    sent = (ROOT / "docker" / "Dockerfile.dockerignore").read_text().split()
    for line in re.findall(r"^COPY (.*)", DOCKERFILE, re.MULTILINE):
        for name in line.split()[:-1]:
            assert f"!{name}" in sent
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    venv.create(folder / "image", symlinks=True)
    step = re.search(r"^RUN pip (.*?) +&&", DOCKERFILE, re.MULTILINE)[1]
    for name, default in re.findall(r"^ARG (\w+)=(.*)", DOCKERFILE, re.MULTILINE):
        step = step.replace(f"${{{name}}}", arguments.get(name, default))
    pip = [sys.executable, "-m", "pip", "--python", folder / "image", "--quiet"]
    subprocess.run([*pip, *shlex.split(step)], cwd=source, check=True)
    return folder / "image" / "bin"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Gives a service's programs. Services with the same build arguments share them."""

    @functools.cache
    def built(**arguments):
        return build(tmp_path_factory.mktemp("image"), arguments)

    return lambda service: built(**service["build"].get("args", {}))


@pytest.mark.install
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_redis_and_the_worker_run_and_become_healthy(kind, tmp_path, stub, image):
    described, redis_port, metrics_port = services(kind), str(free_port()), str(free_port())
    redis, worker = described["redis"], described["worker"]
    programs = image(worker)
    path = f"{programs}:{installed('redis-8', 'redis-server').parent}"
    here = {"redis://redis": "redis://127.0.0.1", "http://vllm:8000": stub.url}
    here |= {"6379": redis_port, "9464": metrics_port, "0.0.0.0": "127.0.0.1"}
    here[f"{MODEL}@{REVISION}"] = stub.models[0]["root"]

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


def add_login(postgresql, variables):
    """Do what PostgreSQL's image does at its first start."""
    user, password = variables["POSTGRES_USER"], variables["POSTGRES_PASSWORD"]
    with psycopg.connect(postgresql.url(), autocommit=True) as connection:
        connection.execute(f"CREATE USER {user} PASSWORD '{password}'")
        connection.execute(f"CREATE DATABASE {user} OWNER {user}")
        rules = Path(connection.execute("SHOW hba_file").fetchone()[0])
        rules.write_text(f"host all {user} all scram-sha-256\n{rules.read_text()}")
        connection.execute("SELECT pg_reload_conf()")


@pytest.mark.install
def test_the_moderation_service_runs_from_the_default_image(tmp_path, stub, postgresql, image):
    """The chart needs that image too. A stub stands in for the models, which load slowly."""
    described, log = services("moderation"), tmp_path / "log"
    add_login(postgresql, described["postgresql"]["environment"])
    programs = [image(described["server"])]
    programs += [installed("redis-8", "redis-server").parent]
    programs += [installed("postgresql", "postgres").parent, os.defpath]
    ports = {"6379": free_port(), "8080": free_port(), "5432": postgresql.port}
    metrics_ports = {name: free_port() for name in described}
    described["redis"]["command"] += ["--bind", "127.0.0.1", "--port", "6379"]
    described["worker"]["command"] += ["--judge", "STUB"]

    def local(name, command):
        """The arguments of `Popen`, for a command inside a service."""
        here = ports | {"9464": metrics_ports[name], "STUB": f"vllm:{stub.url}", "$$": "$"}
        here |= {"//redis": "//127.0.0.1", "@postgresql": "@127.0.0.1", "0.0.0.0": "127.0.0.1"}

        def moved(text):
            return re.sub("|".join(map(re.escape, here)), lambda match: str(here[match[0]]), text)

        variables = {k: moved(v) for k, v in described[name]["environment"].items() if v}
        variables["PATH"] = ":".join(map(str, programs))
        return list(map(moved, command)), {"env": variables, "cwd": tmp_path}

    def execute(name, command):
        command, options = local(name, command)
        return subprocess.run(command, capture_output=True, text=True, **options)

    def is_healthy(name):
        assert all(process.poll() is None for process in processes.values()), log.read_text()
        check = described[name].get("healthcheck", {"test": ["CMD", *instruction("HEALTHCHECK")]})
        return not execute(name, check["test"][1:]).returncode

    with contextlib.ExitStack() as stack:
        processes = {}
        for name in ("redis", "server", "worker", "moderation-worker"):
            service = described[name]
            inherited = instruction("ENTRYPOINT") if "build" in service else []
            command, options = local(
                name, (service["entrypoint"] or inherited) + service["command"]
            )
            processes[name] = stack.enter_context(running(command, log, **options))
        for name in described:
            wait_for(lambda name=name: is_healthy(name) or time.sleep(0.5), 120, name)
        client = ModerationClient(f"redis://:s3cret%2F%40@127.0.0.1:{ports['6379']}")
        event = client.moderate("Hello", id="first")
        assert event.verdict.judged
        url = f"http://127.0.0.1:{ports['8080']}/v1/moderation/items/first"
        assert httpx.get(url).status_code == 401
        key = execute("server", ["jevfilter", "keys", "add", "shop"]).stdout.strip()
        headers = {"Authorization": f"Bearer {key}"}
        assert (
            wait_for(lambda: httpx.get(url, headers=headers).json().get("action")) == event.action
        )
        synced = execute("redis", ["redis-cli", "-p", "6379", "config", "get", "appendfsync"])
        assert "always" in synced.stdout
        for process in reversed(processes.values()):
            process.terminate()
            assert process.wait(30) == 0
