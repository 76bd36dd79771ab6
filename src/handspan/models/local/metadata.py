"""Reads the few facts that are needed from a GGUF file's header. `gguf.GGUFReader` takes seconds for it."""

import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from handspan.types.errors import ConfigError

_STRING, _ARRAY = 8, 9
_FORMATS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_MARKER_KINDS = (3, 4)  # control and user-defined tokens
_MAX_LENGTH = 10_000_000


class Metadata(NamedTuple):
    window: int
    template: str
    markers: tuple[str, ...]  # texts such as <|im_start|>, which the tokenizer does not read as text


def read_metadata(path: Path) -> Metadata:
    try:
        with path.open("rb") as file:
            magic, version, _, count = struct.unpack("<4sIQQ", file.read(24))
            if magic != b"GGUF" or version < 2:
                raise ValueError(magic)
            fields = {_read(file, _STRING): _read(file, _read(file, 4)) for _ in range(count)}
        tokens = zip(
            fields["tokenizer.ggml.tokens"], fields.get("tokenizer.ggml.token_type", ()), strict=False
        )
        return Metadata(
            fields[f"{fields['general.architecture']}.context_length"],
            fields.get("tokenizer.chat_template", "") + fields.get("tokenizer.chat_template.tool_use", ""),
            tuple(text for text, kind in tokens if kind in _MARKER_KINDS and len(text.strip()) > 1),
        )
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except (struct.error, ValueError, KeyError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not a GGUF language model, or is damaged. Replace or delete it."
        ) from error


def _read(file: BinaryIO, kind: int) -> Any:
    if kind not in (_STRING, _ARRAY):
        layout = "<" + _FORMATS[kind]
        return struct.unpack(layout, file.read(struct.calcsize(layout)))[0]
    item_kind = _read(file, 4) if kind == _ARRAY else None
    if (length := int.from_bytes(file.read(8), "little")) > _MAX_LENGTH:
        raise ValueError(length)
    if item_kind is None:
        return file.read(length).decode(errors="replace")
    return [_read(file, item_kind) for _ in range(length)]
