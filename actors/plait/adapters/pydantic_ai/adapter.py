"""A Pydantic AI agent, as `adopt` needs it."""

import warnings
from collections.abc import Iterator
from copy import copy
from typing import Annotated, Any

from pydantic import AfterValidator
from pydantic_ai import (
    AbstractToolset,
    Agent,
    CombinedToolset,
    FunctionToolset,
    ModelResponse,
    PrefixedToolset,
    RenamedToolset,
    UserError,
    WrapperToolset,
)
from pydantic_ai.durable_exec import BaseDurabilityCapability

from plait import InvalidGraph, InvalidValue
from plait.adapters.adapter import AgentTurn, TurnEnd
from plait.adapters.options import Step, tool_step
from plait.adapters.outputs import one_of
from plait.adapters.pydantic_ai import functions, history, private
from plait.adapters.pydantic_ai.backend import MODEL_STEPS
from plait.adapters.pydantic_ai.durability import AddedToolsets, Durability
from plait.adapters.pydantic_ai.inputs import Input, arguments_of
from plait.adapters.pydantic_ai.toolsets import LIST_TOOLS, is_local, steps_beside_tools
from plait.adapters.pydantic_ai.turns import Flow
from plait.adapters.signatures import Schema, ToolSignature
from plait.agents.replies import valid_text


class PydanticAI:
    def __init__(self, agent: Any) -> None:
        _check(agent)
        self._agent: Agent[Any, Any] = agent
        self.name: str | None = agent.name
        self.input_type: Any = Annotated[Input, AfterValidator(self._unless_overridden)]
        # It takes every durable engine to log a request's headers, which Plait does not.
        warnings.filterwarnings("ignore", "The .* header in `extra_headers` is recorded")
        self._output_types = list(private.types_from_output_spec(agent.output_type))
        steps: list[Any] = []
        try:
            private.check_capabilities(agent, Durability.engine_spec)
            durability = Durability.from_agent(self._durable(steps))
        except UserError as error:
            raise InvalidGraph(str(error)) from None
        assert durability is not None
        # An output function's own annotation counts, also where it has none.
        types = [*self._output_types, *(s.output_type for s in steps if hasattr(s, "output_type"))]
        self.output_type: Any = one_of(types)
        toolset = CombinedToolset(agent.toolsets)
        toolset = agent.root_capability.get_wrapper_toolset(toolset) or toolset
        toolset.apply(lambda leaf: steps.extend(steps_beside_tools(leaf)))
        tools = dict(_tools(toolset))
        self.finds_tools = None in tools
        named = [step for step in steps if hasattr(step, "__name__")]
        self.steps = {
            **dict.fromkeys([LIST_TOOLS, *(step.__name__ for step in named)], Step("retrieve")),
            **dict.fromkeys(durability.operation_names, Step("tool")),
            **dict.fromkeys(MODEL_STEPS.values(), Step("model")),
            **{s.__name__: tool_step(s.signature) for s in named if hasattr(s, "signature")},
            **{name: tool_step(ToolSignature(schema)) for name, schema in tools.items() if name},
        }

    async def run(self, turn: AgentTurn) -> TurnEnd:
        arguments, earlier = arguments_of(turn.input), history.from_thread(turn.thread)
        if earlier and "message_history" in arguments:
            raise InvalidValue("This chat has a history already. Send only the next prompt.")
        if earlier:
            arguments["message_history"] = earlier
        before = history.write(earlier)
        with Flow(turn).entered():
            result = await self._durable([]).run(**arguments, deps=turn.context, infer_name=False)
        said = (m.text for m in reversed(result.new_messages()) if isinstance(m, ModelResponse))
        answer = result.output if isinstance(result.output, str) else next(said, None)
        thread = history.for_thread(before, result.all_messages()) if turn.chat else ()
        return TurnEnd(result.output, answer and valid_text(answer), thread)

    def _unless_overridden(self, input: Any) -> Any:
        """An override holds only in its caller's context, and that is where an input is checked."""
        if private.is_overridden(self._agent):
            raise ValueError(
                "agent.override does not reach a durable run, which would use the real model and "
                "tools. Set agent.model, or adopt an agent that is made for the test"
            )
        return input

    def _durable(self, steps: list[Any]) -> Agent[Any, Any]:
        """A copy of the agent as it is now. `steps` gets what stands in for its functions."""

        def seen(step: Any) -> Any:
            steps.append(step)
            return step

        agent = copy(self._agent)
        private.with_prompts(agent, lambda function: seen(functions.prompt_step(function)))
        private.with_outputs(
            agent,
            lambda schema: seen(functions.output_step(schema)),
            lambda validator: seen(functions.validator_step(validator, self._output_types)),
        )
        private.with_capabilities(
            agent,
            lambda each: functions.history_step(each, seen),
            first=[AddedToolsets()] if private.may_add_toolsets(agent) else [],
            last=[] if Durability.from_agent(agent) else [Durability()],
        )
        return agent


def _check(agent: Any) -> None:
    if not isinstance(agent, Agent):
        raise InvalidGraph(
            f"A {type(agent).__name__} may do more than run an agent, and that would not be "
            "durable. Adopt the Agent that it wraps."
        )
    engine = BaseDurabilityCapability.from_agent(agent)
    if engine is not None and not isinstance(engine, Durability):
        raise InvalidGraph(
            f"The agent has the capability {type(engine).__name__}, and can have only one durable "
            "engine. Leave that out."
        )
    if limits := private.shared_limits(agent):
        raise InvalidGraph(
            f"The agent's {limits[0]} is shared by runs, so a parked run would hold a slot. Leave "
            "it out, and set a limit on the graph that adopt returns."
        )
    if private.has_choice_actions(agent):
        raise InvalidGraph(
            "An action among the agent's choices would run again whenever the run is taken up. "
            "Make it an output function."
        )


def _tools(toolset: AbstractToolset[Any]) -> Iterator[tuple[str | None, Schema]]:
    """As the model sees them. The name None stands for those that are known only in a run."""
    if isinstance(toolset, CombinedToolset):
        for each in toolset.toolsets:
            yield from _tools(each)
    elif isinstance(toolset, PrefixedToolset):
        yield from ((n and f"{toolset.prefix}_{n}", s) for n, s in _tools(toolset.wrapped))
    elif isinstance(toolset, RenamedToolset):
        new: dict[str | None, str] = {old: name for name, old in toolset.name_map.items()}
        yield from ((new.get(name, name), schema) for name, schema in _tools(toolset.wrapped))
    elif isinstance(toolset, WrapperToolset):
        yield from _tools(toolset.wrapped)
    elif isinstance(toolset, FunctionToolset) and is_local(toolset):
        yield from ((n, tool.function_schema.json_schema) for n, tool in toolset.tools.items())
    else:
        yield None, {}
