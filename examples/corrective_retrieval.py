"""Searches further when the answer is missing, or else declines. Needs the `langchain` extra."""

from typing import Literal, TypedDict

from handbook import SECTIONS, search
from langgraph.graph import START, StateGraph

from jevfilter import RelevanceFilter

relevance = RelevanceFilter(compress=True, sufficiency=True)


class State(TypedDict, total=False):
    question: str
    attempts: int
    passages: list[str]
    sufficiency: float | None
    reply: str


def retrieve(state: State) -> State:
    """First the best keyword match, and then the whole handbook. Yours might search the web."""
    attempts = state.get("attempts", 0)
    sections = SECTIONS if attempts else search(state["question"], limit=1)
    result = relevance.filter(state["question"], [text for _, text in sections])
    passages = [passage.text for passage in result.kept]
    return {"attempts": attempts + 1, "passages": passages, "sufficiency": result.sufficiency}


def route(state: State) -> Literal["answer", "retrieve", "decline"]:
    """A sufficiency of `None` was not judged, so it says nothing against the passages."""
    if state["sufficiency"] is None or state["sufficiency"] >= 0.5:
        return "answer"
    return "retrieve" if state["attempts"] < 2 else "decline"


def answer(state: State) -> State:
    """Your LLM goes here. This quotes the passages instead."""
    return {"reply": " ".join(state["passages"])}


def decline(state: State) -> State:
    return {"reply": "The handbook does not say."}


builder = StateGraph(State).add_node(retrieve).add_node(answer).add_node(decline)
graph = builder.add_edge(START, "retrieve").add_conditional_edges("retrieve", route).compile()

for question in (
    "How long does the battery take to charge?",
    "How long is the warranty on a bicycle frame that I return?",
    "How much does the battery weigh?",
):
    final = graph.invoke({"question": question})
    print(f"{question}\n  after {final['attempts']}: {final['reply']}")
