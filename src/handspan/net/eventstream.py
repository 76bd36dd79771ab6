"""Reads AWS's binary event stream from bytes that may be cut anywhere."""

import struct
from functools import lru_cache
from json import dumps
from zlib import crc32

MAX_FRAME_BYTES = 25 * 2**20

_PRELUDE = struct.Struct(">III")
# The size of a header's value, by its type. Types 6 and 7 (bytes and text) state their own.
_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class BrokenFrame(ValueError):
    """The bytes are not an event stream, or were damaged on the way."""


class EventStream:
    """Gives each frame as the JSON `{"TYPE": PAYLOAD}`, which is how AWS's service models describe events.

    A failure comes as `{"error": {"type": TYPE, "detail": PAYLOAD}}`.
    """

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        buffer = self._buffer
        buffer += chunk
        events = []
        while len(buffer) >= _PRELUDE.size:
            size, headers_size, checksum = _PRELUDE.unpack_from(buffer)
            if crc32(buffer[:8]) != checksum or not headers_size + 16 <= size <= MAX_FRAME_BYTES:
                raise BrokenFrame("a frame of the event stream has a bad start")
            if len(buffer) < size:
                break
            frame = bytes(buffer[: size - 4])
            if crc32(frame) != int.from_bytes(buffer[size - 4 : size]):
                raise BrokenFrame("a frame of the event stream has a bad checksum")
            del buffer[:size]
            start = _PRELUDE.size + headers_size
            before, after = _wrapping(frame[_PRELUDE.size : start])
            events.append(before + (frame[start:] or b"{}") + after)
        return events

    def close(self) -> list[bytes]:
        if self._buffer:
            raise BrokenFrame("the event stream ends inside a frame")
        return []


@lru_cache(maxsize=32)
def _wrapping(encoded_headers: bytes) -> tuple[bytes, bytes]:
    headers = _read_headers(encoded_headers)
    if headers.get(":message-type", "event") == "event":
        return f"{{{dumps(headers.get(':event-type', ''))}:".encode(), b"}"
    kind = dumps(headers.get(":exception-type") or headers.get(":error-code"))
    message = dumps(headers.get(":error-message"))
    return f'{{"error":{{"type":{kind},"message":{message},"detail":'.encode(), b"}}"


def _read_headers(encoded: bytes) -> dict[str, str]:
    headers = {}
    at = 0
    try:
        while at < len(encoded):
            name_end = at + 1 + encoded[at]
            name, kind, at = encoded[at + 1 : name_end], encoded[name_end], name_end + 1
            if kind in (6, 7):
                end = at + 2 + int.from_bytes(encoded[at : at + 2])
                headers[name.decode(errors="replace")] = encoded[at + 2 : end].decode(errors="replace")
                at = end
            else:
                at += _SIZES[kind]
    except LookupError:
        raise BrokenFrame("a frame of the event stream has bad headers") from None
    return headers
