"""A checked graph's shape."""

import re
from collections.abc import Iterator

from plait.graph.layout import Layout
from plait.graph.nodes import ChildSpec, FlowSpec, NodeSpec, RoundsSpec, WaitSpec, WorkSpec
from plait.protocol.names import queue_name
from plait.protocol.shape import EdgeShape, NodeShape, Shape, has_sensitive, role_of


def shape_of(layout: Layout) -> Shape:
    declared = layout.declared
    shape = Shape(
        name=declared.name,
        version=declared.version,
        deadline=declared.deadline,
        state=declared.schema.json_schema(),
        reducers=declared.schema.reducers,
        nodes={name: _node(layout, spec) for name, spec in layout.nodes.items()},
        edges=list(_edges(layout)),
    )
    if declared.on_wait:
        shape["on_wait"] = declared.on_wait
    if declared.schema.sensitive:
        shape["sensitive"] = declared.schema.sensitive
    if has_sensitive(shape):
        for edge in shape["edges"]:
            # A lambda's source may spell out the value that it compares with.
            if re.search(r"""['"]|\b\d""", edge.get("label", "")):
                edge["label"] = "a condition"
    return shape


def _node(layout: Layout, spec: NodeSpec) -> NodeShape:
    queue = queue_name(layout.declared.name, layout.declared.version, role_of(spec.kind), spec.pool)
    shape = NodeShape(kind=spec.kind, pool=spec.pool, queue=queue, effect="none")
    if spec.duty != "node":
        shape["duty"] = spec.duty
    if spec.called:
        shape["called"] = True
    if isinstance(spec, RoundsSpec) and spec.closed:
        shape["closed"] = True
    if isinstance(spec, WaitSpec | WorkSpec) and spec.into:
        shape["into"] = spec.into
    if isinstance(spec, WorkSpec):
        shape["effect"] = spec.effect
        if spec.transactional:
            shape["effect"], shape["transactional"] = "once", True
        if spec.reconcile:
            shape["reconcile"] = True
    elif isinstance(spec, WaitSpec):
        shape["wait"] = spec.style
        if spec.item:
            shape["item"] = True
        if spec.mailbox:
            shape["mailbox"] = spec.mailbox
        if spec.key:
            shape["keyed"] = True
    elif isinstance(spec, FlowSpec):
        shape["pools"] = spec.pools
    elif isinstance(spec, ChildSpec):
        shape["graph"] = spec.graph.name
        # A parent holds what it will hand to its child, before that child has a log to say so.
        if any(graph.schema.sensitive for graph in spec.graph.family):
            shape["sensitive"] = True
    return shape


def _edges(layout: Layout) -> Iterator[EdgeShape]:
    for source, routes in layout.routes.items():
        for route in routes:
            for to in route.to:
                edge = EdgeShape(source=source, to=to, edge="fork" if route.join else route.number)
                if route.edge.label:
                    edge["label"] = route.edge.label
                yield edge
            if route.join:
                yield EdgeShape(source=source, to=route.join, edge="join")
    for name, spec in layout.nodes.items():
        if spec.called and (rounds := layout.declared.rounds):
            yield EdgeShape(source=rounds.name, to=name, edge="call")
        else:
            for via, to in layout.exits[name].items():
                yield EdgeShape(source=name, to=to, edge=via)
