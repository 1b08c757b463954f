"""An event as a post: who declared it, what it says, and what it cost."""

from dataclasses import dataclass
from typing import Final

from plait.audit.narrator import Narrator, Note
from plait.audit.site.family import usage_of
from plait.protocol.events import Data, Event
from plait.protocol.names import step_ref
from plait.protocol.records import Child

_ON_SOMEONES_WORD: Final = frozenset(
    {"answer", "signal", "resolution", "cancel", "pause", "resume", "retry", "edit", "erasure"}
)
_MINOR: Final = frozenset({"decision", "claim", "seal"})


@dataclass(frozen=True, slots=True)
class Identity:
    kind: str  # "model", "worker" or "person"
    name: str | None
    authenticated: bool = False


@dataclass(frozen=True, slots=True)
class Post:
    event: Event
    identity: Identity
    lines: list[Note]
    usage: dict[str, float]
    children: list[str]  # the runs that it would start or report on, if they are children
    minor: bool


def post(event: Event, narrator: Narrator) -> Post:
    payload = event.payload
    who, usage = identity(event, payload), usage_of(payload)
    lines = narrator.tell(event) or [Note(event.type, "quiet")]
    shown_apart = ("model: ",) * (who.kind == "model") + ("usage: ",) * bool(usage)
    for line in lines:
        line.details = [each for each in line.details if not each.startswith(shown_apart)]
    children = [step_ref(event.run, line.step) for line in lines if line.opens and line.step]
    if isinstance(event.record, Child):
        children = [event.record.run]
    return Post(event, who, _unrepeated(lines, event), usage, children, event.type in _MINOR)


def _unrepeated(lines: list[Note], event: Event) -> list[Note]:
    """A post's heading names its worker and node, and an edge's line names the next step."""
    kept: list[Note] = []
    for line in lines:
        if event.erased:  # the page says once why, and that may not be an erasure
            line.text = line.text.removesuffix(" [erased]")
        if event.type == "claim":
            line.text = line.text.removesuffix(f" on {event.actor}")
        if event.type == "calls" and line.opens:
            line.text = f"calls {line.text}"
        elif line.text in (f"{event.node} returned", f"{event.node} raised"):
            line.text = line.text.removeprefix(f"{event.node} ")
        edge_to_it = "→ " + line.text.rpartition(" (")[0]
        if line.opens and kept and kept[-1].text.partition("  (")[0] == edge_to_it:
            kept[-1].step = line.step
        else:
            kept.append(line)
    return kept


def identity(event: Event, payload: Data) -> Identity:
    authenticated = payload.get("authenticated") is True
    if "by" in payload:
        return Identity("person", str(payload["by"]), authenticated)
    if isinstance(model := payload.get("facts", {}).get("model"), str):
        return Identity("model", model, authenticated)
    if event.type in _ON_SOMEONES_WORD:
        return Identity("person", None)
    return Identity("worker", event.actor, authenticated)
