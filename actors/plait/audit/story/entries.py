"""What a story is made of."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final, Literal, NamedTuple

from plait.audit.story.clock import WORKING, Span
from plait.audit.wording import money_text, span_text, value_text
from plait.protocol.files import is_file
from plait.protocol.usage import Counts

if TYPE_CHECKING:
    from plait.audit.story.maps import Item, Map

LONGEST: Final = 20_000  # characters of a text that a story keeps; the log has all of it
TROUBLE: Final = ("warn", "bad")

EntryKind = Literal["user", "model", "call", "step", "wait", "map", "run"]
EntryState = Literal["open", "done", "failed", "doubt", "dropped"]


class Line(NamedTuple):
    text: str
    tone: str = "plain"
    kind: Literal["remark", "speech", "result", "change"] = "remark"
    is_last: bool = False  # with it the entry ended, so its time and cost are known


class Attempt(NamedTuple):
    """One that asked a model, by the numbers of its events."""

    claim: int
    outcome: int
    number: int


@dataclass(slots=True, eq=False)
class Entry:
    """A message, a reply, a call with its approval and its attempts, or a step of a graph."""

    kind: EntryKind
    name: str
    step: str | None = None
    arguments: Any = None  # as the call was made, which may be after an edit
    seq: int = 0  # 0 until it has its place in the story
    time: float = 0.0
    state: EntryState = "open"
    lines: list[Line] = field(default_factory=list)
    pending: Line | None = None  # what holds only for now, such as whom it waits for
    spans: list[Span] = field(default_factory=list)
    usage: Counts = field(default_factory=dict)
    model: str | None = None
    requests: tuple[Attempt, ...] = ()
    files: tuple[dict[str, Any], ...] = ()
    child: str | None = None
    is_inner: bool = False  # it is a sub-agent's, whose steps are in this same run
    map: "Map | None" = None
    item: "Item | None" = None  # of the map that it is in

    @property
    def heading(self) -> str:
        return self.name if self.arguments is None else f"{self.name}({listed(self.arguments)})"

    @property
    def has_trouble(self) -> bool:
        return any(line.tone in TROUBLE for line in self.lines)

    @property
    def figures(self) -> list[str]:
        """Its model, how long it worked, and what it used."""
        worked = [each.length for each in self.spans if each.activity in WORKING and each.end]
        tokens = sum(n for name, n in self.usage.items() if name in _TOKENS)
        parts = [
            self.model,
            span_text(sum(worked)) if worked else None,
            f"{tokens:,.0f} tokens" if tokens else None,
            money_text(self.usage["cost"]) if self.usage.get("cost") else None,
        ]
        return [each for each in parts if each]


class News(NamedTuple):
    """An entry has got its place, or another line."""

    entry: Entry
    line: Line | None


_TOKENS: Final = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def listed(arguments: Any) -> str:
    """Whole, since an approval or a doubt may turn on the last of them."""
    if not isinstance(arguments, dict):
        return spelt(arguments, None)
    return ", ".join(f"{named(name)}={spelt(value, None)}" for name, value in arguments.items())


def named(name: object) -> str:
    """A model chooses its arguments' names, so an odd one is quoted."""
    return name if isinstance(name, str) and name.isidentifier() else value_text(name, None)


def spelt(value: Any, width: int | None = LONGEST) -> str:
    """As JSON, in which a file has only its name."""
    return value_text(_with_names(value), width)


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if not isinstance(value, str):
        return spelt(value)
    more = len(value) - LONGEST
    return value if more <= 0 else f"{value[:LONGEST]}… ({more:,} more characters)"


def dicts_in(values: object) -> Iterator[dict[str, Any]]:
    """What a run's own code has written may have any form."""
    return (each for each in (values if isinstance(values, list) else ()) if isinstance(each, dict))


def _with_names(value: Any) -> Any:
    if is_file(value):
        return f"<file {value['name']}>"
    if isinstance(value, dict):
        return {key: _with_names(each) for key, each in value.items()}
    return [*map(_with_names, value)] if isinstance(value, list) else value
