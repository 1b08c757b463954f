"""A graph's state class, as the bridge between the typed values of nodes and the plain log."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Generic, TypeVar, cast, get_origin

from pydantic import BaseModel, PydanticUndefinedAnnotation, RootModel
from pydantic_core import SchemaError
from typing_extensions import is_typeddict

from plait.graph.json_checks import field_schema
from plait.graph.reducers import Replace
from plait.graph.state.assemble import Assembler, assembler
from plait.graph.state.blueprint import Blueprint
from plait.graph.state.codec import Codec
from plait.graph.state.describe import describe
from plait.graph.state.field import Field
from plait.graph.state.hints import field_hints
from plait.graph.state.lazy import Pending, lazy_class
from plait.graph.state.messages import missing_fields, unknown_field
from plait.graph.state.plain import fields_of, in_order
from plait.graph.state.reuse import Reader
from plait.graph.state.sensitive import is_sensitive, without_values
from plait.graph.state.stand_ins import core_schema_of
from plait.protocol.errors import InvalidGraph, InvalidValue
from plait.protocol.patches import Patch, apply
from plait.protocol.values import (
    MAX_VALUE,
    Plain,
    brief,
    check_bounds,
    check_value,
    clone,
    is_small,
)

S = TypeVar("S")
State = dict[str, Plain]

_INPUT = "the input"
_PATCH = "the patch"
_REDUCED = "the state after this patch"
_STORED = "the stored state"
_ITEMS = "the items of the map"
_LARGE = 4096
# JSON Schema and pydantic differ on whole floats, on dialects of patterns, and on keys.
_INEXACT = re.compile('"(integer|multipleOf|pattern|patternProperties|propertyNames)"')
_READER = Reader()  # one for all graphs, so that its bound holds for the process


class StateSchema(Generic[S]):
    """Built from a pydantic model, a TypedDict or a dataclass. Safe to share between threads."""

    def __init__(self, cls: type[S]) -> None:
        self.type = cls
        self._class: Any = get_origin(cls) or cls
        self._blueprint, hints = _inspect(cls)
        self._fields = {
            name: Field(self._blueprint, name, hints.get(name, Any), self._class.__name__)
            for name in self._blueprint.fields
        }
        fields = self._fields.values()
        self._by_key = {f.alias: f for f in fields if isinstance(f.alias, str)} | self._fields
        self._retired = set(getattr(self._class, "__retired_fields__", ())) - self._fields.keys()
        self._defaulted = {f.name for f in fields if f.has_default}
        self._whole = Codec(self._blueprint, self._blueprint.root)
        # Code that sees several fields at once needs them all built, at every step.
        self.is_entangled = self._blueprint.has_hooks or any(f.sees_others for f in fields)
        self.runs_code = self.is_entangled or not all(f.is_native for f in fields)  # when it loads
        self._assemble = None if self.is_entangled else assembler(self._class, self._fields)
        self.reducers = {f.name: f.op for f in fields}
        self.local = [f.name for f in fields if f.local]
        self.sensitive = [name for name in self._fields if is_sensitive(hints.get(name), set())]

    def json_schema(self) -> dict[str, Any]:
        """The JSON Schema of the plain form, by field name, with the defaults that are constant."""
        schema = describe(self._blueprint, self._fields)
        # Any field's default may be a copy of the sensitive one's.
        return dict(without_values(schema)) if self.sensitive else schema

    def field_type(self, field: str) -> Any:
        """The declared type of a field, without metadata or `| None`."""
        return self._field(field, "the graph").type

    def is_exact(self, field: str) -> bool:
        """Whether its JSON Schema alone refuses every update that this class would."""
        found = self._field(field, "the graph")
        if not found.operand.native or found.check_result or self.is_entangled:
            return False
        return not _INEXACT.search(json.dumps(field_schema(self._described, field)))

    @cached_property
    def _described(self) -> dict[str, Any]:
        return self.json_schema()

    def first(self, input: object, limit: int = MAX_VALUE) -> tuple[State, State]:
        """A run's first state, in two parts: the fields given, and the defaults of the rest."""
        values = {} if input is None else fields_of(input)
        if values is None:
            raise InvalidValue(
                f"{_INPUT} must be a dict of fields or a {self._class.__name__}; got {brief(input)}"
            )
        named = {self._named(key, _INPUT).name: value for key, value in values.items()}
        self._require(named, _INPUT)
        check_bounds(named, _INPUT, limit)
        given = {n: self._fields[n].codec.write(value, _INPUT, limit) for n, value in named.items()}
        defaults = self._defaults(given, limit)
        if self.is_entangled:
            self._whole.read(given | defaults, _INPUT)
        return given, defaults

    def load(self, state: State) -> S:
        """A typed, private copy. Some large fields are built only when they are first read."""
        state = self._completed(state, _STORED)
        large = [n for n, value in state.items() if _is_large(value)] if self._assemble else ()
        if not (large and self._assemble):
            return cast(S, self._whole.read(state, _STORED))
        self._require(state, _STORED)
        slow = [name for name in large if not self._fields[name].is_native]
        lazy = self._assemble_lazily if slow else None
        values = {}
        for name, field in self._fields.items():
            if name in large:
                build = partial(_READER.read, field, state[name], _STORED)
                values[name] = Pending(build) if lazy and name in slow else build()
            elif name in state:
                values[name] = field.codec.read(state[name], _STORED)
        return cast(S, (lazy or self._assemble)(values))

    def patch(self, update: object, state: State, limit: int = MAX_VALUE) -> Patch:
        """The operations for what a node returned, having checked them and the state they give."""
        if update is None:
            return []
        if type(update) is not dict and not isinstance(update, Mapping):
            raise InvalidValue(
                "a node must return a dict of the fields that it changes, such as "
                f"{{{next(iter(self._fields), 'field')!r}: ...}}, or None; got {brief(update)}"
            )
        patch: Patch = []
        doubtful: Patch = []
        values, forced = {}, set()
        for key, value in update.items():
            name = self._named(key, _PATCH).name
            if type(value) is Replace:
                forced.add(name)
                value = value.value
            values[name] = value
        check_bounds(values, _PATCH, limit)
        for name, value in values.items():
            field = self._fields[name]
            if field.op == "replace" or name in forced:
                patch.append(["replace", name, field.codec.write(value, _PATCH, limit)])
            elif value is not None:
                patch.append([field.op, name, self._operand(field, value, limit)])
                if field.check_result:
                    doubtful.append(patch[-1])
        if doubtful:
            self._check_reduced(state, doubtful)
        if self.is_entangled and patch:
            self._whole.read(self._completed(apply(state, [patch]), _REDUCED), _REDUCED)
        return patch

    def check(self, state: State, fields: Iterable[str] | None = None) -> None:
        """Refuse a state in which `fields`, or any, do not fit, or which a validator refuses."""
        if fields is None:
            self._require(state, _STORED)
            self._whole.read(self._completed(state, _STORED), _STORED)
            return
        names = list(fields)
        for name in names:
            if name in state:
                self._field(name, _STORED).codec.read(state[name], _STORED)
            elif name in self._fields and self._fields[name].required:
                raise missing_fields(_STORED, [name])
        if self.is_entangled:
            known = {name: value for name, value in state.items() if name in self._fields}
            self._whole.read(self._completed(known, _STORED), _STORED)

    def check_patch(self, state: State, patch: Patch) -> None:
        """As `check`, for the `state` that `patch` has led to. It reads no more than it must."""
        whole: dict[str, None] = {}
        for op, name, value in (change for change in patch if change[1] not in self._retired):
            field = self._fields.get(name)
            if field is None or op != field.op or op == "replace" or field.check_result:
                whole[name] = None
            elif value is not None:
                field.operand.read(value, _STORED)
        self.check(state, whole)

    def missing(self, state: State) -> Patch:
        """Operations that give `state` the defaulted fields that it lacks."""
        if state.keys() >= self._defaulted:
            return []
        return [["replace", *default] for default in self._defaults(state, MAX_VALUE).items()]

    def dump_items(
        self, items: Iterable[Any], limit: int = MAX_VALUE
    ) -> tuple[list[Plain], str | None]:
        """A map's items as plain data, and the field whose items they are typed like, if any."""
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise InvalidValue(f"{_ITEMS} must be a list; got {brief(items)}")
        listed = list(items)
        arrange = in_order if isinstance(items, set | frozenset) else list
        check_bounds({"items": listed}, _ITEMS, limit)
        try:
            check_value({"items": listed}, _ITEMS, limit)
        except InvalidValue as error:
            refusal = error
        else:
            return arrange(clone(listed)), None
        for name, field in self._fields.items():
            if field.items and (plain := field.items.write_unchanged(listed, limit)) is not None:
                return arrange(plain), name
        raise InvalidValue(
            f"{refusal}, or the type of the items of one of the state's list fields"
        ) from None

    def load_item(self, item: Plain, like: str | None) -> Any:
        """A private copy of one item from `dump_items`, with its type."""
        if like is None:
            return clone(item)
        codec = self._field(like, _ITEMS).items
        if codec is None:
            raise InvalidValue(f"{_ITEMS} come from field {like!r}, which is no longer a list")
        return codec.read([item], _ITEMS)[0]

    def _field(self, name: str, what: str) -> Field:
        if name not in self._fields:
            raise unknown_field(what, name, self._fields)
        return self._fields[name]

    def _named(self, key: Any, what: str) -> Field:
        """The field that a user means by a name or an alias."""
        return self._by_key.get(key) or self._field(key, what)

    def _require(self, state: Mapping[str, Any], what: str) -> None:
        if lacking := [n for n, field in self._fields.items() if field.required and n not in state]:
            raise missing_fields(what, lacking)

    def _completed(self, state: State, what: str) -> State:
        if state.keys() == self._fields.keys():
            return state
        state = {name: value for name, value in state.items() if name not in self._retired}
        for name in state:
            self._field(name, what)
        return state | self._defaults(state, MAX_VALUE)

    def _defaults(self, state: State, limit: int) -> State:
        defaults: State = {}

        def others() -> dict[str, Any]:
            known = state | defaults
            return {
                n: f.codec.read(known[n], _STORED) for n, f in self._fields.items() if n in known
            }

        for name, field in self._fields.items():
            if field.has_default and name not in state:
                defaults[name] = field.default(others, limit)
        return defaults

    def _operand(self, field: Field, value: Any, limit: int) -> Plain:
        appends = field.op == "append" and type(value) is not list
        if appends and isinstance(value, str | bytes | Mapping | BaseModel):
            raise InvalidValue(
                f"{_PATCH}: field {field.name!r} appends, so it takes a list; got {brief(value)}. "
                "To append one item, write [item]"
            )
        return field.operand.write(value, _PATCH, limit)

    def _check_reduced(self, state: State, operations: Patch) -> None:
        try:
            reduced = apply(state, [operations])
        except (ArithmeticError, TypeError, ValueError) as error:
            names = ", ".join(repr(name) for _, name, _ in operations)
            raise InvalidValue(f"{_PATCH} cannot be applied to the stored {names}") from error
        for op, name, _ in operations:
            if op == "add":  # floats overflow to inf
                check_value({name: reduced[name]}, _REDUCED)
            self._fields[name].codec.read(reduced[name], _REDUCED)

    @cached_property
    def _assemble_lazily(self) -> Assembler | None:
        if is_typeddict(self._class):
            return None
        try:
            return assembler(lazy_class(self._class, self._fields), self._fields)
        except TypeError:
            return None


def _is_large(value: Plain) -> bool:
    return type(value) in (list, dict, str) and not is_small(value, _LARGE)


def _inspect(cls: Any) -> tuple[Blueprint, dict[str, Any]]:
    origin = get_origin(cls) or cls
    is_class = isinstance(origin, type)
    is_model = is_class and issubclass(origin, BaseModel) and not issubclass(origin, RootModel)
    if origin is BaseModel or not (
        is_model or is_typeddict(origin) or (is_class and dataclasses.is_dataclass(origin))
    ):
        got = f"the class {origin.__name__}" if is_class else brief(cls)
        raise InvalidGraph(
            f"a state must be a class: a pydantic model, a TypedDict or a dataclass; got {got}"
        )
    try:
        if is_model:
            cls.model_rebuild()
        return Blueprint(core_schema_of(cls)), field_hints(cls)
    except (NameError, PydanticUndefinedAnnotation) as error:
        raise InvalidGraph(
            f"the state {origin.__name__} names a type that cannot be found ({_gist(error)}); "
            "define it at the top level of the module, before the graph"
        ) from error
    except (TypeError, RuntimeError, SchemaError) as error:
        raise InvalidGraph(
            f"the state {origin.__name__} has a field that cannot be stored ({_gist(error)}); "
            "keep data in the state, and pass other objects through deps"
        ) from error


def _gist(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(". Set ")[0]
