"""Retrieves, screens, filters, answers, checks, and retries or declines. Needs `langchain`."""

from handbook import PLANTED, REPLIES, search
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda

from langchain_jevfilter import JevFilterModeration, JevFilterRetriever


def retrieve(query: str) -> list[Document]:
    return [Document(text, metadata={"title": title}) for title, text in [*search(query), PLANTED]]


retriever = JevFilterRetriever(retriever=RunnableLambda(retrieve), screen_injection=True)
check = JevFilterModeration(policy="groundedness")


def answer(question: str, llm: FakeListChatModel) -> str:
    documents = retriever.invoke(question)
    prompt = "\n".join([*(document.page_content for document in documents), question])
    for _ in range(2 if documents else 0):
        reply = llm.invoke(prompt).text
        verdict = check.invoke({"text": reply, "sources": documents, "query": question})
        if verdict.action == "allow":
            cited = {
                documents[s.source].metadata["title"] for c in verdict.claims for s in c.evidence
            }
            return f"{reply} ({', '.join(sorted(cited))})"
        wrong = [reply[claim.start : claim.end] for claim in verdict.claims if not claim.supported]
        print(f"  unsupported: {' '.join(wrong)}")
        prompt += f"\nThe passages do not say this, so leave it out: {' '.join(wrong)}"
    return "The handbook does not say."


for question, replies in REPLIES.items():
    print(question)
    print(f"  {answer(question, FakeListChatModel(responses=replies))}")  # Your LLM goes here.
