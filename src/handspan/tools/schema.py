"""Checks arguments against a hand-written JSON Schema, and words the problems for the model."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NoReturn

import msgspec

from handspan.tools.values import as_data
from handspan.types.errors import BadTool, InvalidArguments

MAX_PROBLEMS = 10


class SchemaValidator:
    def __init__(self, name: str, schema: dict[str, Any]) -> None:
        import jsonschema_rs

        self._schema = schema
        try:
            self._compiled = jsonschema_rs.validator_for(schema, retriever=_refuse_remote)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            reason = str(error).partition("\n")[0]
            raise BadTool(f"Tool {name!r}: its schema is not valid JSON Schema: {reason}") from error

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if not self._compiled.is_valid(arguments):
            raise invalid(self.problems(arguments), self._schema)
        # The tool may change its copy; the history must stay as it is.
        copied: dict[str, Any] = as_data(arguments)
        return copied

    def problems(self, value: Any) -> Iterable[tuple[Iterable[str | int], str]]:
        return ((error.instance_path, error.message) for error in self._compiled.iter_errors(value))


def _refuse_remote(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is never fetched. Put it under $defs.")


def describe_problems(problems: Iterable[tuple[Iterable[str | int], str]]) -> str:
    return "; ".join(
        f"{'.'.join(map(str, path)) or 'the value':.100}: {message:.300}"
        for path, message in islice(problems, MAX_PROBLEMS)
    )


def invalid(problems: Iterable[tuple[Iterable[str | int], str]], schema: dict[str, Any]) -> InvalidArguments:
    allowed = msgspec.json.encode(schema).decode()
    hint = f" The schema is {allowed}" if len(allowed) < 1500 else ""
    return InvalidArguments(f"Invalid arguments. {describe_problems(problems)}.{hint}")
