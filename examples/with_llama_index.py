"""Filters a LlamaIndex query engine's nodes, and checks an answer. Needs `llama-index`."""

from handbook import SECTIONS
from llama_index.core import SummaryIndex
from llama_index.core.llms import MockLLM
from llama_index.core.schema import TextNode

from llama_index_jevfilter import JevFilterFaithfulnessEvaluator, JevFilterPostprocessor

index = SummaryIndex([TextNode(text=text, metadata={"title": title}) for title, text in SECTIONS])

# MockLLM stands in for your own, so that this runs without a key.
engine = index.as_query_engine(
    llm=MockLLM(), node_postprocessors=[JevFilterPostprocessor(min_keep=1)]
)
nodes = engine.query("How long does the battery last?").source_nodes
for node in nodes:
    print(f"{node.score:.3f}  {node.metadata['title']}")

result = JevFilterFaithfulnessEvaluator().evaluate(
    response="The battery lasts about 80 kilometres. It charges in ten minutes.",
    contexts=[node.text for node in nodes],
)
print(result.feedback)
