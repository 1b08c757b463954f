"""`adopt`: the graph around an agent of another framework.

START -> turn -> END, or in a chat the wait for the next message
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Final

from pydantic import create_model

from plait import END, START, Context, Graph, InvalidGraph, append
from plait.adapters.adapter import AgentTurn
from plait.adapters.frameworks import adapter_for
from plait.adapters.model_record import ModelRecord, Prices, check_prices
from plait.adapters.options import StepOptions, check_options
from plait.adapters.steps import Steps

_MAILBOX: Final = "message"


def adopt(
    agent: Any,
    *,
    name: str | None = None,
    steps: Mapping[str, StepOptions] | None = None,
    context: Callable[[Context], Any] | None = None,
    version: str = "1",
    chat: bool = False,
    price: Prices = None,
) -> Graph[Any]:
    """Turn an agent of LangGraph, Pydantic AI or the OpenAI Agents SDK into a durable graph.

    Each model request, tool call and node becomes a step, and `steps` gives their options by name.
    A run takes an `input` and ends with an `output`. With `chat`, it then waits for the next signal
    to `message`.

    `context` is a function of `ctx` that makes the framework's own context or deps. `price` is a
    `Price`, or a dict with one for each model.
    """
    adapter = adapter_for(agent)
    options = check_options(steps, adapter.steps, adapter.finds_tools)
    check_prices(price)
    if context is not None and (not callable(context) or inspect.iscoroutinefunction(context)):
        raise InvalidGraph("context= takes a plain function of ctx, such as lambda ctx: Deps(…).")
    state = create_model(
        "Adopted",
        input=(adapter.input_type | None, None),
        output=(adapter.output_type | None, None),
        answer=(str | None, None),
        # Between the turns of a chat:
        thread=(Annotated[list[Any], append], []),
        recorded=(list[str], []),
    )
    named = (adapter.name or "agent") if name is None else name
    graph = Graph(named, state, version=version, max_steps=None)

    @graph.flow(pools=[each["pool"] for each in options.values() if each.get("pool")])
    async def turn(state: Any, ctx: Context) -> dict[str, Any]:
        def make_context() -> Any:
            return context and context(ctx)

        calls, models = Steps(ctx, options), ModelRecord(ctx, price, state.recorded)
        ending = await adapter.run(
            AgentTurn(
                ctx, state.input, make_context(), chat, state.thread, calls, models, make_context
            )
        )
        patch = {"output": ending.output, "answer": ending.answer}
        return patch | ({"thread": ending.thread, "recorded": models.latest} if chat else {})

    if chat:
        graph.wait(_MAILBOX, into="input", mailbox=True, ask=lambda s: s.answer)
        graph.edge(START, _MAILBOX, when=lambda s: s.input is None)
        graph.chain(START, turn, _MAILBOX, turn)
    else:
        graph.chain(START, turn, END)
    return graph
