"""One turn of the local model, which may take two completions: one to choose tools, one to answer."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from handspan.models.local import grammar, prompts
from handspan.models.local.engine import Chunk, Engine
from handspan.types.errors import ConfigError, ContextOverflow
from handspan.types.messages import AssistantMessage, Call, ModelMessage, ToolMessage, UserMessage
from handspan.types.model import Reply, Request, Sink, ToolSpec, Usage

MAX_TOKENS = 2048  # of a completion, unless the settings say otherwise: a small model may never stop

# With results in hand a small model still leans towards calling, so declining counts five times over.
DONE_BIAS = 1.6

_ANSWERED = "local model answered"


@dataclass
class _Completion:
    sink: Sink | None
    text: str = ""
    calls: dict[int, dict[str, str]] = field(default_factory=dict)
    cut_off: bool = False
    usage: dict[str, Any] = field(default_factory=dict)

    def take(self, chunk: Chunk) -> None:
        self.usage = chunk.get("usage") or self.usage
        for choice in chunk.get("choices", ()):
            self.cut_off |= choice["finish_reason"] == "length"
            if text := choice["delta"].get("content"):
                self.text += text
                if self.sink:
                    self.sink.text(text)
            for part in choice["delta"].get("tool_calls", ()):
                call = self.calls.setdefault(part["index"], {"name": "", "arguments": ""})
                for key in call:
                    call[key] += part["function"].get(key, "")


class Turn:
    def __init__(self, engine: Engine, request: Request) -> None:
        self.engine = engine
        self.request = request
        self.completions: list[_Completion] = []

    async def take(self, model_name: str) -> Reply:
        message = await (self._by_template() if self.engine.knows_tools else self._by_prompts())
        usages = [completion.usage for completion in self.completions]
        usage = Usage(
            input_tokens=sum(usage["prompt_tokens"] for usage in usages),
            output_tokens=sum(usage["completion_tokens"] for usage in usages),
            cached_tokens=sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages),
            cost=0.0,
        )
        if self.completions[-1].cut_off:
            return Reply(AssistantMessage(message.content), usage, "length", model_name)
        if self.request.sink:
            for call in message.calls:
                self.request.sink.call(call)
        return Reply(message, usage, "end", model_name)

    async def _by_prompts(self) -> AssistantMessage:
        tools, required = self._allowed_tools()
        # Asked to mend a typed answer, a small model would make its calls a second time.
        mending = self.request.output and self.request.memo.get(_ANSWERED)
        calls = await self._choose(tools, required) if tools and not mending else ()
        if calls or any(completion.cut_off for completion in self.completions):
            return AssistantMessage("", calls)
        if self.request.output:
            self.request.memo[_ANSWERED] = True
        return await self._answer(prompts.answering(self.request))

    async def _choose(self, tools: Sequence[ToolSpec], required: bool) -> tuple[Call, ...]:
        """A small model that has all it needs starts its calls over again. That means: go on and answer."""
        made, results = ([], []) if required else _since_prompt(self.request.messages)
        reply = prompts.reply_name(self.request.tools)
        # Reading is faster than writing, so the part of the reply that never varies is given.
        given = f"<tool_call>{grammar.FIRST_CALL}"
        again = [prompts.as_calls([call]).removeprefix(given).removesuffix("]</tool_call>") for call in made]
        may_be_done = bool(results) and all(result.status == "ok" for result in results)
        chosen = await self._complete(
            [*prompts.choosing(self.request, may_be_done), {"role": "assistant", "content": given}],
            None,
            grammar=grammar.for_calls(tools, None if required else reply),
            stop=again if may_be_done else [],
            logit_bias=[[reply, DONE_BIAS]] if may_be_done else [],
        )
        if chosen.cut_off or not chosen.text.strip() or chosen.text.strip() == grammar.name(reply).strip():
            return ()
        calls = [
            Call.parse(self._call_id(index), name, arguments)
            for index, (name, arguments) in enumerate(grammar.read_calls(chosen.text))
            if name != reply
        ]
        repeats = set(map(_identity, made))
        unique = {_identity(call): call for call in calls if not _echoes(call, results)}
        return tuple(call for identity, call in unique.items() if identity not in repeats)

    async def _by_template(self) -> AssistantMessage:
        """llama.cpp writes the tools in the model's own form, and derives the grammar from it."""
        tools, required = self._allowed_tools()
        output = self.request.output
        if tools:
            reply = await self._complete(
                prompts.native(self.request.instructions, self.request.messages),
                None if output else self.request.sink,
                tools=[prompts.native_tool(tool) for tool in tools],
                tool_choice="required" if required else "auto",
            )
            calls = [
                Call.parse(self._call_id(index), call["name"], call["arguments"])
                for index, call in reply.calls.items()
            ]
            if calls or reply.cut_off or not output:
                return AssistantMessage("" if output else reply.text, tuple(calls))
        instructions = (
            f"{self.request.instructions}\n\n{prompts.output_instructions(output) if output else ''}"
        )
        return await self._answer(prompts.native(instructions.strip(), self.request.messages))

    async def _answer(self, chat: prompts.Chat) -> AssistantMessage:
        rules = {"grammar": grammar.for_output(self.request.output)} if self.request.output else {}
        return AssistantMessage((await self._complete(chat, self.request.sink, **rules)).text)

    async def _complete(self, chat: prompts.Chat, sink: Sink | None, **options: Any) -> _Completion:
        settings = self.request.settings
        body = {
            "messages": chat,
            "max_tokens": settings.max_tokens or MAX_TOKENS,
            "temperature": settings.temperature or 0,
            "stop": settings.stop,
            "cache_prompt": settings.cache,
            "parallel_tool_calls": True,
            # Thinking is slow here, so it is asked for rather than assumed.
            "chat_template_kwargs": {"enable_thinking": settings.reasoning not in (None, "none")},
        }
        self.completions.append(completion := _Completion(sink))
        await self.engine.complete(body | settings.extra | options, completion.take)
        if completion.cut_off and completion.usage["total_tokens"] >= self.engine.window - 1:
            if sink:
                sink.reset()
            raise ContextOverflow(
                f"The request and its answer do not fit the local model's {self.engine.window:,} tokens."
            )
        return completion

    def _allowed_tools(self) -> tuple[Sequence[ToolSpec], bool]:
        """The tools that may be called now, and whether one must be."""
        choice, tools = self.request.settings.tool_choice, self.request.tools
        if choice in ("auto", "required", "none"):
            return () if choice == "none" else tools, choice == "required"
        if named := [tool for tool in tools if tool.name == choice]:
            return named, True
        raise ConfigError(f"tool_choice names {choice!r}, which is not one of the agent's tools.")

    def _call_id(self, index: int) -> str:
        return f"c{len(self.request.messages):05}{index:03}"  # some templates insist on 9 letters and digits


def _since_prompt(messages: Sequence[ModelMessage]) -> tuple[list[Call], list[ToolMessage]]:
    """The calls and results since the user last spoke."""
    recent = list(itertools.takewhile(lambda m: not isinstance(m, UserMessage), reversed(messages)))
    calls = [call for message in recent if isinstance(message, AssistantMessage) for call in message.calls]
    return calls, [message for message in recent if isinstance(message, ToolMessage)]


def _echoes(call: Call, results: Sequence[ToolMessage]) -> bool:
    """Whether the call only hands a tool its own result, which is a small model's try at answering."""
    values = [str(value) for value in call.arguments.values()]
    return any(result.name == call.name and values == [result.content] for result in results)


def _identity(call: Call) -> str:
    return json.dumps([call.name, call.arguments], sort_keys=True)
