"""The retriever wrapper and the document compressor."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from langchain_core.callbacks import (
    AsyncCallbackManager,
    AsyncCallbackManagerForRetrieverRun,
    BaseCallbackManager,
    CallbackManager,
    CallbackManagerForRetrieverRun,
    Callbacks,
)
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, ensure_config
from pydantic import Field, model_validator

from jevfilter import FilterResult
from jevfilter._util import sync
from jevfilter.pipeline.components import STRICT, FilterSettings
from langchain_jevfilter._common import AcceptsDecisionModel, tenant_in
from langchain_jevfilter._content import main_text


class _DocumentFilter(AcceptsDecisionModel, FilterSettings):
    async def _judged(
        self,
        documents: Sequence[Document],
        query: str,
        metadata: Mapping[str, Any],
        k: int | None = None,
        history: Sequence[Any] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> FilterResult:
        turns = metadata.get("history") or () if history is None else history
        relevance = self._relevance_filter(k).with_settings(
            **(settings or metadata.get("jevfilter") or {})
        )
        return await relevance.afilter(
            query,
            [self._passage(document.page_content, document.metadata) for document in documents],
            history=[main_text(turn) for turn in ([turns] if isinstance(turns, str) else turns)],
            tenant=tenant_in(metadata),
        )

    def _kept(self, documents: Sequence[Document], result: FilterResult) -> list[Document]:
        self._record(result)
        return [self._marked(documents[index], result, index) for index in result.indices]

    def _marked(self, document: Document, result: FilterResult, index: int) -> Document:
        metadata = document.metadata | {"jevfilter": self._summary(result, index)}
        metadata.pop("relevance_score", None)  # An earlier stage's score must not pass for ours.
        if (confidence := result.verdicts[index].confidence) is not None:
            metadata["relevance_score"] = confidence
        return document.model_copy(
            update={"metadata": metadata, "page_content": result.text_of(index)}
        )


def _event(manager: BaseCallbackManager, result: FilterResult) -> dict[str, Any]:
    """The arguments of `on_custom_event`."""
    data = result.counts | {"sufficiency": result.sufficiency}
    return {"name": "jevfilter", "data": data, "run_id": manager.parent_run_id}


class JevFilterRetriever(_DocumentFilter, BaseRetriever):
    """Wraps a retriever, and passes on only the documents that help with the query.

        retriever = JevFilterRetriever(retriever=store.as_retriever())

    It takes the arguments of `jevfilter.RelevanceFilter`, and `pin_key` and `on_result`.
    `invoke` also takes `k`, `history`, and a dict of settings as `jevfilter`. It passes other
    arguments to the inner retriever.
    """

    model_config = STRICT

    retriever: Runnable[str, list[Document]]

    k: int | None = Field(default=None, ge=0)
    """LangChain's name for `top_k`. It applies after filtering."""

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        if self.k is not None and self.top_k is not None:
            raise ValueError("`k` and `top_k` are the same setting. Give one of them")
        return self

    def _get_relevant_documents(
        self,
        query: str,
        *,
        run_manager: CallbackManagerForRetrieverRun,
        k: int | None = None,
        history: Sequence[Any] | None = None,
        jevfilter: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> list[Document]:
        child = run_manager.get_child()
        documents = self.retriever.invoke(query, {"callbacks": child}, **kwargs)
        limit = self.k if k is None else k
        result = sync.run(
            self._judged(documents, query, run_manager.metadata, limit, history, jevfilter)
        )
        child.on_custom_event(**_event(child, result))
        return self._kept(documents, result)

    async def _aget_relevant_documents(
        self,
        query: str,
        *,
        run_manager: AsyncCallbackManagerForRetrieverRun,
        k: int | None = None,
        history: Sequence[Any] | None = None,
        jevfilter: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> list[Document]:
        child = run_manager.get_child()
        documents = await self.retriever.ainvoke(query, {"callbacks": child}, **kwargs)
        limit = self.k if k is None else k
        result = await self._judged(
            documents, query, run_manager.metadata, limit, history, jevfilter
        )
        await child.on_custom_event(**_event(child, result))
        return self._kept(documents, result)


class JevFilterCompressor(_DocumentFilter, BaseDocumentCompressor):
    """Keeps the documents that help with a query. Its arguments are the retriever wrapper's."""

    model_config = STRICT

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        result = sync.run(self._judged(documents, query, _run_metadata(callbacks)))
        manager = CallbackManager.configure(callbacks or ensure_config().get("callbacks"))
        manager.on_custom_event(**_event(manager, result))
        return self._kept(documents, result)

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        result = await self._judged(documents, query, _run_metadata(callbacks))
        manager = AsyncCallbackManager.configure(callbacks or ensure_config().get("callbacks"))
        await manager.on_custom_event(**_event(manager, result))
        return self._kept(documents, result)


def _run_metadata(callbacks: Callbacks | None) -> dict[str, Any]:
    inherited = callbacks.metadata if isinstance(callbacks, BaseCallbackManager) else {}
    return ensure_config().get("metadata", {}) | inherited
