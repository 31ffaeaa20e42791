"""Priority, waves, search and the overview, and that none of it biases the labels."""

import asyncio
import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter import Policy
from jevfilter.services.moderation import triage
from jevfilter.services.moderation.database import Database
from jevfilter.services.moderation.estimates import Share
from jevfilter.services.moderation.lookups import Lookups
from jevfilter.services.moderation.overview import overview
from jevfilter.services.moderation.reviews import Reviews, Why
from jevfilter.testing import ScriptedJudge
from jevfilter.text.sketches import search_terms, sketch
from support.moderation import RULE

SCAM = (
    "Congratulations {}! You have won {} dollars, claim your prize today at the link in my profile"
)


def by_name(request, name):
    """In the review band of each built-in rule that the text names."""
    return 0.9 if name in request.text else 0


def order(service):
    return [row.id for row in Reviews(service.database, "default", "reviewer").assignment().waiting]


def waves(service):
    with service.database.reading() as connection:
        return dict(connection.exec_driver_sql("SELECT id, wave FROM jevfilter_items").all())


def test_self_harm_and_threats_go_first_and_then_reports(service, any_database):
    service.worker(ScriptedJudge(by_name), policy=["safety", "spam"])
    client = service.client()
    for text in (
        "spam",
        "harassment",
        "hate",
        "spam violence",
        "self-harm",
        "fine",
        "fine too",
        "quiet",
    ):
        client.moderate(text, id=text)
    for number in range(5):
        client.report("fine too", f"user {number}")
    client.report("fine", "user")
    client.report("quiet", "user", reason="self-harm")
    service.settle()
    urgent = ["quiet", "spam violence", "self-harm"]
    assert order(service) == [*urgent, "fine too", "hate", "fine", "harassment", "spam"]
    first, second = (Reviews(service.database, "default", name) for name in "ab")
    Reviews(service.database, "default", "reviewer").leave()
    first.skip(first.assignment().item.id)
    assert (first.assignment().item.id, second.assignment().item.id) == ("spam violence", "quiet")


def test_a_rule_may_set_its_severity_without_voiding_anything(service, policy_file):
    policy = policy_file(
        '[moderation]\ninclude = ["safety", "spam"]\nrules.spam.severity = "urgent"'
    )
    service.worker(ScriptedJudge(by_name), policy=policy)
    for text in ("hate", "spam"):
        service.client().moderate(text, id=text)
    assert order(service) == ["spam", "hate"]
    own, usual = (Policy.load(p).moderation for p in (policy, ["safety", "spam"]))
    assert (own.settings, own.rules["spam"].head) == (usual.settings, "spam")


@given(st.sampled_from(list(triage.HEAD_START_HOURS)), st.integers(0, 10**9))
def test_nothing_is_starved(severity, reports):
    assert triage.due(0, "low") < triage.due(8 * 86400, severity, reports)


def test_a_burst_goes_to_review_though_each_would_pass(service, any_database, policy_file):
    service.worker(policy=policy_file(f"{RULE}threshold = 0.9\n[moderation.burst]\nposts = 3"))
    client = service.client()
    copies = [SCAM.format(name, 100 * n) for n, name in enumerate(("Ann", "Bo", "Cy"))]
    copies += [copies[0].upper().replace(" ", "  ") + " 🎉", copies[1].replace("o", "о")]
    events = [client.moderate(text, id=f"copy {n}") for n, text in enumerate(copies)]
    assert [(e.action, e.reason) for e in events] == [("allow", None)] * 2 + [
        ("review", "burst")
    ] * 3
    assert client.moderate(copies[2], id="copy 2").reason == "burst"
    others = ["thanks a lot"] * 4 + ["You have won the race, and the prize is at the club today"]
    assert {client.moderate(text).action for text in others} == {"allow"}
    assert service.client("acme").moderate(copies[0]).action == "allow"
    found = waves(service)
    assert sum(wave == found["copy 0"] for wave in found.values()) == 5

    reviews = Reviews(service.database, "default", "reviewer")
    held = Reviews(service.database, "default", "other").assignment().item.id
    seen = dict.fromkeys(found, 0)
    assert (held, reviews.decide_many(seen, "block", Why(), wave=found["copy 0"])) == ("copy 2", 4)
    reviews.undo()
    assert [client.moderate(text, id=f"copy {n}").action for n, text in enumerate(copies)] == [
        e.action for e in events
    ]
    assert service.rows("audit", "labels", "--format", "jsonl") == []


def test_copies_that_were_submitted_far_apart_are_no_burst(service, policy_file):
    for hour in range(1, 6):
        fields = {"id": hour, "text": SCAM.format("Ann", 5)}
        service.redis.client.xadd(
            "jevfilter:moderation:default:in", fields, f"{hour * 3_600_000}-0"
        )
    service.worker(policy=policy_file(f"{RULE}threshold = 0.9\n[moderation.burst]\nposts = 2"))
    assert {event["action"] for event in service.out(5)} == {"allow"}


@pytest.mark.parametrize(
    ("minutes", "bursts"),
    [
        ([60, 180, 240, 300, 120], []),
        ([3, 2, 1], [1]),
        ([1, 19, 10], []),
        ([1, 10, 5], [5]),
        ([60, 120, 180, 1, 2, 3], [3]),
    ],
)
def test_a_burst_is_three_in_ten_minutes_in_whatever_order_they_are_judged(
    service, policy_file, minutes, bursts
):
    class InThatOrder(ScriptedJudge):
        async def answer(self, request):
            turn = minutes.index(int(request.text.split()[-1]))
            while service.redis.client.xlen("jevfilter:moderation:default:out") < turn:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            return await super().answer(request)

    for minute in sorted(minutes):
        fields = {"id": minute, "text": f"{SCAM.format('Ann', 5)} {minute}"}
        service.redis.client.xadd("jevfilter:moderation:default:in", fields, f"{minute * 60_000}-0")
    policy = policy_file(f"{RULE}threshold = 0.9\n[moderation.burst]\nposts = 3")
    service.worker(InThatOrder(lambda request, name: 0), policy=policy)
    events = service.out(len(minutes))
    assert [int(event["id"]) for event in events] == minutes
    assert [int(event["id"]) for event in events if event["action"] == "review"] == bursts
    assert len(set(waves(service).values())) == 1


@given(st.text())
def test_any_text_can_be_sketched_and_has_its_own_words(text):
    assert sketch(text) == sketch(f" {text}\n")
    assert search_terms(text) <= search_terms(f"before {text} after")


def test_search_by_words(service, any_database):
    service.worker()
    texts = {
        "de": "Die Straße zum CAFÉ",
        "zh": "我的自行车被偷了",
        "ru": "Мой ВЕЛОСИПЕД",
        "odd": 'a" OR b* \0 & !c',
    }
    for name, text in texts.items():
        service.client().moderate(text, id=name)
    service.client().moderate("edited", id="de", version=2)
    service.client().moderate(" ".join(f"w{n}" for n in range(120_000)), id="long")
    service.client("acme").moderate("cafe", id="acme's")
    cases = {
        "cafe strasse": ["de"],
        "edited": ["de"],
        "自行车": ["zh"],
        "车自": [],
        "велосипед": ["ru"],
    }
    cases |= {texts["odd"]: ["odd"], "cafe OR nothing": [], "!!!": [], "w7 w119999": ["long"]}
    with service.database.reading() as connection:
        for query, ids in cases.items():
            assert [
                row.id for row in Lookups(connection, "default").by_words(query, None)[0]
            ] == ids


def test_eight_reviewers_never_hold_or_decide_the_same_item(service, any_database):
    for number in range(240):
        service.add(id=number, text=SCAM.format("Ann", "0.6") if number % 3 else "0.6")
    service.worker()
    service.out(240)
    holding = set()

    def work(number):
        chance, decided = random.Random(number), 0
        with contextlib.closing(Database(any_database)) as own:
            reviews = Reviews(own, "default", f"name {number // 2}", f"login {number}")
            while item := reviews.assignment().item:
                assert item.id not in holding
                holding.add(item.id)
                with own.reading() as connection:
                    posts = Lookups(connection, "default").wave(item.wave or "", item.id)
                holding.remove(item.id)
                if item.wave and chance.random() < 0.3:
                    seen = {post.id: post.revision for post in posts[:6]}
                    decided += reviews.decide_many(seen, "block", Why(), wave=item.wave)
                else:
                    reviews.decide(item.id, "allow", item.revision)
                    decided += 1
        return decided

    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(work, range(8)))
    assert (sum(counts), sum(map(bool, counts)) > 1) == (240, True)
    assert {record["revision"] for record in service.rows("audit", "export")} == {0, 1}


def test_priority_reports_and_appeals_do_not_bias_the_labels(service, any_database):
    chance = random.Random(0)
    bad = {f"{number:03}" for number in range(400) if chance.random() < 0.2}
    for number in range(400):
        service.add(id=f"{number:03}", text="0.6" if number % 2 else "0.1")
    service.worker(sample=0.5, concurrency=1)
    service.out(400)
    for item_id in bad:  # So every violation is reported, and decided before anything else.
        service.client().report(item_id, "user")
    service.settle()
    reviews = Reviews(service.database, "default", "reviewer")
    for _ in range(len(bad) + 100):
        item_id = reviews.assignment().item.id
        reviews.decide(item_id, "block" if item_id in bad else "allow")
    service.client().appeal(max(bad))
    service.settle()

    labels = service.rows("audit", "labels", "--format", "jsonl")
    assert "would bias the labels" in service.said
    drawn = [r for r in service.rows("audit", "export") if r["kind"] == "verdict" and r["weight"]]
    for action in ("allow", "review"):
        own = [label["id"] for label in labels if label["jevfilter_action"] == action]
        assert own == [r["id"] for r in drawn if r["action"] == action][: len(own)]
    share = sum(label["weight"] * label["label"] for label in labels) / 400
    assert share == pytest.approx(len(bad) / 400, abs=0.12)  # All the decisions would give 0.45.
    found = overview(service.database, "default", time.time() - 3600, 7200)
    allowed = service.rows("audit", "summary")[0]["allow"]
    assert list(found["misses"]["estimate"]) == [
        allowed["estimated_violations"],
        *allowed["interval"],
    ]
    assert [(bar["allow"], bar["review"]) for bar in found["volume"]] == [(200, 200)]


def test_the_interval_of_the_misses_holds_as_often_as_it_says():
    chance, held = random.Random(0), 0
    for _ in range(1000):
        share = Share()
        for weight in [100] * 100 + [20] * 50:
            share.add(
                SimpleNamespace(
                    weight=weight, decided="block" if chance.random() < 0.05 else "allow"
                )
            )
        _, low, high = share.among(10_000)
        held += low <= 500 <= high
    assert 930 <= held <= 985
