"""OpenAI's Responses format, used without state: the provider stores nothing, and gets the whole history."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from handspan.models.codec import Codec, Input, Json, to_json
from handspan.models.decoder import Decoder, OpenCall, Slot, ToolNames, Wire
from handspan.models.failures import reply_failure
from handspan.models.openai_models import Gpt, data_url, output_format
from handspan.models.providers import PDF, Provider
from handspan.models.schemas import Schema, safe_name
from handspan.types.messages import AssistantMessage, Call, ToolMessage
from handspan.types.model import Request, ToolSpec, Usage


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


class ResponsesCodec(Codec):
    decoder = ResponsesDecoder
    opens_with_user = False
    takes_stop_words = False

    def __init__(self, provider: Provider, model: str, host: str | None) -> None:
        super().__init__(provider, model, host)
        self._gpt = Gpt.named(model)

    def path(self, stream: bool) -> str:
        return "/responses"

    def takes_output(self, request: Request, output: ToolSpec) -> bool:
        return self._gpt.takes_output and super().takes_output(request, output)

    def body(self, request: Request, turns: list[Raw], tools: list[Raw]) -> Json:
        settings = request.settings
        body: Json = {"model": self.model, "input": turns, "store": False}
        if request.instructions:
            body["instructions"] = request.instructions
        if self._gpt.reasons or not self._gpt.known:
            body["include"] = ("reasoning.encrypted_content",)
        if tools:
            body["tools"] = tools
            if (choice := settings.tool_choice) in ("none", "required"):
                body["tool_choice"] = choice
            elif choice != "auto":
                body["tool_choice"] = {"type": "function", "name": safe_name(choice)}
        if request.output:
            body["text"] = {"format": {"type": "json_schema", **output_format(request.output)}}
        if settings.max_tokens is not None:
            body["max_output_tokens"] = settings.max_tokens
        if effort := settings.reasoning and self._gpt.effort(settings):
            body["reasoning"] = {"effort": effort}
        if settings.temperature is not None and self._gpt.takes_temperature(effort):
            body["temperature"] = settings.temperature
        if request.sink is not None:
            body["stream"] = True
        return body

    def tool(self, name: str, description: str, schema: Schema) -> Json:
        # Left out, `strict` would make the model fill in every optional argument.
        return {
            "type": "function",
            "name": name,
            "description": description,
            "parameters": schema,
            "strict": False,
        }

    def input_turn(self, messages: Sequence[Input], position: int) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": self.call_id(m.call_id), "output": _content(m)}
            if isinstance(m, ToolMessage)
            else {"role": "user", "content": _content(m)}
            for m in messages
        ]

    def model_turn(self, messages: Sequence[AssistantMessage], names: ToolNames) -> list[Json]:
        items: list[Json] = []
        for message in messages:
            for part, fields in self.parts(message, names):
                if isinstance(part, Call):
                    arguments = to_json(part.arguments).decode()
                    call = {"call_id": self.call_id(part.id), "name": part.name, "arguments": arguments}
                    items.append({"type": "function_call", **call, **fields})
                elif part is None:
                    items.append(fields)
                elif "id" in fields:
                    content = [{"type": "output_text", "text": part, "annotations": []}]
                    said = {"type": "message", "role": "assistant", "status": "completed", "content": content}
                    items.append(said | fields)
                elif part:
                    items.append({"type": "message", "role": "assistant", "content": part, **fields})
            while items[-1].get("type") == "reasoning":  # it is refused without an item after it
                items.pop()
        return items


def _content(message: Input) -> str | list[Json]:
    if not message.media:
        return message.content
    parts: list[Json] = [{"type": "input_text", "text": message.content}] if message.content else []
    for file in message.media:
        if file.media_type == PDF:
            name = file.name or "document.pdf"
            parts.append({"type": "input_file", "filename": name, "file_data": data_url(file)})
        else:
            parts.append({"type": "input_image", "image_url": data_url(file), "detail": "auto"})
    return parts


CODEC = ResponsesCodec
