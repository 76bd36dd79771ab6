"""What the wire formats share in writing a request. A codec does no I/O."""

import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from handspan.models.decoder import Decoder, Slot, ToolNames
from handspan.models.failures import SetupError
from handspan.models.providers import PDF, Provider
from handspan.models.schemas import (
    Schema,
    rename_keys,
    safe_name,
    strict_schema,
    tool_schema,
    with_plain_keys,
)
from handspan.models.simpler import choice_in_words, output_in_words
from handspan.types.errors import ModelError
from handspan.types.messages import AssistantMessage, Call, ModelMessage, ToolMessage, UserMessage
from handspan.types.model import Request, ToolSpec

Json = dict[str, Any]
Input = UserMessage | ToolMessage

# Stands in for text that a provider will not take empty.
EMPTY = "(empty)"

_CLOSED_MODELS = r"gpt-\d|\bo\d|claude|gemini"
_encode = msgspec.json.Encoder().encode


def to_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # half of a surrogate pair, as in a badly decoded file name
        text = json.dumps(value, ensure_ascii=False, default=lambda raw: json.loads(bytes(raw)))
        return text.encode(errors="replace")


class _Transcript:
    """A conversation as encoded so far. A turn is all that one side says before the other speaks."""

    __slots__ = ("codec", "keys", "messages", "starts", "turns")

    def __init__(self, codec: "Codec", keys: dict[str, dict[str, str]]) -> None:
        self.codec = codec
        self.keys = keys
        self.messages: tuple[ModelMessage, ...] = ()
        self.turns: list[Raw] = []
        self.starts: list[int] = []  # each turn's first message


class Codec(ABC):
    decoder: ClassVar[type[Decoder]]
    opens_with_user: ClassVar[bool] = True
    plain_keys = False  # property names must be plain
    takes_stop_words = True

    def __init__(self, provider: Provider, model: str, host: str | None) -> None:
        """`host` is given when it is not the provider's own."""
        self.provider = provider
        self.model = model
        self.name = f"{provider.name}:{model}"
        self.origin = f"{provider.name}@{host}" if host else provider.name  # who can read its reasoning
        # Whether this is likely an open model behind a server such as vLLM or llama.cpp.
        self.open_model = provider.self_hosted or bool(host and not re.search(_CLOSED_MODELS, model))
        self.headers: dict[str, str] = {}
        self.media = provider.media
        self.valid_id = re.compile(provider.call_id).fullmatch
        self._last_tools: tuple[tuple[ToolSpec, ...], list[Raw], ToolNames] = ((), [], ToolNames({}, {}))

    @abstractmethod
    def path(self, stream: bool) -> str: ...

    @abstractmethod
    def body(self, request: Request, turns: list[Raw], tools: list[Raw]) -> Json:
        """Put the request together. The two lists are shared, and must not be changed."""

    @abstractmethod
    def tool(self, name: str, description: str, schema: Schema) -> Json: ...

    @abstractmethod
    def input_turn(self, messages: Sequence[Input], position: int) -> list[Json]:
        """Write the results and the user's words between two of the model's turns, from `position` on."""

    @abstractmethod
    def model_turn(self, messages: Sequence[AssistantMessage], names: ToolNames) -> list[Json]: ...

    def takes_output(self, request: Request, output: ToolSpec) -> bool:
        if request.tools and (self.open_model or self.provider.output == "alone"):
            return False
        return self.provider.output != "never"

    def takes_forced_choice(self, request: Request) -> bool:
        return True

    def prepare(self, request: Request) -> tuple[bytes, Decoder]:
        """Give a request's bytes, and the decoder for its reply."""
        if request.output and not self.takes_output(request, request.output):
            request = output_in_words(request)
        elif request.output and self.open_model:
            # Such a server may ignore the schema, or enforce it without showing it to the model.
            request = replace(output_in_words(request), output=request.output)
        settings = request.settings
        if settings.tool_choice not in ("auto", "none") and request.tools:
            if settings.tool_choice not in ("required", *(spec.name for spec in request.tools)):
                raise SetupError(
                    f"tool_choice={settings.tool_choice!r} names no tool on offer. "
                    "Use 'auto', 'none', 'required' or a tool's name."
                )
            if not self.takes_forced_choice(request):
                request = choice_in_words(request)
        tools, names = self._tools(request.tools)
        body = self.body(request, self._turns(request, names), tools)
        if settings.extra:
            body = _merged(body, settings.extra)
            body.pop("extra_headers", None)
        stop_words = () if self.takes_stop_words else settings.stop
        return to_json(body), self.decoder(self.name, self.origin, request, names, stop_words)

    def _tools(self, specs: tuple[ToolSpec, ...]) -> tuple[list[Raw], ToolNames]:
        last, tools, names = self._last_tools
        if specs is last or specs == last:
            return tools, names
        tools, names = [], ToolNames({}, {})
        dialect = (type(self), self.plain_keys)
        for spec in specs:
            encoded, name, keys = spec.memo.get(dialect) or spec.memo.setdefault(dialect, self._tool(spec))
            tools.append(encoded)
            if name != spec.name:
                names.real[name] = spec.name
            if keys:
                names.keys[spec.name] = keys
        self._last_tools = (specs, tools, names)
        return tools, names

    def _tool(self, spec: ToolSpec) -> tuple[Raw, str, dict[str, str]]:
        name, schema = safe_name(spec.name), tool_schema(spec.schema)
        schema, keys = with_plain_keys(schema) if self.plain_keys else (schema, {})
        return Raw(to_json(self.tool(name, spec.description, schema))), name, keys

    def _turns(self, request: Request, names: ToolNames) -> list[Raw]:
        # It is put back at the end, so that an error on the way leaves nothing half done.
        known: _Transcript | None = request.lasting_memo.pop(_Transcript, None)
        if known is None or known.codec is not self or known.keys != names.keys:
            known = _Transcript(self, names.keys)
        messages = tuple(request.messages)
        start = len(known.messages)
        # Comparing tuples checks identity first, so this is quick. A turn that changed or grew is redone.
        if messages[:start] != known.messages or (0 < start < len(messages) and not _speaks(messages[start])):
            pairs = enumerate(zip(messages, known.messages, strict=False))
            same = next((i for i, (new, old) in pairs if new != old), min(start, len(messages)))
            kept = max(0, bisect_left(known.starts, same) - 1)
            start = known.starts[kept]
            del known.starts[kept:], known.turns[kept:]
        if len(known.turns) > 32:  # one long piece is copied faster than many short ones
            known.turns[:-2] = [Raw(b",".join(known.turns[:-2]))]
            del known.starts[1:-2]
        while start < len(messages):
            speaks, end = _speaks(messages[start]), start + 1
            while end < len(messages) and _speaks(messages[end]) == speaks:
                end += 1
            turn: Any = messages[start:end]
            if not speaks:
                items = self.input_turn(self._inputs(turn, newest=end == len(messages)), start)
            elif start == 0 and self.opens_with_user:
                items = self.input_turn([UserMessage(EMPTY)], 0) + self.model_turn(turn, names)
            else:
                items = self.model_turn(turn, names)
            known.turns.append(Raw(to_json(items)[1:-1]))
            known.starts.append(start)
            start = end
        known.messages, request.lasting_memo[_Transcript] = messages, known
        return known.turns

    def _inputs(self, turn: Sequence[ModelMessage], newest: bool) -> list[Input]:
        """Leave out empty answers, and deal with files that this model cannot take."""
        inputs = []
        for message in turn:
            if isinstance(message, AssistantMessage):
                continue
            if message.media and (unfit := {file.media_type for file in message.media} - self.media):
                kinds = ", ".join(sorted(unfit))
                if newest and (message is turn[-1] or type(message) is type(turn[-1]) is ToolMessage):
                    takes = ", ".join(sorted(self.media)) or "only text"
                    what = "a PDF" if PDF in unfit else "an image" if kinds.startswith("image/") else "a file"
                    raise ModelError(f"cannot take {what} ({kinds}). It takes {takes}; use another model.")
                # An old file must not end the conversation.
                fit = tuple(file for file in message.media if file.media_type in self.media)
                note = f"\n[A file is left out here, as you cannot take {kinds}.]"
                message = replace(message, content=message.content + note, media=fit)
            inputs.append(message)
        return inputs or [UserMessage(EMPTY)]

    def call_id(self, id: str) -> str:
        if self.valid_id(id):
            return id
        from hashlib import sha256

        digest = sha256(id.encode(errors="replace")).digest()
        letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
        return "".join(letters[byte % 62] for byte in digest[:9])  # Mistral's form, which suits all

    def parts(self, message: AssistantMessage, names: ToolNames) -> list[tuple[str | Call | None, Json]]:
        """A turn's text and calls in their first order, each with the fields that the provider put on it.

        A part that is None is a block for the provider alone, such as signed reasoning.
        """
        calls = [_on_wire(call, names) for call in message.calls]
        native = message.native
        if native is not None and native.provider == self.origin:
            try:
                return list(_in_place(message.content, calls, msgspec.convert(native.data, list[Slot])))
            except msgspec.ValidationError:
                pass  # an application changed it, and the turn is still good without
        parts: list[tuple[str | Call | None, Json]] = [(call, {}) for call in calls]
        return [(message.content, {}), *parts] if message.content else parts


def strict_output(output: ToolSpec, *, all_required: bool) -> Schema | None:
    key = ("strict", all_required)
    if key not in output.memo:
        output.memo[key] = strict_schema(output.schema, all_required=all_required)
    schema: Schema | None = output.memo[key]
    return schema


def plain_output(output: ToolSpec) -> Schema:
    schema: Schema = output.memo.get("plain") or output.memo.setdefault("plain", tool_schema(output.schema))
    return schema


def _speaks(message: ModelMessage) -> bool:
    """Whether this is the model's, and holds something. No provider takes an empty turn."""
    return type(message) is AssistantMessage and bool(message.calls or message.content.strip())


def _on_wire(call: Call, names: ToolNames) -> Call:
    name, keys = safe_name(call.name), names.keys.get(call.name)
    if name == call.name and not keys:
        return call
    return Call(call.id, name, rename_keys(call.arguments, keys) if keys else call.arguments)


def _in_place(text: str, calls: list[Call], slots: list[Slot]) -> Iterator[tuple[str | Call | None, Json]]:
    # A guard may have changed the text, and then all of it goes where the first piece was.
    changed = len(text) != sum(slot.size for slot in slots)
    waiting = iter(calls)
    for slot in slots:
        if slot.kind == "own":
            yield None, slot.fields
        elif slot.kind == "text":
            size = len(text) if changed else slot.size
            yield text[:size], slot.fields
            text = text[size:]
        elif call := next(waiting, None):
            yield call, slot.fields
    if text:
        yield text, {}
    for call in waiting:
        yield call, {}


def _merged(body: Json, extra: Json) -> Json:
    merged = dict(body)
    for key, value in extra.items():
        ours = body.get(key)
        if isinstance(value, dict) and isinstance(ours, dict):
            value = _merged(ours, value)
        elif key == "tools" and ours:  # the provider's own tools, such as its web search
            value = [*ours, *value]
        merged[key] = value
    return merged
