"""Google's Gemini format."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw

from handspan.models.codec import EMPTY, Codec, Input, Json, plain_output
from handspan.models.decoder import Decoder, ToolNames, Wire
from handspan.models.failures import reply_failure
from handspan.models.providers import Provider
from handspan.models.schemas import Schema, safe_name
from handspan.types.messages import AssistantMessage, Call, ToolMessage
from handspan.types.model import Request, Stop, ToolSpec, Usage

# What Google asks for on a call that Gemini did not make.
_UNSIGNED = "skip_thought_signature_validator"
_MODES = {"none": "NONE", "required": "ANY"}
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 16384, "max": 24576}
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


class GeminiCodec(Codec):
    decoder = GeminiDecoder

    def __init__(self, provider: Provider, model: str, host: str | None) -> None:
        super().__init__(provider, model, host)
        self._before_3 = bool(re.search(r"gemini-[12]\.|gemma", model))

    def path(self, stream: bool) -> str:
        name = self.model if self.model.startswith(("models/", "tunedModels/")) else f"models/{self.model}"
        collection, _, model = name.partition("/")
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/{collection}/{quote(model, safe='')}:{method}"

    def takes_output(self, request: Request, output: ToolSpec) -> bool:
        return not (request.tools and self._before_3)

    def body(self, request: Request, turns: list[Raw], tools: list[Raw]) -> Json:
        settings = request.settings
        body: Json = {"contents": turns}
        if request.instructions:
            body["systemInstruction"] = {"parts": [{"text": request.instructions}]}
        if tools:
            body["tools"] = [{"functionDeclarations": tools}]
            if (choice := settings.tool_choice) != "auto":
                named = {} if choice in _MODES else {"allowedFunctionNames": [safe_name(choice)]}
                body["toolConfig"] = {"functionCallingConfig": {"mode": _MODES.get(choice, "ANY"), **named}}
        config: Json = {}
        if settings.max_tokens is not None:
            config["maxOutputTokens"] = settings.max_tokens
        if settings.temperature is not None:
            config["temperature"] = settings.temperature
        if settings.stop:
            config["stopSequences"] = settings.stop
        if settings.reasoning:
            config["thinkingConfig"] = self._thinking(settings.reasoning)
        if request.output:
            config["responseMimeType"] = "application/json"
            config["responseJsonSchema"] = plain_output(request.output)
        if config:
            body["generationConfig"] = config
        return body

    def _thinking(self, effort: str) -> Json:
        pro = "-pro" in self.model  # these always think
        if self._before_3:
            return {"thinkingBudget": max(_BUDGETS[effort], 128 if pro else 0)}
        if effort in ("none", "minimal"):
            return {"thinkingLevel": "LOW" if pro else "MINIMAL"}
        return {"thinkingLevel": "HIGH" if effort == "max" else effort.upper()}

    def tool(self, name: str, description: str, schema: Schema) -> Json:
        return {"name": name, "description": description, "parametersJsonSchema": schema}

    def input_turn(self, messages: Sequence[Input], position: int) -> list[Json]:
        results: list[Json] = []
        said: list[Json] = []
        for message in messages:
            text = message.content
            if isinstance(message, ToolMessage):
                name, response = (
                    safe_name(message.name),
                    {"output" if message.status == "ok" else "error": text},
                )
                results.append(
                    {"functionResponse": {"id": message.call_id, "name": name, "response": response}}
                )
                text = f"The tool {name} returned these files:" if message.media else ""
            if text.strip():
                said.append({"text": text})
            for file in message.media:
                said.append({"inlineData": {"mimeType": file.media_type, "data": file.data}})
        # The turn with the results must have exactly one part for each call.
        turns = [{"role": "user", "parts": parts} for parts in (results, said) if parts]
        return turns or [{"role": "user", "parts": [{"text": EMPTY}]}]

    def model_turn(self, messages: Sequence[AssistantMessage], names: ToolNames) -> list[Json]:
        parts: list[Json] = []
        first: Json = {} if self._before_3 else {"thoughtSignature": _UNSIGNED}
        for message in messages:
            for part, fields in self.parts(message, names):
                if isinstance(part, Call):
                    call = {"id": part.id, "name": part.name, "args": part.arguments}
                    parts.append({"functionCall": call, **first, **fields})
                    first = {}
                elif part is None:
                    parts.append(fields)
                elif part.strip() or fields:
                    parts.append({"text": part, **fields})
        return [{"role": "model", "parts": parts}]


CODEC = GeminiCodec
