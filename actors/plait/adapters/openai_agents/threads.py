"""What a chat keeps between turns: its items, the agent that has it, and its context's changes."""

from contextlib import suppress
from typing import Any

from agents import Agent, ItemHelpers, RunResult

from plait import Replace
from plait.adapters.drafts import Change, apply
from plait.adapters.values import decode, encode


class ChatThread:
    """It has an entry for each turn, with only what that turn added."""

    def __init__(self, entries: list[Any], speakers: list[Agent[Any]]) -> None:
        self._entries = entries
        self._items = [item for entry in entries for item in decode(entry["items"])]
        self._speakers: dict[str, Agent[Any]] = {}
        for agent in speakers:
            name = agent.name
            while name in self._speakers:  # two agents may have one name
                name += "+"
            self._speakers[name] = agent
        # A deploy may have removed the agent that spoke last.
        self.speaker = self._speakers.get(entries[-1]["agent"] if entries else "", speakers[0])

    def followed_by(self, message: Any) -> Any:
        if not self._items:
            return message
        return self._items + ItemHelpers.input_to_new_input_list(message)

    def restore(self, context: Any) -> None:
        for change in self._changes():
            with suppress(LookupError, AttributeError):  # a deploy has removed that field
                apply([context], change)

    def addition(self, result: RunResult, changes: list[Change]) -> list[Any] | Replace:
        items, known = result.to_input_list(), len(self._items)
        name = next(name for name, each in self._speakers.items() if each is result.last_agent)
        if items[:known] == self._items:
            return [{"items": encode(items[known:]), "agent": name, "changes": changes}]
        # A handoff's filter has rewritten the history.
        changes = self._changes() + changes
        return Replace([{"items": encode(items), "agent": name, "changes": changes}])

    def _changes(self) -> list[Change]:
        return [change for entry in self._entries for change in entry["changes"]]
