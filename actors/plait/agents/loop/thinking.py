"""The model's step: it takes in what is new, asks the model, and checks the calls of the reply."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final

from plait.agents.base import Model, Reply, Usage, parse_output
from plait.agents.loop.delegates import Handoff
from plait.agents.loop.guardrails import Refuse, admitted, guarded
from plait.agents.loop.options import lacks_price
from plait.agents.loop.plan import why_stuck
from plait.agents.loop.shortening import Shortener, within_size
from plait.agents.loop.team import Member, Team
from plait.agents.loop.toolbox import Listed, on_offer
from plait.agents.loop.vetting import vet
from plait.agents.messages import (
    INTERRUPTED,
    Message,
    as_messages,
    open_calls,
    result,
    said,
    with_results,
)
from plait.agents.providers.failures import is_about_setup, is_refusal
from plait.agents.trimming import withheld
from plait.graph.context import Context, muted, state_of
from plait.graph.outcomes import Fail, WithResult
from plait.graph.reducers import Replace
from plait.protocol.values import clean_text

_REFUSED: Final = "I cannot answer that: it was refused by the model or its provider."
_FAILED: Final = "I could not answer that. Please try again, or put it another way."

State = Mapping[str, Any]


class Thinker:
    """It reads the plain state, so that a turn does not load the whole conversation again."""

    def __init__(self, member: Member, team: Team) -> None:
        self._member, self._agent, self._run = member, member.agent, team.run
        self._team = team
        self._shortener = Shortener(member, team.run.outlives_turns)
        self.shorten = self._shortener.shorten

    async def think(self, ctx: Context) -> WithResult:
        state, run = state_of(ctx), self._run
        ctx = muted(ctx) if state["setup"].get("muted") else ctx
        if not (run.has_input(state) or state["messages"]):
            raise Fail("the agent has nothing to answer: give it a prompt, or messages")
        spent, limit = ctx.usage.get("cost", 0.0), run.limit(state)
        if limit is not None and spent >= limit:
            return WithResult({"spent": spent}, None)
        model = await self._agent.model_now(ctx)
        if limit is not None and lacks_price(model):
            raise Fail(f"a budget needs prices. Give {model.name!r} price=Price(input, output).")
        offered, system = await self._offered(ctx), await self._agent.system_now(ctx)
        messages, reply, error = await self._converse(model, system, offered, ctx)
        calls = reply.tool_calls
        update: dict[str, Any] = {"prompt": None, "spent": None, "error": error}
        update |= {name: Replace([]) for name in ("inbox", "unguarded", "files")}
        update |= (
            {"turns": 1, "bad_turns": 0} if run.has_input(state) else {"turns": state["turns"] + 1}
        )
        if not calls:
            update |= {"answer": reply.text, "output": reply.output}
        update = {
            k: v for k, v in update.items() if k not in run.own_fields and _changes(state[k], v)
        }
        update["messages"] = _leading_to(state["messages"], [*messages, reply.message])
        setup = {"system": system, "tools": [each.tool.spec for each in offered.values()]}
        if changed := {k: v for k, v in setup.items() if state["setup"].get(k, ()) != v}:
            update["setup"] = changed
        prefix = self._member.prefix
        return WithResult(update, [await vet(call, offered, prefix, ctx) for call in calls] or None)

    async def _offered(self, ctx: Context) -> dict[str, Listed]:
        listing = await self._agent.toolbox.listed()
        if self._agent.offer is None:
            return listing
        handoffs = {name: each for name, each in listing.items() if isinstance(each.tool, Handoff)}
        return on_offer(await self._agent.offer(ctx.state, ctx), listing) | handoffs

    async def _converse(
        self, model: Model, system: str | None, offered: dict[str, Listed], ctx: Context
    ) -> tuple[list[Message], Reply[Any], str | None]:
        """The history as it is to be kept, the reply to it, and why the turn failed if it did."""
        messages, refusal = await self._admit(state_of(ctx), ctx)
        if refusal:
            return messages, _in_place_of_reply(refusal, ctx), None
        if self._run.outlives_limits and (why := why_stuck(self._team, self._agent, state_of(ctx))):
            ctx.log.warning("a chat's turn failed", error=why)
            return messages, _in_place_of_reply(_FAILED, ctx), why
        guards, tools = self._member.after_model, [each.tool for each in offered.values()]
        options = {"system": system, "tools": tools, "output": self._run.output}
        try:  # text that a guardrail has yet to see is not streamed
            asker = muted(ctx) if guards else ctx
            reply, messages = await self._shortener.ask(model, asker, messages, **options)
        except Fail as error:
            if not self._run.outlives_turns or is_about_setup(error):
                raise
            ctx.log.warning("a chat's turn failed", error=(why := clean_text(str(error))))
            answer = _REFUSED if is_refusal(error) else _FAILED
            # Left in the history, the same words would fail every later turn.
            return withheld(messages), _in_place_of_reply(answer, ctx), why
        return messages, await self._release(reply, ctx) if guards else reply, None

    async def _admit(self, state: State, ctx: Context) -> tuple[list[Message], str | None]:
        """The history with what is new, as the guardrails leave it; and the answer of a refusal."""
        messages: list[Message] = as_messages(
            [each.copy() for each in (*state["messages"], *state["unguarded"])]
        )
        messages += [result(call, INTERRUPTED, is_error=True) for call in open_calls(messages)]
        messages += said(state["prompt"], self._run.files(state), state["inbox"])
        member, stored = self._member, len(state["messages"])
        old, refusal = await admitted(messages[:stored], member.yet_to_see(state), ctx)
        new, later_refusal = await admitted(messages[stored:], member.before_model, ctx)
        if "tools" not in state["setup"]:  # they are all input
            old, new = [], old + new
        new = [it if it["role"] == "assistant" else within_size(self._agent, it) for it in new]
        return with_results(old + new), refusal or later_refusal

    async def _release(self, reply: Reply[Any], ctx: Context) -> Reply[Any]:
        try:
            message = await guarded(reply.message, self._member.after_model, ctx)
        except Refuse as refusal:
            return _in_place_of_reply(refusal.answer, ctx)
        if message is not reply.message:
            typed = None if message.get("tool_calls") else self._run.output
            output = typed and parse_output(typed, message["content"])
            reply = replace(reply, message=message, output=output)
        if reply.text:
            ctx.emit(reply.text)
        return reply


def _in_place_of_reply(answer: str, ctx: Context) -> Reply[None]:
    ctx.emit(answer)
    return Reply({"role": "assistant", "content": answer}, Usage(), "", None)


def _changes(held: Any, value: Any) -> bool:
    """What stays as it is would only crowd the trace."""
    return bool(held != (value.value if isinstance(value, Replace) else value))


def _leading_to(stored: list[Message], history: list[Message]) -> list[Message] | Replace:
    grown = (kept := history[: len(stored)]) == stored or kept == as_messages(stored)
    return history[len(stored) :] if grown else Replace(history)
