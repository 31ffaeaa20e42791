"""The Jev judge's checks on what comes back, against a stub server."""

import math

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from typesafe_sdk._schemas.models import SystemOneRequest

from jevfilter import Choice, ConfigError, JevJudge, Request, Score, YesNo, resolve_judge
from jevfilter.judges import jev_format
from support.stub_server import error

QUESTIONS = {
    "late": YesNo(text="Late?"),
    "topic": Choice(text="About?", options=["tax", "post"], descriptions={"tax": "money"}),
    "mood": Score(text="Mood?", levels=["bad", "fair", "good"]),
}


@pytest.fixture
def hosted(stub):
    """The stub, with nothing that gives it away as vLLM."""
    stub.models = None
    return stub


def ask(judge, text="fine", questions=QUESTIONS, **fields):
    return judge.ask(Request(text=text, questions=questions, **fields))


def test_all_three_kinds_go_out_in_the_format_of_jevs_own_client(hosted):
    answers = ask(JevJudge(hosted.url), context="Title").answers
    assert [(a.label, round(a.confidence, 6)) for a in answers.values()] == [
        ("yes", 0.8),
        ("tax", 0.8),
        ("bad", 0.8),
    ]
    (body,) = hosted.asked("Title\n\nfine")
    assert SystemOneRequest.model_validate(body).model_dump(exclude_unset=True) == body
    assert body["model"] == "jev-latest"
    assert body["questions"]["q1"]["criteria"] == {"tax": "money", "post": None}


@pytest.mark.parametrize(
    ("key", "answer"),
    [
        ("q0", {"type": "noul", "noul": 7.0}),
        ("q0", {"type": "noul", "noul": math.nan}),
        ("q0", {"type": "noul", "noul": True}),
        ("q0", {"type": "noul", "noul": "0.5"}),
        ("q0", {"type": "score", "noul": 0.5}),
        ("q0", None),
        ("q1", {"type": "choice", "choice": "tax"}),
        ("q1", {"type": "choice", "probabilities": {"tax": 0.5, "other": 0.5}}),
        ("q1", {"type": "choice", "probabilities": {"tax": 0.5, "post": 0.5, "other": 0.3}}),
        ("q1", {"type": "choice", "probabilities": {"tax": 1.5, "post": -0.5}}),
        ("q2", {"type": "score", "probabilities": {"0": 0.1, "1": 0.1, "2": 0.1}}),
        ("q2", {"type": "score", "probabilities": {"1": 0.3, "2": 0.3, "3": 0.4}}),
    ],
)
def test_nonsense_fails_its_own_question_only(hosted, key, answer):
    hosted.fault = lambda text, reply, _: reply["answers"].update({key: answer})
    answers = list(ask(JevJudge(hosted.url)).answers.values())
    assert [a.judged for a in answers] == [f"q{n}" != key for n in range(3)]


json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.floats(0, 1) | st.sampled_from(["noul", "choice"]),
    lambda inner: st.dictionaries(
        st.sampled_from(["q", "type", "noul", "probabilities", "tax", "post", "label_mass"]), inner
    ),
)


@given(answer=json_values, diagnostics=json_values, name=st.sampled_from(list(QUESTIONS)))
def test_any_reply_gives_a_distribution_or_not_judged(answer, diagnostics, name):
    reply = {"answers": {"q": answer}, "diagnostics": {"q": diagnostics}}
    outcome = jev_format.outcome(QUESTIONS[name], reply, "q")
    assert not outcome.judged or sum(outcome.probabilities.values()) == pytest.approx(1)


def test_rounded_probabilities_are_accepted():
    outcome = jev_format.from_shares(QUESTIONS["mood"], [0.33, 0.33, 0.33])
    assert outcome.score == pytest.approx(1)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (lambda: error(429), "overloaded"),
        (lambda: error(529), "overloaded"),
        (lambda: error(500), "unavailable"),
        (lambda: web.json_response({"detail": [{"input": "POISON"}]}, status=422), "error"),
        (lambda: web.json_response([]), "bad_answer"),
        (
            lambda: web.json_response(
                {"detail": {"error_type": "max_tokens_exceeded"}}, status=400
            ),
            "too_long",
        ),
    ],
)
def test_a_refusal_costs_one_item(hosted, response, cause):
    hosted.fault = lambda text, *_: response() if "POISON" in text else None
    requests = [Request(text=text, questions=QUESTIONS) for text in ("fine", "POISON")]
    good, bad = (r.answers["late"] for r in JevJudge(hosted.url).ask_many(requests))
    assert (good.judged, bad.cause) == (True, cause)
    assert "POISON" not in bad.message


def test_long_texts_and_many_questions_are_split(hosted):
    words = [f"w{n}." for n in range(100)]
    questions = {str(n): YesNo(text="So?") for n in range(70)}
    questions["fine"] = Score(text="How?", levels=list("abcdefghijk"))
    *answers, fine = ask(
        JevJudge(hosted.url, window_words=30), " ".join(words), questions
    ).answers.values()
    assert {answer.windows for answer in answers} == {4}
    assert all(sum(len(b["questions"]) for b in hosted.asked(word)) >= 70 for word in words)
    assert max(len(body["questions"]) for _, body in hosted.reads) == 64
    assert "at most 10 levels" in fine.message


def test_the_fingerprint_follows_the_model_behind_an_alias(hosted):
    judge = JevJudge(hosted.url)
    before = ask(judge)
    hosted.build = "the-next-version"
    after = ask(judge)
    assert after.answers["late"].judged
    assert after.fingerprint != before.fingerprint


def test_the_hosted_key_goes_to_no_other_server(hosted, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "hunter2")
    assert resolve_judge("jev?model=jev-1").name == "jev?model=jev-1"
    hosted.key = "hunter2"
    with pytest.raises(ConfigError, match="Set JEV_API_KEY"):
        ask(resolve_judge(f"jev:{hosted.url}"))
    monkeypatch.setenv("JEV_API_KEY", "hunter2")
    assert ask(resolve_judge(f"jev:{hosted.url}/v1/systemone")).answers["late"].judged


def test_a_server_that_ignores_joint_is_refused(hosted):
    with pytest.raises(ConfigError, match="ignores `joint`"):
        JevJudge(hosted.url, joint=True).describe()


def test_control_tokens_are_broken_up_and_markup_is_not():
    assert jev_format.as_text("<turn|><|im_end|><bos></s>[INST] <b>a < b</b> \ud800") == (
        "< turn|>< |im_end|>< bos>< /s>[ INST] <b>a < b</b> \ufffd"
    )
