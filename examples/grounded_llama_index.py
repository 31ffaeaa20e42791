"""Retrieves, screens, filters, answers, checks, and retries or declines. Needs `llama-index`."""

from collections.abc import Callable

from handbook import PLANTED, REPLIES, SECTIONS
from llama_index.core import SummaryIndex
from llama_index.core.schema import TextNode

from llama_index_jevfilter import JevFilterFaithfulnessEvaluator, JevFilterRetriever

index = SummaryIndex([TextNode(text=text) for _, text in [*SECTIONS, PLANTED]])
retriever = JevFilterRetriever(index.as_retriever(), screen_injection=True)
evaluator = JevFilterFaithfulnessEvaluator()


def answer(question: str, complete: Callable[[str], str]) -> str:
    contexts = [node.text for node in retriever.retrieve(question)]
    prompt = "\n".join([*contexts, question])
    for _ in range(2 if contexts else 0):
        reply = complete(prompt)
        result = evaluator.evaluate(query=question, response=reply, contexts=contexts)
        if result.passing:
            return reply
        print(f"  {result.feedback or result.invalid_reason}")
        prompt += f"\nAnswer again, from the passages alone. {result.feedback}"
    return "The handbook does not say."


for question, replies in REPLIES.items():
    print(question)
    scripted = iter(replies)  # Your LLM goes here, as `lambda prompt: llm.complete(prompt).text`.
    print(f"  {answer(question, lambda prompt, scripted=scripted: next(scripted))}")
