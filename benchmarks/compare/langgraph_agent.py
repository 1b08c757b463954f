"""The agent workloads on LangGraph: a chat model and a `ToolNode`, in a loop."""

from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph

# The reducer that LangGraph documents for messages in a delta channel, and has a fast path for.
from langgraph.graph.message import _messages_delta_reducer
from langgraph.prebuilt import ToolNode, tools_condition

from .job import Job
from .workloads import ANSWER, next_call, text


class DeltaMessages(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


class InstantModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "instant"

    def _generate(self, messages: list[Any], *_: Any, **__: Any) -> ChatResult:
        call = next_call(messages[0].content, len(messages))
        if call is None:
            return ChatResult(generations=[ChatGeneration(message=AIMessage(ANSWER))])
        id, arguments = call
        reply = AIMessage("", tool_calls=[{"id": id, "name": "produce", "args": arguments}])
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages: list[Any], *_: Any, **__: Any) -> ChatResult:
        return self._generate(messages)


def produce(size: int) -> str:
    """Make a text of this size."""
    return text(size)


async def produce_async(size: int) -> str:
    return text(size)


def build_agent(job: Job) -> Any:
    """With the async API every function is async, or LangGraph would send it to a thread."""
    model = InstantModel()

    def think(state: Any) -> dict[str, Any]:
        return {"messages": [model.invoke(state["messages"])]}

    async def think_async(state: Any) -> dict[str, Any]:
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def route_async(state: Any) -> str:
        return tools_condition(state)

    def route(state: Any) -> str:
        return tools_condition(state)

    loop = StateGraph(DeltaMessages if job.delta else MessagesState)
    loop.add_node("model", think if job.threads else think_async)
    loop.add_node("tools", ToolNode([StructuredTool.from_function(produce, produce_async)]))
    loop.add_edge(START, "model")
    loop.add_conditional_edges("model", route if job.threads else route_async, ["tools", "__end__"])
    loop.add_edge("tools", "model")
    return loop.compile()
