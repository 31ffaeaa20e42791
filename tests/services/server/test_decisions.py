"""`/v1/decisions` against vLLM's own models and OpenAI's client, and images in both dialects."""

import base64
import io
import json
import subprocess

import httpx
import openai
import pytest
from PIL import Image as Pillow

from jevfilter import Answer, JudgeInfo, NotJudged
from jevfilter.testing import ScriptedJudge
from support import real_vllm
from support.moderation import served

PREDICATE = {"type": "predicate", "name": "happy", "instructions": "Is it praise?"}
CHOICES = [{"value": "true", "description": "The word."}, {"value": True}, {"value": "no"}]
LEVELS = [{"label": "low"}, {"label": "mid", "description": "So-so."}, {"label": "high"}]
PARTS = [{"type": "input_text", "text": text} for text in ("two", "three")]
BODY = {
    "model": "any",
    "input": [{"role": "user", "content": "one"}, {"role": "user", "content": PARTS}],
    "questions": [
        PREDICATE,
        {"type": "choice", "name": "happy", "instructions": "Which?", "choices": CHOICES},
        {"type": "score", "instructions": "", "levels": LEVELS},
    ],
    "safety_identifier": "somebody",
}
SHARES = {2: [0.75, 0.25], 3: [0.125, 0.5, 0.375]}
OFF_LABEL = 0.25

AS_VLLM = """
import json, sys
from vllm.entrypoints.openai.decisions import adapters, protocol
from vllm.entrypoints.serve.engine.protocol import ErrorResponse

given = json.load(sys.stdin)
request = protocol.DecisionRequest.model_validate(given["request"])
pairs = zip(request.questions, given["shares"])
found = {
    "text": adapters.input_text(request.input),
    "answers": [adapters.make_answer(q, p, given["mass"]).model_dump() for q, p in pairs],
    "reply": protocol.DecisionResponse.model_validate(given["reply"], strict=True).model_dump(),
    "error": ErrorResponse.model_validate(given["error"], strict=True).model_dump(),
}
print(json.dumps(found))
"""


def fixed(request, name):
    if request.text in {"unavailable", "overloaded", "too_long"}:
        return NotJudged(cause=request.text, message="the limit is 26")
    labels = request.questions[name].labels
    shares = dict(zip(labels, SHARES[len(labels)], strict=True))
    return Answer(probabilities=shares, off_label=OFF_LABEL)


class Seeing(ScriptedJudge):
    async def adescribe(self):
        return JudgeInfo(fingerprint="seeing", roles={"images": "seeing"})


@pytest.fixture
def serve(tmp_path):
    return lambda judge: served(judge, "--database", tmp_path / "db")


@pytest.mark.vllm
def test_replies_are_what_vllm_makes_of_the_same_probabilities(serve, vllm_environment):
    judge = ScriptedJudge(fixed)
    with serve(judge) as (url, _):
        reply, error = (httpx.post(f"{url}/v1/decisions", json=b).json() for b in (BODY, {}))
    given = {"request": BODY, "reply": reply, "error": error, "mass": 1 - OFF_LABEL}
    given["shares"] = [SHARES[2], SHARES[3], SHARES[3]]
    done = subprocess.run(
        [real_vllm.BIN / "python", "-c", AS_VLLM],
        input=json.dumps(given),
        env=vllm_environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    theirs = json.loads(done.stdout.splitlines()[-1])
    assert theirs["text"] == judge.requests[0].text
    assert (theirs["answers"], theirs["reply"], theirs["error"]) == (reply["answers"], reply, error)


def test_openais_client_reads_the_answers_and_the_judge_gets_every_description(serve):
    judge = ScriptedJudge(fixed)
    with serve(judge) as (url, _):
        client = openai.OpenAI(api_key="a", base_url=f"{url}/v1", _strict_response_validation=True)
        predicate, choice, score = client.decisions.create(**BODY).answers
    assert (predicate.name, predicate.probability) == ("happy", 0.75)
    assert (choice.choice, choice.confidence) == (True, 0.375)
    assert (score.name, score.score) == (None, 1.25)
    _, options, levels = judge.requests[0].questions.values()
    assert options.descriptions == {"1. true": "The word."}
    assert levels.levels == ("low", "mid - So-so.", "high")


def test_failures_have_vllms_shape_and_the_usual_statuses(serve):
    twice = {"type": "choice", "instructions": "Which?", "choices": [{"value": "private"}] * 2}
    changes = [{"input": cause} for cause in ("unavailable", "overloaded", "too_long")]
    changes += [{"questions": own} for own in ([], [PREDICATE] * 257, [twice])]
    with serve(ScriptedJudge(fixed)) as (url, _):
        replies = [httpx.post(f"{url}/v1/decisions", json=BODY | own) for own in changes]
    errors = [reply.json()["error"] for reply in replies]
    assert [reply.status_code for reply in replies] == [error["code"] for error in errors]
    assert [error["code"] for error in errors] == [503, 429, 400, 400, 400, 400]
    assert errors[2]["message"] == "the limit is 26"
    assert errors[3]["param"] == "questions"
    assert "private" not in replies[-1].text


def with_images(path, images):
    if path == "/v1/systemone":
        return {"state": "a", "questions": {"q": {"type": "noul"}}, "images": images}
    parts = [{"type": "input_image", "image_url": image} for image in images]
    return {"input": [{"role": "user", "content": parts}], "questions": [PREDICATE]}


@pytest.mark.parametrize("path", ["/v1/decisions", "/v1/systemone"])
def test_images_reach_a_judge_that_sees_and_no_url_is_fetched(serve, stub, path):
    Pillow.new("RGB", (2, 2)).save(file := io.BytesIO(), "PNG")
    image = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    judge = Seeing(fixed)
    with serve(judge) as (url, _):
        good, linked, many = (
            httpx.post(url + path, json=with_images(path, own))
            for own in ([image], [f"{stub.url}/a.png"], [image] * 9)
        )
    assert good.status_code == 200
    assert [[own.data for own in request.images] for request in judge.requests] == [
        [file.getvalue()]
    ]
    assert linked.is_client_error
    assert "No URL is fetched" in linked.text
    assert not stub.headers
    assert (many.status_code, "over the limit of 8" in many.text) == (400, True)
    with serve(ScriptedJudge(fixed)) as (url, _):
        blind = httpx.post(url + path, json=with_images(path, [image]))
    assert (blind.status_code, "cannot see" in blind.text) == (400, True)


@pytest.mark.parametrize("medium", ["audio", "videos"])
def test_media_that_would_go_unread_are_refused(serve, medium):
    with serve(ScriptedJudge(fixed)) as (url, _):
        replies = [
            httpx.post(f"{url}/v1/systemone", json=with_images("/v1/systemone", []) | {medium: own})
            for own in (["data:;base64,AAAA"], [])
        ]
    assert [reply.status_code for reply in replies] == [422, 200]
