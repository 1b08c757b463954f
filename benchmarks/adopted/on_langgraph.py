"""LangChain's `create_agent`, with an instant fake model that calls one tool again and again."""

from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class FakeModel(BaseChatModel):
    turns: int

    @property
    def _llm_type(self) -> str:
        return "fake"

    def bind_tools(self, tools: Any, **_: Any) -> "FakeModel":
        return self

    def _generate(self, messages: list[Any], *_: Any, **__: Any) -> ChatResult:
        done = len(messages) // 2
        call = {"name": "double", "args": {"number": done}, "id": f"call-{done}"}
        reply = AIMessage("", tool_calls=[call]) if done < self.turns else AIMessage("Done.")
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages: list[Any], *_: Any, **__: Any) -> ChatResult:
        return self._generate(messages)


async def double(number: int) -> int:
    """Double a number."""
    return number * 2


def build(turns: int) -> tuple[Any, Any]:
    agent = create_agent(FakeModel(turns=turns), [double])
    return agent, {"messages": [{"role": "user", "content": "Count."}]}


async def native(agent: Any, input: Any) -> Any:
    return await agent.ainvoke(input)
