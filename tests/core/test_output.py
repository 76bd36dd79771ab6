import datetime
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel

from handspan import Agent, ConfigError, InvalidOutput, tool
from handspan.events import TextDelta, TextReset
from handspan.testing import MemoryStore, ScriptedModel, call


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


@dataclass
class Trip:
    day: datetime.date


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Tree, '{"name": "a", "children": [{"name": "b"}]}', Tree(name="a", children=[Tree(name="b")])),
        (Trip, 'Here:\n```json\n{"day": "2027-01-02"}\n```', Trip(datetime.date(2027, 1, 2))),
        (list[int], '{"value": [1, 2]}', [1, 2]),
        (list[int], "[1, 2]", [1, 2]),
        (Literal["yes", "no"], '{"value": "no"}', "no"),
        (Trip | None, '{"value": null}', None),
        (dict[str, int], '{"value": 1}', {"value": 1}),
        ({"type": "array", "maxItems": 1}, '{"value": [1]}', [1]),
    ],
)
async def test_an_answer_of_any_type(kind, text, value):
    model = ScriptedModel(call("look"), text)
    agent = Agent(model, output=kind, tools=[tool(lambda: 1, name="look")], store=MemoryStore())
    assert (await agent.run("go", run_id="r")).output == value
    assert (await agent.resume("r")).output == value
    assert model.requests[0].output.schema["type"] == "object"


async def test_an_invalid_answer_goes_back_and_its_text_is_reset():
    model = ScriptedModel({"day": "soon"}, {"day": "2027-01-02"})
    async with Agent(model, output=Trip).stream("go") as run:
        kinds = [type(event) async for event in run]
    assert kinds[:3] == [TextDelta, TextReset, TextDelta]
    assert "day: Input should be a valid date" in model.requests[1].messages[-1].content
    assert (await run.result()).to_dict()["output"] == {"day": "2027-01-02"}


async def test_retries_are_bounded():
    model = ScriptedModel("no", repeat=True)
    with pytest.raises(InvalidOutput):
        await Agent(model, output=Trip).run("go")
    assert len(model.requests) == 3


def test_a_type_that_cannot_work_is_refused_at_once():
    with pytest.raises(ConfigError, match="output="):
        Agent(ScriptedModel(), output=ScriptedModel)
