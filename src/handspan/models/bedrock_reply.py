"""Reads Converse replies."""

import base64
import binascii
from typing import Any

import msgspec

from handspan.models.decoder import Decoder, OpenCall, Slot, Wire
from handspan.models.failures import Rejected, reply_failure
from handspan.models.simpler import IGNORED_CHOICE
from handspan.types.errors import ContextOverflow, ModelError
from handspan.types.model import Reply, Stop, Usage

_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "guardrail_intervened": "filtered",
    "content_filtered": "filtered",
    "refusal": "refused",
    "malformed_model_output": "again",
    "malformed_tool_use": "again",
}


class _Wire(Wire, rename="camel"):
    pass


class _ToolUse(_Wire):
    tool_use_id: str | None = None
    name: str | None = None
    input: Any = None


class _Block(_Wire):
    text: str | None = None
    tool_use: _ToolUse | None = None
    reasoning_content: dict[str, Any] | None = None


class _Message(_Wire):
    content: list[_Block] = []


class _Output(_Wire):
    message: _Message | None = None


class _Usage(_Wire):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None


class _Response(_Wire):
    output: _Output | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None


class _BlockEvent(_Wire):
    content_block_index: int = 0
    start: _Block | None = None
    delta: _Block | None = None


class _Event(_Wire):
    content_block_start: _BlockEvent | None = None
    content_block_delta: _BlockEvent | None = None
    content_block_stop: _BlockEvent | None = None
    message_stop: _Response | None = None
    metadata: _Response | None = None
    error: Any = None


_decode_response = msgspec.json.Decoder(_Response).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class BedrockDecoder(Decoder):
    def begin(self) -> None:
        self._open: dict[int, OpenCall] = {}
        self._thoughts: dict[int, tuple[Slot, dict[str, list[str]]]] = {}

    def whole(self, body: bytes) -> None:
        response = _decode_response(body)
        if response.output and response.output.message:
            self.ended = True
            for block in response.output.message.content:
                if block.text:
                    self.add_text(block.text)
                elif use := block.tool_use:
                    self.end_call(self.start_call(use.tool_use_id, use.name, {}), use.input)
                elif block.reasoning_content:
                    self.keep({"reasoningContent": block.reasoning_content})
        self._read_ending(response)

    def event(self, data: bytes) -> None:
        event = _decode_event(data)
        if (block := event.content_block_delta) and block.delta:
            self._read_delta(block.content_block_index, block.delta)
        elif (block := event.content_block_start) and block.start and (use := block.start.tool_use):
            self._open[block.content_block_index] = self.start_call(use.tool_use_id, use.name, {})
        elif block := event.content_block_stop:
            # With no arguments at all, only the stop reason tells an empty call from one that was cut off.
            if (call := self._open.pop(block.content_block_index, None)) and call.pieces:
                self.end_call(call)
        elif event.message_stop:
            self.ended = True
            self._read_ending(event.message_stop)
        elif event.metadata:
            self.closed = self.ended
            self._read_ending(event.metadata)
        elif event.error:
            raise reply_failure(event.error)

    def _read_delta(self, index: int, delta: _Block) -> None:
        if delta.text:
            self.add_text(delta.text)
        elif delta.tool_use and delta.tool_use.input and index in self._open:
            self.add_arguments(self._open[index], msgspec.convert(delta.tool_use.input, str))
        elif delta.reasoning_content:
            if index not in self._thoughts:
                self._thoughts[index] = (self.keep({}), {})
            for field, piece in delta.reasoning_content.items():
                self._thoughts[index][1].setdefault(field, []).append(str(piece))

    def _read_ending(self, response: _Response) -> None:
        if response.stop_reason == "model_context_window_exceeded":
            raise ContextOverflow("the context window filled up during the reply")
        if response.stop_reason in _STOPS:
            self.ended, self.stop = True, _STOPS[response.stop_reason]
        if usage := response.usage:
            cached, written = usage.cache_read_input_tokens or 0, usage.cache_write_input_tokens or 0
            self.usage = Usage(usage.input_tokens + cached + written, usage.output_tokens, cached, written)

    def reply(self) -> Reply:
        if self.calls and self.request.tools and self.request.settings.tool_choice == "none":
            raise Rejected(IGNORED_CHOICE)
        for slot, fields in self._thoughts.values():
            slot.fields = {"reasoningContent": _reasoning(fields)}
        return super().reply()


def _reasoning(pieces: dict[str, list[str]]) -> dict[str, Any]:
    if redacted := pieces.get("redactedContent"):
        try:
            return {"redactedContent": base64.b64encode(b"".join(map(base64.b64decode, redacted))).decode()}
        except binascii.Error:
            raise ModelError("the reply's reasoning is not base64", retryable=True) from None
    signed = {"signature": "".join(pieces["signature"])} if "signature" in pieces else {}
    return {"reasoningText": {"text": "".join(pieces.get("text", ())), **signed}}
