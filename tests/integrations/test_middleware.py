"""The agent middleware, in real LangChain agents."""

import base64
import json

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from jevfilter import ConfigError, NotJudgedError
from jevfilter.testing import ScriptedJudge
from langchain_jevfilter import ContentFlaggedError, JevFilterMiddleware

REFUSAL = "I can't help with that."
ASK = {"messages": [("user", "Hello")]}


class Parrot(BaseChatModel):
    """Gives its replies in turn, word by word when streamed."""

    replies: list
    prompts: list

    @property
    def _llm_type(self):
        return "parrot"

    def bind_tools(self, tools, **_):
        return self

    def _next(self, messages):
        self.prompts.append(messages)
        reply = self.replies.pop(0)
        return AIMessage(reply) if isinstance(reply, str) else reply

    def _generate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=self._next(messages))])

    def _stream(self, messages, *_, **__):
        reply = self._next(messages)
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=reply.tool_calls))
        for word in reply.text.split():
            yield ChatGenerationChunk(message=AIMessageChunk(f"{word} "))


@tool
def search(query: str) -> str:
    """Search."""
    return "a wicked page"


@tool
def update(query: str) -> Command:
    """Update."""
    return Command(update={"messages": [ToolMessage("a wicked page", tool_call_id="1")]})


def calls(name, query="bicycles"):
    return AIMessage("", tool_calls=[{"name": name, "args": {"query": query}, "id": "1"}])


def agent_of(*replies, memory=None, **options):
    judge = ScriptedJudge({"wicked": 1.0, "outage": ConnectionError()}, default=0.0)
    model = Parrot(replies=list(replies), prompts=[])
    middleware = [JevFilterMiddleware(judge, **{"policy": "spam"} | options)]
    agent = create_agent(model, [search, update], middleware=middleware, checkpointer=memory)
    return agent, model, judge


@pytest.mark.parametrize(
    "content",
    [
        "wicked",
        "outage",
        [{"type": "text", "text": "fine"}, {"type": "text", "text": "wicked"}],
        [{"type": "image", "url": "https://localhost/a.png"}],
    ],
)
def test_a_flagged_input_never_reaches_the_model_in_this_turn_or_the_next(content):
    agent, model, judge = agent_of("Fine.", memory=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}, "metadata": {"tenant": "acme"}}
    last = agent.invoke({"messages": [HumanMessage(content)]}, config)["messages"][-1]
    assert (last.text, model.prompts) == (REFUSAL, [])
    assert last.response_metadata["jevfilter"]["action"] != "allow"
    assert agent.invoke(ASK, config)["messages"][-1].text == "Fine."
    assert "withheld" in model.prompts[0][0].text
    assert {request.tenant for request in judge.requests} == {"acme"}


@pytest.mark.parametrize("name", ["search", "update"])
async def test_a_flagged_tool_result_is_withheld_and_the_agent_goes_on(name):
    agent, model, judge = agent_of(calls(name), "Sorry.")
    parts = [
        part async for part in agent.astream(ASK, stream_mode=["messages", "updates", "tools"])
    ]
    assert "Sorry." in str(parts)
    assert "wicked" not in str([parts, model.prompts])
    assert [request.text for request in judge.requests].count("Hello") == 1


@pytest.mark.parametrize("reply", ["Well. Something wicked. Then", calls("search", "wicked")])
@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("stream", ["whole", "sentences"])
async def test_a_flagged_output_reaches_no_kind_of_stream(reply, stream):
    def agent():
        return agent_of(reply, stream=stream)[0]

    seen = [list(agent().stream(ASK, stream_mode=["messages", "updates", "values"]))]
    seen.append([part async for part in agent().astream(ASK, stream_mode="messages")])
    seen.append([event async for event in agent().astream_events(ASK)])
    seen.append(list(agent().stream(ASK, stream_mode="messages", version="v2")))
    seen.append(list(agent().stream_events(ASK, version="v3")))
    for parts in seen:
        assert "t help with that" in str(parts)
        assert "wicked" not in str(parts)


def test_a_clean_reply_is_streamed_whole_and_an_unguarded_one_word_by_word():
    def streamed(**options):
        parts = agent_of("All is well", **options)[0].stream(ASK, stream_mode="messages")
        return [message.text for message, _ in parts if message.text]

    assert streamed() == ["All is well"]
    assert streamed(guard=["input"]) == ["All ", "is ", "well "]


@pytest.mark.parametrize("is_async", [False, True])
async def test_each_sentence_gets_out_once_it_is_judged_and_before_the_next_is(is_async):
    agent, _, judge = agent_of(
        "Dr. Lee is in. It costs 3.50 now! A wicked end.", stream="sentences"
    )
    out = ""

    def see(message):
        nonlocal out
        if isinstance(message, AIMessageChunk):
            out += message.text
            assert any(out.strip() in request.text for request in judge.requests)

    if is_async:
        async for message, _ in agent.astream(ASK, stream_mode="messages"):
            see(message)
    else:
        for message, _ in agent.stream(ASK, stream_mode="messages"):
            see(message)
    assert (out, message.text) == ("Dr. Lee is in. It costs 3.50 now!", REFUSAL)
    assert judge.requests[1].text == "Dr. Lee is in."


def test_a_reply_streamed_by_sentences_keeps_its_tool_calls_and_its_text():
    agent, _, _ = agent_of(calls("search"), "One. Two.", stream="sentences")
    messages = agent.invoke(ASK)["messages"]
    assert messages[1].tool_calls[0]["args"] == {"query": "bicycles"}
    assert messages[-1].text.strip() == "One. Two."


def test_redacted_text_is_passed_on_in_every_direction(policy_file):
    rule = 'words = ["Hello", "page", "acme"]\nredact = true\naction = "block"'
    policy = policy_file(f"[moderation.rules.own]\n{rule}")
    agent, model, _ = agent_of(calls("search", "acme"), "It is acme.", policy=policy, redact=True)
    messages = agent.invoke(ASK)["messages"]
    assert [m.text for m in model.prompts[-1]] == ["[WORD]", "", "a wicked [WORD]"]
    assert (messages[1].tool_calls[0]["args"], messages[-1].text) == (
        {"query": "[WORD]"},
        "It is [WORD].",
    )
    stopped = agent_of("It is acme, and wicked.", policy=[policy, "spam"], redact=True)[0].invoke(
        ASK
    )
    assert stopped["messages"][-1].text == REFUSAL
    with pytest.raises(ConfigError, match="no rule redacts"):
        agent_of(redact=True)


def test_without_a_refusal_it_raises():
    for replies in (["wicked"], [calls("search")]):
        with pytest.raises(ContentFlaggedError, match="spam"):
            agent_of(*replies, refusal=None)[0].invoke(ASK)
    with pytest.raises(ConfigError, match="guard"):
        agent_of(guard=["outputs"])


@pytest.mark.parametrize(
    "arguments",
    [
        {"type": "video", "url": "a fine page"},
        {"filters": [{"type": "image", "source": "a fine page"}]},
        {"type": "text", "text": "hello", "id": "a fine page"},
    ],
)
def test_a_tool_calls_arguments_are_read_as_data_and_never_as_blocks(arguments):
    call = {"name": "search", "args": arguments, "id": "1"}
    block = {"type": "tool_use", "name": "search", "id": "1", "input": arguments}
    for reply in (AIMessage("", tool_calls=[call]), AIMessage([block])):
        agent, _, judge = agent_of(reply, "Done.", guard=["output"])
        assert agent.invoke(ASK)["messages"][-1].text != REFUSAL
        assert "a fine page" in judge.requests[0].text


PAGE = "Cats purr all day. " * 100 + "Gold is here. " + "Dogs bark all night. " * 100


@pytest.mark.parametrize(
    ("result", "left"),
    [
        (PAGE, "Gold is here.\n\n[The parts that did not bear on the question were left out.]"),
        (json.dumps([{"a": "Tin"}] * 50 + [{"a": "Gold"}]), '[{"a": "Gold"}]'),
        ("Gold is here. Cats purr.", None),
        (PAGE.replace(". ", " in an outage. "), None),
    ],
    ids=["text", "array", "short", "outage"],
)
def test_a_long_tool_result_is_pruned(result, left):
    judge = ScriptedJudge({"outage": ConnectionError(), "Gold": 0.99}, default=1e-5)
    model = Parrot(replies=[calls("read"), "Done."], prompts=[])
    read = tool("read", description="Read.")(lambda query: result)
    middleware = [JevFilterMiddleware(judge, guard=[], prune_over=200)]
    create_agent(model, [read], middleware=middleware).invoke(ASK)
    assert model.prompts[-1][-1].text == (left or result)


@pytest.mark.parametrize(("reply", "final"), [("80 km.", "80 km."), ("300 km.", REFUSAL)])
def test_the_final_answer_is_checked_against_the_tools_results(reply, final):
    @tool
    def manual(query: str) -> str:
        """Look it up."""
        return "The battery lasts 80 km."

    model = Parrot(replies=[calls("manual"), reply], prompts=[])
    guard = JevFilterMiddleware(guard=[], answer_policy="groundedness")
    state = create_agent(model, [manual], middleware=[guard]).invoke(
        {"messages": ["How far does the battery last?"]}
    )
    assert state["messages"][-1].text == final


PDF = {
    "type": "document",
    "document": {"format": "pdf", "name": "a", "source": {"bytes": b"%PDF\xff"}},
}
UNREADABLE = [
    {"content": [PDF]},
    {"content": [{"type": "document", "source": {"type": "file", "file_id": "file_1"}}]},
    {
        "content": [
            {"type": "text", "text": "Fine."},
            {"type": "file", "url": "https://example.invalid/a.pdf"},
        ]
    },
    {"content": "Fine.", "additional_kwargs": {"audio": b"RIFF\xff"}},
    {"content": "Fine.", "additional_kwargs": {"thing": object()}},
]
HIDDEN = [
    {"content": [{"type": "document", "source": {"type": "text", "data": "wicked"}}]},
    {"content": "Fine.", "additional_kwargs": {"refusal": "wicked"}},
]


class Chunks(Parrot):
    """Streams each reply twice over, so that the chunks have to be merged."""

    def _stream(self, messages, *_, **__):
        reply = self._next(messages)
        for _ in range(2):
            chunk = AIMessageChunk(reply.content, additional_kwargs=reply.additional_kwargs)
            yield ChatGenerationChunk(message=chunk)


def run_with_result(result, *, ask=ASK, judge=None, **options):
    """Give the final state's messages, and the result as the model saw it."""
    read = tool("read", description="Read.")(lambda query: ToolMessage(**result, tool_call_id="1"))
    model = Parrot(replies=[calls("read"), "It is done."], prompts=[])
    judge = judge or ScriptedJudge({"wicked": 1.0}, default=0.0)
    guard = JevFilterMiddleware(judge, **{"policy": "spam"} | options)
    state = create_agent(model, [read], middleware=[guard]).invoke(ask)
    return state["messages"], model.prompts[-1][-1]


def assert_stopped(message, fields):
    summary = message.response_metadata["jevfilter"]
    expected = ("block", None) if fields in HIDDEN else ("review", "unreadable")
    assert (summary["action"], summary.get("cause")) == expected


@pytest.mark.parametrize("fields", UNREADABLE + HIDDEN)
def test_an_unreadable_or_hidden_part_stops_an_input_and_a_tool_result(fields):
    agent, model, _ = agent_of("Fine.")
    assert_stopped(agent.invoke({"messages": [HumanMessage(**fields)]})["messages"][-1], fields)
    assert model.prompts == []

    messages, seen = run_with_result(fields)
    assert_stopped(seen, fields)
    assert ("withheld" in seen.content, seen.additional_kwargs) == (True, {})
    assert messages[-1].text == "It is done."


@pytest.mark.parametrize("fields", UNREADABLE + HIDDEN)
@pytest.mark.parametrize("stream", ["whole", "sentences"])
@pytest.mark.parametrize("streams", [False, True])
async def test_an_unreadable_or_hidden_part_stops_a_reply(fields, stream, streams):
    model = Chunks(replies=[AIMessage(**fields)], prompts=[], disable_streaming=not streams)
    judge = ScriptedJudge({"wicked": 1.0}, default=0.0)
    guard = JevFilterMiddleware(judge, policy="spam", stream=stream)
    parts = create_agent(model, middleware=[guard]).astream(ASK, stream_mode="messages")
    (message,) = [message async for message, _ in parts]
    assert message.text == REFUSAL
    assert_stopped(message, fields)


def test_the_policy_decides_about_what_is_unreadable(policy_file):
    def last(not_judged, *content):
        rule = f'words = ["acme"]\naction = "block"\nnot_judged = "{not_judged}"'
        agent = agent_of("Fine.", policy=policy_file(f"[moderation.rules.own]\n{rule}"))[0]
        return agent.invoke({"messages": [HumanMessage(list(content))]})["messages"][-1].text

    assert last("allow", "Hello", PDF) == "Fine."
    assert last("allow", "acme", PDF) == last("block", "Hello", PDF) == REFUSAL
    with pytest.raises(NotJudgedError):
        last("raise", "Hello", PDF)


def test_redaction_reaches_all_that_is_read_and_nothing_else(policy_file):
    def fields(word):
        text = f"By {word}".encode()
        encoded = base64.b64encode(text).decode()
        content = [
            {"type": "text-plain", "base64": encoded, "title": word},
            {"type": "input_file", "file_data": f"data:text/plain;base64,{encoded}"},
            {"document": {"format": "txt", "source": {"bytes": text}}},
            {"type": "reasoning", "id": "acme", "encrypted_content": "acme"},
        ]
        call = {"name": "post", "arguments": json.dumps({"id": word})}
        return {"content": content, "additional_kwargs": {"note": word, "function_call": call}}

    policy = policy_file(
        '[moderation.rules.own]\nwords = ["acme"]\nredact = true\naction = "block"'
    )
    given = HumanMessage(**fields("acme"))
    agent, model, _ = agent_of("Fine.", policy=policy, redact=True)
    agent.invoke({"messages": [given]})
    assert model.prompts[0][0].model_dump(include={*fields("")}) == fields("[WORD]")
    assert given.model_dump(include={*fields("")}) == fields("acme")

    _, seen = run_with_result(
        {"content": [{"type": "text", "text": "acme"}, PDF]}, policy=policy, redact=True
    )
    assert seen.response_metadata["jevfilter"]["cause"] == "unreadable"


def test_nothing_is_pruned_where_the_question_or_the_result_is_unreadable():
    def seen(ask=ASK, **more):
        judge = ScriptedJudge({"Gold": 0.99}, default=1e-5)
        result = {"content": PAGE, **more}
        return run_with_result(result, ask=ask, judge=judge, guard=[], prune_over=200)[1].text

    assert len(seen({"messages": [HumanMessage([{"text": "Where is it?"}])]})) < len(PAGE)
    assert seen({"messages": [HumanMessage(["What is this?", PDF])]}) == PAGE
    assert seen(additional_kwargs={"audio": b"\xff"}) == PAGE


def test_an_answer_with_an_unreadable_source_is_not_judged():
    def last(*more):
        result = {"content": [{"type": "text", "text": "It is done."}, *more]}
        options = {"judge": ScriptedJudge(default=1.0), "answer_policy": "groundedness"}
        return run_with_result(result, guard=[], **options)[0][-1]

    assert last().text == "It is done."
    assert last(PDF).response_metadata["jevfilter"]["cause"] == "unreadable"
