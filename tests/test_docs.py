"""Runs the code in the README and the docs, and the examples, on the real models."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from jevfilter import LocalJudge, Policy
from jevfilter.cli.main import main
from jevfilter.services.moderation.settings import Settings
from jevfilter.services.moderation.tenants import Tenants
from support.processes import free_port, running, wait_for
from support.redis_server import any_server

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def example(name):
    command = [sys.executable, ROOT / "examples" / name]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def without_numbers(text):
    return re.sub(r"\d\.\d{3}", "#", text)


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pages_with("python")
def test_python_blocks_run_and_print_what_they_say(page, capsys, request):
    from langchain_core.documents import Document
    from langchain_core.embeddings import DeterministicFakeEmbedding
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.vectorstores import InMemoryVectorStore
    from llama_index.core import SummaryIndex
    from llama_index.core.llms import MockLLM
    from llama_index.core.schema import TextNode

    texts = ["The battery lasts about 80 kilometres.", "We hire mechanics every spring."]
    embedding = DeterministicFakeEmbedding(size=4)
    names = {  # What the docs take for granted in a reader's own program.
        "store": InMemoryVectorStore.from_documents(list(map(Document, texts)), embedding),
        "chat_model": FakeListChatModel(responses=["About 80 kilometres."]),
        "index": SummaryIndex([TextNode(text=text) for text in texts]),
        "llm": MockLLM(),
    }
    if page.name == "moderation.md":
        service = request.getfixturevalue("service")
        service.worker("local", policy="spam")
        names["redis_url"] = service.url
    if page.name == "server.md":
        names["server_url"] = request.getfixturevalue("service").server(LocalJudge())
    for code in blocks(page, "python"):
        exec(code, names)
        promised = re.findall(r"^\s*print\(.*\)  # (.*)", code, re.MULTILINE)
        assert capsys.readouterr().out.splitlines() == promised


@pages_with("toml")
def test_policy_blocks_load(page, tmp_path):
    for text in blocks(page, "toml"):
        (tmp_path / "policy.toml").write_text(text)
        if "[tenants." in text:
            assert Tenants(Settings(), tmp_path / "policy.toml", with_webhooks=False).get("acme")
            continue
        policy = Policy.load(tmp_path / "policy.toml")
        assert policy.filter or policy.moderation


def test_commands_run(capsys):
    lines = [line for page in PAGES for code in blocks(page, "sh") for line in code.splitlines()]
    commands = {line for line in lines if line.startswith("jevfilter ")}
    assert commands
    for line in sorted(commands):
        assert main(shlex.split(line, comments=True)[1:]) == 0, line
        assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_quickstart_prints_what_the_readme_shows():
    shown = blocks(ROOT / "README.md", "text")[0]
    assert without_numbers(example("quickstart.py")) == without_numbers(shown)


def test_the_langchain_example():
    lines = example("with_langchain.py").splitlines()
    assert lines[1].endswith("Batteries")
    assert "stopped" in lines[-1]


def test_the_corrective_retrieval_example():
    first, second, third = example("corrective_retrieval.py").splitlines()[1::2]
    assert first.startswith("  after 1: The battery")
    assert re.match("  after 2: .*ten years", second)
    assert third == "  after 2: The handbook does not say."


@pytest.mark.parametrize("framework", ["langchain", "llama_index"])
def test_the_whole_path_retries_and_declines(framework):
    lines = example(f"grounded_{framework}.py").splitlines()
    assert lines[1].endswith("supported: It charges in 25 minutes.")
    assert lines[2].startswith("  The battery lasts about 80 kilometres.")
    assert lines[-1] == "  The handbook does not say."


def test_the_llama_index_example():
    lines = example("with_llama_index.py").splitlines()
    assert lines[0].endswith("Batteries")
    assert lines[-1] == "Not supported: It charges in ten minutes."


def test_the_demo_starts_the_whole_service_ready_to_review(tmp_path):
    port, log = free_port(), tmp_path / "log"
    variables = os.environ | {"PATH": f"{Path(any_server()).parent}:{os.environ['PATH']}"}
    command = [sys.executable, ROOT / "examples" / "moderation_service.py", port]
    with running(command, log, env=variables) as process:
        try:
            found = wait_for(
                lambda: process.poll() or re.search(r"password (\S+)", log.read_text()), 600
            )
            assert process.poll() is None, log.read_text()
            url = f"http://localhost:{port}/review"
            with httpx.Client(base_url=url, headers={"X-Jevfilter-Review": "1"}) as page:
                page.post("/login", json={"name": "demo", "password": found[1]})
                assert page.post("/desk", json={"do": "look"}).json()["count"] >= 3
                tried = page.post("/try-post", json={"text": "I will kill you."}, timeout=300)
                assert tried.json()["verdict"]["action"] == "block"
        finally:
            process.terminate()
            assert process.wait(60) == 0


def test_the_example_policy_serves_both_commands(command):
    data = ROOT / "examples" / "data"
    policy = ("--policy", data / "policy.toml")
    filtered = command("filter", (data / "passages.jsonl").read_bytes(), *policy).reports
    assert [report["reason"] for report in filtered[:3]] == [
        "relevant",
        "below_threshold",
        "screened",
    ]
    moderated = command("moderate", (data / "comments.csv").read_bytes(), *policy).reports
    flagged = [report["action"] != "allow" and report["rule"] for report in moderated]
    assert flagged.pop(3) in {"violence", "legal"}  # The model is as sure of one as of the other.
    assert flagged == [False, False, "spam", "legal"]
