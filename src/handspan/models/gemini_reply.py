"""Reads Gemini's replies."""

import re
from typing import Any

import msgspec

from handspan.models.codec import Json
from handspan.models.decoder import Decoder, Wire
from handspan.models.failures import reply_failure
from handspan.types.model import Stop, Usage

_STOPS: dict[Stop, str] = {
    "length": "MAX_TOKENS",
    "filtered": "SAFETY|RECITATION|PROHIBITED|BLOCKLIST|SPII|LANGUAGE",
    "again": "MALFORMED|TOOL_CALL|SIGNATURE|OTHER",
}


class _Content(Wire):
    parts: list[Json] | None = None


class _Candidate(Wire, rename="camel"):
    index: int = 0
    content: _Content | None = None
    finish_reason: str | None = None


class _Usage(Wire, rename="camel"):
    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0


class _Feedback(Wire, rename="camel"):
    block_reason: str | None = None


class _Response(Wire, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: _Feedback | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Response).decode
_decode_whole = msgspec.json.Decoder(_Response | list[_Response]).decode


class GeminiDecoder(Decoder):
    def whole(self, body: bytes) -> None:
        decoded = _decode_whole(body)
        for response in decoded if isinstance(decoded, list) else (decoded,):  # a list is a whole stream
            self._read(response)

    def event(self, data: bytes) -> None:
        self._read(_decode_event(data))

    def _read(self, response: _Response) -> None:
        if response.error:
            raise reply_failure(response.error)
        for candidate in response.candidates or ():
            if candidate.index:
                continue
            for part in (candidate.content and candidate.content.parts) or ():
                self._read_part(part)
            if reason := candidate.finish_reason:
                self.ended = True
                if reason != "STOP":
                    self.stop = next((stop for stop in _STOPS if re.search(_STOPS[stop], reason)), "end")
        if response.prompt_feedback and response.prompt_feedback.block_reason:
            self.ended, self.stop = True, "filtered"
        if usage := response.usage_metadata:
            self.usage = Usage(
                usage.prompt_token_count + usage.tool_use_prompt_token_count,
                usage.candidates_token_count + usage.thoughts_token_count,
                usage.cached_content_token_count,
                0,
                usage.thoughts_token_count,
            )

    def _read_part(self, part: Json) -> None:
        if isinstance(call := part.get("functionCall"), dict):
            del part["functionCall"]
            self.end_call(self.start_call(call.get("id"), call.get("name"), part), call.get("args") or {})
        elif isinstance(text := part.get("text"), str) and not part.get("thought"):
            if "thoughtSignature" in part:  # a signed part may not be joined to its neighbours
                self.start_text({"thoughtSignature": part["thoughtSignature"]})
                self.add_text(text)
                self.end_text()
            else:
                self.add_text(text)
        elif part:
            self.keep(part)
