from msgspec.structs import replace

from handspan import Agent, tool
from handspan.stores import MemoryStore
from handspan.testing import ScriptedModel, call
from handspan.tracing import traced
from handspan.types.entries import Ended
from handspan.types.messages import AssistantMessage
from handspan.types.model import Reply, Usage
from handspan.viewer import create_viewer
from handspan.viewer.tree import load_tree
from tests.support.served import PRIVATE, client


def outline(node):
    return [node.name, *map(outline, node.children)] if node.children else node.name


async def tree_of(agent):
    return await load_tree(agent.store, await agent.store.run("r"))


async def test_sub_agents_errors_and_waiting_calls(shop):
    await shop.agent.run("crash clerk:lookup+clerk:refund", run_id="r")
    tree = await tree_of(shop.agent)
    done, waiting = ["clerk", "scripted", "lookup", "scripted"], ["clerk", "scripted", "refund"]
    assert outline(tree) == ["shop", "scripted", "crash", "scripted", ["clerk", done], ["clerk", waiting]]
    assert [each.status for each in tree.children] == ["ok", "error", "ok", "ok", "paused"]
    assert PRIVATE in tree.children[1].error and "KeyError" in tree.children[2].sections["New input"]


async def test_a_decision_inside_a_sub_agent_shows_once(shop):
    paused = await shop.agent.run("clerk:refund", run_id="r")
    await shop.agent.resume("r", approve=[paused.pending[0].id])
    inner = ["clerk", "scripted", "Approved by the owner", "refund", "scripted"]
    assert outline(await tree_of(shop.agent)) == ["shop", "scripted", ["clerk", inner], "scripted"]


async def test_traced_helpers_and_the_price_of_each_turn():
    @traced(name="query")
    def query(key):
        return key * 2

    @tool
    def find():
        """Find."""
        return query("a")

    priced = Reply(AssistantMessage("Done."), Usage(1_000_000, 0), model="anthropic:claude-haiku-4-5")
    agent = Agent(ScriptedModel(call("find"), priced), tools=[find], store=MemoryStore())
    await agent.run("Go.", run_id="r")
    tree = await tree_of(agent)
    [span] = tree.children[1].children
    assert span.name == "query" and "aa" in span.sections["Output"]
    assert tree.children[2].usage.cost == tree.usage.cost > 0


async def test_the_timeline_leaves_out_a_pause(shop):
    await shop.agent.run("refund", run_id="r")
    await shop.agent.resume("r", approve=["call_1"])
    stored = await shop.agent.store.run("r")
    pause = next(index for index, entry in enumerate(stored.entries) if isinstance(entry, Ended))
    entries = [
        replace(each, at=each.at + 3600 * (index > pause)) for index, each in enumerate(stored.entries)
    ]
    later = replace(stored, entries=entries, info=replace(stored.info, updated=entries[-1].at))
    tree = await load_tree(shop.agent.store, later)
    assert outline(tree) == ["shop", "scripted", "Approved by the owner", "refund", "scripted"]
    assert tree.seconds < 600 and all(
        each.offset + each.seconds <= tree.seconds + 1e-3 for each in tree.children
    )


def test_it_serves_only_its_own_files_and_only_to_its_own_host(shop, serve):
    with client(serve(create_viewer(shop.agent))) as asking:
        assert "default-src 'none'" in asking.get("/").headers["content-security-policy"]
        for path in ("/app.py", "/..%2Fapp.py", "/api/other", "/api/run?id=none"):
            assert asking.get(path).status_code == 404
        assert asking.get("/api/runs", headers={"Host": "other.example"}).status_code == 403
        posted = asking.post(
            "/agent/runs", json={"prompt": "pay"}, headers={"Origin": "https://other.example"}
        )
        assert posted.status_code == 403 and not shop.paid
