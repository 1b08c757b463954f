"""Write the test vectors: python schemas/vectors/make.py

Plait's own core decides, chains and seals them, with a fixed clock, fixed salts and the test key.
"""

import json
from base64 import b64decode
from dataclasses import replace as evolved
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from msgspec.structs import replace

from plait import END, START, Graph
from plait.audit.records.export import event_line, heading, last_line, shape_line, spell
from plait.graph.flows.rounds import declared_call
from plait.graph.graph import add_node, declared_of, programs_of
from plait.graph.nodes import RoundsSpec
from plait.graph.starts import start_request
from plait.machine.batch import Batch
from plait.machine.decide import decide
from plait.machine.fold import fold
from plait.protocol.events import FORMAT, Event, pack_payload, read_event
from plait.protocol.records import Call, Calls, Conversion, Outcome, Pause, Question, Restore
from plait.protocol.requests import (
    AnswerRequest,
    CallsRequest,
    ClaimRequest,
    CollectRequest,
    ConversionRequest,
    Due,
    Entry,
    KeepRequest,
    OrderRequest,
    OutcomeRequest,
    QuestionRequest,
    ResolutionRequest,
    SealRequest,
    SignalRequest,
)
from plait.protocol.values import pack

RUN, CHILD = "refund-7", "refund-7::2"
TEST_KEY = Ed25519PrivateKey.from_private_bytes(sha256(b"plait test key").digest())
OTHER_KEY = Ed25519PrivateKey.from_private_bytes(sha256(b"plait other key").digest())


class State(TypedDict, total=False):
    amount: int
    approved: bool
    receipt: str


def graphs():
    payout = Graph("payout", State)
    payout.edge(START, payout.tool(lambda state: {"receipt": "N° 1"}, name="pay"))
    payout.edge("pay", END)
    refund = Graph("refund", State)
    refund.edge(START, refund.wait("approve", into="approved", ask="Refund 40 €?"))
    refund.edge("approve", refund.child("payout", payout))
    refund.edge("payout", END)
    return refund, payout


def due(step="1", turn=1):
    return Due(step, turn, read=0)


ASK = QuestionRequest(RUN, {"question": "Refund 40 €?"}, due(), Question())
APPROVED = {"patch": [["replace", "approved", True]]}
ANSWER = AnswerRequest(RUN, {**APPROVED, "by": "finance"}, "1", "approve", roles=[])
CLAIM = ClaimRequest(CHILD, None, due(), "once")
COLLECT = CollectRequest(RUN, None, due("2", turn=2), succeeded=True)


class Recording:
    def __init__(self, first_key, key, amount=40):
        self.begin()
        self.start(RUN, amount)
        self.log("waiter", ASK)
        self.seal(RUN, first_key)
        self.log("client", ANSWER)
        self.decide(RUN)
        self.start(CHILD, amount)
        self.log("worker", CLAIM)
        paid = {"patch": [["replace", "receipt", "N° 1"]], "facts": {"reference": 2**70}}
        self.log("worker", OutcomeRequest(CHILD, paid, "1", "pay", 1, Outcome(1, "success")))
        self.decide(CHILD)
        self.seal(CHILD, key)
        self.log("waiter", COLLECT)
        self.decide(RUN)
        self.seal(RUN, key)

    def begin(self):
        self.batch = Batch(1_800_000_000.0)
        named = {program.name: program for program in programs_of(graphs())}
        self.programs = {RUN: named["refund"], CHILD: named["payout"]}

    def log(self, actor, request):
        self.batch.now += 0.25
        salt = sha256(b"salt %d" % len(self.batch.events)).digest()[:16]
        receipt = self.batch.add(Entry(request, actor, 0, pack_payload(request.payload, salt)))
        assert receipt.event, (request, receipt.refusal)

    def events(self, run):
        return [event for event, _ in self.batch.events if event.run == run]

    def start(self, run, amount):
        nonce = sha256(run.encode()).digest()[:12]
        start = start_request(run, self.programs[run], {"amount": amount}, nonce, 1000)
        self.log("client" if run == RUN else "waiter", start)
        self.decide(run)

    def decide(self, run):
        folded = fold(run, self.events(run))
        self.log("router", decide(folded, self.programs[run], self.batch.now, seals=True))

    def seal(self, run, key):
        signer = SimpleNamespace(public=key.public_key().public_bytes_raw(), sign=key.sign)
        self.log("router", SealRequest(run, None, self.events(run)[-1].hash, signer))

    def lines(self, run):
        return [shape_line(self.programs[run].shape), *map(event_line, self.events(run))]


class SentBack(Recording):
    """A first answer is sent back and a second accepted. Then the child's worker dies."""

    def __init__(self):
        self.begin()
        self.start(RUN, 40)
        self.log("waiter", ASK)
        self.log("client", replace(ANSWER, unchecked=True))
        self.log(
            "waiter",
            QuestionRequest(RUN, {"problem": "not today"}, due(turn=2), Question(again=True)),
        )
        self.log("client", replace(ANSWER, unchecked=True))
        self.log("waiter", CollectRequest(RUN, APPROVED, due(turn=3), succeeded=True))
        self.decide(RUN)
        self.start(CHILD, 40)
        self.log("worker", CLAIM)
        lost = Outcome(1, "lost", "worker", died=True)
        self.log("router", OutcomeRequest(CHILD, None, "1", "pay", 1, lost))
        self.decide(CHILD)
        for run in CHILD, RUN:
            self.seal(run, TEST_KEY)


class Restored(Recording):
    """The run is marked while it waits, so its child's tool is in doubt until a person speaks."""

    def __init__(self):
        self.begin()
        ops = {"by": "ops"}
        self.start(RUN, 40)
        self.log("waiter", ASK)
        self.log("client", OrderRequest(RUN, ops, Restore("keyed")))
        self.log("client", ANSWER)
        self.decide(RUN)
        start = start_request(CHILD, self.programs[CHILD], {"amount": 40}, b"", 1000)
        # Its parent's step gives it its nonce and its mark.
        self.log("waiter", replace(start, parent=due("2")))
        self.decide(CHILD)
        self.log("worker", CLAIM)
        self.decide(CHILD)
        self.log("client", ResolutionRequest(CHILD, ops, "1", 1, happened=True))
        self.decide(CHILD)
        self.log("waiter", COLLECT)
        self.decide(RUN)
        for run in CHILD, RUN:
            self.log("client", OrderRequest(run, ops, Restore(clear=True)))
            self.seal(run, TEST_KEY)


class OfATenant(Recording):
    """The run has a tenant and a priority, which its step passes on to the child."""

    def start(self, run, amount):
        nonce = sha256(run.encode()).digest()[:12]
        asked = (run, self.programs[run], {"amount": amount}, nonce, 1000)
        if run == RUN:
            self.log("client", start_request(*asked, "acme", 2))
        else:
            self.log("waiter", replace(start_request(*asked), parent=due("2")))
        self.decide(run)


class Flow(Recording):
    """A model and a question side by side, and then a payment whose worker dies."""

    def __init__(self):
        self.begin()
        graph = Graph("refund", State)
        graph.chain(START, graph.flow(self.settle, pools=["bank"]), END)
        self.programs = {RUN: programs_of([graph])[0]}
        self.start(RUN, 40)
        assess, approve = (
            Call(step="1~1", node="assess", kind="model"),
            Call(step="1~2", node="approve", kind="wait"),
        )
        asked = {"arguments": "Refund 40 €?", "returns": {"type": "boolean"}}
        self.calls(1, [assess, approve], {"1~1": {"arguments": {"amount": 40}}, "1~2": asked})
        self.log("waiter", replace(ASK, due=due("1~2"), question=Question(exact=True)))
        self.log("worker", ClaimRequest(RUN, None, due("1~1"), "none"))
        assessed = OutcomeRequest(RUN, {"result": 35}, "1~1", "assess", 1, Outcome(1, "success"))
        self.log("worker", assessed)
        self.log("client", replace(ANSWER, payload={"value": True, "by": "finance"}, step="1~2"))
        pay = Call(step="1~3", node="pay", kind="tool", pool="bank", effect="once")
        self.calls(2, [pay], {"1~3": {"arguments": {"amount": 35}, "returns": {"type": "string"}}})
        self.log("worker", ClaimRequest(RUN, None, due("1~3"), "once"))
        lost = Outcome(1, "lost", "worker", died=True)
        self.log("router", OutcomeRequest(RUN, None, "1~3", "pay", 1, lost))
        self.decide(RUN)
        self.log("client", ResolutionRequest(RUN, {"result": "N° 1", "by": "ops"}, "1~3", 1, True))
        paid = {"patch": [["replace", "receipt", "N° 1"]]}
        self.log("waiter", CollectRequest(RUN, paid, due(turn=3), succeeded=True))
        self.decide(RUN)
        self.seal(RUN, TEST_KEY)

    @staticmethod
    async def settle(state, ctx):
        """Only its name is used."""

    def calls(self, turn, calls, said):
        record = Calls(len(self.events(RUN)), calls)
        self.log("waiter", CallsRequest(RUN, {"calls": said}, due(turn=turn), record))


class Converted(Recording):
    """A tool's step is in doubt when its run becomes a flow that works in rounds."""

    def __init__(self):
        self.begin()
        old, new = Graph("refund", State), Graph("refund", State)
        for graph in old, new:
            graph.drain("message", into="receipt")
        old.chain(START, old.tool(lambda: None, name="pay"), "message", END)
        add_node(new, RoundsSpec("loop", "flow", plan=self, mailbox="message", closed=True))
        add_node(new, evolved(declared_of(old).nodes["pay"], called=True, deferred=True))
        new.chain(START, "loop", "message", END)
        [before], [after] = programs_of([old]), programs_of([new])
        self.programs, self.later_shape = {RUN: before}, after.shape
        self.start(RUN, 40)
        self.log("worker", ClaimRequest(RUN, None, due(), "once"))
        lost = Outcome(1, "lost", "worker", died=True)
        self.log("router", OutcomeRequest(RUN, None, "1", "pay", 1, lost))
        self.decide(RUN)
        pay = declared_call("2~1-1", "pay", after.nodes["pay"])
        said = {"arguments": {"amount": 40}, "item": {"id": "c1", "name": "pay"}}
        record = Conversion(after.fingerprint, "2", "loop", [replace(pay, was="1")])
        self.log(
            "router", ConversionRequest(RUN, {"patch": [], "calls": {pay.step: said}}, record, 5)
        )
        self.log(
            "client",
            SignalRequest(RUN, {"patch": [["replace", "receipt", "N° 1"]]}, "message", None),
        )
        self.log("client", ResolutionRequest(RUN, APPROVED, pay.step, 1, True))
        calls = Calls(8, [replace(pay, step="2~2-1")], round=2, mailbox="message", taken=1)
        changes = {"changes": [pay.step, [["replace", "amount", 5]], 7]}
        self.log("waiter", CallsRequest(RUN, changes, Due("2", 1, read=8), calls))
        self.log("client", OrderRequest(RUN, None, Pause()))
        self.log("router", decide(fold(RUN, self.events(RUN)), after, self.batch.now, seals=True))
        self.seal(RUN, TEST_KEY)

    def flaws(self, layout):
        return []

    def lines(self, run):
        lines = super().lines(run)
        return [*lines[:6], shape_line(self.later_shape), *lines[6:]]


class Killed(Recording):
    """A model's worker is given up on, with an estimate. Its late result has the true counts."""

    def __init__(self):
        self.begin()
        graph = Graph("refund", State)
        graph.chain(START, graph.model(lambda state: {"amount": 35}, name="assess"), END)
        self.programs = {RUN: programs_of([graph])[0]}
        self.start(RUN, 40)
        self.log("worker", ClaimRequest(RUN, None, due(), "none"))
        known = {
            "facts": {"usage": {"input_tokens": 90, "output_tokens": 7, "estimated_tokens": 7}}
        }
        lost = Outcome(1, "lost", "worker", died=True)
        self.log("router", OutcomeRequest(RUN, known, "1", "assess", 1, lost))
        used = {"usage": {"input_tokens": 90, "output_tokens": 20}}
        late = {"patch": [["replace", "amount", 35]], "facts": used}
        self.log("worker", OutcomeRequest(RUN, late, "1", "assess", 1, Outcome(1, "success")))
        self.decide(RUN)
        self.seal(RUN, TEST_KEY)


class Keyed(Recording):
    """The hook hears of the first wait. A signal comes early for the second, which picks it up."""

    def __init__(self):
        self.begin()
        graph = Graph("refund", State)
        graph.wait("approve", into="approved")
        graph.chain(START, "approve", graph.wait("shipped", key="order-7"), END)
        graph.on_wait(lambda: None, name="tell")
        self.programs = {RUN: programs_of([graph])[0]}
        self.start(RUN, 40)
        said = {"key": "order-7", "by": "carrier", "value": "today"}
        self.log("client", KeepRequest(RUN, said, "shipped", None, {}))
        self.log("waiter", QuestionRequest(RUN, None, due(), Question(), notify=[RUN]))
        self.decide(RUN)
        self.log("worker", ClaimRequest(RUN, None, due("notice-5"), "none"))
        self.log("worker", OutcomeRequest(RUN, None, "notice-5", "tell", 1, Outcome(1, "success")))
        self.log("client", AnswerRequest(RUN, APPROVED, "1", "approve", []))
        self.decide(RUN)
        asked = QuestionRequest(RUN, {"key": "order-7"}, due("2"), Question(keyed=True))
        answer = pack_payload(said, sha256(b"salt").digest()[:16])
        self.log(
            "waiter", replace(asked, seen={f"{RUN}::@3": 3}, pickups=[(RUN, 3)], answer=answer)
        )
        self.decide(RUN)
        self.seal(RUN, TEST_KEY)


def file(lines, payloads=True):
    count = sum(line["type"] != "shape" for line in lines)
    return "".join(map(spell, [heading(RUN, payloads), *lines, last_line(count)]))


def event_of(line, payload=None):
    envelope, own = (b64decode(line["bytes"][part]) for part in ("envelope", "payload"))
    return read_event(line["run"], line["seq"], envelope, own if payload is None else payload)


def without_payload(line):
    return line if line["type"] == "shape" else event_line(event_of(line, b""))


def rewritten(lines, index, *, rechain, **changes):
    """What someone without the key can do: change an event, and mend every hash after it."""
    lines = list(lines)
    for at in range(index, len(lines) if rechain else index + 1):
        event = event_of(lines[at])
        names = ("run", "seq", "type", "time", "actor", "node", "step", "attempt", "data")
        fields = {name: getattr(event, name) for name in names} | (changes if at == index else {})
        previous = bytes.fromhex(lines[at - 1]["hash"])
        values = (*fields.values(), event.digest, previous)
        lines[at] = event_line(Event(*values, pack([FORMAT, *values]), event.payload_bytes))
    return lines


def vectors():
    """Each file's text, by its name."""
    real, other = Recording(TEST_KEY, TEST_KEY), Recording(TEST_KEY, TEST_KEY, 4000)
    rotated, forged = Recording(OTHER_KEY, TEST_KEY), Recording(TEST_KEY, OTHER_KEY)
    parent, child = real.lines(RUN), real.lines(CHILD)
    restored, sent_back = Restored(), SentBack()
    marked, marked_child = restored.lines(RUN), restored.lines(CHILD)
    flow = Flow().lines(RUN)
    (pay,) = flow[8]["data"]["calls"]
    renamed_call = rewritten(
        flow, 8, rechain=True, data={"read": 7, "calls": [pay | {"node": "log"}]}
    )
    unmarked = rewritten(marked, 4, rechain=True, data={"clear": True})
    whole, answer = parent + child, 5  # after the shape, so an event's index is its seq

    def edited(index, **changes):
        return file([*whole[:index], whole[index] | changes, *whole[index + 1 :]])

    richer = other.lines(RUN)[1]
    mixed = parent[1]["bytes"] | {"payload": richer["bytes"]["payload"]}
    renamed = parent[0]["shape"] | {"name": "gift"}

    def changed(index, rechain=True, **changes):
        return file(rewritten(parent, index, rechain=rechain, **changes) + child)

    acme = OfATenant(TEST_KEY, TEST_KEY)
    of_a_tenant = acme.lines(RUN) + acme.lines(CHILD)

    accepted = {
        "sealed": (file(whole), {RUN: 11, CHILD: 6}),
        "no-payloads": (file([*map(without_payload, whole)], False), {RUN: 11, CHILD: 6}),
        "rotated-key": (file(rotated.lines(RUN) + rotated.lines(CHILD)), {RUN: 11, CHILD: 6}),
        "child-sealed-by-parent": (file(whole[:-1]), {RUN: 11, CHILD: 5}),
        "cut-back-to-a-seal": (file(parent[:5]), {RUN: 4}),
        "unsealed-tail": (file(parent[:7]), {RUN: 4}),
        "restored": (file(marked + marked_child), {RUN: 14, CHILD: 9}),
        "late-usage": (file(Killed().lines(RUN)), {RUN: 7}),
        "sent-back": (file(sent_back.lines(RUN) + sent_back.lines(CHILD)), {RUN: 11, CHILD: 6}),
        "flow": (file(flow), {RUN: 15}),
        "tenant": (file(of_a_tenant), {RUN: 11, CHILD: 6}),
        "converted": (file(Converted().lines(RUN)), {RUN: 12}),
        "keyed": (file(Keyed().lines(RUN)), {RUN: 15}),
    }
    rejected = {
        "cut-off": (file(whole).rpartition('{"type": "end"')[0], "frame", 20),
        "repeated-key": (file(whole).replace('"by": ', '"by": "board", "by": '), "syntax", 7),
        "newer-format": (file(whole).replace('"format": 1', '"format": 2'), "format", 1),
        "unknown-type": (changed(11, type="bless"), "format", 13),
        "edited-shape": (edited(0, shape=renamed), "shape", 2),
        "edited-text": (edited(answer, payload={"by": "board"}), "readable", 7),
        "swapped-payload": (edited(1, payload=richer["payload"], bytes=mixed), "digest", 3),
        "removed-event": (file(whole[:answer] + whole[answer + 1 :]), "chain", 7),
        "edited-envelope": (changed(answer, False, actor="board"), "chain", 8),
        "rewritten-chain": (changed(answer, actor="board"), "seal", 13),
        "backdated-seal": (changed(11, time=1_700_000_000.0), "seal", 13),
        "other-key": (file(forged.lines(RUN) + forged.lines(CHILD)), "key", 21),
        "no-seal": (file(parent[:4]), "key", 6),
        "missing-child": (file(parent), "child", 14),
        "swapped-child": (file(parent + other.lines(CHILD)), "child", 21),
        "edited-mark": (file(unmarked + marked_child), "seal", 16),
        "edited-call": (file(renamed_call), "seal", 17),
    }
    public = TEST_KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    files, expected = {"test-key.pub": public.decode()}, {}
    for name, (text, sealed) in accepted.items():
        files[f"accept/{name}.jsonl"], expected[f"accept/{name}.jsonl"] = text, {"sealed": sealed}
    for name, (text, rule, line) in rejected.items():
        files[f"reject/{name}.jsonl"] = text
        expected[f"reject/{name}.jsonl"] = {"rule": rule, "line": line}
    return files | {"expected.json": json.dumps(expected, indent=2) + "\n"}


if __name__ == "__main__":
    for name, text in vectors().items():
        path = Path(__file__).parent / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
