"""Plainer forms of a request, for a model that lacks a feature.

A codec uses them for the gaps that it knows of. Hosts and models change faster than any table, so a
request that is rejected for one of these features is also sent again without it.
"""

import re
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from handspan.types.errors import ModelError
from handspan.types.messages import AssistantMessage, ModelMessage, ToolMessage, UserMessage
from handspan.types.model import Request

IGNORED_CHOICE = "the model called a tool although tools were off"


def output_in_words(request: Request) -> Request:
    if request.output is None:
        return request
    schema = msgspec.json.encode(request.output.schema).decode()
    note = (
        f"Give your final answer as one JSON object that fits this JSON Schema, and no other text:\n{schema}"
    )
    return replace(_told(request, note), output=None)


def choice_in_words(request: Request) -> Request:
    choice = request.settings.tool_choice
    if choice in ("auto", "none"):
        return request
    note = "Start by calling a tool." if choice == "required" else f"Start by calling the tool {choice}."
    return replace(_told(request, note), settings=replace(request.settings, tool_choice="auto"))


def tools_in_words(request: Request) -> Request:
    """Take the tools away, and turn the calls and results so far into text."""
    return replace(request, tools=(), messages=[_as_text(message) for message in request.messages])


def without_reasoning(request: Request) -> Request:
    messages = [replace(m, native=None) if isinstance(m, AssistantMessage) else m for m in request.messages]
    return replace(request, messages=messages)


def without_temperature(request: Request) -> Request:
    return replace(request, settings=replace(request.settings, temperature=None))


_REMEDIES: dict[str, Callable[[Request], Request]] = {
    r"response_?format|json_?schema|output_?config|text\.format|structured output|json mode"
    r"|response.?mime|output.?format": output_in_words,
    r"bound to a different conversation|invalid.{0,3}signature|thought.signature"
    r"|encrypted.content|required following item"
    r"|property .reasoning\w*. is unsupported": without_reasoning,
    r"(?=.*temperature).*(unsupported|not support|n't support|deprecated)": without_temperature,
    r"(?=.*tool_?choice).*(unsupported|not support|n't support|forces tool use)": choice_in_words,
    IGNORED_CHOICE: tools_in_words,
}


def simplify(request: Request, rejection: ModelError) -> Request | None:
    """Drop the feature that the rejection names, if the request uses it."""
    said = str(rejection)[:1000]
    for pattern, remedy in _REMEDIES.items():
        if re.search(pattern, said, re.IGNORECASE) and (simpler := remedy(request)) != request:
            return simpler
    return None


def _told(request: Request, note: str) -> Request:
    return replace(request, instructions=f"{request.instructions}\n\n{note}".lstrip())


def _as_text(message: ModelMessage) -> ModelMessage:
    if isinstance(message, ToolMessage):
        # As JSON, so that a tool's text cannot pass for the user's.
        result = msgspec.json.encode(message.content).decode()
        return UserMessage(f"[The tool {message.name} returned this data: {result}]", message.media)
    if isinstance(message, AssistantMessage) and message.calls:
        calls = [
            f"[I called {c.name} with {msgspec.json.encode(c.arguments).decode()}]" for c in message.calls
        ]
        return AssistantMessage("\n".join([message.content, *calls]).strip())
    return message
