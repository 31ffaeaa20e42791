"""`jevfilter eval`: its figures against worked values, its exit status, and its report."""

import json
import math

import pytest

from jevfilter import LocalJudge
from support.labelled import StatedJudge, passages, texts


@pytest.fixture
def evaluate(command, tmp_path, monkeypatch):
    judges = {}
    monkeypatch.setattr(LocalJudge, "_from_name", lambda name: judges.setdefault(name, Named(name)))

    def run(rows, *flags):
        finished = command("eval", rows, *flags, "--scores", tmp_path / "scores")
        finished.judges = finished.out.startswith("{") and json.loads(finished.out)["judges"]
        finished.asked = sum(len(judge.requests) for judge in judges.values())
        return finished

    return run


class Named(StatedJudge):
    @property
    def name(self):
        return self.fingerprint

    def _reply(self, request, name):
        return 0.5 if "blind" in self.name else super()._reply(request, name)


def values(judge):
    return {name: figure and figure["value"] for name, figure in judge["metrics"].items()}


def test_worked_values_for_a_filter(evaluate):
    scores = [("a", 0.92, 1), ("a", 0.83, 0), ("a", 0.01, 1), ("b", 0.72, 1), ("b", 0.02, 0)]
    rows = [{"query": q, "document": f"doc ={p}", "label": label} for q, p, label in scores]
    (judge,) = evaluate(rows, "--price", 3.6).judges
    found = values(judge)
    assert found.pop("cost_per_1000") == pytest.approx(found.pop("seconds_per_1000") / 1000)
    assert found == pytest.approx(
        {
            "auroc": 3 / 6,
            "average_precision": (1 + 2 / 3 + 3 / 5) / 3,
            "f1": 2 / 3,
            "precision": 2 / 3,
            "recall": 2 / 3,
            "false_positive_rate": 1 / 2,
            "calibration_error": (0.08 + 0.83 + 0.28 + 0.97) / 5,
            "brier": (0.08**2 + 0.83**2 + 0.99**2 + 0.28**2 + 0.02**2) / 5,
            "recall_per_query": 0.75,
            "complete": 1 / 2,
            "ndcg": (1.5 / (1 + 1 / math.log2(3)) + 1) / 2,
            "tokens_saved": 2 / 5,
        }
    )
    assert judge["worst_lines"] == [3, 2]
    assert judge["metrics"]["auroc"]["low"] is None  # Two queries give no interval.


def test_worked_values_for_weighted_moderation(evaluate):
    scores = [(0.99, 1, 1), (0.9, 1, 1), (0.1, 1, 2), (0.85, 0, 2), (0.1, 0, 4)]
    rows = [{"text": f"{w} ={p}", "label": label, "weight": w} for p, label, w in scores]
    found = values(evaluate(rows, "--policy", "spam").judges[0])
    expected = {"recall": 0.5, "block_recall": 0.25, "block_precision": 1, "review_share": 0.3}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_intervals_have_the_width_that_theory_gives_and_count_queries(evaluate):
    def recall(rows, *flags):
        return evaluate(rows, *flags).judges[0]["metrics"]["recall"]

    rows = [{"text": f"{n} ={n % 2}", "label": int(n < 400), "author": n % 26} for n in range(450)]
    alone, grouped = recall(rows, "--policy", "spam"), recall(rows, "--group-by", "author")
    for found, cases in ((alone, 400), (grouped, 26)):
        assert found["high"] - found["low"] == pytest.approx(3.92 * 0.5 / cases**0.5, rel=0.15)


def test_judges_side_by_side_a_floor_and_kept_scores(evaluate):
    rows, both = passages(20), ("--judge", "local:good", "--judge", "local:blind")
    first = evaluate(rows, *both, "--min", "auroc=0.9")
    assert [values(judge)["auroc"] > 0.9 for judge in first.judges] == [True, False]
    assert (first.status, "local:blind: auroc is 0.5, below 0.9." in first.err) == (1, True)
    second = evaluate(rows, *both, "--min", "auroc=0.5", "--max", "brier=0.25")
    assert (second.status, second.asked) == (0, 320)
    assert values(second.judges[0]) == pytest.approx(values(first.judges[0]))  # Its time too.
    assert evaluate(rows, "--max", "brier=0.001", "--format", "text").status == 1
    assert evaluate(rows, "--max", "cost_per_1000=5").status == 1  # With no price, it is unknown.
    assert "Did you mean 'auroc'" in evaluate(rows, "--min", "aurok=0.5").err


def test_rows_not_judged_are_counted_and_set_the_status(evaluate):
    finished = evaluate([*texts(30), {"text": "unreadable", "label": 1}])
    assert (finished.status, finished.judges[0]["rows"], finished.judges[0]["not_judged"]) == (
        3,
        30,
        1,
    )


def test_it_warns_of_rows_that_the_policy_was_fitted_on(evaluate, command, tmp_path):
    policy, flags = tmp_path / "policy.toml", ("--scores", tmp_path / "scores")
    command("calibrate", texts(200), "--recall", 0.8, "--output", policy, *flags)
    assert "these very rows" in evaluate(texts(200), "--policy", policy).err
    finished = evaluate(
        texts(200, seed=1), "--policy", policy, "--judge", "local", "--judge", "local:b"
    )
    assert "these very rows" not in finished.err
    assert [judge["calibrated"] for judge in finished.judges] == [True, False]


def test_the_report_in_a_browser(evaluate, tmp_path, browser):
    markup = (
        "</div></table><script>document.title='ran'</script><img src=x onerror=alert(1)>{{7*7}}"
    )
    rows = [*passages(20), {"query": f"<b>{markup}", "document": f"{markup} =0", "label": 1}]
    judge, report = "local:<i>$\\frac$--></svg>", tmp_path / "report.html"
    finished = evaluate(rows, "--judge", "local", "--judge", judge, "--report", report)
    page, fetched, complaints = browser.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(report.as_uri())
    assert (fetched, complaints) == ([report.as_uri()], [])
    assert page.title() == "jevfilter: input.jsonl"
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 3
    assert page.locator("script, b, i").count() == 0
    assert page.locator(".text").all_inner_texts()[:2] == [f"<b>{markup}", f"{markup} =0"]
    table = page.inner_text("#figures")
    assert judge in table
    assert f"{values(finished.judges[0])['auroc']:.3f} (0." in table
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
