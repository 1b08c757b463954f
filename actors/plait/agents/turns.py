"""The model's side of an agent: a turn, and keeping the history short."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final

from plait.agents.base import Model, Reply
from plait.agents.messages import INTERRUPTED, Message, open_calls, result, user, with_results
from plait.agents.providers.failures import is_overflow, is_refusal
from plait.agents.state import Conversation
from plait.agents.tools import Tool
from plait.agents.trimming import halved, withheld, without_thinking
from plait.graph.context import Context
from plait.graph.outcomes import Fail
from plait.graph.reducers import Replace

_SUMMARISE: Final = (
    "Summarise this conversation for the assistant who carries it on. Keep what the user wants, "
    "names, figures, and every action that was taken or refused."
)
_REFUSED: Final = "I cannot answer that: it was refused by the model or its provider."


@dataclass(frozen=True)
class Turns:
    model: Model
    tools: list[Tool]
    system: str | Callable[[Any], str | Awaitable[str]] | None
    output: type[Any] | None
    budget: float | None
    max_turns: int
    max_mistakes: int
    max_messages: int | None
    summarizer: Model | None
    chat: bool

    async def think(self, state: Conversation, ctx: Context) -> dict[str, Any]:
        said = [*filter(None, [state.prompt]), *state.inbox]
        closing = [result(call, INTERRUPTED, is_error=True) for call in open_calls(state.messages)]
        new = [*closing, *map(user, said)]
        if not new and not state.messages:
            raise Fail("the agent has nothing to answer: give it a prompt, or messages")
        turns, bad_turns = _counts(state)

        patch: dict[str, Any] = {"prompt": None, "inbox": Replace([]), "mistakes": Replace(0)}
        patch |= {"messages": new, "calls": [], "turns": turns, "bad_turns": bad_turns}
        spent = ctx.usage.get("cost", 0.0)
        if self.budget is not None and spent >= self.budget + state.budget:
            return _changed(state, patch | {"spent": spent})

        system = self.system(state) if callable(self.system) else self.system
        system = await system if inspect.isawaitable(system) else system
        messages = with_results([*state.messages, *new])
        try:
            reply, sent = await self._ask(
                self.model, ctx, messages, system=system, tools=self.tools, output=self.output
            )
        except Fail as error:
            if not (self.chat and is_refusal(error)):
                raise
            # Left in the history, the same words would be refused in every later turn.
            history = [*withheld(messages), {"role": "assistant", "content": _REFUSED}]
            patch |= {"messages": Replace(history), "spent": None}
            return _changed(state, patch | {"answer": _REFUSED, "output": None})
        patch |= {
            "messages": [*new, reply.message]
            if sent is messages
            else Replace([*sent, reply.message]),
            "calls": reply.tool_calls,
            "turns": turns + 1,
            "spent": None,
            "setup": {"system": system, "tools": [tool.spec for tool in self.tools]},
        }
        if not reply.tool_calls:
            patch |= {"answer": reply.text, "output": reply.output}
        return _changed(state, patch)

    async def _ask(
        self, model: Model, ctx: Context, messages: list[Message], **options: Any
    ) -> tuple[Reply[Any], list[Message]]:
        """Also gives what was sent: with `max_messages`, long texts are cut until they fit."""
        while True:
            try:
                return await model(ctx, messages, **options), messages
            except Fail as error:
                if not (self.max_messages and is_overflow(error) and (less := halved(messages))):
                    raise
                messages = less

    async def shorten(self, state: Conversation, ctx: Context) -> dict[str, Any]:
        """Keep the later half. Cutting seldom, and by much, keeps providers' caches of use."""
        messages = state.messages
        cut = _cut(messages, keep=(self.max_messages or 0) // 2)
        if cut < 2:
            return {}
        if summary := await self._summary(messages[:cut], ctx):
            opening = [user(f"A summary of the conversation so far:\n{summary}")]
        else:  # a history must begin with the user, whose last request is what matters most
            asked = [message for message in messages[:cut] if message["role"] == "user"]
            opening = [] if messages[cut]["role"] == "user" else asked[-1:]
        return {"messages": Replace([*opening, *map(without_thinking, messages[cut:])])}

    async def _summary(self, messages: list[Message], ctx: Context) -> str | None:
        if self.summarizer is None:
            return None
        transcript = [user("\n".join(map(_transcribe, messages)))]
        try:
            reply, _ = await self._ask(self.summarizer, ctx, transcript, system=_SUMMARISE)
        except Fail as error:
            if self.chat and is_refusal(error):
                return None
            raise
        return reply.text

    def is_crowded(self, state: Conversation) -> bool:
        return self.max_messages is not None and len(state.messages) > self.max_messages

    def why_stuck(self, state: Conversation) -> str | None:
        turns, bad_turns = _counts(state)
        if bad_turns > self.max_mistakes:
            return f"the model made malformed tool calls in {bad_turns} turns in a row"
        return f"the model has not answered in {turns} turns" if turns >= self.max_turns else None

    def stuck(self, state: Conversation, ctx: Context) -> dict[str, Any]:
        """`Fail` is never retried by itself, so a later attempt is someone's leave to go on."""
        if ctx.attempt == 1:
            raise Fail(f"{self.why_stuck(state)}. Retry the run to allow as many again.")
        return {"turns": 0, "bad_turns": 0, "mistakes": Replace(0)}


def _counts(state: Conversation) -> tuple[int, int]:
    """The turns since the user spoke, and how many of the last ones had a malformed call."""
    if state.prompt or state.inbox:
        return 0, 0
    return state.turns, state.bad_turns + 1 if state.mistakes else 0


def _changed(state: Conversation, patch: dict[str, Any]) -> dict[str, Any]:
    """Without what stays as it is, which would only crowd the trace."""

    def changes(name: str, value: Any) -> bool:
        if name == "messages":
            return bool(value)
        return bool(getattr(state, name) != (value.value if isinstance(value, Replace) else value))

    return {name: value for name, value in patch.items() if changes(name, value)}


def _cut(messages: list[Message], keep: int) -> int:
    """Never between a call and its result, and before a user's message if there is one."""
    later = range(max(0, len(messages) - keep), len(messages))
    spoken = (index for index in later if messages[index]["role"] == "user")
    turns = (
        i
        for i in range(min(later.start, len(messages) - 1), 0, -1)
        if messages[i]["role"] != "tool"
    )
    return next(spoken, None) or next(turns, 0)


def _transcribe(message: Message) -> str:
    calls = "".join(f" [{c['name']}({c['arguments']})]" for c in message.get("tool_calls", ()))
    return f"{message['role']}: {message['content']}{calls}"
