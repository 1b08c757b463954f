"""Every use of Pydantic AI's private names."""

# ruff: noqa: SLF001

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai import Agent, RunContext, _agent_graph, _enqueue, _utils
from pydantic_ai._enqueue import UnitSideEffects, recording_unit_side_effects
from pydantic_ai._genai_prices import fill_response_cost
from pydantic_ai._output import _flatten_output_spec, types_from_output_spec
from pydantic_ai._run_context import set_current_run_context
from pydantic_ai._system_prompt import SystemPromptRunner
from pydantic_ai._utils import is_async_callable
from pydantic_ai.agent import _AUTO_INJECT_CAPABILITY_TYPES
from pydantic_ai.capabilities import CombinedCapability
from pydantic_ai.capabilities.abstract import reject_durable_unsupported
from pydantic_ai.durable_exec import BaseDurabilityCapability, DurabilityEngineSpec
from pydantic_ai.durable_exec._model_error_codec import decode_model_error, encode_model_error
from pydantic_ai.durable_exec._toolset import (
    apply_unit_side_effects,
    get_dynamic_tools,
    guard_run_context,
    stepped_toolset_for_unit,
    unwrap_tool_call_result,
    wrap_tool_call_result,
)
from pydantic_ai.messages import ModelMessage, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.output import _ChoicesActions

__all__ = [
    "UnitSideEffects",
    "apply_unit_side_effects",
    "decode_model_error",
    "encode_model_error",
    "fill_response_cost",
    "get_dynamic_tools",
    "guard_run_context",
    "is_async_callable",
    "recording_unit_side_effects",
    "set_current_run_context",
    "stepped_toolset_for_unit",
    "types_from_output_spec",
    "unwrap_tool_call_result",
]

AnyAgent = Agent[Any, Any]
Wrap = Callable[[Any], Any]


class Unregistered(BaseDurabilityCapability[Any]):
    """A step is a closure, so toolsets need no ids, and models need not be known beforehand."""

    def _bind_to_agent(self, agent: Any) -> None:
        pass

    def _find_model_id(self, model: Model) -> str | None:
        known, name = self._registered_model_id(model)
        if not known:
            name = f"model {len(self._models_by_id)}"
            self._models_by_id[name] = model
        return name

    @property
    def operation_names(self) -> list[str]:
        return [f"{owner}.{name}" for owner, name in self._capability_declarations]


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def as_flow() -> Iterator[None]:
    """A flow cannot see anyio's threads, so its plain functions are called directly."""
    with setting(_utils._disable_threads, True):
        yield


class _Runs:
    """What `capture_run_messages` sets up for one run, but for every run."""

    def __init__(self) -> None:
        self.each: list[list[ModelMessage]] = []

    used = property(lambda _: False, lambda _, __: None)

    @property
    def messages(self) -> list[ModelMessage]:
        self.each.append([])
        return self.each[-1]


@contextmanager
def as_step() -> Iterator[list[list[ModelMessage]]]:
    """Events reach the flow only by the log. Gives the messages of each agent that is run here."""
    with (
        setting(_utils._disable_threads, False),
        setting(_enqueue._UNIT_BODIES_RUN_HERE, None),
        setting(_agent_graph._messages_ctx_var, runs := _Runs()),
    ):
        yield runs.each


async def as_result(value: Any, error: BaseException | None = None) -> Any:
    """What a tool gave or raised, as a `CallToolResult`."""

    async def call() -> Any:
        if error is not None:
            raise error
        return value

    return await wrap_tool_call_result(call())


def tool_call(ctx: RunContext[Any]) -> ToolCallPart | None:
    """As the model made it, whatever prefixes have been taken off since."""
    return ctx._tool_call


def is_overridden(agent: AnyAgent) -> bool:
    return agent._override_active.get()


def shared_limits(agent: AnyAgent) -> list[str]:
    limits = {
        "max_concurrency": agent._concurrency_limiter,
        "max_tool_concurrency": hasattr(agent._max_tool_concurrency, "acquire"),
    }
    return [name for name, is_set in limits.items() if is_set]


def may_add_toolsets(agent: AnyAgent) -> bool:
    """The capabilities that every agent has add none, and one more would slow each request."""
    kinds = {type(each) for each in agent.root_capability.capabilities}
    return not kinds.issubset(_AUTO_INJECT_CAPABILITY_TYPES)


def with_capabilities(agent: AnyAgent, wrap: Wrap, *, first: list[Any], last: list[Any]) -> None:
    root = agent._root_capability.visit_and_replace(wrap)
    assert root is not None
    agent._root_capability = CombinedCapability([root])
    bound = [each.for_agent(agent) for each in last]
    agent._root_capability = CombinedCapability([*first, root, *bound])


def with_prompts(agent: AnyAgent, wrap: Wrap) -> None:
    """`wrap` gets each function that gives instructions or a system prompt."""
    given = agent._get_instructions

    def get_instructions(*args: Any, **kwargs: Any) -> list[Any]:
        return _instructions(given(*args, **kwargs), wrap)

    vars(agent)["_get_instructions"] = get_instructions
    runners = {
        id(each): replace(each, function=wrap(each.function))
        for each in agent._system_prompt_functions
    }
    agent._system_prompt_functions = list(runners.values())
    dynamic = agent._system_prompt_dynamic_functions
    agent._system_prompt_dynamic_functions = {ref: runners[id(r)] for ref, r in dynamic.items()}
    get_instructions()  # so that `wrap` has seen them all


def with_toolset_prompts(toolset: Any, wrap: Wrap) -> Any:
    toolset = copy(toolset)
    toolset._instructions = _instructions(toolset._instructions, wrap)
    return toolset


def _instructions(given: list[Any], wrap: Wrap) -> list[Any]:
    return [
        replace(each, instruction=wrap(each.instruction))
        if callable(getattr(each, "instruction", None))
        else each
        for each in given
    ]


def run_prompt(function: Any, ctx: RunContext[Any]) -> Any:
    return SystemPromptRunner[Any, Any](function).run(ctx)


def with_outputs(agent: AnyAgent, wrap_function: Wrap, wrap_validator: Wrap) -> None:
    """These get the schema of each output function, and each validator. Both give functions."""

    def copied(processor: Any) -> Any:
        processor = copy(processor)
        if schema := getattr(processor, "_function_schema", None):
            processor._function_schema = copy(schema)
            processor._function_schema.call = wrap_function(schema)
        if members := getattr(processor, "_processors", None):
            processor._processors = {key: copied(each) for key, each in members.items()}
        return processor

    schema = agent._output_schema = copy(agent._output_schema)
    for name in vars(schema).keys() & {"processor", "text_processor"}:
        setattr(schema, name, copied(getattr(schema, name)))
    if toolset := copy(schema.toolset):
        toolset.processors = {name: copied(each) for name, each in toolset.processors.items()}
        schema.toolset = agent._output_toolset = toolset
    validators = agent._output_validators
    agent._output_validators = [replace(each, function=wrap_validator(each)) for each in validators]


def check_capabilities(agent: AnyAgent, engine: DurabilityEngineSpec) -> None:
    reject_durable_unsupported([agent.root_capability], engine)


def has_choice_actions(agent: AnyAgent) -> bool:
    choices = filter(None, map(_ChoicesActions.of, _unmarked(agent.output_type)))
    return any(callable(value) for each in choices for value in each.values.values())


def _unmarked(outputs: Any) -> Iterator[Any]:
    for each in _flatten_output_spec(outputs):
        inner = getattr(each, "__dict__", {})
        if isinstance(each, type) or not (names := inner.keys() & {"output", "outputs"}):
            yield each
        else:
            yield from _unmarked(inner[names.pop()])
