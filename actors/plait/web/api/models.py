"""What requests and responses hold."""

from datetime import datetime
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from plait.client import Run
from plait.client.inbox import Item
from plait.machine.rows import Status
from plait.machine.snapshot import RunInfo, moment
from plait.protocol.errors import InvalidValue
from plait.protocol.events import Event, EventType
from plait.protocol.names import MAX_NAME
from plait.protocol.shares import DEFAULT_PRIORITY, PRIORITIES
from plait.web.access import Connected

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Span = Annotated[float | str, Field(description='Seconds, or text such as "90s" or "3d".')]


def decoded(segment: str) -> str:
    try:
        return unquote(segment, errors="strict")
    except UnicodeDecodeError:
        raise InvalidValue("Encode a name in a path as UTF-8, with percent signs.") from None


async def _run(
    client: Connected, run: Annotated[str, Path(description="The id, percent-encoded.")]
) -> Run[Any]:
    return client.run(decoded(run))


TheRun = Annotated[Run[Any], Depends(_run)]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Order(RequestBody):
    reason: str | None = None


class FirstSignal(RequestBody):
    name: Name
    value: Any = None
    id: Name | None = None


class Start(Order):
    graph: Name
    input: dict[str, Any] | None = None
    id: Name | None = None
    tenant: Name | None = None
    priority: Annotated[int, Field(strict=True, ge=PRIORITIES[0], le=PRIORITIES[-1])] = (
        DEFAULT_PRIORITY
    )
    labels: dict[str, Name] | None = None
    version: Name | None = None
    delay: Span | None = None
    start_at: Annotated[AwareDatetime, Field(strict=False)] | None = None
    deadline: Span | None = None
    breakpoints: list[Name] = []
    signal: FirstSignal | None = None


class Signal(Order, FirstSignal):
    step: Name | None = None
    key: Name | int | None = None


class Resolve(Order):
    doubt: str | None = None
    happened: bool
    patch: dict[str, Any] | None = None
    result: Annotated[Any, Field(description="What an agent's tool or a flow's call returned.")] = (
        None
    )


class Cancel(Order):
    undo: bool = False


class Bulk(Cancel):
    status: Status | None = None
    graph: Name | None = None
    tenant: Name | None = None
    labels: dict[str, Name] | None = None
    all: bool = False
    dry_run: bool = False


class Edit(Order):
    patch: dict[str, Any]


class Fork(Order):
    at: Annotated[int, Field(ge=1)]
    patch: dict[str, Any] | None = None
    id: Name | None = None


class NewLink(RequestBody):
    name: Name
    step: Name | None = None
    expires_in: Span = "3d"


class Started(BaseModel):
    id: str


class MadeLink(BaseModel):
    path: str
    expires: datetime


class RunPage(BaseModel):
    runs: list[RunInfo]
    next: str | None


class InboxPage(BaseModel):
    items: list[Item]
    next: str | None


class GraphVersion(BaseModel):
    name: str
    version: str


class Logged(BaseModel):
    """An event."""

    model_config = ConfigDict(ser_json_bytes="hex")

    seq: int
    type: EventType
    time: datetime
    actor: str
    node: str | None
    step: str | None
    attempt: int | None
    data: dict[str, Any]
    payload: dict[str, Any]
    erased: bool
    hash: str

    @classmethod
    def of(cls, event: Event) -> "Logged":
        fields = {name: getattr(event, name) for name in cls.model_fields}
        return cls.model_validate(fields | {"time": moment(event.time), "hash": event.hash.hex()})


class EventPage(BaseModel):
    events: list[Logged]
    next: int | None
