import asyncio
import dataclasses
import json
import os
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handspan import Agent, RunError, Tool
from handspan.sources import searchable
from handspan.sources.search import embedder, index
from handspan.sources.search.words import words
from handspan.testing import MemoryStore, ScriptedModel, call
from handspan.tools.base import Source
from handspan.types.errors import ConfigError


class Named(Tool):
    effect = "read"

    def __init__(self, name, description, **attributes):
        vars(self).update(name=name, description=description, **attributes)

    def execute(self, ctx, **arguments):
        return f"{self.name} ran"


class Supplied(Source):
    def __init__(self, supply):
        self.supply = supply

    async def tools(self, ctx):
        return self.supply(ctx)


def shop(**refund_options):
    return [
        Named("getParcelStatus", "Track where a delivery is."),
        Named("refund_order", "Pay a customer back.", **refund_options),
        Named("weather", "Temperature and rain in a town.", examples={"Do I need an umbrella?": {}}),
        Named("convert", "Change units.", schema={"properties": {"to": {"enum": ["furlong", "metre"]}}}),
        Named("stock", "查询商品的库存数量"),
    ]


def by_words(tools, **options):
    return searchable(tools, embeddings=False, **options)


def names(tools):
    return [tool.name for tool in tools]


def offered(model):
    return [names(request.tools) for request in model.requests]


def search(query):
    return call("search_tools", query=query)


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("parcels", "getParcelStatus"),
        ("REFUNDING", "refund_order"),
        ("umbrella", "weather"),
        ("in furlongs", "convert"),
        ("还有库存吗", "stock"),
    ],
)
def test_a_tool_is_found_by_its_name_description_examples_or_parameters(query, name):
    assert names(by_words(shop()).search(query, 3)) == [name]


@pytest.mark.parametrize("query", ["", "  ?! ", "the of", "zeppelin", "\ud800"])
def test_a_query_that_matches_nothing_finds_nothing(query):
    assert by_words(shop()).search(query) == []


def test_an_exact_name_comes_first_and_the_limit_holds():
    tools = [Named(f"order_{number}", "Order order order.") for number in range(20)] + [
        Named("order", "Buy.")
    ]
    assert names(by_words(tools).search("order", 2)) == ["order", "order_0"]
    assert names(by_words(tools).search("the order 17", 1)) == ["order_17"]


def test_no_tools_and_tools_with_no_words():
    assert by_words([]).search("anything") == []
    assert by_words([Named("a", "")]).search("anything") == []


def test_tools_need_not_be_hashable():
    @dataclasses.dataclass
    class Lookup(Named):
        name: str = "lookup"

    assert names(by_words([Lookup()]).search("lookup")) == ["lookup"]


@given(st.text(), st.text(max_size=40))
def test_any_description_is_found_by_its_own_words(description, query):
    source = by_words([Named("first", description), Named("second", "")])
    assert set(names(source.search(query))) <= {"first", "second"}
    assert "first" in names(source.search(f"{description} first"))
    assert all(words(description))


async def test_what_is_found_stays_callable_and_the_list_only_grows():
    model = ScriptedModel(
        call("weather"),
        search("rain"),
        call("weather"),
        "Wet.",
        search("parcel rain"),
        call("weather"),
        "Still.",
    )
    agent = Agent(model, tools=[by_words(shop())], store=MemoryStore())
    first = await agent.run("Rain?", conversation="c")
    second = await agent.run("And now?", conversation="c")
    assert [each.status for each in first.tool_calls] == ["invalid", "ok", "ok"]
    assert second.tool_calls[-1].result == "weather ran"
    assert offered(model)[0] == ["search_tools"]
    assert offered(model)[4] == ["search_tools", "weather"]
    assert offered(model)[-1] == ["search_tools", "weather", "getParcelStatus"]


async def test_finds_travel_in_history_but_not_to_other_conversations():
    model = ScriptedModel(search("rain"), "ok", "ok", "ok")
    agent = Agent(model, tools=[by_words(shop())])
    history = json.loads(json.dumps((await agent.run("Rain?")).messages))
    await agent.run("Again", history=history)
    await agent.run("Someone else")
    assert offered(model)[2:] == [["search_tools", "weather"], ["search_tools"]]


async def test_a_found_tool_pauses_for_approval_and_resumes():
    model = ScriptedModel(search("refund"), call("refund_order"), "Paid.")
    agent = Agent(model, tools=[by_words(shop(approval=True))], store=MemoryStore())
    paused = await agent.run("Refund")
    done = await agent.resume(paused.run_id, approve=[paused.pending[0].id])
    assert done.tool_calls[-1].result == "refund_order ran"


def boss_and_small(ctx):
    try:
        return ctx.user == "boss" and ctx.arguments["amount"] < 100
    except Exception:
        return False


@pytest.mark.parametrize(
    ("authorize", "user", "found", "status"),
    [
        (lambda ctx: ctx.user == "boss", "boss", True, "ok"),
        (lambda ctx: ctx.user == "boss", "ann", False, "invalid"),
        (lambda ctx: "yes", "ann", False, "invalid"),
        (lambda ctx: 1 / 0, "ann", False, "invalid"),
        (lambda ctx: bool(repr(ctx)) and ctx.user == "boss", "ann", False, "invalid"),
        (boss_and_small, "ann", False, "invalid"),
        (boss_and_small, "boss", True, "denied"),
        (lambda ctx: ctx.arguments.get("amount") == 500, "ann", True, "ok"),
    ],
)
async def test_a_user_finds_only_what_they_may_use(authorize, user, found, status):
    model = ScriptedModel(search("refund"), call("refund_order", amount=500), "ok")
    result = await Agent(model, tools=[by_words(shop(authorize=authorize))]).run("Refund", user=user)
    assert ("refund_order" in result.tool_calls[0].result) is found
    assert ("refund_order" in offered(model)[1]) is found
    assert result.tool_calls[1].status == status


async def test_forbidden_tools_take_no_place_in_the_results():
    asked = []
    never = lambda ctx: asked.append(ctx.user)  # noqa: E731
    tools = [Named(f"refund_{number}", "Refund refund.", authorize=never) for number in range(50)]
    model = ScriptedModel(search("refund"), "ok")
    await Agent(model, tools=[by_words([*tools, Named("ask", "Ask for a refund.")], limit=1)]).run("Go")
    assert offered(model)[1] == ["search_tools", "ask"]
    assert len(asked) == 1


async def test_another_users_history_reveals_no_tool():
    model = ScriptedModel(search("refund"), "ok", "ok")
    agent = Agent(model, tools=[by_words(shop(authorize=lambda ctx: ctx.user == "boss"))])
    await agent.run("More", user="ann", history=(await agent.run("Refund", user="boss")).messages)
    assert offered(model)[1:] == [["search_tools", "refund_order"], ["search_tools"]]


async def test_sources_may_give_each_user_other_tools():
    tools = {user: [Named(f"{user}_notes", "Read notes.")] for user in ("ann", "bob", None)}
    source = by_words(Supplied(lambda ctx: tools[ctx.user]))
    for user in ("ann", "bob"):
        model = ScriptedModel(search("notes"), "ok")
        await Agent(model, tools=[source]).run("Go", user=user)
        assert offered(model)[1] == ["search_tools", f"{user}_notes"]
    assert names(source.search("notes")) == ["None_notes"]


async def test_a_tool_that_is_also_listed_is_not_offered_twice():
    tools = shop()
    model = ScriptedModel(search("rain"), "ok")
    await Agent(model, tools=[tools[2], by_words(tools)]).run("Go")
    assert offered(model)[1] == ["weather", "search_tools"]


async def test_a_conversation_never_outgrows_what_providers_accept():
    tools = [Named(f"{kind}_{number}", kind) for kind in ("red", "blue") for number in range(100)]
    model = ScriptedModel([search("red"), search("blue")], search("red"), search("blue"), "ok")
    result = await Agent(model, tools=[by_words(tools, limit=100)]).run("Go")
    assert 100 < max(map(len, offered(model))) <= 128
    assert "error" in [each.status for each in result.tool_calls]


async def test_the_index_is_built_once_and_off_the_event_loop(monkeypatch):
    built, real = [], index.Index
    monkeypatch.setattr(
        index, "Index", lambda *given: built.append(threading.current_thread()) or real(*given)
    )
    source = by_words(shop())
    await asyncio.gather(
        *[Agent(ScriptedModel(search("rain"), "ok"), tools=[source]).run("Go") for _ in range(8)]
    )
    assert len(built) == 1
    assert built[0] is not threading.current_thread()


async def test_mistakes_in_the_set_up_are_named():
    with pytest.raises(ConfigError, match="Two tools are named 'weather'"):
        by_words([shop()[2], shop()[2]])
    with pytest.raises(ConfigError, match="limit must be"):
        by_words(shop(), limit=0)
    with pytest.raises(RunError, match="Two tools are named 'getParcelStatus'"):
        await Agent(ScriptedModel("ok"), tools=[by_words([shop(), Supplied(lambda _: shop())])]).run("Go")


def test_a_model_that_cannot_be_had_leaves_the_search_by_words(monkeypatch, caplog):
    def offline():
        raise OSError("no route")

    monkeypatch.setattr(embedder, "_shared", offline)
    assert names(searchable(shop()).search("rain")) == ["weather"]
    assert "words alone" in caplog.text
    with pytest.raises(ConfigError, match=r"no route.*embeddings=False"):
        searchable(shop(), embeddings=True).search("rain")


@pytest.fixture
def model():
    try:
        return embedder.get_embedder(True)
    except ConfigError as error:
        pytest.skip(str(error))


def test_the_embedder_finds_by_meaning(model):
    query = "reimburse the buyer"
    assert by_words(shop()).search(query) == []
    assert names(searchable(shop()).search(query, 1)) == ["refund_order"]
    assert names(searchable(shop()).search("还有库存吗", 1)) == ["stock"]
    assert names(searchable(shop()).search("rain \ud800 " * 50_000, 1)) == ["weather"]


def test_vectors_are_kept_in_the_file_that_is_named(model, tmp_path, monkeypatch):
    before = names(searchable(shop(), vectors=tmp_path / "vectors.db").search("money back"))
    monkeypatch.setattr(model, "_remembered", None)
    assert names(searchable(shop(), vectors=tmp_path / "vectors.db").search("money back")) == before != []
    (tmp_path / "notes.txt").write_text("Not a database, and not to be lost.")
    with pytest.raises(ConfigError, match=r"notes\.txt"):
        searchable(shop(), vectors=tmp_path / "notes.txt").search("rain")
    assert (tmp_path / "notes.txt").read_text() == "Not a database, and not to be lost."


def test_a_cached_model_needs_no_network_and_has_its_telemetry_off(model):
    script = """
import os, sys
def watch(event, details):
    assert event not in ("socket.connect", "socket.getaddrinfo"), details
    if event == "import" and details[0].startswith("onnxruntime"):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.addaudithook(watch)
from handspan import sources, toolbox
print(sources.searchable([toolbox.clock()], embeddings=True).search("which hour is it")[0].name)
"""
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert (done.stdout, done.stderr) == ("clock\n", "")
