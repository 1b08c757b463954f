"""A run's input: a prompt, a conversation, or a dict of arguments for `Agent.run`."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic_ai import DeferredToolResults, ModelMessage, UsageLimits, UserContent
from pydantic_core import from_json
from typing_extensions import TypedDict

from plait.graph.state.messages import misfit


@with_config(ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"))
class RunArguments(TypedDict, total=False):
    user_prompt: str | Sequence[UserContent] | None
    message_history: list[ModelMessage]
    deferred_tool_results: DeferredToolResults
    usage_limits: UsageLimits


@cache
def _adapter() -> TypeAdapter[RunArguments]:
    return TypeAdapter(RunArguments)


def arguments_of(input: Any) -> RunArguments:
    if input is None or isinstance(input, str):
        return {"user_prompt": input}
    if isinstance(input, list | tuple):
        input = {"message_history" if any(map(_is_message, input)) else "user_prompt": input}
    return _adapter().validate_python(input)


def _is_message(item: Any) -> bool:
    kind = item.get("kind") if isinstance(item, dict) else getattr(item, "kind", None)
    return kind in ("request", "response")


def _plain(input: Any) -> Any:
    if input is None or isinstance(input, str):
        return input
    try:
        arguments = arguments_of(input)
    except ValidationError as error:
        names = ", ".join(RunArguments.__annotations__)
        takes = f"it takes a prompt, messages, or a dict of {names}"
        raise ValueError(misfit(takes, error)) from None
    return from_json(_adapter().dump_json(arguments, by_alias=True, fallback=str, warnings=False))


Input = Annotated[str | list[Any] | dict[str, Any], BeforeValidator(_plain)]
"""Stored as JSON, which a client that lacks the code can give too."""
