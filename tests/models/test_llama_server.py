"""A real llama-server completes a tool run through the three formats that it speaks."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from typing import Literal

import pytest
from pydantic import BaseModel

from handspan import Agent, RunError, get_model
from handspan.types.errors import ContextOverflow, IncompleteAnswer
from handspan.types.model import Settings

REPO = os.environ.get("HANDSPAN_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
KEY = "llama-server-test-key"

# SmolLM2's own template drops tools. The server works out its grammar for calls from this one, whose two
# worked examples get the smallest model through. The test is of the wire, not of the model.
TEMPLATE = r"""
{%- if tools %}
{{- '<|im_start|>system\n<tools>' + tools | map(attribute='function') | list | tojson }}
{{- '</tools><|im_end|>\n' }}
{%- for city, sky in [('Rome', 'sunny'), ('Lima', 'windy')] %}
{{- '<|im_start|>user\nWhat is the weather in ' + city + '?<|im_end|>\n' }}
{{- '<|im_start|>assistant\n<tool_call>\n' }}
{{- '{"name": "weather", "arguments": {"city": "' + city + '"}}\n</tool_call><|im_end|>\n' }}
{{- '<|im_start|>user\nResult: ' + sky + '<|im_end|>\n' }}
{{- '<|im_start|>assistant\nIt is ' + sky + '.<|im_end|>\n' }}
{%- endfor %}
{%- endif %}
{%- for message in messages %}
{{- '<|im_start|>' + ('user' if message.role == 'tool' else message.role) + '\n' }}
{%- if message.role == 'tool' %}{{- 'Result: ' + message.content }}
{%- else %}{{- message.content or '' }}{%- endif %}
{%- for call in message.tool_calls or [] %}
{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson + '}\n</tool_call>' }}
{%- endfor %}
{{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\n' }}{%- endif %}
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program = shutil.which("llama-server")
    if not program:
        pytest.skip("llama-server is not on PATH")
    pytest.importorskip("gguf")
    from handspan.models.local.weights import ensure_gguf

    try:
        weights = ensure_gguf(REPO)
    except (RunError, ValueError) as error:
        pytest.skip(f"{REPO} could not be fetched: {error}")
    folder = tmp_path_factory.mktemp("llama")
    (folder / "template").write_text(TEMPLATE)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = (
        f"--host 127.0.0.1 --port {port} --api-key {KEY} --jinja --no-webui --offline -c 1024 -np 1 -t 1"
    )
    command = [program, "-m", weights, "--chat-template-file", folder / "template", *options.split()]
    with open(folder / "log", "wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            while not is_up(port):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_up(port):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/health"
        ).close()
    except OSError:
        return False
    return True


@pytest.fixture(params=["openai-chat", "openai", "anthropic"])
def model(request, url):
    return get_model(f"{request.param}:smol", base_url=url, api_key=KEY)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_tool_run(model, stream):
    asked = []

    def weather(city: Literal["Oslo"]) -> str:
        """Get the weather in a city."""
        asked.append(city)
        return "snowing"

    settings = Settings(tool_choice="required", temperature=0, max_tokens=60)
    agent = Agent(model, tools=[weather], settings=settings)
    prompt = "What is the weather in Oslo?"
    if stream:
        async with agent.stream(prompt) as run:
            result = await run.result()
    else:
        result = await agent.run(prompt)
    assert (result.status, asked[0], result.tool_calls[0].status) == ("completed", "Oslo", "ok")
    assert "snow" in result.output.lower()
    assert result.usage.input_tokens > 100 and result.usage.output_tokens > 10


async def test_an_answer_cut_at_the_cap_is_not_completed(model):
    with pytest.raises(IncompleteAnswer):
        await Agent(model, settings=Settings(max_tokens=3, temperature=0)).run("Tell me about Oslo.")


async def test_its_overflow_is_recognised(model):
    with pytest.raises(ContextOverflow):
        await Agent(model).run("word " * 2000)


async def test_it_enforces_the_output_schema(url):
    class Sky(BaseModel):
        colour: Literal["blue", "grey"]

    agent = Agent(
        get_model("llamacpp:smol", base_url=url, api_key=KEY), output=Sky, settings=Settings(temperature=0)
    )
    assert isinstance((await agent.run("What colour is the sky?")).output, Sky)
