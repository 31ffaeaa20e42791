import copy
import pickle
import threading

import pytest
from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.base.response.schema import Response
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.llms import ChatMessage, MockLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.schema import (
    ImageNode,
    MediaResource,
    MetadataMode,
    Node,
    NodeWithScore,
    TextNode,
)

from jevfilter.testing import ScriptedJudge
from llama_index_jevfilter import (
    JevFilterFaithfulnessEvaluator,
    JevFilterPostprocessor,
    JevFilterRelevancyEvaluator,
    JevFilterRetriever,
)

PARIS, TYRES = "Paris is the capital of France.", "Tyres wear out after a few years."
QUERY = "What is the capital of France?"


@pytest.fixture
def judge():
    return ScriptedJudge({"high": 0.99, "down": ConnectionError()}, default=0.01)


@pytest.fixture
def index():
    nodes = [TextNode(text=text, metadata={"page": 7}) for text in (TYRES, PARIS)]
    return VectorStoreIndex(nodes, embed_model=MockEmbedding(8))


def scored(*texts):
    return [NodeWithScore(node=TextNode(text=text), score=0.5) for text in texts]


async def test_a_query_engine_on_the_real_model(index):
    engine = index.as_query_engine(llm=MockLLM(), node_postprocessors=[JevFilterPostprocessor()])
    for response in (await engine.aquery(QUERY), engine.query(QUERY)):
        prompt = str(response)  # MockLLM answers with its prompt.
        assert PARIS in prompt
        assert "page: 7" in prompt
        assert TYRES not in prompt
        assert "jevfilter" not in prompt
        (node,) = response.source_nodes
        assert 0.75 < node.score < 0.9  # Calibrated. The raw confidence is over 0.999.
        assert "jevfilter" not in node.get_content(MetadataMode.EMBED)


async def test_the_retriever_wrapper_on_the_real_model(index):
    retriever = JevFilterRetriever(index.as_retriever(), threshold=0.5)
    for nodes in (retriever.retrieve(QUERY), await retriever.aretrieve(QUERY)):
        assert [node.text for node in nodes] == [PARIS]
    with pytest.raises(ValueError, match="treshold"):
        JevFilterRetriever(index.as_retriever(), treshold=0.5)


async def test_the_async_path_stays_on_the_callers_loop(index):
    threads = set()
    judge = ScriptedJudge(lambda *_: threads.add(threading.current_thread()) or 0.0)
    await JevFilterRetriever(index.as_retriever(), judge=judge).aretrieve("q")
    for evaluator in (JevFilterRelevancyEvaluator, JevFilterFaithfulnessEvaluator):
        await evaluator(judge).aevaluate("q", "r", ["c"])
    assert threads == {threading.current_thread()}


def test_the_retrievers_scores_stay_only_where_none_is_replaced(judge):
    nodes = scored("high", "low", "down")
    pruned = JevFilterPostprocessor(judge=judge).postprocess_nodes(nodes, query_str="q")
    shadow = JevFilterPostprocessor(judge=judge, shadow=True).postprocess_nodes(
        nodes, query_str="q"
    )
    assert [(n.score, n.metadata["jevfilter"]["judged"]) for n in pruned] == [
        (0.99, True),
        (None, False),
    ]
    outage = JevFilterPostprocessor(judge=judge).postprocess_nodes(scored("down"), query_str="q")
    assert outage[0].score == 0.5
    assert [node.score for node in shadow] == [0.5] * 3
    assert shadow[1].metadata["jevfilter"]["action"] == "drop"


def test_rerank_events_are_emitted(judge, monkeypatch):
    events = []

    class Handler(BaseEventHandler):
        def handle(self, event, **kwargs):
            events.append((event.class_name(), len(event.nodes)))

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Handler()])
    JevFilterPostprocessor(judge=judge).postprocess_nodes(scored("high", "low"), query_str="q")
    assert events == [("ReRankStartEvent", 2), ("ReRankEndEvent", 1)]


def test_the_conversation_comes_from_a_memory(judge):
    memory = ChatMemoryBuffer.from_defaults([ChatMessage("About bells.")])
    postprocessor = JevFilterPostprocessor(judge=judge, history=memory.get_all, tenant="acme")
    postprocessor.postprocess_nodes(scored("a"), query_str="How heavy?")
    (request,) = judge.requests
    assert request.questions["relevance"].search_query == "About bells. How heavy?"
    assert request.tenant == "acme"


def test_it_survives_json_pickle_and_copying():
    original = JevFilterPostprocessor(judge="local?threads=1", threshold=0.5, on_result=lambda _: 0)
    twins = [
        JevFilterPostprocessor.from_json(original.to_json()),
        pickle.loads(pickle.dumps(original)),
        copy.deepcopy(original),
    ]
    assert original.on_result is not None
    for twin in twins:
        assert twin.to_dict() == original.to_dict()
        kept = twin.postprocess_nodes(scored(TYRES, PARIS), query_str=QUERY)
        assert [node.text for node in kept] == [PARIS]


def test_a_judge_is_printed_only_by_its_safe_name():
    judge = ScriptedJudge({"hunter2": 1.0})
    postprocessor = JevFilterPostprocessor(judge=judge)
    assert "hunter2" not in repr(postprocessor) + postprocessor.to_json()
    assert postprocessor.to_dict()["judge"] == "ScriptedJudge"


def test_the_evaluators_on_the_real_model():
    relevancy, faithfulness = JevFilterRelevancyEvaluator(), JevFilterFaithfulnessEvaluator()
    assert relevancy.evaluate(QUERY, PARIS, [TYRES, PARIS]).passing is True
    assert relevancy.evaluate(QUERY, PARIS, [TYRES]).passing is False
    assert relevancy.evaluate(QUERY, TYRES, [PARIS]).passing is False
    assert faithfulness.evaluate(QUERY, "France's capital is Paris.", [TYRES, PARIS]).score > 0.9
    wrong = faithfulness.evaluate(QUERY, f"{PARIS} It has nine airports.", [TYRES, PARIS])
    assert (wrong.passing, wrong.feedback) == (False, "Not supported: It has nine airports.")


@pytest.mark.parametrize("evaluator", [JevFilterRelevancyEvaluator, JevFilterFaithfulnessEvaluator])
@pytest.mark.parametrize("contexts", [["down"], [], None])
def test_an_outage_is_an_invalid_result_not_a_failed_answer(judge, evaluator, contexts):
    result = evaluator(judge).evaluate("q", "An answer.", contexts)
    assert (result.invalid_result, result.passing, result.score) == (True, None, None)


def test_compression_for_one_call_and_the_callbacks_counts(judge):
    debug, nodes = LlamaDebugHandler(), scored("Cats purr. Aim high.", "low", "down")
    postprocessor = JevFilterPostprocessor(judge=judge, callback_manager=CallbackManager([debug]))
    kept = postprocessor.with_settings(compress=True).postprocess_nodes(nodes, query_str="q")
    assert [node.text for node in kept] == ["Aim high.", "down"]
    assert (nodes[0].text, postprocessor.compress) == ("Cats purr. Aim high.", None)
    payload = debug.get_events(CBEventType.RERANKING)[-1].payload
    assert [payload[name] for name in ("kept", "dropped", "not_judged")] == [2, 1, 1]


MEDIA_NODES = [
    ImageNode(image="AAAA"),
    ImageNode(text="high", image_url="https://example.invalid/a.png"),
    ImageNode(text="low", image_path="missing.png"),
    Node(text_resource=MediaResource(text="high"), audio_resource=MediaResource(data=b"\xff")),
    Node(video_resource=MediaResource(url="https://example.invalid/a.mp4")),
    Node(text_resource=MediaResource(path="missing.txt")),
]


@pytest.mark.parametrize("node", MEDIA_NODES)
def test_a_node_with_media_is_not_judged_and_a_screen_drops_it(judge, node):
    nodes, records = [NodeWithScore(node=node), *scored("high", "low")], []
    postprocessor = JevFilterPostprocessor(judge=judge, compress=True)
    media, text = postprocessor.postprocess_nodes(nodes, query_str="q")
    assert (media.score, media.metadata["jevfilter"]["cause"]) == (None, "unreadable")
    assert media.get_content() == node.get_content()
    assert getattr(media.node, "text_resource", None) == getattr(node, "text_resource", None)
    assert text.score == 0.99

    clean = ScriptedJudge(lambda _, name: 0.99 if name == "relevance" else 0.0)
    screen = JevFilterPostprocessor(judge=clean, screen_injection=True, on_result=records.append)
    assert len(screen.postprocess_nodes(nodes, query_str="q")) == 2
    assert [(v.index, v.reason) for v in records[0].dropped] == [(0, "not_judged")]


def test_nodes_with_media_count_towards_top_k_and_are_not_duplicates(judge):
    nodes = [*(NodeWithScore(node=ImageNode(image=f"AAA{n}")) for n in "ABC"), *scored("high")]
    postprocessor = JevFilterPostprocessor(judge=judge, top_k=3, dedupe=True)
    kept = postprocessor.postprocess_nodes(nodes, query_str="q")
    assert [node.node_id for node in kept] == [nodes[n].node_id for n in (0, 1, 3)]


@pytest.mark.parametrize(("redact", "left"), [("false", []), ("true", ["By [WORD]"])])
def test_a_caption_is_screened_where_the_policy_keeps_media(judge, policy_file, redact, left):
    rule = f'words = ["acme"]\naction = "drop"\nnot_judged = "keep"\nredact = {redact}'
    policy = policy_file(f'[filter]\ninclude = ["relevance"]\n[filter.rules.own]\n{rule}')
    nodes = [NodeWithScore(node=ImageNode(text="By acme", image="AAAA"))]
    kept = JevFilterPostprocessor(judge=judge, policy=policy).postprocess_nodes(
        nodes, query_str="q"
    )
    assert [node.text for node in kept] == left


@pytest.mark.parametrize("kind", [JevFilterRelevancyEvaluator, JevFilterFaithfulnessEvaluator])
async def test_a_source_with_media_makes_an_evaluation_invalid(judge, kind):
    evaluator, sources = kind(judge), scored("high")
    assert evaluator.evaluate_response("q", Response("It is high.", sources)).passing is True
    response = Response("It is high.", [*sources, NodeWithScore(node=MEDIA_NODES[0])])
    for result in (
        evaluator.evaluate_response("q", response),
        await evaluator.aevaluate_response("q", response),
    ):
        assert (result.invalid_result, result.passing) == (True, None)
