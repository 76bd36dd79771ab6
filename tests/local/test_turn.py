"""What a turn makes of the choices that the 1.7B model was seen to write."""

import pytest

from handspan.models.local.turn import Turn
from handspan.toolbox import calculator
from handspan.types.errors import ModelError
from handspan.types.messages import AssistantMessage, Call, ToolMessage, UserMessage
from handspan.types.model import Request

ANSWERED = [
    UserMessage("What is 2 + 2?"),
    AssistantMessage("", (Call("1", "calculator", {"expression": "2 + 2"}),)),
    ToolMessage("1", "calculator", "4"),
]


class Engine:
    knows_tools = False

    def __init__(self, *texts):
        self.texts = iter(texts)

    async def complete(self, body, take):
        take({"choices": [{"finish_reason": "stop", "delta": {"content": next(self.texts)}}]})
        cached = {"cached_tokens": 0}
        take({"usage": {"prompt_tokens": 10, "completion_tokens": 1, "prompt_tokens_details": cached}})


def choice(*expressions):
    calls = (f' "calculator", "arguments": {{"expression": "{text}"}}}}' for text in expressions)
    return ', {"name":'.join(calls) + "]"


async def take(messages, chosen):
    return await Turn(Engine(chosen, "It is 4."), Request(messages, tools=(calculator().spec,))).take("local")


@pytest.mark.parametrize("chosen", [' "reply",', "", choice("2 + 2"), choice("4")])
async def test_declining_repeating_or_echoing_leads_to_the_answer(chosen):
    reply = await take(ANSWERED, chosen)
    assert (reply.message, reply.usage.input_tokens) == (AssistantMessage("It is 4."), 20)


async def test_a_new_call_is_made_once():
    reply = await take(ANSWERED, choice("4 * 3", "2 + 2", "4 * 3"))
    assert [call.arguments for call in reply.message.calls] == [{"expression": "4 * 3"}]


async def test_the_user_may_ask_for_the_same_again():
    reply = await take([*ANSWERED, AssistantMessage("4"), UserMessage("Again.")], choice("2 + 2"))
    assert len(reply.message.calls) == 1


async def test_a_broken_call_is_never_completed():
    with pytest.raises(ModelError, match="broken call"):
        await take(ANSWERED[:1], ' "calculator", "arguments": {"expression": "2')
