import pytest

from jevfilter import Policy, PolicyError
from jevfilter.testing import ScriptedJudge
from support.moderation import RULE
from support.processes import wait_for


def test_a_repeated_flag_applies_every_policy(command):
    judge = ScriptedJudge(lambda request, name: float(name == request.text))
    rows = [{"text": "hate"}, {"text": "spam"}]
    reports = command(
        "moderate", rows, "--policy", "safety", "--policy", "spam", judge=judge
    ).reports
    assert [(r["action"], r["rule"]) for r in reports] == [("block", "hate"), ("block", "spam")]
    assert reports[0]["policy"].startswith("safety+spam@")
    assert list(command("moderate", rows, "--policy", "spam", judge=judge).reports[0]["rules"]) == [
        "spam"
    ]


def test_no_rule_replaces_another(tmp_path):
    for name, threshold in (("a", 0.5), ("b", 0.9)):
        body = f'version = 1\n[moderation]\ninclude = ["spam"]\n{RULE}threshold = {threshold}'
        (tmp_path / f"{name}.toml").write_text(body)
    rules = Policy.load([tmp_path / "a.toml", tmp_path / "b.toml"]).moderation.rules
    assert list(rules) == ["spam", "rude", "b.rude"]
    assert (rules["rude"].threshold, rules["b.rude"].threshold) == (0.5, 0.9)


def test_what_cannot_be_combined_is_an_error(policy_file):
    with pytest.raises(PolicyError, match="must all have"):
        Policy.load(["safety", "relevance"])
    limits = [
        Policy.load(policy_file(f'[filter]\ninclude = "relevance"\ntop_k = {k}')) for k in "35"
    ]
    assert Policy.load([limits[0], "injection"]).filter.top_k == 3
    with pytest.raises(PolicyError, match="differ in `top_k`"):
        Policy.load(limits)


def test_the_worker_follows_edits_to_each_file(service, policy_file):
    path = policy_file(f"{RULE}threshold = 0.9")
    service.worker(policy=["spam", path])
    assert service.client().moderate("0.6").action == "allow"
    policy_file(f"{RULE}threshold = 0.5")
    wait_for(lambda: service.client().moderate("0.6").verdict.fired)
