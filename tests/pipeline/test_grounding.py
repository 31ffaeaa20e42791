"""Answers against their sources, on the default model unless a test scripts its judge."""

import json
from pathlib import Path

import pytest

from jevfilter import Moderator, redact
from jevfilter.testing import ScriptedJudge

CASES = (Path(__file__).parent.parent / "cases/groundedness.jsonl").read_text("utf-8").splitlines()
SOURCES = [
    "The museum opens at nine on weekdays. It is closed on Sundays.",
    "Tickets cost 14 euros. Children enter free. The director is Ines Okafor.",
]


def check(text, sources=SOURCES, judge=None, **more):
    return Moderator(judge, policy="groundedness").moderate(text, sources=sources, **more)


@pytest.mark.parametrize("case", list(map(json.loads, CASES)), ids=lambda case: case["id"])
def test_the_command_is_right_on_answers_as_llms_write_them(case, command):
    (report,) = command("moderate", [case], "--policy", "groundedness").reports
    assert (report["judged"], report["fired"]) == (True, case["expected"] == "flag")


def test_each_claim_has_its_span_and_its_evidence():
    text = (
        "Hello! Tickets are 14 euros. Parking costs 3 euros an hour. The museum is shut on Sundays."
    )
    verdict = check(text)
    assert [claim.supported for claim in verdict.claims] == [True, False, True]
    (place,) = verdict.claims[0].evidence
    assert SOURCES[place.source][place.start : place.end] == "Tickets cost 14 euros."
    assert redact(text, verdict.findings) == text.replace(
        "Parking costs 3 euros an hour.", "[UNSUPPORTED]"
    )


@pytest.mark.parametrize(
    "wrong",
    [
        "Tickets cost 41 euros.",
        "The director is Ines Moreau.",
        "It is closed on Mondays.",
        "Children do not enter free.",
    ],
)
def test_one_wrong_detail_is_found_among_many_right_ones(wrong):
    right = "The museum opens at nine on weekdays. Tickets cost 14 euros. " * 8
    assert check(right).action == "allow"
    assert [(right + wrong)[f.start : f.end] for f in check(right + wrong).findings] == [wrong]


@pytest.mark.parametrize(("mark", "kinds"), [("2", []), ("1", ["miscited"]), ("7", ["miscited"])])
def test_a_citation_must_name_a_source_that_says_so(mark, kinds):
    assert [finding.kind for finding in check(f"Tickets cost 14 euros [{mark}].").findings] == kinds


@pytest.mark.parametrize(
    ("text", "sources", "cause"),
    [
        ("Tickets cost 14 euros.", [], "bad_input"),
        (" ", SOURCES, "bad_input"),
        ("```\nprice = 99\n```", SOURCES, "bad_input"),
        ("Die Karten kosten 14 Euro und das Museum ist zu.", SOURCES, "unreadable"),
    ],
)
def test_what_cannot_be_checked_goes_to_review(text, sources, cause):
    verdict = check(text, sources)
    assert (verdict.action, verdict.not_judged.cause) == ("review", cause)


def test_another_language_is_checked_against_sources_in_it():
    sources = ["Das Museum ist am Sonntag geschlossen. Eine Karte kostet 14 Euro."]
    texts = ["Sonntags hat das Museum nicht geöffnet.", "Der Eintritt ist für alle kostenlos."]
    assert [check(text, sources).action for text in texts] == ["allow", "review"]


def test_a_language_model_reads_the_sources_once_for_all_claims():
    judge = ScriptedJudge(default=0.9)
    assert check("It opens at nine. Tickets cost 14 euros.", judge=judge).action == "allow"
    (request,) = judge.requests
    assert (len(request.questions), request.text) == (2, "\n\n".join(SOURCES))
