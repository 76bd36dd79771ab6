import dataclasses
import datetime
import enum
import functools
import socket
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypedDict

import pytest
from pydantic import BaseModel, Field

from handspan import Agent, ConfigError, Context, Tool, tool
from handspan.testing import ScriptedModel


async def use(function, arguments, **options):
    agent = Agent(ScriptedModel(), tools=[function])
    return await agent.call_tool(agent.tools[0].name, arguments, **options)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


class Order(BaseModel):
    when: datetime.date
    parts: list["Order"] = []


async def test_arguments_arrive_as_their_types():
    got = []

    def f(colour: Colour, point: Point, order: Order, free: Mapping[str, Any], n: int = Field(3, ge=1)):
        got.extend([colour, point, order, free, n])

    arguments = {"colour": "red", "point": {"x": 1}, "order": {"when": "2027-01-02"}, "free": {"a": [1]}}
    await use(f, arguments)
    assert got == [Colour.RED, Point(1), Order(when=datetime.date(2027, 1, 2)), {"a": [1]}, 3]
    assert tool(f).schema["required"] == ["colour", "point", "order", "free"]


async def test_a_typed_dict_from_typing_works():
    class Address(TypedDict):
        city: str

    def f(address: Address, others: list[Address] | None = None):
        return address["city"]

    assert (await use(f, {"address": {"city": "Oslo"}})).result == "Oslo"
    assert (await use(f, {"address": {}})).status == "invalid"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"n": 9}, "less than or equal to 5"),
        ({"n": "many"}, "valid integer"),
        ({"n": 1.5}, "valid integer"),
        ({"n": True}, "not a boolean"),
        ({"x": "nan"}, "finite"),
        ({"mode": "c"}, "'a' or 'b'"),
        ({"other": 1}, "other"),
        ({"ctx": {"user": "root"}}, "ctx"),
        ("{'n': 1", "not valid JSON"),
        ("[1]", "JSON object"),
        ('{"n":' + "[" * 5000 + "]" * 5000 + "}", "did not run"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_the_model_is_told_what_is_wrong(arguments, words):
    def f(
        ctx: Context, n: Annotated[int, Field(ge=1, le=5)] = 1, mode: Literal["a", "b"] = "a", x: float = 0
    ):
        raise AssertionError

    done = await use(f, arguments)
    assert done.status == "invalid" and words in done.result


async def test_any_parameter_name_works():
    def f(
        _a: int,
        /,
        self: int,
        ctx: int,
        schema: int,
        model_config: int,
        function: int,
        *,
        größe: int,
        c: Context,
    ):
        return [_a, self, ctx, schema, model_config, function, größe, c.user]

    names = ["_a", "self", "ctx", "schema", "model_config", "function", "größe"]
    assert (await use(f, dict(zip(names, range(7), strict=True)), user="ann")).result == [*range(7), "ann"]


@pytest.mark.parametrize("hint", [Context, Context[int], Context | None, "Context[NotImported]", "Context"])
def test_the_context_is_invisible(hint):
    def f(c, a: int): ...

    f.__annotations__["c"] = hint
    assert list(tool(f).schema["properties"]) == ["a"]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Where to\n        look.",
        "Parameters\n----------\ncity : str\n    Where to look.",
        ":param city: Where to look.",
    ],
)
def test_docstring_styles(section):
    def f(city: str): ...

    f.__doc__ = f"Get the weather.\n\nUse it for today only.\n\n{section}\n"
    made = tool(f)
    assert made.description == "Get the weather.\n\nUse it for today only."
    assert made.schema["properties"]["city"] == {"type": "string", "description": "Where to look."}


def test_notes_in_a_docstring_reach_the_model():
    def f(city: str):
        """Get the weather.

        Args:
            city: Where.

        Returns:
            Degrees Celsius.

        Do not use it for forecasts.
        """

    assert "Degrees Celsius." in tool(f).description and "Do not use it for forecasts." in tool(f).description


async def test_methods_partials_and_callable_objects():
    class Desk:
        base = 10

        def plain(self, n: int):
            return self.base + n

        @tool(effect="read")
        async def marked(self, n: int):
            return self.base + n

        def __call__(self, n: int):
            return self.base + n

    def scaled(n: int, base: int):
        return base + n

    desk = Desk()
    for function in (desk.plain, desk.marked, desk, functools.partial(scaled, base=10)):
        assert (await use(function, {"n": 1})).result == 11
        assert (await use(function, {"n": 1, "base": 0})).status == "invalid"
    assert await desk.marked(2) == 12 and tool(scaled)(1, 2) == 3


@pytest.mark.parametrize("hint", [socket.socket, Callable[[], int], "Missing", list[Context]])
def test_a_signature_that_cannot_work_names_the_parameter(hint):
    def f(fine: int, broken): ...

    f.__annotations__["broken"] = hint
    with pytest.raises(ConfigError, match="'broken'"):
        tool(f)
    with pytest.raises(TypeError, match="'rest'"):
        tool(lambda *rest: None)


@pytest.mark.parametrize(
    "options",
    [
        {"effect": "reed"},
        {"retries": 1},
        {"cache": True},
        {"rate": "often"},
        {"timeout": 0},
        {"aproval": True},
        {"approver": lambda ctx: True},
        {"authorize": True},
    ],
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(ConfigError):
        tool(**options)(lambda: None)


class Risk(Tool):
    name = "risk"
    description = "Assess a risk."
    schema = {"type": "object", "properties": {"level": {"enum": [1, 2]}}, "required": ["level"]}

    def execute(self, ctx, level):
        return f"{ctx.user} {level}"


async def test_a_hand_written_schema_is_validated():
    assert (await use(Risk(), {"level": 1}, user="ann")).result == "ann 1"
    assert (await use(Risk(), {"level": 3})).status == "invalid"


@pytest.mark.parametrize("schema", [{"type": "objec"}, {"$ref": "http://127.0.0.1:9/schema.json"}])
def test_a_broken_schema_is_refused_when_the_agent_is_built(schema):
    with pytest.raises(ConfigError, match="risk"):
        Agent(ScriptedModel(), tools=[type("Broken", (Risk,), {"schema": schema})()])


def test_two_tools_cannot_share_a_name():
    with pytest.raises(ConfigError, match="Two tools"):
        Agent(ScriptedModel(), tools=[Risk(), Risk()])


def test_wrapping_a_tool_cannot_drop_its_checks():
    pay = tool(lambda account, amount: None, name="pay", approval=True)
    for wrapped in (functools.partial(pay, account="a"), functools.wraps(pay)(lambda **given: pay(**given))):
        with pytest.raises(ConfigError, match="outermost"):
            Agent(ScriptedModel(), tools=[wrapped])


async def test_calling_super_keeps_a_subclasses_checks():
    class Desk:
        @tool
        def refund(self, amount: int):
            return amount

    class CarefulDesk(Desk):
        @tool(authorize=lambda ctx: ctx.arguments["amount"] < 10)
        def refund(self, amount: int):
            return super().refund(amount)

    desk = CarefulDesk()
    assert [(await use(desk.refund, {"amount": n})).status for n in (5, 5000)] == ["ok", "denied"]


async def test_a_default_is_not_copied():
    ledger = []
    await use(tool(lambda n, into=ledger: into.append(n), name="f"), {"n": 1})
    assert ledger == [1]
