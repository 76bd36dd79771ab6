"""Reads Anthropic's Messages replies."""

from typing import Any

import msgspec

from handspan.models.codec import Json
from handspan.models.decoder import Decoder, OpenCall, Wire
from handspan.models.failures import reply_failure
from handspan.types.errors import ContextOverflow
from handspan.types.messages import Call
from handspan.types.model import Stop, Usage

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
