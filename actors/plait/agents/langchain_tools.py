"""LangChain's tools, as Plait's."""

from dataclasses import replace
from typing import Any, Unpack

from pydantic import BaseModel

from plait.agents.langchain import langchain_core
from plait.agents.tools import Arguments, Policy, Tool
from plait.core.errors import InvalidGraph
from plait.graph.context import Context
from plait.graph.relays import fail_as_read_only


def langchain_tool(tool: Any, /, *, name: str | None = None, **policy: Unpack[Policy]) -> Tool:
    """A LangChain tool under Plait's policy. Its config's metadata has `idempotency_key`."""
    base = langchain_core("tools").BaseTool
    if not isinstance(tool, base):
        raise InvalidGraph(
            f"langchain_tool takes a LangChain tool, not a {type(tool).__name__}. "
            "For a plain function, use plait.agents.tool."
        )
    spec = langchain_core("utils.function_calling").convert_to_openai_tool(tool)["function"]
    properties = spec["parameters"].get("properties", {})
    if "ctx" in properties:
        raise InvalidGraph(
            f"The tool {tool.name!r} has an argument ctx. Rename it: Plait needs that."
        )

    def request(ctx: Context, arguments: Arguments) -> tuple[Any, Any]:
        call = {"type": "tool_call", "id": ctx.key, "name": tool.name, "args": arguments}
        return call, {"metadata": {"idempotency_key": ctx.key}}

    def content(answer: Any) -> Any:
        if getattr(answer, "status", None) == "error":  # the tool has handled its own exception
            if policy.get("read_only"):
                fail_as_read_only(answer.text)
            raise langchain_core("tools").ToolException(answer.text)
        return getattr(answer, "content", answer)

    def blocking(ctx: Context, **arguments: Any) -> Any:
        return content(tool.invoke(*request(ctx, arguments)))

    async def awaited(ctx: Context, **arguments: Any) -> Any:
        return content(await tool.ainvoke(*request(ctx, arguments)))

    def parser(arguments: Arguments) -> Arguments:
        """Bad arguments must be found before the call, when an exception would mean doubt."""
        plain.parse(arguments)  # strictly, so that an approval's condition never sees "500" for 500
        if model := _validating(tool):
            model.model_validate(arguments)
        return defaults | arguments

    # A blocking tool runs in Plait's own thread, which knows when a timed-out call really ends.
    is_async = getattr(tool, "coroutine", type(tool)._arun is not base._arun)
    function = awaited if is_async else blocking
    about = spec.get("description", "")
    plain = Tool(name or tool.name, about, spec["parameters"], function, policy)
    defaults = {key: each["default"] for key, each in properties.items() if "default" in each}
    return replace(plain, parser=parser)


def _validating(tool: Any) -> Any:
    """The tool's own pydantic model, unless it has injected fields, which no call would fill."""
    model = tool.args_schema
    is_model = isinstance(model, type) and issubclass(model, BaseModel)
    if is_model and model.model_fields.keys() == tool.tool_call_schema.model_fields.keys():
        return model
    return None
