"""The capabilities that make an agent's copy durable."""

import asyncio
from collections.abc import AsyncIterable
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    AgentStreamEvent,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.durable_exec import JSON_CODEC, DurabilityEngineSpec, conversation_id_from_run_id
from pydantic_ai.models import Model

from plait.adapters.pydantic_ai import private, turns
from plait.adapters.pydantic_ai.backend import Backend
from plait.adapters.pydantic_ai.streams import Emitting, emit_text
from plait.adapters.pydantic_ai.tools import approve
from plait.adapters.pydantic_ai.toolsets import in_steps

Context = RunContext[Any]


class Durability(private.Unregistered):
    engine_spec = DurabilityEngineSpec(
        engine_name="Plait",
        durable_unit_noun="step",
        durable_container_noun="flow",
        codec=JSON_CODEC,
        thread_wakeable_loop=False,
    )

    def __init__(self) -> None:
        super().__init__(name="agent", event_stream_handler=_emit)

    @property
    def in_durable_context(self) -> bool:
        return turns.current() is not None

    def get_durable_operation_backend(self) -> Backend:
        return Backend()

    def get_default_run_id(self) -> str | None:
        return flow.turn.ctx.key if (flow := turns.current()) else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        flow = turns.current()
        return conversation_id_from_run_id(flow.turn.ctx.run_id) if flow else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return toolset.visit_and_replace(in_steps)

    def get_wrapper_model(self, model: Model) -> Model | None:
        return Emitting(model, ctx.emit) if (ctx := turns.step_context()) else None

    @property
    def has_wrap_run_event_stream(self) -> bool:
        """Text is emitted within a model's step, so the flow needs no events."""
        return False

    async def wrap_run_event_stream(
        self, ctx: Context, *, stream: AsyncIterable[AgentStreamEvent]
    ) -> AsyncIterable[AgentStreamEvent]:
        async for event in stream:
            yield event

    async def handle_deferred_tool_calls(
        self, ctx: Context, *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """The agent's own handlers come first, and a person is asked about the rest."""
        if (flow := turns.current()) is None or not (calls := requests.approvals):
            return None
        answers = await asyncio.gather(*(approve(flow, ctx, call) for call in calls))
        ids = (call.tool_call_id for call in calls)
        return requests.build_results(approvals=dict(zip(ids, answers, strict=True)))


class AddedToolsets(AbstractCapability[Any]):
    """`Durability` is innermost, so it does not see the toolsets that other capabilities add."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return toolset.visit_and_replace(in_steps)


async def _emit(_: Context, events: AsyncIterable[AgentStreamEvent]) -> None:
    if ctx := turns.step_context():
        await emit_text(events, ctx.emit)
