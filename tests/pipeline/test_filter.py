import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter import ConfigError, NotJudgedError, Passage, RelevanceFilter
from jevfilter.testing import ScriptedJudge


def script(request, name):
    """A passage's first word is its relevance, or `?` for none. Later words fail the screen."""
    first, *rest = request.text.split()
    if name == "injection":
        return None if "unscreened" in rest else float("injected" in rest)
    return None if first == "?" else float(first)


def run(passages, **settings):
    return RelevanceFilter(ScriptedJudge(script), **{"threshold": 0.5} | settings).filter(
        "query", passages
    )


def reasons(result):
    return [verdict.reason for verdict in result.verdicts]


def test_a_passage_stays_from_the_threshold_up():
    result = run(["0.49", "0.5", "0.9"])
    assert [passage.text for passage in result.kept] == ["0.5", "0.9"]
    (dropped,) = result.dropped
    assert (dropped.index, dropped.reason, dropped.confidence) == (0, "below_threshold", 0.49)
    assert run(["0"], threshold=0).indices == (0,)


def test_top_k_keeps_the_best_in_either_order():
    passages = ["0.6", "0.7", "?", "0.9"]
    assert run(passages, top_k=2).indices == (1, 3)
    assert run(passages, top_k=2, order="ranked").indices == (3, 1)
    assert run(passages, order="ranked").indices == (3, 1, 0, 2)
    assert reasons(run(passages, top_k=2)) == ["top_k", "relevant", "top_k", "relevant"]


def test_min_keep_restores_the_best_of_the_rest():
    result = run(["0.1", "0.3", "0.9", "0.2"], min_keep=2)
    assert reasons(result) == ["below_threshold", "min_keep", "relevant", "below_threshold"]


def test_the_budget_goes_to_the_most_relevant_that_fit():
    passages = ["0.6", "0.9 a b", "0.8 a b c", "0.1"]
    result = run(passages, token_budget=4, min_keep=3, count_tokens=lambda t: len(t.split()))
    assert reasons(result) == ["relevant", "relevant", "token_budget", "below_threshold"]
    assert run(["0.9 " + "x" * 36], token_budget=10).indices == (0,)
    assert run(["0.9 " + "x" * 37], token_budget=10).indices == ()


def test_a_pin_outranks_the_threshold_and_the_limits():
    result = run(["0.9", Passage(text="0.0", pinned=True)], top_k=1)
    assert reasons(result) == ["top_k", "pinned"]


def test_nothing_brings_back_what_the_screen_dropped():
    passages = [Passage(text=t, pinned=True) for t in ("0.9 injected", "0.9 unscreened")]
    result = run([*passages, "0.1 injected", "0.1"], screen_injection=True, min_keep=4)
    assert reasons(result) == ["screened", "not_judged", "screened", "min_keep"]
    assert result.indices == (3,)
    assert (result.verdicts[0].rule, result.verdicts[1].confidence) == ("injection", None)


def test_the_screen_shares_a_request_with_relevance():
    judge = ScriptedJudge(script)
    RelevanceFilter(judge, screen_injection=True).filter("query", ["0.9"], tenant="acme")
    (request,) = judge.requests
    assert (list(request.questions), request.tenant) == (["relevance", "injection"], "acme")


def test_shadow_mode_marks_but_neither_prunes_nor_reorders():
    result = run(["0.1", "0.6", "0.9"], shadow=True, top_k=1, order="ranked")
    assert result.indices == (0, 1, 2)
    assert [verdict.index for verdict in result.dropped] == [0, 1]


def test_the_policy_says_what_follows_when_not_judged(policy_file):
    (verdict,) = run(["?"]).verdicts
    assert (verdict.action, verdict.judged, verdict.confidence) == ("keep", False, None)
    body = '[filter]\ninclude = "relevance"\nrules.relevance.not_judged = "{}"'
    assert run(["?"], policy=policy_file(body.format("drop"))).indices == ()
    with pytest.raises(NotJudgedError, match="bad_answer"):
        run(["0.9", "?"], policy=policy_file(body.format("raise")))


def test_arguments_override_the_policy_and_show_in_the_verdict(policy_file):
    path = policy_file('[filter]\ninclude = "relevance"\ntop_k = 1')
    one, two = run(["0.6", "0.7"], policy=path), run(["0.6", "0.7"], policy=path, top_k=2)
    assert (one.indices, two.indices) == ((1,), (0, 1))
    assert one.verdicts[0].policy != two.verdicts[0].policy


def test_the_judge_sees_chosen_metadata_and_the_end_of_the_conversation():
    judge = ScriptedJudge(default=1.0)
    passage = Passage(text="text", metadata={"title": "Bells", "owner": "private"})
    history = ["long ago " * 100, "Tell me about {bells}."]
    relevance = RelevanceFilter(judge, metadata_keys=["title", "absent"])
    relevance.filter("How heavy?", [passage], history=history)
    (request,) = judge.requests
    query = request.questions["relevance"].search_query
    assert request.context == "title: Bells"
    assert query.endswith("Tell me about {bells}. How heavy?")
    assert len(query) < 420


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 50}, "threshold: must be between 0 and 1, not 50. For 50%, write 0.5"),
        ({"top_k": -1}, "top_k: must be greater than or equal to 0"),
        ({"order": "best"}, "order: must be 'original' or 'ranked'"),
        ({"timeout": 0}, "timeout: must be a positive"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        run([], **settings)


def test_a_lone_string_is_not_read_as_passages():
    with pytest.raises(TypeError, match="takes a list"):
        run("0.9")


PASSAGES = st.lists(
    st.builds(
        lambda score, flaw, pinned: Passage(text=f"{score} {flaw}", pinned=pinned),
        st.sampled_from(["0.1", "0.25", "0.5", "0.875", "?"]),
        st.sampled_from(["", "", "longer words", "injected", "unscreened"]),
        st.sampled_from([False, False, False, True]),
    ),
    max_size=8,
)


@given(PASSAGES, st.none() | st.integers(0, 5), st.integers(0, 5), st.none() | st.integers(0, 40))
def test_the_limits_hold_together(passages, top_k, min_keep, budget):
    limits = {"top_k": top_k, "min_keep": min_keep, "token_budget": budget}
    result = run(passages, screen_injection=True, count_tokens=len, **limits)
    safe = [p for p in passages if not {"injected", "unscreened"} & set(p.text.split())]
    pins = [passage for passage in safe if passage.pinned]
    assert len(result.kept) + len(result.dropped) == len(passages)
    assert all(passage in safe for passage in result.kept)
    assert all(passage in result.kept for passage in pins)
    if top_k is not None:
        assert len(result.kept) <= max(top_k, len(pins))
    if budget is None:
        assert len(result.kept) >= min(min_keep, len(safe), min_keep if top_k is None else top_k)
    elif len(result.kept) > len(pins):
        assert sum(len(passage.text) for passage in result.kept) <= budget
