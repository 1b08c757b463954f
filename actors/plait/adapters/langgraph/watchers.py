"""Callback handlers that hear of each model and tool that the user's code invokes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Final

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import ToolException
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp

from plait import Fail, Retry
from plait.adapters.langgraph import private
from plait.adapters.langgraph.session import Unsupported

# Code that passes callbacks of its own would otherwise replace this one.
_WATCHER: Final = ContextVar[BaseCallbackHandler | None]("plait_watcher", default=None)
register_configure_hook(_WATCHER, inheritable=True)


@contextmanager
def watched(config: RunnableConfig | None, watcher: BaseCallbackHandler | None) -> Iterator[None]:
    """Whatever is invoked meanwhile has this config, unless it is given one, and this watcher."""
    tokens = var_child_runnable_config.set(config), _WATCHER.set(watcher)
    try:
        yield
    finally:
        with suppress(ValueError):  # a flow that was thrown away may be closed in another context
            var_child_runnable_config.reset(tokens[0])
            _WATCHER.reset(tokens[1])


class Inline(BaseCallbackHandler):
    run_inline = raise_error = True

    @property
    def ignore_chain(self) -> bool:
        return True


class Guard(Inline):
    """For flow code, which runs again on every replay."""

    def on_llm_start(self, *_: Any, **__: Any) -> None:
        raise Unsupported(
            "A model or a tool was invoked outside any step, where every replay would repeat it. "
            "In an @entrypoint, move the call into a @task. In wrap_tool_call, move it into the "
            "tool, or into an after_model hook."
        )

    on_chat_model_start = on_tool_start = on_llm_start


class _Abandoned(BaseException):
    """It passes the error handling of the graphs inside a step."""


class ToolWatcher(Inline):
    """For a step with an effect. It ends with the error of any tool that may have acted in it.

    An agent inside the step would otherwise tell its model, which might call the tool again.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        may_repeat = options.get("read_only") or options.get("idempotent")
        self._has_effect = options["kind"] == "tool" and not may_repeat
        self._definite = (ToolException, GraphBubbleUp, Fail, Retry, *options.get("fails_on", ()))
        self._lost: Exception | None = None

    def on_tool_start(self, *_: Any, **__: Any) -> None:
        if self._lost:
            raise _Abandoned

    def on_tool_error(self, error: BaseException, **_: Any) -> None:
        if not self._has_effect or isinstance(error, self._definite):
            return
        if isinstance(error, Exception) and not private.is_from_arguments(error):
            self._lost = self._lost or error
            raise _Abandoned

    @contextmanager
    def raising(self) -> Iterator[None]:
        """Whatever the code has made of that error."""
        try:
            yield
        except (Exception, BaseExceptionGroup, _Abandoned):
            if self._lost is None:
                raise
        if self._lost:
            raise self._lost
