"""The same agent in each framework. The peers use the OpenAI SDK on aiohttp, their fastest transport.

A class lacks a method where this benchmark does not drive that feature in that framework.
"""

import sys

MCP_SERVER = {"command": sys.executable, "args": ["-m", "benchmarks.mcp_server"]}


def sdk_client(url):
    import openai

    return openai.AsyncOpenAI(base_url=url, api_key="none", http_client=openai.DefaultAioHttpClient())


class Handspan:
    def __init__(self, url, functions, output=None, approval=False, database=None):
        import handspan

        self.agent = handspan.Agent(
            handspan.get_model("openai-chat:scripted", base_url=url, api_key="none"),
            tools=[handspan.tool(function, effect="read", approval=approval) for function in functions],
            output=output,
            limits=handspan.Limits(steps=5000),
            store=database and f"sqlite:///{database}",
        )

    async def run(self, prompt):
        return (await self.agent.run(prompt)).output

    typed = run

    def blocking(self, prompt):
        return self.agent.run_sync(prompt).output

    async def stream(self, prompt):
        from handspan.events import TextDelta

        async with self.agent.stream(prompt) as run:
            return [event.text async for event in run if isinstance(event, TextDelta)]

    async def approve(self, prompt):
        paused = await self.agent.run(prompt)
        return (await self.agent.resume(paused.run_id, approve=[paused.pending[0].id])).output

    async def with_history(self, prompt, history):
        return (await self.agent.run(prompt, history=history)).output

    async def stored(self, prompt):
        return (await self.agent.run(prompt, conversation="c")).output

    async def connect_mcp(self):
        from handspan.sources import mcp

        self.agent = self.agent.replace(tools=[mcp(**MCP_SERVER)])


class Agno:
    def __init__(self, url, functions, output=None, approval=False, database=None):
        from agno.agent import Agent
        from agno.models.openai import OpenAIChat
        from agno.tools import tool

        options = {}
        if database:
            from agno.db.sqlite import SqliteDb

            options = {
                "db": SqliteDb(db_file=database),
                "add_history_to_context": True,
                "num_history_runs": 9999,
            }
        self.agent = Agent(
            model=OpenAIChat(id="scripted", base_url=url, api_key="none", async_client=sdk_client(url)),
            tools=[tool(requires_confirmation=True)(each) for each in functions] if approval else functions,
            output_schema=output,
            telemetry=False,
            **options,
        )

    async def run(self, prompt):
        return (await self.agent.arun(prompt)).content

    typed = run

    def blocking(self, prompt):
        return self.agent.run(prompt).content

    async def stream(self, prompt):
        events = self.agent.arun(prompt, stream=True)
        return [event.content async for event in events if event.event == "RunContent" and event.content]

    async def approve(self, prompt):
        paused = await self.agent.arun(prompt)
        for requirement in paused.active_requirements:
            requirement.confirm()
        return (await self.agent.acontinue_run(run_response=paused, requirements=paused.requirements)).content

    async def with_history(self, prompt, history):
        return await self.run([*history, {"role": "user", "content": prompt}])

    async def stored(self, prompt):
        return (await self.agent.arun(prompt, session_id="c")).content

    async def connect_mcp(self):
        from agno.tools.mcp import MCPTools
        from mcp import StdioServerParameters

        self.agent.tools = [await MCPTools(server_params=StdioServerParameters(**MCP_SERVER)).__aenter__()]


class PydanticAI:
    def __init__(self, url, functions, output=None, approval=False, database=None):
        from pydantic_ai import Agent, DeferredToolRequests, NativeOutput, Tool, UsageLimits
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.profiles import ModelProfile
        from pydantic_ai.providers.openai import OpenAIProvider

        provider = OpenAIProvider(openai_client=sdk_client(url))
        profile = ModelProfile(supports_json_schema_output=True) if output else None
        self.options = {"usage_limits": UsageLimits(request_limit=None)}
        self.agent = Agent(
            OpenAIChatModel("scripted", provider=provider, profile=profile),
            name="scripted",
            tools=[Tool(function, requires_approval=approval) for function in functions],
            output_type=NativeOutput(output) if output else [str, DeferredToolRequests] if approval else str,
        )

    async def run(self, prompt, **options):
        return (await self.agent.run(prompt, **self.options, **options)).output

    typed = run

    def blocking(self, prompt):
        return self.agent.run_sync(prompt).output

    async def stream(self, prompt):
        async with self.agent.run_stream(prompt) as run:
            return [text async for text in run.stream_text(delta=True, debounce_by=None)]

    async def approve(self, prompt):
        from pydantic_ai import DeferredToolResults

        paused = await self.agent.run(prompt)
        results = DeferredToolResults(approvals={call.tool_call_id: True for call in paused.output.approvals})
        return await self.run(None, message_history=paused.all_messages(), deferred_tool_results=results)

    async def with_history(self, prompt, history):
        from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart

        messages = [
            ModelRequest.user_text_prompt(each["content"])
            if each["role"] == "user"
            else ModelResponse([TextPart(each["content"])])
            for each in history
        ]
        return await self.run(prompt, message_history=messages)

    async def connect_mcp(self):
        from fastmcp.client.transports import StdioTransport
        from pydantic_ai.mcp import MCPToolset

        self.options["toolsets"] = [await MCPToolset(StdioTransport(**MCP_SERVER)).__aenter__()]


class OpenAIAgents:
    def __init__(self, url, functions, output=None, approval=False, database=None):
        import agents

        agents.set_tracing_disabled(True)
        self.runner = agents.Runner
        self.session = database and agents.SQLiteSession("c", database)
        self.agent = agents.Agent(
            name="scripted",
            model=agents.OpenAIChatCompletionsModel("scripted", sdk_client(url)),
            tools=[agents.function_tool(function, needs_approval=approval) for function in functions],
            output_type=output,
        )

    async def run(self, prompt):
        return (await self.runner.run(self.agent, prompt, max_turns=5000, session=self.session)).final_output

    typed = stored = run

    def blocking(self, prompt):
        return self.runner.run_sync(self.agent, prompt).final_output

    async def stream(self, prompt):
        events = self.runner.run_streamed(self.agent, prompt).stream_events()
        raw = [event.data async for event in events if event.type == "raw_response_event"]
        return [each.delta for each in raw if each.type == "response.output_text.delta"]

    async def approve(self, prompt):
        paused = await self.runner.run(self.agent, prompt)
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        return await self.run(state)

    async def with_history(self, prompt, history):
        return await self.run([*history, {"role": "user", "content": prompt}])

    async def connect_mcp(self):
        from agents.mcp import MCPServerStdio

        self.agent.mcp_servers = [await MCPServerStdio(MCP_SERVER, cache_tools_list=True).__aenter__()]


class Strands:
    def __init__(self, url, functions):
        import strands
        from strands.agent.conversation_manager import NullConversationManager
        from strands.models.openai import OpenAIModel

        client, self.tools = sdk_client(url), [strands.tool(function) for function in functions]
        models = [OpenAIModel(client=client, model_id="scripted", stream=bool(streams)) for streams in (0, 1)]
        # One of its agents is one conversation.
        self.new_agent = lambda streams=False, **options: strands.Agent(
            models[streams],
            tools=self.tools,
            callback_handler=None,
            conversation_manager=NullConversationManager(),
            **options,
        )

    async def run(self, prompt, **options):
        return str(await self.new_agent(**options).invoke_async(prompt)).strip()

    async def stream(self, prompt):
        return [event["data"] async for event in self.new_agent(True).stream_async(prompt) if "data" in event]

    async def with_history(self, prompt, history):
        messages = [{"role": each["role"], "content": [{"text": each["content"]}]} for each in history]
        return await self.run(prompt, messages=messages)

    async def connect_mcp(self):
        from mcp import StdioServerParameters, stdio_client
        from strands.tools.mcp import MCPClient

        self.tools = (
            MCPClient(lambda: stdio_client(StdioServerParameters(**MCP_SERVER))).start().list_tools_sync()
        )


class BareLoop:
    """The floor: the same turns, with no tool schemas, validation, policy or record."""

    def __init__(self, url, functions):
        self.url, self.session = f"{url}/chat/completions", None
        self.functions = {function.__name__: function for function in functions}
        self.tools = [{"type": "function", "function": {"name": name}} for name in self.functions]

    async def run(self, prompt):
        import aiohttp
        from msgspec import json

        self.session = self.session or aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        body = {"model": "scripted", "messages": [{"role": "user", "content": prompt}], "tools": self.tools}
        while True:
            async with self.session.post(self.url, data=json.encode(body)) as response:
                message = json.decode(await response.read())["choices"][0]["message"]
            if "tool_calls" not in message:
                return message["content"]
            body["messages"].append(message)
            for call in message["tool_calls"]:
                result = self.functions[call["function"]["name"]](
                    **json.decode(call["function"]["arguments"])
                )
                text = result if isinstance(result, str) else await result
                body["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": text})

    async def connect_mcp(self):
        from mcp import Client, StdioServerParameters

        async def text(**arguments):
            return (await client.call_tool("text", arguments)).content[0].text[:20_000]  # handspan's cap

        client = await Client(StdioServerParameters(**MCP_SERVER)).__aenter__()
        self.functions = {"text": text}


FRAMEWORKS = {
    "handspan": Handspan,
    "Agno": Agno,
    "Pydantic AI": PydanticAI,
    "OpenAI Agents": OpenAIAgents,
    "Strands": Strands,
    "Bare loop": BareLoop,
}
