"""The retriever wrapper, for where LlamaIndex takes no postprocessors."""

from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_jevfilter._postprocessor import JevFilterPostprocessor


class JevFilterRetriever(BaseRetriever):
    """Wraps a retriever. The other arguments are those of `JevFilterPostprocessor`.

    retriever = JevFilterRetriever(index.as_retriever(similarity_top_k=20), top_k=5)
    """

    def __init__(self, retriever: BaseRetriever, **settings: Any) -> None:
        self._retriever = retriever
        settings.setdefault("callback_manager", retriever.callback_manager)
        self._postprocessor = JevFilterPostprocessor(**settings)
        super().__init__(settings["callback_manager"])

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        nodes = self._retriever.retrieve(query_bundle)
        return self._postprocessor.postprocess_nodes(nodes, query_bundle)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        nodes = await self._retriever.aretrieve(query_bundle)
        return await self._postprocessor.apostprocess_nodes(nodes, query_bundle)
