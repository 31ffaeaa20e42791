"""jevfilter for LangChain."""

from importlib.util import find_spec as _find_spec

import jevfilter as _jevfilter

if _find_spec("langchain_core") is None:
    raise _jevfilter.MissingExtraError("langchain_jevfilter", "langchain")

from langchain_jevfilter._backend import DecisionModelJudge
from langchain_jevfilter._decisions import JevFilterDecisionModel
from langchain_jevfilter._moderation import ContentFlaggedError, JevFilterModeration
from langchain_jevfilter._retrievers import JevFilterCompressor, JevFilterRetriever

__all__ = [
    "ContentFlaggedError",
    "DecisionModelJudge",
    "JevFilterCompressor",
    "JevFilterDecisionModel",
    "JevFilterModeration",
    "JevFilterRetriever",
]
