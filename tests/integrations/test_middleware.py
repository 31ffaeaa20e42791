"""The agent middleware, in real LangChain agents."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from jevfilter import ConfigError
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
    middleware = [JevFilterMiddleware(judge, policy="spam", **options)]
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


@pytest.mark.parametrize("reply", ["Something wicked this way", calls("search", "wicked")])
@pytest.mark.filterwarnings("ignore:.*experimental")
async def test_a_flagged_output_reaches_no_kind_of_stream(reply):
    seen = [list(agent_of(reply)[0].stream(ASK, stream_mode=["messages", "updates", "values"]))]
    seen.append([part async for part in agent_of(reply)[0].astream(ASK, stream_mode="messages")])
    seen.append([event async for event in agent_of(reply)[0].astream_events(ASK)])
    seen.append(list(agent_of(reply)[0].stream(ASK, stream_mode="messages", version="v2")))
    seen.append(list(agent_of(reply)[0].stream_events(ASK, version="v3")))
    for parts in seen:
        assert "t help with that" in str(parts)
        assert "wicked" not in str(parts)


def test_a_clean_reply_is_streamed_whole_and_an_unguarded_one_word_by_word():
    def streamed(**options):
        parts = agent_of("All is well", **options)[0].stream(ASK, stream_mode="messages")
        return [message.text for message, _ in parts if message.text]

    assert streamed() == ["All is well"]
    assert streamed(guard=["input"]) == ["All ", "is ", "well "]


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
