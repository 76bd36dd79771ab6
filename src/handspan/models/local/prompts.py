"""What a model is told when its chat template knows nothing of tools.

A small model cannot both choose tools and talk under one prompt, so there are two: one to choose, one to
answer. Each is short and only grows at its end, because reading a prompt is most of the work.
"""

import contextlib
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from handspan.types.messages import AssistantMessage, Call, ModelMessage, ToolMessage, UserMessage
from handspan.types.model import Request, ToolSpec

Chat = list[dict[str, Any]]

EXAMPLES = 4  # shared out among the tools

_CHOOSE = "You choose the function calls that a request needs. You have these tools:\n<tools>{}</tools>"
_REPLY = (
    "Reply to the user in words. Use it for conversation, general knowledge and writing, "
    "when no other tool fits."
)
_NEEDS_NO_TOOL = ("Hello, nice to meet you!", "Explain in a few words what a poem is.")


def reply_name(tools: Sequence[ToolSpec]) -> str:
    """A model that is shown tools nearly always calls one, so answering is offered as a tool too."""
    taken = {tool.name for tool in tools}
    names = itertools.chain(["reply", "chat"], (f"chat_{number}" for number in itertools.count()))
    return next(name for name in names if name not in taken)


def choosing(request: Request, may_be_done: bool = False) -> Chat:
    reply = ToolSpec(reply_name(request.tools), _REPLY, {})
    tools = _json([_describe(tool) for tool in (*request.tools, reply)])
    turns = [("system", request.instructions), ("system", _CHOOSE.format(tools))]
    turns += _examples(request.tools, reply.name)
    for message in request.messages:
        if isinstance(message, ToolMessage):
            turns.append(("user", f"<tool_response>{_outcome(message)}</tool_response>"))
        elif isinstance(message, AssistantMessage):
            turns.append(("assistant", as_calls(message.calls) if message.calls else message.content))
        else:
            turns.append(("user", message.content))
    if may_be_done:
        turns.append(("user", f'If this answers "{_latest_prompt(request.messages)}", {reply.name}.'))
    return _chat(turns)


def _latest_prompt(messages: Sequence[ModelMessage]) -> str:
    return next((m.content[-300:] for m in reversed(messages) if isinstance(m, UserMessage)), "")


def answering(request: Request) -> Chat:
    turns = [("system", request.instructions or "You are a helpful assistant.")]
    if request.output:
        turns.append(("system", output_instructions(request.output)))
    calls: dict[str, Call] = {}
    for is_result, group in itertools.groupby(request.messages, _is_tool_traffic):
        if not is_result:
            turns += [("user" if isinstance(m, UserMessage) else "assistant", m.content) for m in group]
            continue
        # A small model reads results best when they come before the question, and not as code.
        question = turns.pop()[1] if turns[-1][0] == "user" else ""
        words = 0
        for message in group:
            if isinstance(message, ToolMessage):
                words += len(_readable(message).split())
                call = calls.get(message.call_id)
                ran = f"{message.name} ({_in_words(call.arguments if call else {})})"
                turns.append(("user", f"You ran {ran} for me, and the result is:\n{_readable(message)}"))
            elif isinstance(message, AssistantMessage):
                calls |= {call.id: call for call in message.calls}
        # Asked for the values of a single one, it makes up a list.
        how = (
            " in one sentence, and give the result."
            if words == 1
            else ", and give the values from the result."
        )
        turns.append(("user", f"I asked: {question}\nNow answer me{how}"))
    return _chat(turns)


def _readable(result: ToolMessage) -> str:
    with contextlib.suppress(ValueError, RecursionError):
        if result.content.startswith(("{", "[")):
            return _in_words(json.loads(result.content, parse_float=str)) or "nothing"
    return _outcome(result)


def _in_words(value: Any) -> str:
    def inner(item: Any) -> str:
        return f"({_in_words(item)})" if isinstance(item, dict | list) else _in_words(item)

    if isinstance(value, dict):
        return ", ".join(f"{key}: {inner(item)}" for key, item in value.items())
    return "; ".join(map(_in_words, value)) if isinstance(value, list) else str(value)


def output_instructions(output: ToolSpec) -> str:
    return f"{output.description}\nAnswer in JSON that fits this schema: {_json(output.schema)}".strip()


def _is_tool_traffic(message: ModelMessage) -> bool:
    return isinstance(message, ToolMessage) or (isinstance(message, AssistantMessage) and bool(message.calls))


def _outcome(result: ToolMessage) -> str:
    return result.content if result.status == "ok" else f"FAILED: {result.content}"


def _describe(tool: ToolSpec) -> dict[str, Any]:
    parameters = {key: value for key, value in tool.schema.items() if value is not False}
    described = {"name": tool.name, "description": tool.description, "parameters": parameters}
    bare = [example.arguments for example in tool.examples if not example.prompt][:EXAMPLES]
    return described | ({"examples": bare} if bare else {})


def _examples(tools: Sequence[ToolSpec], reply: str) -> list[tuple[str, str]]:
    """Turns that show each tool's first example, more while the tools are few, and two that need no tool."""
    share = max(1, EXAMPLES // max(1, sum(bool(tool.examples) for tool in tools)))
    shown = [
        (example.prompt, Call("", tool.name, example.arguments))
        for tool in tools
        for example in tool.examples[:share]
        if example.prompt
    ]
    if shown:  # or the tools with examples would draw the calls that are meant for the others
        shown += [_outline(tool) for tool in tools if not any(example.prompt for example in tool.examples)]
    first, last = ((prompt, Call("", reply, {})) for prompt in _NEEDS_NO_TOOL)
    pairs = [first, *shown[:-1], last, *shown[-1:]]
    return [turn for prompt, call in pairs for turn in (("user", prompt), ("assistant", as_calls([call])))]


def _outline(tool: ToolSpec) -> tuple[str, Call]:
    """An example made of the tool's own description, with a blank for each argument."""
    blanks = dict.fromkeys(tool.schema.get("required", ()), "...")
    return tool.description.partition("\n")[0].partition(". ")[0] or tool.name, Call("", tool.name, blanks)


def as_calls(calls: Iterable[Call]) -> str:
    return f"<tool_call>{_json([{'name': c.name, 'arguments': c.arguments} for c in calls])}</tool_call>"


def _chat(turns: Iterable[tuple[str, str]]) -> Chat:
    """Join neighbours of one role, since many templates insist that roles alternate."""
    groups = itertools.groupby((turn for turn in turns if turn != ("system", "")), key=lambda turn: turn[0])
    return [{"role": role, "content": "\n\n".join(text for _, text in group)} for role, group in groups]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def native(instructions: str, messages: Sequence[ModelMessage]) -> Chat:
    """The conversation for a template that has its own form for tools."""
    chat: Chat = [{"role": "system", "content": instructions}] if instructions else []
    for message in messages:
        if isinstance(message, ToolMessage):
            result = {"tool_call_id": message.call_id, "name": message.name, "content": _outcome(message)}
            chat.append({"role": "tool"} | result)
        elif isinstance(message, UserMessage):
            chat.append({"role": "user", "content": message.content})
        else:
            calls = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": _json(c.arguments)},
                }
                for c in message.calls
            ]
            chat.append({"role": "assistant", "content": message.content, "tool_calls": calls})
    return chat


def native_tool(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": function}
