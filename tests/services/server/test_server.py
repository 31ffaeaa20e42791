"""The HTTP server: the services' own clients, its limits, and two outside suites."""

import asyncio
import gzip
import json
import re
import signal
import socket
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import cohere
import httpx
import openai
import pytest
import typesafe_sdk
import zstandard
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.postprocessor.cohere_rerank import CohereRerank as LlamaCohereRerank

from jevfilter import JevJudge, JudgeInfo, LocalJudge, NotJudged, RelevanceFilter, resolve_judge
from jevfilter.cli.main import main
from jevfilter.services.server.openai import CATEGORIES
from jevfilter.testing import ScriptedJudge
from support.moderation import RULE, served, stated
from support.processes import ROOT, free_port, running, wait_for
from support.queues import GatedJudge, get, missing
from support.timed_worker import expected

BIN = Path(sys.executable).parent
QUERY = "What is the capital of France?"
PASSAGES = ["Tyres wear out.", "Paris is the capital of France.", "France is in Europe."]
THREAT = "I will find you and kill you."
NOUL = {"q": {"type": "noul", "instructions": "Is it?"}}
BODIES = {
    "/v2/rerank": lambda text: {"query": "query", "documents": [text]},
    "/v1/rerank": lambda text: {"query": "query", "documents": [{"text": text}]},
    "/v1/moderations": lambda text: {"input": ["fine", text]},
    "/v1/systemone": lambda text: {"state": text, "questions": NOUL},
}


def any_question(request, name):
    """Unequal shares that depend on the text and the question alone."""
    question = request.questions[name]
    weights = [1 + expected(request.text + question.text + label) for label in question.labels]
    return {label: w / sum(weights) for label, w in zip(question.labels, weights, strict=True)}


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """The real models."""
    with served(LocalJudge(), "--database", tmp_path_factory.mktemp("real") / "db") as (url, _):
        yield url


async def both(client, async_client, call):
    return [await asyncio.to_thread(call, client), await call(async_client)]


async def test_coheres_clients(real):
    ours = [verdict.confidence for verdict in RelevanceFilter().filter(QUERY, PASSAGES).verdicts]
    asked = {"model": "rerank-v3.5", "query": QUERY, "documents": PASSAGES, "top_n": 2}
    for kinds in ((cohere.ClientV2, cohere.AsyncClientV2), (cohere.Client, cohere.AsyncClient)):
        clients = [kind(api_key="any", base_url=real) for kind in kinds]
        for reply in await both(*clients, lambda client: client.rerank(**asked)):
            assert [(r.index, r.relevance_score) for r in reply.results] == [
                (1, ours[1]),
                (2, ours[2]),
            ]
    documents = [{"title": text, "text": "Nothing."} for text in PASSAGES]
    asked |= {"documents": documents, "rank_fields": ["title", "text"], "return_documents": True}
    assert clients[0].rerank(**asked).results[0].document.title == PASSAGES[1]


def test_coheres_latest_clients(real):
    if not (folder := ROOT / "build" / "cohere").exists():
        missing("Cohere's latest client is not installed: run scripts/install")
    program = f"""
        import asyncio, sys
        sys.path.insert(0, {str(folder)!r})
        import cohere
        asked = dict(model="rerank-v3.5", query={QUERY!r}, documents={PASSAGES!r})
        for kind in (cohere.Client, cohere.ClientV2, cohere.AsyncClient, cohere.AsyncClientV2):
            reply = kind(api_key="any", base_url={real!r}).rerank(**asked)
            reply = asyncio.run(reply) if asyncio.iscoroutine(reply) else reply
            print(cohere.__version__[0], reply.results[0].index)
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    assert subprocess.check_output(command, text=True).splitlines() == ["7 1"] * 4


def test_the_frameworks_own_cohere_components(real):
    compressor = CohereRerank(model="rerank-v3.5", cohere_api_key="any", base_url=real, top_n=1)
    (best,) = compressor.compress_documents(list(map(Document, PASSAGES)), QUERY)
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in PASSAGES]
    reranker = LlamaCohereRerank(api_key="any", base_url=real, top_n=1)
    (node,) = reranker.postprocess_nodes(nodes, query_str=QUERY)
    assert best.page_content == node.text == PASSAGES[1]
    assert best.metadata["relevance_score"] == node.score > 0.5


async def test_openais_clients(real):
    options = {"api_key": "any", "base_url": f"{real}/v1", "_strict_response_validation": True}
    clients = openai.OpenAI(**options), openai.AsyncOpenAI(**options)
    for reply in await both(*clients, lambda c: c.moderations.create(input=["Thanks!", THREAT])):
        clean, threat = reply.results
        assert (clean.flagged, threat.flagged, threat.categories.violence) == (False, True, True)
        assert threat.category_scores.violence > 0.5 > clean.category_scores.violence
        asked = threat.category_applied_input_types.model_dump(by_alias=True)
        assert [name for name in CATEGORIES if not asked[name]] == [
            n for n in CATEGORIES if "/" in n
        ]
    blocks = [{"type": "text", "text": "Hello."}, {"type": "text", "text": THREAT}]
    assert [r.flagged for r in clients[0].moderations.create(input=blocks).results] == [True]
    with pytest.raises(openai.BadRequestError, match="No URL is fetched"):
        clients[0].moderations.create(input=[{"type": "image_url", "image_url": {"url": "a"}}])
    assert [model.id for model in clients[0].models.list()] == ["jevfilter"]


async def test_jevs_clients(real):
    options = {"api_key": "any", "base_url": real}
    clients = typesafe_sdk.TypeSafeClient(**options), typesafe_sdk.AsyncTypeSafeClient(**options)
    questions = {
        "happy": {"type": "noul", "instructions": "Is the customer happy?"},
        "pet": {
            "type": "choice",
            "instructions": "Which pet?",
            "criteria": {"cat": None, "dog": None},
        },
        "mood": {
            "type": "score",
            "instructions": "Sentiment?",
            "criteria": ["negative", "positive"],
        },
    }
    state = {"review": "I love it, and so does my dog!"}
    for reply in await both(*clients, lambda c: c.system_one(state=state, questions=questions)):
        happy, pet, mood = reply.answers.values()
        assert (happy.noul > 0.5, pet.choice, mood.score > 0.5) == (True, "dog", True)
    assert clients[0].models.list().models[0].name == "jevfilter"


def test_a_large_body_from_jevs_client_and_our_own_jev_judge(service):
    judge = ScriptedJudge(default=0.25)
    url, state = service.server(judge), "A long text. " * 1000
    client = typesafe_sdk.TypeSafeClient(api_key="any", base_url=url)  # It compresses with zstd.
    assert client.system_one(state=state, questions=NOUL).answers["q"].noul == 0.25
    assert judge.requests[0].text == state
    assert RelevanceFilter(JevJudge(url)).filter("query", ["text"]).verdicts[0].confidence == 0.25


def test_jevcompats_suite(service, tmp_path):
    key = service.run("keys", "add", "app").strip()
    url, report = service.server(ScriptedJudge(any_question)), tmp_path / "report.json"
    command = [BIN / "jevcompat", "test", url, "--key", key, "--json", report]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    statuses = {r["id"]: r["status"] for r in json.loads(report.read_text())["results"]}
    # It cannot try these two here. The tests without keys, and of the limits, cover them.
    others = {name: status for name, status in statuses.items() if status != "pass"}
    assert others.keys() == {"auth.ignored-when-off", "errors.shape"}, done.stdout


def test_schemathesis_finds_no_server_error_and_no_reply_unlike_its_schema(service, tmp_path):
    url = service.server(ScriptedJudge(any_question))
    command = [BIN / "schemathesis", "run", f"{url}/openapi.json", "--seed", "1", "-n", "25"]
    command += ["--checks", "not_a_server_error,response_schema_conformance"]
    command += ["--phases", "examples,coverage,fuzzing"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 300


@pytest.mark.parametrize("path", BODIES)
def test_not_judged_is_a_status_to_retry_and_a_limit_is_a_4xx(service, path):
    causes = ["unavailable", "overloaded", "off_label", "too_long"]
    script = {cause: NotJudged(cause=cause, message="the limit is 26") for cause in causes}
    url = service.server(ScriptedJudge(script | {"crash": ValueError("private")}, default=0.1))
    replies = [httpx.post(url + path, json=BODIES[path](text)) for text in ["crash", *causes]]
    statuses = [503, 503, 429, 200, 200] if "rerank" in path else [503, 503, 429, 503, 400]
    assert [reply.status_code for reply in replies] == statuses
    assert all(("retry-after" in r.headers) == (r.status_code in {429, 503}) for r in replies)
    assert "the limit is 26" in replies[-1].text
    assert "private" not in replies[0].text


def test_each_client_retries_what_was_not_judged(service):
    failed = set()

    def fails_once(request, name):
        is_first = request.text not in failed
        failed.add(request.text)
        return ConnectionError() if is_first else 0.25

    url = service.server(ScriptedJudge(fails_once), "--policy", "spam")
    moderated = openai.OpenAI(api_key="a", base_url=f"{url}/v1").moderations.create(input="a")
    ranked = cohere.ClientV2("a", base_url=url).rerank(model="m", query="q", documents=["b"])
    asked = typesafe_sdk.TypeSafeClient(api_key="a", base_url=url).system_one(
        state="c", questions=NOUL
    )
    assert moderated.results[0].category_scores.spam == ranked.results[0].relevance_score == 0.25
    assert asked.answers["q"].noul == 0.25


def test_a_canvas_of_26_options_is_named_as_the_limit(service, stub):
    url = service.server(resolve_judge(f"vllm:{stub.url}"))
    choice = {"type": "choice", "criteria": {f"option {n}": None for n in range(27)}}
    reply = httpx.post(f"{url}/v1/systemone", json={"state": "a", "questions": {"q": choice}})
    assert reply.status_code == 400
    assert "27 labels, over the limit of 26" in reply.json()["detail"]["message"]


def test_keys_name_the_tenant_and_are_limited_and_revoked(service, monkeypatch, policy_file):
    monkeypatch.setattr("jevfilter.services.server.backend._REFRESH_SECONDS", 0.05)
    policy_file(f"{RULE}threshold = 0.2")
    (tenants := service.folder / "t.toml").write_text(
        'version = 1\ntenants.acme.policy = "policy.toml"'
    )
    judge = ScriptedJudge(stated)
    url = service.server(judge, "--tenants", tenants)
    key = service.run("keys", "add", "app", "--tenant", "acme", "--per-minute", 2).strip()
    wait_for(lambda: httpx.get(f"{url}/v1/models").status_code == 401)

    def moderate(key):
        client = openai.OpenAI(api_key=key, base_url=f"{url}/v1", max_retries=0)
        return client.moderations.create(input="0.3").results[0]

    assert moderate(key).categories.rude
    assert moderate(key).flagged
    assert judge.requests[0].tenant == "acme"
    with pytest.raises(openai.RateLimitError) as raised:
        moderate(key)
    assert 1 < int(raised.value.response.headers["retry-after"]) <= 30
    with pytest.raises(openai.AuthenticationError, match="unknown or revoked"):
        moderate("wrong")
    with pytest.raises(cohere.UnauthorizedError, match="unknown or revoked"):
        cohere.ClientV2("wrong", base_url=url).rerank(model="m", query="q", documents=["a"])
    service.run("keys", "revoke", "app")
    headers = {"Authorization": f"Bearer {key}"}
    wait_for(lambda: httpx.get(f"{url}/v1/models", headers=headers).status_code == 401)
    assert httpx.get(f"{url}/v1/models").status_code == 401


def test_without_keys_it_keeps_to_this_machine(service, capsys):
    assert main(["serve", "--host", "0.0.0.0", "--database", service.place]) == 2
    assert "--no-keys" in capsys.readouterr().err
    for flags, status in (((), 403), (["--no-keys"], 200)):
        url = service.server(None, *flags)
        for headers in ({"Host": "elsewhere.test"}, {"Origin": "https://elsewhere.test"}):
            assert httpx.get(f"{url}/v1/models", headers=headers).status_code == status


def test_our_own_routes(service):
    keys = [service.run("keys", "add", name, "--tenant", name).strip() for name in ("a", "b")]
    url = service.server(ScriptedJudge(lambda r, _: OSError() if r.text == "?" else stated(r)))
    own, other = (
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {k}"}) for k in keys
    )
    body = {"query": "q", "documents": ["0.1", "0.9", "?"], "threshold": 0.5}
    filtered = own.post("/v1/filter", json=body).json()
    assert (filtered["kept"], filtered["verdicts"][2]["confidence"]) == ([1, 2], None)
    assert "top_n" in own.post("/v1/filter", json=body | {"top_n": 1}).json()["error"]["message"]
    assert own.post("/v1/moderate", json={"text": "?"}).json()["action"] == "review"

    item, place = {"id": "post/1", "text": "0.95"}, "/v1/moderation/items"
    assert own.post(place, json=item).status_code == 202
    assert own.get(f"{place}/post/1").status_code == 404
    service.worker()
    service.out(1, "a")
    assert own.get(f"{place}/post/1").json()["action"] == "block"
    assert other.get(f"{place}/post/1").status_code == 404
    assert own.post(place, json=item).status_code == 202
    assert own.post(place, json=item | {"text": "other"}).status_code == 409
    service.redis.kill()
    assert own.post(place, json=item | {"id": "2"}).status_code == 503
    assert 'route="/v1/filter",status="422"} 1' in httpx.get(f"{url}/metrics").text
    assert "://" not in httpx.get(f"{url}/docs").text


def test_bodies_past_a_limit_are_refused_in_bounded_memory(service):
    url = f"{service.server(None, '--max-body-mb', 1)}/v2/rerank"
    zeros, mb = b" " * 2**28, b" " * 2**20
    cases = [
        (mb + b"{}", {}, 413),
        (iter([mb] * 3), {}, 413),
        (gzip.compress(zeros, 4), {"Content-Encoding": "gzip"}, 413),
        (zstandard.compress(zeros), {"Content-Encoding": "zstd"}, 413),
        (b"{}", {"Content-Encoding": "zstd"}, 400),
        (gzip.compress(b"{}")[:-4], {"Content-Encoding": "gzip"}, 400),
        (b"{}", {"Content-Encoding": "br"}, 415),
        (b"[" * 1_000_000, {}, 400),
        (gzip.compress(b'{"query": "q", "documents": []}'), {"Content-Encoding": "gzip"}, 200),
    ]
    del zeros
    with httpx.Client() as client:
        tracemalloc.start()
        replies = [client.post(url, content=body, headers=headers) for body, headers, _ in cases]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert [reply.status_code for reply in replies] == [status for _, _, status in cases]
    assert "1,048,576 bytes" in replies[2].text
    assert "200 levels" in replies[-2].text
    assert peak < 20 * 2**20


def test_a_client_that_leaves_cancels_its_work(service):
    url = service.server(judge := GatedJudge())
    body = json.dumps({"query": "q", "documents": ["hold a", "hold b"]})
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as connection:
        head = f"POST /v2/rerank HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        wait_for(lambda: len(judge.requests) == 2)
    wait_for(lambda: len(judge.cancelled) == 2)
    wait_for(lambda: 'status="499"} 1' in httpx.get(f"{url}/metrics").text)
    assert service.backend.load.texts == 0


@pytest.mark.parametrize("by", ["count", "age"])
async def test_overload_is_shed_with_429s_and_it_recovers(service, monkeypatch, by):
    judge = GatedJudge()
    judge.info = JudgeInfo(fingerprint="small", capacity=1)
    if by == "age":
        monkeypatch.setattr("jevfilter.services.server.limits.STANDING_SECONDS", 0)
    url = service.server(judge, "--max-pending", 4 if by == "count" else 1000)
    async with httpx.AsyncClient(base_url=url) as client:

        def ask():
            return client.post("/v2/rerank", json={"query": "q", "documents": ["hold"] * 2})

        admitted = [asyncio.create_task(ask()) for _ in range(2)]
        await asyncio.to_thread(wait_for, lambda: service.backend.load.texts == 4)
        refused = await asyncio.gather(*(ask() for _ in range(18)))
        assert {(r.status_code, r.headers["retry-after"]) for r in refused} == {(429, "1")}
        judge.gate.set()
        assert [r.status_code for r in (*await asyncio.gather(*admitted), await ask())] == [200] * 3


def test_the_command_serves_and_stops_cleanly(tmp_path):
    port, log = free_port(), tmp_path / "log"
    with running([BIN / "jevfilter", "serve", "--port", port], log, cwd=tmp_path) as process:
        wait_for(lambda: get(port, "/readyz") == (200, "ready\n"), 60)
        body = {"query": QUERY, "documents": PASSAGES}
        reply = httpx.post(f"http://localhost:{port}/v2/rerank", json=body, timeout=120)
        assert reply.json()["results"][0]["index"] == 1
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert json.loads(log.read_text().splitlines()[0])["url"] == f"http://127.0.0.1:{port}"
