"""A model's twin, which makes each request a step."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Final

from agents import Agent, Model, ModelResponse, MultiProvider

from plait.adapters.openai_agents import private, records
from plait.adapters.openai_agents.callbacks import resolved
from plait.adapters.openai_agents.scope import Scope, current

MODEL: Final = "model"
_ORDER: Final = (
    "system_instructions",
    "input",
    "model_settings",
    "tools",
    "output_schema",
    "handoffs",
    "tracing",
)
_LAST: Final = {"error"} | {f"response.{e}" for e in ("completed", "incomplete", "failed", "error")}
_REFUSAL: Final = re.compile(r"\bstream(ing|_options)?\b", re.IGNORECASE)

Request = dict[str, Any]


class DurableModel(Model):
    """The real model is looked up only in the step, so only model workers need its key."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent = agent

    async def get_response(self, *given: Any, **named: Any) -> ModelResponse:
        scope, request = current(), dict(zip(_ORDER, given, strict=False)) | named
        overrides = scope.config.model_settings
        timeout = (overrides and overrides.timeout) or self._agent.model_settings.timeout
        limit: dict[str, Any] = {"timeout": timeout} if timeout else {}
        body, id = partial(self._request, scope, request), scope.next_id(MODEL)
        try:
            logged = await scope.turn.steps.call(MODEL, body, id=id, kind="model", **limit)
        except Exception as error:
            scope.outages.append(error)
            raise
        scope.turn.models.logged(logged["digests"])
        return records.load_response(logged["response"])

    async def stream_response(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
        """The events before the last are live, and went to the scope's listener."""
        yield private.as_event(await self.get_response(*given, **named))

    async def _request(self, scope: Scope, request: Request) -> dict[str, Any]:
        # The default provider keeps connections, and nothing else would close them.
        provider = scope.config.model_provider if scope.has_config else MultiProvider()
        async with nullcontext() if scope.has_config else aclosing(provider):
            chosen = self._agent.model if scope.config.model is None else scope.config.model
            model = chosen if isinstance(chosen, Model) else provider.get_model(chosen)
            run, own = scope.turn.ctx.run_id, scope.originals
            request = request | {
                "model_settings": private.settings_for(
                    self._agent, scope.config, model, request, run
                ),
                "tools": [own.get(id(tool), tool) for tool in request["tools"]],
            }
            name = records.name_of(chosen, model)
            try:
                streams = scope.streams and _streams(model)
                with records.meter(scope.turn.models, name, request):
                    response = await self._streamed(scope, model, request) if streams else None
                    response = response or await model.get_response(**request)
            except Exception as error:
                records.record(scope.turn.models, name, request, private.usage_of(error), error)
                raise
        digests = records.record(scope.turn.models, name, request, response.usage)
        inner = {"inner": True} if scope.path else {}  # so that a chat does not show it
        guarded = {"guarded": True} if self._agent.output_guardrails else {}  # nor this, as yet
        return {"response": records.dump_response(response), "digests": digests, **inner, **guarded}

    async def _streamed(self, scope: Scope, model: Model, request: Request) -> ModelResponse | None:
        """None for a model that does not stream."""
        settings = request["model_settings"]
        if settings.include_usage is None:  # many servers leave it out of a stream unless asked
            request = request | {"model_settings": replace(settings, include_usage=True)}
        items, last, began = [], None, False
        is_shown = not (scope.path or self._agent.output_guardrails)
        try:
            named = dict(request)  # as the runner passes them
            given = [named.pop(name) for name in _ORDER]
            events: Any = await resolved(model.stream_response(*given, **named))
            if events is None:
                return None
            async for event in events:
                began = True
                if event.type == "response.output_text.delta" and is_shown:
                    scope.turn.ctx.emit(event.delta)
                elif event.type == "response.output_item.done":
                    items.append(event.item)
                if event.type in _LAST:
                    last = event
                elif scope.listener:
                    await scope.listener(self._agent, event)
        except Exception as error:
            if began or not _cannot_stream(error):
                raise
        return private.from_event(last, items) if began else None


def _streams(model: Model) -> bool:
    """A subclass that changes only `get_response` would be bypassed by a stream."""
    methods = (vars(k).keys() & {"get_response", "stream_response"} for k in type(model).__mro__)
    return "stream_response" in next(filter(None, methods)) and "get_response" not in vars(model)


def _cannot_stream(error: Exception) -> bool:
    """A stub fails with one of Python's own errors. A provider that refuses to stream says so."""
    is_stub = type(error).__module__ == "builtins" and not isinstance(error, OSError)
    return is_stub or bool(_REFUSAL.search(str(error)))
