"""Reads a function's hints and docstring into a JSON Schema and a validator."""

import functools
import inspect
import operator
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, NotRequired, Required, Union

import msgspec
import typing_extensions

from handspan.runtime.collector import parse_in_one_go
from handspan.tools.docstring import read_docstring
from handspan.tools.schema import invalid
from handspan.types.context import Context
from handspan.types.errors import BadTool

Parameter = inspect.Parameter
_typed_dict: Any = typing_extensions.TypedDict


class Signature:
    def __init__(self, function: Callable[..., Any], scope: dict[str, Any] | None = None) -> None:
        """`scope` holds the local names that hints written as strings may use."""
        self.name: str = getattr(underlying(function), "__name__", type(function).__name__)
        self.description, notes = read_docstring(inspect.getdoc(underlying(function)) or "")
        self.context_names: list[str] = []
        self.positional: list[Parameter] = []
        self._takes_extra = False
        fields: dict[str, Any] = {}
        # What the application bound with `functools.partial` is not the model's to set.
        bound = function.keywords if isinstance(function, functools.partial) else {}
        for parameter in inspect.signature(function).parameters.values():
            if parameter.name in bound:
                continue
            hint = self._hint(parameter, underlying(function), scope)
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                self.positional.append(parameter)
            if _is_context(hint):
                self.context_names.append(parameter.name)
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                raise self._bad(parameter.name, "a model passes arguments by name. Take a list.")
            elif parameter.kind is Parameter.VAR_KEYWORD:
                self._takes_extra = not bound
            else:
                fields[parameter.name] = _field(hint, parameter.default)
        self._adapter, self.schema = self._build(fields)
        for name, property in self.schema["properties"].items():
            if notes.get(name):
                property.setdefault("description", notes[name])

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            # Going through JSON gives the tool its own copy, and lets strict models take dates as text.
            valid: dict[str, Any] = parse_in_one_go(
                self._adapter.validator.validate_json, msgspec.json.encode(arguments)
            )
        except ValueError as error:
            raise invalid(problems_of(error), self.schema) from None
        for name, value in arguments.items():
            if type(value) is bool and type(valid.get(name)) in (int, float):  # pydantic reads true as 1
                raise invalid([([name], "Input should be a number, not a boolean")], self.schema)
        return valid

    def _hint(self, parameter: Parameter, origin: Any, scope: dict[str, Any] | None) -> Any:
        hint = parameter.annotation
        if hint is Parameter.empty:
            return Context if parameter.name == "ctx" else Any
        if isinstance(hint, str) and re.match(r"""['"]?(handspan\.)?Context\[""", hint):
            return Context  # its deps type may be imported for type checkers only
        holder = type("Hints", (), {"__annotations__": {"hint": hint}})
        module = getattr(inspect.unwrap(origin), "__globals__", None) or vars(inspect.getmodule(origin))
        try:
            return typing.get_type_hints(holder, module, scope or {}, include_extras=True)["hint"]
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise self._bad(parameter.name, f"its hint cannot be read ({error}). Import the type.") from error

    def _build(self, fields: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        from pydantic import TypeAdapter

        def build(fields: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            shape = _typed_dict("Arguments", {name: portable(field) for name, field in fields.items()})
            extra = "allow" if self._takes_extra else "forbid"
            shape.__pydantic_config__ = {"extra": extra, "allow_inf_nan": False}
            adapter = TypeAdapter(shape)
            return adapter, json_schema(adapter)

        try:
            return build(fields)
        except Exception:
            for name, field in fields.items():  # one at a time, to name the one at fault
                try:
                    build({name: field})
                except Exception as error:
                    reason = re.split(r"\. |\n", str(error))[0]
                    raise self._bad(
                        name, f"a model cannot write this type as JSON ({reason}). Pass it in deps."
                    ) from error
            raise

    def _bad(self, parameter: str, problem: str) -> BadTool:
        return BadTool(f"Tool {self.name!r}, parameter {parameter!r}: {problem}")


def json_schema(adapter: Any) -> dict[str, Any]:
    """A pydantic adapter's schema, without the titles that only cost tokens."""
    schema: dict[str, Any] = adapter.json_schema(schema_generator=_schema_generator())
    schema.pop("title", None)
    return schema


def problems_of(error: Any) -> list[tuple[tuple[str | int, ...], str]]:
    return [(problem["loc"], problem["msg"]) for problem in error.errors(include_url=False)]


@functools.cache
def _schema_generator() -> type:
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    return Untitled


def underlying(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _is_context(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    if (
        type(kind).__name__ == "TypeAliasType"
        and (typing.get_origin(kind.__value__) or kind.__value__) is Context
    ):
        return True
    if isinstance(kind, type) and issubclass(kind, Context):
        return True
    return kind not in (list, dict, tuple, set) and any(map(_is_context, typing.get_args(hint)))


def _field(hint: Any, default: Any) -> Any:
    if default is Parameter.empty:
        return hint
    from pydantic.fields import Field, FieldInfo

    if isinstance(default, FieldInfo):
        return Annotated[hint, default]
    if type(default).__hash__ is None:  # pydantic would hand the tool a copy
        return NotRequired[Annotated[hint, Field(default_factory=lambda: default)]]
    return NotRequired[Annotated[hint, Field(default=default)]]


def portable(hint: Any, outer: tuple[Any, ...] = ()) -> Any:
    """Before Python 3.12, pydantic takes a TypedDict only from `typing_extensions`."""
    if sys.version_info >= (3, 12) or hint in outer:  # of a recursive one, pydantic says what to do
        return hint
    if typing.is_typeddict(hint):
        fields = {
            name: (Required if name in hint.__required_keys__ else NotRequired)[
                portable(field, (*outer, hint))
            ]
            for name, field in typing.get_type_hints(hint, include_extras=True).items()
        }
        return _typed_dict(hint.__name__, fields)
    origin, given = typing.get_origin(hint), typing.get_args(hint)
    arguments = tuple(portable(each, outer) for each in given)
    if all(map(operator.is_, arguments, given)):
        return hint
    return (Union if origin is types.UnionType else origin)[arguments if len(arguments) > 1 else arguments[0]]
