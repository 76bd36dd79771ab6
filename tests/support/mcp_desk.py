"""An agent to offer over MCP. Run this file to serve it on stdio."""

import asyncio
import os
import signal
from pathlib import Path

from handspan import Agent, Context, tool
from handspan.server.mcp import serve_stdio
from handspan.types.messages import Media


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add two numbers, noisily."""
    print("adding", end="")
    os.write(1, b"from a C library")
    return a + b


@tool(effect="read", authorize=lambda ctx: ctx.user != "guest")
def whoami(ctx: Context) -> dict:
    """Say who calls."""
    return {"user": ctx.user, "deps": ctx.deps}


@tool(approval=True)
def refund(receipt: str) -> None:
    """Pay money back."""
    Path(receipt).touch()


async def pay(receipt: str) -> None:
    """Pay slowly."""
    Path(receipt).write_text("started")
    await asyncio.sleep(0.5)
    Path(receipt).write_text("paid")


def lookup() -> str:
    """Fail."""
    raise KeyError("another customer's row")


def chart() -> list:
    """Draw."""
    return ["Sales", Media.from_bytes(b"png", "image/png"), Media.from_bytes(b"pdf", "application/pdf")]


def make_deps(user, conversation):
    if user == "broken":
        raise LookupError("the database is at 10.1.2.3")
    return f"deps of {user}"


agent = Agent("anthropic:claude-haiku-4-5", name="desk", tools=[add, whoami, refund, pay, lookup, chart])

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    asyncio.run(serve_stdio(agent, user="ann", deps=make_deps))
