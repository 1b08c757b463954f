"""Trying a real model on what an agent needs of it. No tool is run, and nothing is logged."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Final, Literal, NamedTuple

from pydantic import BaseModel

from plait.agents.base import Model, Reply
from plait.agents.messages import Message, result, user
from plait.agents.tools import tool
from plait.graph.context import Context
from plait.graph.outcomes import Fail, Retry
from plait.protocol.errors import InvalidValue

_TOOL_REMEDY: Final = (
    "Use a model that is trained for tools. Start vLLM with --enable-auto-tool-choice and "
    "--tool-call-parser, and llama.cpp with --jinja."
)
_LONGEST_PAUSE: Final = 10  # seconds


class Check(NamedTuple):
    name: str
    status: Literal["passed", "failed", "skipped"]
    problem: str | None = None
    remedy: str | None = None


class _Unmet(Exception):
    """Its arguments are the problem and the remedy."""


class _Stock(BaseModel):
    item: str
    count: int


@tool
def count_stock(item: str) -> None:
    """Count how many of one item are in stock."""


async def check_up(model: Model, patience: float) -> AsyncIterator[Check]:
    trial = _Trial(model, patience)
    passed: set[str | None] = {None}
    for name, attempt, needs in (
        ("reply", trial.reply, None),
        ("streaming", trial.streaming, "reply"),
        ("usage", trial.usage, "reply"),
        ("tool call", trial.tool_call, "reply"),
        ("second turn", trial.second_turn, "tool call"),
        ("parallel calls", trial.parallel_calls, "tool call"),
        ("typed output", trial.typed_output, "reply"),
        ("typed output with tools", trial.typed_with_tools, "second turn"),
    ):
        if needs not in passed:
            yield Check(name, "skipped", f'It needs "{needs}" to pass.')
            continue
        try:
            await attempt()
        except _Unmet as unmet:
            yield Check(name, "failed", *unmet.args)
        else:
            passed.add(name)
            yield Check(name, "passed")


class _Trial:
    def __init__(self, model: Model, patience: float) -> None:
        self._model, self._patience = model, patience
        self._chunks: list[Any] = []
        self._history: list[Message] = []
        self._first: Reply[Any]

    async def reply(self) -> None:
        remedy = "Check the model's name, its key, and that the server is up at that address."
        self._first = await self._ask([user("Count from one to twenty, in words.")], remedy)

    async def streaming(self) -> None:
        if len(self._chunks) < 2:
            raise _Unmet(
                "The reply came in one piece.",
                "Turn off buffering in the server or its proxy. Agents work without streaming.",
            )

    async def usage(self) -> None:
        used = self._first.usage
        read = used.input_tokens + used.cache_read_tokens + used.cache_write_tokens
        if not (read and used.output_tokens):
            raise _Unmet(
                f"The server counted {read} tokens in and {used.output_tokens} out.",
                "Use a server that honours stream_options.include_usage, or budgets will not hold.",
            )

    async def tool_call(self) -> None:
        asked = user("How much tea is in stock? Use the tool, then tell me the number.")
        reply = await self._call([asked])
        self._history = [asked, reply.message, *(result(c, "731") for c in reply.tool_calls)]

    async def second_turn(self) -> None:
        remedy = "Check that the server's chat template shows tool results to the model."
        reply = await self._ask(self._history, remedy, tools=[count_stock])
        if "731" not in reply.text:
            raise _Unmet(f"The tool gave 731, and the model said {reply.text[:200]!r}.", remedy)

    async def parallel_calls(self) -> None:
        asked = "Count the stock of tea and of rice. Make both tool calls now, in this one turn."
        if len((await self._call([user(asked)])).tool_calls) < 2:
            raise _Unmet(
                "Asked for two calls in one turn, it made one.",
                "Turn on parallel_tool_calls if the server has it. Agents work, in more turns.",
            )

    async def typed_output(self) -> None:
        await self._typed([user("There are 731 of the item tea in stock. Report that.")])

    async def typed_with_tools(self) -> None:
        await self._call(self._history[:1], output=_Stock)
        await self._typed(self._history, tools=[count_stock])

    async def _typed(self, messages: list[Message], **options: Any) -> None:
        remedy = "Use a larger model, or a server that supports JSON schemas; or leave out output=."
        reply = await self._ask(messages, remedy, output=_Stock, **options)
        if reply.output is None or reply.output.count != 731:
            raise _Unmet(f"It should report 731, and said {reply.text[:200]!r}.", remedy)

    async def _call(self, messages: list[Message], **options: Any) -> Reply[Any]:
        reply = await self._ask(messages, _TOOL_REMEDY, tools=[count_stock], **options)
        if not reply.tool_calls:
            raise _Unmet(f"It called no tool, and said {reply.text[:200]!r}.", _TOOL_REMEDY)
        for call in reply.tool_calls:
            if call["name"] != count_stock.name:
                raise _Unmet(f"It called {call['name']!r}, which was not offered.", _TOOL_REMEDY)
            try:
                count_stock.parse(call["arguments"])
            except InvalidValue as error:
                raise _Unmet(f"Its call was malformed: {error}.", _TOOL_REMEDY) from None
        return reply

    async def _ask(self, messages: list[Message], remedy: str, **options: Any) -> Reply[Any]:
        """What may pass gets one more try, as it would in a step."""
        try:
            try:
                return await self._once(messages, options)
            except Retry as error:
                if (error.after or 0) > _LONGEST_PAUSE:
                    raise _Unmet(str(error), f"Try again in {error.after:.0f} s.") from None
                await asyncio.sleep(error.after or 0)
                return await self._once(messages, options)
        except (Retry, Fail) as error:
            raise _Unmet(str(error), remedy) from None
        except TimeoutError:
            raise _Unmet(f"No reply came in {self._patience:g} s.", "Raise --timeout.") from None

    async def _once(self, messages: list[Message], options: dict[str, Any]) -> Reply[Any]:
        self._chunks.clear()
        async with asyncio.timeout(self._patience):
            ctx = Context(_emit=self._chunks.append)
            reply: Reply[Any] = await self._model(ctx, messages, **options)
            return reply
