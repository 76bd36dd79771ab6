import pytest

from handspan import Agent, Blocked, tool
from handspan.events import TextDelta
from handspan.middleware import Guard
from handspan.testing import MemoryStore, ScriptedModel, call
from tests.support.histories import assert_valid, told


def guarded(**checks):
    sent = []

    def send(to: str):
        sent.append(to)
        return {"card": "4111"}

    model = ScriptedModel(["Card 4111.", call("send", to="a")], "It is 4111.", "fine")
    return Agent(model, tools=[tool(send)], middleware=[Guard("cards", **checks)], store=MemoryStore()), sent


async def test_rewrites_reach_the_model_the_stream_and_the_store():
    def mask(ctx, text):
        return text.replace("4111", "****")

    agent, sent = guarded(prompt=mask, result=mask, answer=mask, call=lambda ctx, call: {"to": "b"})
    async with agent.stream("Mine is 4111", conversation="c") as run:
        text = "".join([event.text async for event in run if isinstance(event, TextDelta)])
    assert text == "Card ****.It is ****." and sent == ["b"]
    exported = await agent.store.export(None)
    assert not any(form in str(exported) for form in (" 4111", '"4111"', "'4111'"))


@pytest.mark.parametrize("where", ["prompt", "call", "result", "answer"])
@pytest.mark.parametrize("check", [lambda ctx, value: False, lambda ctx, value: 1 / 0, lambda ctx, value: 0])
async def test_a_blocked_run_names_its_guard(where, check):
    agent, sent = guarded(**{where: check})
    with pytest.raises(Blocked, match="'cards'") as caught:
        await agent.run("go")
    assert caught.value.guard == "cards" and sent == ["a"] * (where == "result")
    assert_valid(caught.value.result.messages)


async def test_a_blocked_answer_never_streams():
    def refuse(ctx, text):
        raise Blocked("card number")

    agent, _ = guarded(answer=refuse)
    seen = []
    with pytest.raises(Blocked, match="card number") as caught:
        async with agent.stream("go") as run:
            async for event in run:
                seen.append(event.to_json())
    assert "Card" not in str(seen) and caught.value.result.usage.output_tokens > 0


async def test_a_write_whose_result_was_blocked_is_known_to_have_run():
    agent, _ = guarded(result=lambda ctx, text: False)
    with pytest.raises(Blocked):
        await agent.run("go", conversation="c")
    await agent.run("and?", conversation="c")
    assert told(agent.model) == ["The call ran, but its result was withheld."]
