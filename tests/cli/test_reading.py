"""Files as people really save them."""

import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jevfilter.cli.io import source
from jevfilter.cli.io.detect import read_rows
from jevfilter.cli.io.rows import MAX_ROW_CHARACTERS, InputError

TEXTS = ['Café, "au lait"; 5 €', "two\nlines"]
CSV = 'id,text\n1,"Café, ""au lait""; 5 €"\n2,"two\nlines"\n'
OBJECTS = [{"id": str(n), "text": text} for n, text in enumerate(TEXTS, 1)]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)

shares_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    def run(content, suffix="", encoding=None):
        path = tmp_path / f"rows{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_rows(str(path), ["text"], encoding))

    return run


def separated(mark):
    return CSV.replace("id,", f"id{mark}").replace(',"', f'{mark}"').replace(', ""', ', ""')


FORMS = {
    "csv": CSV,
    "excel utf-8": CSV.replace('"\n', '"\r\n').encode("utf-8-sig"),
    "excel western": separated(";").encode("cp1252"),
    "excel unicode text": separated("\t").encode("utf-16"),
    "old mac": CSV.replace('"\n', '"\r').replace("text\n", "text\r"),
    "pipes": separated("|"),
    "typed with spaces": separated(", "),
    "sep line": "sep=;\n" + separated(";"),
    "title and empty rows": "[Draft] Comments, May,\n,\n\n"
    + CSV.replace("\n2", "\n,\n\n2")
    + ",\n",
    "header in capitals": CSV.replace("id,text", "ID, TEXT "),
    "trailing separators": CSV.replace('"\n', '",,\n').replace("text\n", "text,,\n"),
    "markdown": f"```csv\n{CSV}```\n",
    "markdown among prose": f"Here it is:\n\n~~~\n{CSV}~~~\nAnything else?\n",
    "jsonl": JSONL,
    "jsonl from powershell": JSONL.replace("\n", "\r\n").encode("utf-16"),
    "jsonl with blank lines": "\n" + JSONL.replace("\n", "\n \n"),
    "jsonl files joined": "".join("\ufeff" + line for line in JSONL.splitlines(True)),
    "jsonl western": JSONL.encode("cp1252"),
    "array": json.dumps(OBJECTS),
    "indented array": json.dumps(OBJECTS, indent=2).encode("utf-8-sig"),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, form):
    rows = read(FORMS[form])
    assert [(row.text("id"), row.text("text")) for row in rows] == list(
        zip("12", TEXTS, strict=True)
    )
    assert all(len(row.fields) == 2 for row in rows)


@pytest.mark.parametrize("content", ["", "\n \n", "[]", "text\n"])
def test_a_file_may_have_no_rows(read, content):
    assert read(content) == []


def test_a_lone_column_keeps_its_commas(read):
    assert [row.fields for row in read('text\na, b; c\n"d, e"\n')] == [
        {"text": "a, b; c"},
        {"text": "d, e"},
    ]


def test_only_a_fence_that_was_opened_ends_the_rows(read, caplog):
    assert [row.text("text") for row in read("text\n```\na\n")] == ["```", "a"]
    rows = read('```\ntext\n"a\n```\nb"\n```\nmore\n')
    assert [row.text("text") for row in rows] == ["a\n```\nb"]
    assert "ends on line 6" in caplog.text


def test_no_cell_is_lost_to_a_repeated_or_missing_name(read):
    (row,) = read("n,text,n,\n1,a,2,3\n")
    assert row.fields == {"n": "1", "text": "a", "n (3)": "2", "column 4": "3"}


def test_another_script_in_a_legacy_encoding_is_not_guessed(read):
    content = "text\nПривет, мир\n".encode("cp1251")
    assert "--encoding" in read(content)[0].problem
    assert read(content, encoding="cp1251")[0].text("text") == "Привет, мир"


@pytest.mark.parametrize(
    "frame", ["id,text\n@,déjà vu\n2,crème", '{"text": "@ déjà"}\n{"text": "crème"}']
)
def test_a_bad_byte_garbles_no_other_letter(read, frame):
    bad, good = read(frame.encode().replace(b"@", b"\xe9"))
    assert "not valid UTF-8" in bad.problem
    assert "déjà" in bad.source
    assert good.text("text") == "crème"


@pytest.mark.parametrize("text", ["é", "it’s £5", "São João, ação", "«\xa0Café\xa0»", "„groß“ für"])
def test_western_text_is_read_however_late_it_comes(read, text):
    assert read(("text\n" + "a\n" * 50_000 + text).encode("cp1252"))[-1].text("text") == text


GOOD = '{"text": "é"}'


@pytest.mark.parametrize(
    ("content", "line", "problem"),
    [
        (f'{GOOD}\n{{"text": "open\n{GOOD}', 2, "broken JSON"),
        (f"{GOOD}\n\n[1]\n{GOOD}", 3, "not a JSON object"),
        (f'{GOOD}\n{{"n": {"9" * 5000}}}\n{GOOD}', 2, "too many digits"),
        (f'{GOOD}\n{{"a": {"[" * 101}{"]" * 101}}}\n{GOOD}', 2, "100 levels"),
        (f"{GOOD}\n{'[' * 100_000}\n{GOOD}", 2, "100 levels"),
        (f"{GOOD}\n{GOOD}@\n{GOOD}".encode().replace(b'"}@', b'\xff"}'), 2, "not valid UTF-8"),
        (f'[{GOOD}, {{"text": [{{"a": 1}}, {{"a": x}}, {{"a": 3}}]}}, {GOOD}]', 1, "broken JSON"),
        (f'[\n  {GOOD},\n  {{\n    "text": "a"\n  {GOOD}\n]', 3, "broken JSON"),
        (f'[\n{GOOD},\n{{"text": oops}},\n{GOOD}\n]', 3, "broken JSON"),
        (f"[\n{GOOD},\nnull,\n{GOOD}\n]", 3, "not a JSON object"),
        (f'[\n{GOOD},\n{{"text": "open}},\n{GOOD}\n]', 3, "broken JSON"),
        ("id,text\n1,é\n2,one,two\n3,é", 3, "3 cells and the header 2"),
        ('id,text\n1,é\n2,"never closed\n3,é', 3, "quote"),
        ('id,text\n1,é\n2,"never closed\n3,"é"', 3, "quote"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_bad_row_is_named_and_fails_alone(read, content, line, problem):
    before, bad, after = read(content)
    assert (before.text("text"), after.text("text"), bad.line) == ("é", "é", line)
    assert problem in bad.problem


@pytest.mark.parametrize(
    "frame", ['{"text": "@"}\n{"text": "b"}', '[{"text": "@"},\n{"text": "b"}]', "text\n@\nb"]
)
def test_an_oversized_row_is_skipped_whole(read, frame):
    bad, good = read(frame.replace("@", "x" * (MAX_ROW_CHARACTERS + 200_000)))
    assert "over the limit" in bad.problem
    assert len(bad.source) < 1000
    assert good.text("text") == "b"


def test_a_cut_off_array_is_reported(read):
    good, end = read(f"[{GOOD},")
    assert (good.problem, "closing ]" in end.problem) == (None, True)


def test_a_broken_first_line_does_not_hide_the_format(read):
    assert [row.problem is None for row in read(f"oops\n{GOOD}")] == [False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04rest", "Excel workbook"),
        (b"\x7fELF\0\0\0", "not a text file"),
        ("id,body\n1,a", "header with 'text'"),
        ("text,Text\na,b", "twice"),
    ],
)
def test_an_unreadable_file_is_named_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


VALUES = st.recursive(
    st.none() | st.integers() | st.text('ab"\\{}[],\n é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a"{'), inner, max_size=3),
    max_leaves=6,
)


@shares_fixtures
@given(st.lists(st.fixed_dictionaries({"text": VALUES})), st.sampled_from([None, 0, 2]))
def test_an_array_is_read_as_json_reads_it_wherever_it_is_cut(read, monkeypatch, rows, indent):
    monkeypatch.setattr(source, "PIECE_CHARACTERS", 7)
    assert [row.fields for row in read(json.dumps(rows, indent=indent))] == rows


@shares_fixtures
@given(st.lists(st.text('ab",;\t|\r\n é€{[')), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_is_read_back(read, monkeypatch, texts, separator):
    monkeypatch.setattr(source, "PIECE_CHARACTERS", 10)
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    assert [row.text("text") for row in read(file.getvalue())] == texts


@shares_fixtures
@given(st.sampled_from([b"", b"[", b'{"', b"id,text\n", b"\xff\xfe"]), st.binary(max_size=60))
def test_any_bytes_give_rows_in_order_or_an_input_error(read, start, rest):
    try:
        lines = [row.line for row in read(start + rest)]
    except InputError:
        return
    assert lines == sorted(lines)
