"""The published files, loaded."""

import json
from pathlib import Path

from jsonschema import Draft7Validator
from referencing import Registry, Resource

FOLDER = Path(__file__).parents[2] / "schemas"
VECTORS = FOLDER / "vectors"
SCHEMAS = {path.name: json.loads(path.read_bytes()) for path in FOLDER.glob("*.schema.json")}
EVENT, EXPORT, MESSAGE, SHAPE = (
    SCHEMAS[f"{name}.schema.json"] for name in ("event", "export", "message", "shape")
)
_REGISTRY = Registry().with_resources((n, Resource.from_contents(s)) for n, s in SCHEMAS.items())


def flaws(schema: dict, *values: object) -> list[str]:
    validator = Draft7Validator(schema, registry=_REGISTRY)
    errors = (error for value in values for error in validator.iter_errors(value))
    return [f"{error.json_path}: {error.message}" for error in errors]


def defined(prefix: str) -> dict[str, dict]:
    """The event schema's definitions of each `event` or each `move`."""
    named = ((*name.partition("."), each) for name, each in EVENT["definitions"].items())
    return {name: each for first, _, name, each in named if first == prefix and name}


def data_field(type: str, name: str) -> dict:
    return defined("event")[type]["properties"]["data"]["properties"][name]
