"""A model's text, emitted as it comes."""

from collections.abc import AsyncIterable, Callable
from typing import Any

from pydantic_ai import (
    AgentStreamEvent,
    ModelMessage,
    ModelResponse,
    ModelSettings,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from plait.agents.replies import valid_text

Emit = Callable[[Any], None]


async def emit_text(events: AsyncIterable[AgentStreamEvent], emit: Emit) -> None:
    async for event in events:
        match event:
            case PartStartEvent(part=TextPart(content=text)) if text:
                emit(valid_text(text))
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)) if text:
                emit(valid_text(text))


class Emitting(WrapperModel):
    """It streams a request whose caller wants only the whole reply."""

    def __init__(self, wrapped: Model, emit: Emit) -> None:
        super().__init__(wrapped)
        self._emit = emit

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = messages, model_settings, model_request_parameters
        if _streams(self.wrapped):
            async with self.wrapped.request_stream(*request) as stream:
                await emit_text(stream, self._emit)
            return stream.get()
        response = await self.wrapped.request(*request)
        if response.text:
            self._emit(valid_text(response.text))
        return response


def _streams(model: Model) -> bool:
    """Whether streaming does all that `request` does. `FallbackModel` cannot judge a stream."""
    methods = (vars(each).keys() & {"request", "request_stream"} for each in type(model).__mro__)
    if isinstance(model, FallbackModel) or "request_stream" not in next(filter(None, methods)):
        return False
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return _streams(model.wrapped) if isinstance(model, WrapperModel) else True
