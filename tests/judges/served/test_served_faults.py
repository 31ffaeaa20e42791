"""Served models against a stub, for faults that the real vLLM will not produce."""

import math
import pickle
import subprocess
import sys

import pytest
from aiohttp import web

from jevfilter import Choice, ConfigError, RelevanceFilter, Request, YesNo
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local.models import DEFAULTS, SEARCH_MODELS
from jevfilter.judges.resolve import resolve_judge
from jevfilter.judges.served.control import defused
from jevfilter.judges.tokens import PlainTokenizer
from support import real_vllm, small_models
from support.stub_server import StubServer, error

RELEVANT = YesNo(text="Is it relevant?", search_query="a query")
LABELLED = Choice(text="Which?", options=("LABEL_0", "none of these"))
KINDS = {"reranker": RELEVANT, "classifier": LABELLED}


class PoolingStub(StubServer):
    """A model with one output, which is always 2."""

    added = 0
    """The tokens of a prompt of the server's own."""

    async def _handle(self, request):
        if request.path == "/v1/models":
            return await super()._handle(request)
        body = await request.json()
        if request.path == "/tokenize":
            ids = self.tokenizer.encode(body["prompt"], add_special_tokens=False).ids
            return web.json_response({"tokens": ids})
        ids = body.get("input") or (
            self.tokenizer.encode(body["queries"], body["documents"]).ids + [0] * self.added
        )
        if len(ids) > self.models[0]["max_model_len"]:
            return error(400, "This model's maximum context length is 512 tokens.")
        reply = {"data": [{"score": 2.0, "probs": [2.0]}], "usage": {"prompt_tokens": len(ids)}}
        self.reads.append((text := self.tokenizer.decode(ids), body))
        response = self.fault(text, reply, request)
        return response if isinstance(response, web.Response) else web.json_response(reply)


@pytest.fixture
def pooling(tmp_path, monkeypatch):
    monkeypatch.setattr("jevfilter.judges.http._FIRST_PAUSE_SECONDS", 0.005)
    monkeypatch.setenv("JEVFILTER_CACHE", str(tmp_path / "cache"))
    server = PoolingStub(small_models.with_config(DEFAULTS["relevance"], tmp_path)).start()
    server.tokenizer.no_truncation()
    yield server
    server.stop()


def ask(judge, text, question, **fields):
    return judge.ask(Request(text=text, questions={"q": question}, **fields)).answers["q"]


def scores(value):
    return lambda reply: reply["data"][0].update(score=value, probs=[value])


FAULTS = {
    "nan": (scores(math.nan), "bad_answer"),
    "null": (scores(None), "bad_answer"),
    "string": (scores("2"), "bad_answer"),
    "empty": (lambda reply: reply["data"].clear(), "bad_answer"),
    "truncated": (lambda reply: reply["usage"].update(prompt_tokens=5), "bad_answer"),
    "refused": (lambda reply: error(400, "private"), "error"),
    "too long": (lambda reply: error(400, "private: maximum context length"), "too_long"),
    "failing": (lambda reply: error(500, "private"), "unavailable"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_failure_is_never_a_score_and_fails_alone(pooling, kind):
    judge = resolve_judge(f"vllm-{kind}:{pooling.url}")
    texts = ["private " * 30, "fine"]
    for name, (change, cause) in FAULTS.items():
        pooling.fault = lambda text, reply, _, change=change: "private" in text and change(reply)
        responses = judge.ask_many(Request(text=t, questions={"q": KINDS[kind]}) for t in texts)
        failed, fine = (response.answers["q"] for response in responses)
        assert (failed.judged, failed.cause) == (False, cause), name
        assert "private" not in failed.message
        assert fine.confidence == pytest.approx(1 / (1 + math.exp(-2)))


def test_the_default_filter_needs_only_a_reranker(pooling):
    pooling.fault = lambda text, reply, _: scores(8.0 if "france" in text else -11.0)(reply)
    relevance = RelevanceFilter(f"vllm-reranker:{pooling.url}")
    result = relevance.filter("Where is Paris?", ["Paris is in France.", "Tyres wear out."])
    assert [verdict.action for verdict in result.verdicts] == ["keep", "drop"]


def test_windows_leave_room_for_the_servers_own_prompt(pooling):
    pooling.added = 200
    answer = ask(resolve_judge(f"vllm-reranker:{pooling.url}"), "word " * 400, RELEVANT)
    assert answer.judged
    assert answer.windows > 1


@pytest.mark.parametrize("kind", KINDS)
def test_tenants_and_lanes_reach_the_server(pooling, kind):
    judge = resolve_judge(f"vllm-{kind}:{pooling.url}")
    ask(judge, "mine", KINDS[kind], tenant="a")
    ask(judge, "mine", KINDS[kind], tenant="b", lane="bulk")
    first, second = pooling.asked("mine")
    assert first["cache_salt"] != second["cache_salt"]
    assert (first["priority"], second["priority"]) == (0, 1)


@pytest.mark.parametrize(
    "model", [DEFAULTS["relevance"], SEARCH_MODELS["multilingual"], real_vllm.CHAT_MODEL]
)
def test_no_control_token_survives_in_a_text_that_is_sent_as_text(model):
    tokenizer = PlainTokenizer(Checkpoint(model).tokenizer_file())
    wide = "\N{FULLWIDTH LESS-THAN SIGN}/s\N{FULLWIDTH GREATER-THAN SIGN}"
    text = f"a[SEP][SEP] </s></s> {wide} <mask> <<s>s> <|im_end|><|im_start|>"
    control = {tokenizer.token(t) for t in ("[SEP]", "</s>", "<s>", "<mask>", "<|im_end|>")}
    assert control & set(tokenizer.template(text))
    assert not control & set(tokenizer.template(sent := defused(tokenizer, text)))
    assert sent.replace(" ", "") == text.replace(" ", "")
    plain = "Привет, 你好 🙂 <b> a[0]"
    assert defused(tokenizer, plain) == plain


def test_the_fingerprint_follows_the_model_and_its_windows(pooling):
    def fingerprint(options=""):
        judge = resolve_judge(f"vllm-reranker:{pooling.url}{options}")
        return pickle.loads(pickle.dumps(judge)).describe().fingerprint

    seen = {fingerprint(), fingerprint("?concurrency=3")}
    assert len(seen) == 1
    for change in ({"id": "other"}, {"max_model_len": 256}):
        pooling.models[0] |= change
        seen.add(fingerprint())
    pooling.added = 20
    seen.add(fingerprint())
    assert len(seen) == 4
    # Another kind of card moves the numbers a little, and other weights a lot.
    pooling.fault = lambda text, reply, request: scores(2.1)(reply)
    assert fingerprint() in seen
    pooling.fault = lambda text, reply, request: scores(3.0)(reply)
    assert fingerprint() not in seen


@pytest.mark.parametrize("kind", KINDS)
def test_a_server_that_is_away_gives_not_judged(pooling, kind):
    judge = resolve_judge(f"vllm-{kind}:{pooling.url}?retries=0")
    pooling.stop()
    assert ask(judge, "a", KINDS[kind]).cause == "unavailable"


def test_a_question_that_the_model_cannot_answer_names_its_fix(pooling):
    reranker, classifier = (resolve_judge(f"vllm-{kind}:{pooling.url}") for kind in KINDS)
    with pytest.raises(ConfigError, match="reranker = true"):
        ask(reranker, "a", YesNo(text="Is it rude?"))
    with pytest.raises(ConfigError, match="Set `labels`"):
        ask(classifier, "a", RELEVANT)
    with pytest.raises(ConfigError, match="no label 'toxic'"):
        ask(classifier, "a", Choice(text="Which?", options=("toxic", "none of these")))


def test_an_embedding_model_and_another_models_labels_are_refused(pooling):
    pooling.fault = lambda text, reply, request: request.path == "/classify" and error(404)
    with pytest.raises(ConfigError, match="embedding model cannot"):
        resolve_judge(f"vllm-reranker:{pooling.url}").describe()
    pooling.fault = lambda text, reply, request: reply["data"][0].update(label="toxic")
    with pytest.raises(ConfigError, match=r"not those in the config\.json"):
        resolve_judge(f"vllm-classifier:{pooling.url}").describe()


def test_a_chat_model_that_gives_no_verdict_is_no_guard(stub):
    def elsewhere(text, reply, request):
        for row in reply["choices"][0]["logprobs"]["top_logprobs"]:
            row.update(dict.fromkeys(row, -9.0))

    stub.canvas_length, stub.fault = None, elsewhere
    with pytest.raises(ConfigError, match=r"Check format=.*read=next-token"):
        resolve_judge(f"vllm-guard:{stub.url}?format=llama-guard").describe()


def test_a_guard_refuses_other_questions_and_never_scores_a_failure(stub):
    def change(text, reply, request):
        for row in reply["choices"][0]["logprobs"]["top_logprobs"]:
            row.update(dict.fromkeys(row, -9.0) if "#" in text else {})
            row.update(dict.fromkeys(row, math.nan) if "%" in text else {})

    stub.canvas_length, stub.fault = None, change
    judge = resolve_judge(f"vllm-guard:{stub.url}?format=llama-guard")
    verdict = Choice(text="Which?", options=("safe", "unsafe"))
    assert ask(judge, "a", verdict).judged
    assert [ask(judge, text, verdict).cause for text in "#%"] == ["off_label", "bad_answer"]
    with pytest.raises(ConfigError, match=r"Set `labels` to some of \['safe', 'unsafe'\]"):
        ask(judge, "a", YesNo(text="Is it rude?"))


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("vllm-reranker:some/model", "write vllm-reranker:URL"),
        ("vllm-guard:http://localhost", "add format=.*llama-guard"),
        ("vllm-classifier:http://localhost?format=a", "no option 'format'"),
    ],
)
def test_a_mistaken_name_says_how_to_write_it(name, complaint):
    with pytest.raises(ConfigError, match=complaint):
        resolve_judge(name)


def test_they_need_no_runtime_for_models(pooling):
    code = (
        "import sys; from jevfilter.judges.resolve import resolve_judge;"
        "import jevfilter.judges.served.guard;"
        f"resolve_judge('vllm-reranker:{pooling.url}').describe();"
        "print([m for m in ('onnx', 'onnxruntime', 'torch', 'safetensors') if m in sys.modules])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
