"""`jevfilter calibrate`, the policy that it writes, and what verdicts then say."""

import re
import sqlite3
from statistics import NormalDist

import pytest

from jevfilter import (
    ConfigError,
    LocalJudge,
    Moderator,
    Passage,
    Policy,
    PolicyError,
    RelevanceFilter,
)
from jevfilter.policy.files import BUILT_IN
from jevfilter.policy.guarantees import log_odds
from jevfilter.policy.rules import HEADS
from support.labelled import StatedJudge, as_csv, passages, texts
from support.processes import ROOT, free_port, wait_for
from support.queues import get


@pytest.fixture
def calibrate(command, tmp_path):
    def run(rows, *flags, judge=None, **options):
        path = tmp_path / "out.toml"
        path.unlink(missing_ok=True)
        judge = judge or StatedJudge()
        flags = [*flags, "--output", path, "--scores", tmp_path / "scores"]
        finished = command("calibrate", rows, *flags, judge=judge, **options)
        finished.path, finished.asked = path, len(judge.requests)
        assert path.exists() == (finished.status == 0 or "Wrote" in finished.out)
        return finished

    return run


def moderated(policy, rows, actions):
    """The share of violations, and of clean texts, that get these actions."""
    verdicts = Moderator(StatedJudge(), policy=policy).moderate_many(row["text"] for row in rows)
    pairs = [(row["label"], v.action in actions) for row, v in zip(rows, verdicts, strict=True)]
    return [
        sum(acted for own, acted in pairs if own == label) / sum(own == label for own, _ in pairs)
        for label in (1, 0)
    ]


def test_a_filter_keeps_its_promise_on_new_queries_and_still_prunes(calibrate, command):
    finished = calibrate(passages(200), "--recall", "95%")
    assert finished.out.startswith(
        "With 95% confidence, at least 95% of relevant passages are kept, on average per query."
    )
    fresh = passages(400, seed=1)
    reports = command("filter", fresh, "--policy", finished.path).reports
    kept = [row["label"] for row, r in zip(fresh, reports, strict=True) if r["action"] == "keep"]
    assert sum(kept) >= 0.95 * 800
    assert len(kept) < 0.45 * len(fresh)
    assert sum(r["confidence"] for r in reports) == pytest.approx(800, rel=0.05)
    assert all(r["calibrated"] for r in reports)
    assert sum(r["guarantee"]["covered"] for r in reports) > 0.99 * len(fresh)


def test_moderation_gets_a_review_band_and_its_workload(calibrate):
    rows = texts(2000, gap=2)
    finished = calibrate(rows, "--policy", "spam", "--recall", 0.95, "--false-positive-rate", 0.02)
    assert "are flagged and at most 2% of clean texts are blocked" in finished.out
    raw = Policy.load(finished.path).moderation.rules["spam"].uncalibrated()
    violations, clean = NormalDist(2, 2), NormalDist(-2, 2)  # The log-odds that rows come from.
    assert 0.01 < violations.cdf(log_odds(raw.review_threshold)) <= 0.05
    assert 0.005 < 1 - clean.cdf(log_odds(raw.threshold)) <= 0.02
    verdicts = Moderator(StatedJudge(), policy=finished.path).moderate_many(r["text"] for r in rows)
    workload = sum(verdict.action == "review" for verdict in verdicts) / 2
    assert f"to review  {workload:.0f} of every 1,000" in finished.out


@pytest.mark.parametrize(
    "flags", [("--precision", 0.9), ("--recall", 0.5), ("--recall", 0.5, "--precision", 0.6)]
)
def test_all_of_a_policys_rules_count_and_keep_their_balance(calibrate, flags):
    rows = texts(1500)
    for number, row in enumerate(rows):
        row["text"] = row["text"].replace(" =", f" {('hate', 'violence', 'sexual')[number % 3]}=")
    finished = calibrate(rows, *flags)
    rules = Policy.load(finished.path).moderation.rules
    assert rules["hate"].threshold == rules["violence"].threshold < rules["sexual"].threshold
    assert all(rule.review_threshold <= rule.threshold for rule in rules.values())
    blocked = moderated(finished.path, rows, {"block"})
    if "--recall" in flags:
        assert moderated(finished.path, rows, {"review", "block"})[0] > 0.5
    else:
        assert 0.3 * blocked[0] / (0.3 * blocked[0] + 0.7 * blocked[1]) > 0.9


def test_limits_and_screens_are_part_of_what_is_certified(calibrate):
    rows = passages(150)
    finished = calibrate(rows, "--recall", 0.9, "--top-k", 1)
    assert finished.status == 1
    assert re.search(r"Even at a threshold of 0, 5\d\.\d% are lost to top_k", finished.err)
    assert calibrate(rows, "--recall", 0.9, "--top-k", 4).status == 0
    for row in rows[::8]:
        row["document"] += " injection=1"
    assert calibrate(rows, "--recall", 0.9).status == 0
    assert calibrate(rows, "--recall", 0.9, "--screen-injection").status == 1


def test_too_few_labels_say_how_many_and_what_can_be_promised(calibrate):
    rows = passages(30)
    finished = calibrate(rows, "--recall", 0.95)
    assert finished.status == 1
    assert "at least 59 independent queries" in finished.err
    assert "There are 30." in finished.err
    assert "They can show that at least 90.4% of relevant passages are kept." in finished.err
    again = calibrate(rows, "--recall", 0.904)
    assert (again.status, finished.asked, again.asked) == (0, 240, 0)


def test_neither_repeats_nor_rows_of_one_author_add_up_to_a_guarantee(calibrate):
    flags = "--policy", "spam", "--recall", 0.95
    finished = calibrate(texts(60) * 10, *flags)
    assert (finished.status, "count once" in finished.err) == (1, True)
    rows = [row | {"author": number % 40} for number, row in enumerate(texts())]
    assert calibrate(rows, *flags).status == 0
    assert "There are 40." in calibrate(rows, *flags, "--group-by", "author").err


def test_white_space_and_the_encoding_of_accents_make_no_new_query(calibrate):
    forms = ["café {}", " café  {} ", "cafe\u0301\xa0{}"]
    rows = [
        row | {"query": forms[number % 3].format(row["query"])}
        for number, row in enumerate(passages(30))
    ]
    assert "There are 30." in calibrate(rows, "--recall", 0.95).err


def test_targets_that_exclude_each_other(calibrate):
    finished = calibrate(passages(300, gap=1), "--recall", 0.9, "--false-positive-rate", 0.1)
    assert (finished.status, "no threshold meets them together" in finished.err) == (1, True)


def test_weights_give_an_estimate_and_strata_a_bound_for_each(calibrate):
    rows = [r | {"weight": 1 + 9 * (n % 2), "site": "ab"[n % 2]} for n, r in enumerate(texts())]
    flags = "--policy", "spam", "--recall", 0.9
    finished = calibrate(rows, *flags)
    assert finished.out.startswith("As an estimate, with no guarantee")
    verdict = Moderator(StatedJudge(), policy=finished.path).moderate(rows[0]["text"])
    assert (verdict.guarantee.covered, verdict.guarantee.reason) == (
        False,
        "it is only an estimate",
    )
    assert "are flagged, in each site." in calibrate(rows, *flags, "--per-stratum", "site").out
    rows.append({"text": "a =0.9", "label": 1, "weight": 1, "site": "c"})
    assert "are 1 in the stratum 'c'" in calibrate(rows, *flags, "--per-stratum", "site").err
    rows[0]["weight"] = 3
    assert "differ in weight" in calibrate(rows, *flags, "--per-stratum", "site").err
    rows[0]["weight"] = "1,500"
    assert "line 1: `weight` must be" in calibrate(rows, *flags).err


@pytest.mark.parametrize("label", [0, 1, ""])
def test_one_class_or_none_is_refused_before_the_model_runs(calibrate, label):
    finished = calibrate([row | {"label": label} for row in texts()], "--recall", 0.9)
    assert (finished.status, finished.asked) == (2, 0)
    assert "Both kinds are needed" in finished.err or "no labelled rows" in finished.err


@pytest.mark.parametrize("score", [0, 0.5, 1])
def test_constant_scores_can_only_promise_to_keep_everything(calibrate, score):
    rows = [row | {"text": f"{n} ={score}"} for n, row in enumerate(texts())]
    finished = calibrate(rows, "--policy", "spam", "--recall", 0.9, "--random-sample")
    assert "No row here falls below the threshold" in finished.out
    assert moderated(finished.path, rows, {"review", "block"}) == [1, 1]
    for flag, value in (("--false-positive-rate", 0.2), ("--precision", 0.8)):
        assert calibrate(rows, "--policy", "spam", flag, value, "--random-sample").status == 1


def test_ties_at_certainty_are_all_on_one_side(calibrate):
    rows = [{"text": f"{n} ={int(n % 10 < 5)}", "label": int(n % 10 < 4)} for n in range(600)]
    flags = "--policy", "spam", "--false-positive-rate"
    assert moderated(calibrate(rows, *flags, 0.3).path, rows, {"block"}) == [1, 1 / 6]
    assert calibrate(rows, *flags, 0.1).status == 1


def test_an_outage_is_never_counted_and_unreadable_rows_are_left_out(calibrate):
    rows, flags = texts(), ("--policy", "spam", "--recall", 0.95)
    finished = calibrate([*rows, {"text": "timeout", "label": 1}], *flags)
    assert (finished.status, finished.path.exists()) == (3, False)
    assert "line 601: it failed. Run again" in finished.err
    # The policy sends these to review, so counted as caught they would certify anything.
    unread = [{"text": f"unreadable {n}", "label": 1} for n in range(500)]
    assert "There are 0" not in (finished := calibrate(rows[:60] + unread, *flags)).err
    assert (finished.status, "were not judged: lines 61," in finished.err) == (1, True)
    finished = calibrate([*rows, *unread[:1], {"label": 1}], *flags)
    assert (finished.status, "Cannot use line 602" in finished.err) == (3, True)
    verdict = Moderator(StatedJudge(), policy=finished.path).moderate("unreadable text")
    assert verdict.guarantee.reason == "the text was not judged"


@pytest.mark.parametrize(
    "change", [{"label": None}, {"document": None}, {"document": "unreadable"}]
)
def test_a_query_with_a_gap_is_left_out_whole(calibrate, change):
    rows = passages(59)
    rows[1] |= change
    assert "There are 58." in calibrate(rows, "--recall", 0.95).err


def test_labels_however_they_are_spelt(calibrate):
    rows, flags = texts(), ("--policy", "spam", "--recall", 0.9)
    expected = calibrate(rows, *flags).path.read_text()
    spellings = [
        ["no", "FALSE", "0.0", " N ", "0,0", "ham"],
        ["yes", "TRUE", "1.0", "Y", "1,00", "Spam"],
    ]
    odd = [row | {"label": spellings[row["label"]][n % 6]} for n, row in enumerate(rows)]
    sheet = "Labels\r\n\r\n" + as_csv(odd, delimiter=";").replace("text;label", "Text;LABEL")
    assert calibrate(sheet.encode("utf-16"), *flags, suffix=".csv").path.read_text() == expected
    typed = [row | {"label": [False, 1.0][row["label"]]} for row in rows]
    assert calibrate(typed, *flags).path.read_text() == expected
    graded = [row | {"label": row["label"] * (2 + n % 2)} for n, row in enumerate(rows)]
    assert "is neither yes nor no" in calibrate(graded, *flags).err
    assert calibrate(graded, *flags, "--positive", "2.0,3").path.read_text() == expected
    assert "reversed" in calibrate(rows, *flags, "--positive", "0").err


def test_a_row_labelled_both_ways_never_helps(calibrate):
    rows = [{"text": f"{n} =0.9", "label": 1} for n in range(59)] + [{"text": " =0.1", "label": 0}]
    flags = "--policy", "spam", "--recall", 0.95
    assert calibrate(rows, *flags).status == 0
    finished = calibrate([*rows, rows[0] | {"label": 0}], *flags)
    assert (finished.status, "both ways" in finished.err, "lines 1, 61" in finished.err) == (
        1,
        True,
        True,
    )


def reasons(policy, items, judge=None, **options):
    verdicts = (
        RelevanceFilter(judge or StatedJudge(), policy=policy, **options)
        .filter("q", items)
        .verdicts
    )
    assert all(v.guarantee.covered == (v.guarantee.reason is None) for v in verdicts)
    return [verdict.guarantee.reason for verdict in verdicts]


def test_a_verdict_says_whether_the_guarantee_covers_it(calibrate):
    usual = "passage 1 =0.123456789"
    policy = Policy.load(calibrate(passages(), "--recall", 0.9).path)
    found = reasons(policy, [usual, usual * 2, "a", Passage(text=usual, pinned=True)])
    assert found[0] is None
    assert found[1] == found[2]
    assert ("characters were seen" in found[1], found[3]) == (True, "the passage is pinned")
    assert reasons(policy, [usual], shadow=True, order="ranked") == [None]
    for changed in ({"threshold": 0.5}, {"top_k": 3}, {"screen_injection": True}):
        assert "has changed" in reasons(policy, [usual], **changed)[0]
    assert "metadata" in reasons(policy, [usual], metadata_keys=["title"])[0]

    limited = calibrate(passages(), "--recall", 0.8, "--token-budget", 30).path
    assert reasons(limited, [usual] * 8) == [None] * 8
    assert "8 to 8 passages" in reasons(limited, [usual] * 9)[0]
    assert "competes" in reasons(limited, [usual] * 7 + ["a"])[0]
    assert "counted" in reasons(limited, [usual] * 8, count_tokens=len)[0]

    moderator = Moderator(StatedJudge(), policy=calibrate(texts(), "--recall", 0.9).path)
    assert moderator.moderate("text 1 =0.123456789").guarantee.covered
    assert "context" in moderator.moderate("text 1 =0.123456789", context="a").guarantee.reason


def test_another_judge_or_wording_is_an_error_under_a_guarantee_and_else_a_warning(
    calibrate, caplog
):
    path = calibrate(passages(), "--recall", 0.9).path
    with pytest.raises(ConfigError, match="is for the judge stated, and this is other"):
        reasons(path, ["a"], StatedJudge("other"))
    policy, text = Policy.load(path), path.read_text()
    path.write_text(text.replace("help to answer", "answer"))
    with pytest.raises(PolicyError, match="reworded after it was calibrated"):
        Policy.load(path)

    bare = policy.model_copy(update={"filter": policy.filter.without_guarantee("stated")})
    own, other = (
        RelevanceFilter(StatedJudge(name), policy=bare).filter("q", [" =0.3"]).verdicts[0]
        for name in ("stated", "another")
    )
    assert (own.calibrated, own.rules["relevance"].raw) == (True, 0.3)
    assert (other.calibrated, other.confidence, other.guarantee) == (False, 0.3, None)
    assert "another judge than another" in caplog.text
    assert "guarantee" not in other.summary()


def test_a_calibrated_policy_can_be_calibrated_again_for_any_judge(calibrate, tmp_path):
    first = calibrate(texts(), "--recall", 0.9).path.rename(tmp_path / "first.toml")
    expected = moderated(first, texts(seed=1), {"review", "block"})
    assert (
        calibrate(texts(), "--recall", 0.9, "--policy", first, judge=StatedJudge("b")).asked == 600
    )
    second = calibrate(texts(), "--recall", 0.9, "--policy", first).path
    assert moderated(second, texts(seed=1), {"review", "block"}) == expected


def test_a_calibrated_policy_of_format_1_keeps_its_guarantee():
    policy = ROOT / "tests" / "formats" / "policy-1-calibrated.toml"
    (verdict,) = (
        RelevanceFilter(StatedJudge(), policy=policy)
        .filter("q", ["passage 1 =0.123456789"] * 8)
        .verdicts[:1]
    )
    assert verdict.guarantee.covered
    assert verdict.confidence == pytest.approx(0.011650, abs=1e-6)


def test_kept_scores_of_format_1_are_used_and_other_files_are_left_alone(command, tmp_path):
    path, rows = tmp_path / "kept", texts(4, seed=1)
    with sqlite3.connect(path) as file:
        file.executescript((ROOT / "tests" / "formats" / "scores-1.sql").read_text())
    judge, flags = StatedJudge(), ("--policy", "spam", "--scores", path)
    assert command("eval", rows, *flags, judge=judge).status == 0
    assert judge.requests == []
    for change, message in (
        ("user_version = 2", "a later jevfilter"),
        ("application_id = 1", "not a file"),
    ):
        file.execute(f"PRAGMA {change}")
        assert message in command("eval", rows, *flags).err
    file.close()
    path.write_text("Somebody's notes. " * 100)
    assert "cannot keep scores" in command("eval", rows, *flags).err
    assert path.read_text() == "Somebody's notes. " * 100


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "give a target"),
        (("--recall", 0.9, "--top-k", 3), "for rows with a `query`"),
        (("--recall", 0.9, "--policy", "relevance"), "no column 'document'"),
        (("--recall", 0.9, "--group-by", "user"), "no column 'user'"),
        (("--recall", 0.9, "--output", "nowhere/p.toml"), "a folder that exists"),
    ],
)
def test_bad_usage(command, flags, message):
    finished = command("calibrate", texts(20), *flags, judge=StatedJudge())
    assert (finished.status, message in finished.err) == (2, True)


@pytest.mark.parametrize("value", ["95", "1", "0", "nan", "high"])
def test_a_target_is_a_share(command, value, capsys):
    with pytest.raises(SystemExit):
        command("calibrate", texts(5), "--recall", value)
    assert "such as 0.95 or 95%" in capsys.readouterr().err


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_policies_are_calibrated_for_the_default_judge_and_promise_nothing(name):
    """If this fails after a change of model or wording, run benchmarks/fit_built_ins.py."""
    policy, fingerprint = Policy.load(name), LocalJudge().describe().fingerprint
    for table in filter(None, (policy.filter, policy.moderation)):
        assert table.guarantee is None
        for rule in table.rules.values():
            expected = None if rule.detects else HEADS if rule.head else fingerprint
            assert (
                rule.calibration and rule.calibration.fingerprint.split(";claims")[0]
            ) == expected


def test_with_another_judge_built_in_thresholds_are_raw_and_ones_own_stay(policy_file):
    def thresholds(policy, **options):
        verdicts = (
            RelevanceFilter(StatedJudge(), policy=policy, **options).filter("q", ["a"]).verdicts
        )
        return verdicts[0].rules["relevance"].threshold

    included = '[filter]\ninclude = "relevance"\n[filter.rules.relevance]\n'
    assert thresholds("relevance") == thresholds(policy_file(included + 'question = "A?"')) == 0.05
    assert thresholds("relevance", threshold=0.4) == 0.4
    assert thresholds(policy_file(included + "threshold = 0.4")) == 0.4


def test_the_worker_warns_when_scores_drift_and_not_before(calibrate, queue, caplog):
    port, policy = free_port(), calibrate(texts(), "--policy", "spam", "--recall", 0.9).path
    queue.worker(StatedJudge(), watch=[policy], metrics_port=port)
    moderator = Moderator(queue.url, policy=policy)
    moderator.moderate_many(row["text"] for row in texts(2000, seed=1))
    Moderator(queue.url).moderate_many(f"{n} =1" for n in range(300))  # Another policy's traffic.
    metrics = get(port, "/metrics")[1]
    assert 'jevfilter_drifted{policy="out",rule="spam"} 0.0' in metrics
    assert 'jevfilter_drift_distance{policy="out",rule="spam"} 0.0' in metrics
    assert "have left" not in caplog.text
    moderator.moderate_many(row["text"] for row in texts(2000, seed=2, gap=1))
    wait_for(lambda: 'jevfilter_drifted{policy="out",rule="spam"} 1.0' in get(port, "/metrics")[1])
    assert caplog.text.count("have left their calibrated distribution") == 1
    with pytest.raises(ConfigError, match="no scores to compare with"):
        queue.worker(watch=["spam"], wait=False, may_fail=True).finished.result(10)


@pytest.mark.parametrize("limits", [(), ("--top-k", 5), ("--dedupe",)])
def test_all_that_a_query_needs_is_kept_on_new_queries(calibrate, command, limits):
    finished = calibrate(passages(300), "--complete", 0.9, *limits)
    assert Policy.load(finished.path).filter.by_set
    fresh = passages(400, seed=1)
    reports = command("filter", fresh, "--policy", finished.path).reports
    kept = [report["action"] == "keep" for report in reports]
    assert sum(all(kept[n : n + 2]) for n in range(0, len(kept), 8)) >= 0.9 * 400
    assert sum(kept) < 0.45 * len(fresh)
    assert sum(r["guarantee"]["covered"] for r in reports) > 0.95 * len(fresh)
    (alone,) = command("filter", fresh[:1], "--policy", finished.path).reports
    assert "8 passages" in alone["guarantee"]["reason"]


def test_a_stronger_judge_labels_the_log_and_the_policy_says_so(calibrate, stub):
    def by_score(text, reply, request):
        if re.search(r"passage [2-7] ", text):
            reply["choices"][0]["message"]["content"] = "No"

    stub.fault = by_score
    log = [{"query": row["query"], "document": row["document"]} for row in passages()]
    teacher = f"openai:{stub.url}/v1?model=m&logprobs=false"
    by_judge = calibrate(log, "--recall", 0.9, "--label-with", teacher)
    theirs = Policy.load(by_judge.path).filter
    assert "relative to the labels of the judge" in by_judge.out
    assert "relative to the labels of the judge" in str(theirs.guarantee)
    ours = Policy.load(calibrate(passages(), "--recall", 0.9).path).filter
    assert ours.rules == theirs.rules
    assert "relative" not in str(ours.guarantee)


def test_a_guarantee_from_english_rows_does_not_cover_another_language(command, tmp_path):
    rows, path = (ROOT / "examples/data/labelled.csv").read_bytes(), tmp_path / "out.toml"
    flags = ("--output", path, "--scores", tmp_path / "scores")
    assert command("calibrate", rows, "--recall", 0.8, *flags).status == 0
    passage = "Аккумулятор заряжается за четыре часа, и его хватает на 80 километров."
    (verdict,) = RelevanceFilter(policy=path).filter("Как долго идёт зарядка?", [passage]).verdicts
    assert (verdict.judged, verdict.calibrated, verdict.guarantee.covered) == (True, False, False)


OLDER_EXPORT = {"weight": 1, "tenant": "a", "id": "1", "context": "", "sources": ""}


@pytest.mark.parametrize(
    "more", [{}, {"jevfilter": {"action": "review"}}, {"jevfilter_action": "Block"}, OLDER_EXPORT]
)
def test_rows_that_were_all_flagged_are_refused(calibrate, more):
    flagged = [r | more for r in texts(1500, gap=1) if float(r["text"].split("=")[1]) > 0.8]
    finished = calibrate(flagged, "--policy", "spam", "--recall", 0.9)
    assert finished.status == 2
    assert "`jevfilter sample`" in finished.err
    insisted = calibrate(flagged, "--policy", "spam", "--recall", 0.9, "--random-sample")
    assert insisted.status == (2 if more else 0)


def test_each_rule_keeps_its_own_promise_on_new_rows(calibrate):
    def rows(seed):
        pairs = zip(texts(1200, seed, gap=4), texts(1200, seed + 1, gap=1), strict=True)
        return [
            {
                "text": f"{a['text'].replace(' =', ' hate=')} sexual={b['text'].split('=')[1]}",
                "hate": a["label"],
                "sex": b["label"],
            }
            for a, b in pairs
        ]

    finished = calibrate(rows(0), "--rule", "hate=hate", "--rule", "sexual=sex", "--recall", 0.9)
    moderator, fresh = Moderator(StatedJudge(), policy=finished.path), rows(7)
    rules = moderator.policy.moderation.rules
    assert rules["violence"] == Policy.load("safety").moderation.rules["violence"]
    verdicts = moderator.moderate_many(row["text"] for row in fresh)
    for name, column in (("hate", "hate"), ("sexual", "sex")):
        own = [v.rules[name].confidence for v, r in zip(verdicts, fresh, strict=True) if r[column]]
        assert 0.89 < sum(c >= rules[name].review_threshold for c in own) / len(own) < 0.98
    assert f"flagged by the rule {verdicts[0].rule!r}" in verdicts[0].guarantee.promise
    assert verdicts[0].guarantee.covered
    with pytest.raises(ConfigError, match="guarantee is for the judge"):
        Moderator(StatedJudge("other"), policy=finished.path).moderate("x")
    assert "no rule 'hat'" in calibrate(fresh, "--rule", "hat", "--recall", 0.9).err


def test_a_word_list_beside_a_question_is_left_as_it_is(calibrate, policy_file):
    body = (
        '[moderation]\ninclude = ["spam"]\n[moderation.rules.own]\nwords = ["7"]\naction = "block"'
    )
    finished = calibrate(texts(), "--policy", policy_file(body), "--recall", 0.9)
    verdict = Moderator(StatedJudge(), policy=finished.path).moderate("text 7")
    assert (verdict.action, verdict.confidence) == ("block", 1)
