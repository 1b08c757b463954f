"""The request that starts a run, with the graph's code or with its shape alone."""

from plait.graph.json_checks import first_state
from plait.graph.program import Program
from plait.protocol.names import check_tenant
from plait.protocol.records import Start
from plait.protocol.requests import StartRequest
from plait.protocol.shape import Shape, fingerprint
from plait.protocol.shares import DEFAULT_PRIORITY, check_priority


def start_request(
    run: str,
    graph: Program | Shape,
    input: object,
    nonce: bytes,
    max_value: int,
    tenant: str | None = None,
    priority: int = DEFAULT_PRIORITY,
) -> StartRequest:
    if isinstance(graph, Program):
        shape, key = graph.shape, graph.fingerprint
        given, defaults = graph.schema.first(input, max_value)
    else:
        shape, key = graph, fingerprint(graph)
        given, defaults = first_state(shape["state"], input, max_value)
    start = Start(
        shape=key,
        unchecked=shape is graph,
        graph=shape["name"],
        version=shape["version"],
        nonce=nonce.hex(),
        tenant=check_tenant(tenant),
        priority=check_priority(priority),
    )
    payload = {"input": given, "defaults": defaults}
    return StartRequest(run, payload, start, within=shape["deadline"])
