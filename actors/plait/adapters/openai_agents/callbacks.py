"""Guardrails, hooks, dynamic instructions and the like, each call of which is a step."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from agents import (
    AgentHooks,
    GuardrailFunctionOutput,
    RunContextWrapper,
    RunHooks,
    ToolGuardrailFunctionOutput,
)

from plait import InvalidValue
from plait.adapters.openai_agents.results import pack, unpack
from plait.adapters.openai_agents.scope import current
from plait.adapters.openai_agents.visits import Visit

Durable = Callable[..., Awaitable[Any]]


async def resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def step(
    name: str,
    function: Callable[..., Any],
    wrapper: RunContextWrapper[Any],
    *given: Any,
    kind: str = "compute",
    **defaults: Any,
) -> Any:
    """`function(wrapper, *given)`, which gets the user's own agents and tools, and not twins."""
    scope = current()
    originals = {n: scope.originals[id(v)] for n, v in enumerate(given) if id(v) in scope.originals}
    visit = Visit(name, wrapper, [None if n in originals else v for n, v in enumerate(given)])

    async def code(own: RunContextWrapper[Any], *values: Any) -> Any:
        return await resolved(function(own, *(originals.get(*each) for each in enumerate(values))))

    async def body() -> dict[str, Any]:
        result, left = await visit.run(code)
        return {"result": pack(result), **left}

    if scope.turn.steps.options.get(name, {}).get("kind") == "tool":
        defaults.pop("fails_on", None)  # the user has said that it has an effect
    id_ = scope.next_id("callback", name, getattr(wrapper, "tool_call_id", ""))
    async with visit.in_turn():
        logged = await scope.turn.steps.call(name, body, id=id_, kind=kind, **defaults)
        if not (isinstance(logged, dict) and isinstance(logged.get("result"), dict)):
            return logged  # from whoever settled a doubt
        visit.apply(logged)
    return unpack(logged["result"])


class Callbacks:
    """Makes their twins, and keeps their names."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def name(self, function: Any, otherwise: str) -> str:
        own = function if isinstance(function, str) else getattr(function, "__name__", "")
        self.names.add(name := otherwise if not own or own[0] in "<_" else own)
        return name

    def setting(self, value: Any, field: str) -> Any:
        """A value, or a function of the context and one more argument."""
        if not callable(value):
            return value
        name = self.name(value, field)
        return lambda wrapper, other: step(name, value, wrapper, other)

    def prompt(self, prompt: Any) -> Any:
        if not callable(prompt):
            return prompt

        def code(data: Any) -> Any:
            return lambda own, agent: prompt(replace(data, context=own, agent=agent))

        name = self.name(prompt, "prompt")
        return lambda data: step(name, code(data), data.context, data.agent)

    def guardrails(self, guardrails: Sequence[Any] | None) -> list[Any]:
        return [self._guardrail(each) for each in guardrails or ()]

    def tool_guardrails(self, guardrails: Sequence[Any] | None) -> list[Any]:
        return [self._tool_guardrail(each) for each in guardrails or ()]

    def hooks(self, hooks: Any, base: Any) -> Any:
        """Only the methods that the user has written become steps."""
        if hooks is None:
            return None
        twin = AgentHooks[Any]() if base is AgentHooks else RunHooks[Any]()
        for name, default in vars(type(twin)).items():
            method = getattr(hooks, name) if name.startswith("on_") else default
            if getattr(method, "__func__", method) is not default:
                setattr(twin, name, self._hook(self.name(name, name), method))
        return twin

    def _hook(self, name: str, method: Durable) -> Durable:
        async def code(*given: Any, **named: Any) -> None:
            await method(*given, **named)

        async def hook(*given: Any, **named: Any) -> None:
            # One that raises is not tried again, since it may have acted by then.
            await step(name, code, *given, *named.values(), fails_on=(Exception,))

        return hook

    def _guardrail(self, guardrail: Any) -> Any:
        name, twin = self.name(guardrail.get_name(), "guardrail"), copy.copy(guardrail)

        async def code(own: Any, agent: Any, value: Any) -> list[Any]:
            given = {"input" if hasattr(twin, "run_in_parallel") else "agent_output": value}
            verdict = (await guardrail.run(context=own, agent=agent, **given)).output
            return [pack(verdict.output_info), bool(verdict.tripwire_triggered)]

        async def check(wrapper: Any, agent: Any, value: Any) -> GuardrailFunctionOutput:
            info, tripped = _pair(name, await step(name, code, wrapper, agent, value, kind="model"))
            return GuardrailFunctionOutput(unpack(info), tripped)

        if hasattr(twin, "run_in_parallel"):
            twin.run_in_parallel = False  # or a tool might act while the guardrail awaits a retry
        return _checking(twin, check, guardrail.get_name())

    def _tool_guardrail(self, guardrail: Any) -> Any:
        name = self.name(guardrail.get_name(), "guardrail")

        async def check(data: Any) -> ToolGuardrailFunctionOutput:
            async def code(own: Any, agent: Any, *output: Any) -> list[Any]:
                rest = {"output": output[0]} if output else {}
                verdict = await guardrail.run(replace(data, context=own, agent=agent, **rest))
                return [pack(verdict.output_info), dict(verdict.behavior)]

            output = [data.output] if hasattr(data, "output") else []
            info, behavior = _pair(name, await step(name, code, data.context, data.agent, *output))
            return ToolGuardrailFunctionOutput(unpack(info), behavior)

        return _checking(copy.copy(guardrail), check, guardrail.get_name())


def _pair(name: str, verdict: Any) -> list[Any]:
    if isinstance(verdict, list) and len(verdict) == 2:
        return verdict
    raise InvalidValue(
        f"The doubt of the guardrail {name!r} was settled without its verdict. Fork the run from "
        "before that, and settle it with happened=False, so that the guardrail runs."
    )


def _checking(twin: Any, check: Durable, name: str) -> Any:
    """A subclass's own `run` belongs in the step, so the twin is of the SDK's class."""
    twin.__class__ = next(k for k in type(twin).__mro__ if k.__module__.startswith("agents."))
    twin.guardrail_function, twin.name = check, name
    return twin
