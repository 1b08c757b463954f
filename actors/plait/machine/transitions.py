"""Which rule each request and each event goes to. mypy refuses a kind that is missing here."""

from collections.abc import Mapping
from typing import assert_never

from plait.machine import children, control, flows, restores, runs, steps, waits
from plait.machine.rows import Rows
from plait.protocol import records, requests
from plait.protocol.events import Event
from plait.protocol.requests import Entry, require


def guard(rows: Rows, entry: Entry, family: Mapping[str, Rows], now: float) -> records.Record:
    """The record to log for a request. Raises `Refused` if the rows do not allow it."""
    request = entry.request
    if rows.run.away or rows.run.erased or not rows.run.seq:
        _guard_inactive(rows, request)
    match request:
        case requests.OutcomeRequest():
            return steps.guard_outcome(rows, request)
        case requests.DecisionRequest():
            return runs.guard_decision(rows, request.decision)
        case requests.ClaimRequest():
            return steps.guard_claim(rows, request, now)
        case requests.CallsRequest():
            return flows.guard_calls(rows, request, now)
        case requests.ResolutionRequest():
            return steps.guard_resolution(rows, request)
        case requests.StartRequest():
            return runs.guard_start(rows, request, now)
        case requests.StallRequest():
            return runs.guard_stall(rows, request, now)
        case requests.SealRequest():
            return runs.guard_seal(rows, request, entry.actor, now)
        case requests.CollectRequest():
            turn = rows.due(request.due, now).turn
            return records.Outcome(turn, "success" if request.succeeded else "fail")
        case requests.QuestionRequest():
            return waits.guard_question(rows, request, now)
        case requests.AnswerRequest():
            return waits.guard_answer(rows, request, now)
        case requests.TimeoutRequest():
            return waits.guard_timeout(rows, request.step, now)
        case requests.SignalRequest():
            return waits.guard_signal(rows)
        case requests.KeepRequest():
            return waits.guard_signal(rows, keyed=True)
        case requests.CancelRequest():
            return control.guard_cancel(rows, request)
        case requests.EditRequest():
            return control.guard_edit(rows, request.read)
        case requests.MigrationRequest():
            return control.guard_migration(rows, request)
        case requests.ConversionRequest():
            return flows.guard_conversion(rows, request)
        case requests.ForkRequest():
            return control.guard_fork(rows, family.get(request.fork.run), request.fork)
        case requests.OrderRequest():
            return control.guard_order(rows, request.order)
        case _:
            assert_never(request)


def _guard_inactive(rows: Rows, request: requests.LogRequest) -> None:
    if not isinstance(request, requests.StartRequest | requests.ForkRequest):
        run, order = rows.run, isinstance(request, requests.OrderRequest) and request.order
        require(run.seq, "unknown_run")
        require(not run.away or isinstance(order, records.Arrival | records.Erasure), "away")
        winds_up = isinstance(request, requests.SealRequest | requests.DecisionRequest)
        require(not run.erased or winds_up, "erased")


def apply(rows: Rows, event: Event) -> None:
    """Change the rows as the event says. A commit and `fold` both go through here."""
    run, record = rows.run, event.record
    run.seq, run.head, run.updated, rows.touched = event.seq, event.hash, event.time, {}
    match record:
        case records.Outcome():
            steps.on_outcome(rows, event, record)
        case records.Decision():
            runs.on_decision(rows, event, record)
        case records.Claim():
            steps.on_claim(rows, event, record)
        case records.Calls():
            flows.on_calls(rows, event, record)
        case records.Resolution():
            steps.on_resolution(rows, event, record)
        case records.Start():
            runs.on_start(rows, event, record)
        case records.Stall():
            run.stall = record.reason
        case records.Seal():
            run.sealed = run.sealed if record.ignored else event.seq
        case records.Question():
            waits.on_question(rows, event, record)
        case records.Answer():
            waits.on_answer(rows, event, record)
        case records.Timeout():
            waits.on_timeout(rows, event)
        case records.Signal():
            waits.on_signal(rows, event, record)
        case records.Pickup():
            pass  # it changes the index of keys
        case records.Notice():
            run.input = event.seq
        case records.Take():
            waits.on_take(rows, event, record)
        case records.Child():
            children.on_report(rows, event, record)
        case records.Cancel():
            control.on_cancel(rows, event, record)
        case records.Pause() | records.Resume():
            control.on_pause_or_resume(rows, event, paused=isinstance(record, records.Pause))
        case records.RunRetry():
            control.on_retry(rows, event)
        case records.Edit():
            control.on_edit(rows, event)
        case records.Migration():
            control.on_migration(rows, event, record)
        case records.Conversion():
            flows.on_conversion(rows, event, record)
        case records.RunFork():
            control.on_fork(rows, event, record)
        case records.Erasure():
            control.on_erasure(rows, event)
        case records.Handover() | records.Arrival():
            control.on_handover_or_arrival(rows, event, away=isinstance(record, records.Handover))
        case records.Restore():
            restores.on_restore(rows, record)
        case _:
            assert_never(record)
