"""`--output` and `--resume`."""

import contextlib
import json
import resource
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from killed_run import reply

from jevfilter import JudgeInfo
from jevfilter.pipeline import score
from jevfilter.testing import ScriptedJudge
from support.processes import FORMATS, wait_for

ASK = ("ask", "--yes-no", "Is it?")
RUNS = {
    "filter.jsonl": ("filter", "--top-k", "2"),
    "filter.csv": ("filter",),
    "moderate.csv": ("moderate", "--policy", "spam"),
    "ask.jsonl": ASK,
}


def rows_of(count, set_size=4):
    texts = [f'Zoë’s "{n}",\r\n自転車 🚲' for n in range(count)]
    return [{"query": f"q{n // set_size}", "document": t, "text": t} for n, t in enumerate(texts)]


def as_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


class Described(ScriptedJudge):
    def __init__(self, fingerprint, script=reply):
        super().__init__(script)
        self._fingerprint = fingerprint

    async def adescribe(self):
        return JudgeInfo(fingerprint=self._fingerprint)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def resume(command, out):
    """Runs with `--resume`. The result's `asked` is the texts that reached the judge."""

    def run(rows, *arguments, judge=None, path=out):
        name, *flags = arguments or ASK
        judge = judge or ScriptedJudge(reply)
        done = command(name, rows, *flags, "--output", path, "--resume", judge=judge)
        done.asked = [request.text for request in judge.requests]
        return done

    return run


@pytest.fixture
def unbroken(command):
    """What standard output gets."""

    def run(rows, name, *flags, suffix=".jsonl"):
        flags = (*flags, "--format", suffix[1:])
        return command(name, rows, *flags, judge=ScriptedJudge(reply)).out.encode()

    return run


@pytest.fixture
def child(tmp_path):
    """The command of a process that reads standard input. Its judge logs to `answered`."""

    def build(path, name, *flags, kill_at=0):
        program = [sys.executable, Path(__file__).with_name("killed_run.py")]
        own = [tmp_path / "answered", str(kill_at)]
        return [*program, *own, name, "-", *flags, "--output", path, "--resume"]

    return build


def run_child(command, rows, **options):
    options |= {"encoding": "utf-8", "capture_output": True, "timeout": 120}
    return subprocess.run(command, input=as_lines(rows), **options)


@pytest.mark.parametrize("name", RUNS)
def test_a_killed_run_loses_and_repeats_nothing(tmp_path, child, unbroken, name):
    rows, path = rows_of(200, set_size=25), tmp_path / name
    rows[1]["text"] = rows[1]["document"] = None
    rows[110]["text"] = rows[110]["document"] = "slow"
    for kill_at in (70, 80):
        killed = run_child(child(path, *RUNS[name], kill_at=kill_at), rows)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert b"slow" not in path.read_bytes()
    assert not any("Zoë".encode() in side.read_bytes() for side in tmp_path.glob("*.resume*"))

    done = run_child(child(path, *RUNS[name]), rows)
    assert done.returncode == 3
    assert done.stderr.splitlines()[-1].startswith("200 rows")
    assert done.stderr.endswith("1 not judged\n")
    assert path.read_bytes() == unbroken(rows, *RUNS[name], suffix=path.suffix)
    answered = (tmp_path / "answered").read_text().split()
    assert len(set(answered)) == len(answered) >= 199


@pytest.mark.parametrize("name", RUNS)
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_an_output_cut_at_any_byte_is_completed(tmp_path, resume, unbroken, name, data):
    content, path = "oops\n" + as_lines(rows_of(9)), tmp_path / name
    if not path.exists():
        resume(content, *RUNS[name], path=path)
        assert path.read_bytes() == unbroken(content, *RUNS[name], suffix=path.suffix)
    whole = path.read_bytes()
    inside_characters = [n for n, byte in enumerate(whole) if 0x80 <= byte < 0xC0]
    cut = data.draw(st.integers(0, len(whole)) | st.sampled_from(inside_characters))
    path.write_bytes(whole[:cut])
    done = resume(content, *RUNS[name], path=path)
    assert (done.status, path.read_bytes()) == (3, whole)
    # All but the set or the row that was cut are left alone.
    written = whole[:cut].count("🚲".encode()) // 2
    assert len(done.asked) <= 9 - written + (4 if "filter" in name else 1)


def test_a_finished_run_is_left_alone(resume, out):
    rows = [{"text": "down"}, {"text": "a"}, {"text": "down"}]
    first = resume(rows, judge=ScriptedJudge({"down": ConnectionError()}, default=0.9))
    before = out.stat().st_mtime_ns, out.read_bytes()
    again = resume(rows)
    assert (first.status, first.out, again.status, again.asked) == (3, "", 3, [])
    assert (out.stat().st_mtime_ns, out.read_bytes()) == before
    assert again.err.startswith("3 rows, 0 new in ")


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("first", [0, 4, 6])
def test_appended_rows_are_judged_and_may_join_the_last_set(
    tmp_path, resume, unbroken, name, first
):
    rows, path = rows_of(9), tmp_path / name
    assert resume(json.dumps(rows[:first], ensure_ascii=False), *RUNS[name], path=path).status == 0
    assert path.read_bytes() == unbroken(rows[:first], *RUNS[name], suffix=path.suffix)
    done = resume(json.dumps(rows, ensure_ascii=False), *RUNS[name], path=path)
    assert sorted(done.asked) == [row["text"] for row in rows[first:]]
    assert path.read_bytes() == unbroken(rows, *RUNS[name], suffix=path.suffix)


ROWS = rows_of(8)


@pytest.mark.parametrize(
    ("first", "then", "rows", "cause"),
    [
        (ASK, ASK, ROWS[:3], "the input changed: it now ends after 3 rows"),
        (ASK, ASK, [*ROWS[:2], *ROWS[3:]], "the input changed at line 3"),
        (["filter"], ["filter"], [*ROWS[:4], *ROWS[3:]], "in the set that starts at line 1"),
        (["filter"], ["filter"], ROWS[:7], "in the set that starts at line 5"),
        (ASK, ["ask", "--yes-no", "Is it not?"], ROWS, "the question changed"),
        (ASK, [*ASK, "--format", "csv"], ROWS, "the format changed"),
        (ASK, [*ASK, "--text-column", "query"], ROWS, "the text column changed"),
        (ASK, ["moderate"], ROWS, "the command changed"),
        (["moderate"], ["moderate", "--policy", "spam"], ROWS, "the policy changed"),
        (["filter"], ["filter", "--top-k", 1], ROWS, "the policy (or a flag"),
        (["filter"], ["filter", "--metadata", "text"], ROWS, "the --metadata flag changed"),
    ],
)
def test_a_change_is_refused_by_name(resume, out, first, then, rows, cause):
    resume(ROWS, *first)
    before = out.read_bytes()
    done = resume(rows, *then)
    assert (done.status, done.asked, out.read_bytes()) == (2, [], before)
    assert cause in done.err
    assert resume(ROWS, *first, "--timeout", 5).status == 0


def test_the_judge_must_be_the_same_and_within_reach(resume, out):
    assert resume(ROWS[:2], judge=Described("unknown")).status == 0
    assert resume(ROWS[:4], judge=Described("one")).status == 0
    assert resume(ROWS[:4], judge=Described("unknown")).status == 0
    assert "the judge is out of reach" in resume(ROWS, judge=Described("unknown")).err
    assert "the judge changed" in resume(ROWS, judge=Described("two")).err
    assert len(out.read_bytes().splitlines()) == 4


def test_a_rules_own_judge_is_checked_and_not_asked_twice(resume, out, policy_file, monkeypatch):
    path = policy_file('[moderation]\ninclude = "spam"\nrules.spam.judge = "local:other"')
    own = Described("one")
    monkeypatch.setattr(score, "_named", lambda name: own)
    resume(ROWS, "moderate", "--policy", path)
    out.write_bytes((whole := out.read_bytes())[:-1])
    resume(ROWS, "moderate", "--policy", path)
    assert (len(own.requests), out.read_bytes()) == (8, whole)
    own = Described("two")
    assert "the judge of the rule 'spam' changed" in resume(ROWS, "moderate", "--policy", path).err


def test_a_run_that_a_policy_stopped_goes_on_from_there(resume, out, policy_file):
    path = policy_file('[moderation]\ninclude = "spam"\nrules.spam.not_judged = "raise"')
    rows, arguments = [{"text": "a"}, {"text": "down"}], ("moderate", "--policy", path)
    judge = ScriptedJudge({"down": ConnectionError()}, default=0.0)
    assert resume(rows, *arguments, judge=judge).status == 3
    done = resume(rows, *arguments)
    assert (done.status, done.asked, len(out.read_bytes().splitlines())) == (0, ["down"], 2)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda data: data.replace(b"q1", b"Q1"), "it was edited, at or after row 5"),
        (lambda data: data + b'{"mine": 1}\n', "something else has added to it"),
    ],
)
def test_an_edited_output_is_refused(resume, out, edit, cause):
    resume(ROWS)
    out.write_bytes(edited := edit(out.read_bytes()))
    assert cause in resume(ROWS).err
    assert out.read_bytes() == edited


def test_an_output_is_started_again_only_once_it_is_deleted(command, resume, out):
    resume(ROWS)
    before, judge = out.read_bytes(), ScriptedJudge(reply)
    done = command(ASK[0], ROWS, *ASK[1:], "--output", out, judge=judge)
    assert (done.status, "Add --resume" in done.err, out.read_bytes()) == (2, True, before)
    out.unlink()
    assert command(ASK[0], ROWS, *ASK[1:], "--output", out, judge=judge).status == 0
    assert (len(judge.requests), out.read_bytes()) == (8, before)


def test_somebody_elses_file_is_left_alone(tmp_path, resume, out):
    out.write_text("mine")
    assert "cannot be resumed without out.jsonl.resume" in resume(ROWS).err
    assert not list(tmp_path.glob("*.resume"))
    (tmp_path / "out.jsonl.resume").touch()
    assert "does not describe it" in resume(ROWS).err
    assert out.read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--resume"], "--resume needs --output"),
        (["--output", "input.txt", "--resume"], "is the input"),
        (["--output", "no/out.csv"], "a folder that exists"),
        (["--output", "/dev/null"], "not a regular file"),
        (["--output", "out.csv", "--format", "table"], "jsonl or csv"),
        (["--output", "out.csv", "--text-column", "body"], "cannot read"),
    ],
)
def test_bad_usage_leaves_no_file(tmp_path, monkeypatch, command, flags, message):
    monkeypatch.chdir(tmp_path)
    done = command("moderate", "text\na\n", *flags, judge=ScriptedJudge(reply), suffix=".txt")
    assert (done.status, message in done.err) == (2, True), done.err
    assert [path.name for path in tmp_path.iterdir()] == ["input.txt"]


def test_a_second_run_on_one_output_is_refused(child, resume, out):
    with subprocess.Popen(child(out, *ASK), stdin=subprocess.PIPE) as first:
        first.stdin.write(as_lines(ROWS[:2]).encode())
        first.stdin.flush()
        wait_for(lambda: out.exists() and out.read_bytes().count(b"\n") == 2, 120)
        second = resume(ROWS)
        first.kill()
    assert (second.status, second.asked) == (2, [])
    assert "another run is writing" in second.err
    assert len(resume(ROWS).asked) == 6


def test_ctrl_c_ends_quietly_and_can_be_resumed(child, resume, unbroken, out):
    rows = rows_of(200)
    pipes = dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    with subprocess.Popen(child(out, *ASK), **pipes) as first:
        first.stdin.write(as_lines(rows).encode())
        first.stdin.flush()
        wait_for(lambda: out.exists() and out.stat().st_size, 120)
        first.send_signal(signal.SIGINT)
        first.wait(60)
        (message,) = first.stderr.read().splitlines()
    assert (first.returncode, message.startswith(b"Interrupted after")) == (130, True)
    assert (resume(rows).status, out.read_bytes()) == (0, unbroken(rows, *ASK))


@pytest.mark.parametrize(("padding", "message"), [(0, "cannot use"), (90_000, "cannot write")])
def test_a_run_goes_on_after_a_full_disk(child, resume, unbroken, out, padding, message):
    """Short rows fill the journal first, and long ones the output."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    rows = [row | {"more": "x" * padding} for row in rows_of(10 if padding else 200)]
    full = run_child(child(out, *ASK), rows, preexec_fn=limit)
    assert (full.returncode, len(full.stderr.splitlines())) == (2, 1), full.stderr
    assert message in full.stderr
    done = resume(rows)
    assert (done.status, out.read_bytes()) == (0, unbroken(rows, *ASK))
    assert len(done.asked) < len(rows)


def test_the_first_format_still_resumes(resume, out):
    """Two rows were written, the third was in the judge, and the fourth was answered."""
    rows = [{"text": text} for text in ("one", "two", "slow", "four")]
    out.write_bytes((FORMATS / "resume-1.jsonl").read_bytes())
    with contextlib.closing(sqlite3.connect(f"{out}.resume")) as file:
        file.executescript((FORMATS / "resume-1.sql").read_text())
    done = resume(rows)
    assert (done.status, done.asked) == (0, ["slow"])
    assert [json.loads(line)["text"] for line in out.read_text().splitlines()] == [
        row["text"] for row in rows
    ]
    with contextlib.closing(sqlite3.connect(f"{out}.resume")) as file:
        file.execute("PRAGMA user_version = 2")
    assert "a later jevfilter" in resume(rows).err
