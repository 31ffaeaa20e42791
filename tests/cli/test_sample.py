"""`jevfilter sample`, and the way back from the spreadsheet."""

import csv
import io
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter import RelevanceFilter
from jevfilter.cli.commands import sample
from jevfilter.cli.io import sheets
from jevfilter.cli.io.rows import Row
from support.labelled import StatedJudge, as_csv, passages, texts


def sheet(finished):
    assert finished.out.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(finished.out[1:])))


def unlabelled(rows):
    return [{key: value for key, value in row.items() if key != "label"} for row in rows]


def test_from_a_shadow_log_through_a_spreadsheet_to_a_policy(command, tmp_path):
    rows, judge = passages(120), StatedJudge()
    relevance, log = RelevanceFilter(judge, shadow=True), []
    for first in [*range(0, len(rows), 8), 0, 8]:
        found = [row["document"] for row in rows[first : first + 8]]
        log += relevance.filter(rows[first]["query"], found).rows()
    drawn = sheet(command("sample", json.loads(json.dumps(log)), "--size", 70))
    assert list(drawn[0]) == ["label", "query", "document", "jevfilter_check"]
    assert list(Counter(row["query"] for row in drawn).values()) == [8] * 70

    truth = {(row["query"], row["document"]): row["label"] for row in rows}
    for row in drawn:
        row["label"] = ["no", "yes"][truth[row["query"], row["document"]]]
    saved = as_csv(drawn, delimiter=";").encode("cp1252")
    flags = "--recall", 0.95, "--scores", tmp_path / "scores"
    finished = command("calibrate", saved, *flags, judge=judge, suffix=".csv")
    assert (finished.status, "560 rows, which make 70" in finished.out) == (0, True)
    drawn[3]["document"] = "4.5E+15"
    finished = command("calibrate", as_csv(drawn), *flags, suffix=".csv")
    assert (finished.status, "line 5: its text has changed" in finished.err) == (3, True)


def test_the_draw_is_even_seeded_and_blind_to_order_and_format(command):
    rows = unlabelled(texts(2000))
    drawn = sheet(command("sample", rows))
    assert len(drawn) == 500
    assert 210 < sum(int(row["text"].split()[1]) < 1000 for row in drawn) < 290
    assert sheet(command("sample", as_csv(rows[::-1]), suffix=".csv")) == drawn
    assert sheet(command("sample", rows, "--seed", 1)) != drawn
    assert len(sheet(command("sample", as_csv(unlabelled(passages(3))), suffix=".csv"))) == 24


def test_a_balanced_draw_has_weights_that_add_up(command):
    actions = ["allow"] * 960 + ["review"] * 30 + ["block"] * 10
    rows = [{"text": f"{a} {n}", "jevfilter": {"action": a}} for n, a in enumerate(actions)]
    drawn = sheet(command("sample", rows, "--balance", "--size", 60))
    weights = Counter((row["text"].split()[0], row["weight"]) for row in drawn)
    assert weights == {("allow", "48.0"): 20, ("review", "1.5"): 20, ("block", "1.0"): 10}
    assert len({row["weight"] for row in drawn[:20]}) == 3
    assert "to --balance by" in command("sample", unlabelled(texts(3)), "--balance").err


nasty = st.text(st.sampled_from("='+-@ \t\n\r\",;a1é["), max_size=8)


@given(nasty, nasty, st.lists(nasty, min_size=1, max_size=2))
def test_any_text_is_no_formula_on_the_way_out_and_itself_on_the_way_back(query, text, history):
    fields = {"query": query, "document": text, "history": history}
    written = sample._sheet([(Row(1, fields), None)], ["query", "document"])
    (cells,) = csv.DictReader(io.StringIO(written, newline=""))
    assert not any(cell.lstrip().startswith(("=", "@")) for cell in cells.values())
    back = sheets.restored(Row(1, cells), "document").fields
    assert {key: back[key] for key in fields} == fields


@pytest.mark.parametrize(
    ("content", "message"), [("", "no rows"), ([{"body": "a"}], "--text-column")]
)
def test_nothing_to_draw(command, content, message):
    finished = command("sample", content)
    assert (finished.status, message in finished.err) == (2, True)


def test_a_sheet_that_may_hold_labels_is_never_overwritten(command, tmp_path):
    flags = "--output", tmp_path / "sheet.csv"
    assert [command("sample", texts(5), *flags).status for _ in range(2)] == [0, 2]
