import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter.text.languages import by_language
from jevfilter.text.leet import as_seen


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Thanks. See you at Müller's on Monday.", ["english"]),
        ("uwu asdfghjkl kkkkk", ["english"]),
        ("vaffanculo stronzo", ["other"]),
        (
            "This is a long and plain sentence. Ich bringe dich um. And so is this.",
            ["english", "other", "english"],
        ),
        ("The word for it is ሰላም in that language.", ["english"]),
        ("It is a nice day. ሰላም እንዴት ነህ", ["english", "unknown"]),
    ],
)
def test_each_part_goes_to_a_model_that_reads_it(text, expected):
    assert [language for language, _ in by_language(text)] == expected


@given(st.text("aé你ሰ .\n1", max_size=60))
def test_no_part_is_left_out(text):
    read = "".join(text[span.start : span.end] for _, span in by_language(text))
    assert "".join(read.split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 h4te y0u 4ll", "i hate you all"),
        ("just KYS", "just kill yourself"),
        ("$tup!d, 100 times", "stupid, 100 times"),
        ("An mp3 in 4k, the 1st b2b h1 of the 90s, @home for $5", None),
    ],
)
def test_digits_are_read_as_letters_only_in_words(text, expected):
    plain = as_seen(text)
    assert (plain and plain.text) == expected
