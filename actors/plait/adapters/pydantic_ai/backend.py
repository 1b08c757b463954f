"""Pydantic AI's durable operations as steps: model requests, and those of capabilities."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

from pydantic_ai import ModelAPIError, ModelResponse
from pydantic_ai.durable_exec import (
    NON_RETRYABLE_ERRORS,
    CapabilityOperationId,
    DurableOperation,
    DurableOperationBackend,
    ModelCancelSuspendedResponseId,
    ModelCompactMessagesId,
    ModelCountTokensId,
    ModelRequestId,
)

from plait import CallFailed, InvalidValue
from plait.adapters.pydantic_ai import private
from plait.adapters.pydantic_ai.outcomes import Loan
from plait.adapters.pydantic_ai.records import meter, record
from plait.adapters.pydantic_ai.turns import Flow, Runs, UnitBody, current
from plait.graph.outcomes import describe_error

MODEL_STEPS: Final[dict[type, str]] = {
    ModelRequestId: "model",
    ModelCountTokensId: "count_tokens",
    ModelCompactMessagesId: "compact_messages",
    ModelCancelSuspendedResponseId: "cancel_response",
}
_ERROR: Final = "model_error"  # the fact that holds one of Pydantic AI's own, with its attributes


class Backend(DurableOperationBackend[None]):
    def bind(self, operation: DurableOperation[Any, Any, Any]) -> Any:
        return _Bound(operation)

    def config_for_tool(self, operation: Any, *, tool: object, tool_name: str) -> None:
        return None

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclass
class _Bound:
    operation: DurableOperation[Any, Any, Any]

    async def __call__(self, params: Any, *, config: object = None) -> Any:
        if (flow := current()) is None:
            return await self.operation.handler(params)
        if isinstance(id := self.operation.operation_id, CapabilityOperationId):
            plain = await self._for_capability(flow, f"{id.capability_id}.{id.operation}", params)
        else:
            plain = await self._for_model(flow, MODEL_STEPS[type(id)], params)
        return self.operation.result_codec.load(plain)

    async def _for_capability(self, flow: Flow, name: str, params: Any) -> Any:
        """Nothing says what it does, so it is taken to have an effect."""
        loan, codec = Loan(flow, params.run_context, name), self.operation.result_codec

        async def run(ctx: Any) -> Any:
            # The handler itself reports what it has used.
            return await self.operation.handler(
                replace(params, run_context=replace(ctx, usage=copy(ctx.usage)))
            )

        with UnitBody(
            flow, partial(loan.run, run, lambda value: {"value": codec.dump(value)})
        ) as body:
            outcome = await flow.turn.steps.call(name, body, id=flow.next_id(name), kind="tool")
        if not isinstance(outcome, dict):
            raise InvalidValue(
                f"{name!r} is an operation of a capability, whose result a person cannot give. "
                "Settle its doubt with happened=False."
            )
        await loan.settle(outcome)
        return outcome["value"]

    async def _for_model(self, flow: Flow, name: str, params: Any) -> Any:
        async def work(_: Runs) -> dict[str, Any]:
            try:
                with self._meter(flow, params):
                    result = await self.operation.handler(params)
            except Exception as error:
                self._record(flow, params, None, describe_error(error))
                if isinstance(error, ModelAPIError):
                    flow.turn.ctx.record(**{_ERROR: private.encode_model_error(error)})
                raise
            recorded = self._record(flow, params, getattr(result, "response", result), None)
            return {"value": self.operation.result_codec.dump(result), "recorded": recorded}

        try:
            with UnitBody(flow, work) as body:
                outcome = await flow.turn.steps.call(
                    name, body, id=flow.next_id(name), kind="model", fails_on=NON_RETRYABLE_ERRORS
                )
        except ModelAPIError as error:
            failed = error.__cause__
            logged = failed.facts.get(_ERROR) if isinstance(failed, CallFailed) else None
            raise (logged and private.decode_model_error(logged)) or error from failed
        flow.turn.models.logged(outcome["recorded"])
        return outcome["value"]

    def _meter(self, flow: Flow, params: Any) -> AbstractContextManager[object]:
        id = self.operation.operation_id
        if not isinstance(id, ModelRequestId | ModelCompactMessagesId):
            return nullcontext()
        request = getattr(params, "request_context", params)
        return meter(flow.turn, id.model_name, request.messages, request.model_request_parameters)

    def _record(
        self, flow: Flow, params: Any, response: ModelResponse | None, error: str | None
    ) -> list[str]:
        id = self.operation.operation_id
        if not isinstance(id, ModelRequestId | ModelCompactMessagesId):
            return []
        request = getattr(params, "request_context", params)
        answered = response and id.model_name.startswith("fallback:") and response.model_name
        return record(
            flow.turn,
            answered or id.model_name,
            request.messages,
            response,
            parameters=request.model_request_parameters,
            settings=request.model_settings,
            error=error,
        )
