"""Tools that a model may call. Each becomes a node of the agent's graph."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypedDict, Unpack, get_type_hints, overload

import docstring_parser
from pydantic import ConfigDict, ValidationError, create_model
from pydantic import Field as PydanticField
from pydantic_core import to_json

from plait.agents.base import problems
from plait.core.durations import Duration
from plait.core.errors import InvalidGraph, InvalidValue
from plait.graph.context import Context
from plait.graph.functions import is_async
from plait.graph.nodes import duration
from plait.graph.relays import call_as_callee
from plait.graph.retriever import Retriever
from plait.graph.state.stand_ins import for_pydantic

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Approval:
    """Who has to agree to a call, with exactly its arguments, before it is made."""

    when: Callable[..., object] | None = None  # it takes any of the tool's arguments, by name
    allow: str | Sequence[str] | None = None
    escalate_after: Duration | None = None
    escalate_to: str | Sequence[str] | None = None
    expire_after: Duration | None = None  # counted from the first question

    def __post_init__(self) -> None:
        if any(roles is not None and not roles for roles in (self.allow, self.escalate_to)):
            raise InvalidGraph("An Approval's roles are empty. Name a role, or leave them out.")
        if (self.escalate_after is None) != (self.escalate_to is None):
            raise InvalidGraph("An Approval needs escalate_after and escalate_to together.")
        if (second := self._timeouts[1]) is not None and second <= 0:
            raise InvalidGraph("An Approval's expire_after must be later than its escalate_after.")

    @property
    def _timeouts(self) -> tuple[float | None, float | None]:
        """Of the first question, and of the escalated one."""
        escalate, expire = (
            None if each is None else duration(each, "an Approval", "a time")
            for each in (self.escalate_after, self.expire_after)
        )
        if escalate is None:
            return expire, None
        return escalate, None if expire is None else expire - escalate


class Policy(TypedDict, total=False):
    """How a tool is run. It is ours to say, wherever the tool comes from."""

    read_only: bool
    idempotent: bool
    reconcile: Callable[..., Any]
    grace: Duration
    pool: str
    timeout: Duration
    attempts: int
    backoff: Duration
    fails_on: Sequence[type[BaseException]]
    approval: Approval | Callable[..., object] | bool
    when_failed: Literal["tell_model", "fail_run"]


@dataclass(eq=False)
class Tool:
    """`function` takes the arguments that `parse` returns, by name, and `ctx` if it asks for it."""

    name: str
    description: str
    parameters: dict[str, Any]
    function: Callable[..., Any]
    policy: Policy = field(default_factory=Policy)
    parser: Callable[[Arguments], Arguments] | None = None  # default: check against `parameters`
    retriever: Retriever | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise InvalidGraph(
                f"A model cannot call a tool named {self.name!r:.80}. "
                "Use up to 64 letters, digits, _ and -."
            )
        if unknown := sorted(self.policy.keys() - Policy.__optional_keys__):
            known = ", ".join(sorted(Policy.__optional_keys__))
            raise InvalidGraph(
                f"The tool {self.name!r} has no option {unknown[0]!r}. Use: {known}."
            )
        if self.policy.get("when_failed", "fail_run") not in ("tell_model", "fail_run"):
            raise InvalidGraph(f"when_failed of {self.name!r} must be 'tell_model' or 'fail_run'.")
        conditions = {"approval": self.approval and self.approval.when}
        for option, function in (conditions | {"reconcile": self.policy.get("reconcile")}).items():
            if function:
                self._check_takes_arguments(function, option)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call_as_callee(self.function, *args, **kwargs)

    @property
    def spec(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    @property
    def approval(self) -> Approval | None:
        given = self.policy.get("approval")
        if isinstance(given, Approval) or not given:
            return given or None
        return Approval() if given is True else Approval(when=given)

    def reconcile(self, function: Any = None, /, *, grace: Duration = 30) -> Any:
        """As for a tool node. The function takes the tool's arguments, and returns its result."""
        if function is None:
            return functools.partial(self.reconcile, grace=grace)
        self._check_takes_arguments(function, "reconcile")
        self.policy = {**self.policy, "reconcile": function, "grace": grace}
        return function

    def using(self, **policy: Unpack[Policy]) -> Self:
        return replace(self, policy={**self.policy, **policy})

    def parse(self, arguments: Arguments | str) -> Arguments:
        """Raises `InvalidValue`, in words for the model."""
        if isinstance(arguments, str):
            raise InvalidValue(f"the arguments are not a JSON object: {arguments[:200]}")
        if self.parser is None:
            return _fitting(self.parameters, arguments)
        try:
            return self.parser(arguments)
        except ValidationError as error:
            raise InvalidValue(problems(error)) from None

    def _check_takes_arguments(self, function: Callable[..., Any], option: str) -> None:
        if not callable(function):
            raise InvalidGraph(
                f"{option} of {self.name!r} needs a function of its arguments; "
                f"got {function!r:.40}."
            )
        if option == "approval" and is_async(function):
            raise InvalidGraph(f"The approval condition of {self.name!r} cannot be async.")
        known = {*self.parameters.get("properties", ()), "ctx"}
        for each in inspect.signature(function).parameters.values():
            if (
                each.default is each.empty
                and each.kind != each.VAR_KEYWORD
                and each.name not in known
            ):
                raise InvalidGraph(
                    f"The {option} function of {self.name!r} takes {each.name!r}, which the tool "
                    f"does not. It may take: {', '.join(sorted(known))}."
                )


def call_with(function: Callable[..., Any], arguments: Arguments, ctx: Context) -> Any:
    """Give a function those of the arguments that it names. One that was left out is None."""
    parameters = inspect.signature(function).parameters
    everything = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    given = {name: value for name, value in arguments.items() if everything or name in parameters}
    for name, each in parameters.items():
        if name == "ctx":
            given[name] = ctx
        elif each.default is each.empty and each.kind != each.VAR_KEYWORD:
            given.setdefault(name, None)
    return function(**given)


@overload
def tool(function: Callable[..., Any], /, *, name: str = ..., **policy: Unpack[Policy]) -> Tool: ...
@overload
def tool(*, name: str = ..., **policy: Unpack[Policy]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Any = None, /, *, name: str | None = None, **policy: Unpack[Policy]) -> Any:
    """Make a tool of a function. Its schema comes from the signature and the docstring."""
    if function is None:
        return functools.partial(tool, name=name, **policy)
    name = name or getattr(function, "__name__", "")
    doc = docstring_parser.parse(inspect.getdoc(function) or "")
    model = _arguments_model(
        name, function, {each.arg_name: each.description for each in doc.params}
    )
    schema = {key: value for key, value in model.model_json_schema().items() if key != "title"}

    def parser(arguments: Arguments) -> Arguments:
        parsed = model.model_validate_json(to_json(arguments))
        return {each.alias: getattr(parsed, key) for key, each in model.model_fields.items()}

    return Tool(name, (doc.description or "").strip(), schema, function, policy, parser)


def search_tool(
    retriever: Retriever,
    *,
    name: str = "search",
    description: str = "Search the documents. Returns passages with their sources.",
    **policy: Unpack[Policy],
) -> Tool:
    """A tool whose calls are retrieve steps."""

    def search(query: str) -> Any:
        return retriever.retrieve(query)

    made = tool(search, name=name, **policy).using(read_only=True)
    return replace(made, description=description, retriever=retriever)


def _arguments_model(name: str, function: Any, described: Mapping[str, str | None]) -> Any:
    fields: dict[str, Any] = {}
    try:
        hints = get_type_hints(function, include_extras=True)
        for each in inspect.signature(function).parameters.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise TypeError(f"a model cannot pass {each}")
            if each.name != "ctx":
                default = ... if each.default is each.empty else each.default
                about: Any = {"description": text} if (text := described.get(each.name)) else {}
                # Under an alias, since a parameter may be named like a method of pydantic's.
                info = PydanticField(default, alias=each.name, **about)
                fields[f"field_{len(fields)}"] = (for_pydantic(hints.get(each.name, Any)), info)
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        model.model_json_schema()
    except (TypeError, NameError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InvalidGraph(
            f"The tool {name!r} has a parameter that has no JSON Schema ({cause}). "
            "Give it named parameters of plain types, and pass other objects through ctx.deps."
        ) from None
    return model


def _fitting(schema: dict[str, Any], arguments: Arguments) -> Arguments:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry

    # With a registry of its own, jsonschema fetches no reference.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    if problem := best_match(validator.iter_errors(arguments)):
        raise InvalidValue(f"{problem.json_path}: {problem.message[:300]}")
    return arguments
