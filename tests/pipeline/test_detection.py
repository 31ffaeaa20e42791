"""Rules that ask no judge."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter import Finding, Moderator, NotJudged, Policy, PolicyError, RelevanceFilter, redact
from jevfilter.testing import ScriptedJudge

# Joined here, so that no scanner takes this file for a leak.
GITHUB = "ghp" + "_a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
PEM = "-----BEGIN RSA PRIVATE " + "KEY-----\nMIIEowIBAAKCAQEA7bq98x\n-----END RSA PRIVATE KEY-----"
NUMBERS = ["email", "phone", "card", "bank", "national_id", "address"]


def moderator(**rule):
    rules = {"own": {"action": "block", **rule}}
    return Moderator(
        ScriptedJudge(), policy=Policy.model_validate({"moderation": {"rules": rules}})
    )


def found(text, **rule):
    verdict = moderator(**rule).moderate(text)
    assert verdict.judged
    assert verdict.action == ("block" if verdict.findings else "allow")
    return [text[finding.start : finding.end] for finding in verdict.findings]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A classic pass at Scunthorpe", []),
        ("what an ASS!", ["ASS"]),
        ("what an a$$", ["a$$"]),
        ("what an a\u200bss", ["a\u200bss"]),
        ("ｆｒｅｅ  money, free-money", ["ｆｒｅｅ  money", "free-money"]),
        ("c4sinos and a casino", ["c4sinos", "casino"]),
        ("这是赌博网站", ["赌博"]),
        ("I write C++ and C", ["C++"]),
    ],
)
def test_words_match_whole_and_through_disguises(text, expected):
    assert found(text, words=["ass", "free money", "casino*", "casinos", "赌博", "c++"]) == expected


def test_a_pattern_that_would_backtrack_for_ever_is_answered():
    assert found("a" * 100_000 + "!", patterns="^(a+)+$") == []
    assert found("é😀 TK-1234 \ud800", patterns=r"TK-\d+") == ["TK-1234"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("see https://docs.example.com/a?b=c.", []),
        ("see https://example.com.evil.org/x.", ["https://example.com.evil.org/x"]),
        ("https://example.com@evil.org", ["https://example.com@evil.org"]),
        ("https://evil.org\\@example.com", ["https://evil.org\\@example.com"]),
        ("[example.com](http://notexample.com)", ["http://notexample.com"]),
        ("go to evil[.]org or WWW.EVIL.IT", ["evil[.]org", "WWW.EVIL.IT"]),
        ("run setup.py, read README.md. Fine.It works, e.g. so. Mail a@evil.org", []),
        ("http://10.0.0.1:8080/", ["http://10.0.0.1:8080/"]),
    ],
)
def test_only_allowed_domains_pass(text, expected):
    assert found(text, allowed_domains=["https://www.Example.com/"]) == expected


def test_a_banned_domain_covers_its_subdomains_and_spellings():
    text = "a.bücher.de xn--bcher-kva.de buecher.de t.me"
    assert found(text, banned_domains=["bücher.de", "t.me"]) == [
        "a.bücher.de",
        "xn--bcher-kva.de",
        "t.me",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to jane.doe (at) example (dot) com.", "Write to [EMAIL]."),
        ("ring 020 7946 0958 or +49 30 901820", "ring [PHONE] or [PHONE]"),
        ("4111 1111 1111 1111 12/27", "[CARD] 12/27"),
        ("DE89 3704 0044 0532 0130 00 from now", "[BANK] from now"),
        ("It is 536-90-4399, or 12345678Z", "It is [NATIONAL_ID], or [NATIONAL_ID]"),
        ("Passport no. C01X00T47123", "Passport no. [NATIONAL_ID]"),
        ("Ship to 12 Elm Grove, Leeds LS6 2QT. Thanks", "Ship to [ADDRESS]. Thanks"),
        ("bitte an Lindenstraße 12, 10115 Berlin senden", "bitte an [ADDRESS] senden"),
        ("Order 4111111111111111 of 2024-03-05 cost 1 200 000, on Python 3.11.4.", None),
        ("I drove 5 miles down the road, from 1999-2004. Pi is 3.14159265.", None),
    ],
)
def test_personal_data_is_redacted_and_other_numbers_are_not(text, expected):
    assert moderator(find=NUMBERS, redact=True).moderate(text).redacted == (expected or text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ask Priya Raman about Paris.", "Ask [NAME] about Paris."),
        ("hey its kevin smith from upstairs", "hey its [NAME] from upstairs"),
        ("eres un buen amigo, nadie te olvida", None),
        ("Thanks, Maria", "Thanks, [NAME]"),
        ("that boss fight was brutal, my stomach hurts", None),
    ],
)
def test_the_real_model_finds_names(text, expected):
    assert Moderator(policy="pii").moderate(text).redacted == (expected or text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"token {GITHUB}.", "token [KEY]."),
        (f"a\n{PEM}\nb", "a\n[PRIVATE_KEY]\nb"),
        ("my password is Tr0ub4dor&3, help", "my password is [PASSWORD], help"),
        ("postgres://app:s3cr3t@db/x", "postgres://app:[PASSWORD]@db/x"),
        ('API_KEY = "9f8e7d6c5b4a39281706f5e4"', 'API_KEY = "[KEY]"'),
        ("My password is incorrect. api_key=YOUR_API_KEY_GOES_HERE", None),
        ('password = os.environ["PASSWORD"]  # commit 9f8e7d6c5b4a39281706f5e4d3c2b1a0', None),
    ],
)
def test_secrets_are_redacted_and_placeholders_are_not(text, expected):
    verdict = Moderator(ScriptedJudge(), policy="secrets").moderate(text)
    assert (verdict.redacted, verdict.action) == (
        expected or text,
        "block" if expected else "allow",
    )


@given(st.lists(st.sampled_from([*"1 -.@\n(", "4111", "a", "St", "+49", "é", "\u200b", "http://"])))
def test_any_text_is_judged_and_findings_lie_within_it(parts):
    text = "".join(parts)
    assert all(found(text, find=[*NUMBERS, "key", "password"], allowed_domains=[], words="a"))


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 6))))
def test_redacting_removes_exactly_what_was_found(places):
    text = "abcdefghijklmnopqrstuvwxyz"
    findings = [Finding(rule="r", kind="x", start=start, end=start + n) for start, n in places]
    left = [c for n, c in enumerate(text) if not any(f.start <= n < f.end for f in findings)]
    assert redact(text, findings).replace("[X]", "") == "".join(left)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("patterns = ['(?<=a)b']", "not valid RE2"),
        ("words = []", "its list is empty"),
        ("words = [' ']", "an entry of `words` is empty"),
        ("banned_domains = ['a.com/path']", "is not a domain"),
        ("find = ['emails']", "email"),
        ("words = ['a']\nquestion = 'Is it?'", "Make it two rules"),
        ("question = 'Is it?'\nthreshold = 0.5\nredact = true", "needs something to find"),
    ],
)
def test_a_mistake_in_a_rule_is_named(policy_file, body, message):
    with pytest.raises(PolicyError, match=message):
        Policy.load(policy_file(f"[moderation.rules.a]\naction = 'block'\n{body}"))


def test_a_finding_still_blocks_while_the_judge_is_down():
    down = ScriptedJudge(default=NotJudged(cause="unavailable", message="down"))
    verdict = Moderator(down, policy=["spam", "secrets"]).moderate(f"use {GITHUB}")
    assert (verdict.action, verdict.judged, verdict.redacted) == ("block", False, "use [KEY]")


def test_a_text_that_was_not_read_is_not_offered_as_redacted():
    verdict = moderator(words="a", redact=True).moderate("a " * 500_001)
    assert (verdict.action, verdict.redacted) == ("review", None)


@pytest.mark.parametrize("compress", [False, True])
def test_the_filter_passes_the_redacted_passage_on(compress):
    relevance = RelevanceFilter(ScriptedJudge(default=0.9), policy="secrets", compress=compress)
    result = relevance.filter("How do I deploy?", [f"Deploy with {GITHUB} set.", "Then deploy."])
    assert [passage.text for passage in result.kept] == ["Deploy with [KEY] set.", "Then deploy."]


def test_the_command_lists_findings_in_either_format(command):
    rows, flags = [{"text": f"é {GITHUB}"}, {"text": "fine"}], ("--policy", "secrets")
    first, second = command("moderate", rows, *flags).reports
    assert first["findings"] == [{"rule": "secrets", "kind": "key", "start": 2, "end": 42}]
    assert (first["redacted"], second["findings"]) == ("é [KEY]", [])
    sheet = command("moderate", rows, *flags, "--format", "csv").out
    assert [row["jevfilter_redacted"] for row in csv.DictReader(io.StringIO(sheet))] == [
        "é [KEY]",
        "fine",
    ]
