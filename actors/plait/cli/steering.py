"""`cancel`, `retry`, `pause` and `resume`, for one run or for all that match a filter."""

from collections import defaultdict
from dataclasses import asdict
from typing import Annotated, Any, Final

import typer

from plait.cli.answering import acting
from plait.cli.options import By, Json, Reason, Where, Yes, command, pairs, switch, who
from plait.cli.terminal import confirm, say, say_json
from plait.client.bulk import Action, BulkOrder, BulkResult
from plait.client.control import DONE
from plait.protocol.errors import InvalidValue

_SHOWN: Final = 5
_ONE: Final = {
    "cancel": "Cancelled",
    "retry": "Taken up again",
    "pause": "Paused",
    "resume": "Resumed",
}


def _for_many(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Many runs, in place of RUN", **more)


OneRun = Annotated[str | None, typer.Argument(metavar="[RUN]", help="The run's id.")]
# Lists, since of a flag that is given twice only the last would count, and nobody would be told.
Status = Annotated[
    list[str] | None, _for_many("In place of RUN: all runs with this status, such as failed.")
]
Graph = Annotated[list[str] | None, _for_many("In place of RUN: all runs of this graph.")]
Tenant = Annotated[list[str] | None, _for_many("In place of RUN: all runs of this tenant.")]
Label = Annotated[
    list[str] | None, _for_many("In place of RUN: all runs with this label.", metavar="NAME=VALUE")
]
All = Annotated[bool, _for_many("In place of RUN: every run.", "--all")]
DryRun = Annotated[bool, _for_many("Count the runs that match, and change nothing.", "--dry-run")]


@command
async def cancel(
    where: Where,
    run: OneRun = None,
    undo: bool = switch("--undo", "Also undo the finished tools."),
    status: Status = None,
    graph: Graph = None,
    tenant: Tenant = None,
    label: Label = None,
    all: All = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> int:
    """End a run and its children, so that no further step starts."""
    many, said = _filter(status, graph, tenant, label, all), {"by": who(by), "reason": reason}
    return await _steer(where, "cancel", run, many, said | {"undo": undo}, dry_run, yes, json)


def _command(action: Action, help: str) -> Any:
    async def steer(
        where: Where,
        run: OneRun = None,
        status: Status = None,
        graph: Graph = None,
        tenant: Tenant = None,
        label: Label = None,
        all: All = False,
        dry_run: DryRun = False,
        yes: Yes = False,
        by: By = None,
        reason: Reason = None,
        json: Json = False,
    ) -> int:
        many, said = _filter(status, graph, tenant, label, all), {"by": who(by), "reason": reason}
        return await _steer(where, action, run, many, said, dry_run, yes, json)

    steer.__doc__ = help
    return command(steer)


retry = _command("retry", "Run the failed steps again. Steps that succeeded are not repeated.")
pause = _command("pause", "Pause a run and its children. Steps that are under way finish.")
resume = _command("resume", "Let a paused run go on.")


def _filter(
    status: Status, graph: Graph, tenant: Tenant, label: Label, all: bool
) -> dict[str, Any]:
    """Only what was given."""
    many: dict[str, Any] = {"all": True} if all else {}
    for name, values in ("status", status), ("graph", graph), ("tenant", tenant):
        if values:
            many[name], *others = set(values)
            if others:
                raise InvalidValue(f"Give --{name} once. For another, repeat the command.")
    if label:
        many["labels"] = pairs(label)
        if len(many["labels"]) < len(set(label)):
            raise InvalidValue("A run has one value for each label. Give each name once.")
    return many


async def _steer(
    where: Where,
    action: Action,
    run: str | None,
    many: dict[str, Any],
    arguments: dict[str, Any],
    dry_run: bool,
    yes: bool,
    json: bool,
) -> int:
    if (run is None) != bool(many):
        raise InvalidValue(
            f"Say what to {action}: either a RUN, or many by --status, --graph, --tenant, "
            "--label or --all."
        )
    if run is None:
        order = BulkOrder(action=action, **many, **arguments)
        result = await _give(where, order, dry_run, yes)
        if json:
            say_json(asdict(result))
        else:
            _say_result(result, f"would be {DONE[action]}" if dry_run else DONE[action])
        return 1 if result.refused else 0
    if dry_run:
        raise InvalidValue("--dry-run counts the runs that match a filter. Name no RUN.")
    async with acting(where, run, _ONE[action], json) as handle:
        await getattr(handle, action)(**arguments)
    return 0


async def _give(where: Where, order: BulkOrder, dry_run: bool, yes: bool) -> BulkResult:
    async with where.session(reading=True) as session:  # no broker, since asking blocks the loop
        runs = await order.select(session)
        if dry_run or not yes:
            trial = await order.give(session, runs, dry_run=True)
            if dry_run or not trial.changed:
                return trial
            _say_result(trial, f"would be {DONE[order.action]}", err=True)
            confirm("Go on, and undo their tools?" if order.undo else "Go on?")
            runs = trial.changed  # so that no more are changed than were counted
    async with where.session() as session:
        done = await order.give(session, runs, dry_run=False)
    return done if yes else BulkResult(trial.matched, done.changed, trial.refused | done.refused)


def _say_result(result: BulkResult, done: str, *, err: bool = False) -> None:
    if not result.matched:
        return say("No run matches.", err=err)
    changed, by_reason = len(result.changed), defaultdict[str, list[str]](list)
    say("1 run matches." if result.matched == 1 else f"{result.matched:,} runs match.", err=err)
    say((f"  {changed:,} {done}", "good" if changed else "plain"), _some(result.changed), err=err)
    if rest := result.matched - changed - len(result.refused):
        say(f"  {rest:,} left alone, with nothing to do", err=err)
    for run, why in result.refused.items():
        by_reason[why].append(run)
    for why, runs in by_reason.items():
        say((f"  {len(runs):,} refused", "warn"), _some(runs), err=err)
        say(f"    {why[0].upper()}{why[1:]}.", err=err)


def _some(runs: list[str]) -> str:
    more = f" and {len(runs) - _SHOWN:,} more" if len(runs) > _SHOWN else ""
    return f": {', '.join(runs[:_SHOWN])}{more}" if runs else ""
