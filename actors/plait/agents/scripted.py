"""A fake model for tests."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from pydantic_core import to_json

from plait.agents.base import Model, Price, Progress, Request
from plait.agents.messages import Message, ToolCall
from plait.graph.outcomes import Fail
from plait.protocol.files import File
from plait.protocol.names import short_digest


class ScriptedModel(Model):
    """A stand-in for a model in tests, which gives the replies in its script in order.

    A reply is text, a `(tool, arguments)` pair or a list of pairs, other data as structured output,
    an exception to raise, or a function of the `Request` that returns any of these. A script that
    is one function gives every reply.

    It finds its place by counting the replies in the conversation, so it works across crashes and
    retries. Each word counts as a token. Like a real provider, it refuses a history in which tool
    calls and results do not pair up.
    """

    def __init__(
        self,
        script: Sequence[Any] | Callable[[Request], Any],
        *,
        name: str = "scripted",
        price: Price | None = None,
        fallbacks: Sequence[Model] = (),
    ) -> None:
        super().__init__(name, price=price, fallbacks=fallbacks)
        self._script = [script] if isinstance(script, str) else script
        self.requests: list[Request] = []  # those that this process has seen

    def takes_file(self, file: File) -> bool:
        return True

    async def complete(self, request: Request, progress: Progress) -> Message:
        self.requests.append(request)
        _check_pairs(request.messages)
        progress.usage.input_tokens = sum(len(each["content"].split()) for each in request.messages)
        turn = sum(message["role"] == "assistant" for message in request.messages)
        if not callable(self._script) and turn >= len(self._script):
            raise Fail(
                f"the script has {len(self._script)} replies, and another was asked for; add it"
            )
        reply = self._script if callable(self._script) else self._script[turn]
        reply = reply(request) if callable(reply) else reply
        reply = await reply if asyncio.iscoroutine(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        pairs = [reply] if isinstance(reply, tuple) else reply
        if isinstance(pairs, list) and pairs and all(isinstance(each, tuple) for each in pairs):
            progress.usage.output_tokens = len(pairs)
            seed = short_digest(str(turn), repr(request.messages[-1]))[:8]
            calls = [
                ToolCall(id=f"call_{seed}_{number}", name=name, arguments=arguments)
                for number, (name, arguments) in enumerate(pairs)
            ]
            return {"role": "assistant", "content": "", "tool_calls": calls}
        text = reply if isinstance(reply, str) else to_json(reply).decode()
        for number, word in enumerate(text.split(" ")):
            progress.text(" " * bool(number) + word)
            progress.usage.output_tokens += 1
        return {"role": "assistant", "content": text}


def _check_pairs(messages: Sequence[Message]) -> None:
    waiting: list[str] = []
    for message in messages:
        if message["role"] == "assistant":
            if waiting:
                break
            waiting = [call["id"] for call in message.get("tool_calls", ())]
        elif message["role"] == "tool":
            if (answered := message.get("tool_call_id")) not in waiting:
                raise Fail(
                    f"no provider accepts this history: the result for {answered!r} answers no "
                    "open call. Put it after the message that has the call, once."
                )
            waiting.remove(answered)
    if waiting:
        raise Fail(
            f"no provider accepts this history: the call {waiting[0]!r} has no result. "
            'Add a message with the role "tool" and that tool_call_id.'
        )
