"""Shows a helper's input and output as short text, without running or using up any of it."""

import dataclasses
import datetime
import decimal
import enum
import numbers
import os
import traceback
import uuid
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from handspan.runtime.secrets import MASK, MIN_LENGTH, is_secret_name, redact
from handspan.tools.values import well_formed
from handspan.types.context import Context

MAX_CHARS = 4_000
MAX_DEPTH = 12
CUT = "… [cut]"

_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID, os.PathLike)
# Modules whose mappings hold their items. Another's may fetch them, or be the environment.
_PLAIN_MAPPINGS = ("builtins", "collections", "multidict._multidict")
_named_like_secret = lru_cache(maxsize=1024)(is_secret_name)


def capped(text: str, limit: int = MAX_CHARS) -> str:
    """Redact first, or the cut could leave half of a secret."""
    text = redact(text)
    return well_formed(text if len(text) <= limit else text[:limit] + CUT)


def describe(error: BaseException) -> str:
    return capped("".join(traceback.format_exception_only(error)).strip())


def preview(value: Any, deps: Any = None) -> str:
    if type(value) is str:
        return capped(value)
    try:
        walk = _Walk(deps)
        text = capped(msgspec.json.encode(walk.plain(value, 0)).decode())
        return text.removesuffix(CUT) + CUT if walk.room < 0 else text
    except Exception:  # such as a dict that another thread is changing
        return _kind(value)


class _Walk:
    """Copies as much of a value as will be shown, so that a large one costs no more than a small one."""

    def __init__(self, deps: Any) -> None:
        self.deps = deps
        self.room = MAX_CHARS

    def plain(self, value: Any, depth: int) -> Any:
        self.room -= 2
        if value is None or type(value) in (int, float, bool):
            return value
        if isinstance(value, enum.Enum):
            return self.plain(value.value, depth)
        if isinstance(value, str):
            return self._text(str.__str__(value))
        if value is self.deps or depth > MAX_DEPTH or isinstance(value, Context | type):
            return _kind(value)
        if isinstance(value, list | tuple | set | frozenset):
            return [self.plain(item, depth + 1) for item in self._while_room(value)]
        if (fields := _fields(value)) is not None:
            return {
                self._text(str(name)): self._field(name, item, depth)
                for name, item in self._while_room(fields)
            }
        if isinstance(value, (*_AS_TEXT, numbers.Number)):
            return str(value)
        if isinstance(value, bytes | bytearray):
            return f"<{len(value)} bytes>"
        # Nothing else is asked for its text: that may run a query, read a stream or show a password.
        return MASK if hasattr(type(value), "get_secret_value") else _kind(value)

    def _text(self, text: str) -> str:
        self.room -= len(text) + 1
        return well_formed(text) if len(text) < MIN_LENGTH else capped(text)

    def _field(self, name: Any, value: Any, depth: int) -> Any:
        self.room -= 2
        harmless = value is None or type(value) is bool or (type(value) is int and "tokens" in str(name))
        if type(name) is str and not harmless and _named_like_secret(name[:200]):
            return MASK
        return self.plain(value, depth + 1)

    def _while_room(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if self.room < 0:
                return
            yield item


def _fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    kind = type(value)
    if isinstance(value, dict) or (isinstance(value, Mapping) and kind.__module__ in _PLAIN_MAPPINGS):
        return value.items()
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.repr]
    elif isinstance(value, msgspec.Struct):
        names = list(value.__struct_fields__)
    elif hasattr(kind, "__pydantic_fields__"):
        names = [name for name, field in kind.__pydantic_fields__.items() if field.repr and not field.exclude]
    else:
        return None
    return [(name, getattr(value, name)) for name in names]


def _kind(value: Any) -> str:
    return f"<{type(value).__name__}>"
