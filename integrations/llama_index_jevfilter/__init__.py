"""jevfilter for LlamaIndex."""

from importlib.util import find_spec as _find_spec

import jevfilter as _jevfilter

if _find_spec("llama_index") is None or _find_spec("llama_index.core") is None:
    raise _jevfilter.MissingExtraError("llama_index_jevfilter", "llama-index")

from llama_index_jevfilter._evaluators import (
    JevFilterFaithfulnessEvaluator,
    JevFilterRelevancyEvaluator,
)
from llama_index_jevfilter._postprocessor import JevFilterEvent, JevFilterPostprocessor
from llama_index_jevfilter._retriever import JevFilterRetriever

__all__ = [
    "JevFilterEvent",
    "JevFilterFaithfulnessEvaluator",
    "JevFilterPostprocessor",
    "JevFilterRelevancyEvaluator",
    "JevFilterRetriever",
]
