"""The review page, in Chromium."""

import json
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

from jevfilter import Answer, Span
from jevfilter.testing import ScriptedJudge
from support.moderation import PASSWORD, stated

MARKUP = "<img src=x onerror=\"document.title='ran'\"></p><script>document.title='ran'</script>"


def marks_the_number(request, _):
    yes, start = stated(request), request.text.find("0.")
    return Answer(probabilities={"yes": yes, "no": 1 - yes}, span=Span(start=start, end=start + 3))


@pytest.fixture
def url(service):
    service.reviewer("first")
    service.add(id="a", text=f"😀😀 {MARKUP} 0.6 and so on", context=f"<b>{MARKUP}")
    service.add(id=f"b {MARKUP}", text="second 0.7")
    service.add("acme", id="acme's", text="acme's secret 0.7")
    service.worker(ScriptedJudge(marks_the_number), concurrency=1)
    service.out(2)
    service.out(1, "acme")
    return service.server()


def logged_in(browser, url, name):
    """By keyboard alone."""
    page = browser.new_context().new_page()
    page.goto(url)
    expect(page.get_by_label("Name")).to_be_focused()
    page.keyboard.type(name)
    page.keyboard.press("Tab")
    page.keyboard.type(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.locator("#item")).to_be_visible()
    return page


def post(url, body, **headers):
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_a_reviewer_works_by_keyboard_and_markup_stays_text(service, url, browser):
    page, fetched, errors = logged_in(browser, url, "first"), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.reload()
    expect(page.locator("#count")).to_have_text("2 waiting")
    expect(page.locator("#text")).to_have_text(f"😀😀 {MARKUP} 0.6 and so on")
    expect(page.locator("#context")).to_have_text(f"<b>{MARKUP}")
    expect(page.locator("mark")).to_have_text("0.6")
    expect(page.locator("#rules td")).to_have_text(["0.600", "", "0.500", "0.900"])
    assert page.locator("body img, body script, b").count() == 0

    blurred = page.locator("#blurred")
    expect(blurred).to_have_css("filter", "blur(7px)")
    page.keyboard.press("s")
    expect(blurred).to_have_css("filter", "none")
    page.keyboard.press("b")
    expect(page.locator("#id")).to_have_text(f"b {MARKUP}")
    expect(blurred).to_have_css("filter", "blur(7px)")
    for key, said in (("u", "Took back a."), ("n", "Put off a."), ("a", f"Allowed b {MARKUP}.")):
        page.keyboard.press(key)
        expect(page.locator("#status")).to_have_text(said)
    for _ in range(3):  # Past the text and Show.
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#empty")).to_be_visible()

    events = [(e["id"][0], e["revision"], e["action"], e["by"]) for e in service.out(6)[2:]]
    assert sorted(events) == [
        ("a", "1", "block", "first"),
        ("a", "2", "review", "first"),
        ("a", "3", "allow", "first"),
        ("b", "1", "allow", "first"),
    ]
    assert (page.title(), errors) == ("Review · jevfilter", [])
    assert all(address.startswith(f"{url}/review/") for address in fetched)
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_nobody_sees_what_is_not_theirs_and_another_site_changes_nothing(service, url, browser):
    service.reviewer("second", "default", "acme")
    first, second = (logged_in(browser, url, name) for name in ("first", "second"))
    assert (first.inner_text("#id"), second.inner_text("#id")) == ("a", f"b {MARKUP}")
    second.get_by_label("Tenant").select_option("acme")
    expect(second.locator("#id")).to_have_text("acme's")

    (cookie,) = (c for c in first.context.cookies() if c["name"] == "jevfilter_review")
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Strict", "/review")
    desk, page_only = f"{url}/review/desk", {"X-Jevfilter-Review": "1"}
    own = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    allow = {"do": "allow", "id": "a"}
    for body, headers, status in (
        ({"do": "look"}, page_only, 401),
        ({"do": "look", "tenant": "acme"}, own | page_only, 403),
        ({"do": "allow", "id": "acme's"}, own | page_only, 409),
        ({"do": "allow", "id": f"b {MARKUP}"}, own | page_only, 409),
        (allow, own, 403),
        (allow, own | page_only | {"Sec-Fetch-Site": "same-site"}, 403),
    ):
        found, text = post(desk, body, **headers)
        assert (found, "0." in text) == (status, False)

    # Another port is the same site, so the browser does send the cookie with this form.
    other = first.context.new_page()
    other.goto(f"{service.server()}/healthz")
    field = """name='{"do":"allow","id":"a","x":"' value='"}'"""
    other.set_content(f'<form method=post enctype="text/plain" action="{desk}"><input {field}>')
    with other.expect_response(desk) as reply:
        other.evaluate("document.forms[0].submit()")
    assert (reply.value.status, "cookie" in reply.value.request.all_headers()) == (403, True)
    assert {record["kind"] for record in service.rows("audit", "export")} == {"verdict"}

    first.get_by_role("button", name="Log out").click()
    expect(first.locator("#login")).to_be_visible()
    assert "0.6" not in first.locator("#text").text_content()
    assert post(desk, {"do": "look"}, **own, **page_only)[0] == 401
