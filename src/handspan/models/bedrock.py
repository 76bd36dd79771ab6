"""Amazon Bedrock's Converse format."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from msgspec import Raw

from handspan.models.bedrock_reply import BedrockDecoder
from handspan.models.claude import BINDING_BETA, Claude
from handspan.models.codec import EMPTY, Codec, Input, Json, strict_output, to_json
from handspan.models.decoder import Decoder, ToolNames
from handspan.models.providers import PDF, Provider
from handspan.models.schemas import Schema, safe_name
from handspan.models.simpler import tools_in_words
from handspan.types.messages import AssistantMessage, Call, ToolMessage
from handspan.types.model import Request, ToolSpec

_CACHE_POINT = b'{"cachePoint":{"type":"default"}}'
_CACHE = Raw(_CACHE_POINT)


class BedrockCodec(Codec):
    decoder = BedrockDecoder
    plain_keys = True

    def __init__(self, provider: Provider, model: str, host: str | None) -> None:
        super().__init__(provider, model, host)
        self._claude = Claude.named(model) if "claude" in model else None
        self._nova = "amazon.nova" in model
        self._caches_turns = self._claude is not None and self._claude.version >= (3, 7)
        self.takes_stop_words = bool(self._claude or self._nova)
        # One vendor's models cannot read another's reasoning.
        vendor = re.search(
            r"([a-z0-9]+)\.[a-z][^/]*$", re.sub(r"\b(us(-gov)?|eu|apac|jp|au|ca|global)\.", "", model)
        )
        self.origin += f"/{vendor[1] if vendor else model.rpartition('/')[2]}"

    def path(self, stream: bool) -> str:
        return f"/model/{quote(self.model, safe='')}/{'converse-stream' if stream else 'converse'}"

    def takes_output(self, request: Request, output: ToolSpec) -> bool:
        able = self._claude is not None and self._claude.takes_output
        return able and strict_output(output, all_required=False) is not None

    def takes_forced_choice(self, request: Request) -> bool:
        return self._claude.takes_forced_choice(request) if self._claude else self._nova

    def prepare(self, request: Request) -> tuple[bytes, Decoder]:
        if not request.tools or request.settings.tool_choice == "none":
            # There is no choice of "none", and a history with calls is refused unless tools are offered.
            has_calls = any(type(message) is ToolMessage for message in request.messages)
            if has_calls != bool(request.tools):
                request = tools_in_words(request)
        return super().prepare(request)

    def body(self, request: Request, turns: list[Raw], tools: list[Raw]) -> Json:
        settings = request.settings
        body: Json = {"messages": turns}
        if settings.cache and self._caches_turns and turns:
            body["messages"] = [*turns[:-1], Raw(b"%b,%b]}" % (bytes(turns[-1])[:-2], _CACHE_POINT))]
        if request.instructions.strip():
            cached = settings.cache and (self._caches_turns or self._nova)
            body["system"] = [{"text": request.instructions}, *([_CACHE] if cached else [])]
        elif tools and settings.cache and self._caches_turns:
            tools = [*tools, _CACHE]
        own = self._claude_fields(request, self._claude) if self._claude else self._other_fields(request)
        if tools:
            body["toolConfig"] = {"tools": tools}
            if (choice := settings.tool_choice) == "required":
                body["toolConfig"]["toolChoice"] = {"any": {}}
            elif choice not in ("auto", "none"):
                body["toolConfig"]["toolChoice"] = {"tool": {"name": safe_name(choice)}}
        config = body["inferenceConfig"] = {}
        for ours, theirs in (("max_tokens", "maxTokens"), ("temperature", "temperature")):
            if (value := own.pop(ours, None)) is not None:
                config[theirs] = value
        if settings.stop and self.takes_stop_words:
            config["stopSequences"] = settings.stop
        if own:
            body["additionalModelRequestFields"] = own
        if output := request.output:
            schema = to_json(strict_output(output, all_required=False)).decode()
            structure = {"jsonSchema": {"name": safe_name(output.name), "schema": schema}}
            body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
        return body

    def _claude_fields(self, request: Request, claude: Claude) -> Json:
        fields = claude.fields(request, self.origin)
        if claude.binds_thinking:
            fields["anthropic_beta"] = [BINDING_BETA]
        if request.tools and request.settings.tool_choice == "none":
            fields["tool_choice"] = {"type": "none"}
        return fields

    def _other_fields(self, request: Request) -> Json:
        settings = request.settings
        fields: Json = {"max_tokens": settings.max_tokens, "temperature": settings.temperature}
        if settings.reasoning not in (None, "none"):
            effort = {"minimal": "low", "max": "high"}.get(settings.reasoning or "", settings.reasoning)
            if "nova-2" in self.model:
                fields["reasoningConfig"] = {"type": "enabled", "maxReasoningEffort": effort}
            elif "gpt-oss" in self.model:
                fields["reasoning_effort"] = effort
            elif "qwen3" in self.model and "coder" not in self.model:
                fields["reasoning_config"] = "low" if effort == "low" else "high"
        return fields

    def tool(self, name: str, description: str, schema: Schema) -> Json:
        described = {"description": description} if description else {}
        return {"toolSpec": {"name": name, **described, "inputSchema": {"json": schema}}}

    def input_turn(self, messages: Sequence[Input], position: int) -> list[Json]:
        results: list[Json] = []
        said: list[Json] = []
        for place, message in enumerate(messages, position):
            files = _files(message, place) if message.media else []
            text = [{"text": message.content if message.content.strip() else EMPTY}]
            if not isinstance(message, ToolMessage):
                said += files + text  # a document is refused without text
                continue
            result: Json = {"toolUseId": self.call_id(message.call_id), "content": text}
            if self._claude or self._nova:
                result["content"] += files
                if message.status != "ok":
                    result["status"] = "error"
            elif files:
                said += [*files, {"text": f"The tool {message.name} returned these files."}]
            results.append({"toolResult": result})
        # Most models take nothing else in the turn with the results, and none takes a document there.
        shares_turn = (self._claude or self._nova) and not any("document" in part for part in said)
        if results and said and not shares_turn:
            between = {"role": "assistant", "content": [{"text": "OK."}]}
            return [{"role": "user", "content": results}, between, {"role": "user", "content": said}]
        return [{"role": "user", "content": results + said}]

    def model_turn(self, messages: Sequence[AssistantMessage], names: ToolNames) -> list[Json]:
        blocks: list[Json] = []
        for message in messages:
            for part, fields in self.parts(message, names):
                if isinstance(part, Call):
                    use = {"toolUseId": self.call_id(part.id), "name": part.name, "input": part.arguments}
                    blocks.append({"toolUse": use})
                elif part is None:
                    blocks.append(fields)
                elif part.strip():
                    blocks.append({"text": part})
        return [{"role": "assistant", "content": blocks}]


def _files(message: Input, place: int) -> list[Json]:
    blocks: list[Json] = []
    for number, file in enumerate(message.media, 1):
        source = {"bytes": file.data}
        if file.media_type == PDF:
            # A name may hold few characters, and may stand only once in a request.
            stem = re.sub(r"[^a-zA-Z0-9]+", " ", file.name.removesuffix(".pdf"))[:100].strip()
            name = f"{stem or 'document'} ({place}-{number})"
            blocks.append({"document": {"format": "pdf", "name": name, "source": source}})
        else:
            blocks.append({"image": {"format": file.media_type.removeprefix("image/"), "source": source}})
    return blocks


CODEC = BedrockCodec
