"""The jobs that every framework is given. Each is set up once, and checks its own outcome every time."""

import asyncio
import itertools
import tempfile
from pathlib import Path


def search_tool(name="search", chars=1000, blocking=False):
    page = "lorem ipsum " * (chars // 12)

    async def search(query: str, limit: int) -> str:
        return page

    def search_blocking(query: str, limit: int) -> str:
        return page

    function = search_blocking if blocking else search
    function.__name__ = function.__qualname__ = name
    function.__doc__ = "Search the help pages.\n\nArgs:\n    query: What to find.\n    limit: The most pages."
    return function


async def text(size: int) -> str:
    """Read a page of text."""
    return "lorem ipsum " * (size // 12)


def row_types():
    from pydantic import BaseModel

    class Row(BaseModel):
        id: int
        name: str
        tags: list[str]

    class Table(BaseModel):
        rows: list[Row]

    return Row, Table


def expecting(expected, job):
    """`expected` starts the server's count of what it was sent, so dropping history or tools fails."""

    async def checked():
        answer = await job()
        assert answer.startswith(expected), f"{answer!r:.200} is not {expected!r}"

    return checked


def calls(count, tools=1, **options):
    def set_up(build):
        agent = build([search_tool(**options), *(search_tool(f"lookup_{n}") for n in range(1, tools))])
        counted = "" if "chars" in options else f" {tools} tools"  # a capped result brings a paging tool
        return expecting(f"{1 + 2 * count} messages,{counted}", lambda: agent.run(f"calls {count}"))

    return set_up


def blocking(build):
    agent = build([search_tool(blocking=True)])

    def once():
        assert agent.blocking("calls 1") == "3 messages, 1 tools"

    return once


def stream(count):
    def set_up(build):
        agent = build([search_tool()])

        async def once():
            assert len(await agent.stream(f"words {count}")) == count

        return once

    return set_up


def at_once(count):
    def set_up(build):
        one = calls(1)(build)

        async def once():
            await asyncio.gather(*(one() for _ in range(count)))

        return once

    return set_up


def typed(count):
    def set_up(build):
        agent = build([], output=row_types()[1])

        async def once():
            assert (await agent.typed(f"json {count}")).rows[-1].id == count - 1

        return once

    return set_up


def nested_arguments(count):
    def set_up(build):
        row, saved = row_types()[0], []

        async def save(rows: list[row]) -> str:
            """Save the rows."""
            saved.append(len(rows))
            return "Saved."

        agent = build([save])

        async def once():
            await agent.run(f"rows {count}")
            assert saved.pop() == count

        return once

    return set_up


def approval(build):
    agent = build([search_tool()], approval=True)
    return expecting("3 messages", lambda: agent.approve("calls 1"))


def history(turns):
    def set_up(build):
        agent = build([search_tool()])
        earlier = [{"role": role, "content": "Some words. " * 10} for role in ("user", "assistant") * turns]
        return expecting(f"{2 * turns + 1} messages", lambda: agent.with_history("calls 0", earlier))

    return set_up


def stored(turns):
    def set_up(build):
        folder, numbers = tempfile.TemporaryDirectory(), itertools.count()

        async def once():
            agent = build([], database=str(Path(folder.name, f"{next(numbers)}.db")))
            for turn in range(turns):
                assert (await agent.stored("calls 0")).startswith(f"{2 * turn + 1} messages")

        return once

    return set_up


def late_turn(turns):
    """Each sample adds turns, and most to the fastest framework's conversation."""

    def set_up(build):
        folder, earlier = tempfile.TemporaryDirectory(), itertools.count()
        agent = build([], database=str(Path(folder.name, "runs.db")))

        async def once(folder=folder):  # which keeps the folder
            for turn in earlier:
                assert (await agent.stored("calls 0")).startswith(f"{2 * turn + 1} messages")
                if turn >= turns:
                    return

        return once

    return set_up


def over_mcp(size):
    def set_up(build):
        agent, connected = build([]), []

        async def once():
            if not connected:
                connected.append(await agent.connect_mcp())
            answer = await agent.run(f"text {size}")
            assert answer.startswith("3 messages") and answer.endswith(", read"), answer

        return once

    return set_up


# name: (the method that a framework needs, the set-up)
WORKLOADS = {
    "One call": ("run", calls(1)),
    "One call, blocking tool": ("run", calls(1, blocking=True)),
    "One call, from blocking code": ("blocking", blocking),
    "100 steps": ("run", calls(100)),
    "100 tools": ("run", calls(1, tools=100)),
    "Stream of 2,000 deltas": ("stream", stream(2000)),
    "500 runs at once": ("run", at_once(500)),
    "Typed output, 3 rows": ("typed", typed(3)),
    "Typed output, 2,000 rows": ("typed", typed(2000)),
    "Arguments of 2,000 nested rows": ("run", nested_arguments(2000)),
    "Result of 5 MB": ("run", calls(1, chars=5_000_000)),
    "Approval and resume": ("approve", approval),
    "History of 1,000 turns": ("with_history", history(1000)),
    "100 turns on SQLite": ("stored", stored(100)),
    "A turn after 1,000 on SQLite": ("stored", late_turn(1000)),
    "One MCP call": ("connect_mcp", over_mcp(1000)),
    "MCP result of 3 MB": ("connect_mcp", over_mcp(3_000_000)),
}
