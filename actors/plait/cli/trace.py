"""Printing a run: its trace, its snapshot, and what to type next."""

import shlex
from collections.abc import Iterable
from typing import Any, Final

from plait.audit.narrator import Note
from plait.audit.natives import plain
from plait.audit.story import adopted, agents
from plait.audit.story.conversations import MAILBOX
from plait.audit.story.entries import LONGEST
from plait.audit.wording import WIDTH, path_text, time_text, usage_text, value_text
from plait.cli.examples import Example, example_of
from plait.cli.options import Where
from plait.cli.terminal import STATUS_TONES, say
from plait.client import Client
from plait.client.inbox import answer_schema
from plait.client.patches import checked_result
from plait.client.session import session_of
from plait.client.unserved import why_unserved
from plait.machine.snapshot import Doubt, Snapshot, Wait, item_of, moment
from plait.protocol.errors import InvalidValue
from plait.protocol.names import UNDO, flow_of, split_ref, step_ref
from plait.protocol.shares import DEFAULT_PRIORITY

_REPLY: Final = 400  # characters of a chat's last reply, which its story has whole


def say_by_step(lines: Iterable[Note]) -> None:
    """Each step's lines together, however its strand was interleaved with others."""
    groups: list[list[Note]] = []
    current: dict[str, list[Note]] = {}
    for line in lines:
        if line.step and line.opens:
            current.pop(flow_of(line.step), None)  # a flow's end is told after its calls
        if line.step in current:
            current[line.step].append(line)
        else:
            groups.append([line])
            if line.step:
                current[line.step] = groups[-1]
    for group in groups:
        for line in group:
            say_line(line, named=not group[0].opens)


def say_line(line: Note, *, named: bool = False, err: bool = False) -> None:
    margin = f"{line.seq:>4}  {moment(line.time):%H:%M:%S}  "
    indent = "" if line.opens or line.step is None else "    "
    step = f"step {line.step}: " if line.opens else f"[{line.step}] " if named and indent else ""
    say((margin, "quiet"), (indent + step + line.text, line.tone), err=err)
    for detail in line.details:
        say(" " * len(margin) + indent + "  " + detail, err=err)


def say_snapshot(snapshot: Snapshot, width: int | None = WIDTH, *, told: bool = False) -> None:
    """`told` says that its story has been printed, which has an agent's input and answer."""
    state = snapshot.state
    outward = _outward(state, told=told) if width else None
    say(
        (f"Run {snapshot.id}", "title"),
        f" of {snapshot.graph}, version {snapshot.version}: ",
        (snapshot.status, STATUS_TONES[snapshot.status]),
    )
    if snapshot.tenant:
        say(("  tenant: ", "quiet"), snapshot.tenant)
    if snapshot.priority != DEFAULT_PRIORITY:
        say(("  priority: ", "quiet"), str(snapshot.priority))
    if snapshot.path and outward is None and not told:
        say(("  path: ", "quiet"), path_text(snapshot.path, width))
    if snapshot.erased:
        say(("  state: ", "quiet"), "unknown, because its payloads were erased or left out")
    for name, value in (state if outward is None else outward).items():
        say(f"  {name} = {value_text(value, None if outward and name == 'answer' else width)}")
    if snapshot.usage:
        say(("  usage: ", "quiet"), usage_text(snapshot.usage))
    for each in snapshot.progress:
        said = value_text(each.value, width)
        say(("  progress: ", "quiet"), f"{each.name} (step {each.step}) {said}")
    for signal in snapshot.unread:
        name = signal.name if signal.key is None else f"{signal.name} for the key {signal.key!r}"
        say(("  unread: ", "warn"), f"{name} {value_text(signal.value, width)}")
    for label, text in ("error", snapshot.error), ("stalled", snapshot.stalled):
        for line in (text or "").splitlines():
            say((f"  {label}: ", "bad"), line)


def _outward(state: dict[str, Any], *, told: bool) -> dict[str, Any] | None:
    """An agent's state without what only its loop reads. None for any other."""
    if state.keys() >= adopted.FIELDS:
        names = () if told else ("input", "output", "answer")
        return {name: plain(state[name]) for name in names if state[name] is not None}
    if not state.keys() >= agents.FIELDS:
        return None
    inner = agents.FIELDS | agents.OTHER_FIELDS | ({"answer"} if told else set())
    inner |= agents.OLD_FIELDS if state.keys() >= agents.OLD_FIELDS else set()
    inner |= {name for name in ("answer", "output") if state.get(name) is None}
    return {name: value for name, value in state.items() if name not in inner}


async def say_next(
    client: Client, where: Where, snapshot: Snapshot, app: str | None = None, *, err: bool = False
) -> None:
    def offer(why: str, name: str, *words: str, options: Iterable[str] = ()) -> None:
        flags = [*options, *where.flags]
        dashed = any(word.startswith("-") for word in words)
        rest = [*flags, "--", *words] if dashed else [*words, *flags]
        if why:
            say(err=err)
            say(why, err=err)
        say(("  " + shlex.join(["plait", name, *rest]), "title"), err=err)

    run, needs = snapshot.id, [wait for wait in snapshot.waits if wait.kind != "sleep"]
    for wait in snapshot.waits[:10]:
        until = f" until {time_text(wait.deadline.timestamp())}" if wait.deadline else ""
        if wait.kind == "sleep":
            say(f"{wait.name} sleeps{until}.", err=err)
            continue
        width = _REPLY if wait.name == MAILBOX else LONGEST  # what is decided on is not cut short
        question = "" if wait.question is None else f": {value_text(wait.question, width)}"
        item = await _item(client, run, wait.step)
        name = wait.name if item is None else f"{wait.name} for {value_text(item, LONGEST)}"
        options = ["--step", wait.step] + (["--role", wait.allow[0]] if wait.allow else [])
        keyed = "" if wait.key is None else f" for the key {wait.key!r}"
        answer = await _answer_example(client, run, wait)
        problem = f" (the last answer was sent back: {wait.problem})" if wait.problem else ""
        why = f"{name} waits{keyed}{until}{question}{problem}"
        offer(why, "signal", run, wait.name, answer.json, options=options + answer.options)
    for doubt in snapshot.doubts[:10]:
        given = doubt.item if doubt.arguments is None else doubt.arguments
        call = doubt.name if given is None else f"{doubt.name} for {value_text(given, LONGEST)}"
        if flow_of(doubt.step) and (item := await _item(client, run, doubt.step)) is not None:
            call += f", in the item {value_text(item, LONGEST)},"
        advice, result = await _giving_a_result(client, run, doubt)
        why = (
            f"{call} is in doubt ({doubt.cause}). Find out whether the call with the key "
            f"{doubt.key} happened, and type one of these{advice}."
        )
        offer(why, "resolve", run, doubt.id, options=["--happened", *result])
        offer("", "resolve", run, doubt.id, options=["--not-done"])
    if (more := max(0, len(snapshot.waits) - 10) + max(0, len(snapshot.doubts) - 10)) > 0:
        say(f"… and {more} more, which --json lists.", err=err)
    row = await session_of(client).row(run)
    if row.erased:
        return
    moving = snapshot.status == "running" and not (snapshot.stalled or app)
    if moving and (reason := await why_unserved(session_of(client).connection, run)):
        say(("It waits: ", "warn"), reason, err=err)
    retry = row.undo_failed or (snapshot.status == "failed" and not row.undo)
    if retry:
        offer("Once the cause is mended, take up what failed:", "retry", run)
    if snapshot.status == "paused":
        offer("To let it go on:", "resume", run)
    if app and (snapshot.waits or snapshot.doubts or retry or snapshot.status == "paused"):
        then = "Then, unless" if needs or not snapshot.waits else "After that, unless"
        offer(f"{then} a worker is running, carry on with:", "run", app, options=["--id", run])


async def _giving_a_result(client: Client, run: str, doubt: Doubt) -> tuple[str, list[str]]:
    """How to do so, and the options to edit if its flow cannot go on without one."""
    session, (owner, step) = session_of(client), split_ref(step_ref(run, doubt.step))
    logged = (await session.connection.cache.fold(owner)).flows.call(step)
    if logged is None or logged.call.declared:
        return f"; --{'patch' if doubt.arguments is None else 'result'} JSON gives its result", []
    if step.endswith(UNDO):
        return "", []
    try:
        checked_result(logged, None, "result", session.settings.max_value)
    except InvalidValue:
        json, options = example_of(logged.returns)
        return ", with its real result for the example", ["--result", json, *options]
    return "; --result JSON gives its result", []


async def _item(client: Client, run: str, step: str) -> Any:
    owner, step = split_ref(step_ref(run, step))
    fold = await session_of(client).connection.cache.fold(owner)
    return item_of(fold, fold.steps[step]) if step in fold.steps else None


async def _answer_example(client: Client, run: str, wait: Wait) -> Example:
    session, (owner, step) = session_of(client), split_ref(step_ref(run, wait.step))
    fold = await session.connection.cache.fold(owner)
    return example_of(answer_schema(await session.shape(owner), fold.flows.call(step), wait.name))
