"""Typed answers: the schema for the model, and the check of what it wrote."""

import contextlib
import functools
import re
from typing import Any

import msgspec

from handspan.tools.schema import describe_problems
from handspan.tools.signature import json_schema, problems_of
from handspan.types.errors import ConfigError
from handspan.types.model import ToolSpec

_FENCED = re.compile(r"^```\w*[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Output:
    def __init__(self, kind: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter

        self.kind = kind
        try:
            self._adapter: Any = TypeAdapter(kind)
            schema = json_schema(self._adapter)
        except PydanticUserError as error:
            raise ConfigError(f"output={kind!r} is not a type that pydantic can read from JSON.") from error
        definitions = schema.pop("$defs", None)
        if "$ref" in schema:  # a recursive model
            schema = dict(definitions[schema["$ref"].rpartition("/")[2]])
        # Providers take only an object at the root.
        self._wrapped = schema.get("type") != "object"
        if self._wrapped:
            schema = {
                "type": "object",
                "properties": {"value": schema},
                "required": ["value"],
                "additionalProperties": False,
            }
        self.spec = ToolSpec("answer", "", schema | {"$defs": definitions} if definitions else schema)

    def parse(self, text: str) -> Any:
        """Return the value, or raise `ValueError` with words for the model."""
        if fenced := _FENCED.search(text):
            text = fenced[1]
        if self._wrapped:
            with contextlib.suppress(msgspec.DecodeError, KeyError, RecursionError):
                text = bytes(msgspec.json.decode(text, type=dict[str, msgspec.Raw])["value"]).decode()
        try:
            return self._adapter.validate_json(text)
        except ValueError as error:
            raise ValueError(describe_problems(problems_of(error))) from None


_remembered = functools.lru_cache(maxsize=256)(Output)


def output_for(kind: Any) -> Output:
    try:
        return _remembered(kind)
    except TypeError:  # a hint with unhashable metadata
        return Output(kind)
