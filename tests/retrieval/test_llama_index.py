"""`LlamaIndexRetriever` over real LlamaIndex indexes. Only the embedding is a fake."""

import asyncio
import threading
from datetime import date
from pathlib import Path

import numpy
import pytest
from llama_index.core import Document, SimpleDirectoryReader, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import ImageNode, NodeWithScore, TextNode
from pydantic import BaseModel

from plait import END, START, Graph, InvalidGraph, Passage, Runtime
from plait.agents import LlamaIndexRetriever


class FakeEmbedding(BaseEmbedding):
    def _get_text_embedding(self, text: str) -> list[float]:
        return [0.1, *(float(word in text.lower()) for word in ("refund", "parcel"))]

    def _get_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)


class Giving(BaseRetriever):
    def __init__(self, give) -> None:
        super().__init__()
        self._give = give

    def _retrieve(self, query_bundle):
        return self._give()


class Search(BaseModel):
    found: list[Passage] = []


def index_of(documents: list[Document]) -> VectorStoreIndex:
    return VectorStoreIndex.from_documents(documents, embed_model=FakeEmbedding())


async def search(retriever: BaseRetriever, **options: bool) -> list[Passage]:
    graph = Graph("search", Search)
    wrapped = LlamaIndexRetriever(retriever, **options)
    graph.retrieve("search", wrapped, query=lambda _: "A refund?", into="found", attempts=1)
    graph.chain(START, "search", END)
    async with Runtime(graph) as runtime:
        return (await (await runtime.start(graph, {})).result()).found


@pytest.fixture(autouse=True)
def _own_folder(tmp_path: Path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("use_async", [False, True])
async def test_an_index_of_files_gives_passages_best_first(tmp_path: Path, use_async: bool):
    (tmp_path / "delivery.txt").write_text("Parcels take two days.")
    (tmp_path / "returns.txt").write_text("Damaged goods are refunded.")
    index = index_of(SimpleDirectoryReader(tmp_path).load_data())
    best, other = await search(index.as_retriever(), use_async=use_async)
    assert (best.text, best.source) == ("Damaged goods are refunded.", f"{tmp_path}/returns.txt")
    assert best.score > other.score
    assert index.docstore.get_node(best.metadata["node_id"]).get_content() == best.text


@pytest.mark.parametrize(
    ("metadata", "source"),
    [
        ({}, "handbook"),
        ({"file_name": "terms.pdf", "page_label": "4"}, "terms.pdf#page=4"),
        ({"source": "", "url": "https://example.com/a", "file_name": "a"}, "https://example.com/a"),
    ],
)
def test_the_source_is_the_best_name_there_is(metadata: dict, source: str):
    index = index_of([Document(text="Refunds", id_="handbook", metadata=metadata)])
    [passage] = LlamaIndexRetriever(index.as_retriever()).retrieve("refund")
    assert passage.source == source


async def test_odd_nodes_become_plain_data():
    odd = {"on": date(2026, 1, 2), "n": numpy.int64(3), "gap": [float("nan")], "raw": b"\xff"}
    hits = [
        NodeWithScore(node=TextNode(id_="a", text="x\0y", metadata=odd), score=float("nan")),
        NodeWithScore(node=ImageNode(id_="b", image_path="b.png")),
    ]
    text, image = await search(Giving(lambda: hits))
    plain = {"on": "2026-01-02", "n": 3, "gap": [None], "raw": "_w==", "node_id": "a"}
    assert text == Passage("x\\x00y", "a", None, plain)
    assert image == Passage("", "b", None, {"node_id": "b"})


async def test_a_blocking_retriever_leaves_the_loop_free():
    loop = asyncio.get_running_loop()

    def give() -> list[NodeWithScore]:
        turned = threading.Event()
        loop.call_soon_threadsafe(turned.set)
        return [NodeWithScore(node=TextNode(text="free" if turned.wait(20) else "blocked"))]

    assert [each.text for each in await search(Giving(give))] == ["free"]


async def test_a_store_with_only_an_async_client():
    class OnlyAsync(Giving):
        async def _aretrieve(self, query_bundle):
            return [NodeWithScore(node=TextNode(text="awaited"))]

    assert [each.text for each in await search(OnlyAsync(list), use_async=True)] == ["awaited"]


def test_an_index_in_place_of_its_retriever_is_refused():
    with pytest.raises(InvalidGraph, match=r"as_retriever\(\).*VectorStoreIndex"):
        LlamaIndexRetriever(index_of([]))
