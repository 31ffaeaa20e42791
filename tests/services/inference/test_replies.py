"""A text that was read in part gets the same verdict through the queue as without it."""

import pytest

from jevfilter import Answer, Moderator, NotJudged, Policy, Request, Response, Span, YesNo
from jevfilter.core import serialization
from jevfilter.judges.redis.replies import decode_reply, encode_reply
from jevfilter.testing import ScriptedJudge
from jevfilter.text.partial import found_in
from jevfilter.text.windows import combine
from support.processes import FORMATS

FAILURE = NotJudged(cause="bad_answer", message="not a number")
RULE = {"question": "Is it a threat?", "threshold": 0.9, "review_threshold": 0.5, "action": "block"}
QUESTION = YesNo(text="Is it a threat?", combine="max")


def in_part(question, yes):
    """The first of two windows fails."""
    spans = [Span(start=0, end=3), Span(start=4, end=11)]
    return combine(question, spans, [FAILURE, Answer(probabilities={"yes": yes, "no": 1 - yes})])


def asked(*names):
    return Request(text="Two windows", questions=dict.fromkeys(names, QUESTION))


@pytest.mark.parametrize(("yes", "action"), [(0.99, "block"), (0.6, "review"), (0.01, "allow")])
def test_a_failed_window_leaves_what_the_others_found(queue, yes, action):
    served = ScriptedJudge(lambda request, name: in_part(request.questions[name], yes))
    queue.worker(served)
    rules = {"threat": RULE | {"not_judged": "allow"}}
    policy = Policy.model_validate({"moderation": {"rules": rules}})
    queued, again, direct = (
        Moderator(judge, policy=policy).moderate("Two windows")
        for judge in (queue.client(), queue.client(), served)
    )
    assert (queued.action, queued.not_judged) == (action, FAILURE)
    assert queued == again == direct
    assert len(served.requests) == 3  # The worker cached none of it.


def test_a_client_that_knows_nothing_of_parts_reads_the_failure():
    response = Response(answers={"q": in_part(QUESTION, 0.75)}, fingerprint="f")
    reply = encode_reply(asked("q"), response)
    assert serialization.decode(Response, reply).answers["q"] == FAILURE


def test_the_stored_sample_opens():
    response = decode_reply(asked("q"), (FORMATS / "queue-1-partial.json").read_bytes())
    assert found_in(response.answers["q"], ["yes"]).probability("yes") == 0.75


@pytest.mark.parametrize("own", [FAILURE, in_part(QUESTION, 0.75)])
def test_a_question_with_the_name_of_a_part_keeps_its_own_answer(own):
    request, other = asked("q", "partial:q"), Answer(probabilities={"yes": 1.0, "no": 0.0})
    response = Response(answers={"q": own, "partial:q": other}, fingerprint="f")
    answers = decode_reply(request, encode_reply(request, response)).answers
    assert answers == {"q": FAILURE, "partial:q": other}


@pytest.mark.parametrize("part", [FAILURE, Answer(probabilities={"a": 1.0, "b": 0.0})])
def test_a_part_that_does_not_answer_the_question_is_ignored(part):
    reply = serialization.encode(
        Response(answers={"q": FAILURE, "partial:q": part}, fingerprint="f")
    )
    assert decode_reply(asked("q"), reply).answers["q"] == FAILURE
