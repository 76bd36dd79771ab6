"""Anthropic's Messages format."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from handspan.models.claude import BINDING_BETA, Claude
from handspan.models.codec import EMPTY, Codec, Input, Json, strict_output
from handspan.models.decoder import Decoder, OpenCall, ToolNames, Wire
from handspan.models.failures import reply_failure
from handspan.models.providers import PDF, Provider
from handspan.models.schemas import Schema, safe_name
from handspan.types.errors import ContextOverflow
from handspan.types.messages import AssistantMessage, Call, Media, ToolMessage
from handspan.types.model import Request, Stop, ToolSpec, Usage

_CACHE = {"type": "ephemeral"}
_CHOICES = {"none": {"type": "none"}, "required": {"type": "any"}}
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "refusal": "refused",
    "pause_turn": "again",
    "schema_enforcement_failed": "again",
}


class _Details(Wire):
    thinking_tokens: int | None = None


class _Usage(Wire):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens_details: _Details | None = None


class _Message(Wire):
    content: list[Json] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Delta(Wire):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    stop_reason: str | None = None


class _Event(Wire):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Message | None = None
    usage: _Usage | None = None
    error: Any = None


_decode_message = msgspec.json.Decoder(_Message).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class AnthropicDecoder(Decoder):
    def begin(self) -> None:
        self._open: dict[int, tuple[OpenCall, Any]] = {}
        self._kept: dict[int, tuple[Json, dict[str, list[str]]]] = {}  # a block, and its fields' pieces

    def whole(self, body: bytes) -> None:
        message = _decode_message(body)
        self._read_message(message)
        self.ended = message.content is not None

    def _read_message(self, message: _Message) -> None:
        if message.error:
            raise reply_failure(message.error)
        for block in message.content or ():
            if call := self._read_block(block):
                self.end_call(call, block.get("input"))
        self._read_ending(message.stop_reason, message.usage)

    def event(self, data: bytes) -> None:
        event = _decode_event(data)
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta:
            if delta.text:
                self.add_text(delta.text)
            elif delta.partial_json and event.index in self._open:
                self.add_arguments(self._open[event.index][0], delta.partial_json)
            elif kept := self._kept.get(event.index):
                for field in ("thinking", "signature", "partial_json"):
                    if piece := getattr(delta, field):
                        kept[1].setdefault(field, []).append(piece)
        elif kind == "content_block_start" and (block := event.content_block):
            if call := self._read_block(block):
                self._open[event.index] = (call, block.get("input"))
            elif block.get("type") != "text":
                self._kept[event.index] = (block, {})
        elif kind == "content_block_stop":
            self._close_block(event.index)
        elif kind == "message_start" and event.message:
            self._read_message(event.message)
        elif kind == "message_delta":
            self._read_ending(delta.stop_reason if delta else None, event.usage)
        elif kind == "message_stop":
            self.ended = self.closed = True
        elif event.error:
            raise reply_failure(event.error)

    def _read_block(self, block: Json) -> OpenCall | None:
        kind = block.get("type")
        if kind == "tool_use":
            return self.start_call(block.get("id"), block.get("name"), {})
        if kind == "text":
            self.add_text(msgspec.convert(block.get("text") or "", str))
        else:
            self.keep(block)
        return None

    def _close_block(self, index: int) -> None:
        if index in self._open:
            call, given = self._open.pop(index)
            # With no arguments at all, only the stop reason tells an empty call from one that was cut off.
            if call.pieces or given:
                self.end_call(call, None if call.pieces else given)
        elif index in self._kept:
            block, fields = self._kept.pop(index)
            for field, pieces in fields.items():
                if field == "partial_json":
                    block["input"] = Call.parse("", "", "".join(pieces)).arguments
                else:
                    block[field] = f"{block.get(field) or ''}{''.join(pieces)}"

    def _read_ending(self, reason: str | None, usage: _Usage | None) -> None:
        if reason == "model_context_window_exceeded":
            raise ContextOverflow("the context window filled up during the reply")
        self.stop = _STOPS.get(reason or "", self.stop)
        if usage:
            # A stream's last count may leave out what its first gave.
            known = self.usage
            cached = usage.cache_read_input_tokens or known.cached_tokens
            written = usage.cache_creation_input_tokens or known.cache_write_tokens
            fresh = usage.input_tokens or known.input_tokens - known.cached_tokens - known.cache_write_tokens
            thought = usage.output_tokens_details.thinking_tokens if usage.output_tokens_details else 0
            self.usage = Usage(
                fresh + cached + written, usage.output_tokens or 0, cached, written, thought or 0
            )


class AnthropicCodec(Codec):
    decoder = AnthropicDecoder
    plain_keys = True

    def __init__(self, provider: Provider, model: str, host: str | None) -> None:
        super().__init__(provider, model, host)
        self._claude = Claude.named(model)
        # The later version has the same shapes, and refuses a temperature even where the model takes one.
        self.headers["anthropic-version"] = "2023-06-01"
        if self._claude.binds_thinking:
            self.headers["anthropic-beta"] = BINDING_BETA

    def path(self, stream: bool) -> str:
        return "/messages"

    def takes_output(self, request: Request, output: ToolSpec) -> bool:
        return self._claude.takes_output and strict_output(output, all_required=False) is not None

    def takes_forced_choice(self, request: Request) -> bool:
        return self._claude.takes_forced_choice(request)

    def body(self, request: Request, turns: list[Raw], tools: list[Raw]) -> Json:
        settings = request.settings
        body: Json = {"model": self.model, "messages": turns, **self._claude.fields(request, self.origin)}
        # One cache point ends what all conversations share, and one follows this conversation's end.
        cache = {"cache_control": _CACHE} if settings.cache else {}
        body |= cache
        if request.instructions.strip():
            body["system"] = [{"type": "text", "text": request.instructions, **cache}]
        elif tools and cache:
            tools = [*tools[:-1], Raw(bytes(tools[-1])[:-1] + b',"cache_control":{"type":"ephemeral"}}')]
        if tools:
            body["tools"] = tools
            if (choice := settings.tool_choice) != "auto":
                body["tool_choice"] = _CHOICES.get(choice) or {"type": "tool", "name": safe_name(choice)}
        if request.output:
            schema = strict_output(request.output, all_required=False)
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
        if settings.stop:
            body["stop_sequences"] = settings.stop
        if request.sink is not None:
            body["stream"] = True
        return body

    def tool(self, name: str, description: str, schema: Schema) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def input_turn(self, messages: Sequence[Input], position: int) -> list[Json]:
        results: list[Json] = []
        said: list[Json] = []
        for message in messages:
            if isinstance(message, ToolMessage):
                result: Json = {"type": "tool_result", "tool_use_id": self.call_id(message.call_id)}
                text = message.content if message.content.strip() else EMPTY
                result["content"] = _blocks(message) if message.media else text
                if message.status != "ok":
                    result["is_error"] = True
                results.append(result)
            else:
                said += _blocks(message)
        return [{"role": "user", "content": results + said or [{"type": "text", "text": EMPTY}]}]

    def model_turn(self, messages: Sequence[AssistantMessage], names: ToolNames) -> list[Json]:
        blocks: list[Json] = []
        for message in messages:
            for part, fields in self.parts(message, names):
                if isinstance(part, Call):
                    id = self.call_id(part.id)
                    blocks.append({"type": "tool_use", "id": id, "name": part.name, "input": part.arguments})
                elif part is None:
                    blocks.append(fields)
                elif part.strip():
                    blocks.append({"type": "text", "text": part})
        return [{"role": "assistant", "content": blocks}]


def _blocks(message: Input) -> list[Json]:
    text = [{"type": "text", "text": message.content}] if message.content.strip() else []
    return [*map(_file, message.media), *text]


def _file(file: Media) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": file.data}
    return {"type": "document" if file.media_type == PDF else "image", "source": source}


CODEC = AnthropicCodec
