import json

from hypothesis import given
from hypothesis import strategies as st

from handspan.models.local import grammar, prompts
from handspan.toolbox import calculator, clock
from handspan.types.messages import AssistantMessage, Call, ToolMessage, UserMessage
from handspan.types.model import Request

CONVERSATION = [
    UserMessage("What is 2 + 2, and the time?"),
    AssistantMessage("", (Call("1", "calculator", {"expression": "2 + 2"}), Call("2", "clock", {}))),
    ToolMessage("1", "calculator", "4"),
    ToolMessage("2", "clock", "Not allowed.", "denied"),
    AssistantMessage("It is 4."),
    UserMessage("Thanks."),
]


def request(length):
    return Request(CONVERSATION[:length], "Be brief.", (calculator().spec, clock().spec))


def test_prompts_alternate_and_only_grow_at_their_end():
    for write in (prompts.choosing, prompts.answering):
        early, late = write(request(4)), write(request(6))
        assert late[: len(early)] == early
        assert late[0]["content"].startswith("Be brief.")
        assert [turn["role"] for turn in late[1:]] == ["user", "assistant"] * (len(late) // 2 - 1) + ["user"]


def test_the_answer_sees_each_call_with_its_outcome():
    prompt = prompts.answering(request(4))[-1]["content"]
    assert "calculator (expression: 2 + 2) for me, and the result is:\n4\n" in prompt
    assert "clock () for me, and the result is:\nFAILED: Not allowed." in prompt


@given(st.lists(st.tuples(st.text(), st.dictionaries(st.text(), st.text() | st.integers())), min_size=1))
def test_calls_are_read_back_whole_or_stopped_between_two(calls):
    written = json.dumps([{"name": name, "arguments": arguments} for name, arguments in calls])
    text = written.removeprefix(grammar.FIRST_CALL)
    for ending in ("]", "]</tool_call>", grammar.NEXT_CALL):
        assert grammar.read_calls(text[:-1] + ending) == calls
