"""Reads the Responses format's replies."""

from typing import Any

import msgspec
from msgspec import Raw

from handspan.models.codec import Json
from handspan.models.decoder import Decoder, OpenCall, Slot, Wire
from handspan.models.failures import reply_failure
from handspan.types.model import Usage


class _Details(Wire):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    reason: str | None = None


class _Usage(Wire):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(Wire):
    status: str | None = None
    output: list[Json] | None = None
    incomplete_details: _Details | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(Wire):
    type: str = ""
    output_index: int | None = None
    item_id: str | None = None
    delta: Any = None
    item: Json | None = None
    response: Raw = Raw()  # it repeats all the tools, and only the last one matters
    error: Any = None


class _Part(Wire):
    text: str | None = None
    refusal: str | None = None


_decode_response = msgspec.json.Decoder(_Response).decode
_decode_event = msgspec.json.Decoder(_Event).decode
_NO_DETAILS = _Details()


class ResponsesDecoder(Decoder):
    _items = 0  # how many have begun
    _reasoned = False
    _streamed_text = False

    def begin(self) -> None:
        self._open: dict[Any, OpenCall | Slot] = {}  # items that began, by index or else by id

    def whole(self, body: bytes) -> None:
        self._read_response(_decode_response(body))

    def event(self, data: bytes) -> None:
        event = _decode_event(data)
        kind, delta = event.type, event.delta
        if kind == "response.output_text.delta" and isinstance(delta, str):
            self._streamed_text = True
            self.add_text(delta)
        elif kind == "response.function_call_arguments.delta" and isinstance(delta, str):
            call = self._open.get(event.item_id if event.output_index is None else event.output_index)
            if isinstance(call, OpenCall):
                self.add_arguments(call, delta)
        elif item := event.item:
            key = str(item.get("id")) if event.output_index is None else event.output_index
            if kind == "response.output_item.added":
                self._open[key] = self._start(item)
            elif kind == "response.output_item.done":
                self._finish(self._open.pop(key) if key in self._open else self._start(item), item)
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            response = _decode_response(event.response or b"{}")
            response.status = kind.removeprefix("response.")
            self._read_response(response)
            self.ended = self.closed = True
        elif kind == "error" or event.error:
            raise reply_failure(event.error or msgspec.json.decode(data))

    def _start(self, item: Json) -> OpenCall | Slot:
        kind = item.get("type")
        self._items += 1
        if kind not in ("function_call", "message"):
            self._reasoned = True
            return self.keep(item)
        # The id ties an item to the reasoning before it, and has no other use.
        fields = {"id": item["id"]} if self._reasoned and item.get("id") else {}
        if kind == "message":
            return self.start_text(fields)
        return self.start_call(item.get("call_id"), item.get("name"), fields)

    def _finish(self, opened: OpenCall | Slot, item: Json) -> None:
        if isinstance(opened, OpenCall):
            if item.get("arguments") or item.get("status") != "incomplete":
                self.end_call(opened, item.get("arguments") or None)
        elif opened.kind == "own":
            opened.fields = {key: value for key, value in item.items() if value is not None}
        else:
            if item.get("phase"):
                opened.fields["phase"] = item["phase"]
            for part in msgspec.convert(item.get("content") or [], list[_Part]):
                if part.refusal:
                    self.stop = "refused"
                    self.add_text(part.refusal)
                elif part.text and not self._streamed_text:
                    self.add_text(part.text)

    def _read_response(self, response: _Response) -> None:
        if response.error or response.status in ("failed", "cancelled"):
            raise reply_failure(response.error or f"the response's status is {response.status}")
        for index, item in enumerate(response.output or ()):
            if opened := self._open.get(index) if index < self._items else self._start(item):
                self._finish(opened, item)
        self.ended = response.output is not None and response.status not in ("queued", "in_progress")
        if response.status == "incomplete":
            reason = (response.incomplete_details or _NO_DETAILS).reason
            self.stop = "filtered" if reason == "content_filter" else "length"
        if usage := response.usage:
            cap = self.request.settings.max_tokens
            if cap and usage.output_tokens == cap and self.stop == "end":
                self.stop = "length"  # llama.cpp calls such a reply completed
            prompt = usage.input_tokens_details or _NO_DETAILS
            self.usage = Usage(
                usage.input_tokens or 0,
                usage.output_tokens or 0,
                prompt.cached_tokens or 0,
                prompt.cache_write_tokens or 0,
                (usage.output_tokens_details or _NO_DETAILS).reasoning_tokens or 0,
            )
