"""A `ToolNode` and its middleware run in the flow. Beneath them, each tool call is a step."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import ToolException
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolInvocationError
from langgraph.types import Command

from plait.adapters.langgraph import private
from plait.adapters.langgraph.bodies import Attempt, Declined, Work
from plait.adapters.langgraph.frames import Frame
from plait.adapters.langgraph.plans import schema_of
from plait.adapters.langgraph.session import GraphTurn
from plait.adapters.langgraph.steps import perform
from plait.adapters.langgraph.values import decode, shown
from plait.adapters.signatures import ToolSignature
from plait.adapters.steps import Arguments, Native, Refusal, ToolEnd


class Tools:
    """For one run of the node."""

    def __init__(
        self, session: GraphTurn, node: ToolNode, key: str, callbacks: Sequence[Any], sync: bool
    ) -> None:
        self._session, self._node, self._key = session, node, key
        self._callbacks, self._sync = callbacks, sync

    async def run(self, input: Any, config: RunnableConfig) -> Any:
        places = count()  # a model may repeat an id, or give none

        def around(call: ToolCall, input_type: str, runtime: Any) -> Any:
            key = f"{self._key}/{next(places)}"
            return self._session.once(key, partial(self._one, key, call, input_type, runtime))

        return await private.around_each_call(self._node, around).ainvoke(input, config)

    async def _one(self, key: str, call: ToolCall, input_type: str, runtime: Any) -> Any:
        if any(private.tool_wrappers(self._node)):
            return await self._in_middleware(key, call, input_type, runtime)

        async def step(request: ToolCallRequest) -> Any:
            work = self._work(request, runtime)
            return _response(await perform(self._session, work, f"{key}/tool/0"), call)

        return await private.beneath_handlers(self._node, step, sync=False)(
            call, input_type, runtime
        )

    async def _in_middleware(self, key: str, call: ToolCall, input_type: str, runtime: Any) -> Any:
        frame = Frame(self._session, key, runtime.config)

        async def step(request: ToolCallRequest) -> Any:
            work = self._work(request, runtime)
            end = await frame.call("tool", work.arguments, partial(perform, self._session, work))
            return _response(end, request.tool_call)

        async def code(config: RunnableConfig) -> Any:
            store = config["configurable"][private.RUNTIME].store
            own = replace(runtime, config=config, store=store)
            given = self._session.copies.of(call), input_type, own
            if not self._sync:
                return await private.beneath_handlers(self._node, step, sync=False)(*given)
            one = private.beneath_handlers(
                self._node, lambda request: frame.thread.wait_for(partial(step, request)), sync=True
            )
            return await frame.thread.run(partial(one, *given))

        return await frame.run(code)

    def _work(self, request: ToolCallRequest, outer: Any) -> Work:
        node, call, tool = self._node, self._session.copies.of(request.tool_call), request.tool
        assert tool

        async def run(body: Attempt, config: RunnableConfig) -> Any:
            runtime = replace(request.runtime, config=config, store=outer.store)
            if private.sees_state(node, tool):
                state = runtime.state
                lent = body.lend(state) if type(state) is dict else body.copy(state)
                runtime = replace(runtime, state=lent)
            asked = body.copy(call if body.edited is None else call | {"args": body.edited})
            response = await _execute(node, ToolCallRequest(asked, tool, runtime.state, runtime))
            return _simplest(response, asked)

        arguments = shown(call["args"])
        work = Work(tool.name, run, outer.config, self._callbacks, "tool", arguments, or_repr=True)
        has_options = tool.name in self._session.turn.steps.options
        return replace(work, signature=_signature(node, request)) if has_options else work


def _signature(node: ToolNode, request: ToolCallRequest) -> ToolSignature:
    tool, call = request.tool, request.tool_call
    assert tool

    def validate(given: Arguments) -> Arguments:
        asked = request.override(tool_call=call | {"args": given})
        return private.parse_arguments(tool, private.injected(node, asked), call["id"])

    # LangChain checks nothing against a schema that is given as JSON.
    return ToolSignature(schema_of(tool), validate if isinstance(tool.args_schema, type) else None)


async def _execute(node: ToolNode, request: ToolCallRequest) -> Any:
    """LangGraph takes any `ValidationError` for bad arguments, even one from after an effect."""
    tool, is_valid = request.tool, False
    assert tool
    with suppress(Exception):  # which the tool is about to raise again
        private.parse_arguments(tool, private.injected(node, request), request.tool_call["id"])
        is_valid = True
    if is_valid and tool.handle_validation_error:
        request = request.override(tool=tool.model_copy(update={"handle_validation_error": False}))
    try:
        return await private.execute_unhandled(node, request)
    except ToolException as error:
        if is_valid and isinstance(error, ToolInvocationError):
            raise error.source from None
        raise Declined from error
    except Exception as error:
        if is_valid:
            raise
        raise Declined from error


def _simplest(response: Any, call: ToolCall) -> Any:
    """Most tool messages hold only what the tool returned, which is then the step's result."""
    if type(response) is not ToolMessage or not isinstance(content := response.content, str):
        return response
    if content.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            if _message(value := json.loads(content), call) == response:
                return value
    return content if _message(content, call) == response else response


def _message(value: Any, call: ToolCall, status: str = "success") -> ToolMessage:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"] or "", status=status)


def _response(end: ToolEnd, call: ToolCall) -> Any:
    if isinstance(end.result, Refusal):
        return _message(end.result.text, call, "error")
    value = decode(end.result.data["value"]) if isinstance(end.result, Native) else end.result
    parts = value if isinstance(value, list) and value else [value]
    if not all(isinstance(each, ToolMessage | Command) for each in parts):
        parts = [value := _message(value, call)]
    for message in _messages_in(parts) if end.remark else ():
        said = message.content
        remark: Any = {"type": "text", "text": end.remark}
        message.content = f"{end.remark}\n{said}" if isinstance(said, str) else [remark, *said]
    return value


def _messages_in(parts: list[Any]) -> list[ToolMessage]:
    updates = [each.update for each in parts if isinstance(each, Command)]
    lists = [each for update in updates if isinstance(update, dict) for each in update.values()]
    found = [*parts, *(each for items in lists if isinstance(items, list) for each in items)]
    return [each for each in found if isinstance(each, ToolMessage)]
