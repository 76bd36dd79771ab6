"""Typed answers: the schema for the model, and the check of what it wrote."""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

import msgspec

from handspan.runtime.collector import parse_in_one_go
from handspan.tools.schema import SchemaValidator, describe_problems
from handspan.tools.signature import json_schema, portable, problems_of
from handspan.types.errors import ConfigError
from handspan.types.model import ToolSpec

_FENCED = re.compile(r"^```\w*[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Output:
    def __init__(self, kind: Any) -> None:
        """`kind` is a type, or a JSON Schema."""
        self.kind = kind
        schema, self._read = _schema_reader(kind) if isinstance(kind, dict) else _type_reader(kind)
        shared: dict[str, Any] = {key: schema.pop(key) for key in ("$defs", "definitions") if key in schema}
        _, section, name = [*schema.get("$ref", "").split("/"), "", ""][:3]
        if name in shared.get(section, ()):  # a recursive model
            schema = dict(shared[section][name])
        # Providers take only an object at the root.
        self._wrapped = schema.get("type") != "object"
        if self._wrapped:
            schema = {
                "type": "object",
                "properties": {"value": schema},
                "required": ["value"],
                "additionalProperties": False,
            }
        self.spec = ToolSpec("answer", "", schema | shared)

    def parse(self, text: str) -> Any:
        """Return the value, or raise `ValueError` with words for the model."""
        if "```" in text and (fenced := _FENCED.search(text)):
            text = fenced[1]
        if self._wrapped:
            with contextlib.suppress(msgspec.DecodeError, KeyError, RecursionError):
                text = bytes(msgspec.json.decode(text, type=dict[str, msgspec.Raw])["value"]).decode()
        return parse_in_one_go(self._read, text)


_Reader = tuple[dict[str, Any], Callable[[str], Any]]


def _type_reader(kind: Any) -> _Reader:
    from pydantic import PydanticUserError, TypeAdapter

    def read(text: str) -> Any:
        try:
            return adapter.validate_json(text)
        except ValueError as error:
            raise ValueError(describe_problems(problems_of(error))) from None

    try:
        adapter: Any = TypeAdapter(portable(kind))
        return json_schema(adapter), read
    except PydanticUserError as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(
            f"output={kind!r} is not a type that pydantic can read from JSON: {reason}"
        ) from error


def _schema_reader(schema: dict[str, Any]) -> _Reader:
    validator = SchemaValidator("output", schema)

    def read(text: str) -> Any:
        value = msgspec.json.decode(text)
        if problems := describe_problems(validator.problems(value)):
            raise ValueError(problems)
        return value

    return dict(schema), read


_remembered = functools.lru_cache(maxsize=256)(Output)


def output_for(kind: Any) -> Output:
    try:
        return _remembered(kind)
    except TypeError:  # a schema, or a hint with unhashable metadata
        return Output(kind)
