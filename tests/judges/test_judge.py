"""What every judge guarantees, whatever is behind it."""

import asyncio
import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from jevfilter import (
    Answer,
    Choice,
    ConfigError,
    Judge,
    JudgeInfo,
    NotJudged,
    Request,
    Response,
    Score,
    YesNo,
    resolve_judge,
)
from jevfilter.testing import ScriptedJudge

YES_NO = YesNo(text="Is it?")


def request(text="text", **fields):
    return Request(text=text, questions={"q": YES_NO}, **fields)


class Gated(Judge):
    """Answers a text once its event is set, and counts what is under way."""

    def __init__(self):
        self.gates, self.running = {}, 0

    async def adescribe(self):
        return JudgeInfo(fingerprint="gated", capacity=3)

    async def answer(self, request):
        self.running += 1
        try:
            await self.gates.setdefault(request.text, asyncio.Event()).wait()
        finally:
            self.running -= 1
        return {"q": Answer(probabilities={"yes": 1, "no": 0})}


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


def test_three_kinds_of_question_share_a_state():
    replies = {"a": 0.8, "b": "dog", "c": {"high": 0.5, "low": 0.2, "mid": 0.3}}
    asked = Request(
        text="text",
        questions={
            "a": YES_NO,
            "b": Choice(text="Which?", options=["cat", "dog"]),
            "c": Score(text="How much?", levels=["low", "mid", "high"]),
        },
    )
    response = ScriptedJudge(lambda _, name: replies[name]).ask(asked)
    a, b, c = response.answers.values()
    assert (a.label, a.confidence, b.label) == ("yes", 0.8, "dog")
    assert list(c.probabilities) == ["low", "mid", "high"]
    assert c.score == pytest.approx(1.3)
    assert Request.model_validate_json(asked.model_dump_json()) == asked
    assert Response.model_validate_json(response.model_dump_json()) == response


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (YesNo, {"text": " "}),
        (YesNo, {"text": "Is it?", "unless": ["It is not."]}),
        (Choice, {"text": "Which?", "options": ["one"]}),
        (Choice, {"text": "Which?", "options": ["a", "A"]}),
        (Choice, {"text": "Which?", "options": ["a", ""]}),
        (Choice, {"text": "Which?", "options": ["a", "b"], "descriptions": {"c": "?"}}),
        (Score, {"text": "How?", "levels": ["a", "b"], "combine": "max"}),
        (Score, {"text": "How?", "levels": ["a", "b"], "watch": ["c"]}),
    ],
)
def test_a_senseless_question_is_refused(kind, fields):
    with pytest.raises(ValidationError):
        kind(**fields)


@pytest.mark.parametrize(
    ("reply", "cause", "retryable"),
    [
        (None, "bad_answer", False),
        (math.nan, "bad_answer", False),
        (7.0, "bad_answer", False),
        ({"yes": 0.2, "no": 0.2}, "bad_answer", False),
        ({"oui": 0.5, "non": 0.5}, "bad_answer", False),
        (ConnectionResetError(), "unavailable", True),
        (TimeoutError(), "timeout", True),
        (RuntimeError("secret words"), "error", False),
    ],
)
def test_a_fault_is_not_a_score_and_fails_alone(reply, cause, retryable):
    judge = ScriptedJudge({"bad": reply}, default=0.9)
    responses = judge.ask_many(map(request, ["good", "bad", "good"]))
    before, failed, after = (response.answers["q"] for response in responses)
    assert (failed.judged, failed.cause, failed.retryable) == (False, cause, retryable)
    assert "secret" not in failed.message
    assert before.confidence == after.confidence == 0.9


def test_a_request_has_a_deadline():
    outcome = Gated().ask(request(timeout=0.01)).answers["q"]
    assert outcome == NotJudged(cause="timeout", message="no answer within 0.01 seconds")


def test_one_that_names_none_gets_its_judges_default():
    class Hasty(Gated):
        def default_timeout(self, request):
            return 0.02

    assert Hasty().ask(request()).answers["q"].message == "no answer within 0.02 seconds"
    questions = {name: YesNo(text="So?") for name in "abc"}
    assert Gated().default_timeout(Request(text="x" * 1000, questions=questions)) == 75


def test_input_over_a_limit_never_reaches_the_model():
    judge = ScriptedJudge(default=1.0)
    assert judge.ask(request("x" * 1_000_000)).answers["q"].judged
    wide = Choice(text="Which?", options=list(map(str, range(256))))
    long, many = judge.ask_many([request("x" * 1_000_001), Request(text="", questions={"q": wide})])
    assert "limit of 1,000,000" in long.answers["q"].message
    assert "limit of 255" in many.answers["q"].message
    assert len(judge.requests) == 1


async def test_answers_stream_as_they_are_ready_and_within_capacity():
    judge = Gated()
    stream = judge.astream(request(str(number)) for number in range(10))
    first = asyncio.ensure_future(anext(stream))
    await settle()
    assert judge.running == 3
    judge.gates["2"].set()
    assert (await first)[0] == 2
    await stream.aclose()
    assert judge.running == 0


async def test_cancelling_a_batch_cancels_its_work():
    judge = Gated()
    task = asyncio.create_task(judge.aask_many(request(str(number)) for number in range(10)))
    await settle()
    assert judge.running == 3
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (judge.running, len(judge.gates)) == (0, 3)


def yes(judge, text="text"):
    return judge.ask(request(text)).answers["q"].probability("yes")


async def test_the_sync_form_works_inside_a_running_loop():
    assert yes(ScriptedJudge(default=0.7)) == 0.7


def test_the_sync_form_works_from_many_threads():
    judge = ScriptedJudge(lambda asked, _: int(asked.text) / 100, delay=0.001)
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda n: yes(judge, str(n)), range(100)))
    assert found == [n / 100 for n in range(100)]


def test_the_sync_form_works_from_inside_another_sync_call():
    assert yes(ScriptedJudge(lambda *_: yes(ScriptedJudge(default=0.3)))) == 0.3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_sync_form_works_after_a_fork():
    judge = ScriptedJudge(default=0.6)
    assert yes(judge) == 0.6
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(yes, [judge]).get(60) == 0.6


def test_users_text_stays_out_of_reprs_and_errors():
    question = YesNo(text="secret?", statements=["secret"], search_query="secret")
    assert "secret" not in repr(Request(text="secret", context="secret", questions={"q": question}))
    with pytest.raises(ValidationError) as error:
        Request(text=["secret"], questions={"q": question})
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    "name",
    [
        "lokal",
        "",
        "local:",
        "local/x",
        "local?threads=0",
        "local?threads=many",
        "local?precision=int4",
        "local?speed=hunter2",
        "ftp://user:hunter2@127.0.0.1",
    ],
)
def test_a_wrong_judge_is_an_error_that_shows_no_password(name):
    with pytest.raises(ConfigError) as error:
        resolve_judge(name)
    assert "hunter2" not in str(error.value)


def test_the_environment_names_the_default_judge(monkeypatch):
    assert resolve_judge().name == "local"
    monkeypatch.setenv("JEVFILTER_JUDGE", "local?precision=float32&threads=3")
    assert resolve_judge().name == "local?precision=float32&threads=3"
    assert resolve_judge().describe().fingerprint != resolve_judge("local").describe().fingerprint
