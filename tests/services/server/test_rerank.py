"""Rerank requests as other servers' users send them."""

import json

import httpx
import pytest
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.postprocessor.jinaai_rerank import JinaRerank
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

from jevfilter import LocalJudge, NotJudged
from jevfilter.testing import ScriptedJudge
from support.moderation import stated

RULE = '[filter.rules.relevance]\nquestion = "Does it help with {query}?"\naction = "keep"\n'
UNREADABLE = NotJudged(cause="unreadable", message="no tokens")
FAULTS = {"unreadable": UNREADABLE, "crash": ValueError("private"), "outage": ConnectionError()}


@pytest.fixture
def post(service, policy_file):
    def call(path, not_judged="keep", **body):
        policy = policy_file(f'{RULE}threshold = 0.5\nnot_judged = "{not_judged}"')
        judge = ScriptedJudge(lambda request, _: FAULTS.get(request.text) or stated(request))
        url = service.server(judge, "--filter-policy", policy)
        return httpx.post(url + path, content=json.dumps({"query": "q"} | body))

    return call


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_a_document_that_is_not_judged_is_ranked_as_the_policy_would_and_marked(post, path):
    documents = ["0.1", "unreadable", "0.9 \ud83d", {"image": "a.png"}, "crash", None]
    results = post(path, documents=documents).json()["results"]
    assert [(r["index"], r.get("jevfilter", {}).get("cause")) for r in results] == [
        (2, None),
        (1, "unreadable"),
        (3, "unreadable"),
        (4, "error"),
        (5, "bad_input"),
        (0, None),
    ]
    assert results[1]["jevfilter"] == {
        "judged": False,
        "action": "keep",
        "cause": "unreadable",
        "error": "no tokens",
    }
    dropped = post(path, "drop", documents=documents[:3]).json()["results"]
    assert [(r["index"], r["relevance_score"]) for r in dropped] == [(2, 0.9), (0, 0.1), (1, 0)]
    assert post(path, "raise", documents=documents[:3]).status_code in {400, 422}
    assert post(path, documents=["0.9", "outage"]).status_code == 503


def test_jinas_and_vllms_bodies(post):
    parts = {"content": [{"type": "text", "text": "0.7"}]}
    body = {"documents": [{"text": "0.1"}, "0.9", parts], "top_n": 0, "return_documents": True}
    reply = post("/v2/rerank", **body, query={"text": "q"}, model="any").json()
    assert [r["document"] for r in reply["results"]] == [{"text": "0.9"}, parts, {"text": "0.1"}]
    assert (reply["model"], reply["usage"]["total_tokens"] > 0) == ("any", True)
    assert post("/rerank", documents="0.9").json()["results"] == [
        {"index": 0, "relevance_score": 0.9, "document": {"text": "0.9"}}
    ]
    assert "`text`" in post("/v1/rerank", documents=[{"body": "0.9"}]).json()["detail"]
    assert post("/v1/rerank", documents=["a"] * 2001).status_code == 400


def test_text_embeddings_inferences_shape(post):
    assert post("/rerank", texts=["0.1", "0.9"], truncate=True).json() == [
        {"index": 1, "score": 0.9},
        {"index": 0, "score": 0.1},
    ]
    assert post("/rerank", texts=["0.5"], raw_scores=True, return_text=True).json() == [
        {"index": 0, "score": 0, "text": "0.5"}
    ]
    refused = post("/rerank")
    assert (refused.status_code, refused.json()["error_type"]) == (422, "Validation")


def test_real_clients_and_messy_requests_on_the_real_model(service):
    url, query = service.server(LocalJudge()), "What is the capital of France?"
    texts = ["Tyres wear out.", "Paris is the capital of France."]
    for client in (
        JinaRerank(top_n=1, base_url=f"{url}/v1", api_key="any"),
        TextEmbeddingInference(top_n=1, base_url=url),
    ):
        nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
        assert [n.text for n in client.postprocess_nodes(nodes, query_str=query)] == texts[1:]
    long = "We spent the summer cycling along rivers, and the weather was fine. " * 3000 + query
    body = {"query": long, "documents": [texts[0], f"{texts[1]} \ud83d", "a" * 1_000_001]}
    results = httpx.post(f"{url}/v2/rerank", content=json.dumps(body), timeout=120).json()[
        "results"
    ]
    assert [(r["index"], "jevfilter" in r) for r in results] == [(1, False), (2, True), (0, False)]


def test_every_route_is_documented_with_examples_that_work(service):
    url = service.server(ScriptedJudge(default=0.5))
    described = httpx.get(f"{url}/openapi.json").json()

    def example(content):
        schema = (media := content["application/json"])["schema"]
        name = schema.get("anyOf", [schema])[-1]["$ref"].rpartition("/")[2]
        return media.get("example") or described["components"]["schemas"][name]["examples"][0]

    for path, methods in described["paths"].items():
        for operation in (one for one in methods.values() if one["tags"] != ["operations"]):
            responses = operation["responses"]
            assert example(responses[status := min(responses)]["content"])
            assert responses["4XX"]["content"]["application/json"]["schema"]
            if body := operation.get("requestBody"):
                reply = httpx.post(url + path.replace("{id}", "a"), json=example(body["content"]))
                assert reply.status_code == int(status), path
