"""Fills templates. A value is put in once, encoded for its place, and never read as a template."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from handspan.runtime.secrets import is_secret_name, register_secret
from handspan.sources.http.encodings import as_text
from handspan.sources.http.expressions import (
    REQUIRED,
    VARIABLE,
    Argument,
    FromContext,
    Part,
    Slot,
    Variable,
    parse,
)
from handspan.types.context import Context
from handspan.types.errors import ConfigError

MAX_DEPTH = 64

_PLAIN_SETTING = re.compile(
    r"(?:^|_)(?:URL|URI|HOST|PORT|DOMAIN|ENDPOINT|NAME|REGION|VERSION|ENV|ENVIRONMENT|PATH|DIR|HOME|USER|EMAIL)$",
    re.IGNORECASE,
)


class Values:
    """What the slots stand for in one call. It notes the credentials that it hands out."""

    def __init__(self, ctx: Context[Any]) -> None:
        self.ctx = ctx
        self.secrets: set[str] = set()

    def get(self, slot: Slot) -> Any:
        match slot:
            case Argument():
                return self.ctx.arguments.get(slot.key, None if slot.default is REQUIRED else slot.default)
            case FromContext():
                value: Any = self.ctx
                for name in slot.path:
                    value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
                return self.given(value, f"{{{{ {'.'.join(slot.path)} }}}}")
        value = setting(slot)
        if value != slot.default and _is_credential(slot.name, value):
            self.credential(value)
        return value

    def given(self, value: Any, origin: str) -> Any:
        """Check a value from the application. Sending nothing in its place could lift a filter."""
        if hasattr(value, "get_secret_value"):
            value = value.get_secret_value()
            self.secrets.add(as_text(value))
        if value is None or value == "" or value == [] or callable(value):
            raise ConfigError(f"The application gave no value for {origin}.")
        return value

    def credential(self, value: str) -> None:
        register_secret(value)
        self.secrets.add(value)

    def text(self, parts: Iterable[Part], encode: Callable[[str], str] = str) -> str:
        return "".join(part if isinstance(part, str) else encode(as_text(self.get(part))) for part in parts)


class Template:
    """Text, or lists and mappings with text at any depth. Text that is one slot keeps its value's type."""

    def __init__(self, source: Any) -> None:
        self._tree = _parsed(source, MAX_DEPTH)
        self.slots = list(_slots(self._tree))

    def fill(self, values: Values, encode: Callable[[str], str] = str) -> Any:
        return _filled(self._tree, values, encode)


def _parsed(source: Any, depth: int) -> Any:
    """Text becomes a tuple of parts."""
    if depth < 0:
        raise ConfigError(f"A template may be nested {MAX_DEPTH} deep, and this one is deeper.")
    if isinstance(source, str):
        return tuple(parse(source))
    if isinstance(source, Mapping):
        return {literal_name(key): _parsed(value, depth - 1) for key, value in source.items()}
    if isinstance(source, list | tuple):
        return [_parsed(item, depth - 1) for item in source]
    if hasattr(source, "get_secret_value"):
        register_secret(source.get_secret_value())
        return (source.get_secret_value(),)
    return source


def literal_name(name: object) -> str:
    parts = parse(as_text(name))
    if not all(isinstance(part, str) for part in parts):
        raise ConfigError(f"The name {name!r} holds a template. Only values can.")
    return "".join(map(str, parts))


def _slots(tree: Any) -> Iterator[Slot]:
    if isinstance(tree, tuple):
        yield from (part for part in tree if not isinstance(part, str))
    elif isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _slots(child)


def _filled(tree: Any, values: Values, encode: Callable[[str], str]) -> Any:
    if isinstance(tree, tuple):
        if len(tree) == 1 and not isinstance(tree[0], str):
            return values.get(tree[0])
        return values.text(tree, encode)
    # A null that was written stays. An optional argument that was not given leaves no trace.
    if isinstance(tree, dict):
        fields = {key: _filled(child, values, encode) for key, child in tree.items()}
        return {key: value for key, value in fields.items() if value is not None or tree[key] is None}
    if isinstance(tree, list):
        items = [(child, _filled(child, values, encode)) for child in tree]
        return [value for child, value in items if value is not None or child is None]
    return tree


def setting(variable: Variable) -> str:
    value = os.environ.get(variable.name, "").strip() or variable.default
    if value is None:
        raise ConfigError(f"The environment variable {variable.name} is not set.")
    return value


def _is_credential(name: str, value: str) -> bool:
    """Any value is, unless it is plainly a setting, such as a host, a region or a folder."""
    is_place = re.fullmatch(r"https?://[^@?]*", value) or (os.path.isabs(value) and os.path.exists(value))
    return is_secret_name(name) or not (is_place or _PLAIN_SETTING.search(name))


def expand_environment(text: str, *, public: bool = False) -> str:
    """Fill `${NAME}` and `${NAME:-default}`, and leave all other text. `public` values are never masked."""
    read = setting if public else Values(Context()).get
    return VARIABLE.sub(lambda found: read(Variable(found[1], found[2])), text)


def without_arguments(template: Template, place: str) -> Template:
    if any(isinstance(slot, Argument) for slot in template.slots):
        raise ConfigError(f"{place} comes from the application, so it cannot hold $fromAI.")
    return template


def arguments_schema(slots: Iterable[Slot]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the schema of the model's arguments, and their defaults."""
    declared: dict[str, Argument] = {}
    for argument in (slot for slot in slots if isinstance(slot, Argument)):
        first = declared.setdefault(argument.key, argument)
        if first.is_mention:
            declared[argument.key] = argument
        elif argument != first and not argument.is_mention:
            raise ConfigError(
                f"$fromAI({argument.key!r}) is declared twice, with a different description, type or "
                "default. Make them the same, or give only the key the second time."
            )
    schema = {
        "type": "object",
        "properties": {key: argument.schema for key, argument in declared.items()},
        "required": [key for key, argument in declared.items() if argument.default is REQUIRED],
        "additionalProperties": False,
    }
    return schema, {key: each["default"] for key in declared if "default" in (each := declared[key].schema)}
