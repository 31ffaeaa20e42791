"""The console under mishaps, behind a proxy, and against those who have no right to it."""

import contextlib
import json
import shutil
import urllib.error
import urllib.request

import httpx
import pytest
from playwright.sync_api import expect

from jevfilter.services.moderation.accounts import Accounts
from jevfilter.testing import ScriptedJudge
from support.certificates import certificates
from support.console import MARKUP, Console, marks_the_number
from support.moderation import PASSWORD, served
from support.processes import free_port, running, wait_for
from support.queues import get, missing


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
    page = Console(browser, url, name).page
    expect(page.locator("#item")).to_be_visible()
    return page


def decisions(service):
    return [r["id"] for r in service.rows("audit", "export") if r["kind"] == "decision"]


def held_until(service):
    with service.database.reading() as connection:
        return connection.exec_driver_sql("SELECT max(held_until) FROM jevfilter_reviews").scalar()


def post(url, body, **headers):
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_a_double_tap_decides_once(service, url, browser):
    console = Console(browser, url, "first", "touch", fake_clock=True)
    expect(console["#allow"]).to_be_enabled()
    console.page.clock.pause_at(console.page.evaluate("Date.now()") / 1000 + 1)
    console.decide("#allow", "Allowed a.")
    expect(console["#id"]).to_have_text(f"b {MARKUP}")
    console.page.clock.run_for(300)
    console["#allow"].tap(force=True)
    console.page.clock.resume()
    console.decide("#skip", f"Put off b {MARKUP}.")
    assert decisions(service) == ["a"]


def test_undo_does_not_reach_old_decisions(service, url, browser, monkeypatch):
    console = Console(browser, url, "first")
    console.decide("#allow", "Allowed a.")
    monkeypatch.setattr("jevfilter.services.moderation.reviews.UNDO_SECONDS", 0)
    console.page.reload()
    expect(console["#item"]).to_be_visible()
    expect(console["#undo"]).to_be_hidden()
    assert (
        console.page.request.post(
            f"{url}/review/desk", data={"do": "undo"}, headers={"X-Jevfilter-Review": "1"}
        ).status
        == 409
    )


def test_shortcuts_work_on_a_cyrillic_layout_and_not_in_the_note(service, url, browser):
    console = Console(browser, url, "first")
    keys = console.page.context.new_cdp_session(console.page)
    expect(console["#block"]).to_be_enabled()
    console.reach("#note")
    console.page.keyboard.type("a bad post\n")
    for key, code, said in (("и", "KeyB", "Blocked a."), ("г", "KeyU", "Undone: block a.")):
        keys.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code})
        expect(console["#status"]).to_have_text(said)
    expect(console["#allow"]).to_be_enabled()
    keys.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": "a", "code": "KeyQ"})  # AZERTY
    expect(console["#status"]).to_have_text("Allowed a.")
    assert service.out(3)[2]["note"] == "a bad post"


def test_it_is_busy_while_the_server_is_away_and_then_recovers(service, url, browser):
    port, running_server = free_port(), service.enter_context(contextlib.ExitStack())

    def start():
        flags = ("--database", service.place, "--port", port)
        return running_server.enter_context(served(ScriptedJudge(), *flags))[0]

    console = Console(browser, start(), "first")
    expect(console["#allow"]).to_be_enabled()
    running_server.close()
    console.decide("#allow", "That may not have been saved.")
    expect(console["#offline"]).to_be_visible()
    expect(console["#main"]).to_have_attribute("aria-busy", "true")
    console.check()
    start()
    expect(console["#offline"]).to_be_hidden(timeout=10_000)
    expect(console["#main"]).to_have_attribute("aria-busy", "false")
    console.decide("#allow", "Allowed a.")


def test_an_expired_login_is_explained(service, url, browser):
    console = Console(browser, url, "first")
    expect(console["#item"]).to_be_visible()
    with service.database.writing() as connection:
        connection.exec_driver_sql("UPDATE jevfilter_logins SET expires = 0")
    for _ in range(2):
        expect(console["#expired"]).to_be_visible(timeout=10_000)
        assert "0.6" not in console["body"].text_content()
        console.check()
        console.page.reload()
    console.log_in("first")
    console.press("#logout")
    expect(console["#login"]).to_be_visible()
    expect(console["#expired"]).to_be_hidden()


def test_taps_keep_a_hold_and_an_idle_page_does_not(service, url, browser, monkeypatch):
    monkeypatch.setattr("jevfilter.services.moderation.holds._RENEW_SECONDS", 0)
    console = Console(browser, url, "first", "touch", fake_clock=True)
    expect(console["#item"]).to_be_visible()
    for _ in range(3):
        console.press("#show")
        console.page.wait_for_timeout(200)
        before = held_until(service)
        console.page.clock.fast_forward("08:00")
        wait_for(lambda: held_until(service) > before)  # noqa: B023
    console.page.clock.fast_forward("08:00")
    console.page.wait_for_timeout(300)
    before = held_until(service)
    console.page.clock.fast_forward("01:00")
    console.page.wait_for_timeout(300)
    assert held_until(service) == before


def test_one_reviewer_in_two_browsers_gets_two_items(url, browser):
    pages = [logged_in(browser, url, "first") for _ in range(2)]
    assert [page.inner_text("#id") for page in pages] == ["a", f"b {MARKUP}"]


def test_the_tenant_and_the_focus_outlast_a_reload(service, url, browser):
    service.reviewer("second", "default", "acme")
    console = Console(browser, url, "second")
    console.choose("#tenant", "acme")
    for _ in range(2):
        expect(console["#id"]).to_have_text("acme's")
        expect(console["#tenant"]).to_have_value("acme")
        expect(console["#tenant"]).to_be_focused()
        console.page.reload()
    assert logged_in(browser, url, "first").inner_text("#id") == "a"  # Its hold was given up.
    service.reviewer("second", "default")
    console.page.reload()
    console.log_in("second")
    expect(console["#tenant"]).to_have_value("default")


def test_it_works_behind_an_https_proxy_under_a_prefix(service, url, browser):
    files, port, folder = certificates(service.folder), free_port(), service.folder
    temporary = "".join(
        f"{n}_temp_path {folder};" for n in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} "
        f"http {{ access_log off; {temporary} "
        f"server {{ listen 127.0.0.1:{port} ssl; ssl_certificate {files.certificate}; "
        f"ssl_certificate_key {files.key}; location /team/safety/ {{ proxy_pass {url}/; }} }} }}"
    )
    nginx = (
        shutil.which("nginx")
        or shutil.which("/usr/sbin/nginx")
        or missing("nginx is not installed")
    )
    service.enter_context(
        running([nginx, "-e", "stderr", "-c", folder / "nginx.conf"], folder / "log")
    )
    wait_for(lambda: get(port, "/")[0])
    Accounts(service.database).set_reviewer("lead", PASSWORD, ["default"], "lead")
    console, fetched = (
        Console(browser, base := f"https://localhost:{port}/team/safety/", "lead"),
        [],
    )
    console.page.on("request", lambda request: fetched.append(request.url))
    console.page.reload()
    console.decide("#block", "Blocked a.")
    console.press("#to-overview")
    expect(console["#volume .headline"]).to_have_text("2 items")
    assert all(address.startswith(f"{base}review/") for address in fetched)
    cookies = console.page.context.cookies()
    assert {(cookie["secure"], cookie["path"]) for cookie in cookies} == {
        (True, "/team/safety/review")
    }


def test_roles_and_tenants_limit_every_call(service, url):
    service.reviewer("lead", role="lead")
    calls = {
        "search": {"query": "secret"},
        "item": {"id": "acme's"},
        "overview": {},
        "tune": {},
        "try-post": {"text": "a"},
        "try-passages": {"query": "a", "passages": ["a"]},
        "decide": {"action": "allow", "seen": {"acme's": 0}},
        "wave": {"id": "acme's"},
    }
    for name, own in (("first", [403] * 7 + [409]), ("lead", [200, 404, *[200] * 4, 409, 409])):
        with httpx.Client(base_url=f"{url}/review", headers={"X-Jevfilter-Review": "1"}) as client:
            assert {client.post(path, json=body).status_code for path, body in calls.items()} == {
                401
            }
            client.post("login", json={"name": name, "password": PASSWORD})
            for tenant, statuses in (("default", own), ("acme", [403] * 8)):
                replies = [
                    client.post(p, json=body | {"tenant": tenant}) for p, body in calls.items()
                ]
                assert [reply.status_code for reply in replies] == statuses
                assert not any("acme" in reply.text for reply in replies)


def test_nobody_sees_what_is_not_theirs_and_another_site_changes_nothing(service, url, browser):
    service.reviewer("second", "default", "acme")
    first, second = (logged_in(browser, url, name) for name in ("first", "second"))
    assert (first.inner_text("#id"), second.inner_text("#id")) == ("a", f"b {MARKUP}")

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
    assert "0.6" not in first.locator("body").text_content()
    assert post(desk, {"do": "look"}, **own, **page_only)[0] == 401
