"""Anthropic's Messages format."""

from collections.abc import Sequence

from msgspec import Raw

from handspan.models.anthropic_reply import AnthropicDecoder
from handspan.models.claude import BINDING_BETA, Claude
from handspan.models.codec import EMPTY, Codec, Input, Json, strict_output
from handspan.models.decoder import ToolNames
from handspan.models.providers import PDF, Provider
from handspan.models.schemas import Schema, safe_name
from handspan.types.messages import AssistantMessage, Call, Media, ToolMessage
from handspan.types.model import Request, ToolSpec

_CACHE = {"type": "ephemeral"}
_CHOICES = {"none": {"type": "none"}, "required": {"type": "any"}}


class AnthropicCodec(Codec):
    decoder = AnthropicDecoder
    plain_keys = True

    def __init__(self, provider: Provider, model: str, host: str | None) -> None:
        super().__init__(provider, model, host)
        self._claude = Claude.named(model)
        # The later version has the same shapes, and refuses a temperature even where the model takes one.
        self.headers["anthropic-version"] = "2023-06-01"
        if self._claude.binds_thinking:
            self.headers["anthropic-beta"] = BINDING_BETA

    def path(self, stream: bool) -> str:
        return "/messages"

    def takes_output(self, request: Request, output: ToolSpec) -> bool:
        return self._claude.takes_output and strict_output(output, all_required=False) is not None

    def takes_forced_choice(self, request: Request) -> bool:
        return self._claude.takes_forced_choice(request)

    def body(self, request: Request, turns: list[Raw], tools: list[Raw]) -> Json:
        settings = request.settings
        body: Json = {"model": self.model, "messages": turns, **self._claude.fields(request, self.origin)}
        # One cache point ends what all conversations share, and one follows this conversation's end.
        cache = {"cache_control": _CACHE} if settings.cache else {}
        body |= cache
        if request.instructions.strip():
            body["system"] = [{"type": "text", "text": request.instructions, **cache}]
        elif tools and cache:
            tools = [*tools[:-1], Raw(bytes(tools[-1])[:-1] + b',"cache_control":{"type":"ephemeral"}}')]
        if tools:
            body["tools"] = tools
            if (choice := settings.tool_choice) != "auto":
                body["tool_choice"] = _CHOICES.get(choice) or {"type": "tool", "name": safe_name(choice)}
        if request.output:
            schema = strict_output(request.output, all_required=False)
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
        if settings.stop:
            body["stop_sequences"] = settings.stop
        if request.sink is not None:
            body["stream"] = True
        return body

    def tool(self, name: str, description: str, schema: Schema) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def input_turn(self, messages: Sequence[Input], position: int) -> list[Json]:
        results: list[Json] = []
        said: list[Json] = []
        for message in messages:
            if isinstance(message, ToolMessage):
                result: Json = {"type": "tool_result", "tool_use_id": self.call_id(message.call_id)}
                text = message.content if message.content.strip() else EMPTY
                result["content"] = _blocks(message) if message.media else text
                if message.status != "ok":
                    result["is_error"] = True
                results.append(result)
            else:
                said += _blocks(message)
        return [{"role": "user", "content": results + said or [{"type": "text", "text": EMPTY}]}]

    def model_turn(self, messages: Sequence[AssistantMessage], names: ToolNames) -> list[Json]:
        blocks: list[Json] = []
        for message in messages:
            for part, fields in self.parts(message, names):
                if isinstance(part, Call):
                    id = self.call_id(part.id)
                    blocks.append({"type": "tool_use", "id": id, "name": part.name, "input": part.arguments})
                elif part is None:
                    blocks.append(fields)
                elif part.strip():
                    blocks.append({"type": "text", "text": part})
        return [{"role": "assistant", "content": blocks}]


def _blocks(message: Input) -> list[Json]:
    text = [{"type": "text", "text": message.content}] if message.content.strip() else []
    return [*map(_file, message.media), *text]


def _file(file: Media) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": file.data}
    return {"type": "document" if file.media_type == PDF else "image", "source": source}


CODEC = AnthropicCodec
