"""Deciding by the set, compression, sufficiency, duplicates and outages, on a scripted judge."""

import logging

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jevfilter
from jevfilter import ConfigError, Passage, RelevanceFilter
from jevfilter.pipeline.standing import Retrieved, standings
from jevfilter.policy.files import fitted_weights
from jevfilter.testing import ScriptedJudge

LONG = "Cats purr all day long. Gold is here. Dogs bark all night long."


@pytest.fixture
def judge():
    return ScriptedJudge({"down": ConnectionError(), "Gold": 0.99, "Silver": 0.9}, default=1e-5)


@given(st.lists(st.floats(0, 1), max_size=8), st.floats(0.01, 0.99))
def test_an_explicit_threshold_is_all_that_decides(scores, threshold):
    judge = ScriptedJudge(lambda request, _: scores[int(request.text)])
    result = RelevanceFilter(judge, threshold=threshold).filter("q", map(str, range(len(scores))))
    assert result.indices == tuple(v.index for v in result.verdicts if v.confidence >= threshold)
    assert all(verdict.standing is None for verdict in result.verdicts)


def test_a_screened_passage_lends_no_other_a_link():
    def reply(request, name):
        return 0.999 if "Velde" in request.text else 0.001

    passages = ["Marta Velde was born in Ostrava Springs.", "Ostrava Springs is on the Lenne."]
    for screen, kept in ((False, (0, 1)), (True, ())):
        relevance = RelevanceFilter(ScriptedJudge(reply), screen_injection=screen)
        assert relevance.filter("Where was she born?", passages).indices == kept


def test_the_budget_counts_what_is_left(judge):
    relevance = RelevanceFilter(judge, token_budget=5, compress=True)
    result = relevance.filter("q", [LONG, "Tin."])
    assert [passage.text for passage in result.kept] == ["Gold is here."]
    assert [LONG[s.start : s.end] for s in result.verdicts[0].spans] == ["Gold is here."]
    assert result.passages[0].text == LONG
    assert not relevance.with_settings(compress=False).filter("q", [LONG]).kept


def test_what_is_pinned_not_judged_or_in_shadow_is_never_cut(judge):
    passages = [Passage(text=LONG, pinned=True), Passage(text=f"{LONG} It is down.")]
    assert RelevanceFilter(judge, compress=True).filter("q", passages).kept == passages
    assert (
        RelevanceFilter(judge, compress=True, shadow=True).filter("q", [LONG]).kept[0].text == LONG
    )


def test_a_failure_on_one_sentence_leaves_the_passage_whole():
    judge = ScriptedJudge(lambda r, _: 0.99 if "Gold" in r.text else ConnectionError())
    assert RelevanceFilter(judge, compress=True).filter("q", [LONG]).kept[0].text == LONG


def test_sufficiency_is_that_of_the_worst_answered_question_and_never_of_a_failure():
    def reply(request, name):
        if name != "answers":
            return 0.99
        asked = request.questions[name].text
        return ConnectionError() if "down" in asked else 0.9 if "gold" in asked else 0.2

    relevance = RelevanceFilter(ScriptedJudge(reply), sufficiency=True)
    queries = ["Where is gold?", "Where is gold? Where is tin?", "What is down?"]
    found = [relevance.filter(query, [LONG]).sufficiency for query in queries]
    assert found == [pytest.approx(0.9), pytest.approx(0.2), None]


def test_a_duplicate_gives_way_to_the_better_copy_and_frees_its_place(judge):
    rest = "is sold by the gram at the counter on every weekday until six"
    passages = [f"Silver {rest}", f"Gold {rest}", "Silver tarnishes."]
    result = RelevanceFilter(judge, dedupe=True, top_k=2).filter("q", passages)
    assert [v.reason for v in result.verdicts] == ["duplicate", "relevant", "relevant"]


def test_settings_for_one_call_leave_the_filter_as_it_was(judge):
    relevance = RelevanceFilter(judge)
    assert relevance.with_settings(top_k=1).filter("q", ["Silver", "Gold"]).indices == (1,)
    assert relevance.filter("q", ["Silver", "Gold"]).indices == (0, 1)
    with pytest.raises(ConfigError, match="top_k"):
        relevance.with_settings(topk=1)
    with pytest.raises(ConfigError, match="no setting"):
        relevance.with_settings(judge="local")


def test_each_outage_gets_one_warning_and_every_passage_is_counted(judge, caplog):
    relevance = RelevanceFilter(judge)
    relevance.filter("q", ["Gold"])
    before = jevfilter.counters()
    with caplog.at_level(logging.WARNING, "jevfilter"):
        for text in ("down", "down", "down", "Tin", "down"):
            relevance.filter("q", ["Gold", text])
    assert caplog.text.count("not being judged") == len(caplog.records) == 2
    added = {name: count - before[name] for name, count in jevfilter.counters().items()}
    assert added == {"queries": 5, "kept": 9, "dropped": 1, "not_judged": 4}


def test_from_the_command_line(command, judge):
    rows = [{"query": "q", "document": text} for text in (LONG, LONG, "Tin.")]
    flags = ("--compress", "--sufficiency", "--dedupe")
    reports = command("filter", rows, *flags, judge=judge).reports
    assert [r["reason"] for r in reports] == ["relevant", "duplicate", "below_threshold"]
    assert reports[0]["compressed"] == "Gold is here."
    assert [r["sufficiency"] for r in reports] == [pytest.approx(0.99)] * 3
    out = command("filter", rows, *flags, "--format", "csv", judge=judge).out
    assert {"jevfilter_compressed", "jevfilter_sufficiency"} <= set(out.splitlines()[0].split(","))


def test_over_http(service, judge):
    body = {"query": "q", "documents": [LONG, LONG]}
    body |= {"compress": True, "sufficiency": True, "dedupe": True}
    reply = httpx.post(f"{service.server(judge)}/v1/filter", json=body).json()
    assert (reply["kept"], reply["verdicts"][0]["compressed"]) == ([0], "Gold is here.")
    assert reply["sufficiency"] == pytest.approx(0.99)


def test_the_features_that_stored_guarantees_rest_on_have_not_changed():
    """If this fails, add a `SetModel.version`, and keep the old features."""
    texts = [
        "Marta Velde (born 1961) is a painter from Ostrava Springs.",
        "Ostrava Springs is a town on the Lenne. Its bridges were painted in 1961.",
        "Rivers run downhill.",
    ]
    query = "Which river runs through the town where Marta Velde was born?"
    found = Retrieved(query, texts, ["", "", "title: River"], [4, -9, -7], [[0.5, 0.1, 0.3]])
    weights = dict.fromkeys(next(iter(fitted_weights()["by_set"].values())), 0.3)
    scores = [[round(s.score, 4) for s in standings(found, w)] for w in (weights, None)]
    assert scores == [[0.999, 0.326, 0.7109], [0.999, 0.8582, 0.7109]]


def test_a_very_long_text_gains_nothing_from_the_names_that_it_shares():
    judge = ScriptedJudge({"Velde": 0.999}, default=0.001)
    for repeats, kept in ((1, (0, 1)), (1000, (0,))):
        town = "Ostrava Springs is on the Lenne. " * repeats
        passages = ["Marta Velde was born in Ostrava Springs.", town]
        assert RelevanceFilter(judge).filter("Where was she born?", passages).indices == kept
