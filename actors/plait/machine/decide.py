"""`decide`: the next moves of a folded run.

A strand gets one move per decision, made from the fold alone. Where a move leads to another,
as a fork leads to its strands, the decision says `more` and the next one follows at once.
"""

from collections.abc import Iterator
from typing import Any, Final, Protocol

from plait.machine.flows import policy_of
from plait.machine.fold import LOST, Fold
from plait.machine.recovery import MAX_DEATHS, MAX_LOSSES, Again, recover
from plait.machine.rows import RunRow, StepRow
from plait.machine.rules import Go, Misfit, Policy, RoutingFailed, Rules, Split
from plait.machine.strands import OpenFork, Strand, first_clash
from plait.protocol import moves
from plait.protocol.messages import View
from plait.protocol.names import END, ROOT, START, UNDO, flow_of, nested_id, outer_id, short_digest
from plait.protocol.records import Decision
from plait.protocol.requests import ConversionRequest, DecisionRequest, Due, StallRequest

MAX_MOVES: Final = 500
EXITS: Final = {"expired": "timeout", "yielded": "yield"}
_SORTS: Final = {"wait": "wait", "child": "wait", "flow": "flow"}  # the others have a body


class ConvertingRules(Rules, Protocol):
    def conversion(self, fold: Fold) -> ConversionRequest | None:
        """For a run that does not fit because an earlier Plait laid its graph out otherwise."""


def decide(
    fold: Fold, rules: ConvertingRules, now: float, *, seals: bool = False
) -> DecisionRequest | ConversionRequest | StallRequest | None:
    """None if the run needs no decision yet. `seals` says that this router has a signing key."""
    run = fold.run
    if run.due is None or (run.due > now and (run.start_at or not run.unrouted)):
        return None
    try:
        return _Decision(fold, rules).make(now, seals)
    except Misfit as misfit:
        return converted(fold, rules, stall(run.id, run.decisions, misfit))


def stop_sealing(run: RunRow) -> DecisionRequest:
    """For a router that cannot seal a run that waits for a seal."""
    return DecisionRequest(run.id, None, Decision(run.decisions + 1, run.seq, []))


def stall(run: str, at: Due | int, why: Misfit) -> StallRequest:
    payload = {"reason": str(why)} | ({"traceback": why.traceback} if why.traceback else {})
    return StallRequest(run, payload, short_digest(str(why)), at)


def converted(
    fold: Fold, rules: ConvertingRules, otherwise: StallRequest
) -> ConversionRequest | StallRequest:
    """What to log for a run that does not fit."""
    try:
        if (conversion := rules.conversion(fold)) and fold.rows.is_acting:
            raise Misfit("it will be converted once the step of an earlier Plait has ended")
    except Misfit as misfit:
        return stall(otherwise.run, otherwise.at, misfit)
    return conversion or otherwise


def check_can_go_on(fold: Fold, rules: ConvertingRules) -> None:
    """As `check_fit`, but a run that can be converted passes."""
    if rules.conversion(fold) is None:
        check_fit(fold, rules)


def check_fit(fold: Fold, rules: Rules) -> None:
    """Raise `Misfit` unless this code has the nodes that the run is at, and can load its state."""
    steps = (step for step in fold.steps.values() if step.declared or not flow_of(step.id))
    nodes = [(step.declared or step.node, step.kind) for step in steps]
    for node, kind in [*nodes, *((journal.node, "flow") for journal in fold.flows.values())]:
        if _SORTS.get(rules.policy(node).kind) != _SORTS.get(kind):
            raise Misfit(f"the node {node!r} is no longer a {kind} node")
    for strand in fold.strands.values():
        ahead = [*strand.fork.targets, strand.fork.join] if strand.fork else []
        for node in [strand.node] if strand.phase in ("leaving", "entering") else ahead:
            if node not in (START, END):
                rules.policy(node)
    root = fold.strands[ROOT]
    state = root.checked_state if root.unchecked else root.state
    if state is not None and (flaw := rules.flaw(state.value)):
        raise Misfit(f"its state does not fit the schema: {flaw.why}", flaw.traceback)


def policy_at(fold: Fold, rules: Rules, step: str, node: str) -> Policy:
    """A node's comes from the code, and that of a flow's call from the log."""
    if (row := fold.steps.get(step)) and row.declared:
        return rules.policy(row.declared)
    logged = fold.flows.call(step) if fold.flows else None
    return policy_of(fold.run, logged.call, step) if logged else rules.policy(node)


class _Decision:
    def __init__(self, fold: Fold, rules: Rules) -> None:
        self.fold, self.run, self.rules = fold, fold.run, rules
        self.moves: list[moves.Move] = []
        self.payload: dict[str, Any] = {}
        self.more = False
        self.failed = False
        self.arrivals: dict[str, int] = {}
        self.diverted: set[str] = set()

    def make(self, now: float, seals: bool) -> DecisionRequest:
        fold, run = self.fold, self.run
        moving = run.end is None and not run.paused  # if not, steps under way are still seen to
        shape = None if run.shape == self.rules.fingerprint else self.rules.fingerprint
        if shape:
            check_fit(fold, self.rules)
        if shape or not run.decisions:
            self._add_defaults()
        if moving and run.deadline is not None and run.deadline <= now:
            self._fail("the run passed its deadline")
        self._sound_alarms()
        self._give_notices()
        self._recover_steps(racing=False)
        if moving:
            self._move_strands()
            self._recover_steps(racing=True)  # last, for a loser's failure must not fail the run
        elif run.unwinding and self.moves:
            self.more = True  # what is left to wind up shows once these have been made
        elif run.unwinding:
            self._unwind()
        decision = Decision(run.decisions + 1, run.seq, self.moves, shape, self.more, seals)
        return DecisionRequest(run.id, self.payload, decision)

    def _has_room(self) -> bool:
        full = self.failed or len(self.moves) >= MAX_MOVES
        self.more |= full
        return not full

    def _add_defaults(self) -> None:
        if defaults := self.rules.defaults(self.fold.state):
            self.payload["defaults"] = defaults

    def _recover_steps(self, *, racing: bool) -> None:
        for step_id in self.fold.ended:
            if not self._has_room():
                break
            if flow_of(step_id) in self.diverted:  # which has abandoned it, and may have closed it
                continue
            strand_id = outer_id(step_id)
            if any(self._races(strand_id)) == racing and not self._lost_race(strand_id):
                self._recover(self.fold.steps[step_id])

    def _move_strands(self) -> None:
        for strand_id in self.fold.moving:
            if not self._has_room():
                break
            if not self._lost_race(strand_id):
                try:
                    self._move(self.fold.strands[strand_id])
                except RoutingFailed as failure:
                    self._fail(str(failure))
                    if failure.traceback:
                        self.payload["tracebacks"] = {"run": failure.traceback}

    def _lost_race(self, strand_id: str) -> bool:
        """Its moves would clash with the join that this decision or the next one makes."""
        if strand_id == ROOT:
            return False
        return any(race.arrived or race.id in self.arrivals for race in self._races(strand_id))

    def _races(self, strand_id: str) -> Iterator[OpenFork]:
        while strand_id and strand_id in self.fold.strands and self.run.end is None:
            parent, fork = self.fold.fork_of(strand_id)
            if fork.first:
                yield fork
            strand_id = parent.id

    def _move(self, strand: Strand) -> None:
        if strand.fork:
            if strand.fork.done:
                return self._join(strand, strand.fork)
            return self._start_strands(strand, strand.fork)
        if strand.unchecked and (flaw := self.rules.flaw(strand.state.value, strand.unchecked)):
            check_fit(self.fold, self.rules)
            raise RoutingFailed(f"the state does not fit its schema: {flaw.why}", flaw.traceback)
        if strand.phase == "entering":
            return self._enter(strand, strand.node, None, "join")
        match self.rules.route(strand.node, strand.via, strand.view(self.run.seq)):
            case Go(to, edge):
                self._enter(strand, to, strand.node, edge)
            case Split() as split:
                self._fork(strand, split)

    def _enter(self, strand: Strand, node: str, source: str | None, edge: str) -> None:
        fork = self.fold.fork_of(strand.id)[1] if strand.id else None
        if fork and node == fork.join:
            self.moves.append(
                moves.ArriveMove(strand=strand.id, node=node, source=source, edge=edge)
            )
            self.arrivals[fork.id] = self.arrivals.get(fork.id, 0) + 1
            last = len(fork.arrived) + self.arrivals[fork.id] == fork.count
            self.more |= last or fork.first or fork.started < fork.count
        elif fork and node == END:
            raise Misfit(f"a strand now leads to END, and not to its join {fork.join!r}")
        elif node == END:
            self.moves.append(moves.CompleteMove(source=source, edge=edge))
        elif self.rules.max_steps is not None and strand.steps >= self.rules.max_steps:
            raise RoutingFailed(
                f"{node!r} would be step {strand.steps + 1} of one strand, and max_steps is "
                f"{self.rules.max_steps}. End the loop, or raise the graph's max_steps."
            )
        else:
            step = nested_id(strand.id, strand.numbered + 1)
            self._schedule(step, node, strand.view(self.run.seq), source, edge)

    def _schedule(
        self,
        step: str,
        node: str,
        view: View,
        source: str | None = None,
        edge: str | None = None,
        duty: moves.Duty = "node",
    ) -> None:
        policy = policy_at(self.fold, self.rules, step, node)
        has_body = policy.kind not in _SORTS
        lanes = self.rules.lanes(node, policy.pool, view, strict=duty == "node") if has_body else []
        move = moves.StepMove(
            step=step,
            node=node,
            source=source,
            edge=edge,
            duty=duty,
            kind=policy.kind,
            queue=policy.queue,
            lanes=lanes,
            undoable=bool(policy.undo) and duty == "node",
            yields_to=policy.yields_to,
            tell=bool(self.rules.hook) and policy.kind in ("tool", "child"),
        )
        self.moves.append(move)
        if node in self.fold.breakpoints:
            self.moves.append(moves.PauseMove(node))

    def _fork(self, strand: Strand, split: Split) -> None:
        move = moves.ForkMove(
            strand=strand.id,
            source=strand.node,
            first=bool(split.first),
            concurrency=split.concurrency,
            like=split.item_like,
            to=split.to,
            join=split.join,
            count=len(split.to if split.items is None else split.items),
        )
        self.moves.append(move)
        if split.items is not None:
            fork_id = nested_id(strand.id, strand.numbered + 1)
            self.payload.setdefault("items", {})[fork_id] = split.items
        self.more = True

    def _start_strands(self, strand: Strand, fork: OpenFork) -> None:
        if fork.first and fork.id in self.arrivals:
            return
        view = strand.view(self.run.seq)
        for index in fork.startable:
            if not self._has_room():
                break
            if fork.items is not None:
                view = View(view.seq, view.state, fork.items[index], fork.item_like)
            node = fork.targets[index if fork.items is None else 0]
            step = nested_id(nested_id(fork.id, index), 1)
            self._schedule(step, node, view, strand.node, "fork")

    def _join(self, strand: Strand, fork: OpenFork) -> None:
        if clash := first_clash(self.fold.contributors(fork), self.rules.local):
            field, one, other = clash
            raise RoutingFailed(
                f"strands {one.id} ({one.node}) and {other.id} ({other.node}) replace {field!r} "
                "with different values. Give the field a reducer, or mark it `local`."
            )
        losers = None
        if fork.first:
            inner = self.fold.inner_strands(strand)
            losers = [nested_id(s.id, s.numbered) for s in inner if s.phase == "step"]
        self.moves.append(moves.JoinMove(strand.id, fork.join, self.rules.local, losers))
        self.more = True

    def _recover(self, step: StepRow) -> None:
        policy = policy_at(self.fold, self.rules, step.id, step.node)
        verdict = recover(self.run, step, policy)
        via = EXITS.get(step.result or "", "error")
        if isinstance(verdict, Again):
            at, check, not_done = verdict
            grace = policy.grace if not_done else None
            self.moves.append(
                moves.AgainMove(step.id, step.node, policy.queue, at, not_done, grace, check)
            )
        elif verdict == "doubt":
            tell = step.tell and bool(self.rules.hook)
            self.moves.append(moves.DoubtMove(step.id, step.node, tell))
            self._explain(step.id, f"{step.node} is in doubt: {self._cause(step)}")
            self.more |= tell
        elif step.abandoned or step.duty == "hook":
            self.moves.append(moves.CloseMove(step.id, step.node))
        elif self.run.paused:
            return  # whoever paused it sees the failure first
        elif via in policy.exits or "error" in policy.exits:
            via = via if via in policy.exits else "error"
            self.moves.append(moves.DivertMove(step.id, step.node, via))
            self.diverted.add(step.id)
            self._explain(step.id, f"{step.node}: {self._cause(step)}")
            self.more = True
        else:
            self._fail(f"{step.node}: {self._cause(step)}", step)

    def _cause(self, step: StepRow) -> str:
        if step.result == "expired":
            return "nobody answered before its deadline"
        if max(step.deaths, step.check_deaths) >= MAX_DEATHS:
            return (
                f"{'it' if step.deaths >= MAX_DEATHS else 'its reconcile function'} kills or "
                f"freezes its process. Its worker died {MAX_DEATHS} times in a row, the last two "
                "with no other step under way. Look for a crash, a lack of memory, or one long "
                "call that holds the GIL."
            )
        if step.losses >= MAX_LOSSES:
            return f"its worker was lost {step.losses} times. Does the step kill its process?"
        return self.fold.errors.get(step.id, LOST)

    def _explain(self, about: str, error: str) -> None:
        self.payload.setdefault("errors", {})[about] = error

    def _fail(self, error: str, step: StepRow | None = None) -> None:
        first = self.run.end is None
        tell = bool(self.rules.hook and (first or (step and step.duty == "undo")))
        undo = first and self._has_acted(step)
        of, node = (step.id, step.node) if step else (None, None)
        self.moves.append(moves.FailMove(of, node, tell, undo))
        self._explain(step.id if step else "run", error)
        self.failed = True
        self.more |= tell or undo

    def _has_acted(self, failed: StepRow | None) -> bool:
        """Whether a step that can be undone has finished, or yet may."""
        others = (step for step in self.fold.steps.values() if step is not failed)
        return bool(self.fold.undoable) or any(
            step.undoable and (step.phase == "claimed" or step.unsure or step.child)
            for step in others
        )

    def _sound_alarms(self) -> None:
        if self.fold.alarms:
            if self.rules.hook is None:
                raise Misfit("its failure hook is gone")
            for number in range(len(self.fold.alarms)):
                step = f"hook-{self.fold.hooks + number + 1}"
                self._schedule(step, self.rules.hook, View(0, self.fold.state), duty="hook")

    def _give_notices(self) -> None:
        if (hook := self.rules.on_wait) and self.run.end != "cancelled":
            for step in self.fold.notices:
                if not self._has_room():
                    break
                self._schedule(step, hook, View(0, self.fold.state), duty="hook")

    def _unwind(self) -> None:
        """Undo one step at a time, once nothing else can act."""
        steps = list(self.fold.steps.values())
        hooks = any(step.duty == "hook" for step in steps)
        acting = [step for step in steps if step.duty != "hook"] if self.run.undo else []
        if any(step.phase != "failed" for step in acting):
            return
        if self.run.undo and self.fold.undoable and not acting:
            step, node = self.fold.undoable[-1]
            undo = policy_at(self.fold, self.rules, step, node).undo
            if undo is None:
                raise Misfit(f"the node {node!r} has lost its undo")
            view = self.fold.kept_view(step) or View(0, self.fold.state)
            self._schedule(step + UNDO, undo, view, duty="undo")
        elif not hooks:
            self.moves.append(moves.UnwoundMove(undo_failed=bool(acting)))
