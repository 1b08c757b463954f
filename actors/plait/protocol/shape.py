"""A graph without its code: nodes, edges and the JSON Schema of its state."""

import json
from hashlib import sha256
from typing import Any, Final, NotRequired, TypedDict

from plait.protocol.moves import Kind
from plait.protocol.names import queue_name
from plait.protocol.records import Effect

CALL_KINDS: Final[tuple[Kind, ...]] = ("model", "tool", "retrieve", "compute")


class NodeShape(TypedDict):
    kind: Kind
    pool: str
    queue: str
    effect: Effect
    duty: NotRequired[str]  # "undo" or "hook": no edge leads to such a node
    transactional: NotRequired[bool]
    reconcile: NotRequired[bool]
    into: NotRequired[str]
    wait: NotRequired[str]  # "question", "mailbox", "drain" or "sleep"
    item: NotRequired[bool]  # a signal is one item of `into`
    mailbox: NotRequired[str]
    keyed: NotRequired[bool]
    graph: NotRequired[str]  # a child's
    pools: NotRequired[list[str]]  # that a flow's calls may use
    called: NotRequired[bool]  # no edge leads to it: a flow opens its steps as calls
    closed: NotRequired[bool]  # all the calls of this flow are named after such nodes
    sensitive: NotRequired[bool]  # that child's state, or a descendant's, has a sensitive field


class EdgeShape(TypedDict):
    source: str
    to: str
    # As decisions name it: its number among its source's edges, from "1"; or "fork", "join",
    # "error", "timeout" or "yield". From a flow to a node that it calls, it is "call".
    edge: str
    label: NotRequired[str]


class Shape(TypedDict):
    name: str
    version: str
    deadline: float | None
    state: dict[str, Any]
    reducers: dict[str, str]
    nodes: dict[str, NodeShape]
    edges: list[EdgeShape]
    sensitive: NotRequired[list[str]]  # the fields that are marked so, or hold one that is
    on_wait: NotRequired[str]  # the hook that hears of questions


def has_sensitive(shape: Shape) -> bool:
    return "sensitive" in shape or any("sensitive" in node for node in shape["nodes"].values())


def has_flow(shape: Shape) -> bool:
    """If so, its runs can have steps under names that are none of its nodes."""
    return any(node["kind"] == "flow" and "closed" not in node for node in shape["nodes"].values())


def may_undo(shape: Shape) -> bool:
    return has_flow(shape) or any(node.get("duty") == "undo" for node in shape["nodes"].values())


def answer_update(wait: NodeShape, value: object) -> dict[str, object]:
    """What an answer does to the state, for a wait that has `into`."""
    return {wait["into"]: [value] if "item" in wait else value}


def role_of(kind: Kind) -> str:
    """What has no effect outside the log needs no claim, and is the wait role's."""
    return "wait" if kind in ("child", "flow") else kind


def queues_of(shape: Shape) -> dict[str, tuple[str, str]]:
    """The queues of its steps, each with its role and its pool."""
    places = []
    for node in shape["nodes"].values():
        places.append((role_of(node["kind"]), node["pool"]))
        places += [(kind, pool) for pool in node.get("pools", ()) for kind in CALL_KINDS]
    return {queue_name(shape["name"], shape["version"], *place): place for place in places}


def shape_bytes(shape: Shape) -> bytes:
    return json.dumps(shape).encode()


def fingerprint(shape: Shape) -> str:
    return sha256(shape_bytes(shape)).hexdigest()
