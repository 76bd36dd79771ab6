"""What the wire formats share in reading a reply. A decoder does no I/O, and reads one reply."""

import re
from abc import ABC, abstractmethod
from typing import Any, Literal

import msgspec

from handspan.models.schemas import rename_keys
from handspan.types.errors import ModelError
from handspan.types.messages import AssistantMessage, Call, Native
from handspan.types.model import Reply, Request, Stop, Usage

_NO_USAGE = Usage()


class Wire(msgspec.Struct, gc=False):
    """Base of the parts of a reply that are read. Any other field is skipped."""


class ToolNames(msgspec.Struct):
    """What was respelled for the provider."""

    real: dict[str, str]  # a tool's name, by the name that was sent
    keys: dict[str, dict[str, str]]  # for a tool, the property names that were sent, by their real ones


class Slot(msgspec.Struct, omit_defaults=True):
    """A part's place in a turn. The text and the calls themselves are kept in the message."""

    kind: Literal["text", "call", "own"]
    fields: dict[str, Any] = {}
    size: int = 0


class OpenCall(msgspec.Struct, eq=False):
    id: str
    name: str
    slot: Slot
    pieces: list[str] = []
    credit: int = 65_536  # characters that may still be parsed on trial
    call: Call | None = None  # set once the arguments are whole


class Decoder(ABC):
    ended = False  # the provider said why the turn ended
    closed = False  # nothing more will come
    stop: Stop = "end"
    usage = _NO_USAGE
    _announced = 0  # calls that the sink has
    _placed = 0  # pieces of text that a slot has counted
    _text_slot: Slot | None = None
    _held = ""  # text that may be the start of a stop word

    def __init__(
        self, model: str, origin: str, request: Request, names: ToolNames, stop_words: tuple[str, ...]
    ) -> None:
        self.request = request
        self.sink = request.sink
        self.text: list[str] = []
        self.calls: list[OpenCall] = []
        self.slots: list[Slot] = []
        self._model = model
        self._origin = origin
        self._names = names
        self._stop_words = stop_words
        self.begin()

    def begin(self) -> None:  # noqa: B027
        """Set up the format's own state."""

    @abstractmethod
    def whole(self, body: bytes) -> None: ...

    @abstractmethod
    def event(self, data: bytes) -> None: ...

    def read_whole(self, body: bytes) -> None:
        try:
            try:
                self.whole(body)
            except msgspec.DecodeError as error:
                self.whole(_mended(body, error))
        except msgspec.DecodeError as error:
            start = body[:2000].decode(errors="replace")
            message = f"the reply is not in this provider's format ({error}). Check the base URL. It reads: "
            raise ModelError(message + (start or "nothing"), retryable=True) from None
        if not self.ended:
            start = body[:2000].decode(errors="replace")
            raise ModelError(f"the reply holds no answer. It reads: {start}", retryable=True)

    def read_events(self, events: list[bytes]) -> None:
        for data in events:
            if data.startswith(b"[DONE]"):  # Chat's last event, which gateways add to the others too
                self.close()
            elif data and not self.closed:
                try:
                    self.event(data)
                except msgspec.DecodeError as error:
                    self.event(_mended(data, error))

    def close(self) -> None:
        self.closed = True

    def recover(self, error: ModelError) -> Reply:
        """Turn an HTTP error into a reply, where it is really the model's mistake."""
        raise error

    def add_text(self, text: str) -> None:
        if self._stop_words:
            text = self._before_stop_word(text)
        if text:
            if self._text_slot is None:
                self.start_text({})
            self.text.append(text)
            if self.sink is not None:
                self.sink.text(text)

    def start_text(self, fields: dict[str, Any]) -> Slot:
        self._text_slot = self._add_slot("text", fields)
        return self._text_slot

    def keep(self, block: dict[str, Any]) -> Slot:
        """Keep a block that only the provider reads, to send it back in the same place."""
        return self._add_slot("own", block)

    def start_call(self, id: object, name: object, fields: dict[str, Any]) -> OpenCall:
        call = OpenCall(str(id or ""), str(name or ""), self._add_slot("call", fields))
        self.calls.append(call)
        return call

    def add_arguments(self, call: OpenCall, piece: str) -> None:
        if call.call is not None:
            if not piece.strip():
                return
            self._take_back(call)
        call.pieces.append(piece)
        call.credit += 8 * len(piece)
        # The credit keeps the time linear when many pieces end in a brace.
        if call.name and call.credit > 0 and piece.rstrip().endswith("}"):
            text = "".join(call.pieces)
            call.pieces = [text]
            call.credit -= len(text)
            if _is_whole(text) and (parsed := self._parse(call, text)).problem is None:
                call.call = parsed
                self._announce()

    def end_call(self, call: OpenCall, arguments: object = None) -> None:
        """Close a call, with its whole `arguments` or else with the pieces that came."""
        if call.call is None:
            call.call = self._parse(call, "".join(call.pieces) if arguments is None else arguments)
            self._announce()

    def reply(self) -> Reply:
        if not self.ended:
            raise ModelError("the stream ended before the reply did", retryable=True)
        if self._held:
            self._stop_words = ()
            self.add_text(self._held)
        calls = []
        for call in self.calls:
            if call.call is None and self.stop != "end" and not "".join(call.pieces).strip():
                call.call = Call(call.id, self.real_name(call), {}, "The call was cut off.")
            calls.append(call.call or self._parse(call, "".join(call.pieces)))
        native = None
        for slot in self.slots:
            if slot.fields:
                self.end_text()
                native = Native(self._origin, msgspec.to_builtins(self.slots))
                break
        message = AssistantMessage("".join(self.text), tuple(calls), native)
        return Reply(message, self.usage, self.stop, self._model)

    def _add_slot(self, kind: Literal["text", "call", "own"], fields: dict[str, Any]) -> Slot:
        if self._text_slot is not None:
            self.end_text()
        slot = Slot(kind, fields)
        self.slots.append(slot)
        return slot

    def end_text(self) -> None:
        if self._text_slot is not None:
            self._text_slot.size = sum(map(len, self.text[self._placed :]))
            self._placed, self._text_slot = len(self.text), None

    def real_name(self, call: OpenCall) -> str:
        return self._names.real.get(call.name, call.name)

    def _parse(self, call: OpenCall, arguments: object) -> Call:
        parsed = Call.parse(call.id, self.real_name(call), arguments)
        if keys := self._names.keys.get(parsed.name):
            real = {sent: key for key, sent in keys.items()}
            return msgspec.structs.replace(parsed, arguments=rename_keys(parsed.arguments, real))
        return parsed

    def _announce(self) -> None:
        if self.sink is not None:
            while self._announced < len(self.calls) and (call := self.calls[self._announced].call):
                self._announced += 1
                self.sink.call(call)

    def _take_back(self, call: OpenCall) -> None:
        """More came after arguments that looked whole, so the call is not what the sink was told."""
        call.call, call.credit = None, -(2**62)
        if self.sink is not None and self._announced:
            self._announced = 0
            self.sink.reset()
            if self.text:
                self.sink.text("".join(self.text))

    def _before_stop_word(self, text: str) -> str:
        """Do the work of stop words for an API that has none."""
        text = self._held + text
        found = [at for word in self._stop_words if word and (at := text.find(word)) >= 0]
        end = min(found) if found else max(0, len(text) - max(map(len, self._stop_words)) + 1)
        self._held = "" if found else text[end:]
        if found:
            self.add_text = lambda text: None  # type: ignore[method-assign]
        return text[:end]


def _is_whole(text: str) -> bool:
    """Several times quicker than decoding, as it builds nothing."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return False
    return True


def _mended(data: bytes, error: msgspec.DecodeError) -> bytes:
    """Replace each half of a surrogate pair that stands alone, which JSON allows and msgspec does not."""
    escapes = rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)"
    mended = re.sub(escapes, lambda match: rb"\ufffd" if match[1] else match[0], data)
    if mended == data:
        raise error
    return mended
