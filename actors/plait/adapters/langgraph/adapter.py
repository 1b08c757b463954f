"""A compiled graph or an entrypoint, as `adopt` sees it."""

from typing import Annotated, Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

from plait import InvalidValue
from plait.adapters.adapter import AgentTurn, TurnEnd
from plait.adapters.langgraph import changes, private
from plait.adapters.langgraph.copies import same
from plait.adapters.langgraph.graphs import Invocation
from plait.adapters.langgraph.plans import AnyGraph, Plan
from plait.adapters.langgraph.session import GraphTurn
from plait.adapters.langgraph.values import decode, encode, shown


class LangGraphAdapter:
    output_type: Any = Annotated[
        Any, BeforeValidator(lambda v: decode(v)), PlainSerializer(lambda v: encode(v))
    ]

    def __init__(self, graph: AnyGraph) -> None:
        self._plan = Plan(graph)
        self.name = None if graph.name == "LangGraph" else graph.name
        self.steps, self.finds_tools = self._plan.steps(), self._plan.finds_tools()
        schemas = list(graph.builder.schemas) if isinstance(graph, CompiledStateGraph) else []
        self._classes = private.classes_of_state(graph, schemas)
        usual = {"type": "string" if "messages" in graph.channels else "object"}
        self.input_type: Any = Annotated[
            Any,
            BeforeValidator(self._read),
            PlainSerializer(lambda value: encode(value)),
            WithJsonSchema({"anyOf": [usual, {}]}),  # forms and examples offer the first
        ]

    def _read(self, input: Any) -> Any:
        """It may come from anyone who can start a run, so it may name only the state's classes."""
        try:
            return decode(_stored(input), only=self._classes)
        except (InvalidValue, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise ValueError(str(error)) from None

    async def run(self, turn: AgentTurn) -> TurnEnd:
        graph, input = self._plan.graph, turn.input
        session = GraphTurn(turn, graph.context_schema)
        if isinstance(input, str) and "messages" in graph.channels:
            input = {"messages": [{"role": "user", "content": input}]}
        own = (graph.config or {}).get("configurable", {})
        config: RunnableConfig = {
            "configurable": {
                "thread_id": own.get("thread_id", turn.ctx.run_id),
                private.RUNTIME: Runtime(store=graph.store, stream_writer=session.emit),
                **private.SILENT,
            },
        }
        root = Invocation(session, self._plan, key="", path="")
        output = await root.run(input, config, context=session.context)
        if not turn.chat:
            return TurnEnd(encode(output), _answer(output))
        changed = list(changes.between(session.kept, encode(session.memory)))
        if not self._plan.is_entrypoint:
            output = _news(output, decode(session.kept.get("", {})))
        return TurnEnd(encode(output), _answer(output), changed)


def _stored(input: Any) -> Any:
    """An input is read both as it was given, and as it was stored."""
    if type(input) is list:
        return [_stored(each) for each in input]
    if type(input) is dict and all(type(key) is str for key in input):
        return {key: _stored(each) for key, each in input.items()}
    return encode(input)


def _news(output: Any, before: dict[str, Any]) -> Any:
    """Without the messages of earlier turns, which would be stored again by every turn."""

    def new(value: Any, old: Any) -> Any:
        if type(value) is not list or type(old) is not list:
            return value
        known = {each.id: each for each in old if isinstance(each, BaseMessage) and each.id}
        if known:
            return [each for each in value if known.get(getattr(each, "id", "")) != each]
        has_grown = old and _is_message(old[0]) and same(value[: len(old)], old)
        return value[len(old) :] if has_grown else value

    if isinstance(output, dict):
        return {name: new(value, before.get(name)) for name, value in output.items()}
    return new(output, before.get("__root__"))


def _is_message(item: Any) -> bool:
    return isinstance(item, BaseMessage) or (isinstance(item, dict) and "role" in item)


def _answer(output: Any) -> str | None:
    said = output.get("messages") if isinstance(output, dict) else output
    for each in reversed(said) if isinstance(said, list) else [said]:
        if isinstance(each, AIMessage):
            return shown(str(each.text))  # type: ignore[no-any-return]
    return shown(output) if isinstance(output, str) else None
