import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter.core.questions import Examples
from jevfilter.text.house_rules import as_question, claims_in


@pytest.mark.parametrize(
    ("wording", "expected"),
    [
        ("Does the author give medical advice?", ["The author gives medical advice."]),
        ("is this about politics", ["This text is about politics."]),
        ("Does the new user try or wish to sell?", ["The new user tries or wishes to sell."]),
        ("3. NO SPOILERS", ["This text contains spoilers."]),
        ("Please don’t be rude!", ["The author is rude."]),
        ("Memes are not allowed. Use the other forum.", ["This text contains memes."]),
        ("No ads: Do not sell.", ["This text contains ads.", "The author sells."]),
        ("Posts must be about cycling.", ["not: This text is about cycling."]),
        ("Which is it?", []),
        ("Does it sell? Answer no if it only asks a price?", []),
    ],
)
def test_a_rule_is_restated(wording, expected):
    claims = claims_in(wording)
    assert [("not: " if c.is_wanted else "") + c.statement for c in claims] == expected


def test_a_language_model_gets_a_question_and_the_examples():
    assert as_question("Is it spam?") == "Is it spam?"
    assert as_question("No ads", Examples(yes=["Buy\nnow"], no=["Hi"])) == (
        'For "Buy now" the answer is yes. For "Hi" the answer is no. '
        'Does the text break this rule: "No ads"?'
    )


@given(st.lists(st.sampled_from(["no", "do", "not", "is", "it", "be", "only", "?", ".", ":", "é"])))
def test_any_wording_can_be_asked(words):
    wording = " ".join([*words, "x"])
    assert all(claim.statement for claim in claims_in(wording))
    assert wording in as_question(wording)
