"""Tables, code and sentences: how they are read, cut and compared."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter.text.duplicates import Seen
from jevfilter.text.structure import as_prose
from jevfilter.text.units import joined, units_of, with_needs

TABLE = "| Plan | Price |\n|---|---|\n| Solo | 5 |\n| Team | 20 |\n| Firm | 90 |"
CODE = "```python\nx = 1. \n\nprint(x)\n```"
PIECES = [
    TABLE,
    CODE,
    "```",
    "|",
    "\n",
    "\r\n",
    "\n\n",
    "It is. ",
    "Do this:",
    "# A",
    "getUserName",
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=25).map("".join)


def cut_to(text, word):
    units = units_of(text)
    chosen = [n for n, unit in enumerate(units) if word in text[unit.span.start : unit.span.end]]
    return joined(text, units, with_needs(units, chosen))[0]


@pytest.mark.parametrize(
    ("text", "word", "left"),
    [
        (f"Hello.\n\n{TABLE}\n\nBye.", "Team", "| Plan | Price |\n|---|---|\n| Team | 20 |"),
        (f"Hello.\n\nRun this:\n\n{CODE}\n\nBye.", "print", f"Run this:\n\n{CODE}"),
        (
            "It rained. Ada wrote. She died in 1852. Cats purr.",
            "1852",
            "Ada wrote. She died in 1852.",
        ),
        ("# Refunds\nCall us. Cards take a week.", "Cards", "# Refunds\nCards take a week."),
        ("Post is free. Except abroad. Cats purr.", "Post", "Post is free. Except abroad."),
        ("Cats purr. Is post free? Yes, always.", "post", "Is post free? Yes, always."),
    ],
)
def test_what_is_kept_comes_with_what_it_needs(text, word, left):
    assert cut_to(text, word) == left


@given(TEXTS, st.randoms())
def test_whatever_is_chosen_is_verbatim_and_in_order(text, rng):
    units = units_of(text)
    chosen = [n for n in range(len(units)) if rng.random() < 0.5]
    left, spans = joined(text, units, with_needs(units, chosen))
    edges = [edge for span in spans for edge in (span.start, span.end)]
    assert edges == sorted(edges)
    assert "".join(left.split()) == "".join("".join(text[s.start : s.end] for s in spans).split())


@given(TEXTS)
def test_the_units_leave_no_word_out(text):
    held = "".join(text[unit.span.start : unit.span.end] for unit in units_of(text))
    assert list(filter(str.isalnum, held)) == list(filter(str.isalnum, text))


def test_a_cell_is_read_with_its_columns_name():
    assert "Plan: Team ,Price: 20" in as_prose(TABLE).text
    assert as_prose("Plain words | and a bar.") is None


@given(TEXTS)
def test_prose_points_back_into_the_text(text):
    if prose := as_prose(text):
        assert len(prose.origins) == len(prose.text)
        assert all(0 <= origin < len(text) for origin in prose.origins)


@pytest.mark.parametrize(
    ("change", "is_duplicate"),
    [
        (str.upper, True),
        (lambda text: text.replace("bicycle", "bike"), True),
        (lambda text: text[:70], True),
        (lambda text: text.replace("30", "14"), False),
        (lambda text: text.replace("can", "can not"), False),
        (lambda text: f"{text} Helmets and locks go back to the counter by six at night.", False),
    ],
)
def test_a_text_that_says_something_else_is_no_duplicate(change, is_duplicate):
    text = "You can return a bicycle within 30 days of delivery for a full refund, if it is clean."
    seen = Seen()
    seen.add(text)
    assert seen.holds(change(text)) == is_duplicate
