import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter.text.claims import claims_of
from jevfilter.text.sources import Sources, figures_of


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Hi there! Great question. It is red. Hope this helps! Anything else?", ["It is red."]),
        ("I'm sorry, but the provided passages do not mention it.", []),
        ("I don't know, but it costs 9 euros.", ["it costs 9 euros."]),
        (
            "Let me know if you want the 50% discount.",
            ["Let me know if you want the 50% discount."],
        ),
        ("## Returns\n\n- **Window:** 30 days\n\n```sh\nrun 1\n```", ["Returns: Window: 30 days"]),
        ("| Item | Price |\n|-|-|\n| Lock | 9 |", ["Lock, Price: 9"]),
        (
            "Worn helmets are final. They cannot\nbe returned.",
            ["Worn helmets are final.", "Worn helmets cannot be returned."],
        ),
        ("<div>\nIt is free.\n</div>", ["<div>", "It is free.", "</div>"]),
    ],
)
def test_only_what_asserts_is_a_claim_and_each_stands_alone(answer, expected):
    assert [claim.statement for claim in claims_of(answer)] == expected


def test_a_short_answer_takes_its_question():
    assert (
        claims_of("No.", "Can the lock be returned?")[0].statement
        == "The lock can not be returned."
    )
    assert claims_of("Five.", "How many days")[0].statement == "How many days? The answer is Five."


def test_citation_marks_are_read_and_taken_out():
    answer = "According to passage 2, it is red. It is big [1, 3]. It is new. [4]\n\nSources: [1]"
    assert [(c.text, c.cites) for c in claims_of(answer)] == [
        ("it is red.", (2,)),
        ("It is big.", (1, 3)),
        ("It is new.", (4,)),
    ]


@given(
    st.lists(
        st.sampled_from([*"\n\n\r|-#>*`. :\0\t", "word 7", "- ", "1. ", "[1]", "|-|", "é"]),
        max_size=40,
    )
)
def test_claims_lie_in_order_within_any_markdown(parts):
    answer, done = "".join(parts), 0
    for claim in claims_of(answer, "Why?"):
        assert done <= claim.span.start < claim.span.end <= len(answer)
        done = claim.span.end


def test_a_figure_is_its_value():
    assert figures_of("five, 1,200.50 on 3 March") == figures_of("5.0, 1.200,5 on the 3rd of Mar")
    assert figures_of("twenty-five") == figures_of("25") != figures_of("2.5")


def test_evidence_comes_from_each_source_that_a_claim_needs():
    filler = [f"Shop number {n} opens early and sells bread." for n in range(300)]
    sources = Sources(["Helmets cost 40 euros.", *filler, "Delivery takes two days."])
    claim = "Helmets cost 40 euros, and delivery takes 2 days."
    chosen = sources.supporting(claim, sources.evidence(claim, "", 100))
    assert {sources.sentences[n].place.source for n in chosen} == {0, 301}
