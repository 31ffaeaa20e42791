"""jevfilter for LangChain."""

from importlib.util import find_spec as _find_spec
from typing import TYPE_CHECKING as _TYPE_CHECKING

import jevfilter as _jevfilter

if _find_spec("langchain_core") is None:
    raise _jevfilter.MissingExtraError("langchain_jevfilter", "langchain")

from langchain_jevfilter._backend import DecisionModelJudge
from langchain_jevfilter._decisions import JevFilterDecisionModel
from langchain_jevfilter._moderation import ContentFlaggedError, JevFilterModeration
from langchain_jevfilter._retrievers import JevFilterCompressor, JevFilterRetriever

if _TYPE_CHECKING:
    from langchain_jevfilter._middleware import JevFilterMiddleware

__all__ = [
    "ContentFlaggedError",
    "DecisionModelJudge",
    "JevFilterCompressor",
    "JevFilterDecisionModel",
    "JevFilterMiddleware",
    "JevFilterModeration",
    "JevFilterRetriever",
]


def __getattr__(name: str) -> object:
    """The middleware brings in LangGraph, which a retriever's users need not wait for."""
    if name != "JevFilterMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _find_spec("langchain") is None:
        raise _jevfilter.MissingExtraError(name, "langchain")
    from langchain_jevfilter._middleware import JevFilterMiddleware

    return JevFilterMiddleware
