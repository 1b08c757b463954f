"""The owner of the connection to one MCP server.

It has a thread and a loop of its own, so that it serves an import, any event loop, and several of
them in turn. The SDK's client must be left by the task that entered it: that task is a `_Link`.
"""

import asyncio
import atexit
import re
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, Final, TypeVar

from plait.agents.mcp_server import THREAD, McpServer
from plait.graph.outcomes import Fail, Retry
from plait.protocol.errors import Unavailable
from plait.protocol.values import clean_text

T = TypeVar("T")
Report = Callable[[Any], None]
_MAX_PAGES: Final = 1000
_MAX_MESSAGE: Final = 1000  # characters, in a report of progress
_METHOD_NOT_FOUND: Final = -32601
_INVALID_PARAMS: Final = -32602


def _was_refused(name: str, error: Exception) -> bool:
    """The code alone proves nothing: SDKs also send it for a result that is invalid, and for an
    error that escapes from the tool. So the words must say that this tool was never started.
    """
    if getattr(error, "code", None) not in (_METHOD_NOT_FOUND, _INVALID_PARAMS):
        return False
    it = rf"""['"`]?{re.escape(name)}['"`]?"""
    unknown = (
        rf"(unknown tool|tool not found)(:? {it})?\.?|tool {it} (not found|disabled)(: .*|\.)?"
    )
    invalid = rf"(input validation error: )?invalid arguments for tool {it}(: .*)?"
    words = rf"(MCP error -\d+: )*({unknown}|{invalid})"
    return re.fullmatch(words, str(error), re.IGNORECASE | re.DOTALL) is not None


class _Link:
    """One life of the connection. Once retired, it lasts until its calls have ended."""

    def __init__(self, server: McpServer, connect_timeout: float) -> None:
        self.clues: deque[str] = deque(maxlen=3)
        self.calls, self.retired = 0, False
        self._client: Any = None
        self._error: BaseException = ConnectionError("the connection is closed")
        self._settled, self._unwanted = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._hold(server, connect_timeout))

    async def _hold(self, server: McpServer, connect_timeout: float) -> None:
        try:
            async with asyncio.timeout(connect_timeout) as limit, server.connect(self.clues) as it:
                limit.reschedule(None)
                self._client = it
                self._settled.set()
                await self._unwanted.wait()
                limit.reschedule(asyncio.get_running_loop().time() + 10)  # to say goodbye
        except Exception as error:
            self._error = error
        finally:
            self._client, self.retired = None, True
            self._settled.set()

    @property
    def is_open(self) -> bool:
        return self._client is not None

    async def client(self) -> Any:
        await self._settled.wait()
        if self._client is None:
            raise self._error
        return self._client

    def release(self, *, retire: bool) -> None:
        self.calls -= 1
        self.retired |= retire
        if self.retired and not self.calls:
            self._unwanted.set()

    def close(self) -> None:
        if self.is_open:
            self._unwanted.set()
        elif not self.task.cancelling():  # a second cancel would cut short the stop of its process
            self.task.cancel()


class McpConnection:
    def __init__(self, server: McpServer, connect_timeout: float) -> None:
        self._server, self._connect_timeout = server, connect_timeout
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._links: list[_Link] = []
        self._work: set[asyncio.Task[Any]] = set()

    def tools(self) -> list[Any]:
        return self._submit(self._list()).result()

    async def call(
        self, name: str, arguments: Any, meta: dict[str, str], timeout: float, report: Report
    ) -> Any:
        """Raises `Retry` if it was not sent, `Fail` if refused, and `Unavailable` if unsure."""
        variables = copy_context()  # a flow's `ctx` finds its step by them

        async def progress(done: float, total: float | None, message: str | None) -> None:
            said = message and clean_text(self._server.redact(message))[:_MAX_MESSAGE]
            variables.run(report, {"progress": done, "total": total, "message": said})

        work = self._call(name, arguments, timeout, meta=meta, progress_callback=progress)
        return await asyncio.wrap_future(self._submit(work))

    def close(self) -> None:
        with self._lock:
            if self._running is None:
                return
            (loop, thread), self._running = self._running, None
            atexit.unregister(self.close)
            asyncio.run_coroutine_threadsafe(self._close(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                thread = threading.Thread(target=loop.run_forever, name=THREAD, daemon=True)
                thread.start()
                self._running = loop, thread
                atexit.register(self.close)
            return asyncio.run_coroutine_threadsafe(work, self._running[0])

    async def _close(self) -> None:
        """Calls under way end with an error."""
        while waiting := {each for each in self._work if not each.done()}:
            for link in self._links:
                link.close()
            await asyncio.wait(waiting, timeout=0.1)
        for link in self._links:
            link.close()
        await asyncio.gather(*(link.task for link in self._links), return_exceptions=True)
        self._links.clear()

    async def _acquire(self, patience: float) -> tuple[_Link, Any]:
        """A link that has just answered: a server that died while idle must cause no doubt."""
        task = asyncio.current_task()
        assert task
        self._work.add(task)
        task.add_done_callback(self._work.discard)
        deadline = asyncio.get_running_loop().time() + patience
        while True:
            self._links = [link for link in self._links if not link.task.done()]
            if not self._links or self._links[-1].retired:
                self._links.append(_Link(self._server, self._connect_timeout))
            link = self._links[-1]
            link.calls += 1
            was_open, limit = link.is_open, asyncio.timeout_at(deadline)
            try:
                async with limit:
                    client = await link.client()
                    await client.list_tools()
                return link, client
            except asyncio.CancelledError:
                link.release(retire=False)
                raise
            except Exception as error:
                link.release(retire=link.is_open)  # one that is still starting may serve a retry
                if not was_open or limit.expired() or self._running is None:
                    why = self._explain(error, link)
                    raise Retry(f"could not connect to {self._server.name}: {why}") from None

    async def _call(self, name: str, arguments: Any, timeout: float, **how: Any) -> Any:
        # Give up connecting before the step times out, which would put an unsent call in doubt.
        link, client = await self._acquire(min(self._connect_timeout, timeout / 2))
        link.clues.clear()
        try:
            return await client.call_tool(name, arguments, read_timeout_seconds=timeout, **how)
        except Exception as error:
            why = self._explain(error, link)
            if _was_refused(name, error):
                raise Fail(f"{self._server.name} did not run {name!r}: {why}") from None
            raise Unavailable(f"{self._server.name} gave no result for {name!r}: {why}") from None
        finally:
            link.release(retire=False)

    async def _list(self) -> list[Any]:
        why, tools, cursor = "its listing has no end", [], None
        try:
            link, client = await self._acquire(self._connect_timeout)
        except Retry as error:
            raise Unavailable(f"Plait {error}. Check its command or URL, and its keys.") from None
        try:
            async with asyncio.timeout(self._connect_timeout):
                for _ in range(_MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        return tools
        except Exception as error:
            why = self._explain(error, link)
        finally:
            link.release(retire=False)
        raise Unavailable(f"Plait could not list the tools of {self._server.name}: {why}.")

    def _explain(self, error: BaseException, link: _Link) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        # The HTTP library quotes what it dislikes, escaped beyond the reach of `redact`.
        quotes = type(error).__module__.startswith(("httpx", "httpcore"))
        said = "" if quotes else clean_text(self._server.redact(str(error)))
        why = f"{type(error).__name__}: {said}" if said else type(error).__name__
        return "; ".join([why, *filter(None, link.clues.copy())])
