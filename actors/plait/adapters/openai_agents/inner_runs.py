"""Recording the requests of a `Runner.run` that the user's code makes within a step.

Only the SDK's default runner sees such a run. So that is wrapped, with no effect outside a step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agents import Agent, ModelResponse, RunHooks
from agents.lifecycle import RunHooksBase
from agents.models import get_default_model
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from plait.adapters.model_record import ModelRecord
from plait.adapters.openai_agents import records

_MODELS = ContextVar[ModelRecord | None]("plait_openai_agents_models", default=None)


@contextmanager
def recorded_in(models: ModelRecord) -> Iterator[None]:
    if not isinstance(runner := get_default_agent_runner(), _Recording):
        set_default_agent_runner(_Recording(runner))
    token = _MODELS.set(models)
    try:
        yield
    finally:
        _MODELS.reset(token)


class _Recording(AgentRunner):
    def __init__(self, wrapped: AgentRunner) -> None:
        self._wrapped = wrapped

    async def run(self, *given: Any, **options: Any) -> Any:
        return await self._wrapped.run(*given, **_with_hooks(options))

    def run_sync(self, *given: Any, **options: Any) -> Any:
        return self._wrapped.run_sync(*given, **_with_hooks(options))

    def run_streamed(self, *given: Any, **options: Any) -> Any:
        return self._wrapped.run_streamed(*given, **_with_hooks(options))


def _with_hooks(options: dict[str, Any]) -> dict[str, Any]:
    models, theirs = _MODELS.get(), options.get("hooks") or RunHooks()
    if models is None or not isinstance(theirs, RunHooksBase):  # the SDK refuses other hooks
        return options
    override, request = getattr(options.get("run_config"), "model", None), dict[str, Any]()

    async def on_llm_start(context: Any, agent: Agent[Any], system: Any, items: Any) -> None:
        request.update(system_instructions=system, input=items, tools=agent.tools, handoffs=[])
        request.update(model_settings=agent.model_settings, output_schema=None)
        await theirs.on_llm_start(context, agent, system, items)

    async def on_llm_end(context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        chosen = override or agent.model or get_default_model()
        records.record(models, records.name_of(chosen, chosen), request, response.usage)
        await theirs.on_llm_end(context, agent, response)

    hooks = RunHooks[Any]()
    vars(hooks).update({name: getattr(theirs, name) for name in dir(hooks) if name[:3] == "on_"})
    vars(hooks).update(on_llm_start=on_llm_start, on_llm_end=on_llm_end)
    return options | {"hooks": hooks}
