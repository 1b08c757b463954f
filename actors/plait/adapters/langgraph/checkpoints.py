"""The checkpoints of the graphs and tasks that run inside one step.

They are logged only if the step is interrupted, so that what had finished in it is not done again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from langgraph.checkpoint.memory import InMemorySaver

_TABLES: Final = ("writes", "blobs", "transcripts", "transcript_entries")


@dataclass(frozen=True)
class _Copying:
    """In place of a serialiser, since most are thrown away, and may hold what is no data."""

    copy: Callable[[Any], Any]

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "", self.copy(obj)

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return self.copy(data[1])


def saver_with(saved: dict[str, Any], copy: Callable[[Any], Any]) -> InMemorySaver:
    saver = InMemorySaver(serde=_Copying(copy))
    for name in _TABLES:
        getattr(saver, name).update(saved.get(name, ()))
    for thread, graphs in saved.get("storage", {}).items():
        saver.storage[thread].update(graphs)
    return saver


def contents(saver: InMemorySaver) -> dict[str, Any]:
    tables = {name: dict(getattr(saver, name)) for name in _TABLES}
    tables["storage"] = {thread: dict(graphs) for thread, graphs in saver.storage.items()}
    return {name: table for name, table in tables.items() if table}
