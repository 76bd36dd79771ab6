"""OpenAI's Chat Completions format, which most other hosts speak too."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from handspan.models.codec import Codec, Input, Json, to_json
from handspan.models.decoder import ToolNames
from handspan.models.failures import SetupError
from handspan.models.openai_chat_reply import ChatDecoder
from handspan.models.openai_models import Gpt, data_url, output_format
from handspan.models.providers import PDF, Provider
from handspan.models.schemas import Schema, safe_name
from handspan.types.messages import AssistantMessage, Call, Media, ToolMessage
from handspan.types.model import Request, ToolSpec


class ChatCodec(Codec):
    decoder = ChatDecoder
    opens_with_user = False

    def __init__(self, provider: Provider, model: str, host: str | None) -> None:
        super().__init__(provider, model, host)
        self._gpt = Gpt.named(model)
        self.takes_stop_words = not self._gpt.reasons
        self._claude = self.plain_keys = "claude" in model
        self._think_tags = provider.name == "cerebras" and "glm" in model
        if provider.resells:
            self.origin += "/" + model.partition("/")[0]
        if provider.name == "openai-chat" and host is None:  # other hosts may need their long ids back
            self.valid_id = re.compile(r".{1,40}").fullmatch

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def takes_output(self, request: Request, output: ToolSpec) -> bool:
        return self._gpt.takes_output and super().takes_output(request, output)

    def takes_forced_choice(self, request: Request) -> bool:
        if self.provider.reasoning != "switch":
            return True
        effort = request.settings.reasoning
        return effort == "none" or (effort is None and self.model == "deepseek-chat")

    def body(self, request: Request, turns: list[Raw], tools: list[Raw]) -> Json:
        provider, settings = self.provider, request.settings
        system = request.instructions
        messages = [{"role": "system", "content": system}, *turns] if system else turns
        body: Json = {"model": self.model, "messages": messages}
        if tools:
            body["tools"] = tools
            if settings.tool_choice != "auto":
                body |= self._choice(request, tools)
        if request.sink is not None:
            body["stream"] = True
            if provider.stream_options:
                body["stream_options"] = {"include_usage": True}
        if request.output:
            body["response_format"] = {"type": "json_schema", "json_schema": output_format(request.output)}
        if settings.max_tokens is not None:
            body[provider.cap_field] = settings.max_tokens
        if settings.stop and self.takes_stop_words:
            body["stop"] = settings.stop
        effort = self._effort(request) if settings.reasoning or self._gpt.reasons else None
        if effort and provider.reasoning == "object":
            body["reasoning"] = {"effort": effort}
        elif effort and provider.reasoning == "switch":
            body["thinking"] = {"type": "disabled" if effort == "none" else "enabled"}
            if effort != "none":
                body["reasoning_effort"] = effort
        elif effort:
            body["reasoning_effort"] = effort
        if settings.temperature is not None and self._gpt.takes_temperature(effort):
            body["temperature"] = settings.temperature
        if self._claude and provider.resells and settings.cache:
            body["cache_control"] = {"type": "ephemeral"}
        return body

    def _choice(self, request: Request, tools: list[Raw]) -> Json:
        choice = request.settings.tool_choice
        if choice in ("none", "required"):
            return {"tool_choice": choice}
        if self.provider.named_choice:
            return {"tool_choice": {"type": "function", "function": {"name": safe_name(choice)}}}
        chosen = [tool for tool, spec in zip(tools, request.tools, strict=True) if spec.name == choice]
        return {"tool_choice": "required", "tools": chosen}

    def _effort(self, request: Request) -> str | None:
        effort, version = self._gpt.effort(request.settings), self._gpt.version
        if not (request.tools and self._gpt.reasons and (version == (5, 4) or version >= (5, 6))):
            return effort
        if effort not in (None, "none"):
            raise SetupError(
                f"{self.name} cannot reason and use tools at once in this format. "
                f"Use 'openai:{self.model}', or leave out the reasoning setting."
            )
        return "none"

    def tool(self, name: str, description: str, schema: Schema) -> Json:
        return {
            "type": "function",
            "function": {"name": name, "description": description, "parameters": schema},
        }

    def input_turn(self, messages: Sequence[Input], position: int) -> list[Json]:
        results: list[Json] = []
        said: list[Json] = []
        for message in messages:
            text = message.content
            if isinstance(message, ToolMessage):
                results.append(
                    {"role": "tool", "tool_call_id": self.call_id(message.call_id), "content": text}
                )
                if not message.media:
                    continue
                text = f"The tool {message.name} returned these files:"  # a result can hold only text
            content: Any = text
            if message.media:
                content = [{"type": "text", "text": text}] if text else []
                content += map(self._file, message.media)
            said.append({"role": "user", "content": content})
        if results and said and self.provider.needs_answer_after_results:
            results.append({"role": "assistant", "content": "OK."})
        return results + said

    def _file(self, file: Media) -> Json:
        if file.media_type != PDF:
            return {"type": "image_url", "image_url": {"url": data_url(file)}}
        if self.provider.pdf_as_url:
            return {"type": "document_url", "document_url": data_url(file)}
        return {
            "type": "file",
            "file": {"filename": file.name or "document.pdf", "file_data": data_url(file)},
        }

    def model_turn(self, messages: Sequence[AssistantMessage], names: ToolNames) -> list[Json]:
        return [self._answer(message, names) for message in messages]

    def _answer(self, message: AssistantMessage, names: ToolNames) -> Json:
        answer: Json = {"role": "assistant", "content": message.content or None}
        calls = []
        for part, fields in self.parts(message, names):
            if isinstance(part, Call):
                function = {"name": part.name, "arguments": to_json(part.arguments).decode()}
                calls.append(
                    {"id": self.call_id(part.id), "type": "function", "function": function, **fields}
                )
            elif part is None:
                answer |= fields
        if calls:
            answer["tool_calls"] = calls
            if self.provider.needs_reasoning_content:
                answer.setdefault("reasoning_content", "")
        if thinking := answer.pop("thinking", None):
            text = [{"type": "text", "text": message.content}] if message.content else []
            answer["content"] = [
                {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]},
                *text,
            ]
        if self._think_tags and (reasoning := answer.pop("reasoning", None)):
            answer["content"] = f"<think>{reasoning}</think>{message.content}"
        return answer


CODEC = ChatCodec
