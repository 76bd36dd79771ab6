import asyncio
import dataclasses
import datetime
import decimal
import json
import sys
import traceback
from pathlib import PurePosixPath
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from handspan import Agent, Context, Media, RunError, ToolError, Unavailable, tool
from handspan.runtime.secrets import redact
from handspan.testing import MemoryStore, ScriptedModel, call
from handspan.tools.values import to_text
from tests.support.histories import statuses, told

KEY = "sk-live/0123+456789abcdef"


def caller(function, **options):
    agent = Agent(ScriptedModel(), tools=[tool(function, name="f", **options)])
    return lambda user=None, deps=None, **arguments: agent.call_tool("f", arguments, user=user, deps=deps)


def raising(error):
    def f():
        raise error

    return f


@pytest.mark.parametrize("verdict", [False, None, 1, "yes", ValueError()])
async def test_only_true_authorises(verdict):
    async def authorize(ctx):
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    assert (await caller(raising(AssertionError()), authorize=authorize)()).status == "denied"


@pytest.mark.parametrize(
    "error", [KeyError("row of bob"), SystemExit("row of bob"), StopIteration("row of bob")]
)
async def test_the_model_gets_the_type_and_the_developer_the_traceback(error, caplog):
    tools = [
        tool(raising(error), name="bad", effect="read"),
        tool(lambda: "fine", name="good", effect="read"),
    ]
    model = ScriptedModel([call("good"), call("bad"), call("good")], "ok")
    result = await Agent(model, tools=tools).run("go")
    assert statuses(result) == ["ok", "error", "ok"] and "bob" not in str(told(model))
    assert "row of bob" in result.tool_calls[1].traceback and "row of bob" in caplog.text


async def test_a_tool_error_is_for_the_model_and_a_stray_cancel_is_an_error():
    async def stray():
        raise asyncio.CancelledError

    assert (await caller(raising(ToolError("No such order.")))()).result == "No such order."
    assert (await caller(stray)()).status == "error"


async def test_a_timeout_is_an_error_for_a_read_and_unknown_for_a_write():
    async def slow():
        await asyncio.sleep(60)

    assert (await caller(slow, timeout=0.01, effect="read")()).status == "error"
    assert (await caller(slow, timeout=0.01, fallback="never")()).status == "unknown"
    assert (await caller(raising(type("ReadTimeout", (Exception,), {})()))()).status == "unknown"


async def test_retries_keep_the_idempotency_key_and_then_fall_back():
    keys = []

    def flaky(ctx: Context, city: str):
        keys.append(ctx.idempotency_key)
        raise ConnectionError

    use = caller(flaky, effect="idempotent", retries=2, fallback=lambda city, error: f"{city} {error!r}")
    assert (await use(city="Oslo")).result == "Oslo ConnectionError()"
    await use(city="Oslo")
    assert keys == [keys[0]] * 3 + [keys[3]] * 3 and keys[0] != keys[3]


async def test_the_cache_is_per_user_and_read_after_authorize():
    ran = []
    use = caller(lambda n: ran.append(n), effect="read", cache=True, authorize=lambda ctx: ctx.deps is None)
    for user, n in [("ann", 1), ("ann", 1), ("ann", 2), ("bob", 1)]:
        await use(user, n=n)
    assert ran == [1, 2, 1] and (await use("ann", "revoked", n=1)).status == "denied"


@pytest.mark.parametrize(("cache", "expected"), [(True, [1, 1, 2]), (lambda ctx: ctx.deps, [1, 2])])
async def test_a_tool_with_the_context_is_cached_beyond_its_run_only_by_a_key(cache, expected):
    ran = []
    f = tool(lambda ctx: ran.append(ctx.deps), name="f", effect="read", cache=cache)
    agent = Agent(ScriptedModel(*[call("f"), call("f"), "ok"] * 3), tools=[f])
    for deps in (1, 1, 2):
        await agent.run("go", deps=deps)
    assert ran == expected


async def test_the_rate_is_per_user():
    use = caller(lambda: 1, rate="2/minute")
    assert [(await use(user)).status for user in ("ann", "ann", "ann", "bob")] == ["ok", "ok", "error", "ok"]


async def test_concurrency_holds_across_runs():
    active = []

    async def f():
        active.append(1)
        most = len(active)
        await asyncio.sleep(0.005)
        active.pop()
        return most

    use = caller(f, effect="read", concurrency=2)
    assert max(done.result for done in await asyncio.gather(*(use() for _ in range(10)))) == 2


class Account(BaseModel):
    token: SecretStr


@dataclasses.dataclass
class Row:
    when: datetime.date
    price: decimal.Decimal


class Hostile:
    def __str__(self):
        raise RuntimeError


circle = []
circle.append(circle)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, None),
        (Row(datetime.date(2027, 1, 2), decimal.Decimal("1.10")), {"when": "2027-01-02", "price": "1.10"}),
        (b"\xff", "/w=="),
        ({(1, 2): {3}}, {"(1, 2)": [3]}),
        ([float("nan"), 10**30, PurePosixPath("/a")], [None, 10**30, "/a"]),
        (Account(token="short"), {"token": "[redacted]"}),
        (["a\ud800"], ["a?"]),
        (circle, ["[circular or nested too deeply]"]),
        ((n for n in range(3)), [0, 1, 2]),
        (Hostile(), "[a Hostile that cannot be shown]"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_every_value_encodes(value, expected):
    done = await caller(lambda: value)()
    assert (done.status, done.result) == ("ok", expected)


LEAVES = (
    st.none() | st.integers() | st.floats() | st.binary() | st.decimals() | st.dates() | st.complex_numbers()
)


@given(
    st.recursive(
        LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.tuples(st.none()), inner)
    )
)
def test_anything_but_text_becomes_json(value):
    assert isinstance(json.loads(to_text([value])), list)


async def test_a_huge_result_is_capped_with_a_marker_and_files_are_attached():
    done = await caller(lambda: "x" * 5_000_000)()
    assert (
        len(done.result) <= 20_000 and f"{5_000_000 - done.result.index(chr(10))} of 5000000" in done.result
    )
    picture = Media.from_bytes(b"x", "image/png")
    done = await caller(lambda: ["A chart.", picture])()
    assert (done.result, done.media) == ("A chart.", (picture,))


@pytest.mark.parametrize("source", ["environment", "deps"])
async def test_a_known_secret_reaches_no_model_store_log_or_error(source, monkeypatch, caplog):
    deps = {"accounts": [Account(token=KEY)]} if source == "deps" else None
    if source == "environment":
        monkeypatch.setenv("SHOP_API_KEY", KEY)
    url = f"https://api.example/v1?key={quote(KEY, safe='')}"
    tools = [
        tool(raising(OSError(url)), name="a"),
        tool(raising(ToolError(url)), name="b"),
        tool(lambda: {"key": KEY, "db": "postgres://me:pw@db/x"}, name="c"),
    ]
    model = ScriptedModel([call("a"), call("b"), call("c")], ValueError(KEY))
    agent = Agent(model, instructions=KEY, tools=tools, store=MemoryStore())
    with pytest.raises(RunError) as caught:
        await agent.run(f"Use {KEY}", run_id="r", deps=deps)
    shown = "".join(traceback.format_exception(caught.value))
    everything = str([model.requests, await agent.store.export(None), caplog.text, shown])
    assert "456789abcdef" not in everything and ":pw@" not in everything


@pytest.mark.parametrize(
    ("name", "value", "masked"),
    [
        ("GITHUB_TOKEN", "ghp_0123456789ab", True),
        ("PGPASSWORD", "0123456789abcdef", True),
        ("db_pass", "0123456789abcdef", True),
        ("OLLAMA_API_KEY", "ollama", False),
        ("TOKENIZERS_CACHE", "/var/cache/tokenizers", False),
        ("GIT_AUTHOR_NAME", "A long author name", False),
        ("SSH_AUTH_SOCK", "/run/user/agent.sock", False),
    ],
)
def test_which_variables_are_secrets(name, value, masked, monkeypatch):
    monkeypatch.setenv(name, value)
    assert (value not in redact(f"see {value} here")) == masked


async def test_what_the_model_wrote_reaches_the_tool_exactly(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    assert (await caller(lambda text: text == KEY)(text=KEY)).result is True


async def test_a_timeout_waits_while_pdb_is_stopped(tmp_path):
    source = """
import asyncio
from handspan import Agent, tool
from handspan.testing import ScriptedModel
async def f():
    breakpoint()
    await asyncio.sleep(0.01)
print(asyncio.run(Agent(ScriptedModel(), tools=[tool(f, timeout=2)]).call_tool("f")).status)
"""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", source, stdin=pipe, stdout=pipe)
    await process.stdout.readuntil(b"(Pdb)")
    await asyncio.sleep(2.5)
    assert (await process.communicate(b"c\n"))[0].split() == [b"ok"]


@pytest.mark.parametrize(
    ("cause", "status"), [(ConnectionResetError(), "unknown"), (ConnectionRefusedError(), "error")]
)
async def test_a_write_is_unknown_when_its_request_may_have_got_through(cause, status):
    def pay():
        raise RuntimeError("The payment failed.") from ExceptionGroup("tasks", [cause])

    assert (await caller(pay)()).status == status


async def test_lazy_values_inside_a_result_are_read_once_and_may_fail():
    use = caller(lambda n: {"orders": (6 // each for each in (n, 2))}, effect="read", cache=True)
    assert [(await use(n=1)).result for _ in range(2)] == [{"orders": [6, 3]}] * 2
    assert (await use(n=0)).status == "error"


@pytest.mark.parametrize(("wait", "attempts"), [(0.01, 3), (3600, 1)])
async def test_a_service_that_asks_for_a_long_wait_is_not_retried(wait, attempts):
    tried = []

    def f():
        tried.append(1)
        raise Unavailable("Busy.", wait)

    assert (await caller(f, effect="read", retries=2)()).result == "Busy." and len(tried) == attempts
