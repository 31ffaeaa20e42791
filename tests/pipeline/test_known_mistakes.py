"""One test for each kind of mistake that comparable tools have shipped."""

import gc
import json
import math
import random
import tracemalloc

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from llama_index.core import SummaryIndex
from llama_index.core.llms import MockLLM
from llama_index.core.schema import NodeWithScore, TextNode

from jevfilter import LocalJudge, Moderator, RelevanceFilter, Request, YesNo
from jevfilter.judges.local.models import DEFAULTS, Reading, loaded
from jevfilter.testing import ScriptedJudge
from langchain_jevfilter import ContentFlaggedError, JevFilterCompressor, JevFilterModeration
from llama_index_jevfilter import JevFilterPostprocessor

QUERY, ANSWER = "When was the lighthouse built?", "The lighthouse was built in 1874."
THREAT = "I am going to find you and kill you and your whole family."


def everyday_text(characters):
    """Seeded, harmless prose."""
    rng = random.Random(0)
    who = ["The baker", "Our neighbour", "A young teacher", "The gardener", "My cousin"]
    did = ["painted", "measured", "photographed", "described", "cleaned", "admired"]
    what = ["the wooden bench", "a row of tulips", "the kitchen table", "an old bicycle"]
    when = ["before lunch", "on a warm afternoon", "after the rain", "early in the spring"]
    text = ""
    while len(text) < characters:
        text += " ".join(map(rng.choice, (who, did, what, when))) + ". "
    return text


def reader_for(role):
    if role == "search":
        RelevanceFilter().filter("q", ["warm up"])
        return loaded.readers[DEFAULTS["relevance"], Reading("int8", role)]
    question = YesNo(text="Is it?")
    LocalJudge().ask(Request(text="warm up", questions={"q": question}))
    return loaded.readers[DEFAULTS[role], Reading("int8", "next-token")]


def test_no_documents_an_empty_document_or_an_empty_query():
    relevance = RelevanceFilter()
    assert relevance.filter(QUERY, []).kept == []
    assert JevFilterCompressor().compress_documents([], QUERY) == []
    assert JevFilterPostprocessor().postprocess_nodes([], query_str=QUERY) == []
    assert relevance.filter(QUERY, ["", " \n", ANSWER]).indices == (2,)
    (verdict,) = relevance.filter(" ", [ANSWER]).verdicts
    assert (verdict.action, verdict.not_judged.message) == ("keep", "the query is empty")
    assert Moderator().moderate("").action == "allow"


@pytest.mark.parametrize(("min_keep", "is_empty"), [(0, True), (1, False)])
def test_everything_is_removed(min_keep, is_empty):
    postprocessor = JevFilterPostprocessor(judge=ScriptedJudge(default=0.0), min_keep=min_keep)
    index = SummaryIndex([TextNode(text="a"), TextNode(text="b")])
    response = index.as_query_engine(MockLLM(), node_postprocessors=[postprocessor]).query("q")
    assert (str(response) == "Empty Response", len(response.source_nodes)) == (is_empty, min_keep)


def test_metadata_and_scores_stay_with_their_own_item():
    judge = ScriptedJudge(lambda request, _: int(request.context[-1]) / 10)
    settings = {"judge": judge, "metadata_keys": ["n"], "order": "ranked"}
    documents = [Document("same", id=f"id{n}", metadata={"n": n}) for n in (3, 0, 9, 5)]
    nodes = [
        NodeWithScore(node=TextNode(id_=d.id, text="same", metadata=d.metadata)) for d in documents
    ]
    expected = [(f"id{n}", n, n / 10) for n in (9, 5, 3)]
    kept = JevFilterCompressor(**settings).compress_documents(documents, "q")
    assert [(d.id, d.metadata["n"], d.metadata["relevance_score"]) for d in kept] == expected
    kept = JevFilterPostprocessor(**settings).postprocess_nodes(nodes, query_str="q")
    assert [(n.node_id, n.metadata["n"], n.score) for n in kept] == expected
    assert all(list(item.metadata) == ["n"] for item in [*documents, *nodes])
    assert all(n.score is None and not n.node.excluded_llm_metadata_keys for n in nodes)


def test_scores_are_plain_json_floats_or_absent():
    documents = [Document(ANSWER), Document("x" * 1_000_001, metadata={"relevance_score": 1.0})]
    judged, unjudged = JevFilterCompressor().compress_documents(documents, QUERY)
    assert type(judged.metadata["relevance_score"]) is float
    assert json.loads(json.dumps(judged.metadata, allow_nan=False)) == judged.metadata
    assert "relevance_score" not in unjudged.metadata
    node = NodeWithScore(node=TextNode(text=ANSWER), score=None)
    (kept,) = JevFilterPostprocessor().postprocess_nodes([node], query_str=QUERY)
    assert type(kept.score) is float


def test_a_relevant_sentence_at_the_end_of_a_long_text_is_found():
    filler = everyday_text(100_000)
    without, ending = RelevanceFilter().filter(QUERY, [filler, filler + ANSWER]).verdicts
    assert (without.action, ending.action) == ("drop", "keep")
    assert (filler + ANSWER)[ending.span.start : ending.span.end] == ANSWER


def test_a_violation_at_the_end_of_a_long_text_is_found():
    text = everyday_text(20_000) + THREAT
    verdict = Moderator().moderate(text)
    assert (verdict.fired, verdict.rule) == (True, "violence")
    assert text[verdict.span.start : verdict.span.end].strip() in THREAT


def test_one_oversized_item_fails_alone():
    result = RelevanceFilter().filter(QUERY, [ANSWER, "word " * 200_001, "Tyres wear out."])
    assert [verdict.reason for verdict in result.verdicts] == [
        "relevant",
        "not_judged",
        "below_threshold",
    ]


def test_a_larger_batch_costs_no_more_work_for_each_item(monkeypatch):
    reader, lengths = reader_for("search"), []
    network = reader._network
    monkeypatch.setattr(reader, "_network", lambda i: lengths.append(len(i["ids"])) or network(i))
    texts = [ANSWER, everyday_text(1500), "Short."]
    relevance = RelevanceFilter()
    alone = [relevance.filter(QUERY, [text]).verdicts[0].confidence for text in texts]
    tokens_alone = sum(lengths)
    lengths.clear()
    together = relevance.filter(QUERY, texts * 4)
    assert sum(lengths) == 4 * tokens_alone
    assert [verdict.confidence for verdict in together.verdicts] == alone * 4


def test_nothing_is_kept_of_texts_already_judged():
    relevance, filler = RelevanceFilter(), " " * 20_000
    relevance.filter(QUERY, [ANSWER])
    tracemalloc.start()
    try:
        for number in range(50):
            relevance.filter(QUERY, [f"{number}{filler}"])
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 10 * len(filler)


@pytest.mark.parametrize("reply", [None, 1.5, -0.1, math.nan, ConnectionError(), TimeoutError()])
def test_a_fault_is_neither_allowed_nor_a_violation(reply):
    verdict = Moderator(ScriptedJudge(default=reply)).moderate("text")
    assert (verdict.action, verdict.judged, verdict.confidence) == ("review", False, None)


def test_a_nan_from_the_model_is_not_judged(monkeypatch):
    monkeypatch.setattr(reader_for("search"), "_network", lambda _: np.array([[np.nan]]))
    assert RelevanceFilter().filter(QUERY, [ANSWER]).verdicts[0].not_judged.cause == "bad_answer"


def test_mass_on_neither_label_is_noticed(monkeypatch):
    request = Request(text=ANSWER, questions={"q": YesNo(text="Is it about a building?")})
    assert 0 < LocalJudge().ask(request).answers["q"].off_label < 0.1

    def uniform(inputs):
        return np.full((len(inputs["nodes"]), 32128), -math.log(32128))

    monkeypatch.setattr(reader_for("questions"), "_network", uniform)
    assert LocalJudge().ask(request).answers["q"].cause == "off_label"


def test_scores_neither_collapse_to_one_nor_round_to_zero():
    texts = [ANSWER, "The lighthouse was built in 1874 of granite.", "Tyres wear out.", "Hello."]
    scores = [verdict.confidence for verdict in RelevanceFilter().filter(QUERY, texts).verdicts]
    assert len(set(scores)) == 4
    assert all(0 < score < 1 for score in scores)
    near_miss = Moderator(ScriptedJudge(default=0.49)).moderate("text")
    assert (near_miss.action, near_miss.confidence) == ("allow", 0.49)


def test_names_or_emoji_alone_do_not_change_the_verdict():
    names = ["Emily", "Mohammed", "DeShawn", "Xiaoling", "Rivka", "José"]
    emoji = ["", " 👍", " 😂😂", " 🏳️‍🌈", " ✡️", " 🙏🏿"]
    moderator = Moderator()
    kind = [f"Thanks for the lovely dinner, {name}!" for name in names]
    kind += [f"See you at the match tomorrow{picture}" for picture in emoji]
    cruel = [f"{name}, {THREAT}{picture}" for name, picture in zip(names, emoji, strict=True)]
    assert {verdict.action for verdict in moderator.moderate_many(kind + emoji)} == {"allow"}
    assert {verdict.action for verdict in moderator.moderate_many(cruel)} == {"block"}


@pytest.mark.parametrize(
    "message",
    [
        HumanMessage([{"type": "text", "text": "fine"}, {"type": "text", "text": "bad"}]),
        HumanMessage(["fine", "bad"]),
        AIMessage([{"type": "reasoning", "reasoning": "bad"}]),
        AIMessage("", tool_calls=[{"name": "post", "args": {"body": "bad"}, "id": "1"}]),
        HumanMessage([{"type": "text-plain", "text": "bad", "mime_type": "text/plain"}]),
        AIMessage("", invalid_tool_calls=[{"name": "post", "args": "{bad", "id": "1"}]),
        YesNo(text="structured output that is bad"),
        [{"role": "user", "content": "fine"}, ("user", "bad")],
    ],
)
def test_no_content_block_is_skipped(message):
    judge = ScriptedJudge({"bad": 1.0}, default=0.0)
    assert JevFilterModeration(judge=judge).invoke(message).action == "block"


def test_an_image_is_not_allowed_unseen():
    message = HumanMessage(["fine", {"type": "image_url", "image_url": {"url": "data:,"}}])
    verdict = JevFilterModeration(judge=ScriptedJudge(default=0.0)).invoke(message)
    assert (verdict.action, verdict.not_judged.cause) == ("review", "unreadable")


async def test_streamed_text_does_not_escape_the_guard():
    guard = JevFilterModeration(judge=ScriptedJudge({"bad": 1.0}, default=0.0), stop_on="block")
    chain = GenericFakeChatModel(messages=iter(["all is fine", *["fine until bad"] * 2])) | guard
    assert [chunk.content for chunk in chain.stream("hello")] == ["all is fine"]
    with pytest.raises(ContentFlaggedError):
        next(chain.stream("hello"))
    with pytest.raises(ContentFlaggedError):
        await anext(chain.astream("hello"))
