"""The one seam to the data layer: anything that finds passages for a query."""

import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, get_args, get_origin, runtime_checkable

from plait.graph.context import Context
from plait.graph.functions import is_async
from plait.graph.outcomes import Fail
from plait.graph.schema import StateSchema
from plait.graph.state.hints import unwrap
from plait.protocol.errors import InvalidGraph, InvalidValue
from plait.protocol.values import brief


@dataclasses.dataclass(frozen=True)
class Passage:
    """A piece of retrieved text, and where it came from. A higher score is a better match."""

    text: str
    source: str
    score: float | None = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)


@runtime_checkable
class Retriever(Protocol):
    """Any object with a `retrieve` method. It need not inherit from this class."""

    def retrieve(self, query: str) -> Sequence[Passage] | Awaitable[Sequence[Passage]]:
        """The passages for `query`, best first. This may be a `def` or an `async def`."""


def can_hold_passages(schema: StateSchema[Any], field: str) -> bool:
    """Whether `field` is a list of passages, of dicts or of text, or is text."""
    return field in schema.reducers and _shaper(schema.field_type(field)) is not None


def fit_passages(schema: StateSchema[Any], field: str, passages: Iterable[Passage]) -> Any:
    """`passages` in the shape that `field` declares."""
    shape = _shaper(schema.field_type(field))
    if shape is None:
        raise InvalidValue(
            f"field {field!r} cannot hold passages; "
            "declare it as list[Passage], list[dict], list[str] or str"
        )
    listed = isinstance(passages, Iterable) and not isinstance(passages, str | Mapping)
    found = list(passages) if listed else []
    strays = [item for item in found if not isinstance(item, Passage)] if listed else [passages]
    if strays:
        raise InvalidValue(
            f"a retriever must return a list of plait.Passage(text, source); got {brief(strays[0])}"
        )
    return shape(found)


def _shaper(hint: Any) -> Callable[[list[Passage]], Any] | None:
    if hint is str:
        return lambda passages: "\n\n".join(passage.text for passage in passages)
    if (get_origin(hint) or hint) not in (list, Sequence):
        return None
    item, _ = unwrap(next(iter(get_args(hint)), Any))
    if item is Passage:
        return list
    if item is str:
        return lambda passages: [passage.text for passage in passages]
    if item is Any or (
        (get_origin(item) or item) in (dict, Mapping)
        and get_args(item)[1:] in ((), (Any,), (object,))
    ):
        return lambda passages: [dataclasses.asdict(passage) for passage in passages]
    return None


def retrieve_body(
    retriever: Retriever, query: Callable[[Any, Any], Any], schema: StateSchema[Any], into: str
) -> Callable[[Any, Context], Any]:
    """The body of a retrieve node. A retriever that is a plain `def` runs in a thread."""
    if not isinstance(retriever, Retriever):
        raise InvalidGraph(f"A retriever needs a retrieve(query) method; got {brief(retriever)}.")

    def ask(state: Any, ctx: Context) -> Any:
        text = query(state, ctx.item)
        if not isinstance(text, str):
            raise Fail(f"the query must be text; got {brief(text)}")
        ctx.record(query=text)
        return retriever.retrieve(text)

    def keep(found: Any, ctx: Context) -> dict[str, Any]:
        found = list(found) if isinstance(found, Iterator) else found
        try:
            value = fit_passages(schema, into, found)
        except InvalidValue as error:
            raise Fail(str(error)) from None
        ctx.record(sources=[{"source": each.source, "score": each.score} for each in found])
        return {into: value}

    async def keep_later(found: Awaitable[Any], ctx: Context) -> dict[str, Any]:
        return keep(await found, ctx)

    async def retrieve_async(state: Any, ctx: Context) -> dict[str, Any]:
        return await keep_later(ask(state, ctx), ctx)

    def retrieve(state: Any, ctx: Context) -> Any:
        found = ask(state, ctx)
        return keep_later(found, ctx) if inspect.isawaitable(found) else keep(found, ctx)

    return retrieve_async if is_async(retriever.retrieve) else retrieve
