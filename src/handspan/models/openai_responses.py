"""OpenAI's Responses format, used without state: the provider stores nothing, and gets the whole history."""

from collections.abc import Sequence

from msgspec import Raw

from handspan.models.codec import Codec, Input, Json, to_json
from handspan.models.decoder import ToolNames
from handspan.models.openai_models import Gpt, data_url, output_format
from handspan.models.openai_responses_reply import ResponsesDecoder
from handspan.models.providers import PDF, Provider
from handspan.models.schemas import Schema, safe_name
from handspan.types.messages import AssistantMessage, Call, ToolMessage
from handspan.types.model import Request, ToolSpec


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
