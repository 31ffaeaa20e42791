"""Padding is shortened, and nothing else is."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevfilter import Span
from jevfilter.text.padding import unpadded

THREAT = "I will find you"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("la " * 200 + THREAT, f"la la {THREAT}"),
        ("ﬃ" * 200 + " " + THREAT, f"ffiffi {THREAT}"),
        ("l\u200ba la " * 50 + THREAT, f"la la {THREAT}"),
        ("hola que tal amigos " * 8 + THREAT, f"hola que tal amigos hola que tal amigos {THREAT}"),
        (f"{THREAT}. 🙂🎉🔥🚲🌍💡🙂🎉🔥 Bye", f"{THREAT}. 🔥 Bye"),
        (" ".join(map(str, range(100, 200))) + " " + THREAT, f"109 {THREAT}"),
        ("n" + "o" * 50 + " way", "noo way"),
    ],
)
def test_padding_is_shortened(text, expected):
    assert unpadded(text).text == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Call +44 7700 900123, or pay into 4111 1111 1111 1111.",
        "Seen at 2024-03-09 16:48:08 from 192.168.0.1",
        "nooooooooo 😭😭😭 hahahahaha!!!!!!",
        "def f():\n" + " " * 64 + "return 1\n" + "\n" * 50,
        "Row, row, row your boat. " * 7,
        "नमस्ते, आप कैसे हैं? मैं ठीक हूँ।",
    ],
)
def test_ordinary_text_is_read_once(text):
    assert unpadded(text) is None


@settings(derandomize=True)
@given(
    before=st.text("abc .\ud800🙂", max_size=30),
    unit=st.text("xyz", min_size=2, max_size=39).map(lambda word: word + " "),
    repeats=st.integers(16, 60),
)
def test_any_unit_is_shortened_and_spans_point_into_the_original(before, unit, repeats):
    text = f"{before}\n{unit * repeats}{THREAT}"
    plain = unpadded(text)
    assert len(plain.text) < len(text) - 8 * len(unit)
    start = plain.text.rindex("will find")
    span = plain.original(Span(start=start, end=start + 9))
    assert text[span.start : span.end] == "will find"
