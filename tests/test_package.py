"""What a user gets: the public names, light imports, and installs outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
HEAVY = """aiohttp huggingface_hub langchain_core llama_index numpy onnx onnxruntime opentelemetry
    fastapi matplotlib prometheus_client redis scipy sklearn sqlalchemy tokenizers torch
    confusable_homoglyphs wordninja"""
PACKAGES = ("jevfilter", "langchain_jevfilter", "llama_index_jevfilter")


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done


def imported_by(*arguments):
    lines = run(sys.executable, "-X", "importtime", *arguments).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


@pytest.mark.parametrize(
    "arguments", [("-c", "import jevfilter"), ("-m", "jevfilter", "filter", "--help")]
)
def test_importing_and_help_load_nothing_heavy(arguments):
    modules = imported_by(*arguments)
    assert "pydantic" in modules
    assert not modules & set(HEAVY.split())


@pytest.fixture
def project(tmp_path):
    """The files that git would track, in a repository of their own."""
    copy = tmp_path / "project"
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", *ignored))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *step, cwd=copy)
    return copy


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    """The `bin` folder of a new, empty environment."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    venv.create(tmp_path / "env", with_pip=True, symlinks=os.name != "nt")
    return tmp_path / "env" / "bin"


def check_main_job(scripts):
    rows = run(scripts / "jevfilter", "filter", ROOT / "examples/data/passages.jsonl").stdout
    actions = [json.loads(line)["jevfilter"]["action"] for line in rows.splitlines()]
    assert actions == ["keep", "drop", "keep", "keep", "drop"]
    assert "torch" not in run(scripts / "pip", "freeze").stdout


@pytest.mark.install
def test_installed_from_a_wheel(project, scripts, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, project)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        files = archive.namelist()
    assert all(f"{name}/py.typed" in files for name in PACKAGES)
    assert any(file.endswith("LICENSE") for file in files)

    run(scripts / "pip", "install", wheel)
    assert "'local' extra" in run(scripts / "jevfilter", "moderate", "-", status=2, input="").stderr
    for name, extra in (("langchain", "langchain"), ("llama_index", "llama-index")):
        failed = run(scripts / "python", "-c", f"import {name}_jevfilter", status=1)
        assert f"'{extra}' extra" in failed.stderr

    assert "'server' extra" in run(scripts / "jevfilter", "serve", status=2).stderr

    run(scripts / "pip", "install", f"{wheel}[server]")
    run(scripts / "jevfilter", "keys", "add", "app")  # The migrations are in the wheel.
    assert {"page.js", "take.lua", "safety.toml"} <= {Path(file).name for file in files}
    run(
        scripts / "python",
        "-c",
        "import jevfilter.services.server.serving, jevfilter.services.moderation.loop",
    )


@pytest.mark.install
def test_installed_from_a_git_url(project, scripts, tmp_path, monkeypatch):
    monkeypatch.setenv("JEVFILTER_CACHE", str(tmp_path / "converted"))
    # Older versions of pip need a host in the URL.
    run(scripts / "pip", "install", f"jevfilter-rag[local] @ git+file://localhost{project}")
    check_main_job(scripts)
