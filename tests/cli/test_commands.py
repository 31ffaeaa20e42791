import csv
import io
import itertools
import json
import os
import pty
import subprocess
import sys

import pytest

from jevfilter import Moderator
from jevfilter.cli.commands.jobs import ModerateJob
from jevfilter.cli.commands.streaming import results
from jevfilter.cli.io.rows import Row
from jevfilter.testing import ScriptedJudge

JEVFILTER = [sys.executable, "-m", "jevfilter"]
SCRIPTS = ["自転車はどこ", "أين الدراجة", "Где велосипед", "👩‍🔧 é\u2028x", "a\0b"]


@pytest.fixture
def judge():
    return ScriptedJudge({"high": 0.99, "mid": 0.6, "down": ConnectionError()}, default=0.01)


def core(report):
    return report["action"], report["judged"], report["confidence"]


def test_filter(command, judge):
    rows = [{"query": "q", "document": text} for text in ("high", "mid", "low")]
    done = command("filter", rows, "--threshold", 0.7, judge=judge)
    assert done.status == 0
    assert list(map(core, done.reports)) == [
        ("keep", True, 0.99),
        ("drop", True, 0.6),
        ("drop", True, 0.01),
    ]
    assert "3 rows in" in done.err


def test_filter_applies_limits_to_each_query(command, judge):
    pairs = [("a", "mid"), ("a", None), ("a", "high"), ("b", "low"), ("b", "low")]
    rows = [{"query": query, "document": text} for query, text in pairs]
    done = command("filter", rows, "--top-k", 1, "--min-keep", 1, judge=judge)
    found = [report["reason"] for report in done.reports]
    assert found == ["top_k", "not_judged", "relevant", "min_keep", "below_threshold"]


def test_filter_shows_metadata_and_history(command, judge):
    row = {"query": "and this?", "document": "d", "title": "T", "history": ["first", "second"]}
    command("filter", [row], "--metadata", "title", judge=judge)
    (request,) = judge.requests
    assert request.context == "title: T"
    assert request.questions["relevance"].search_query == "first second and this?"


def test_moderate(command, judge):
    done = command("moderate", [{"text": t} for t in ("high", "low", "down")], judge=judge)
    assert done.status == 3
    assert list(map(core, done.reports)) == [
        ("block", True, 0.99),
        ("allow", True, 0.01),
        ("review", False, None),
    ]
    assert "line 3: the judge is out of reach" in done.err


def test_moderate_reads_sources(command, judge):
    rows = [{"text": "A claim.", "sources": s} for s in (["low", "high"], "low", [1])]
    done = command("moderate", rows, "--policy", "groundedness", judge=judge)
    assert [core(r)[:2] for r in done.reports] == [
        ("allow", True),
        ("review", True),
        ("review", False),
    ]


def test_ask_fills_the_question_from_the_row(command, judge):
    rows = [{"body": "high", "who": "{body}", "n": 3}, {"body": "high", "n": 3}]
    flags = ["--text-column", "body", "--yes-no", "Has {who} got {n}?"]
    done = command("ask", rows, *flags, judge=judge)
    assert judge.requests[0].questions["q"].text == "Has {body} got 3?"
    good, bad = done.reports
    assert (good["judged"], good["answer"], good["confidence"]) == (True, "yes", 0.99)
    assert good["probabilities"] == pytest.approx({"yes": 0.99, "no": 0.01})
    assert (bad["judged"], bad["answer"], bad["probabilities"]) == (False, None, None)


def test_ask_for_a_choice_and_a_score(command):
    judge = ScriptedJudge(default={"a": 0.25, "b, c": 0.75})
    rows = [{"text": "t"}]
    (choice,) = command("ask", rows, "--choice", "Q", "--options", 'a, "b, c"', judge=judge).reports
    (score,) = command("ask", rows, "--score", "Q", "--levels", 'a,"b, c"', judge=judge).reports
    assert (choice["answer"], "score" in choice, score["score"]) == ("b, c", False, 0.75)


def test_bad_rows_are_reported_by_line_and_the_rest_judged(command, judge):
    lines = [
        '{"text": "low"}',
        '{"text": ',
        '{"id": 3}',
        '{"text": null}',
        '{"text": 5}',
        json.dumps({"text": "x" * 1_000_001}),
        '{"text": "high"}',
    ]
    done = command("moderate", "\n".join(lines), judge=judge)
    assert done.status == 3
    assert [report["action"] for report in done.reports] == ["allow", *["review"] * 5, "block"]
    assert [report["judged"] for report in done.reports] == [True, *[False] * 5, True]
    assert (done.reports[1]["raw"], done.rows[2]["id"]) == ('{"text":', 3)
    for number, cause in enumerate(["broken JSON", "missing", "null", "a string", "limit"], 2):
        assert any(f"line {number}: " in line and cause in line for line in done.err.splitlines())


def test_a_rows_own_fields_are_untouched(command, judge):
    own = '{"n": 1.10, "big": 1e400, "text": "\\ud800 low", "deep": {"a": [null]}'
    assert command("moderate", own + "}", judge=judge).out.startswith(own + ', "jevfilter": {')
    rows = [{"text": text} for text in SCRIPTS]
    assert [row["text"] for row in command("moderate", rows, judge=judge).rows] == SCRIPTS


def test_output_can_be_piped_into_another_command(command, judge):
    first = command("filter", [{"query": "q", "document": "high", "text": "low"}], judge=judge)
    second = command("moderate", first.out, judge=judge)
    assert second.out.count('"jevfilter"') == 1
    assert second.reports[0]["action"] == "allow"


def test_csv_output_loses_nothing_and_runs_no_formula(command, judge):
    lines = ["oops", '{"text": "=1+1 high", "n": -5}', '{"text": "@a", "late": [1]}']
    done = command("moderate", "\n".join(lines), "--format", "csv", judge=judge)
    broken, first, second = csv.DictReader(io.StringIO(done.out))
    assert (broken["jevfilter_raw"], broken["jevfilter_judged"]) == ("oops", "false")
    assert (first["text"], first["n"], first["jevfilter_action"]) == ("'=1+1 high", "-5", "block")
    assert (second["text"], second["jevfilter_other_fields"]) == ("'@a", '{"late": [1]}')


def test_the_table_shows_markup_and_escapes_as_text(command, judge):
    rows = [{"text": "[bold]high[/bold] \x1b[2J"}, {"text": None}]
    out = command("moderate", rows, "--format", "table", judge=judge).out
    assert "block   0.990  hate             [bold]high[/bold] \ufffd[2J" in out
    assert "not judged" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["filter", "--threshold", 50], "For 50%, write 0.5"),
        (["filter", "--policy", "nothing.toml"], "cannot read the policy"),
        (["moderate", "--judge", "lokal"], "no judge of the kind 'lokal'"),
        (["moderate", "--judge", "local:./nowhere"], "not a model's folder"),
        (["ask", "--choice", "Q"], "--choice and --options go together"),
        (["ask", "--score", "Q", "--levels", "one"], "at least two labels"),
    ],
)
def test_bad_usage_exits_with_2(command, arguments, message):
    done = command(arguments[0], [{"text": "t"}], *arguments[1:])
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_policy_that_raises_stops_the_run(command, judge, policy_file):
    path = policy_file('[moderation]\ninclude = "spam"\nrules.spam.not_judged = "raise"')
    rows = [{"text": text} for text in ("low", "down", "low")]
    done = command("moderate", rows, "--policy", path, judge=judge)
    assert (done.status, len(done.rows)) == (3, 1)


def test_an_endless_file_is_read_only_a_little_ahead(judge):
    counter = itertools.count(1)
    stream = results(
        ModerateJob(Moderator(judge), "text"), (Row(n, {"text": "t"}) for n in counter)
    )
    assert [result.row.line for result in itertools.islice(stream, 500)] == list(range(1, 501))
    stream.close()
    assert next(counter) < 600


def test_a_missing_file_exits_with_2(tmp_path):
    done = subprocess.run([*JEVFILTER, "moderate", tmp_path / "no"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "No such file" in done.stderr


def test_a_pipe_is_answered_row_by_row_in_any_locale():
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen([*JEVFILTER, "filter", "-"], env=env, encoding="utf-8", **pipes) as child:
        for text in SCRIPTS:
            print(json.dumps({"query": "Where?", "document": text}), file=child.stdin, flush=True)
            assert json.loads(child.stdout.readline())["document"] == text
        child.stdout.close()
        print(json.dumps({"query": "Where?", "document": "unread"}), file=child.stdin, flush=True)
        assert child.wait(60) == 141


def test_a_terminal_gets_a_table():
    ours, theirs = pty.openpty()
    row = b'{"query": "Where is Paris?", "document": "Paris is in France."}'
    subprocess.run([*JEVFILTER, "filter", "-"], input=row, stdout=theirs, check=True)
    screen = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert all(word in screen for word in ("action", "Where is Paris?", "keep"))
    assert "{" not in screen
