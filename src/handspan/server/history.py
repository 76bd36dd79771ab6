"""What is kept of the messages that a client sends: the words of the user and the assistant, and no more."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from handspan.agent import Agent
from handspan.server.http import invalid
from handspan.server.wire import MAX_FILES, File
from handspan.tools.base import Tool
from handspan.types.messages import AssistantMessage, Media, UserMessage

MAX_MESSAGES = 10_000

Said = UserMessage | AssistantMessage


class ClientMessage(msgspec.Struct):
    """Only `user` and `assistant` messages are read, and of those only the content."""

    role: str
    content: Any = None


class Chat(NamedTuple):
    earlier: list[Said]
    latest: UserMessage

    @property
    def prompt(self) -> list[str | Media]:
        return prompt_of([self.latest])

    @property
    def whole_as_prompt(self) -> list[str | Media]:
        if not self.earlier:
            return self.prompt
        lines = [
            f"{'User' if isinstance(each, UserMessage) else 'Assistant'}: {each.content}"
            for each in self.earlier
        ]
        files = [file for each in self.earlier for file in media_of(each)]
        return [
            "\n".join(["[Earlier messages, as the user's app reports them]", *lines, "[End]"]),
            *files,
            *self.prompt,
        ]


def prompt_of(messages: Iterable[Said]) -> list[str | Media]:
    parts: list[str | Media] = []
    for each in messages:
        parts += [each.content, *media_of(each)]
    return parts


def media_of(said: Said) -> tuple[Media, ...]:
    return said.media if isinstance(said, UserMessage) else ()


def read_chat(messages: Sequence[ClientMessage]) -> Chat:
    if len(messages) > MAX_MESSAGES:
        raise invalid(f"There are over {MAX_MESSAGES:,} messages.")
    said: list[Said] = []
    for message in messages:
        if message.role in ("user", "assistant"):
            text, media = _content(message.content)
            if message.role == "user":
                said.append(UserMessage(text, media))
            elif text.strip():
                said.append(AssistantMessage(text))
    if not said or not isinstance(latest := said[-1], UserMessage):
        raise invalid("The messages must end with one from the user.")
    return Chat([each for each in said[:-1] if each.content.strip() or media_of(each)], latest)


def untrusted_source(agent: Agent[Any], earlier: Iterable[Said]) -> str | None:
    """An answer that the server has no record of may repeat what a hostile page told the agent."""
    reads_outside = any(
        not isinstance(tool, Tool) or tool.untrusted or tool.delegates for tool in agent.tools
    )
    has_answers = any(isinstance(each, AssistantMessage) for each in earlier)
    return "the client's history" if reads_outside and has_answers else None


def _content(content: Any) -> tuple[str, tuple[Media, ...]]:
    parts = [_part(part) for part in (content if isinstance(content, list) else [content or ""])]
    media = tuple(part for part in parts if isinstance(part, Media))
    if len(media) > MAX_FILES:
        raise invalid(f"A message has over {MAX_FILES} files.")
    return "\n\n".join(part for part in parts if isinstance(part, str)), media


def _part(part: Any) -> str | Media:
    match part:
        case str(text) | {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
        case {"image_url": {"url": str(url)}} | {"file": {"file_data": str(url)}} if url.startswith("data:"):
            kind, _, data = url.removeprefix("data:").partition(";base64,")
        case {"source": {"type": "data", "mimeType": str(kind), "value": str(data)}}:
            pass
        case _:
            raise invalid("Content must be text, or an image or PDF as base64 data. URLs are not fetched.")
    try:
        file = msgspec.convert({"media_type": kind.lower(), "data": data}, File)
    except msgspec.ValidationError:
        raise invalid("A file must be PNG, JPEG, GIF, WebP or PDF, in base64.") from None
    return Media.from_bytes(file.data, file.media_type)
