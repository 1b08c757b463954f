"""Text that is being streamed, and is not in the log yet."""

from dataclasses import dataclass, field

from ag_ui.core import AssistantMessage

from plait.protocol.names import short_digest
from plait.store.follower import Chunk


@dataclass
class _Draft:
    source: tuple[str, str, int]  # its run, step and attempt
    parts: list[str] = field(default_factory=list)
    index: int = 0  # of the chunk that comes next


class Drafts:
    def __init__(self) -> None:
        self._by_step: dict[str, _Draft] = {}

    @property
    def messages(self) -> list[AssistantMessage]:
        texts = ((each.source, "".join(each.parts)) for each in self._by_step.values())
        return [AssistantMessage(id=message_id(*by), content=text) for by, text in texts if text]

    def add(self, step: str, chunk: Chunk) -> None:
        source = (chunk.run, chunk.step, chunk.attempt)
        draft = self._by_step.get(step)
        if draft is None or (draft.source != source and chunk.index == 0):
            draft = self._by_step[step] = _Draft(source)
        if (draft.source, draft.index) != (source, chunk.index):
            return  # some chunks were dropped, so the rest waits for the log
        draft.index += 1
        match chunk.value:
            case str(text):
                draft.parts.append(text)
            case {"call": int()}:  # another model has taken over
                draft.parts.clear()

    def drop(self, step: str) -> None:
        self._by_step.pop(step, None)


def message_id(*source: object) -> str:
    """A draft has the id that its message will have."""
    return short_digest(*map(str, source))[:16]
