"""The names that the code knows are the names that the contract lists."""

import json
import re
from typing import get_args
from unittest.mock import AsyncMock

import pytest
from jsonschema import Draft7Validator

from plait.dispatch.brokers.rabbitmq.topology import Topology
from plait.machine.rows import Status
from plait.protocol import messages
from plait.protocol.events import FORMAT, EventType
from plait.protocol.moves import Kind, Move
from plait.protocol.names import queue_name
from plait.protocol.records import RECORDS, Call, Calls, Effect, Result
from plait.protocol.shape import EdgeShape, NodeShape, Shape
from tests.schemas.contract import (
    EVENT,
    EXPORT,
    FOLDER,
    MESSAGE,
    SCHEMAS,
    SHAPE,
    data_field,
    defined,
)


@pytest.mark.parametrize("name", sorted(SCHEMAS))
def test_each_file_is_a_json_schema(name):
    Draft7Validator.check_schema(SCHEMAS[name])


def _dispatched(schema: dict, key: str) -> set[str]:
    return {branch["if"]["properties"][key]["const"] for branch in schema["allOf"]}


def test_event_types():
    listed = set(EVENT["properties"]["type"]["enum"])
    assert set(get_args(EventType)) == listed == set(defined("event")) == _dispatched(EVENT, "type")
    assert set(RECORDS) == listed


def test_moves():
    made = {kind.__struct_config__.tag for kind in get_args(Move)}
    move = EVENT["definitions"]["move"]
    assert made == set(move["properties"]["do"]["enum"]) == set(defined("move"))
    assert made == _dispatched(move, "do")


def test_enumerations():
    assert set(data_field("outcome", "result")["enum"]) == set(get_args(Result))
    assert set(data_field("child", "status")["enum"]) == {"undo_failed", *get_args(Status)}
    node = SHAPE["definitions"]["node"]["properties"]
    for effect in node["effect"], data_field("claim", "effect"):
        assert set(effect["enum"]) == set(get_args(Effect))
    for kind in node["kind"], defined("move")["step"]["properties"]["kind"]:
        assert set(kind["enum"]) == set(get_args(Kind))
    assert EXPORT["definitions"]["export"]["properties"]["format"]["const"] == FORMAT


def test_the_fields_of_a_flows_calls():
    assert set(EVENT["definitions"]["call"]["properties"]) == set(Call.__struct_fields__)
    data = defined("event")["calls"]["properties"]["data"]
    assert set(data["properties"]) == set(Calls.__struct_fields__)


def test_shape_fields():
    parts = SHAPE["definitions"]
    for code, schema in (Shape, SHAPE), (NodeShape, parts["node"]), (EdgeShape, parts["edge"]):
        assert set(code.__annotations__) == set(schema["properties"])
        assert code.__required_keys__ == set(schema["required"])


def test_message_fields_and_their_order():
    parts = MESSAGE["definitions"]
    titles = {name: [item["title"] for item in each["items"]] for name, each in parts.items()}
    tagged = {kind.__name__.lower(): ["tag", *kind._fields] for kind in get_args(messages.Message)}
    sent = [name for name in messages.View._fields if name != "labels"]
    assert titles == {**tagged, "view": sent}
    task = parts["command"]["items"][titles["command"].index("task")]
    assert set(task["enum"]) == set(get_args(messages.Task))
    assert MESSAGE["items"][1]["maxItems"] == messages.MAX_BATCH


async def test_queues_are_declared_as_the_asyncapi_document_says():
    channels = json.loads((FOLDER / "asyncapi.json").read_text())["channels"]
    values = {"namespace": "n", "graph": "g", "version": "1", "role": "tool", "pool": "gpu"}
    topology, fake_channel = Topology("n"), AsyncMock()
    for parts in ["router"], ["tool"], ["tool", "gpu"]:
        await topology.declare(fake_channel, topology.name(queue_name("g", "1", *parts)))

    def filled(value):
        return value.format(**values) if isinstance(value, str) else value

    assert {call.args[0]: call.kwargs for call in fake_channel.declare_queue.call_args_list} == {
        filled(channel["address"]): {
            "durable": channel["bindings"]["amqp"]["queue"]["durable"],
            "arguments": {name: filled(value) for name, value in channel["x-arguments"].items()},
        }
        for channel in channels.values()
    }
    assert set(channels["work"]["parameters"]["role"]["enum"]) == set(get_args(Kind)) - {
        "child",
        "flow",
    }


def test_the_verifier_has_the_rules_of_the_text_and_nothing_of_plait():
    source, text = ((FOLDER / name).read_text("utf-8") for name in ("verify.py", "README.md"))
    assert not re.search(r"^\s*(from|import) plait", source, re.MULTILINE)
    rules = re.findall(r"^\| `(\w+)` \|", text.partition("## Verifying")[2], re.MULTILINE)
    assert set(rules) == set(re.findall(r'require\(.*, "(\w+)"\)$', source, re.MULTILINE))
