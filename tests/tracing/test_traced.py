import asyncio
import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from handspan import Agent, ConfigError, Context, tool
from handspan.testing import MemoryStore, ScriptedModel, call
from handspan.tracing import traced
from handspan.tracing.helpers import MAX_SPANS
from handspan.tracing.preview import CUT, MAX_CHARS, preview
from handspan.types.entries import CallFinished


async def kept(function, deps=None):
    """The spans that the store holds for one call of `function`."""
    agent = Agent(ScriptedModel(call(function.__name__), "ok"), tools=[function], store=MemoryStore())
    await agent.run("Go", run_id="r", deps=deps)
    [entry] = [each for each in (await agent.store.run("r")).entries if isinstance(each, CallFinished)]
    assert entry.call.status == "ok", entry.call.traceback
    return entry.spans


def count(spans):
    return sum(1 + count(span.children) for span in spans)


@traced
def echo(value=None, *more, **named):
    return value


async def test_helpers_nest_across_tasks_and_threads():
    @traced(name="fetch")
    async def outer(n):
        return await asyncio.to_thread(echo, n, 5, mode="x")

    async def work():
        return await asyncio.gather(outer(1), outer(2))

    spans = sorted(await kept(work), key=lambda span: span.input)
    assert [(span.name, span.input, span.output) for span in spans] == [
        ("fetch", '{"n":1}', "1"),
        ("fetch", '{"n":2}', "2"),
    ]
    assert [child.input for child in spans[1].children] == ['{"value":2,"more":[5],"mode":"x"}']


async def test_an_error_is_kept_and_still_raised():
    def work():
        with pytest.raises(ZeroDivisionError):
            traced(lambda: 1 / 0)()

    assert (await kept(work))[0].error == "ZeroDivisionError: division by zero"


async def test_deps_and_secrets_are_left_out():
    @dataclass
    class Deps:
        customers: str = "hidden"

    @dataclass
    class Login:
        password: str = "hidden"
        note: str = field(default="hidden", repr=False)

    class Account(BaseModel):
        pin: SecretStr

    class Client:
        def __repr__(self):
            return "hidden"

    def work(ctx: Context):
        echo(
            ctx.deps,
            ctx,
            [ctx.deps],
            Login(),
            Account(pin="hidden"),
            Client(),
            api_key="hidden",
            max_tokens=5,
        )
        echo({"headers": {"Authorization": "hidden"}}, "postgresql://ann:hidden@db/shop")

    spans = await kept(work, Deps())
    assert "hidden" not in repr(spans)
    assert json.loads(spans[0].input)["max_tokens"] == 5


def test_a_secret_at_the_cut_is_not_half_shown(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "abcdefghijklmnopqrstuvwxyz")
    text = "." * (MAX_CHARS - 15) + "abcdefghijklmnopqrstuvwxyz"
    assert "abcde" not in preview(text) + preview([text])


async def test_nothing_is_used_up():
    def work():
        numbers, file = echo(iter([1, 2])), echo(io.StringIO("text"))
        assert (list(numbers), file.read()) == ([1, 2], "text")

    assert count(await kept(work)) == 2


async def test_generators_work_as_before():
    @traced
    def pages():
        sent = yield echo(1)
        yield sent
        return "end"

    @traced
    async def rows():
        yield echo("a")
        yield "b"

    @contextlib.contextmanager
    @traced
    def quiet():
        with contextlib.suppress(KeyError):
            yield

    async def work():
        steps = pages()
        assert (next(steps), steps.send("x")) == (1, "x")
        with pytest.raises(StopIteration, match="end"):
            next(steps)
        async with contextlib.aclosing(rows()) as found:
            async for _ in found:
                echo("reader")
                break
        assert [row async for row in rows()] == ["a", "b"]
        with quiet():
            raise KeyError

    assert [(span.name, span.output, len(span.children)) for span in await kept(work)] == [
        ("pages", '[1,"x"]', 1),
        ("echo", "reader", 0),
        ("rows", '["a"]', 1),
        ("rows", '["a","b"]', 1),
        ("quiet", "[null]", 0),
    ]


async def test_the_number_kept_is_bounded():
    @traced
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    def work():
        return fib(15)

    spans = await kept(work)
    assert count(spans) == MAX_SPANS + 1
    assert spans[-1].output == "610"


def test_it_refuses_to_hide_a_tools_options():
    with pytest.raises(ConfigError, match="below @tool"):
        traced(tool(lambda: None, name="pay", approval=True))


async def test_a_traced_tool_keeps_its_schema():
    @tool
    @traced
    async def add(a: int, b: int = 2):
        """Add."""
        return a + b

    assert add.schema["required"] == ["a"]
    assert (await Agent(ScriptedModel(), tools=[add]).call_tool("add", {"a": 1})).result == 3


@given(
    st.recursive(
        st.none() | st.floats() | st.integers() | st.binary() | st.text(st.characters()) | st.dates(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    ),
    st.integers(1, 2000),
)
def test_a_preview_is_whole_or_says_that_it_is_cut(value, copies):
    text = preview([value] * copies).encode().decode()
    assert len(text) <= MAX_CHARS + len(CUT)
    assert text.endswith(CUT) or len(json.loads(text)) == copies


def test_a_cycle_ends():
    cycle = []
    cycle += [cycle] * 50
    assert preview(cycle).startswith("[[[")


def test_importing_needs_no_opentelemetry():
    code = """
import sys
sys.modules["opentelemetry"] = None
from handspan.tracing import instrument, traced
assert traced(len)("ab") == 2
instrument()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "extra 'tracing'" in done.stderr.splitlines()[-1]
