import json
import re

import msgspec
import pytest

from handspan import Agent, IncompleteAnswer, Limits, ModelError, tool
from handspan.middleware import Reply
from handspan.testing import MemoryStore, ScriptedModel, call
from handspan.types.errors import ContextOverflow
from handspan.types.messages import AssistantMessage
from tests.support.histories import assert_valid, told

fetch = tool(lambda size: "x" * size, name="fetch", effect="read", untrusted=True)
pay = tool(lambda: "paid", name="pay")


def small_model(reply, chars=8000):
    """Refuses a request of over `chars` characters, and checks the pairing of calls and results."""

    def respond(request):
        assert_valid(msgspec.to_builtins(request.messages))
        if sum(len(message.content) for message in request.messages) > chars:
            model.overflows += 1
            return ContextOverflow("too long")
        return "They talked." if request.summarising else reply(request)

    model = ScriptedModel(respond, repeat=True)
    model.overflows = 0
    return model


def fetch_then_answer(request):
    last = request.messages[-1]
    if hasattr(last, "call_id"):
        return "got it"
    return call("pay") if last.content == "pay" else call("fetch", size=1500)


async def test_old_results_are_cleared_first_and_the_store_keeps_them():
    model = small_model(fetch_then_answer)
    agent = Agent(model, tools=[fetch], store=MemoryStore())
    for _ in range(7):
        result = await agent.run("more", conversation="c")
    assert not any(request.summarising for request in model.requests)
    assert "cleared" in told(model)[0] and told(model)[-1] == "x" * 1500
    assert [m["content"] for m in result.messages if m["role"] == "tool"] == ["x" * 1500] * 7


@pytest.mark.parametrize("stored", [True, False])
async def test_a_conversation_never_dies_of_its_length_and_keeps_its_marks(stored):
    model = small_model(fetch_then_answer)
    agent, history = Agent(model, tools=[fetch, pay], store=MemoryStore()), []
    for prompt in ["words " * 100] * 60 + ["pay"]:
        result = await agent.run(prompt, **{"conversation": "c"} if stored else {"history": history})
        history = json.loads(json.dumps(result.messages))
    assert 0 < sum(request.summarising for request in model.requests) < 30
    assert "They talked." in model.requests[-1].messages[0].content
    assert sum(message["role"] == "user" for message in history) == 61
    assert "from fetch" in result.pending[0].reason


async def test_a_known_window_is_not_overrun():
    model = small_model(fetch_then_answer)
    model.window = 2000
    agent = Agent(model, tools=[fetch], store=MemoryStore())
    for _ in range(40):
        await agent.run("words " * 50, conversation="c")
    assert model.overflows == 0


async def test_one_long_run_keeps_its_task():
    model = small_model(lambda request: ["thinking " * 100, call("fetch", size=300)])
    result = await Agent(model, tools=[fetch], limits=Limits(steps=40)).run("Count the ducks.")
    assert result.status == "limited" and "Count the ducks." in model.requests[-1].messages[0].content


async def test_one_result_that_is_too_long_is_cleared():
    model = small_model(lambda request: call("fetch", size=15000) if len(request.messages) == 1 else "ok")
    assert (await Agent(model, tools=[fetch]).run("go")).output == "ok"
    assert [spec.name for spec in model.requests[-1].tools] == ["fetch", "read_result"]


async def test_a_prompt_that_is_too_long_fails_alone():
    agent = Agent(small_model(lambda request: "ok"), store=MemoryStore())
    with pytest.raises(ModelError, match="too long"):
        await agent.run("words " * 9000, conversation="c")
    assert (await agent.run("sorry", conversation="c")).output == "ok"


async def test_the_model_pages_through_a_capped_result():
    text = " ".join(map(str, range(2000)))

    def read_on(request):
        more = re.search(r'call_id "(.+)" and offset (\d+)', request.messages[-1].content)
        return call("read_result", call_id=more[1], offset=int(more[2])) if more else "ok"

    model = ScriptedModel(call("dump"), read_on, repeat=True)
    await Agent(model, tools=[tool(lambda: text, name="dump")], limits=Limits(result_chars=1000)).run("go")
    assert "".join(page.partition("\n[")[0] for page in told(model)) == text
    assert max(map(len, told(model))) <= 1000
    assert [spec.name for spec in model.requests[0].tools] == ["dump"]


async def test_a_refusal_is_no_summary():
    refusal = Reply(AssistantMessage("I cannot help."), stop="refused")
    history = [{"role": role, "content": "words " * 100} for role in ("user", "assistant") * 5]
    with pytest.raises(IncompleteAnswer, match="no whole summary"):
        await Agent(ScriptedModel(ContextOverflow("too long"), refusal)).run("go", history=history)
