"""Running an agent of the OpenAI Agents SDK as a flow."""

from typing import Annotated, Any, NotRequired

from agents import (
    Agent,
    AgentOutputSchema,
    AgentOutputSchemaBase,
    ItemHelpers,
    MessageOutputItem,
    RunConfig,
    Runner,
    RunResult,
    trace,
)
from agents.run import DEFAULT_MAX_TURNS
from pydantic import ConfigDict, Field, PositiveInt, with_config
from typing_extensions import TypedDict

from plait import InvalidGraph
from plait.adapters.adapter import AgentTurn, TurnEnd
from plait.adapters.drafts import Data
from plait.adapters.openai_agents.scope import Scope
from plait.adapters.openai_agents.threads import ChatThread
from plait.adapters.openai_agents.twins import Twins
from plait.adapters.outputs import one_of


@with_config(ConfigDict(extra="forbid"))
class RunOptions(TypedDict):
    """An input, with those arguments of `Runner.run` that JSON can hold and a replay allows."""

    input: str | list[dict[str, Any]]
    max_turns: NotRequired[PositiveInt | None]
    stream: NotRequired[bool]


class OpenAIAgents:
    input_type: Any = str | list[dict[str, Any]] | RunOptions

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent, twins = agent, Twins(agent)
        self.name = agent.name
        self.steps, self.finds_tools = twins.steps, twins.has_servers
        self.output_type = _output_type(twins.speakers())

    async def run(self, turn: AgentTurn) -> TurnEnd:
        if turn.input is None:
            raise InvalidGraph('The run has no input. Start it with {"input": "Hello"}.')
        given = turn.input if isinstance(turn.input, dict) else {"input": turn.input}
        twins, data = Twins(self._agent), Data(turn.context, turn.make_context())
        thread = ChatThread(turn.thread, twins.speakers())
        thread.restore(turn.context)
        # A replay would upload its spans again, so there are none, for runs within steps either.
        config = RunConfig(tracing_disabled=True)
        agents = [each for each in twins.originals.values() if isinstance(each, Agent)]
        scope = Scope(turn, data, twins.originals, agents, config, given.get("stream", True))
        with scope.entered(), trace(self.name, disabled=True):
            result = await Runner.run(
                thread.speaker,
                thread.followed_by(given["input"]),
                context=turn.context,
                max_turns=given.get("max_turns", DEFAULT_MAX_TURNS),
                run_config=config,
            )
        if result.interruptions or getattr(result, "checkpoint_reason", None):
            raise InvalidGraph(
                "The SDK paused the run, for a model checkpoint or an approval at the provider. "
                "An adopted agent cannot resume from those, so turn them off."
            )
        added = thread.addition(result, scope.changes) if turn.chat else ()
        return TurnEnd(result.final_output, _answer(result), added)


def _output_type(speakers: list[Agent[Any]]) -> Any:
    """Whichever agent speaks last gives the output."""
    kinds, is_open = [], False
    for agent in speakers:
        kind: Any = agent.output_type or str
        kind = kind.output_type if isinstance(kind, AgentOutputSchema) else kind
        if isinstance(kind, AgentOutputSchemaBase):
            is_open = True
        else:
            kinds.append(kind)
            is_open |= kind is not str and agent.tool_use_behavior != "run_llm_again"
    if not kinds:
        return Any
    known = one_of(kinds)
    if not is_open:
        return known
    return Annotated[Annotated[known, Field()] | Any, Field(union_mode="left_to_right")]


def _answer(result: RunResult) -> str | None:
    if isinstance(result.final_output, str):
        return result.final_output
    said = (item for item in reversed(result.new_items) if isinstance(item, MessageOutputItem))
    return next(map(ItemHelpers.text_message_output, said), None)
