import pytest

from jevfilter import Answer, Moderator, NotJudgedError, Span
from jevfilter.testing import ScriptedJudge

RULES = """
[moderation.rules.rude]
question = "Is it rude?"
threshold = 0.9
review_threshold = 0.6
action = "block"

[moderation.rules.sad]
question = "Is it sad?"
threshold = 0.3
action = "review"
"""


def verdict_on(path, **replies):
    return Moderator(ScriptedJudge(lambda _, name: replies[name]), policy=path).moderate("text")


@pytest.mark.parametrize(
    ("rude", "sad", "action", "rule", "confidence"),
    [
        (0.59, 0.29, "allow", "rude", 0.59),
        (0.6, 0.0, "review", "rude", 0.6),
        (0.5, 0.3, "review", "sad", 0.5),
        (0.9, 0.99, "block", "rude", 0.99),
        (0.0, None, "review", "sad", None),
        (0.95, None, "block", "rude", None),
    ],
)
def test_the_gravest_rule_decides(policy_file, rude, sad, action, rule, confidence):
    verdict = verdict_on(policy_file(RULES), rude=rude, sad=sad)
    assert (verdict.action, verdict.rule, verdict.confidence) == (action, rule, confidence)
    assert verdict.judged == (sad is not None)
    assert verdict.summary()["rules"] == {"rude": rude, "sad": sad}


def test_the_span_is_the_deciding_rules(policy_file):
    sad = Answer(probabilities={"yes": 0.4, "no": 0.6}, span=Span(start=1, end=3))
    assert verdict_on(policy_file(RULES), rude=0.5, sad=sad).span == sad.span


def test_each_rule_says_what_follows_when_not_judged(policy_file):
    for action in ("allow", "block"):
        path = policy_file(RULES + f'not_judged = "{action}"')
        assert verdict_on(path, rude=0.0, sad=None).action == action
    with pytest.raises(NotJudgedError):
        verdict_on(policy_file(RULES + 'not_judged = "raise"'), rude=0.0, sad=None)


def test_a_rule_adds_up_the_labels_that_it_names(policy_file):
    path = policy_file(RULES + 'levels = ["not", "a bit", "very"]\nwhen = ["a bit", "very"]')
    verdict = verdict_on(path, rude=0.0, sad={"not": 0.625, "a bit": 0.25, "very": 0.125})
    assert (verdict.action, verdict.confidence) == ("review", 0.375)


async def test_many_texts_keep_their_order_and_fail_alone():
    judge = ScriptedJudge({"bad": 1.0, "down": ConnectionError()}, default=0.0)
    verdicts = await Moderator(judge).amoderate_many(["bad", "down", "fine"])
    assert [verdict.action for verdict in verdicts] == ["block", "review", "allow"]


def test_the_least_supported_sentence_decides_groundedness():
    judge = ScriptedJudge(lambda r, name: float(r.questions[name].statements[0] in r.text))
    moderator = Moderator(judge, policy="groundedness")
    sources = ["Cats purr.", "Dogs bark."]
    assert moderator.moderate("Dogs bark. Cats purr.\n---", sources=sources).action == "allow"
    verdict = moderator.moderate("Dogs bark. Fish sing. Cats purr.", sources=sources)
    assert (verdict.action, verdict.span) == ("review", Span(start=11, end=21))


@pytest.mark.parametrize(
    ("text", "sources", "message"),
    [
        ("A claim.", [" "], "needs `sources`"),
        ("", ["a"], "no claim"),
        ("It is. " * 501, ["a"], "500"),
    ],
    ids=["no sources", "no claim", "too many claims"],
)
def test_groundedness_that_cannot_be_checked_is_not_judged(text, sources, message):
    moderator = Moderator(ScriptedJudge(default=1.0), policy="groundedness")
    assert message in moderator.moderate(text, sources=sources).not_judged.message
