"""The one seam to the data layer: anything that finds passages for a query."""

import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, get_args, get_origin, runtime_checkable

from plait.core.errors import InvalidValue
from plait.core.values import brief
from plait.graph.schema import StateSchema
from plait.graph.state.hints import unwrap


@dataclasses.dataclass(frozen=True)
class Passage:
    """A piece of retrieved text, and where it came from. A higher score is a better match."""

    text: str
    source: str
    score: float | None = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)


@runtime_checkable
class Retriever(Protocol):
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
