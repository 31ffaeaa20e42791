import contextlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jevfilter import Moderator, Policy, PolicyError, RelevanceFilter
from support.processes import FORMATS

RULE = '[moderation.rules.rude]\nquestion = "Is it rude?"\naction = "block"\n'
VERSION_1 = FORMATS / "policy-1.toml"


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("safety", ["hate", "harassment", "violence", "self-harm", "sexual", "illicit"]),
        ("spam", ["spam"]),
        ("injection", ["injection"]),
        ("groundedness", ["ungrounded"]),
    ],
)
def test_built_in_policies(name, rules):
    assert list(Policy.load(name).moderation.rules) == rules


def test_a_version_1_file_opens_whole():
    policy = Policy.load(VERSION_1)
    assert (policy.name, policy.filter.top_k, policy.filter.order) == ("every-key", 5, "ranked")
    assert list(policy.filter.rules) == ["relevance", "injection", "old"]
    assert policy.filter.rules["relevance"].threshold == 0.2
    assert policy.filter.rules["relevance"].reranker
    rules = policy.moderation.rules
    assert rules["topic"].to_question().watch == ("betting", "loans")
    assert rules["anger"].to_question().labels == ("calm", "cross", "furious")
    assert rules["rude"].to_question().unless == ("This is a joke.",)
    assert rules["invented"].to_question("It rains.").text == "Does the text say this? It rains."
    assert Policy.model_validate_json(policy.model_dump_json()).label == policy.label


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (RULE + "treshold = 0.5", "line 5: moderation.rules.rude.treshold: unknown key. Did you mean 'threshold'?"),
        (RULE + "threshold = 50", "line 5: moderation.rules.rude.threshold: must be between 0 and 1, not 50. For 50%, write 0.5."),
        (RULE + "threshold = nan", "must be between 0 and 1"),
        (RULE + 'threshold = "0.5"', "without quotes"),
        (RULE + "threshold = true", "must be a number"),
        (RULE, "line 2: moderation.rules.rude.threshold: missing"),
        (RULE + "threshold = 0,5", "line 5"),
        (RULE + "threshold = 0.5\nreview_threshold = 0.7", "Lower it"),
        (RULE + 'threshold = 0.5\nnot_judged = "keep"', "line 6: moderation.rules.rude.not_judged: must be 'allow', 'review', 'block' or 'raise'"),
        (RULE + 'threshold = 0.5\noptions = ["a", "b"]', "`when` must name some, not all, of: a, b"),
        (RULE + 'threshold = 0.5\noptions = "a, b"', "must be a list"),
        (RULE + 'threshold = 0.5\nstatements = "{query}"', "{query} has no value here"),
        (RULE + 'threshold = 0.5\nabout = "sources"', "needs {claim}"),
        ('[moderaton]\ninclude = ["spam"]', "Did you mean 'moderation'?"),
        ('[moderation]\nincludes = ["spam"]', "line 3: moderation.includes: unknown key. Did you mean 'include'?"),
        ('[moderation]\ninclude = ["safty"]', "Did you mean 'safety'?"),
        ('[filter]\ninclude = ["spam"]', "'spam' has no [filter] rules"),
        ('[filter]\ninclude = ["relevance"]\ntopk = 3', "Did you mean 'top_k'?"),
        ('[moderation]\ninclude = ["safety"]\nrules.hat.threshold = 0.5', "Did you mean 'hate'?"),
        ("[filter]", 'Add "relevance" to `include`'),
        ("filter = 3", "must be a table"),
        ("x = " + "[" * 5000, "nested too deeply"),
        ("#" * 1_000_001, "at most 1,000,000 bytes"),
    ],
    ids=lambda value: value[-30:],
)  # fmt: skip
def test_a_mistake_is_named_with_its_place_and_fix(policy_file, body, expected):
    with pytest.raises(PolicyError) as error:
        Policy.load(policy_file(body))
    assert "policy.toml" in str(error.value)
    assert expected in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", "start the file"), ("version = true", "start the file"), ("version = 2", "Upgrade")],
)
def test_the_version_is_required(tmp_path, text, expected):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(PolicyError, match=expected):
        Policy.load(tmp_path / "p.toml")


def test_a_missing_policy_is_named():
    with pytest.raises(PolicyError, match="Did you mean 'safety'"):
        Policy.load("Saftey")
    with pytest.raises(PolicyError, match=r"no \[filter\] table"):
        RelevanceFilter(policy="safety")
    with pytest.raises(PolicyError, match=r"no \[moderation\] table"):
        Moderator(policy="relevance")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_policy_saved_on_windows_is_the_same(policy_file, encoding):
    body = RULE.replace("rude?", "naïve?") + "threshold = 0.5\n"
    clean = Policy.load(policy_file(body))
    assert Policy.load(policy_file(body.replace("\n", "\r\n"), encoding)) == clean
    with pytest.raises(PolicyError, match="line 3: not UTF-8"):
        Policy.load(policy_file(body, "cp1252"))


def test_a_reworded_question_is_not_overridden_by_the_included_wording(policy_file):
    path = policy_file(
        '[filter]\ninclude = "relevance"\nrules.relevance.question = "A recipe for {query}?"\n'
        '[moderation]\ninclude = "safety"\nrules.hate.question = "Is it hateful?"'
    )
    policy = Policy.load(path)
    assert policy.filter.rules["relevance"].to_question("soup").search_query is None
    hate = policy.moderation.rules["hate"]
    assert (hate.statements, hate.unless, hate.bias, hate.action) == ((), (), 0, "block")


VALUES = ["1", "-1", "0.5", "inf", '""', '"yes"', "[]", "[1]", "[[]]", "{}", "true", "2026-01-01"]
LINES = VERSION_1.read_text().splitlines()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.integers(0, len(LINES) - 1), st.sampled_from(VALUES))
def test_any_wrong_value_gives_a_policy_or_a_policy_error(tmp_path, number, value):
    lines = list(LINES)
    lines[number] = f"{lines[number].split(' = ')[0].strip('[]')} = {value}"
    (tmp_path / "p.toml").write_text("\n".join(lines))
    with contextlib.suppress(PolicyError):
        policy = Policy.load(tmp_path / "p.toml")
        for section in filter(None, (policy.filter, policy.moderation)):
            for rule in section.rules.values():
                assert 0 <= rule.threshold <= 1
                assert set(rule.when) < set(rule.to_question("value").labels)
