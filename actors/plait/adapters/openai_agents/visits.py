"""The user's code in a step: what it is handed, and how its changes come back to the flow."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Final

from agents import RunContextWrapper
from agents.tool_context import ToolContext
from agents.usage import deserialize_usage, serialize_usage

from plait import CallFailed, InvalidGraph, InvalidValue
from plait.adapters.drafts import Draft, apply, outline_of
from plait.adapters.openai_agents import private
from plait.adapters.openai_agents.inner_runs import recorded_in
from plait.adapters.openai_agents.scope import current

_LEFT: Final = "left"  # the fact that holds the changes of a step that failed

Left = dict[str, Any]


class Visit:
    """One step's use of the run's context, and of `values` that it may change in place."""

    def __init__(
        self,
        name: str,
        wrapper: RunContextWrapper[Any],
        values: Sequence[Any] = (),
        *,
        sees_context: bool = True,
    ) -> None:
        self._name, self._wrapper, self._values = name, wrapper, values
        self._scope, self._sees_context = current(), sees_context

    @asynccontextmanager
    async def in_turn(self) -> AsyncIterator[None]:
        """Around the step, in the flow. Two drafts side by side would lose each other's changes."""
        async with AsyncExitStack() as stack:
            if self._sees_context and self._scope.data.can_change(self._wrapper.context):
                await stack.enter_async_context(self._scope.lock)
            try:
                yield
            except Exception as error:
                failed = error if isinstance(error, CallFailed) else error.__cause__
                if isinstance(failed, CallFailed):
                    self.apply(failed.facts.get(_LEFT, {}))
                raise

    async def run(self, code: Callable[..., Awaitable[Any]]) -> tuple[Any, Left]:
        """In the step's body. Gives the code's result, and what it has changed."""
        context = self._wrapper.context if self._sees_context else None
        draft = Draft(self._scope.data, [context, *self._values])
        wrapper, fixed = private.detached(self._wrapper), self._outlines(context)
        wrapper.context = draft.value[0]
        if isinstance(wrapper, ToolContext):
            wrapper.agent = self._scope.originals.get(id(wrapper.agent), wrapper.agent)
            wrapper.run_config = self._scope.config
        try:
            with recorded_in(self._scope.turn.models):
                result = await code(wrapper, *draft.value[1:])
        except Exception:
            if left := self._left(draft, wrapper, fixed):
                with suppress(InvalidValue):  # which must not hide the code's own error
                    self._scope.turn.ctx.record(**{_LEFT: left})
            raise
        return result, self._left(draft, wrapper, fixed)

    def apply(self, left: Left) -> None:
        """In the flow. A refusal comes only now, so that a finished tool is not in doubt."""
        if "refused" in left:
            raise InvalidGraph(f"{self._name!r} {left['refused']}")
        root = [self._wrapper.context, *self._values]
        for change in left.get("changes", ()):
            apply(root, change)
            if change[0][0] == 0:
                self._scope.changes.append(change)
        if "usage" in left:
            self._wrapper.usage.add(deserialize_usage(left["usage"]))

    def _left(self, draft: Draft, wrapper: RunContextWrapper[Any], fixed: list[Any]) -> Left:
        shared, agents = self._outlines(self._wrapper.context if self._sees_context else None)
        if shared != fixed[0]:
            return {
                "refused": "changed a context that outlives the run, which other workers would not "
                "see. Have context= make a new one each time, as in lambda ctx: Deps(ctx.deps)."
            }
        if agents != fixed[1]:
            return {
                "refused": "changed an Agent, which other workers would not see. Keep that in the "
                "context, and read it in dynamic instructions or is_enabled."
            }
        if wrapper.context is not draft.value[0] or private.has_decided(wrapper):
            return {
                "refused": "replaced the context or decided an approval, which cannot be logged. "
                "Change the context's fields, and answer the wait 'approval'."
            }
        try:
            changes = draft.changes()
        except InvalidValue as error:
            return {"refused": str(error)}
        left: Left = {"changes": changes} if changes else {}
        if used := private.added_usage(wrapper):
            left["usage"] = serialize_usage(used)
        return left

    def _outlines(self, context: Any) -> list[Any]:
        fields = [
            outline_of(part) for each in self._scope.agents for part in private.fields_of(each)
        ]
        return [self._scope.data.outline(context), fields]
