"""`jevfilter worker` and `jevfilter status` as an operator meets them, and the real models."""

import json
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.parser import text_string_to_metric_families

from jevfilter import RelevanceFilter
from jevfilter.cli.main import main
from support.processes import ROOT, free_port, wait_for
from support.queues import GatedJudge, Queue, get, outcome, send

DATA = ROOT / "examples" / "data"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with Queue(tmp_path_factory.mktemp("local")) as queue:
        queue.command("--judge", "local", "--warm", "safety")
        yield queue


def numbers_and_rest(text):
    pattern = r"\d+\.\d+(?:e-\d+)?|\d+e-\d+"
    return list(map(float, re.findall(pattern, text))), re.sub(pattern, "#", text)


def assert_alike(embedded, queued):
    (expected, words), (found, same_words) = map(numbers_and_rest, (embedded, queued))
    assert expected
    assert found == pytest.approx(expected, abs=0.01)
    assert words == same_words


@pytest.mark.parametrize(
    "arguments",
    [
        ["filter", DATA / "passages.jsonl", "--screen-injection"],
        ["moderate", DATA / "comments.csv"],
        ["ask", DATA / "comments.csv", "--yes-no", "Is the customer happy?"],
        ["ask", DATA / "comments.csv", "--choice", "Who writes?", "--options", "buyer,spammer"],
        ["ask", DATA / "comments.csv", "--score", "Mood?", "--levels", "bad,neutral,good"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_the_commands_give_the_same_through_the_queue(local, arguments, capsys):
    def output(judge):
        assert main([*map(str, arguments), "--judge", judge]) == 0
        return capsys.readouterr().out

    assert_alike(output("local"), output(local.url))


@pytest.mark.parametrize("name", ["quickstart.py", "with_langchain.py", "with_llama_index.py"])
def test_so_do_the_examples(local, name, monkeypatch):
    def output(judge):
        monkeypatch.setenv("JEVFILTER_JUDGE", judge)
        command = [sys.executable, "-X", "importtime", ROOT / "examples" / name]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert ("onnxruntime" in done.stderr) == (judge == "local")
        return done.stdout

    assert_alike(output("local"), output(local.url))


def metrics(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {
        (sample.name.removeprefix("jevfilter_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_and_status_agree_with_what_happened(queue, capsys):
    port, client = free_port(), queue.client()
    worker = queue.worker(GatedJudge(capacity=1), metrics_port=port, quota_mb=0.01)
    assert [outcome(send(client, text)).judged for text in "aab"] == [True] * 3
    for number in range(5):
        send(client, f"hold {number}", lane="bulk", tenant="night\x1b")
    assert (
        outcome(send(client, "a" * 20_000, lane="bulk", tenant="night\x1b")).cause == "overloaded"
    )
    wait_for(lambda: metrics(port)["queue_oldest_wait_seconds", "bulk"] > 1.2)
    found = metrics(port)
    expected = {
        ("items_total", "interactive", "judged"): 2,
        ("items_total", "interactive", "cached"): 1,
        ("judge_seconds_count", "interactive"): 2,
        ("wait_seconds_count", "bulk"): 2,
        ("queue_waiting", "bulk"): 3,
        ("queue_waiting", "interactive"): 0,
        ("queue_refused_total",): 1,
        ("worker_running",): 2,
        ("worker_ready",): 1,
        ("worker_info", "timed", "ready"): 1,
    }
    assert {key: found[key] for key in expected} == expected
    guide = (ROOT / "docs" / "operations.md").read_text().partition("| Metric,")[2]
    guide = guide.partition("\n\n")[0]
    rows = "".join(line.split("|")[1] for line in guide.splitlines() if line.startswith("| `"))
    for name in re.findall(r"`(\w+)`", rows):
        assert f"# TYPE jevfilter_{name} " in get(port, "/metrics")[1], name

    assert main(["status", "--redis", queue.url]) == 0
    out = capsys.readouterr().out
    assert re.search(r"tenant 'night\\x1b' +3 +2 ", out)
    assert "Cache hits: 20.0%. Refused: 1." in out
    worker.stop()
    wait_for(lambda: get(port, "/readyz") == (503, "draining\n"))
    wait_for(lambda: main(["status", "--redis", queue.url]) == 1)
    capsys.readouterr()
    main(["status", "--redis", queue.url, "--format", "json"])
    assert json.loads(capsys.readouterr().out)[0]["lanes"]["bulk"]["running"] == 2


def test_status_with_nothing_there(queue, capsys, monkeypatch):
    monkeypatch.setenv("JEVFILTER_JUDGE", f"{queue.url}?tenant=shop")
    assert main(["status"]) == 1
    assert "no workers" in capsys.readouterr().out
    assert main(["status", "--redis", f"redis://:secret@127.0.0.1:{free_port()}"]) == 1
    assert "cannot reach Redis" in capsys.readouterr().err
    assert main(["status", "--redis", "localhost"]) == 2


def test_a_port_that_is_taken_is_named(queue):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--redis", queue.url, "--metrics-port", str(taken.getsockname()[1])]
        command = [sys.executable, "-m", "jevfilter", "worker", *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "cannot serve metrics" in done.stderr) == (2, True)


def test_a_trace_crosses_the_queue_and_the_log_is_json_without_secrets(queue, stub):
    exports = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            exports.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    collector = queue.enter_context(HTTPServer(("127.0.0.1", 0), Collector))
    threading.Thread(target=collector.serve_forever).start()
    queue.callback(collector.shutdown)
    endpoint = f"http://127.0.0.1:{collector.server_port}"
    judge = "vllm:" + stub.url.replace("//", "//me:secret@")
    worker = queue.command(
        "--judge", judge, "--quota", "a=b=1", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint
    )
    relevance = RelevanceFilter(queue.url)
    relevance.filter("untraced", ["a"])
    with TracerProvider().get_tracer("test").start_as_current_span("query") as parent:
        relevance.filter("secret", ["secret one", "secret two"])
    worker.terminate()
    assert worker.wait(30) == 0

    spans = [
        span
        for export in map(ExportTraceServiceRequest.FromString, exports)
        for resource in export.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    context = parent.get_span_context()
    expected = "jevfilter.judge", context.trace_id.to_bytes(16), context.span_id.to_bytes(8)
    assert [(span.name, span.trace_id, span.parent_span_id) for span in spans] == [expected] * 2
    assert {"Connected", "The judge is up", "Stopped"} <= {line["event"] for line in queue.log()}
    assert "secret" not in str(queue.log()) + str(exports)
