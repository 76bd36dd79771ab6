"""Turns what an application passes, its ids, a prompt and perhaps a history, into what a run takes."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from handspan.core.transcript import PAGING_TOOL
from handspan.runtime.secrets import redact
from handspan.tools.values import well_formed
from handspan.types.errors import ConfigError
from handspan.types.messages import (
    AssistantMessage,
    Call,
    Marks,
    Media,
    Message,
    Prompt,
    ToolMessage,
    UserMessage,
)

M = TypeVar("M", bound=Message)

MAX_ID_CHARS = 500
_PAGING_HINT = re.compile(rf" For more, call {PAGING_TOOL} with [^\n]*\]$")


def new_run_id() -> str:
    return os.urandom(12).hex()


def check_ids(**ids: object) -> None:
    for name, value in ids.items():
        if value is not None and not (
            isinstance(value, str) and 0 < len(value) <= MAX_ID_CHARS and _is_plain(value)
        ):
            raise ConfigError(
                f"{name} must be a string of 1 to {MAX_ID_CHARS} characters, none a control character; "
                f"not {value!r:.80}. For a number, pass str(…)."
            )


def _is_plain(text: str) -> bool:
    return text.isprintable() or not any(char < " " or "\ud800" <= char <= "\udfff" for char in text)


def user_message(prompt: Prompt, untrusted: str | None = None) -> UserMessage:
    parts = (prompt,) if isinstance(prompt, (str, Media)) else prompt
    if not isinstance(parts, (list, tuple)) or not all(isinstance(part, (str, Media)) for part in parts):
        raise ConfigError("A prompt is text, a Media or a list of those. Pass earlier messages as history=.")
    text = "\n\n".join([part for part in parts if isinstance(part, str)])
    media = tuple([part for part in parts if isinstance(part, Media)])
    if not media and not text.strip():
        raise ConfigError("The prompt is empty. Give the model something to answer.")
    return UserMessage(redact(well_formed(text)), media, Marks(untrusted=(untrusted,)) if untrusted else None)


def read_history(history: Iterable[Any]) -> tuple[Message, ...]:
    """Give every call exactly one result, whatever the application cut or lost."""
    try:
        messages = msgspec.convert(list(history), list[Message])
    except (msgspec.ValidationError, TypeError) as error:
        raise ConfigError(
            f"history= is not a list of messages: {error}. Pass an earlier result's .messages, or items "
            'such as {"role": "user", "content": "Hi"}. System text goes in instructions=.'
        ) from error
    return tuple(map(redacted, _paired(messages)))


def redacted(message: M) -> M:
    """What the model wrote is kept as written."""
    text = well_formed(message.content)
    text = text if isinstance(message, AssistantMessage) else redact(text)
    return message if text is message.content else replace(message, content=text)


def unused_id(wanted: str, position: int, *taken: Any) -> str:
    """A call id that is in none of `taken`. It is the same each time that it is asked for."""
    while not wanted or any(wanted in ids for ids in taken):
        wanted, position = f"call_{position}", position + 1
    return wanted


def _paired(messages: list[Message]) -> Iterator[Message]:
    seen: set[str] = set()
    for index, message in enumerate(messages):
        if isinstance(message, AssistantMessage) and message.calls:
            found: list[ToolMessage] = []
            while (index := index + 1) < len(messages) and isinstance(after := messages[index], ToolMessage):
                found.append(after)
            results = [_take_result(call, found, seen) for call in message.calls]
            calls = (
                replace(call, id=result.call_id) for call, result in zip(message.calls, results, strict=True)
            )
            yield replace(message, calls=tuple(calls))
            yield from results
        elif not isinstance(message, ToolMessage):
            yield message


def _take_result(call: Call, found: list[ToolMessage], seen: set[str]) -> ToolMessage:
    result = next((each for each in found if each.call_id == call.id), None)
    if result is None:
        result = ToolMessage(call.id, call.name, "No result was kept for this call.", "error")
    else:
        found.remove(result)
    id = unused_id(call.id, len(seen), seen)
    seen.add(id)
    marks = result.marks or (Marks(unknown=(call.name,)) if result.status == "unknown" else None)
    # The rest of a capped result is in a store, if anywhere.
    return replace(result, call_id=id, content=_PAGING_HINT.sub("]", result.content), marks=marks)
