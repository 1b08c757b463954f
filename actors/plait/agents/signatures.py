"""A callable's signature and docstring, as a model is shown them."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Iterator
from inspect import Parameter
from typing import Annotated, Any, Final, NotRequired, Required, Unpack, get_args, get_origin

import docstring_parser
import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from plait.graph.callables import bound_names, is_context, layers, parameters
from plait.graph.state.stand_ins import for_pydantic
from plait.protocol.errors import InvalidGraph, InvalidValue

_ABSENT: Final = object()
_HEADING: Final = "(?:Args|Arguments|Parameters|Params)"
_INDENTED: Final = r"(?:\n*^[ \t]+.*)*\n*"
_PARAMETER_SECTIONS: Final = re.compile(
    rf"^{_HEADING}:[ \t]*${_INDENTED}"  # Google's style
    rf"|^{_HEADING}\n-+$(?:\n*^[\w*, ]+(?::.*)?$(?!\n-+$){_INDENTED})*\n*"  # NumPy's
    rf"|^[:@](?:param|parameter|arg|argument|key|keyword|type) .*{_INDENTED}",  # Sphinx, Epydoc
    re.MULTILINE,
)


def name_of(function: Any) -> str:
    named = next(each for each in layers(function) if not _is_bare_partial(each))
    return str(getattr(named, "__name__", type(named).__name__))


class Signature:
    """Calling it checks a model's arguments, and gives them by the names of the parameters."""

    def __init__(self, name: str, function: Any) -> None:
        text = _docstring(function)
        described = {
            key.strip("* "): each.description or ""
            for each in docstring_parser.parse(text).params
            for key in each.arg_name.split(",")
        }
        try:
            taken = parameters(function)
            self._reserved = bound_names(function) | {"ctx"}
            self._reserved |= {each.name for each in taken if each.kind != each.VAR_KEYWORD}
            given = [each for each in taken if not is_context(each)]
            fields = dict(_fields(given, layers(function)[-1], described))
            self._model = create_model(
                name,
                __base__=_base(given),
                # Numbered, since a parameter may be named like a method of pydantic's.
                **{f"field_{number}": each for number, each in enumerate(fields.values())},
            )
            self.schema: dict[str, Any] = self._model.model_json_schema()
        except (TypeError, ValueError, NameError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise InvalidGraph(
                f"The tool {name!r} has a parameter that has no JSON Schema ({cause}). "
                "Give it named parameters of plain types, and pass other objects through ctx.deps."
            ) from None
        del self.schema["title"]
        self.names = list(fields)
        # What is said of anything but a parameter has no place in the schema, so the list stays.
        placed = described.keys() <= {*fields, *self._reserved}
        moved = described and placed and self.schema.get("additionalProperties") is False
        self.description = (_PARAMETER_SECTIONS.sub("", text) if moved else text).strip()

    def __call__(self, arguments: dict[str, Any]) -> dict[str, Any]:
        # `a: int = None` shows null as its default, so a model may send that.
        shown = self.schema.get("properties", {})
        unset = {name for name, each in shown.items() if each.get("default", _ABSENT) is None}
        given = {k: v for k, v in arguments.items() if v is not None or k not in unset}
        parsed = self._model.model_validate_json(to_json(given))
        further: dict[str, Any] = parsed.model_extra or {}
        if taken := self._reserved & further.keys():
            raise InvalidValue(f"{min(taken)}: Extra inputs of this name are not permitted")
        named = {name: getattr(parsed, f"field_{n}") for n, name in enumerate(self.names)}
        return {name: value for name, value in named.items() if value is not _ABSENT} | further


def _is_bare_partial(function: Any) -> bool:
    return isinstance(function, functools.partial) and not hasattr(function, "__name__")


def _docstring(function: Any) -> str:
    for each in layers(function):
        if isinstance(each, functools.partial) and "__doc__" not in vars(each):
            continue
        if inspect.isroutine(each):
            texts = [inspect.getdoc(each)]
        elif inspect.isclass(each):
            texts = [each.__doc__, _own_doc(each, "__init__")]
        else:
            texts = [each.__doc__, _own_doc(type(each), "__call__")]
        if text := "\n\n".join(inspect.cleandoc(text) for text in texts if text):
            return text
    return ""


def _own_doc(cls: type, name: str) -> str | None:
    method = vars(cls).get(name)
    return method.__doc__ if inspect.isfunction(method) else None


def _fields(
    given: list[Parameter], target: Any, described: dict[str, str]
) -> Iterator[tuple[str, Any]]:
    declared = _class_fields(target)
    for each in given:
        hint = each.annotation
        if each.kind == each.VAR_POSITIONAL:
            raise TypeError(f"a model cannot pass *{each.name}; a decorator needs functools.wraps")
        if each.name == "self" and hint is Any:
            raise TypeError("a model cannot pass self; make the tool of an instance's method")
        if isinstance(hint, str):
            raise TypeError(f"the type of {each.name}, {hint}, cannot be found in its module")
        if each.kind != each.VAR_KEYWORD:
            default = declared.get(each.name, each.default)
            yield each.name, _field(each.name, hint, default, described)
        elif _is_unpacked(hint):
            [keys] = get_args(hint)
            for name, inner in typing_extensions.get_type_hints(keys, include_extras=True).items():
                mark: Any = get_origin(inner)
                needed = mark is Required or (
                    mark is not NotRequired and name in keys.__required_keys__
                )
                inner = get_args(inner)[0] if mark in (Required, NotRequired) else inner
                default = each.empty if needed else Field(default_factory=lambda: _ABSENT)
                yield name, _field(name, inner, default, described)


def _class_fields(target: Any) -> dict[str, Any]:
    """A class's signature shows neither its fields' factories nor their descriptions."""
    if fields := getattr(target, "__pydantic_fields__", None):
        return {each.alias or name: each for name, each in fields.items()}
    return {
        each.name: Field(default_factory=each.default_factory)
        for each in (dataclasses.fields(target) if dataclasses.is_dataclass(target) else ())
        if each.default_factory is not dataclasses.MISSING
    }


def _field(name: str, hint: Any, default: Any, described: dict[str, str]) -> tuple[Any, Any]:
    if isinstance(default, FieldInfo):
        hint, default = Annotated[hint, default], Parameter.empty
    written = FieldInfo.from_annotation(hint)
    notes = [getattr(each, "documentation", each) for each in getattr(hint, "__metadata__", ())]
    texts = [described.get(name), written.description, *notes]
    options: dict[str, Any] = {} if written.validation_alias else {"alias": name}
    if text := "\n".join(dict.fromkeys(each for each in texts if each and isinstance(each, str))):
        options["description"] = text
    if default is not Parameter.empty:
        options["default"] = default
    return for_pydantic(hint), Field(**options)


def _is_unpacked(hint: Any) -> bool:
    return get_origin(hint) in (Unpack, typing_extensions.Unpack)


def _base(given: list[Parameter]) -> Any:
    """It admits further arguments if the function takes `**kwargs`."""
    body: dict[str, Any] = {"model_config": ConfigDict(extra="forbid"), "__module__": __name__}
    for each in given:
        if each.kind == each.VAR_KEYWORD and not _is_unpacked(each.annotation):
            values = dict.__class_getitem__((str, for_pydantic(each.annotation)))
            body["model_config"] = ConfigDict(extra="allow")
            body["__annotations__"] = {"__pydantic_extra__": values}
    return type("Arguments", (BaseModel,), body)
