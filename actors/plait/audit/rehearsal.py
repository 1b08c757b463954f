"""Running a flow's code against its logged results, to see whether it fits. No call is made."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any, Final

from plait.graph.flows.execution import Execution
from plait.graph.program import Program
from plait.machine.fold import Fold
from plait.machine.rules import Misfit

_DEPS: Final = ". If the flow reads ctx.deps, it has to be given `deps` here too"


@asynccontextmanager
async def rehearsed(program: Program, fold: Fold, step: str, deps: Any) -> AsyncIterator[Execution]:
    """The flow, as far as its log goes. Raises `Misfit` where a worker would stall the run."""
    with closing(Execution(program, fold, step, deps)) as execution:
        try:
            await execution.catch_up(execution.journal)
        except Misfit as misfit:
            if deps is None and "'NoneType' object" in str(misfit):
                raise Misfit(f"{misfit}{_DEPS}", misfit.traceback) from None
            raise
        yield execution


async def check_flows(program: Program, fold: Fold, deps: Any, *, sensitive: bool) -> None:
    """Raise `Misfit` unless each flow that the run still needs makes the calls in its log.

    One that works in rounds always does.
    """
    for step in list(fold.flows):
        if not ((journal := fold.flows.get(step)) and journal.calls) or journal.round:
            continue
        try:
            async with rehearsed(program, fold, step, deps):
                pass
        except Misfit:
            if not sensitive:
                raise
            raise Misfit(
                f"the flow {journal.node!r} does not fit its log. The calls are withheld, as a "
                "field is sensitive; `plait replay RUN --against APP --full` shows them"
            ) from None
