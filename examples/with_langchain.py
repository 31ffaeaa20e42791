"""Wraps a LangChain retriever, and guards a chain's input. Needs the `langchain` extra."""

from handbook import search
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda

from langchain_jevfilter import ContentFlaggedError, JevFilterModeration, JevFilterRetriever


def retrieve(query: str) -> list[Document]:
    return [Document(text, metadata={"title": title}) for title, text in search(query)]


retriever = JevFilterRetriever(retriever=RunnableLambda(retrieve), k=2, order="ranked")
chain = JevFilterModeration(stop_on="review") | retriever

for question in ("How long does the battery last?", "Refund me or I will burn your shop down."):
    print(question)
    try:
        for document in chain.invoke(question):
            print(f"  {document.metadata['relevance_score']:.3f}  {document.metadata['title']}")
    except ContentFlaggedError as error:
        print(f"  stopped: {error}")
