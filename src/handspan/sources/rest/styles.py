"""OpenAPI's parameter styles. A comma in a value is escaped, and one between values is not."""

from collections.abc import Callable, Iterator
from typing import Any

from handspan.sources.http.encodings import as_text, escape, to_json
from handspan.sources.rest.operations import Parameter

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


def in_text(parameter: Parameter, value: Any, encode: Callable[[str], str] = escape) -> str:
    """For a path or a header."""
    if parameter.style == "json":
        return encode(to_json(value).decode())
    name, items = escape(parameter.name), _items(value, parameter.explode, encode)
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(items)
    if parameter.style != "matrix":
        return _delimiter(parameter, encode).join(items)
    if not parameter.explode:
        items = [",".join(items)]
    elif isinstance(value, dict):
        return "".join(f";{item}" for item in items)
    return "".join(f";{name}={item}" if item else f";{name}" for item in items)


def in_pairs(
    parameter: Parameter, value: Any, encode: Callable[[str], str] = escape
) -> list[tuple[str, str]]:
    """For a query, a form or cookies: names as they are, with encoded values."""
    if parameter.style == "json":
        return [(parameter.name, encode(to_json(value).decode()))]
    if parameter.style == "deepObject":
        return [(name, encode(text)) for name, text in _bracketed(parameter.name, value)]
    if not parameter.explode:
        items = _items(value, False, encode)
        return [(parameter.name, _delimiter(parameter, encode).join(items))] if items else []
    fields = value if isinstance(value, dict) else {parameter.name: value}
    return [(name, encode(as_text(item))) for name, each in fields.items() for item in _listed(each)]


def _delimiter(parameter: Parameter, encode: Callable[[str], str]) -> str:
    return encode(_DELIMITERS.get(parameter.style, "")) or ","


def _listed(value: Any) -> list[Any]:
    return [
        item for item in (value if isinstance(value, list | tuple | set) else [value]) if item is not None
    ]


def _items(value: Any, explode: bool, encode: Callable[[str], str]) -> list[str]:
    if not isinstance(value, dict):
        return [encode(as_text(item)) for item in _listed(value)]
    pairs = [(encode(key), encode(as_text(item))) for key, item in value.items() if item is not None]
    return [("=" if explode else ",").join(pair) for pair in pairs]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield name, as_text(value)
