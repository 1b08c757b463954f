"""What the workers serve: retrieve a passage, then answer from it."""

import os
from typing import Any

from llama_index.core import Document, VectorStoreIndex
from llama_index.embeddings.huggingface import HuggingFaceEmbedding
from pydantic import BaseModel

from plait import END, START, Context, Graph, Passage
from plait.agents import LlamaIndexRetriever, OpenAIModel

from . import CHAT_MODEL, EMBEDDING_MODEL, SEARCHES, URL_VARIABLE

POLICIES = {
    "delivery.md": "Parcels leave the warehouse within two working days.",
    "refunds.md": "An item that arrives damaged or cracked is refunded in full within five days.",
    "hours.md": "The shop is open from nine to five on weekdays.",
}


class Question(BaseModel):
    question: str
    policy: list[Passage] = []
    answer: str = ""


class Counted(LlamaIndexRetriever):
    def retrieve(self, query: str) -> Any:
        with open(SEARCHES, "a") as file:
            print(query, file=file)
        return super().retrieve(query)


index = VectorStoreIndex.from_documents(
    [Document(text=text, metadata={"file_name": name}) for name, text in POLICIES.items()],
    embed_model=HuggingFaceEmbedding(EMBEDDING_MODEL, device="cpu"),
)
model = OpenAIModel(CHAT_MODEL, base_url=os.environ[URL_VARIABLE], temperature=0, max_tokens=200)

graph = Graph("real-model", Question)
policies = Counted(index.as_retriever(similarity_top_k=1))
graph.retrieve("search", policies, query=lambda state: state.question, into="policy")


@graph.model
async def answer(state: Question, ctx: Context) -> dict[str, str]:
    prompt = (
        f"Policy: {state.policy[0].text}\nCustomer: {state.question}\n\n"
        "In one sentence, tell the customer what the policy says."
    )
    return {"answer": (await model(ctx, prompt)).text}


graph.chain(START, "search", answer, END)
