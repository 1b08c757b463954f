"""`doctor`."""

from plait.admin.doctor import examine_runs
from plait.cli.options import Json, Where, argument, command
from plait.cli.terminal import say, say_json
from plait.client.session import check_ref


@command
async def doctor(
    where: Where,
    runs: list[str] | None = argument("The runs to check. Default: all.", None, metavar="[RUN]…"),
    json: Json = False,
) -> int:
    """Check that the log is consistent, and that its runs kept Plait's guarantees."""
    async with where.session(reading=True) as session:
        named = [(await session.row(check_ref(run))).id for run in runs or ()]
        count, findings = await examine_runs(session.store, named)
    if json:
        say_json({"runs": count, "findings": [finding._asdict() for finding in findings]})
        return int(bool(findings))
    for run, seq, problem in findings:
        place = f"Run {run}" * bool(run) + f", event {seq}" * bool(seq)
        say((f"{place}: " if place else "", "bad"), problem)
    say((f"Runs checked: {count}. Faults: {len(findings)}.", "bad" if findings else "good"))
    return int(bool(findings))
