"""What the first release wrote, run on the real models, and its import paths.

`verdicts-1.json` holds that release's own verdicts. The texts behind the samples are model-written.
"""

import importlib
import json

import pytest

import jevfilter
from jevfilter import Moderator, RelevanceFilter
from support.processes import FORMATS

RECORDED = json.loads((FORMATS / "verdicts-1.json").read_text("utf-8"))


def check(verdict, recorded):
    # int8 results differ a little between CPUs, which can move a text that sits on a threshold.
    result = verdict.rules[verdict.rule]
    is_close = result.confidence and abs(result.confidence - result.threshold) < 0.005
    judge = verdict.fingerprint.partition(";")[0]
    assert recorded == {
        "action": recorded["action"] if is_close else verdict.action,
        "confidence": verdict.confidence and pytest.approx(verdict.confidence, abs=0.04),
        # Only a calibrated rule keeps the versions of its steps.
        "fingerprint": verdict.fingerprint if recorded["calibrated"] else judge,
        "calibrated": verdict.calibrated,
        "covered": verdict.guarantee and verdict.guarantee.covered,
    }


@pytest.mark.parametrize("case", RECORDED["filter"], ids=lambda case: case["query"][:20])
def test_a_relevance_guarantee_keeps_its_verdicts(case):
    relevance = RelevanceFilter(policy=FORMATS / "relevance-1-guaranteed.toml")
    result = relevance.filter(case["query"], RECORDED["passages"], history=case["history"])
    for verdict, recorded in zip(result.verdicts, case["verdicts"], strict=True):
        check(verdict, recorded)


@pytest.mark.parametrize("case", RECORDED["moderate"], ids=lambda case: case["judge"][:7])
def test_a_safety_guarantee_a_student_and_a_probe_keep_their_verdicts(case, monkeypatch):
    monkeypatch.chdir(FORMATS)
    check(Moderator(case["judge"], policy=case["policy"]).moderate(case["text"]), case["verdict"])


def test_a_model_named_for_another_role_leaves_a_guarantee_standing():
    judge = "local:cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
    case = RECORDED["moderate"][0]
    check(Moderator(judge, policy=FORMATS / case["policy"]).moderate(case["text"]), case["verdict"])
    with pytest.raises(jevfilter.ConfigError, match="guarantee is for the judge"):
        RelevanceFilter(judge, policy=FORMATS / "relevance-1-guaranteed.toml").filter("a", ["b"])


@pytest.mark.parametrize(
    "path",
    """answers.Answer errors.ConfigError filter.RelevanceFilter guarantees.Coverage
    judges.base.JudgeInfo judges.canvas.judges.VllmJudge judges.fitted.judges.StudentJudge
    judges.jev.JevJudge judges.local.judge.LocalJudge judges.resolve.resolve_judge
    moderation.client.ModerationClient moderation.items.ModerationEvent
    moderation.worker.ModerationWorker moderator.Moderator policy.Policy questions.YesNo
    queue.judge.RedisJudge queue.worker.Worker verdicts.RuleResult""".split(),  # noqa: SIM905
)
def test_a_public_name_is_still_in_its_first_module(path):
    module, _, name = f"jevfilter.{path}".rpartition(".")
    assert getattr(importlib.import_module(module), name) is getattr(jevfilter, name)
