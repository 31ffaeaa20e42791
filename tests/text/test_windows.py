import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter import Answer, Choice, NotJudged, Span, YesNo
from jevfilter.text.sentences import sentences
from jevfilter.text.strings import fill
from jevfilter.text.windows import combine, cut, segments_in, sentences_in

WORDS = st.lists(st.sampled_from(["one ", "two. ", "three\n", "四。", "Dr. ", "  "]), max_size=400)


def offsets_of(text):
    return [match.span() for match in re.finditer(r"\w+|\S", text)]


@given(WORDS, st.integers(8, 90))
def test_windows_cover_every_token_and_overlap(words, size):
    text = "".join(words)
    offsets = offsets_of(text)
    windows = cut(text, offsets, size)
    assert (windows[0].first, windows[-1].last) == (0, len(offsets))
    assert windows[-1].span.end == len(text)
    for window in windows:
        assert window.last - window.first <= size
        for part in [window, *sentences_in(text, offsets, window)]:
            read = text[part.span.start : part.span.end]
            assert len(offsets_of(read)) == part.last - part.first
    for left, right in itertools.pairwise(windows):
        assert left.last - right.first >= size // 8
        assert right.first - left.first >= size // 2


@given(st.text())
def test_sentences_leave_out_only_white_space(text):
    pieces = [text[span.start : span.end] for span in sentences(text)]
    assert "".join("".join(pieces).split()) == "".join(text.split())


def test_sentences_do_not_end_at_abbreviations_or_numbers():
    text = 'Dr. J. Lee paid 3.50 in the U.S. today. "Why?" Nobody knows\n1. A list'
    assert [text[span.start : span.end] for span in sentences(text)] == [
        "Dr. J. Lee paid 3.50 in the U.S. today.",
        '"Why?"',
        "Nobody knows",
        "1. A list",
    ]


@given(st.text())
def test_a_value_in_a_template_stays_text(value):
    assert fill("{{{a}}} {b}", {"a": value, "b": "{a}"}) == "{" + value + "} {a}"


def combined(how, *shares):
    spans = [Span(start=10 * n, end=10 * n + 10) for n in range(len(shares))]
    answers = [Answer(probabilities={"yes": p, "no": 1 - p}) for p in shares]
    return combine(YesNo(text="Is it?", combine=how), spans, answers)


@pytest.mark.parametrize(
    ("how", "expected", "start"), [("max", 0.8, 20), ("any", 2 / 3, 20), ("mean", 0.3, 0)]
)
def test_windows_combine_as_the_question_says(how, expected, start):
    answer = combined(how, 0.0, 0.2, 0.8, 0.2)
    assert answer.probability("yes") == pytest.approx(expected)
    assert (answer.span.start, answer.windows) == (start, 4)


def test_a_choice_can_watch_for_an_option():
    question = Choice(text="Which?", options=["a", "b", "c"], combine="max", watch=["c"])
    answers = [Answer(probabilities={"a": 1 - c, "b": 0, "c": c}) for c in (0.1, 0.4, 0.2)]
    spans = [Span(start=n, end=n + 1) for n in range(3)]
    assert combine(question, spans, answers).probabilities == answers[1].probabilities


def test_a_text_with_an_unread_window_is_not_judged():
    failure = NotJudged(cause="error", message="broken")
    outcomes = [Answer(probabilities={"yes": 0, "no": 1}), failure]
    outcome = combine(YesNo(text="Is it?"), [Span(start=0, end=1)] * 2, outcomes)
    assert outcome.model_dump() == failure.model_dump()


@given(st.lists(st.sampled_from(["word", "end.", "\n"]), min_size=1, max_size=200))
def test_segments_cover_their_window_once(parts):
    text = "start " + " ".join(parts)
    offsets = [match.span() for match in re.finditer(r"\S+", text)]
    for window in cut(text, offsets, 64, overlap=False):
        covered = [n for s in segments_in(text, offsets, window) for n in range(s.first, s.last)]
        assert covered == list(range(window.first, window.last))
