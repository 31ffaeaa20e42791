"""Drives the console in a browser: by mouse, by touch on a phone, or by keyboard alone."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from jevfilter import Answer, Span
from support.moderation import PASSWORD, stated

MARKUP = "<img src=x onerror=\"document.title='ran'\"></p><script>document.title='ran'</script>"
WAYS = {
    "mouse": {"viewport": {"width": 1280, "height": 900}},
    "touch": {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True},
    "keyboard": {"viewport": {"width": 1280, "height": 900}, "color_scheme": "dark"},
}


def marks_the_number(request, _):
    yes, start = stated(request), max(0, request.text.find("0."))
    return Answer(probabilities={"yes": yes, "no": 1 - yes}, span=Span(start=start, end=start + 3))


class Console:
    def __init__(self, browser, url, name, way="keyboard", *, fake_clock=False):
        self.way, self.errors = way, []
        context = browser.new_context(**WAYS[way], ignore_https_errors=True)
        self.page = page = context.new_page()
        page.on("pageerror", lambda error: self.errors.append(error))
        if fake_clock:
            page.clock.install()
        page.goto(url)
        self.log_in(name)

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def log_in(self, name):
        expect(self["#login [name=name]"]).to_be_focused()
        self.write("#login [name=name]", name)
        self.write("#login [name=password]", PASSWORD)
        self.press("#login button")
        expect(self["#account"]).to_be_visible(timeout=20_000)

    def reach(self, selector):
        """With Tab alone."""
        expect(target := self[selector]).to_be_visible()
        for _ in range(150):
            if target.evaluate("node => node === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {selector}")

    def press(self, selector, key="Enter"):
        expect(self[selector]).to_be_enabled()
        if self.way == "keyboard":
            self.reach(selector)
            self.page.keyboard.press(key)
        else:
            (self[selector].tap if self.way == "touch" else self[selector].click)()

    def write(self, selector, text):
        if self.way != "keyboard":
            return self[selector].fill(text)
        self.reach(selector)
        self.page.keyboard.press("Control+A")
        return self.page.keyboard.insert_text(text) if text else self.page.keyboard.press("Delete")

    def choose(self, selector, value):
        if self.way != "keyboard":
            return self[selector].select_option(value)
        self.reach(selector)
        values = self[selector].evaluate("node => [...node.options].map(option => option.value)")
        steps = values.index(value) - values.index(self[selector].input_value())
        for _ in range(abs(steps)):
            self.page.keyboard.press("ArrowDown" if steps > 0 else "ArrowUp")
        return None

    def decide(self, button, said):
        self.press(button)
        expect(self["#status"]).to_have_text(said)

    def check(self):
        """What must hold on every screen."""
        found = Axe().run(self.page).response["violations"]
        serious = [v for v in found if v["impact"] in {"serious", "critical"}]
        assert [(v["id"], v["nodes"][0]["html"]) for v in serious] == []
        width = WAYS[self.way]["viewport"]["width"]
        assert self.page.evaluate("document.documentElement.scrollWidth") <= width
        assert self["body img:not(.pictures img), body script"].count() == 0
        assert (self.page.title(), self.errors) == ("Console · jevfilter", [])
