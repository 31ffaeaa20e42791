"""Queries as people type them, and the language that they are in."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter.text.queries import MAX_CHARACTERS, MAX_SEARCHES, overview_topic, searches
from jevfilter.text.words import is_foreign

PIECES = [
    "How do I ",
    "what is ",
    "hi, ",
    "? ",
    ". ",
    "\n",
    "  ",
    "KeyError: ",
    "\n- ",
    "rent ",
    "猫",
]
TYPED = st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=400).map("".join)


@pytest.mark.parametrize(
    "query",
    [
        "How long does the battery last?",
        "battery life",
        "Who wrote the song that Paris, Texas opens with, and in which year?",
        "What is a summary judgment?",
    ],
)
def test_a_tidy_query_is_its_own_search(query):
    assert searches(query) == ([query], [])


def test_several_questions_are_searched_for_apart():
    found = searches("How do I reset my password, and what is the price of the team plan?")
    assert found.asked == ["How do I reset my password", "what is the price of the team plan?"]
    assert searches("Is there parking? Where is the pool?").asked[1] == "Where is the pool?"


def test_each_item_of_a_list_is_searched_for():
    assert searches("1. parking?\n2. breakfast time?\n3. wifi").asked[1:] == [
        "breakfast time?",
        "wifi",
    ]
    found = searches("- restarted it\n- cleared the cache\nWhy does login still fail?")
    assert found == (["Why does login still fail?"], ["restarted it", "cleared the cache"])


def test_greetings_and_thanks_are_left_out():
    found = searches("Hello team! Sorry to bother. Where is my invoice? Thanks in advance!")
    assert found == (["Where is my invoice?"], [])


def test_a_long_log_gives_its_error_and_the_question():
    noise = "".join(f"2026-01-05 10:00:{n % 60:02} INFO served page {n}\n" for n in range(5000))
    error = "2026-01-05 10:01:00 ERROR disk quota exceeded\n"
    found = searches(f"{noise}{error}{noise}Why does the upload fail?")
    assert found.asked == ["ERROR disk quota exceeded", "Why does the upload fail?"]


def test_history_counts_for_a_follow_up_and_not_for_a_new_topic():
    history = ["Tell me about the battery."]
    assert searches("Is it heavy?", history).asked == ["Tell me about the battery. Is it heavy?"]
    assert searches("Do you hire mechanics?", history).asked == ["Do you hire mechanics?"]


@pytest.mark.parametrize(
    ("query", "topic"),
    [
        ("Summarise this document", ""),
        ("tl;dr please", ""),
        ("can you summarize the returns policy?", "the returns policy"),
        ("summary statistics in pandas", None),
    ],
)
def test_requests_for_a_summary(query, topic):
    assert overview_topic(query) == topic


@given(TYPED, st.lists(TYPED, max_size=3))
def test_any_query_gives_a_few_short_searches(query, history):
    asked, background = searches(query, history)
    assert bool(asked) == bool(query.strip())
    assert len(asked) + len(background) <= MAX_SEARCHES
    assert all(0 < len(search) <= 2 * MAX_CHARACTERS + 2 for search in (*asked, *background))


@pytest.mark.parametrize(
    ("text", "foreign"),
    [
        ("电池能用多久？", True),
        ("Сколько работает аккумулятор?", True),
        ("Wie lange hält der Akku?", True),
        ("¿Cuánto dura la batería?", True),
        ("Who directed Der Himmel über Berlin?", False),
        ("TNF-α raises IL-1β", False),
        ("The capital, Beijing (北京), is in the north of the country.", False),
        ("for x in range(10): del y[x]", False),
    ],
)
def test_names_symbols_and_code_do_not_make_a_text_foreign(text, foreign):
    assert is_foreign(text) == foreign
