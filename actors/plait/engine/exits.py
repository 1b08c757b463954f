"""asyncio lets `sys.exit()` in any task stop the whole loop. In a body's tasks it is an error."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

IN_A_BODY: ContextVar[bool] = ContextVar("plait_in_a_body", default=False)


@contextmanager
def contained_exits() -> Iterator[None]:
    """Tasks that no body has started are made as before."""
    loop = asyncio.get_running_loop()
    before: Any = loop.get_task_factory()

    def make_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        outer = _contained(work) if IN_A_BODY.get() and asyncio.iscoroutine(work) else work
        task = (
            before(loop, outer, **options) if before else asyncio.Task(outer, loop=loop, **options)
        )
        if outer is not work:  # a task that is cancelled at once never awaits it
            task.add_done_callback(lambda _: work.close())
        return task

    loop.set_task_factory(make_task)
    try:
        yield
    finally:
        if loop.get_task_factory() is make_task:
            loop.set_task_factory(before)


async def _contained(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"a task that it started ended in {error!r}") from error
