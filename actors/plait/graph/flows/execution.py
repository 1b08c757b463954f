"""One execution of a flow's code, which is fed the results in its journal, one at a time."""

import asyncio
from collections.abc import Callable, Coroutine
from copy import deepcopy
from functools import partial
from itertools import islice
from typing import Any, Final, NamedTuple

from plait.graph.context import facts_of
from plait.graph.flows import calls
from plait.graph.flows.calls import Asked
from plait.graph.flows.context import FlowContext, refuse_chunk
from plait.graph.flows.divergence import differs, missing, shown
from plait.graph.flows.loop import FlowLoop
from plait.graph.flows.pending import PendingCall, not_awaited
from plait.graph.nodes import FlowSpec, WaitSpec, WorkSpec
from plait.graph.outcomes import describe_error
from plait.graph.program import Program
from plait.graph.step_state import StepState
from plait.graph.watch import caught
from plait.machine.fold import Fold
from plait.machine.journal import Journal, LoggedCall
from plait.machine.rules import Misfit
from plait.protocol.errors import CallFailed, InvalidGraph
from plait.protocol.names import call_id, check_name, short_digest

PATIENCE: Final = 10.0  # for a library's own thread, which the flow may be waiting for
_LONGEST_KEY: Final = 24
_POLLS: Final = "it polls without end, so no call of it can run. Await the task, or an Event."
_NO_CALL: Final = (
    "it awaits something other than a call, which nothing will finish. A flow can share a lock, "
    "queue or event only among its own tasks. Between runs, use graph.limit."
)

Watched = Callable[[Callable[[], None]], None]


class _Awaited(NamedTuple):
    asked: Asked
    future: asyncio.Future[Any]


class Execution:
    """It has no effect, so it can be thrown away at any time. Close it then."""

    def __init__(
        self, program: Program, fold: Fold, step: str, deps: Any, watched: Watched = lambda f: f()
    ) -> None:
        self.journal: Journal = fold.flows[step]
        node = program.node(self.journal.node)
        if not isinstance(node, FlowSpec):
            raise Misfit(f"the node {node.name!r} is no longer a flow")
        view = self.journal.last_view or fold.view(fold.steps[step])
        assert view
        self.program, self.node, self.step = program, node, step
        state, item = program.load(view)
        self.ctx = FlowContext(
            run_id=fold.run.id,
            step=step,
            item=item,
            error=view.error,
            deps=deps,
            tenant=fold.run.tenant,
            usage=dict(self.journal.usage),
            labels=dict(fold.labels),
            _nonce=fold.run.nonce,
            _state=view.state,
            _emit=refuse_chunk,
            _flow=self,
            _access=StepState(program.schema, view.state, program.max_value, None),
        )
        self._open: dict[str, _Awaited] = {}  # asked for, and not told of its end
        self._undoable: dict[str, Asked] = {}
        self._steps: set[str] = set()  # all that it has asked for
        self._unlogged: dict[str, None] = {}  # as far as the journal has been compared
        self._cancelled: dict[str, None] = {}
        self._forgotten: str | None = None  # the name of a call that lacks its `await`
        self._fed = self._compared = 0
        self._loop = FlowLoop(self._start_timer, watched)
        self._task = self._loop.start(self._run(state))

    async def _run(self, state: Any) -> Any:
        patch = await self.node.body.call(state, self.ctx)
        if self._forgotten:
            raise not_awaited(self._forgotten)
        return patch

    def close(self) -> None:
        self._loop.close()

    # What the flow's code calls:

    def call(
        self, function: Any, arguments: Any, kind: Any, id: str | None, options: dict[str, Any]
    ) -> Coroutine[Any, Any, Any]:
        step, limit = self._next_step(id), self.program.max_value
        return self._await(step, calls.work(self.node, function, arguments, kind, options, limit))

    def ask(
        self, name: str, question: Any, answer: Any, id: str | None, options: dict[str, Any]
    ) -> Coroutine[Any, Any, Any]:
        step, limit = self._next_step(id), self.program.max_value
        asked = calls.question(name, question, answer, limit, **options)
        if isinstance(declared := self.program.nodes.get(name), WaitSpec) and declared.mailbox:
            raise InvalidGraph(
                f"{name!r} is a mailbox of the graph. Give the question another name."
            )
        return self._await(step, asked)

    def sleep(self, duration: Any, id: str | None) -> Coroutine[Any, Any, Any]:
        return self._await(self._next_step(id), calls.sleep(duration))

    def _start_timer(self, seconds: float) -> asyncio.Future[Any]:
        return self._ask_for(self._next_step(None), calls.sleep(seconds))

    def _next_step(self, id: str | None) -> str:
        if asyncio.events._get_running_loop() is not self._loop:  # noqa: SLF001
            raise InvalidGraph(
                "Only a flow's own async code can make calls, and no call or thread of it can. "
                "Return to the flow, and make the next call there."
            )
        if self._forgotten:
            raise not_awaited(self._forgotten)
        if id is None and len(key := self._loop.branch.next_key()) <= _LONGEST_KEY:
            return call_id(self.step, key)
        # A digest, since an id may be long, or hold what parts a step's name.
        named = ("task", key) if id is None else ("id", check_name(id, "A call's id"))
        return call_id(self.step, "x" + short_digest(*named)[:16])

    def _await(self, step: str, asked: Asked) -> PendingCall:
        async def begin() -> Any:
            return await self._ask_for(step, asked)

        def dropped(made_in: int) -> None:
            if made_in == self._loop.ticks:  # one that was kept for later may prove needless
                self._forgotten = asked.node.name

        return PendingCall(asked.node.name, begin, partial(dropped, self._loop.ticks))

    def _ask_for(self, step: str, asked: Asked) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        if self._loop.closed:
            return future
        if step in self._steps:
            raise InvalidGraph(
                f"This call of {asked.node.name!r} has the id of another. Give each its own."
            )
        if (most := self.program.max_steps) is not None and len(self._steps) >= most:
            raise InvalidGraph(
                f"{asked.node.name!r} would be call {most + 1} of one flow, and max_steps is "
                f"{most}. End the loop, or raise the graph's max_steps."
            )
        self._steps.add(step)
        self._open[step], self._unlogged[step] = _Awaited(asked, future), None
        if isinstance(asked.node, WorkSpec) and asked.node.undo:
            self._undoable[step] = asked
        future.add_done_callback(lambda _: future.cancelled() and self._cancelled.setdefault(step))
        return future

    # What its owner calls:

    def follows(self, journal: Journal) -> bool:
        """Whether it can go on with this journal, which may have been read anew."""
        return len(journal.ended) >= self._fed and len(journal.calls) >= self._compared

    async def catch_up(self, journal: Journal) -> None:
        """Raises `Misfit` unless the code makes the calls that the journal holds."""
        self.journal, retries = journal, journal.retries
        while True:
            await self._loop.settle()
            if journal.retries != retries:  # it has forgotten calls, so the owner begins anew
                return
            if self._fed < len(journal.ended):
                if (absent := journal.calls[journal.ended[self._fed]]).call.step in self._open:
                    self._feed(absent)
                    continue
            elif found := self._compare():
                absent = found
            elif self.has_ended or self._is_waiting or not await self._loop.stirs(PATIENCE):
                return
            else:
                continue
            if self.has_ended or self.new_calls() or not await self._loop.stirs(PATIENCE):
                raise self._misfit(absent)

    @property
    def has_ended(self) -> bool:
        return self._task.done() or self._loop.spins

    def outcome(self) -> tuple[Any, BaseException | None] | None:
        """What it returned or raised. None while it awaits a call."""
        if self._loop.spins:
            return None, InvalidGraph(_POLLS)
        if not self._task.done():
            return None if self._is_waiting else (None, InvalidGraph(_NO_CALL))
        try:
            return self._task.result(), None
        except BaseException as error:
            return None, error

    @property
    def facts(self) -> dict[str, Any]:
        return facts_of(self.ctx)

    def asked(self, step: str) -> Asked | None:
        """A call that is open, or can be undone."""
        if step in self._undoable and step in self.journal.calls:
            self._undoable[step].result = self.journal.calls[step].result
        return self._open[step].asked if step in self._open else self._undoable.get(step)

    def new_calls(self) -> dict[str, Asked]:
        """Those that it awaits, and that the journal lacks."""
        awaited = ((step, self._open[step]) for step in self._unlogged if step in self._open)
        logged = self.journal.calls
        return {s: each.asked for s, each in awaited if not (each.future.done() or s in logged)}

    def given_up(self) -> list[str]:
        """Calls that are open in the journal, and that it no longer awaits."""
        for step in list(self._cancelled):
            logged = self.journal.calls.get(step)
            if (logged and logged.abandoned) or step not in self._open:
                del self._cancelled[step]
        # One that the journal lacks is kept in mind, since an earlier turn may be about to log it.
        return [step for step in self._cancelled if step in self.journal.calls]

    @property
    def _is_waiting(self) -> bool:
        return any(not each.future.done() for each in reversed(self._open.values()))

    def _feed(self, logged: LoggedCall) -> None:
        asked, future = self._open[logged.call.step]
        self._check(logged, asked, is_open=False)
        if future.done():
            pass
        elif failure := logged.failure:
            future.set_exception(
                CallFailed(
                    failure.error,
                    name=asked.node.name,
                    timed_out=failure.timed_out,
                    traceback=failure.traceback,
                    facts=deepcopy(logged.facts),
                )
            )
        else:
            future.set_result(self._read(logged, asked))
        del self._open[logged.call.step]
        self._fed += 1

    def _read(self, logged: LoggedCall, asked: Asked) -> Any:
        try:
            return asked.returns.read(logged.result)
        except BaseException as error:  # the type's own validators may raise anything
            why = f"the logged result of {shown(asked)} does not fit its type"
            raise Misfit(f"{why}: {describe_error(error)}", caught(error)) from None

    def _compare(self) -> LoggedCall | None:
        """The calls that were logged since the last time. Returns one that was not asked for."""
        logged = self.journal.calls
        later = list(islice(reversed(logged.values()), len(logged) - self._compared))
        for each in reversed(later):
            if (step := each.call.step) not in self._steps:
                return each
            if step in self._open:
                asked, future = self._open[step]
                self._check(each, asked, is_open=step in self.journal.needed)
                if each.abandoned and not (future.done() or self.journal.last_view):
                    why = f"awaits {shown(asked)}, which by its log it had given up"
                    raise Misfit(f"the flow {self.node.name!r} {why}")
            self._unlogged.pop(step, None)
            self._compared += 1
        return None

    def _check(self, logged: LoggedCall, asked: Asked, *, is_open: bool) -> None:
        if why := differs(logged, asked, is_open=is_open):
            raise Misfit(f"the flow {self.node.name!r} has diverged from its log: {why}")

    def _misfit(self, logged: LoggedCall) -> Misfit:
        error = (self.has_ended and (self.outcome() or (None, None))[1]) or None
        why = missing(logged, list(self.new_calls().values()), self.has_ended, error)
        traceback = error and caught(error)
        return Misfit(f"the flow {self.node.name!r} has diverged from its log: {why}", traceback)
