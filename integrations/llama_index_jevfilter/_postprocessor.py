"""The node postprocessor."""

from collections.abc import Callable, Sequence
from typing import Any

from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation.events.rerank import ReRankEndEvent, ReRankStartEvent
from llama_index.core.llms import ChatMessage
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, QueryBundle
from llama_index_instrumentation import get_dispatcher
from llama_index_instrumentation.base import BaseEvent
from pydantic import Field

from jevfilter import FilterResult, Passage
from jevfilter._util import sync
from jevfilter.pipeline.components import STRICT, FilterSettings
from llama_index_jevfilter._media import MediaAwareFilter, MediaPassage, has_media

_dispatcher = get_dispatcher(__name__)
_KEY = "jevfilter"


class JevFilterEvent(BaseEvent):
    """What became of one query's nodes."""

    kept: int
    dropped: int
    not_judged: int
    sufficiency: float | None

    @classmethod
    def class_name(cls) -> str:
        return "JevFilterEvent"


class JevFilterPostprocessor(FilterSettings, BaseNodePostprocessor):
    """Passes on only the nodes that help with the query, each scored by its relevance.

        engine = index.as_query_engine(node_postprocessors=[JevFilterPostprocessor()])

    It takes the arguments of `jevfilter.RelevanceFilter`, and `pin_key` and `on_result`.
    """

    model_config = STRICT

    tenant: str = "default"

    history: Callable[[], Sequence[ChatMessage | str]] | None = Field(
        default=None, exclude=True, repr=False
    )
    """Returns the conversation so far, as a chat memory's `get_all` does."""

    @classmethod
    def class_name(cls) -> str:
        return "JevFilterPostprocessor"

    def __getstate__(self) -> dict[str, Any]:
        # The base class deletes what it cannot pickle from the state, which is the live object's.
        return super(JevFilterPostprocessor, self.model_copy()).__getstate__()

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        return self._kept(nodes, sync.run(self._judged(nodes, query_bundle, self._turns())))

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        return self._kept(nodes, await self._judged(nodes, query_bundle, self._turns()))

    def _turns(self) -> list[str]:
        turns = self.history() if self.history else ()
        return [turn if isinstance(turn, str) else turn.content or "" for turn in turns]

    async def _judged(
        self, nodes: list[NodeWithScore], query: QueryBundle | None, history: list[str]
    ) -> FilterResult:
        if query is None:
            raise ValueError("JevFilterPostprocessor needs `query_str` or `query_bundle`")
        relevance = MediaAwareFilter.like(self._relevance_filter())
        top_k = relevance.policy.for_filter().top_k
        _dispatcher.event(
            ReRankStartEvent(
                query=query,
                nodes=nodes,
                top_n=len(nodes) if top_k is None else top_k,
                model_name=relevance.judge.name,
            )
        )
        passages = [self._passage_of(scored.node) for scored in nodes]
        return await relevance.afilter(
            query.query_str, passages, history=history, tenant=self.tenant
        )

    def _passage_of(self, node: BaseNode) -> Passage:
        passage = self._passage(node.get_content(MetadataMode.NONE), node.metadata)
        return MediaPassage(**dict(passage), node_id=node.node_id) if has_media(node) else passage

    def _kept(self, nodes: list[NodeWithScore], result: FilterResult) -> list[NodeWithScore]:
        self._record(result)
        # The retriever's scores and ours are never mixed, since later stages would compare them.
        is_rescored = not result.shadow and any(verdict.judged for verdict in result.verdicts)
        kept = [self._marked(nodes[i], result, i, is_rescored) for i in result.indices]
        report = result.counts | {"sufficiency": result.sufficiency}
        with self.callback_manager.event(
            CBEventType.RERANKING, {EventPayload.NODES: nodes}
        ) as event:
            event.on_end({EventPayload.NODES: kept, **report})
        _dispatcher.event(JevFilterEvent.model_validate(report))
        _dispatcher.event(ReRankEndEvent(nodes=kept))
        return kept

    def _marked(
        self, scored: NodeWithScore, result: FilterResult, index: int, is_rescored: bool
    ) -> NodeWithScore:
        node, verdict = scored.node, result.verdicts[index]
        hidden = {
            name: list(dict.fromkeys([*getattr(node, name), _KEY]))
            for name in ("excluded_llm_metadata_keys", "excluded_embed_metadata_keys")
        }
        copy = node.model_copy(
            update={"metadata": node.metadata | {_KEY: self._summary(result, index)}, **hidden}
        )
        if result.text_of(index) != result.passages[index].text:
            copy.set_content(result.text_of(index))
        return NodeWithScore(node=copy, score=verdict.confidence if is_rescored else scored.score)
