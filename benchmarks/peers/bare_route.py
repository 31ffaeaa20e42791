"""A FastAPI route that parses a rerank body and does nothing with it."""

import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()


class Rerank(BaseModel):
    model: str
    query: str
    documents: list[str]
    top_n: int | None = None


@app.post("/v2/rerank")
async def rerank(body: Rerank):
    """With `reply`, it answers in Cohere's shape too."""
    count = len(body.documents) if "reply" in sys.argv else 0
    return {"results": [{"index": index, "relevance_score": 0.5} for index in range(count)]}


uvicorn.run(app, port=int(sys.argv[1]), access_log=False, log_level="warning")
