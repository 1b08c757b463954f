"""The append that starts a run, with the graph's code or with its shape alone."""

from typing import Any

from plait.graph.json_checks import first_state
from plait.graph.program import Program
from plait.protocol.requests import Append
from plait.protocol.shape import Shape, fingerprint


def start_append(
    run: str, graph: Program | Shape, input: object, nonce: bytes, max_value: int
) -> Append:
    data: dict[str, Any]
    if isinstance(graph, Program):
        shape, data = graph.shape, {"shape": graph.fingerprint}
        given, defaults = graph.schema.first(input, max_value)
    else:
        shape, data = graph, {"shape": fingerprint(graph), "unchecked": True}
        given, defaults = first_state(shape["state"], input, max_value)
    data.update(graph=shape["name"], version=shape["version"], nonce=nonce.hex())
    needs = {} if shape["deadline"] is None else {"within": shape["deadline"]}
    return Append(run, "start", None, data, {"input": given, "defaults": defaults}, needs)
