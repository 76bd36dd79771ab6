"""An agent for each feature, built when it is asked for by name, so that a command can load it too."""

import os

from benchmarks.frameworks import MCP_SERVER
from benchmarks.workloads import row_types, text
from handspan import Agent, Limits, sources, tool


async def search(query: str, limit: int) -> str:
    """Search the help pages."""
    return "lorem ipsum " * 80


async def table(size: int) -> list[dict]:
    """Read a table."""
    return [{"id": 7, "name": "a row", "tags": ["a", "b"]}] * size


def reads(*functions):
    return [tool(function, effect="read") for function in functions]


def saving_parts(**options):
    row = row_types()[0]

    async def save(rows: list[row]) -> str:
        """Save the rows."""
        return f"Saved {len(rows)}."

    return {"tools": [tool(save, **options)]}


def typed_parts():
    return {"output": row_types()[1]}


def openapi_parts():
    size = {"name": "size", "in": "path", "schema": {"type": "integer"}}
    paths = {"/pages/{size}": {"get": {"operationId": "page", "parameters": [size]}}}
    return {"tools": sources.openapi({"openapi": "3.1.0", "paths": paths}, os.environ["OPENAI_BASE_URL"])}


def searching(count):
    [one] = reads(search)
    tools = [
        one.configure(name=f"lookup_{n}", description=f"Look up the records of {n}.") for n in range(count)
    ]
    return {"tools": [sources.searchable(tools, embeddings=False)]}


def traced_parts():
    from opentelemetry.sdk.trace import TracerProvider

    from handspan.tracing import instrument

    instrument(TracerProvider())
    return {"tools": reads(search)}


PARTS = {
    "plain": lambda: {"tools": reads(search)},
    "results": lambda: {"tools": reads(text, table)},
    "saving": saving_parts,
    "approving": lambda: saving_parts(approval=True),
    "typed": typed_parts,
    "mcp": lambda: {"tools": [sources.mcp(**MCP_SERVER)]},
    "openapi": openapi_parts,
    "few_tools": lambda: searching(20),
    "many_tools": lambda: searching(2000),
    "traced": traced_parts,
}


def __getattr__(name):
    if name not in PARTS:
        raise AttributeError(name)
    return Agent("openai-chat:gpt-4.1-mini", limits=Limits(steps=5000), **PARTS[name]())
