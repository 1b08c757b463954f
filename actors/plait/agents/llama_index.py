"""A LlamaIndex retriever behind Plait's seam. LlamaIndex itself is never imported here."""

import math
from collections.abc import Awaitable
from typing import Any, Final

from pydantic_core import to_jsonable_python

from plait.graph.retriever import Passage
from plait.protocol.errors import InvalidGraph
from plait.protocol.values import brief, clean_text

_ORIGINS: Final = ("source", "url", "URL", "file_path", "file_name")


class LlamaIndexRetriever:
    """Wraps `index.as_retriever()`, or any other LlamaIndex retriever.

    Many of them block even in `aretrieve`, so a retrieve step calls `retrieve`, in a thread.
    `use_async` is for a store that has only an async client.
    """

    def __init__(self, retriever: Any, *, use_async: bool = False) -> None:
        if not all(callable(getattr(retriever, name, None)) for name in ("retrieve", "aretrieve")):
            raise InvalidGraph(
                "LlamaIndexRetriever takes a LlamaIndex retriever, such as index.as_retriever(); "
                f"got {brief(retriever)}."
            )
        self._retriever, self._use_async = retriever, use_async

    def retrieve(self, query: str) -> list[Passage] | Awaitable[list[Passage]]:
        """Return the passages that LlamaIndex finds for `query`."""
        if self._use_async:
            return self._aretrieve(query)
        return [_passage(hit) for hit in self._retriever.retrieve(query)]

    async def _aretrieve(self, query: str) -> list[Passage]:
        return [_passage(hit) for hit in await self._retriever.aretrieve(query)]


def _passage(hit: Any) -> Passage:
    node = hit.node
    metadata = _storable(
        to_jsonable_python(
            node.metadata | {"node_id": node.node_id}, bytes_mode="base64", fallback=_foreign
        )
    )
    score = None if hit.score is None else float(hit.score)
    text = node.get_content()  # `.text` raises for a node that is not text
    return Passage(_storable(text), _storable(_source(node)), _storable(score), metadata)


def _source(node: Any) -> str:
    named = (node.metadata.get(key) for key in _ORIGINS)
    origin = next(filter(None, named), node.ref_doc_id or node.node_id)
    page = node.metadata.get("page_label")
    return f"{origin}#page={page}" if page else str(origin)


def _foreign(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)  # NumPy's, or anything else


def _storable(value: Any) -> Any:
    """Text from a PDF may hold NUL, and a table's empty cell is NaN. Neither may fail a step."""
    match value:
        case str():
            return clean_text(value, 6 * len(value))  # room for every character to be escaped
        case float() if not math.isfinite(value):
            return None
        case list():
            return [_storable(each) for each in value]
        case dict():
            return {_storable(key): _storable(each) for key, each in value.items()}
    return value
