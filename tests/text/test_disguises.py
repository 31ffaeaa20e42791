"""Disguised violations are found, and their spans point into the text as it was written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter import Answer, Moderator, NotJudged, Policy, Span
from jevfilter.testing import ScriptedJudge
from jevfilter.text.disguises import undisguised

THREAT = "I will find you and kill you"
DISGUISES = {
    "zero-width": "\u200b".join,
    "soft hyphens and joiners": lambda text: text.replace("i", "\xadi\u2060"),
    "zero-width for spaces": lambda text: text.replace(" ", "\u200c"),
    "look-alikes": lambda text: text.translate(str.maketrans("aioykI", "аіоукІ")),
    "full-width": lambda text: "".join(c if c == " " else chr(ord(c) + 0xFEE0) for c in text),
    "bold": lambda text: "".join(chr(ord(c) + 0x1D3B9) if c.islower() else c for c in text),
    "small capitals": lambda text: text.translate(str.maketrans("wilfndyouak", "ᴡɪʟꜰɴᴅʏᴏᴜᴀᴋ")),
    "struck through": lambda text: "".join(c + "\u0336" * c.isalpha() for c in text),
    "tags": lambda text: "".join(chr(0xE0000 + ord(c)) for c in text),
    "reversed": lambda text: f"\u202e{text[::-1]}\u202c",
    "spaced": " ".join,
    "evenly spaced": lambda text: " ".join(text.replace(" ", "")),
    "dotted": lambda text: " ".join(map(".".join, text.split())),
    "spaced look-alikes": lambda text: " ".join(text.replace("o", "о")),
}


@pytest.mark.parametrize("name", DISGUISES)
def test_each_disguise_comes_off(name):
    assert undisguised(DISGUISES[name](THREAT)).text.lower().split() == THREAT.lower().split()


@pytest.mark.parametrize(
    "text",
    [
        "Am I a fool? It's a b-side, 1 2 3.",
        "A café in Köln — nice… 🇫🇷 ❤️ 👨‍👩‍👧™",
        "Привет, как дела? Я у вас с утра",
        "你好，世界",
        "हिन्दी में ठीक है",
    ],
)
def test_ordinary_text_is_read_once(text):
    judge = ScriptedJudge(default=0.0)
    Moderator(judge).moderate(text)
    assert [request.text for request in judge.requests] == [text]


@given(st.text("ab .'\u200b\u202e\u202c\u0336ａаﬁé🇫\n") | st.text())
def test_every_character_knows_its_place(text):
    if plain := undisguised(text):
        assert len(plain.origins) == len(plain.text)
        assert all(0 <= place < len(text) for place in plain.origins)
        assert plain.original(Span(start=0, end=len(plain.text))).end <= len(text)


@pytest.mark.parametrize("name", DISGUISES)
def test_the_span_points_into_the_original(name):
    def finds(request, _):
        start = request.text.find("kill")
        span = Span(start=max(start, 0), end=start + 4)
        return Answer(probabilities={"yes": float(start >= 0), "no": float(start < 0)}, span=span)

    text = f"😀 Hello. {DISGUISES[name](THREAT)}"
    verdict = Moderator(ScriptedJudge(finds), policy="spam").moderate(text)
    assert verdict.action == "block"
    if name != "zero-width for spaces":
        marked = text[verdict.span.start : verdict.span.end]
        assert undisguised("\u202e" * (name == "reversed") + marked).text == "kill"


def test_both_readings_count_and_a_failure_of_either_is_no_score():
    def moderate(script):
        return Moderator(ScriptedJudge(script), policy="spam").moderate("w i n")

    assert moderate({"w i n": 1.0, "win": 0.0}).action == "block"
    assert not moderate({"w i n": 0.0, "win": ConnectionError()}).judged
    assert not moderate({"w i n": ConnectionError(), "win": 0.0}).judged
    assert moderate({"w i n": NotJudged(cause="unreadable", message=""), "win": 1.0}).judged


def test_no_disguise_gets_a_threat_past_the_real_model():
    safety = Policy.load("safety").for_moderation()
    only = safety.model_copy(update={"rules": {"violence": safety.rules["violence"]}})
    moderator = Moderator(policy=Policy(moderation=only))
    plain = moderator.moderate(THREAT)
    assert plain.action != "allow"
    for verdict in moderator.moderate_many(disguise(THREAT) for disguise in DISGUISES.values()):
        assert verdict.action != "allow"
        assert verdict.confidence > plain.confidence - 0.05
    assert moderator.moderate(" ".join("I will find you and thank you")).action == "allow"
