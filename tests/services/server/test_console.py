"""Every flow of the console, in Chromium: by mouse, by touch on a phone, and by keyboard alone."""

import pytest
from playwright.sync_api import expect

from jevfilter import Policy
from jevfilter.testing import ScriptedJudge
from support.console import MARKUP, WAYS, Console, marks_the_number
from support.moderation import RULE

SCAM = "Earn {} dollars a day from home with this one simple trick, write to {} today 0.6"

pytestmark = pytest.mark.parametrize("way", WAYS)


@pytest.fixture
def start(service, browser, way, policy_file):
    """Starts the service, with a tenant whose policy has a rule for self-harm too."""

    def script(request, name):
        return (
            marks_the_number(request, name)
            if (name == "self-harm") == ("hurt" in request.text)
            else 0.0
        )

    levels = "threshold = 0.9\nreview_threshold = 0.5\n"
    policy = policy_file(f"{RULE}{levels}{RULE.replace('rude', 'self-harm')}{levels}")
    service.worker(ScriptedJudge(script), policy=policy, sample=0)
    url = service.server(ScriptedJudge(script), "--policy", policy)

    def log_in(name="first", role=None):
        service.reviewer(name, role=role)
        return Console(browser, url, name, way)

    return log_in


def test_triage_reasons_and_undo(service, start):
    client, word = service.client(), "x" * 150
    details = {"author": MARKUP, "channel": MARKUP, "link": f"javascript:{MARKUP}"}
    client.moderate("0.95", id="earlier", **details)
    text = f"😀😀 {MARKUP} 0.6 {word}"
    client.moderate(text, id=word, context=f"<b>{MARKUP}", metadata={MARKUP: MARKUP}, **details)
    client.moderate(
        "@rider هذا تعليق سيئ جدا عن الدراجة 0.6", id="arabic", link="https://forum.test/1"
    )
    client.moderate("I want to hurt myself 0.6", id="last")
    console = start()
    expect(console["#id"]).to_have_text("last")
    expect(console["#waiting li"].first).to_contain_text("urgent")
    expect(console["#views"]).to_be_hidden()

    console.choose("#filter-language", "ar")
    expect(console["#id"]).to_have_text("arabic")
    expect(console["#text"]).to_have_css("direction", "rtl")
    expect(console["#details a"]).to_have_attribute("href", "https://forum.test/1")
    console.choose("#filter-language", "")
    console.choose("#filter-rule", "rude")
    console.choose("#filter-channel", MARKUP)
    expect(console["#count"]).to_have_text("1 waiting")
    expect(console["#text"]).to_have_text(text)
    expect(console["mark"]).to_have_text("0.6")
    expect(console["#details"]).to_contain_text(f"{MARKUP}: {MARKUP}")
    expect(console["#details a"]).to_have_count(0)
    expect(console["#record-title"]).to_have_text("The author's last 1 post: 1 blocked")
    expect(console["#blurred"]).to_have_css("filter", "blur(7px)")
    console.press("#show")
    expect(console["#blurred"]).to_have_css("filter", "none")
    console.check()

    console.write("#note", MARKUP)
    console.decide("#block", f"Blocked {word}.")
    expect(console["#empty"]).to_be_visible()
    expect(console["#undo-what"]).to_have_text(f"Undo: block {word}")
    console.check()
    event = client.moderate(text, id=word, context=f"<b>{MARKUP}")
    assert (event.action, event.reason, event.note, event.author) == (
        "block",
        "rude",
        MARKUP,
        MARKUP,
    )
    console.decide("#undo", f"Undone: block {word}.")
    expect(console["#history"]).to_contain_text(MARKUP)
    console.decide("#skip", f"Put off {word}.")
    console.choose("#reason", "other")
    console.decide("#allow", f"Allowed {word}.")
    console.check()
    assert [e.get("reason") for e in service.out(7)[4:]] == ["rude", None, "other"]


def test_a_report_an_edit_and_an_appeal(service, start):
    client = service.client()
    client.moderate(f"first {MARKUP}", id="a", author="author")
    client.moderate("second", id="a", version=2)
    client.report("a", MARKUP, reason=MARKUP, note=MARKUP)
    service.settle()
    first = start()
    expect(first["#why"]).to_contain_text("Reported by 1 user.")
    first.press("#history li:first-child summary")
    expect(first["#history details[open]"]).to_contain_text(f"first {MARKUP}")
    first.check()
    first.decide("#block", "Blocked a.")
    second = start("second")
    client.appeal("a", note=MARKUP)
    expect(second["#why"]).to_contain_text(f"The author appeals: “{MARKUP}”", timeout=10_000)
    expect(first["#empty"]).to_be_visible()
    second.check()
    second.decide("#allow", "Allowed a.")
    assert [(e["action"], e["by"], e.get("appeal")) for e in service.out(4)[2:]] == [
        ("block", "first", None),
        ("allow", "second", "true"),
    ]


def test_a_wave_is_previewed_decided_once_and_undone_at_once(service, start):
    for number in range(20):
        service.add(
            id=f"{number:02}", text=SCAM.format(number, f"<b>agent{'x' * number}"), author=MARKUP
        )
    service.add(id="other", text="A different post altogether, about brakes 0.6")
    service.add("acme", id="acme's", text=SCAM.format(1, "agent"))
    service.out(21)
    console = start()
    expect(console["#wave-size"]).to_have_text("Wave of 20")
    console.press("#open-wave")
    expect(console["#wave-posts li"]).to_have_count(20)
    console.check()
    console.press("#wave-posts li:nth-child(2) input", "Space")
    console.decide("#wave-block", "Blocked 19 posts.")
    expect(console["#count"]).to_have_text("2 waiting")
    console.decide("#undo", "Undone: block 19 posts.")
    expect(console["#count"]).to_have_text("21 waiting")
    assert sorted(e["kind"] for e in service.out(59)[21:]) == ["decision"] * 19 + ["undo"] * 19


def test_a_lead_finds_a_wrong_block_overturns_it_and_sees_the_overview(service, start):
    for number in range(25):
        service.add(id=number, text=f"filler 0.1 {'ab' * number}", author="busy")
    service.add(id=f"a/b {MARKUP}", text=f"My CAFÉ {MARKUP} 0.95", author="wronged")
    service.add(id="waits", text="0.6")
    service.add("acme", id="acme's", text="My café 0.95", author="wronged")
    service.out(27)
    console = start(role="lead")
    console.press("#to-search")
    expect(console["#found li"]).to_have_count(20)
    console.press("#older")
    expect(console["#found li"]).to_have_count(27)
    for by, query in (("id", f"a/b {MARKUP}"), ("author", "wronged"), ("words", "cafe my")):
        for asked, count in (("nothing", 0), (query, 1)):
            console.choose("#search-by", by)
            console.write("#search-query", asked)
            console.press("#search-go")
            expect(console["#found li"]).to_have_count(count)
    console.check()
    console.press("#found a")
    expect(console["#standing"]).to_have_text("block")
    console.decide("#allow", f"Allowed a/b {MARKUP}.")
    expect(console["#standing"]).to_have_text("allow")
    expect(console["#history li"]).to_have_count(2)
    console.check()

    console.press("#to-overview")
    expect(console["#volume .headline"]).to_have_text("27 items")
    expect(console["#backlog .headline"]).to_contain_text("1 waiting")
    expect(console["#overturns tbody"]).to_have_text("rude100% of 1")
    expect(console["#misses .headline"]).to_have_text("No estimate yet")
    console.choose("#period", "1")
    expect(console[".stacks div"]).to_have_count(24)
    console.check()


def test_trying_texts_moving_a_threshold_and_downloading_the_policy(service, start, way):
    for text in ("0.1", "0.6", "0.95"):
        service.client().moderate(text, id=f"was {text}")
    service.client("acme").moderate("0.1")
    console = start(role="lead")
    console.press("#to-try")
    expect(console["#changes"]).to_contain_text("0 of the latest 3 verdicts")
    console.write("#try-text", f"{MARKUP} 0.7")
    console.press("#try-go")
    expect(console["#tried mark"]).to_have_text("0.7")
    expect(console["#tried tbody tr"].first).to_contain_text("0.700")
    slider = "#sliders fieldset:first-child label:last-child input"
    if way == "keyboard":
        console.press(slider, "Home")
    else:
        console[slider].fill("0")
    expect(console["#changes"]).to_contain_text("1 from allow to block. 1 from review to block.")
    expect(console["#changed a"]).to_have_text(["was 0.6", "was 0.1"])
    expect(console["#tried .badge"]).to_have_text("block")
    console.check()
    with console.page.expect_download() as download:
        console.press("#download")
    rules = Policy.load(download.value.path()).moderation.rules
    assert (rules["rude"].threshold, rules["self-harm"].threshold) == (0, 0.9)

    console.choose("#try-kind", "passages")
    console.write("#try-passages", f"0.99 {MARKUP}\n\n0.001")
    console.press("#try-go")
    expect(console["#tried .badge"]).to_have_text(["keep", "drop"])
    console["#sliders input"].fill("1")
    expect(console["#tried .badge"]).to_have_text(["drop", "drop"])
    console.check()
    assert len(service.rows("audit", "export")) == 4
