"""Keeping a history within its limits, and within the model's context window."""

from collections.abc import Sequence
from typing import Any, Final

from plait.agents.base import Model, Reply
from plait.agents.loop.guardrails import admitted
from plait.agents.loop.options import Agent, UserFunction
from plait.agents.loop.team import Member
from plait.agents.messages import Message, user
from plait.agents.providers.failures import is_about_setup, is_overflow
from plait.agents.trimming import clipped, halved, size_of, without_thinking
from plait.graph.context import Context, facts_of, muted, state_of
from plait.graph.outcomes import Fail
from plait.graph.reducers import Replace

_SUMMARISE: Final = (
    "Summarise this conversation for the assistant who carries it on. Keep what the user wants, "
    "names, figures, and every action that was taken or refused."
)


def is_crowded(agent: Agent, messages: Sequence[Message]) -> bool:
    if agent.max_messages is not None and len(messages) > agent.max_messages:
        return True
    return agent.max_characters is not None and sum(map(size_of, messages)) > agent.max_characters


def within_size(agent: Agent, message: Message) -> Message:
    """No one message may take up more than the half that shortening keeps."""
    if agent.max_characters is None or size_of(message) <= agent.max_characters // 2:
        return message
    return clipped(message, agent.max_characters // 2)


class Shortener:
    def __init__(self, member: Member, outlives_turns: bool) -> None:
        self._member, self._agent, self._outlives_turns = member, member.agent, outlives_turns

    async def shorten(self, ctx: Context) -> dict[str, Any]:
        """Keep the later half. Cutting seldom, and by much, keeps providers' caches of use."""
        agent, stored = self._agent, state_of(ctx)["messages"]
        messages = [within_size(agent, each) for each in stored]
        if is_crowded(agent, messages):
            keep = len(messages) if agent.max_messages is None else agent.max_messages // 2
            keep = min(keep, _last_within(messages, (agent.max_characters or 1 << 62) // 2))
            guards = self._member.yet_to_see(state_of(ctx))
            messages = await self._later_part(messages, keep, guards, ctx) or messages
        return (
            {} if messages == stored else {"messages": Replace([*map(without_thinking, messages)])}
        )

    async def ask(
        self, model: Model, ctx: Context, messages: list[Message], **options: Any
    ) -> tuple[Reply[Any], list[Message]]:
        """Ask, with less each time that it does not fit. Also gives what was sent in the end."""
        while True:
            try:
                return await model(ctx, messages, **options), messages
            except Fail as error:
                if not (is_overflow(error) and (less := await self._less(messages, ctx))):
                    raise
                messages = less
                ctx.record(overflows=facts_of(ctx).get("overflows", 0) + 1)

    async def _less(self, messages: list[Message], ctx: Context) -> list[Message] | None:
        """Cut a text that outweighs the others, or else drop the earlier half."""
        # An answer to part of a request would pass for an answer to all of it.
        may_cut = self._agent.max_messages or self._agent.max_characters
        asked = [i for i, each in enumerate(messages) if each["role"] == "user"][-1:]
        spared = [] if may_cut else asked
        sizes = [0 if i in spared else size_of(each) for i, each in enumerate(messages)]
        cut = halved(messages, spared)
        if cut and 4 * max(sizes) >= sum(sizes):
            return cut
        later = await self._later_part(messages, len(messages) // 2, [], ctx)
        return [*map(without_thinking, later)] if later and len(later) < len(messages) else cut

    async def _later_part(
        self, messages: list[Message], keep: int, guards: list[UserFunction], ctx: Context
    ) -> list[Message] | None:
        if (cut := _cut(messages, keep)) < 2:
            return None
        if summary := await self._summary(messages[:cut], guards, ctx):
            opening = [user(f"A summary of the conversation so far:\n{summary}")]
        else:  # a history must begin with the user, whose last request is what matters most
            asked = [message for message in messages[:cut] if message["role"] == "user"]
            opening = [] if messages[cut]["role"] == "user" else asked[-1:]
        return [*opening, *messages[cut:]]

    async def _summary(
        self, messages: list[Message], guards: list[UserFunction], ctx: Context
    ) -> str | None:
        if not (summarize := self._agent.summarize):
            return None
        model = summarize if isinstance(summarize, Model) else await self._agent.model_now(ctx)
        messages, _ = await admitted(messages, guards, ctx)
        transcript = [user("\n".join(map(_transcribe, messages)))]
        try:
            reply, _ = await self.ask(model, muted(ctx), transcript, system=_SUMMARISE)
        except Fail as error:
            if self._outlives_turns and not is_about_setup(error):
                return None
            raise
        return reply.text


def _last_within(messages: list[Message], size: int) -> int:
    """How many of the last messages have no more than this size together."""
    for count, message in enumerate(reversed(messages)):
        if (size := size - size_of(message)) < 0:
            return count
    return len(messages)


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
