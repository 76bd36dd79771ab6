"""Client CPU time for the `echo` tool of npm's server-everything, which must be on PATH.

Usage: python mcp_calls.py sdk|handspan|openai-agents
"""

import asyncio
import statistics
import sys
import time

SERVER = "mcp-server-everything"


async def measure(label, action, count):
    batches = []
    for _ in range(6):
        start = time.process_time()
        for _ in range(count):
            await action()
        batches.append((time.process_time() - start) / count)
    print(f"{label}: {statistics.median(batches[1:]) * 1000:.2f} ms")  # the first batch warms up


async def measure_calls(echo):
    await measure("a small call", lambda: echo("hi"), 200)
    await measure("a call of 1 MB", lambda: echo("x" * 1_000_000), 4)


async def sdk():
    from mcp import Client, StdioServerParameters

    async with Client(StdioServerParameters(command=SERVER)) as client:
        await client.list_tools()
        await measure_calls(lambda text: client.call_tool("echo", {"message": text}))


async def handspan():
    from handspan import Agent, Context
    from handspan.sources import mcp
    from handspan.testing import ScriptedModel, call
    from handspan.types.messages import ToolMessage

    def turn(request):
        model.requests.clear()
        return "done" if isinstance(request.messages[-1], ToolMessage) else call("echo", message="hi")

    model = ScriptedModel(turn, repeat=True)
    agent = Agent(model, tools=[mcp(command=SERVER)])
    echo = next(tool for tool in await agent.list_tools() if tool.name == "echo")
    await measure_calls(lambda text: echo.invoke(Context(arguments={"message": text})))
    assert (await agent.run("Go")).tool_calls[0].result == "Echo: hi"
    await measure("a run", lambda: agent.run("Go"), 50)


async def openai_agents():
    import agents
    from agents.mcp import MCPServerStdio
    from openai.types import responses

    text = responses.ResponseOutputText(type="output_text", text="done", annotations=[])
    answer = responses.ResponseOutputMessage(
        type="message", id="m", role="assistant", status="completed", content=[text]
    )
    call = responses.ResponseFunctionToolCall(
        type="function_call", call_id="c", name="echo", arguments='{"message": "hi"}'
    )

    class Scripted(agents.Model):
        async def get_response(self, system_instructions, input, *args, **kwargs):
            item = answer if input[-1].get("type") == "function_call_output" else call
            return agents.ModelResponse(output=[item], usage=agents.Usage(), response_id=None)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    agents.set_tracing_disabled(True)
    async with MCPServerStdio({"command": SERVER}, cache_tools_list=True) as server:
        await server.list_tools()
        await measure_calls(lambda text: server.call_tool("echo", {"message": text}))
        agent = agents.Agent(name="agent", model=Scripted(), mcp_servers=[server])
        assert "Echo: hi" in str((await agents.Runner.run(agent, "Go")).to_input_list())
        await measure("a run", lambda: agents.Runner.run(agent, "Go"), 50)


if __name__ == "__main__":
    asyncio.run({"sdk": sdk, "handspan": handspan, "openai-agents": openai_agents}[sys.argv[1]]())
