"""Images, from Python, HTTP, both queues and the agent guard to a judge, and to the console."""

import base64
import io
import threading

import httpx
import openai
import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage
from PIL import Image as Pillow
from playwright.sync_api import expect

from jevfilter import Image, JudgeInfo, Moderator, RedisJudge, RejectedError, Request, Worker, YesNo
from jevfilter.testing import ScriptedJudge
from langchain_jevfilter import JevFilterMiddleware, JevFilterModeration
from support.console import Console
from support.moderation import POLICY, stated
from support.processes import FORMATS, wait_for


def picture(colour, size=(40, 30), kind="PNG", **options):
    Pillow.new("RGB" if max(size) < 1000 else "1", size, colour).save(
        file := io.BytesIO(), kind, **options
    )
    return file.getvalue()


RED, BLUE = picture("red"), picture("blue", kind="JPEG")


def encoded(data):
    return base64.b64encode(data).decode()


class Seeing(ScriptedJudge):
    """Red breaks the rule."""

    def __init__(self):
        super().__init__(lambda r, _: 0.99 if Image(data=RED) in r.images else stated(r))

    async def adescribe(self):
        return JudgeInfo(fingerprint="seeing", roles={"images": "seeing"})


def test_a_judge_that_cannot_see_says_not_judged_and_the_text_keeps_what_it_earned():
    moderator = Moderator(judge := ScriptedJudge(stated), policy=[POLICY, "secrets"])
    verdicts = [moderator.moderate(text, images=[BLUE]) for text in ("0.1", "0.95")]
    assert [(v.action, v.judged, v.confidence) for v in verdicts] == [
        ("review", False, None),
        ("block", False, None),
    ]
    assert all(result.not_judged for result in verdicts[0].rules.values())
    asked = Request(text="a", questions={"q": YesNo(text="Is it?")}, images=[Image(data=RED)])
    assert judge.ask(asked).answers["q"].cause == "unreadable"
    assert not any(request.images for request in judge.requests)


def test_what_is_no_image_or_over_a_limit_never_reaches_the_judge():
    moderator = Moderator(judge := Seeing(), policy=POLICY)
    frames = {"save_all": True, "append_images": [Pillow.new("RGB", (40, 30), "red")]}
    cases = {
        "no PNG": [b"<svg xmlns='http://www.w3.org/2000/svg'/>"],
        "25,000,000 pixels": [picture(0, (6000, 6000))],
        "animated": [picture("blue", kind="GIF", **frames)],
        "9 images": [BLUE] * 9,
        "4,000,000": [BLUE + bytes(4_000_000)],
    }
    for said, images in cases.items():
        verdict = moderator.moderate("0.1", images=images)
        assert (verdict.action, said in verdict.not_judged.message) == ("review", True)
    assert not any(request.images for request in judge.requests)
    for wrong in (RED, ["https://example.test/a.png"]):
        with pytest.raises(TypeError, match="no URL is fetched"):
            moderator.moderate("text", images=wrong)
    assert [moderator.moderate("", images=[one]).action for one in (RED, BLUE)] == [
        "block",
        "allow",
    ]


def test_over_http(service):
    url, blind = (service.server(j, "--policy", FORMATS / "rude.toml") for j in (Seeing(), None))
    blocks = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(RED)}"}}]
    client = openai.OpenAI(api_key="a", base_url=f"{url}/v1", _strict_response_validation=True)
    (result,) = client.moderations.create(input=[{"type": "text", "text": "Look"}, *blocks]).results
    assert (result.flagged, result.category_applied_input_types.rude) == (True, ["text", "image"])
    with pytest.raises(openai.BadRequestError, match="cannot see"):
        openai.OpenAI(api_key="a", base_url=f"{blind}/v1").moderations.create(input=blocks)
    for image, status in ((encoded(RED), 200), (f"{url}/healthz", 400)):
        assert (
            httpx.post(f"{url}/v1/moderate", json={"text": "", "images": [image]}).status_code
            == status
        )
    assert "healthz" not in httpx.get(f"{url}/metrics").text


def test_through_both_queues_to_the_record_and_out_again(service, any_database):
    model = Worker(Seeing(), service.url)
    (thread := threading.Thread(target=model.run)).start()
    service.callback(thread.join)
    service.callback(model.stop)
    service.worker(RedisJudge(service.url))
    client, large = service.client(), BLUE + bytes(3_900_000)
    assert client.moderate("Look", id="a", images=[BLUE, RED]).action == "block"
    assert client.moderate("Look", id="b", images=[large]).action == "allow"  # Not from the cache.
    with pytest.raises(RejectedError, match="conflict"):
        client.moderate("Look", id="a", images=[BLUE])
    with pytest.raises(RejectedError, match="4,000,000"):
        client.submit("Look", images=[large, large])
    service.add(id="c", text="", image_bytes_1=RED)
    body = {"id": "a", "text": "Look", "version": 2, "images": [encoded(BLUE)]}
    httpx.post(f"{service.server()}/v1/moderation/items", json=body).raise_for_status()
    assert {e["id"]: e["action"] for e in service.out(4)[2:]} == {"c": "block", "a": "allow"}
    exported = [r["image_data"] for r in service.rows("audit", "export") if r["id"] == "a"]
    assert exported == [[encoded(BLUE), encoded(RED)], [encoded(BLUE)]]
    service.run("audit", "erase", "a", "b", "c")
    with service.database.reading() as connection:
        assert not connection.exec_driver_sql("SELECT count(*) FROM jevfilter_images").scalar()


FORMS = {
    "langchain": lambda d: {"type": "image", "base64": encoded(d), "mime_type": "image/png"},
    "openai": lambda d: {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{encoded(d)}"},
    },
    "anthropic": lambda d: {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": encoded(d)},
    },
    "bedrock": lambda d: {"image": {"format": "png", "source": {"bytes": d}}},
}


@pytest.mark.parametrize("form", FORMS)
def test_the_agent_guard_shows_them_to_the_judge(form):
    guard = JevFilterMiddleware(Seeing(), policy=POLICY, refusal="No.")
    agent = create_agent(FakeListChatModel(responses=["Fine."]), middleware=[guard])

    def reply(*blocks):
        return agent.invoke({"messages": [HumanMessage(["Look", *blocks])]})["messages"][-1].text

    assert [reply(FORMS[form](data)) for data in (BLUE, RED)] == ["Fine.", "No."]
    assert reply(FORMS[form](BLUE), {"type": "image", "url": "https://example.test/a.png"}) == "No."
    blind = JevFilterModeration(judge=ScriptedJudge(stated), policy=POLICY)
    assert blind.invoke(HumanMessage([FORMS[form](BLUE)])).not_judged.cause == "unreadable"


def test_a_reviewer_sees_them_blurred_at_first(service, browser):
    service.reviewer("first")
    service.worker()
    script = b"<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>"
    service.client().moderate("Look", id="a", images=[BLUE, script])
    service.client().moderate("Later", id="b", images=[RED])
    console = Console(browser, url := service.server(), "first", "touch")
    expect(console[".pictures"]).to_contain_text("Image 2 cannot be shown.")
    wait_for(lambda: console[".pictures img"].evaluate("node => node.naturalWidth") == 40)
    expect(console[".pictures img"]).to_have_css("filter", "blur(24px) grayscale(1)")
    console.press("#show")
    expect(console[".pictures img"]).to_have_css("filter", "none")
    console.check()
    others = console.page.request.post(
        f"{url}/review/images", data={"id": "b"}, headers={"X-Jevfilter-Review": "1"}
    )
    assert others.status == 409
