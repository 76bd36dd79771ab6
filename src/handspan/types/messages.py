"""The messages of a conversation. Their JSON form is what `Result.messages` and `history=` use."""

import base64
import gc
import os
from collections.abc import Sequence
from typing import Any, Literal, Self

import msgspec

from handspan.types.errors import ConfigError

CallStatus = Literal["ok", "error", "invalid", "denied", "unknown"]

MAX_ARGUMENT_CHARS = 8_000_000
MAX_ARGUMENT_DEPTH = 100


class Data(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """Base of everything that is stored."""


class Media(Data, frozen=True):
    """An image or a PDF, for a prompt or a tool's result. `data` is base64."""

    media_type: str
    data: str
    name: str = ""

    @classmethod
    def from_bytes(cls, content: bytes, media_type: str, name: str = "") -> Self:
        return cls(media_type, base64.b64encode(content).decode(), name)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        import mimetypes

        media_type = mimetypes.guess_type(path)[0]
        if media_type is None:
            raise ConfigError(
                f"The name {path} shows no file type. Use Media.from_bytes(content, media_type)."
            )
        with open(path, "rb") as file:
            return cls.from_bytes(file.read(), media_type, os.path.basename(path))

    def __repr__(self) -> str:
        return f"Media({self.media_type!r}, {len(self.data) * 3 // 4} bytes, name={self.name!r})"


Prompt = str | Media | Sequence[str | Media]


class Call(Data, frozen=True):
    """A call as the model asked for it. With a `problem` it never runs, and the model is told why."""

    id: str
    name: str
    arguments: dict[str, Any]
    problem: str | None = None

    @classmethod
    def parse(cls, id: str, name: str, arguments: object) -> Self:
        """Make a call from JSON text or a decoded value. Cut-off JSON is never completed."""
        value = {} if arguments is None else arguments
        if isinstance(value, str):
            if len(value) > MAX_ARGUMENT_CHARS:
                return cls(id, name, {}, f"The arguments are over {MAX_ARGUMENT_CHARS:,} characters long.")
            try:
                value = msgspec.json.decode(value) if value.strip() else {}
            except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
                return cls(id, name, {}, f"The arguments are not valid JSON ({error}): {value!s:.200}")
        if not isinstance(value, dict):
            return cls(id, name, {}, f"The arguments must be one JSON object, not {arguments!s:.200}")
        if too_deep(value):
            return cls(id, name, {}, f"The arguments are nested over {MAX_ARGUMENT_DEPTH} levels deep.")
        return cls(id, name, value)


def too_deep(data: Any, levels: int = MAX_ARGUMENT_DEPTH) -> bool:
    """`data` is decoded JSON, where all that an object refers to is its items."""
    level = [data]
    for _ in range(levels):
        level = gc.get_referents(*level)
        if not level:
            return False
    return any(isinstance(each, dict | list) for each in level)


class Native(Data, frozen=True):
    """What only the provider that made a turn can read back, such as signed reasoning."""

    provider: str
    data: Any


class Marks(Data, frozen=True):
    """What a message changes for the rest of its conversation."""

    untrusted: tuple[str, ...] = ()  # tools whose text is now in the conversation
    unknown: tuple[str, ...] = ()  # tools with a call of unknown outcome
    cleared: tuple[str, ...] = ()  # tools approved in spite of an unknown outcome
    unlocked: tuple[str, ...] = ()  # tools that a search made callable


class _Message(Data, frozen=True, tag_field="role", forbid_unknown_fields=True):
    pass


class UserMessage(_Message, frozen=True, tag="user"):
    content: str
    media: tuple[Media, ...] = ()
    marks: Marks | None = None


class AssistantMessage(_Message, frozen=True, tag="assistant"):
    content: str
    calls: tuple[Call, ...] = ()
    native: Native | None = None


class ToolMessage(_Message, frozen=True, tag="tool"):
    call_id: str
    name: str
    content: str
    status: CallStatus = "ok"
    media: tuple[Media, ...] = ()
    marks: Marks | None = None


class Compaction(_Message, frozen=True, tag="compaction"):
    """From here on the model sees only the last `keep` earlier messages whole.

    The rest become `content`, a summary. With no summary they stay, and their tool results are cleared.
    """

    keep: int
    content: str = ""


ModelMessage = UserMessage | AssistantMessage | ToolMessage
Message = ModelMessage | Compaction
