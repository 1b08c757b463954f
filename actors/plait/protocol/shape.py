"""A graph without its code: nodes, edges and the JSON Schema of its state."""

import json
from hashlib import sha256
from typing import Any, NotRequired, TypedDict

from plait.protocol.moves import Kind
from plait.protocol.records import Effect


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
    graph: NotRequired[str]  # a child's
    sensitive: NotRequired[bool]  # that child's state, or a descendant's, has a sensitive field


class EdgeShape(TypedDict):
    source: str
    to: str
    # As decisions name it: its number among its source's edges, from "1"; or "fork", "join",
    # "error", "timeout" or "yield".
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


def has_sensitive(shape: Shape) -> bool:
    return "sensitive" in shape or any("sensitive" in node for node in shape["nodes"].values())


def shape_bytes(shape: Shape) -> bytes:
    return json.dumps(shape).encode()


def fingerprint(shape: Shape) -> str:
    return sha256(shape_bytes(shape)).hexdigest()
