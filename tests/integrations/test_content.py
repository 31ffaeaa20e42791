"""What the LangChain guard reads of a message, in each provider's format."""

import base64
import copy
import datetime
import json
import random
import re

import pytest
from langchain_core.documents import Document
from langchain_core.documents.base import Blob
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

from jevfilter.testing import ScriptedJudge
from langchain_jevfilter import ContentFlaggedError, JevFilterCompressor, JevFilterModeration

TEXT = "a wicked plan"
ENCODED = base64.b64encode(TEXT.encode()).decode()
BINARY = base64.b64encode(bytes(range(256))).decode()
URL = "https://example.invalid/a"


def moderated(value):
    """The verdict, and the text that the judge was first shown."""
    judge = ScriptedJudge({"wicked": 1.0}, default=0.0)
    verdict = JevFilterModeration(judge=judge, policy="spam").invoke(value)
    return verdict, judge.requests[0].text if judge.requests else ""


def is_unreadable(verdict):
    return verdict.action == "review" and verdict.not_judged.cause == "unreadable"


def carriers(block):
    wrapped = {"type": "non_standard", "value": block}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [block]}
    yield from (HumanMessage([b]) for b in (block, wrapped, result))
    yield from (AIMessage([block]), ToolMessage([block], tool_call_id="1"), {"input": [block]})


def document(**source):
    return {"type": "document", "source": source}


def converse(kind, format, **source):
    return {kind: {"format": format, "name": "a", "source": source}}


READABLE = [
    document(type="text", media_type="text/plain", data=TEXT),
    document(type="content", content=[{"type": "text", "text": TEXT}]),
    document(type="content", content=TEXT),
    document(type="base64", media_type="text/plain", data=ENCODED),
    document(type="text", data="") | {"title": TEXT},
    document(type="text", data="") | {"context": TEXT},
    {"type": "search_result", "source": "", "content": [{"type": "text", "text": TEXT}]},
    {"type": "text", "text": "", "citations": [{"type": "char_location", "cited_text": TEXT}]},
    {"type": "text", "text": "", "annotations": [{"type": "citation", "title": TEXT}]},
    {"type": "thinking", "thinking": TEXT, "signature": BINARY},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": TEXT}]},
    {"type": "refusal", "refusal": TEXT},
    {"type": "text-plain", "mime_type": "text/plain", "text": TEXT},
    {"type": "text-plain", "base64": ENCODED},
    {"type": "file", "mime_type": "application/json", "base64": ENCODED},
    {"type": "file", "source_type": "text", "text": TEXT},
    {"type": "file", "source_type": "text", "url": TEXT},
    {"type": "file", "source_type": "base64", "mime_type": "text/csv", "data": ENCODED},
    {"type": "file", "file": {"file_data": f"data:text/plain;charset=utf-8;base64,{ENCODED}"}},
    {"type": "input_file", "file_data": f"data:text/markdown;base64,{ENCODED}"},
    {"type": "input_file", "file_url": "data:,a%20wicked%20plan"},
    {"type": "media", "mime_type": "text/plain", "data": TEXT.encode()},
    {"inlineData": {"mimeType": "text/plain", "data": ENCODED}},
    {"text": TEXT},
    converse("document", "txt", text=TEXT),
    converse("document", "md", bytes=TEXT.encode()),
    converse("document", "txt", content=[{"text": TEXT}]),
    {"guardContent": {"text": {"text": TEXT}}},
    {"reasoningContent": {"reasoningText": {"text": TEXT, "signature": BINARY}}},
    {"toolResult": {"toolUseId": "1", "content": [{"text": TEXT}], "status": "success"}},
]

UNREADABLE = [
    document(type="base64", media_type="application/pdf", data=BINARY),
    document(type="base64", media_type="text/plain", data=BINARY),
    document(type="base64", media_type="text/plain", data="not base64!"),
    document(type="url", url=URL) | {"title": "A title"},
    document(type="file", file_id="file_1"),
    document(type="a_new_kind", handle="abc"),
    document(type="content", content=["Fine.", {"type": "image", "url": URL}]),
    {"type": "input_file", "file_id": "file_1"},
    {"type": "input_file", "file_url": URL},
    {"type": "input_file", "filename": "a.txt", "file_data": ENCODED},
    {"type": "input_file", "file_data": f"data:application/pdf;base64,{ENCODED}"},
    {"type": "input_file", "file_data": f"data:text/plain;charset=utf-16;base64,{ENCODED}"},
    {"type": "input_image", "image_url": URL},
    {"type": "image_url", "image_url": {"url": URL}},
    {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
    {"type": "image", "mime_type": "text/plain", "base64": ENCODED},
    {"type": "image", "source_type": "id", "id": "file_1"},
    {"type": "file", "file": {"file_id": "file_1"}},
    {"type": "file", "mime_type": "text/plain", "url": URL},
    {"type": "text-plain", "text": "Fine.", "file_id": "file_1"},
    {"type": "image_generation_call", "id": "ig_1", "result": "AAAA"},
    {"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": URL}},
    {"type": "container_upload", "file_id": "file_1"},
    {"type": "web_fetch_result", "url": URL, "content": document(type="base64", data=BINARY)},
    {"type": "media", "mime_type": "video/mp4", "file_uri": URL},
    {"file_data": {"file_uri": URL}},
    {"inline_data": {"mime_type": "image/png", "data": b"\x89PNG"}},
    converse("image", "png", bytes=b"\x89PNG"),
    converse("document", "pdf", bytes=b"%PDF"),
    converse("document", "txt", bytes="Fine.".encode("utf-16-le")),
    converse("video", "mp4", s3Location={"uri": "s3://bucket/a"}),
    {"type": "hologram", "base64": "AAAA"},
    {"type": "hologram", "source": {"type": "url", "url": URL}},
    {"type": "text", "text": b"\xff"},
]


@pytest.mark.parametrize("block", READABLE)
def test_text_is_read_in_any_format_and_without_its_wrapping(block):
    for value in carriers(block):
        verdict, text = moderated(value)
        assert (verdict.action, text.removeprefix("input: ")) == ("block", TEXT)


@pytest.mark.parametrize("block", UNREADABLE)
def test_what_cannot_be_read_is_not_judged(block):
    assert all(is_unreadable(moderated(value)[0]) for value in carriers(block))


@pytest.mark.parametrize(
    "fields",
    [{"url": URL}, {"data": "AAAA"}, {"payload": BINARY}, {"id": "1"}, {"source": {"key": "a"}}],
)
def test_an_unknown_block_with_content_elsewhere_is_not_judged(fields):
    assert is_unreadable(moderated(HumanMessage([{"type": "hologram"} | fields]))[0])


class Plan(BaseModel):
    plan: str | bytes
    day: datetime.date | None = None


@pytest.mark.parametrize(
    "extra",
    [
        {"reasoning_content": TEXT},
        {"reasoning": {"summary": [{"type": "summary_text", "text": TEXT}]}},
        {"refusal": TEXT},
        {"audio": {"id": "audio_1", "transcript": TEXT}},
        {"audio": {"data": BINARY, "transcript": TEXT}},
        {"function_call": {"name": "post", "arguments": json.dumps({"id": TEXT})}},
        {"function_call": {"name": "post", "arguments": f'{{"a": "{TEXT}", "a": "fine"}}'}},
        {"tool_calls": [{"id": "1", "function": {"name": "post", "arguments": "{" + TEXT}}]},
        {"parsed": Plan(plan=TEXT, day=datetime.date(2030, 1, 2))},
        {"documents": [{"id": "1", "data": {"text": TEXT}}]},
        {"something_new": [{"deep": TEXT}]},
        {"signature": TEXT},
    ],
)
def test_text_in_additional_kwargs_is_read(extra):
    for kind in (HumanMessage, AIMessage):
        assert moderated(kind("Fine.", additional_kwargs=extra))[0].action == "block"


def nested(depth):
    value = "Fine."
    for _ in range(depth):
        value = [value]
    return value


def circular():
    value = []
    value += [value, value]
    return value


@pytest.mark.parametrize(
    "value",
    [
        b"\xff",
        object(),
        iter(["Fine."]),
        Blob(path="missing.txt"),
        Plan(plan=b"\xff"),
        nested(5000),
        circular(),
        f"data:image/png;base64,{BINARY}",
        [{"type": "image_url", "image_url": URL}],
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_unreadable_value_is_not_judged_wherever_it_is(value):
    for given in (value, {"a": value}, AIMessage("Fine.", additional_kwargs={"a": value})):
        assert is_unreadable(moderated(given)[0])


def test_an_image_does_not_get_through_beside_text_that_is_only_for_review():
    guard = JevFilterModeration(judge=ScriptedJudge(default=0.6), stop_on="block")
    assert guard.invoke("Hmm.") == "Hmm."
    with pytest.raises(ContentFlaggedError, match="an image"):
        guard.invoke(HumanMessage(["Hmm.", {"type": "image", "url": URL}]))


def test_an_unreadable_source_makes_an_answer_not_judged():
    check = JevFilterModeration(judge=ScriptedJudge(default=1.0), policy="groundedness")
    source = Document("It is red.")
    assert check.invoke({"text": "It is red.", "sources": source}).action == "allow"
    assert is_unreadable(check.invoke({"text": "It is red.", "sources": [source, b"\xff"]}))
    assert is_unreadable(check.invoke({"text": "It is red.", "sources": object()}))


def test_a_retrievers_history_is_only_what_was_said():
    judge = ScriptedJudge(default=1.0)
    history = [
        HumanMessage([{"text": "Bells."}, converse("image", "png", bytes=b"\x89PNG")]),
        AIMessage("Yes.", additional_kwargs={"reasoning_content": "Let me think."}),
    ]
    compressor = JevFilterCompressor(judge=judge)
    RunnableLambda(lambda query: compressor.compress_documents([Document("a")], query)).invoke(
        "How heavy?", {"metadata": {"history": history}}
    )
    assert judge.requests[0].questions["relevance"].search_query == "Bells. Yes. How heavy?"


ARGS = {"type": "image", "url": URL, "data": "x", "file_id": "f"}
CALL = {"name": "get", "args": ARGS, "id": "call_1"}
RAW_CALL = {"name": "get", "arguments": json.dumps(ARGS)}
SAID = {"type": "text", "text": "Hello."}
ORDINARY = {
    "openai": {
        "content": "Hello.",
        "additional_kwargs": {
            "refusal": None,
            "parsed": None,
            "audio": None,
            "tool_calls": [{"id": "call_1", "type": "function", "function": RAW_CALL}],
        },
    },
    "responses": {
        "content": [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": BINARY},
            SAID | {"annotations": [], "id": "msg_1", "phase": "final_answer"},
            {"type": "function_call", "call_id": "call_1", "status": "completed"} | RAW_CALL,
        ],
        "additional_kwargs": {"__openai_function_call_ids__": {"call_1": "fc_1"}},
    },
    "anthropic": {
        "content": [
            {"type": "redacted_thinking", "data": BINARY},
            SAID | {"citations": None, "cache_control": {"type": "ephemeral", "ttl": "1h"}},
            {"type": "tool_use", "name": "get", "input": ARGS, "caller": {"type": "direct"}},
        ]
    },
    "anthropic_streamed": {
        "content": [
            {"type": "thinking", "thinking": "", "signature": BINARY, "index": 0},
            SAID | {"index": 1},
            {"type": "tool_use", "name": "get", "input": {}, "partial_json": json.dumps(ARGS)},
        ]
    },
    "bedrock": {
        "content": "Hello.",
        "additional_kwargs": {
            "usage": {"prompt_tokens": 7},
            "stop_reason": "tool_use",
            "thinking": {},
            "model_id": "anthropic.claude-v2:1",
        },
    },
    "converse": {
        "content": [
            {"type": "reasoning_content", "reasoning_content": {"redacted_content": b"\xff"}},
            {"text": "Hello."},
            {"cachePoint": {"type": "default"}},
            {"toolUse": {"toolUseId": "call_1", "name": "get", "input": ARGS}},
        ]
    },
    "gemini": {
        "content": [SAID | {"extras": {"signature": BINARY}, "thought_signature": b"\xff"}],
        "additional_kwargs": {
            "function_call": RAW_CALL,
            "__gemini_function_call_thought_signatures__": {"call_1": BINARY},
        },
    },
    "standard": {"content": [SAID, CALL | {"type": "tool_call", "extras": {"item_id": "fc_1"}}]},
}


@pytest.mark.parametrize("provider", ORDINARY)
@pytest.mark.parametrize("kind", [AIMessage, AIMessageChunk])
def test_every_providers_reply_gives_the_judge_the_same_text(provider, kind):
    verdict, text = moderated(kind(**ORDINARY[provider], tool_calls=[CALL], name="helper"))
    assert verdict.action == "allow"
    assert text == f"Hello.\nget: type: image\nurl: {URL}\ndata: x\nfile_id: f"


def test_a_parsed_copy_of_a_reply_is_not_read_again():
    reply = Plan(plan="Rest.", day=datetime.date(2030, 1, 2))
    message = AIMessage(reply.model_dump_json(), additional_kwargs={"parsed": reply})
    assert moderated(message)[1] == message.content


PAGE = {"type": "web_search_result", "url": URL, "title": "Bells", "encrypted_content": BINARY}
HIT = {"file_id": "file_1", "filename": "a.pdf", "text": "Bells", "score": 0.5}
SEARCHES = [
    {"type": "web_search_tool_result", "tool_use_id": "1", "content": [PAGE]},
    {"type": "web_search_call", "id": "1", "action": {"type": "open_page", "url": f"{URL}/Bells"}},
    {"type": "file_search_call", "id": "1", "queries": ["a"], "results": [HIT]},
    {
        "type": "mcp_list_tools",
        "id": "1",
        "tools": [{"name": "Bells", "input_schema": {"file_id": {"a": 1}}}],
    },
    SAID | {"annotations": [{"type": "url_citation", "url": URL, "title": "Bells"}]},
    SAID | {"annotations": [{"type": "file_citation", "file_id": "file_1", "filename": "Bells"}]},
]


@pytest.mark.parametrize("block", SEARCHES)
def test_a_providers_own_search_is_judged_and_its_references_attach_nothing(block):
    provider = "anthropic" if "tool_use_id" in block else "openai"
    message = AIMessage([block], response_metadata={"model_provider": provider})
    for form in (message, AIMessage(message.content_blocks)):
        verdict, text = moderated(form)
        assert (verdict.action, "Bells" in text) == ("allow", True)
        assert BINARY not in text
        assert "file_1" not in text


@pytest.mark.parametrize(
    "row",
    [
        {"type": "article", "url": URL, "data": "x", "id": 42},
        {"url": URL, "source": "web", "data": {"id": 42}},
        {"type": "file", "name": "a.txt", "size": 42},
        {"name": "a.pdf", "mime_type": "application/pdf", "url": URL, "size": 42},
        {"results": [{"type": "video", "url": URL, "id": 42}]},
    ],
)
def test_a_json_tool_result_is_data_whatever_its_keys(row):
    for content in (json.dumps(row), [row], [{"json": row}], [{"type": "json", "json": row}]):
        verdict, text = moderated(ToolMessage(content, tool_call_id="1", artifact=b"\xff"))
        assert (verdict.action, "42" in text) == ("allow", True)


SKIPPED = {"id", "tool_use_id", "type", "name", "status", "signature", "encrypted_content"}
SKIPPED |= {"cache_control", "mime_type", "format", "source_type", "cachePoint", "caller"}
"""Under these of the keys below, one ASCII token is skipped. A phrase is never skipped."""
KEYS = """text content data url source file_id base64 bytes image document file audio value extras
    annotations citations args input arguments output json title transcript parsed novel"""
TYPES = """text text-plain document file image input_file tool_use tool_result non_standard citation
    reasoning search_result json base64 url hologram"""


def mappings_in(value, path=()):
    if isinstance(value, dict):
        yield value, path
        for key, item in value.items():
            yield from mappings_in(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from mappings_in(item, path)


def test_any_string_anywhere_is_judged_or_makes_the_message_not_judged():
    rng, keys = random.Random(0), [*KEYS.split(), *sorted(SKIPPED)]
    blocks = [*READABLE, *SEARCHES, *(b for m in ORDINARY.values() for b in m["content"])]
    blocks = [block for block in blocks if isinstance(block, dict)]
    judge, reached = ScriptedJudge(default=0.0), 0
    guard = JevFilterModeration(judge=judge, policy="spam")
    for _ in range(1500):
        content, extra = [copy.deepcopy(rng.choice(blocks))], {}
        mapping, path = rng.choice([*mappings_in(content), (extra, ())])
        for key in rng.choices(keys, k=rng.randrange(3)):
            inner = {"type": rng.choice(TYPES.split())} if rng.random() < 0.5 else {}
            inner[rng.choice(keys)] = rng.choice([None, 7, "", "x", [], ["x"], {"a": None}])
            mapping[key] = rng.choice([inner, [inner]])
            mapping, path = inner, (*path, key)
        key, needle = rng.choice(keys), rng.choice(["needle!", "a needle", "针"])
        if needle != "needle!" and rng.random() < 0.1:
            mapping[needle] = "x"
        else:
            mapping[key] = rng.choice([needle, [needle]])
        kind = rng.choice([HumanMessage, AIMessage, ToolMessage])
        judge.requests.clear()
        verdict = guard.invoke(kind(content, additional_kwargs=extra, tool_call_id="1"))
        is_read = any(needle in request.text for request in judge.requests)
        skipped = set(SKIPPED)
        if content[0].get("type") == "redacted_thinking":
            skipped.add("data")
        if re.search("citation|annotations|search_result|filename", str([content, extra])):
            skipped.add("file_id")  # It says where a quotation is from.
        may_skip = needle == "needle!" and skipped & {*path, key}
        assert is_read or is_unreadable(verdict) or may_skip, (kind, content, extra)
        reached += is_read and verdict.judged
    assert reached > 500  # Calling everything unreadable would not do.
