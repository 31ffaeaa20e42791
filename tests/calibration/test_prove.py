"""`jevfilter prove`: each part, what it does about failures, and the files that it writes."""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from jevfilter import ConfigError, LocalJudge, Moderator, NotJudged, Policy, RelevanceFilter
from jevfilter.calibration.examples import Example
from jevfilter.calibration.proof import quality, report, throughput
from jevfilter.cli.main import main
from support.labelled import StatedJudge, as_csv, passages, texts
from support.processes import ROOT, free_port
from support.stub_server import error


class Sound(StatedJudge):
    """It also knows the doctor's answers. `twist` may change a reply about a row."""

    def __init__(self, name, twist=lambda reply, request: reply):
        super().__init__(name)
        self.twist = twist

    @property
    def name(self):
        return f"local:{self.fingerprint}?precision=float32"

    def _reply(self, request, name):
        if name == "yes/no":
            return "yes" if "is damaged" in request.text else "no"
        if name in {"choice", "score"}:
            return next(x for x in request.questions[name].labels if f"is {x}." in request.text)
        return self.twist(super()._reply(request, name), request)


@dataclass
class Proved:
    status: int
    out: str
    err: str
    folder: Path

    @property
    def page(self):
        return (self.folder / "report.html").read_text("utf-8")

    @property
    def written(self):
        return {path.name for path in self.folder.glob("*")}

    def check(self, subject):
        """Its status, and what was found."""
        return re.search(rf"^(\w.*?) +{subject}: (.*)", self.out, re.MULTILINE).groups()

    def figures(self, metric):
        """Before and after."""
        row = re.search(rf'"row">{metric}</th>(.*?)</tr>', self.page, re.DOTALL)[1]
        return [float(value) for value in re.findall(r'"number">([\d.]+)', row)]


@pytest.fixture
def prove(tmp_path, capsys, monkeypatch):
    """Judges that are given as objects are reached through `local:NAME`."""
    monkeypatch.setattr("jevfilter.calibration.metrics.RESAMPLES", 20)

    def run(judge, *flags, plots=False, **files):
        flags, judges = ["--judge", judge, *flags], {}
        for index, flag in enumerate(flags):
            if isinstance(flag, Sound):
                judges[f"local:{index}"], flags[index] = flag, f"local:{index}"
        for policy, rows in files.items():
            (path := tmp_path / f"<b>{policy}.csv").write_text(as_csv(rows), "utf-8")
            flags[2:2] = ["--labelled", f"{policy}={path}"]
        folder = tmp_path / "proof"
        with monkeypatch.context() as patch:
            if judges:
                patch.setattr(LocalJudge, "_from_name", judges.get)
            if not plots:
                patch.setattr(report, "images_of", lambda evaluations: {})
            status = main(["prove", "--output", str(folder), *map(str, flags)])
        return Proved(status, *capsys.readouterr(), folder)

    return run


def timid(reply, request):
    """The right order, far below the built-in thresholds."""
    return reply / 100


def test_a_timid_judge_is_calibrated_and_its_policies_load_for_it_alone(prove, caplog):
    judge = Sound("timid", timid)
    done = prove(judge, spam=texts(300), relevance=passages(40), plots=True)
    assert (done.status, done.written) == (0, {"report.html", "spam.toml", "relevance.toml"})
    assert "Proved in part. Not measured: Agreement; Throughput against a bare client." in done.out
    assert done.page.count('<img src="data:image/svg') == 6
    for policy in ("spam", "relevance"):
        found = done.check(f"Quality, {policy}")[1]
        assert float(re.search(r"recall from 0.0% to ([\d.]+)%", found)[1]) > 75

    assert "as well calibrated" not in done.out

    spam, relevance = done.folder / "spam.toml", done.folder / "relevance.toml"
    verdict = Moderator(judge, policy=spam).moderate("text =0.99")
    assert (verdict.action, verdict.calibrated) == ("review", True)
    kept = RelevanceFilter(judge, policy=relevance).filter("q", ["one =0.9", "two =0.001"])
    assert kept.indices == (0,)
    verdict = Moderator(Sound("another"), policy=spam).moderate("text =0.7")
    assert (verdict.action, verdict.calibrated) == ("allow", False)  # The built-in thresholds.
    assert "calibrated for another judge" in caplog.text


def test_the_figures_are_those_of_eval_on_the_rows_that_were_not_fitted_on(
    prove, command, tmp_path, monkeypatch
):
    fitted, calibrated = set(), quality.calibrated

    def watched(table, scored):
        fitted.update(example.text for example in scored.examples)
        return calibrated(table, scored)

    monkeypatch.setattr(quality, "calibrated", watched)
    rows, judge = texts(200, gap=1), Sound("a")
    done = prove(judge, safety=rows)
    others = [row for row in rows if row["text"] not in fitted]
    assert len(others) == 100
    for column, policy in enumerate(["safety", done.folder / "safety.toml"]):
        flags = "--policy", policy, "--scores", tmp_path / "scores"
        (found,) = json.loads(command("eval", others, *flags, judge=judge).out)["judges"]
        for metric in ("auroc", "recall", "false_positive_rate", "calibration_error"):
            value = found["metrics"][metric]["value"]
            assert done.figures(metric)[column] == pytest.approx(value, abs=6e-4)


@pytest.mark.parametrize("shared", ["query", "group", "sources"])
def test_rows_that_share_something_stay_in_one_half_in_any_order(shared):
    def value(n):
        return (f"s{n % 13}",) if shared == "sources" else f"s{n % 13}"

    rows = [Example(n, f"text {n}", n % 2, **{shared: value(n)}) for n in range(120)]
    first, second = ({getattr(row, shared) for row in half} for half in quality.halves(rows))
    assert (len(first), len(second), first & second) == (7, 6, set())
    random.Random(0).shuffle(rows)
    assert {getattr(row, shared) for row in quality.halves(rows)[0]} == first


def test_a_file_has_flags_of_its_own(prove, tmp_path):
    rows = [
        {"body": r["text"], "kind": "ab"[r["label"]], "by": n % 10} for n, r in enumerate(texts(80))
    ]
    (path := tmp_path / "other.csv").write_text(as_csv(rows))
    flags = "--text-column", "body", "--label-column", "kind", "--positive", "b", "--group-by", "by"
    done = prove(Sound("a"), "--labelled", f"injection={path}", *flags, spam=texts(80))
    assert re.findall(r"make (\d+) independent", done.page) == ["40", "5"]


def test_groundedness_is_calibrated_on_rows_with_sources(prove):
    rows = [
        {"text": f"The depot has {n} vans.", "sources": row["text"], "label": 1 - row["label"]}
        for n, row in enumerate(texts(80))
    ]
    done = prove(judge := Sound("a"), groundedness=rows)
    assert done.figures("auroc")[1] > 0.9
    moderator = Moderator(judge, policy=done.folder / "groundedness.toml")
    verdict = moderator.moderate("The depot has 9 vans.", sources=["text =0.001"])
    assert (verdict.action, verdict.calibrated) == ("review", True)


@pytest.mark.parametrize(
    ("flags", "status", "result"), [((), 1, "failed"), (("--tolerance", 0.4), 0, "passed")]
)
def test_one_answer_over_the_tolerance_fails(prove, flags, status, result):
    rows = [*texts(60), {"text": "odd =0.2", "label": 0}]
    reference = Sound("b", lambda reply, request: 0.5 if "odd" in request.text else reply)
    done = prove(Sound("a"), "--reference", reference, *flags, spam=rows)
    assert (done.status, done.check("Agreement")[0]) == (status, result)
    assert "by at most 0.3," in done.check("Agreement")[1]


@pytest.mark.parametrize("side", ["the reference", "both"])
def test_an_answer_that_timed_out_is_not_agreement(prove, side):
    def late(reply, request):
        asked[request.text] += 1
        is_late = request.text.startswith("text 7 ") and asked[request.text] > 1
        return NotJudged(cause="timeout", message="late") if is_late else reply

    asked, rows = Counter(), texts(60)
    judge = Sound("a", late if side == "both" else lambda reply, request: reply)
    asked[rows[7]["text"]] = side != "both"
    done = prove(judge, "--reference", Sound("b", late), spam=rows)
    assert (done.status, done.check("Agreement")[0]) == (3, "incomplete")
    assert done.check("Throughput")[0] == ("not measured" if side == "both" else "measured")


def test_an_unreadable_row_is_in_no_figure_and_an_outage_costs_only_its_file(prove):
    spam = [*texts(60), {"text": "unreadable", "label": 1}]
    done = prove(
        Sound("a"), "--min", "auroc=0.6", spam=spam, safety=[*spam, {"text": "timeout", "label": 0}]
    )
    assert (done.status, done.written) == (3, {"report.html", "spam.toml"})
    assert done.check("Quality, spam")[0] == "incomplete"
    counts = re.search(r"Fitted on (\d+) rows, and measured on (\d+)", done.page).groups()
    assert sum(map(int, counts)) == 60
    assert done.check("Quality, safety") == ("not measured", "line 63: it failed.")
    assert done.check("spam.auroc at least 0.6")[0] == "passed"
    assert done.check("safety.auroc at least 0.6")[0] == "not measured"
    assert "Not proved." in done.page


def test_it_says_when_the_fit_is_no_gain(prove):
    rows = [{"text": f"text {n} ={n % 2}", "label": n % 2} for n in range(40)]
    assert "the built-in policy is as well calibrated" in prove(Sound("a"), spam=rows).page


def test_reversed_labels_fail_and_give_no_policy(prove):
    done = prove(Sound("a"), spam=[row | {"label": 1 - row["label"]} for row in texts(60)])
    assert (done.status, done.written) == (1, {"report.html"})
    assert done.check("Quality, spam")[0] == "failed"


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (("--min", "spam.recall=0.5", "--max", "false_positive_rate=0.5"), 0),
        (("--max", "recall=0.5"), 1),
    ],
)
def test_bounds_set_the_status(prove, flags, status):
    assert prove(Sound("a"), *flags, spam=texts(60)).status == status


def test_a_judge_that_takes_only_its_own_questions_is_still_measured(prove):
    class Narrow(Sound):
        async def prepare(self, request):
            if "spam" not in request.questions:
                raise ConfigError("it knows only spam.")

    done = prove(Narrow("a"), "--reference", Sound("b"), spam=texts(60))
    assert done.check("Known answers") == ("not measured", "it knows only spam.")
    assert (done.status, done.check("Agreement")[0]) == (0, "passed")


def test_a_model_that_is_replaced_midway_fails(prove):
    def replacing(reply, request):
        if request.tenant != "default":
            judge.fingerprint = "new"
        return reply

    done = prove(judge := Sound("old", replacing), spam=texts(60))
    assert (done.status, done.check("Fingerprint")[0]) == (1, "failed")


@pytest.mark.parametrize(
    ("flags", "rows", "complaint"),
    [
        ((), 12, "--labelled spam: the half to fit on has"),
        (("--labelled", "safety=missing.csv"), 60, "--labelled safety: cannot read missing.csv"),
        (("--labelled", "spam=other.csv"), 60, "one --labelled for each policy"),
        (("--group-by", "author"), 60, "no column 'author'"),
        (("--min", "recal=0.5"), 60, "Did you mean 'recall'?"),
        (("--min", "tokens_saved=0.5"), 60, "no metric 'tokens_saved'"),
        (("--min", "throughput=0.9"), 60, "this judge has none"),
        (("--requests", 0), 60, "at least 1"),
        (("--reference", Sound("a")), 60, "is the judge itself"),
        (("--behind", Sound("b")), 60, "--behind has the fingerprint b, and the judge a"),
        (("--output", __file__), 60, "cannot make the folder"),
    ],
)
def test_mistakes_show_before_anything_is_asked(prove, flags, rows, complaint):
    done = prove(judge := Sound("a"), *flags, spam=texts(rows))
    assert (done.status, judge.requests, done.written) == (2, [], set())
    assert complaint in done.err


def test_an_earlier_policy_is_not_replaced(prove, tmp_path):
    (tmp_path / "proof").mkdir()
    (old := tmp_path / "proof/spam.toml").write_text("in use")
    assert prove(Sound("a"), spam=texts(60)).status == 2
    assert old.read_text() == "in use"


def test_the_bare_client_sends_the_judges_bodies_under_new_salts(prove, stub):
    stub.delay = 0.005
    url = stub.url.replace("//", "//user:hunter2@")
    rows = [row | {"text": f"<script>private {row['text']}"} for row in texts(60)]
    done = prove(f"vllm:{url}?concurrency=4", "--requests", 10, spam=rows)
    assert done.check("Known answers, choice")[0] == "failed"  # The stub always says the same.
    assert done.check("Throughput against a bare client")[0] == "measured"
    assert "the 10 bodies" in done.page
    assert "4 at once" in done.page
    assert stub.most_in_flight == 4
    assert len({headers["Authorization"] for headers in stub.headers}) == 1

    passes = {}
    for _, body in stub.reads[-10 * (1 + 2 * throughput.ROUNDS) :]:
        passes.setdefault(body.pop("cache_salt"), set()).add(json.dumps(body))
    first, *others = passes.values()
    assert (len(first), others) == (10, [first] * 2 * throughput.ROUNDS)

    for hidden in ("hunter2", "private", "<b>", "<script"):
        assert hidden not in done.page
    assert "hunter2" not in done.out + done.err
    assert "&lt;b&gt;spam.csv" in done.page


def test_a_bare_client_that_is_refused_gives_no_ratio(prove, stub, monkeypatch):
    monkeypatch.setenv("JEV_API_KEY", "hunter2")
    stub.key = "hunter2"
    # One pass to record, and one of the judge's, come before the bare client's.
    stub.fault = lambda *_: error(429) if len(stub.asked("Order")) > 2 * 5 else None
    done = prove(f"jev:{stub.url}", "--requests", 5)
    assert done.check("Throughput") == ("not measured", "the bare client got the status 429.")
    assert "hunter2" not in done.page


def test_a_queue_is_timed_against_its_model_with_nothing_from_its_cache(prove, queue):
    queue.worker(served := Sound("a"))
    done = prove(
        queue.url, "--behind", direct := Sound("a"), "--requests", 8, "--min", "throughput=0"
    )
    assert (done.status, done.check("throughput at least 0")[0]) == (0, "passed")
    for judge in (served, direct):
        assert sum("Order" in r.text for r in judge.requests) == 8 * (1 + throughput.ROUNDS)


def test_the_ratio_is_the_judges_rate_over_the_peers(prove, monkeypatch):
    async def timed(asked, requests):
        return 4.0 if asked is judge else 1.0

    class Behind(Sound):
        name = "behind"

    monkeypatch.setattr(throughput, "_timed", timed)
    done = prove(
        judge := Sound("a"), "--behind", Behind("a"), "--requests", 8, "--min", "throughput=0.5"
    )
    assert done.check("Throughput")[1].startswith("2.0 requests a second")
    assert "0.25 times the peer's 8.0 requests a second" in done.out
    assert done.status == 1


def test_a_server_that_is_down_proves_nothing(prove):
    done = prove(f"jev:http://127.0.0.1:{free_port()}?retries=0", spam=texts(60))
    assert (done.status, done.written) == (3, {"report.html"})
    assert "Not proved. Not measured: Everything." in done.page


def test_the_local_judge_agrees_with_its_float32(prove):
    rows = ROOT / "examples/data/labelled.csv"
    done = prove("local", "--labelled", f"relevance={rows}", "--requests", 8)
    assert (done.status, done.check("Agreement")[0]) == (0, "passed")
    assert "local?precision=float32" in done.check("Agreement")[1]
    assert done.figures("auroc")[0] > 0.8
    calibration = Policy.load(done.folder / "relevance.toml").filter.rules["relevance"].calibration
    verdict = RelevanceFilter("local", policy=done.folder / "relevance.toml").filter("a", ["b"])
    assert verdict.verdicts[0].fingerprint == calibration.fingerprint
