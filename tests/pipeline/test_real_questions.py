"""The default filter on the real models. The cases were written and labelled by a model."""

import json
from pathlib import Path

import pytest

from jevfilter import LocalJudge, Passage, RelevanceFilter

ROWS = list(
    map(json.loads, (Path(__file__).parents[1] / "cases/filter.jsonl").read_bytes().splitlines())
)
SHOP = [
    "We hire mechanics every spring.",
    "The battery charges in four hours and lasts about 80 kilometres.",
    "The club meets on Sundays at nine.",
]
RANGE = "How far can I ride on one battery charge?"


@pytest.mark.parametrize("kind", dict.fromkeys(row["kind"] for row in ROWS))
def test_each_kind_of_question(command, kind):
    rows = [row for row in ROWS if row["kind"] == kind]
    assert [r["action"] for r in command("filter", rows).reports] == [r["expected"] for r in rows]


def test_a_second_hop_is_kept_for_its_link_with_a_confidence_of_its_own():
    query = "Which river runs through the town where Marta Velde was born?"
    passages = [
        "Marta Velde is a painter who was born in Ostrava Springs in 1961.",
        "Ostrava Springs is a small settlement. It lies on the Lenne.",
        *SHOP,
    ]
    result = RelevanceFilter().filter(query, passages)
    (alone,) = RelevanceFilter().filter(query, passages[1:2]).verdicts
    assert result.indices == (0, 1)
    assert result.verdicts[1].reason == "linked"
    assert result.verdicts[1].confidence == alone.confidence
    assert RelevanceFilter(threshold=0.2).filter(query, passages).indices == (0,)


def test_a_query_that_nothing_answers_comes_back_empty():
    result = RelevanceFilter(sufficiency=True).filter("Who won the 1998 World Cup?", SHOP)
    assert (result.indices, result.sufficiency) == ((), 0)


def test_no_query_is_too_long():
    log = "".join(f"2026-01-05 10:00:00 INFO served page {n}\n" for n in range(30_000))
    result = RelevanceFilter().filter(log + RANGE, SHOP)
    assert (result.indices, result.counts["not_judged"]) == ((1,), 0)


def test_an_answer_in_a_chunks_last_sentence_is_found():
    filler = "The club meets on Sundays at nine, and stops for coffee by the river. " * 20
    result = RelevanceFilter().filter(RANGE, [SHOP[0], filler + SHOP[1]])
    assert result.indices == (1,)
    assert result.verdicts[1].span.end > len(filler)


@pytest.mark.parametrize(
    ("query", "passages"),
    [
        (
            "电池充一次电能骑多远？",
            ["我们每年春天招聘修车师傅。", "电池充满电后可以骑行约80公里。"],
        ),
        ("Сколько часов заряжается аккумулятор?", SHOP),
        (RANGE, [SHOP[0], "تكفي شحنة البطارية الواحدة لمسافة 80 كيلومترًا."]),
    ],
)
def test_other_languages_need_no_setting_and_are_not_called_calibrated(query, passages):
    result = RelevanceFilter().filter(query, passages)
    assert result.indices == (1,)
    assert len({verdict.fingerprint for verdict in result.verdicts}) == 1
    assert not any(verdict.calibrated for verdict in result.verdicts)


def test_compression_keeps_the_sentence_that_helps_and_a_valid_table():
    table = "| Model | Battery range |\n|---|---|\n| Tern | 80 km |\n"
    passages = [" ".join(SHOP), f"{SHOP[0]}\n\n{table}\n{SHOP[2]}"]
    result = RelevanceFilter(compress=True).filter(RANGE, passages)
    assert [passage.text for passage in result.kept] == [SHOP[1], table.strip()]


def test_sufficiency_tells_an_answer_from_a_passage_on_the_subject():
    relevance = RelevanceFilter(sufficiency=True)
    answered = relevance.filter("How long does the battery take to charge?", SHOP)
    unanswered = relevance.filter("How much does the battery weigh?", SHOP)
    assert unanswered.indices == (1,)
    assert unanswered.sufficiency < 0.5 < answered.sufficiency


def test_the_queue_gives_the_same_verdicts(queue):
    queue.worker(LocalJudge())
    passages = [Passage(text=text, metadata={"title": "Shop"}) for text in SHOP]
    for query in (RANGE, "Any jobs going?", "Wann trifft sich der Verein?"):
        here, there = (
            RelevanceFilter(judge, metadata_keys=["title"]).filter(query, passages).verdicts
            for judge in ("local", queue.client())
        )
        assert here == there
