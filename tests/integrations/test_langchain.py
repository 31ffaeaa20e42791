import copy
import json
import pickle
import threading

import pytest
from langchain_core import decisions
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests import RetrieversIntegrationTests

from jevfilter import Choice, Moderator, NotJudgedError, Request, Score, YesNo
from jevfilter.testing import ScriptedJudge
from langchain_jevfilter import (
    ContentFlaggedError,
    DecisionModelJudge,
    JevFilterCompressor,
    JevFilterDecisionModel,
    JevFilterModeration,
    JevFilterRetriever,
)


def retriever_of(*texts):
    store = InMemoryVectorStore(DeterministicFakeEmbedding(size=8))
    store.add_documents([Document(text, id=str(n)) for n, text in enumerate(texts)])
    return store.as_retriever(search_kwargs={"k": len(texts)})


@pytest.fixture
def judge():
    return ScriptedJudge({"high": 0.99, "mid": 0.6, "down": ConnectionError()}, default=0.01)


class TestStandardRetrieverOnTheRealModel(RetrieversIntegrationTests):
    @property
    def retriever_constructor(self):
        return JevFilterRetriever

    @property
    def retriever_constructor_params(self):
        inner = retriever_of(
            "Paris is the capital of France.",
            "Bananas are rich in potassium.",
            "France has been governed from its capital, Paris, for centuries.",
            "The capital of France lies on the Seine.",
            "Tyres wear out.",
            "Paris became the French capital in the Middle Ages.",
        )
        return {"retriever": inner}

    @property
    def retriever_query_example(self):
        return "What is the capital of France?"


async def test_k_applies_after_filtering(judge):
    inner = retriever_of("low", "low", "mid", "low", "high")
    retriever = JevFilterRetriever(retriever=inner, judge=judge, threshold=0.5, k=1)
    assert [document.id for document in retriever.invoke("q")] == ["4"]
    assert {document.id for document in await retriever.ainvoke("q", k=4)} == {"2", "4"}


async def test_the_async_path_stays_on_the_callers_loop():
    threads = set()
    judge = ScriptedJudge(lambda *_: threads.add(threading.current_thread()) or 0.0)
    await JevFilterRetriever(retriever=retriever_of("a"), judge=judge).ainvoke("q")
    await JevFilterCompressor(judge=judge).acompress_documents([Document("a")], "q")
    await JevFilterModeration(judge=judge).ainvoke("a")
    await JevFilterDecisionModel(judge=judge).ainvoke(
        {"state": "a", "questions": {"q": decisions.Noul(instructions="Is it?")}}
    )
    assert (threads, len(judge.requests)) == ({threading.current_thread()}, 4)


def test_traces_nest(judge):
    runs = RunCollectorCallbackHandler()
    JevFilterRetriever(retriever=retriever_of("a"), judge=judge).invoke("q", {"callbacks": [runs]})
    (outer,) = runs.traced_runs
    assert [run.name for run in outer.child_runs] == ["VectorStoreRetriever"]


def test_the_tenant_and_the_history_come_from_the_run(judge):
    config = {"metadata": {"tenant": "acme", "history": [HumanMessage("earlier")]}}
    compressor = JevFilterCompressor(judge=judge)
    JevFilterRetriever(retriever=retriever_of("a"), judge=judge).invoke("q", config)
    RunnableLambda(lambda q: compressor.compress_documents([Document("a")], q)).invoke("q", config)
    JevFilterModeration(judge=judge).invoke("a", config)
    assert [request.tenant for request in judge.requests] == ["acme"] * 3
    assert {r.questions["relevance"].search_query for r in judge.requests[:2]} == {"earlier q"}


def test_pins_titles_and_the_record_of_what_was_dropped(judge):
    records = []
    compressor = JevFilterCompressor(
        judge=judge, pin_key="pin", metadata_keys=["title"], on_result=records.append
    )
    documents = [Document("low", metadata={"pin": True, "title": "T"}), Document("low")]
    (kept,) = compressor.compress_documents(documents, "q")
    assert kept.metadata["jevfilter"]["reason"] == "pinned"
    assert judge.requests[0].context == "title: T"
    assert [(v.index, v.reason) for v in records[0].dropped] == [(1, "below_threshold")]


@pytest.mark.parametrize(
    "settings", [{"treshold": 0.5}, {"threshold": 50}, {"k": 1, "top_k": 2}, {"policy": "spam"}]
)
def test_a_wrong_argument_is_an_error_at_once(settings):
    with pytest.raises(ValueError, match=r"treshold|write 0\.5|same setting|no \[filter\]"):
        JevFilterRetriever(retriever=retriever_of("a"), **settings)


def test_a_judges_password_is_not_in_the_error():
    with pytest.raises(ValueError, match="no judge of the kind") as error:
        JevFilterCompressor(judge="ftp://:hunter2@127.0.0.1")
    assert "hunter2" not in str(error.value)


def test_components_can_be_copied_and_pickled():
    compressor = JevFilterCompressor(threshold=0.5)
    for twin in (copy.deepcopy(compressor), pickle.loads(pickle.dumps(compressor))):
        documents = [Document("Paris is in France."), Document("Tyres wear out.")]
        assert len(twin.compress_documents(documents, "Where is Paris?")) == 1


def test_a_guard_hands_on_its_input_or_stops_the_chain(judge):
    prompt = ChatPromptTemplate([("system", "Be brief."), ("human", "{text}")])
    lenient = prompt | JevFilterModeration(judge=judge, stop_on="block")
    strict = prompt | JevFilterModeration(judge=judge, stop_on="review")
    assert lenient.invoke({"text": "mid"}) == prompt.invoke({"text": "mid"})
    for chain, text, action in ((lenient, "high", "block"), (strict, "mid", "review")):
        with pytest.raises(ContentFlaggedError) as error:
            chain.invoke({"text": text})
        assert error.value.verdict.action == action
    with pytest.raises(ContentFlaggedError, match="out of reach"):
        lenient.invoke({"text": "down"})


def test_moderation_checks_an_answer_against_documents(judge):
    check = JevFilterModeration(judge=judge, policy="groundedness")
    found = [
        check.invoke({"text": AIMessage("Yes."), "sources": [Document(t)]}) for t in ("high", "x")
    ]
    assert [verdict.action for verdict in found] == ["allow", "review"]


QUESTIONS = {
    "urgent": decisions.Noul(instructions="Is the customer angry?"),
    "team": decisions.Choice(
        instructions="Which team should handle this?",
        criteria={"billing": "payments and invoices", "shipping": None},
    ),
    "mood": decisions.Score(
        instructions="What is the sentiment?", criteria=["negative", "neutral", "positive"]
    ),
    "only": decisions.Choice(instructions="Which?", criteria={"this": None}),
}


def test_the_decision_model_on_the_real_model():
    state = [HumanMessage("You charged my card twice and the invoice is wrong. I am furious!")]
    response = JevFilterDecisionModel().invoke({"state": state, "questions": QUESTIONS})
    assert response.nouls["urgent"].noul > 0.5
    assert [answer.choice for answer in response.choices.values()] == ["billing", "this"]
    assert response.scores["mood"].score < 0.5
    assert response.scores["mood"].legend[2] == "positive"


def test_the_decision_model_raises_what_it_cannot_answer(judge):
    model, noul = JevFilterDecisionModel(judge=judge), {"q": QUESTIONS["urgent"]}
    with pytest.raises(NotJudgedError):
        model.invoke({"state": "down", "questions": noul})
    with pytest.raises(ValueError, match="only text"):
        model.invoke({"state": [{"type": "image", "base64": "AA=="}], "questions": noul})
    with pytest.raises(ValueError, match="only text"):
        model.invoke({"state": "a", "questions": {"q": decisions.Box(instructions="Where?")}})


class Provider(decisions.BaseDecisionModel):
    model: str = "provider-1"

    @property
    def _provider(self):
        return "test"

    def _classify(self, state, questions):
        known = {
            "noul": {"noul": 0.9999 if "needle" in state else 0.0},
            "choice": {"choice": "b", "confidence": 1, "probabilities": {"b": 0.66, "a": 0.33}},
            "score": {"score": 7, "confidence": 1, "legend": {}, "probabilities": {0: 7, 1: -6}},
        }
        answers = {n: {"type": q.type} | known[q.type] for n, q in questions.items() if n != "lost"}
        return decisions.ClassifierResponse(model=self.model, answers=answers)


def test_a_decision_model_can_be_the_judge():
    documents = [Document("hay"), Document("needle")]
    (kept,) = JevFilterCompressor(judge=Provider()).compress_documents(documents, "q")
    assert json.dumps(kept.metadata["relevance_score"]) == "0.9999"

    text = "hay " * 25_000 + "needle"
    verdict = Moderator(DecisionModelJudge(Provider()), policy="spam").moderate(text)
    assert (verdict.action, verdict.span.end) == ("block", len(text))
    assert verdict.span.start > 90_000


def test_a_decision_models_answers_are_checked():
    questions = {
        "rounded": Choice(text="Which?", options=["a", "b"]),
        "absurd": Score(text="How?", levels=["a", "b"]),
        "lost": YesNo(text="Is it?"),
    }
    response = DecisionModelJudge(Provider()).ask(Request(text="t", questions=questions))
    rounded, absurd, lost = response.answers.values()
    assert rounded.probabilities == pytest.approx({"a": 1 / 3, "b": 2 / 3})
    assert absurd.cause == lost.cause == "bad_answer"


async def test_settings_for_one_call_and_the_callbacks_counts(judge):
    class Handler(BaseCallbackHandler):
        def on_custom_event(self, name, data, **_):
            events.append((name, data))

    events, config = [], {"callbacks": [Handler()]}
    retriever = JevFilterRetriever(
        retriever=retriever_of("Cats purr. Aim high.", "low", "down"), judge=judge
    )
    cut = retriever.invoke("q", config, jevfilter={"compress": True})
    assert {d.page_content for d in cut} == {"Aim high.", "down"}
    whole = await retriever.ainvoke("q", config)
    assert {d.page_content for d in whole} == {"Cats purr. Aim high.", "down"}
    documents = [*whole, Document("low")]
    JevFilterCompressor(judge=judge).compress_documents(documents, "q", config["callbacks"])
    counts = {"kept": 2, "dropped": 1, "not_judged": 1, "sufficiency": None}
    assert events == [("jevfilter", counts)] * 3
    assert len(retriever.invoke("q", {"metadata": {"jevfilter": {"top_k": 1}}})) == 1
