"""Turns whatever a tool returns into text for a model."""

import dataclasses
import enum
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec

from handspan.runtime.collector import parse_in_one_go
from handspan.runtime.secrets import MASK
from handspan.types.messages import Media

MAX_DEPTH = 100
MAX_YIELDED = 100_000


def to_text(value: Any) -> str:
    """Text stays as it is, and anything else becomes JSON. Nothing is redacted here."""
    if type(value) is str:
        return well_formed(value)
    try:
        return _encoder.encode(value).decode()
    except Exception:  # cycles, odd keys, lone surrogates, a hook that raised
        return _encoder.encode(_tamed(value, ())).decode()


def as_data(value: Any) -> Any:
    """A copy as JSON data, which shares nothing with the value."""
    return well_formed(value) if type(value) is str else parse_in_one_go(msgspec.json.decode, to_text(value))


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no JSON encoder takes."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def holds_lazy(value: Any) -> bool:
    """Whether reading the value may do work, as with a generator, a cursor or a query set inside it."""
    try:
        _lazy_finder.encode(value)
    except Exception as error:
        return isinstance(error, _Lazy)
    return False


def read_lazy(value: Any, path: tuple[int, ...] = ()) -> Any:
    """Read all that is lazy in it, once. What that raises is the tool's failure."""
    if id(value) in path or len(path) > MAX_DEPTH or not holds_lazy(value):
        return value
    inner = (*path, id(value))
    value = _fields(value)
    if isinstance(value, Mapping):
        return {key: read_lazy(item, inner) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [read_lazy(item, inner) for item in value]
    return read_lazy(_simpler(value), inner)


class _Lazy(Exception):
    pass


def _stop_at_lazy(value: Any) -> None:
    if isinstance(value, Iterable) and not isinstance(value, str) and not hasattr(value, "model_dump"):
        raise _Lazy


def _fields(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else value


def split_media(value: Any) -> tuple[Any, tuple[Media, ...]]:
    """A tool returns images and PDFs alone, or in a list beside other values."""
    items = value if type(value) in (list, tuple) else (value,)
    if Media not in map(type, items):
        return value, ()
    rest = [item for item in items if type(item) is not Media]
    media = tuple(item for item in items if type(item) is Media)
    return rest[0] if len(rest) == 1 else rest or "See the attached file.", media


def _simpler(value: Any) -> Any:
    if hasattr(value, "get_secret_value"):
        return MASK
    if hasattr(value, "__pydantic_serializer__") and hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "tolist"):  # NumPy
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterator | range):
        items = list(islice(value, MAX_YIELDED + 1))
        return items if len(items) <= MAX_YIELDED else [*items[:-1], "[more items were cut]"]
    if hasattr(value, "keys") and hasattr(value, "__getitem__") and not hasattr(value, "columns"):  # rows
        return {key: value[key] for key in value.keys()}  # noqa: SIM118
    if isinstance(value, Iterable) and not isinstance(value, str) and not hasattr(value, "columns"):
        return iter(value)
    return "".join(str(value))


def _tamed(value: Any, path: tuple[int, ...]) -> Any:
    if id(value) in path or len(path) > MAX_DEPTH:
        return "[circular or nested too deeply]"
    inner = (*path, id(value))
    try:
        if isinstance(value, str):
            return well_formed(value.value if isinstance(value, enum.Enum) else value)
        value = _fields(value)
        if isinstance(value, Mapping):
            return {well_formed(str(key)): _tamed(item, inner) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [_tamed(item, inner) for item in value]
        try:
            return msgspec.Raw(_encoder.encode(value))
        except Exception:
            return _tamed(_simpler(value), inner)
    except Exception:
        return f"[a {type(value).__name__} that cannot be shown]"


_encoder = msgspec.json.Encoder(enc_hook=_simpler)
_lazy_finder = msgspec.json.Encoder(enc_hook=_stop_at_lazy)
