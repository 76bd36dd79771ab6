"""Reads Chat Completions replies, in all the forms that its many hosts give them."""

from typing import Any

import msgspec

from handspan.models.decoder import Decoder, OpenCall, Wire
from handspan.models.failures import Rejected, reply_failure
from handspan.types.errors import ContextOverflow, ModelError
from handspan.types.messages import Call
from handspan.types.model import Reply, Stop, Usage

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "filtered",
    "sensitive": "filtered",
    "error": "again",
    "abort": "again",
    "insufficient_system_resource": "again",
}


class _Function(Wire):
    name: str | None = None
    arguments: Any = None


class _ToolCall(Wire):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Message(Wire):
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[_ToolCall] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    extra_content: Any = None


class _Choice(Wire):
    index: int | None = None
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Details(Wire):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Wire):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: int | None = None
    cost: Any = None


class _Groq(Wire):
    error: Any = None
    usage: _Usage | None = None


class _Completion(Wire):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    x_groq: _Groq | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Completion, strict=False).decode
_NO_DETAILS = _Details()
_NO_FUNCTION = _Function()


class ChatDecoder(Decoder):
    _started = False
    _named_again: OpenCall | None = None

    def begin(self) -> None:
        self._open: dict[Any, OpenCall] = {}  # by index, and by index and id; under None, the latest
        self._thoughts: dict[str, list[Any]] = {}  # the pieces of each field that goes back with the message

    def whole(self, body: bytes) -> None:
        completion = _decode(body)
        if completion.choices:
            choice = completion.choices[0]
            if message := choice.message:
                self.ended = True
                self._read_message(message)
                for call in message.tool_calls or ():
                    function = call.function or _NO_FUNCTION
                    self.end_call(self._start(call, function), function.arguments or None)
            self._read_ending(choice)
        self._read_rest(completion)

    def close(self) -> None:
        self.closed = True
        self.ended = self.ended or self._started  # some hosts give no finish reason

    def event(self, data: bytes) -> None:
        chunk = _decode(data)
        for choice in chunk.choices or ():
            if choice.index:
                continue
            if delta := choice.delta or choice.message:
                self._started = True
                self._read_message(delta)
                if delta.tool_calls:
                    for piece in delta.tool_calls:
                        self._read_piece(piece)
            if choice.finish_reason or choice.error:
                self._read_ending(choice)
        if chunk.usage or chunk.x_groq or chunk.error:
            self._read_rest(chunk)

    def _read_message(self, message: _Message) -> None:
        content = message.content
        if isinstance(content, str):
            self.add_text(content)
        elif content:
            self._read_parts(content)
        if message.refusal:
            self.stop = "refused"
            self.add_text(message.refusal)
        if message.reasoning_content is not None:
            self._thought("reasoning_content").append(message.reasoning_content)
        if message.reasoning and isinstance(message.reasoning, str):
            self._thought("reasoning").append(message.reasoning)
        if message.reasoning_details:
            self._thought("reasoning_details").extend(message.reasoning_details)
        if message.extra_content:
            self.keep({"extra_content": message.extra_content})

    def _read_parts(self, parts: list[dict[str, Any]]) -> None:
        for part in parts:
            if part.get("type") == "thinking":
                pieces = msgspec.convert(part.get("thinking", ""), str | list[dict[str, Any]])
                texts = [pieces] if isinstance(pieces, str) else [str(p.get("text", "")) for p in pieces]
                self._thought("thinking").extend(texts)
            elif part.get("type") == "text":
                self.add_text(msgspec.convert(part.get("text") or "", str))

    def _thought(self, field: str) -> list[Any]:
        return self._thoughts.setdefault(field, [])

    def _start(self, call: _ToolCall, function: _Function) -> OpenCall:
        fields = {"extra_content": call.extra_content} if call.extra_content else {}
        return self.start_call(call.id, function.name, fields)

    def _read_piece(self, piece: _ToolCall) -> None:
        """Find the call that a piece belongs to. Hosts leave out, repeat and reuse both index and id."""
        function = piece.function or _NO_FUNCTION
        id, name, arguments = str(piece.id or ""), function.name, function.arguments or ""
        if not isinstance(arguments, str):
            arguments = msgspec.json.encode(arguments).decode()
        call = self._open.get(piece.index)
        if call is not None and id and call.id and id != call.id:
            call = self._open.get((piece.index, id)) or (None if name or call.call else call)
        if call is not None and name and call.name and name != call.name:
            call = None
        if call is not None and call.call is not None:
            # After whole arguments, the name and then more arguments make a second call.
            if name:
                self._named_again = call
            if self._named_again is call and arguments.strip():
                call = self.start_call(id or call.id, call.name, {})
        if call is None:
            call = self._start(piece, function)
        self._open[piece.index] = self._open[piece.index, id] = self._open[None] = call
        call.id, call.name = call.id or id, call.name or name or ""
        if piece.extra_content:
            call.slot.fields["extra_content"] = piece.extra_content
        if arguments:
            self.add_arguments(call, arguments)

    def _read_ending(self, choice: _Choice) -> None:
        if choice.error:
            raise reply_failure(choice.error)
        if reason := choice.finish_reason:
            if reason == "model_context_window_exceeded":
                raise ContextOverflow("the context window filled up during the reply")
            self.ended = self.ended or self._started
            self.stop = _STOPS.get(reason, self.stop)

    def _read_rest(self, completion: _Completion) -> None:
        if usage := completion.usage or (completion.x_groq and completion.x_groq.usage):
            prompt = usage.prompt_tokens_details or _NO_DETAILS
            read = usage.prompt_tokens or 0
            self.usage = Usage(
                read,
                # xAI and Gemini count reasoning in the total alone.
                max(usage.completion_tokens or 0, (usage.total_tokens or 0) - read),
                prompt.cached_tokens or usage.prompt_cache_hit_tokens or 0,
                prompt.cache_write_tokens or 0,
                (usage.completion_tokens_details or _NO_DETAILS).reasoning_tokens or 0,
                float(usage.cost) if isinstance(usage.cost, int | float) else None,
            )
        if error := completion.error or (completion.x_groq and completion.x_groq.error):
            self._read_error(reply_failure(error))

    def recover(self, error: ModelError) -> Reply:
        self._read_error(error)
        return self.reply()

    def _read_error(self, error: ModelError) -> None:
        """Groq checks calls itself, and reports a bad one as an error. That is for the model to mend."""
        if not isinstance(error, Rejected) or error.detail.get("code") != "tool_use_failed":
            raise error
        self.ended = self.closed = True
        attempt = Call.parse("", "", error.detail.get("failed_generation")).arguments
        if not isinstance(attempt.get("name"), str):
            self.stop = "again"
            return
        call = self.start_call("", attempt["name"], {})
        problem = f"{error.detail.get('message')!s:.1000}"
        call.call = Call("", self.real_name(call), {}, problem)

    def reply(self) -> Reply:
        if thoughts := self._thoughts:
            details = thoughts.pop("reasoning_details", None)
            fields: dict[str, Any] = {field: "".join(pieces) for field, pieces in thoughts.items()}
            if details:
                fields.pop("reasoning", None)  # the same text, unsigned
                fields["reasoning_details"] = _joined(details) if self._started else details
            self.keep(fields)
        return super().reply()


def _joined(pieces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Put OpenRouter's streamed reasoning together again, as its signature covers the whole text."""
    groups: list[list[dict[str, Any]]] = []
    for piece in pieces:
        last = groups[-1][-1] if groups else {}
        same = last and all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if same and "data" not in piece and not last.get("signature"):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    details = []
    for group in groups:
        detail = group[0] | {key: value for piece in group for key, value in piece.items() if value}
        for key in detail.keys() & {"text", "summary"}:
            detail[key] = "".join(str(piece.get(key) or "") for piece in group)
        details.append(detail)
    return details
