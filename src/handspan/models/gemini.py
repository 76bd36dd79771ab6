"""Google's Gemini format."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from msgspec import Raw

from handspan.models.codec import EMPTY, Codec, Input, Json, plain_output
from handspan.models.decoder import ToolNames
from handspan.models.gemini_reply import GeminiDecoder
from handspan.models.providers import Provider
from handspan.models.schemas import Schema, safe_name
from handspan.types.messages import AssistantMessage, Call, ToolMessage
from handspan.types.model import Request, ToolSpec

# What Google asks for on a call that Gemini did not make.
_UNSIGNED = "skip_thought_signature_validator"
_MODES = {"none": "NONE", "required": "ANY"}
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 16384, "max": 24576}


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
                name, key = safe_name(message.name), "output" if message.status == "ok" else "error"
                result = {"id": message.call_id, "name": name, "response": {key: text}}
                results.append({"functionResponse": result})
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
