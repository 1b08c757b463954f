"""The functional API: an `@entrypoint` is flow code, and each `@task` that it calls is a step."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp
from langgraph.types import RetryPolicy

from plait.adapters.langgraph import private
from plait.adapters.langgraph.bodies import Attempt, Work
from plait.adapters.langgraph.frames import Frame
from plait.adapters.langgraph.session import Unsupported, start
from plait.adapters.langgraph.steps import arguments_among, perform, unless_refused
from plait.adapters.langgraph.values import decode
from plait.adapters.steps import Native
from plait.agents.messages import CONFIRMED
from plait.protocol.values import clone


class Entrypoint:
    def __init__(self, frame: Frame, bound: Any, callbacks: Sequence[Any], policies: Any) -> None:
        self._frame, self._bound, self._callbacks = frame, bound, callbacks
        self._policies = policies  # a task without a retry policy has its entrypoint's

    async def run(self, input: Any) -> Any:
        frame, bound = self._frame, self._bound

        async def code(config: RunnableConfig) -> Any:
            runtime = config["configurable"][private.RUNTIME]
            given, previous = frame.session.copies.of((input, runtime.previous))
            config["configurable"][private.RUNTIME] = runtime.override(previous=previous)
            if bound.func is None:
                return await bound.ainvoke(given, config)
            return await frame.thread.run(partial(bound.invoke, given, config))

        return await frame.run(code, **{private.CALL: self._call})

    def _call(self, function: Any, input: Any, **options: Any) -> Any:
        if self._bound.func is None:
            return self._start(function, input, **options)

        async def begin() -> Any:
            return self._start(function, input, **options)

        return _Pending(self._frame, self._frame.thread.wait_for(begin))

    def _start(self, function: Any, input: Any, **options: Any) -> asyncio.Future[Any]:
        session, runnable = self._frame.session, private.get_runnable_for_task(function)
        name = str(runnable.name)
        given = inspect.signature(function).bind(*input[0], **input[1])
        given.apply_defaults()
        values = session.copies.of(dict(given.arguments))  # the code may change them meanwhile

        async def run(body: Attempt, config: RunnableConfig) -> Any:
            bound = inspect.BoundArguments(given.signature, body.lend(values) | (body.edited or {}))
            return await runnable.ainvoke((bound.args, bound.kwargs), config)

        arguments = arguments_among(session, name, "tool", values)
        work = Work(
            name,
            run,
            self._frame.config,
            self._callbacks,
            arguments=arguments,
            timeout=options["timeout"],
        )
        retried = partial(self._retried, work, options["retry_policy"] or self._policies)
        made = self._frame.call(name, values, lambda key: session.once(key, partial(retried, key)))
        return start(_value_of(made))

    async def _retried(self, work: Work, policies: Sequence[RetryPolicy], key: str) -> Any:
        failures = 0
        while True:
            try:
                return unless_refused(work, await perform(self._frame.session, work, key))
            except GraphBubbleUp:
                raise
            except Exception as error:
                failures += 1
                policy = next((p for p in policies if private.should_retry(p, error)), None)
                if policy is None or failures >= policy.max_attempts:
                    raise
            pause = policy.initial_interval * policy.backoff_factor ** (failures - 1)
            await asyncio.sleep(min(pause, policy.max_interval))


async def _value_of(made: asyncio.Future[Any]) -> Any:
    """Made anew for each run of the code, which may change it."""
    result = await made
    if isinstance(result, Native):
        return decode(result.data["value"])
    return None if result == CONFIRMED else clone(result)


class _Pending:
    """A task's future, in an entrypoint that is not async."""

    def __init__(self, frame: Frame, future: asyncio.Future[Any]) -> None:
        self._thread, self._future = frame.thread, future

    def result(self, timeout: float | None = None) -> Any:
        return self._thread.wait_for(
            lambda: asyncio.wait_for(asyncio.shield(self._future), timeout)
        )

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._thread.wait_for(lambda: asyncio.wait([self._future], timeout=timeout))
        if not self._future.done():
            raise TimeoutError
        return self._future.exception()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise Unsupported(
            "In an adopted @entrypoint that is not async, a task's future has only result() and "
            "exception(). Make the entrypoint async, and use asyncio to wait for several."
        )
